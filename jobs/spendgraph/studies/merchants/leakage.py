"""What merchant vectors give away, and what they are still good for."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

FOLDS = 5
ROWS_PER_TREE = 2000
USEFULNESS_ROWS = 3000


def attacks(vectors: np.ndarray, secrets: pd.DataFrame) -> Iterator[tuple[str, str, float]]:
    """(model, secret, R²) for each attacker and each column of `secrets`, cheapest first.

    An attacker knows the secret for four fifths of the merchants and guesses the rest. R² is that
    of the guesses after their best rescaling, so a badly tuned attacker can't flatter an export.
    """
    n = len(vectors)
    centred = vectors - vectors.mean(axis=0)
    directions = normalize(centred)
    # A vector's length and how crowded its neighbourhood is both hint at a merchant's size.
    crowding = (np.maximum(directions @ directions[:500].T, 0) ** 4).mean(axis=1)
    clues = np.column_stack([vectors, np.linalg.norm(vectors, axis=1), crowding])
    smooth = Nystroem(gamma=1.0, n_components=min(n, 500), random_state=0).fit_transform(directions)

    ridge = RidgeCV(alphas=np.logspace(-2, 4, 7))
    forest = RandomForestRegressor(
        60,
        min_samples_leaf=3,
        max_features=0.33,
        max_samples=min(1.0, ROWS_PER_TREE / n),
        random_state=0,
    )
    attackers = {
        "ridge": (make_pipeline(StandardScaler(), ridge), clues),
        "kernel ridge": (ridge, smooth),
        "boosting": (HistGradientBoostingRegressor(max_bins=63, random_state=0), clues),
        "random forest": (forest, clues),
    }
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    for name, (model, features) in attackers.items():
        for secret, truth in secrets.items():
            guess = cross_val_predict(model, features, truth, cv=folds)
            varies = np.ptp(guess) > 0 and np.ptp(truth) > 0
            correlation = np.corrcoef(guess, truth)[0, 1] if varies else 0.0
            yield name, str(secret), max(float(correlation), 0.0) ** 2


def edge_auc(vectors: np.ndarray, graph: csr_array, vertices: np.ndarray) -> float:
    """How well cosine similarity tells linked pairs from others. Row i is vertex vertices[i].

    The rows, which must be in random order, are cut to USEFULNESS_ROWS.
    """
    directions = normalize(vectors - vectors.mean(axis=0))[:USEFULNESS_ROWS]
    vertices = vertices[:USEFULNESS_ROWS]
    pairs = np.triu_indices(len(vertices), 1)
    linked = graph[vertices][:, vertices].toarray()[pairs] > 0
    if linked.all() or not linked.any():
        return float("nan")
    return float(roc_auc_score(linked, (directions @ directions.T)[pairs]))


def label_auc(vectors: np.ndarray, labels: pd.Series) -> float:
    """A forest's cross-validated, macro one-vs-rest AUC on the first merchants with a label."""
    known = np.flatnonzero(labels.notna())[:USEFULNESS_ROWS]
    labels = labels.iloc[known].astype(str)
    counts = labels.value_counts()
    if len(counts) < 2 or counts.min() < FOLDS:
        return float("nan")
    forest = RandomForestClassifier(min_samples_leaf=10, random_state=0)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    scores = cross_val_score(forest, vectors[known], labels, cv=folds, scoring="roc_auc_ovr")
    return float(scores.mean())
