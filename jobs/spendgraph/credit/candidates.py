"""The models that can serve. Each trains on a history and returns a scorer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from spendgraph.credit.ensemble import FuzzyIntegralEnsemble
from spendgraph.credit.history import Decisions
from spendgraph.credit.mapping import Mapper
from spendgraph.credit.preparation import Numeric, Preparation, Text, describe
from spendgraph.credit.sampling import merchant_folds
from spendgraph.credit.settings import CreditSettings
from spendgraph.kernels.forest import Forest

Scorer = Callable[[pd.DataFrame, Mapper], np.ndarray]
"""From indicators to uncalibrated log-odds of default."""
Trainer = Callable[[Decisions, CreditSettings, int, Mapper], Scorer]
_HUGE = 1e38


@dataclass(frozen=True)
class Logistic:
    preparation: Preparation
    weights: np.ndarray
    intercept: float

    def __call__(self, features: pd.DataFrame, mapper: Mapper) -> np.ndarray:
        return self.preparation.transform(features) @ self.weights + self.intercept


@dataclass(frozen=True)
class Boosted:
    """The mean of several boosted models, each with its own view of the indicators."""

    models: list[tuple[list[Numeric | Text], Forest]]

    def __call__(self, features: pd.DataFrame, mapper: Mapper) -> np.ndarray:
        scores = []
        for indicators, trees in self.models:
            values = _raw_values(indicators, features)
            low, high = (np.nan_to_num(values, nan=gap) for gap in (-np.inf, np.inf))
            scores.append(trees.predict(np.hstack([low, high]))[:, 0])
        return np.mean(scores, axis=0)


def ensemble_for(settings: CreditSettings, seed: int) -> FuzzyIntegralEnsemble:
    """The unfitted ensemble that the settings describe."""
    shared = {"members", "bag_rows", "kernel", "scaling", "clip_deviations", "factors"}
    return FuzzyIntegralEnsemble(**settings.model_dump(include=shared), random_state=seed)


def train_ensemble(
    history: Decisions, settings: CreditSettings, seed: int, mapper: Mapper
) -> Scorer:
    ensemble = ensemble_for(settings, seed)
    ensemble.fit(history.features, history.defaulted, history.merchants, mapper)
    return ensemble.integral_


def train_logistic(
    history: Decisions, settings: CreditSettings, seed: int, mapper: Mapper
) -> Scorer:
    """Ridge logistic regression, its penalty chosen by cross-validation."""
    preparation = Preparation(settings.scaling, settings.clip_deviations)
    matrix = preparation.fit_transform(history.features, history.merchants)
    model = LogisticRegression(solver="newton-cholesky")
    penalties = [1 / c for c in (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)]
    model = search(model, {"alpha": penalties}, matrix, history, seed)
    return Logistic(preparation, model.coef_[0], model.intercept_[0])


def train_boosting(
    history: Decisions, settings: CreditSettings, seed: int, mapper: Mapper
) -> Scorer:
    """The mean of five boosted models, each stopped early on its own fold of merchants.

    One model's stopping point is noisy, and with it the scale that calibration relies on.
    """
    folds = merchant_folds(history.defaulted, history.merchants, np.random.default_rng(seed))
    return Boosted(mapper(partial(_boost, history, seed), folds))


SERVABLE: dict[str, Trainer] = {
    "ensemble": train_ensemble,
    "logistic": train_logistic,
    "boosting": train_boosting,
}


def search(
    model: BaseEstimator, grid: dict[str, list], matrix: np.ndarray, history: Decisions, seed: int
) -> BaseEstimator:
    """The model fitted at the grid's best log loss, over three folds of merchants."""
    masks = merchant_folds(history.defaulted, history.merchants, np.random.default_rng(seed), 3)
    folds = [(np.flatnonzero(~held_out), np.flatnonzero(held_out)) for held_out in masks]
    searched = GridSearchCV(model, grid, scoring="neg_log_loss", cv=folds)
    return searched.fit(matrix, history.defaulted).best_estimator_


def _boost(
    history: Decisions, seed: int, held_out: np.ndarray
) -> tuple[list[Numeric | Text], Forest]:
    """Trees grow with the number of rows that have the rarer outcome."""
    train, check = history[~held_out], history[held_out]
    indicators = describe(train.features, train.merchants)
    model = HistGradientBoostingClassifier(
        learning_rate=0.08,
        max_iter=300,
        max_leaf_nodes=int(np.clip(np.bincount(train.defaulted).min() // 12, 4, 31)),
        max_bins=int(np.clip(len(train) // 12, 16, 255)),
        max_features=0.3,
        l2_regularization=1.0,
        early_stopping=True,
        n_iter_no_change=15,
        random_state=seed,
    )
    matrix = _raw_values(indicators, history.features)
    model.fit(matrix[~held_out], train.defaulted, X_val=matrix[held_out], y_val=check.defaulted)
    return indicators, as_forest(model)


def as_forest(model: HistGradientBoostingClassifier) -> Forest:
    """Its log-odds. It takes the columns twice: with gaps as the least value, then the greatest."""
    trees = [tree.nodes for (tree,) in model._predictors]
    nodes, sizes = np.concatenate(trees), list(map(len, trees))
    roots, is_leaf = np.cumsum(sizes) - sizes, nodes["is_leaf"] > 0
    children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    feature = nodes["feature_idx"] + model.n_features_in_ * (nodes["missing_go_to_left"] == 0)
    return Forest(
        features=[],
        importances=[],
        depth=int(nodes["depth"].max()),
        roots=roots.tolist(),
        feature=feature.tolist(),
        threshold=nodes["num_threshold"].clip(max=2 * _HUGE).tolist(),
        children=children.tolist(),
        value=(nodes["value"][:, None] * len(trees) + model._baseline_prediction).tolist(),
    )


def _raw_values(indicators: list[Numeric | Text], features: pd.DataFrame) -> np.ndarray:
    """Trees need no scaling, and place missing values themselves."""
    columns = [
        indicator.read(features).clip(indicator.low, indicator.high)
        if isinstance(indicator, Numeric)
        else indicator.encode(features, "ranks")
        for indicator in indicators
    ]
    values = np.column_stack(columns or [np.zeros(len(features))])
    return values.clip(-_HUGE, _HUGE).astype(np.float32)
