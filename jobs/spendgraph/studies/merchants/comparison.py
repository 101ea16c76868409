"""The paper's four classifiers, scored on held-out merchants."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import QuantileTransformer
from sklearn.svm import SVC

FOREST = "random forest"
SHUFFLES = 5


class Split(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    train_labels: np.ndarray
    test_labels: np.ndarray


def classifiers(seed: int) -> dict[str, ClassifierMixin]:
    return {
        "logistic regression": LogisticRegression(max_iter=1000),
        "SVM": SVC(),
        FOREST: RandomForestClassifier(min_samples_leaf=10, max_samples=0.5, random_state=seed),
        "naive Bayes": GaussianNB(var_smoothing=0.01),  # a rare MCC may not vary within a class
    }


def split(features: pd.DataFrame, labels: pd.Series, train: pd.Index, test: pd.Index) -> Split:
    """Features as ranks among the training rows, from -0.5 to 0.5, with 0 for a null.

    Ranks tame the long tails of money and centrality. Columns that don't vary in training go.
    """
    known = features.loc[train]
    features = features.loc[:, known.max() > known.min()]
    parts = [features.loc[train], features.loc[test]]
    if not features.columns.empty:
        ranks = QuantileTransformer(n_quantiles=min(100, len(train)), subsample=None)
        ranks.set_output(transform="pandas").fit(parts[0])
        parts = [(ranks.transform(part) - 0.5).fillna(0) for part in parts]
    return Split(parts[0], parts[1], labels[train].to_numpy(), labels[test].to_numpy())


def macro_auc(labels: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> float:
    """The mean of each class's AUC against the rest. Scores need not be probabilities."""
    return float(roc_auc_score(labels[:, None] == classes, scores))


def auc(model: ClassifierMixin, data: Split, sets: list[list[str]]) -> float:
    """Held-out AUC on these sets of columns; NaN if the last has nothing to learn from."""
    if not data.train.columns.isin(sets[-1]).any():
        return float("nan")
    used = data.train.columns.isin([column for columns in sets for column in columns])
    model.fit(data.train.to_numpy()[:, used], data.train_labels)
    score = getattr(model, "predict_proba", None) or model.decision_function
    return macro_auc(data.test_labels, score(data.test.to_numpy()[:, used]), model.classes_)


def permutation_importance(
    folds: list[Split], features: dict[str, list[str]], seed: int
) -> pd.DataFrame:
    """The forest's held-out loss when one feature, which may span columns, is shuffled."""
    rng, rows = np.random.default_rng(seed), []
    everything = [column for columns in features.values() for column in columns]
    for data in folds:
        columns = data.train.columns.intersection(everything)
        if columns.empty:
            continue
        forest = classifiers(seed)[FOREST].fit(data.train[columns].to_numpy(), data.train_labels)
        test = np.tile(data.test[columns], (SHUFFLES, 1))
        labels = np.tile(data.test_labels, SHUFFLES)
        intact = _accuracy_and_auc(forest, test, labels)
        for name, own in features.items():
            shuffled = np.where(columns.isin(own), rng.permutation(test), test)
            rows.append((name, *(intact - _accuracy_and_auc(forest, shuffled, labels))))
    losses = pd.DataFrame(rows, columns=["feature", "accuracy lost", "AUC lost"])
    table = losses.groupby("feature").agg(
        **{
            "accuracy lost": ("accuracy lost", "mean"),
            "standard error": ("accuracy lost", "sem"),
            "AUC lost": ("AUC lost", "mean"),
        }
    )
    return table.round(9).sort_values("accuracy lost", ascending=False, kind="stable").reset_index()


def _accuracy_and_auc(forest: ClassifierMixin, test: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scores = forest.predict_proba(test)
    accuracy = np.mean(forest.classes_[scores.argmax(axis=1)] == labels)
    return np.array([accuracy, macro_auc(labels, scores, forest.classes_)])
