"""The models that can serve. Each trains on a history and returns a scorer."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from spendgraph.credit.ensemble import FuzzyIntegralEnsemble
from spendgraph.credit.history import History
from spendgraph.credit.preparation import Numeric, Preparation, Text, describe
from spendgraph.credit.sampling import merchant_folds
from spendgraph.credit.settings import CreditSettings
from spendgraph.credit.spread import Spread

Encoder = Callable[[pd.DataFrame], np.ndarray]
# Indicators to uncalibrated log-odds of default. Scorers pickle.
Scorer = Callable[[pd.DataFrame, Spread], np.ndarray]
Trainer = Callable[[History, CreditSettings, int, Spread], Scorer]


def ensemble_for(settings: CreditSettings, seed: int) -> FuzzyIntegralEnsemble:
    """The unfitted ensemble that the settings describe."""
    shared = {"members", "bag_rows", "kernel", "scaling", "clip_deviations", "factors"}
    return FuzzyIntegralEnsemble(**settings.model_dump(include=shared), random_state=seed)


def train_ensemble(history: History, settings: CreditSettings, seed: int, spread: Spread) -> Scorer:
    ensemble = ensemble_for(settings, seed)
    ensemble.fit(history.features, history.defaulted, history.merchants, spread)
    return partial(integral_log_odds, ensemble)


def train_logistic(history: History, settings: CreditSettings, seed: int, spread: Spread) -> Scorer:
    """Ridge logistic regression, its penalty chosen by cross-validation."""
    preparation = Preparation(settings.scaling, settings.clip_deviations)
    matrix = preparation.fit_transform(history.features, history.merchants)
    model = LogisticRegression(solver="newton-cholesky")
    model = search(model, {"C": [0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0]}, matrix, history, seed)
    return partial(margins, preparation.transform, model)


def train_boosting(history: History, settings: CreditSettings, seed: int, spread: Spread) -> Scorer:
    """Gradient boosting on the raw values, for as many rounds as suit a held-out fold.

    scikit-learn's own early stopping would put one merchant on both sides of its split.
    """
    held_out = merchant_folds(history.defaulted, history.merchants, np.random.default_rng(seed))[0]
    most_rounds = int(np.clip(np.bincount(history.defaulted).min(), 60, 300))
    encode, trial = _boost(history[~held_out], most_rounds, seed)
    check = history[held_out]
    stages = np.array([s.ravel() for s in trial.staged_decision_function(encode(check.features))])
    log_losses = np.logaddexp(0, np.where(check.defaulted, -stages, stages)).mean(axis=1)
    # A quarter more rows bear a quarter more rounds. The floor guards against an unlucky fold.
    rounds = max(int(log_losses.round(9).argmin()) * 5 // 4, 40)
    return partial(margins, *_boost(history, rounds, seed))


SERVABLE: dict[str, Trainer] = {
    "ensemble": train_ensemble,
    "logistic": train_logistic,
    "boosting": train_boosting,
}


def search(
    model: BaseEstimator, grid: dict[str, list], matrix: np.ndarray, history: History, seed: int
) -> BaseEstimator:
    """The model fitted at the grid's best log loss, over three folds of merchants."""
    masks = merchant_folds(history.defaulted, history.merchants, np.random.default_rng(seed), 3)
    folds = [(np.flatnonzero(~held_out), np.flatnonzero(held_out)) for held_out in masks]
    searched = GridSearchCV(model, grid, scoring="neg_log_loss", cv=folds)
    return searched.fit(matrix, history.defaulted).best_estimator_


def margins(
    encode: Encoder, model: BaseEstimator, features: pd.DataFrame, spread: Spread
) -> np.ndarray:
    return model.decision_function(encode(features))


def integral_log_odds(
    ensemble: FuzzyIntegralEnsemble, features: pd.DataFrame, spread: Spread
) -> np.ndarray:
    return logit(ensemble.predict_proba(features, spread)[:, 1].clip(1e-9, 1 - 1e-9))


def _boost(history: History, rounds: int, seed: int) -> tuple[Encoder, BaseEstimator]:
    """Trees grow with the number of rows that have the rarer outcome."""
    encode = partial(_raw_values, describe(history.features, history.merchants))
    model = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=rounds,
        max_leaf_nodes=int(np.clip(np.bincount(history.defaulted).min() // 16, 4, 31)),
        max_bins=int(np.clip(len(history) // 16, 16, 255)),
        max_features=0.25,
        l2_regularization=1.0,
        early_stopping=False,
        random_state=seed,
    )
    return encode, model.fit(encode(history.features), history.defaulted)


def _raw_values(indicators: list[Numeric | Text], features: pd.DataFrame) -> np.ndarray:
    """Trees need no scaling, and place missing values themselves."""
    columns = [
        indicator.read(features).clip(indicator.low, indicator.high)
        if isinstance(indicator, Numeric)
        else indicator.encode(features, "ranks")
        for indicator in indicators
    ]
    return np.column_stack(columns or [np.zeros(len(features))])
