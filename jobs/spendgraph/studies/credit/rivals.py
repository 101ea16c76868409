"""The models that the paper compares its ensemble with. They are evaluated, and never serve."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from spendgraph.credit.candidates import Scorer, ensemble_for, search
from spendgraph.credit.ensemble import TUNING_ROWS, FuzzyIntegralEnsemble
from spendgraph.credit.history import Decisions
from spendgraph.credit.mapping import Mapper
from spendgraph.credit.preparation import Preparation
from spendgraph.credit.sampling import stratified_sample
from spendgraph.credit.settings import CreditSettings
from spendgraph.credit.svm import tune

# Its kernel matrix is 290 MB.
SINGLE_SVM_ROWS = 6000


class Network(MLPClassifier):
    """A perceptron that gives log-odds, and stops quietly when its iterations are spent."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return super().fit(X, y)

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return logit(self.predict_proba(X)[:, 1].clip(1e-9, 1 - 1e-9))


def train_single_svm(
    history: Decisions, settings: CreditSettings, seed: int, mapper: Mapper
) -> Scorer:
    """One SVM, prepared and tuned as the ensemble's members are."""
    preparation, matrix = _prepare(history, settings)
    defaulted, rng = history.defaulted, np.random.default_rng(seed)
    rows = stratified_sample(defaulted, TUNING_ROWS, rng)
    svm = tune(settings.kernel, matrix[rows], defaulted[rows], history.merchants[rows], rng, mapper)
    rows = stratified_sample(defaulted, SINGLE_SVM_ROWS, rng)
    return partial(_margins, preparation, svm.fit(matrix[rows], defaulted[rows]))


def train_voting(history: Decisions, settings: CreditSettings, seed: int, mapper: Mapper) -> Scorer:
    """The ensemble's own members, scored by the share of them that vote for default."""
    ensemble = ensemble_for(settings, seed)
    ensemble.fit(history.features, history.defaulted, history.merchants, mapper)
    return partial(_vote_share, ensemble)


def train_network(
    history: Decisions, settings: CreditSettings, seed: int, mapper: Mapper
) -> Scorer:
    preparation, matrix = _prepare(history, settings)
    return partial(_margins, preparation, _tuned_network(matrix, history, seed))


def train_fuzzy_networks(
    history: Decisions, settings: CreditSettings, seed: int, mapper: Mapper
) -> Scorer:
    """The same bags and integral, with networks for members."""
    _, matrix = _prepare(history, settings)
    network = _tuned_network(matrix, history, seed)
    ensemble = ensemble_for(settings, seed).set_params(estimator=network)
    ensemble.fit(history.features, history.defaulted, history.merchants, mapper)
    return ensemble.integral_


def _margins(
    preparation: Preparation, model: Any, features: pd.DataFrame, mapper: Mapper
) -> np.ndarray:
    return model.decision_function(preparation.transform(features))


def _prepare(history: Decisions, settings: CreditSettings) -> tuple[Preparation, np.ndarray]:
    preparation = Preparation(settings.scaling, settings.clip_deviations, settings.factors)
    return preparation, preparation.fit_transform(history.features, history.merchants)


def _tuned_network(matrix: np.ndarray, history: Decisions, seed: int) -> BaseEstimator:
    network = Network((16,), solver="lbfgs", max_iter=100, random_state=seed)
    return search(network, {"alpha": [1.0, 3.0, 10.0, 30.0]}, matrix, history, seed)


def _vote_share(
    ensemble: FuzzyIntegralEnsemble, features: pd.DataFrame, mapper: Mapper
) -> np.ndarray:
    return (ensemble.beliefs(features, mapper) > 0.5).mean(axis=1)
