"""Bagged SVMs joined by the Sugeno fuzzy integral: the credit-risk paper's model."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from spendgraph.core.errors import NotEnoughData, UserError
from spendgraph.credit.calibration import Sigmoid, fit_sigmoid
from spendgraph.credit.mapping import Mapper, map_in_turn
from spendgraph.credit.preparation import Preparation
from spendgraph.credit.sampling import merchant_folds, merchants_by_outcome, stratified_sample
from spendgraph.credit.svm import SupportVectors, tune
from spendgraph.kernels.sugeno import fuzzy_density, sugeno_integral

TUNING_ROWS = 2000
OUT_OF_BAG_ROWS = 5000


@dataclass(frozen=True)
class Member:
    """One classifier, its Platt sigmoid, and its densities for repayment and for default."""

    classifier: SupportVectors | BaseEstimator
    sigmoid: Sigmoid
    densities: tuple[float, float]


@dataclass(frozen=True)
class Integral:
    """A fitted ensemble."""

    preparation: Preparation
    members: list[Member]

    def beliefs(self, features: pd.DataFrame, mapper: Mapper) -> np.ndarray:
        """Rows x members: each member's probability of default, were both outcomes as common."""
        matrix = self.preparation.transform(features)
        return np.column_stack(mapper(partial(_believe, matrix), self.members))

    def shares(self, features: pd.DataFrame, mapper: Mapper) -> np.ndarray:
        """The two classes' integrals, scaled to sum to 1. They rank, but are not calibrated."""
        beliefs = self.beliefs(features, mapper)
        good, bad = np.transpose([member.densities for member in self.members])
        integrals = np.column_stack(
            [sugeno_integral(1 - beliefs, good), sugeno_integral(beliefs, bad)]
        ).clip(min=1e-12)
        return integrals / integrals.sum(axis=1, keepdims=True)

    def __call__(self, features: pd.DataFrame, mapper: Mapper) -> np.ndarray:
        """Log-odds of default."""
        return logit(self.shares(features, mapper)[:, 1].clip(1e-9, 1 - 1e-9))


class FuzzyIntegralEnsemble(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier for two classes, of which the greater label is the default.

    It takes raw indicators: numbers or text, with nulls. The parameters are those of
    `CreditSettings`, and `estimator`, anything with a `decision_function`, to bag in place of the
    tuned SVM. `spread` is passed to each call and never kept, so a fitted model always pickles.
    """

    def __init__(
        self,
        *,
        members: int = 10,
        bag_rows: int = 3000,
        kernel: str = "rbf",
        scaling: str = "ranks",
        clip_deviations: float = 3.0,
        factors: int = 0,
        estimator: BaseEstimator | None = None,
        random_state: int = 0,
    ):
        self.members = members
        self.bag_rows = bag_rows
        self.kernel = kernel
        self.scaling = scaling
        self.clip_deviations = clip_deviations
        self.factors = factors
        self.estimator = estimator
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        mapper: Mapper = map_in_turn,
    ) -> Self:
        """Tune, then train the members. `groups` names each row's merchant, if they repeat."""
        check_consistent_length(X, y, groups)
        self.classes_, labels = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) > 2:
            raise UserError(f"The ensemble takes two outcomes, and got {len(self.classes_)}.")
        defaulted = labels == 1
        ids = np.arange(len(labels)) if groups is None else np.asarray(groups)
        merchants = np.unique(ids, return_inverse=True)[1]
        if min(merchants_by_outcome(defaulted, merchants)) < 2:
            raise NotEnoughData("The ensemble needs at least 2 merchants with each outcome.")

        rng = np.random.default_rng(self.random_state)
        preparation = Preparation(self.scaling, self.clip_deviations, self.factors)
        matrix = preparation.fit_transform(pd.DataFrame(X), merchants)
        rows = stratified_sample(defaulted, TUNING_ROWS, rng)
        self.estimator_ = self.estimator or tune(
            self.kernel, matrix[rows], defaulted[rows], merchants[rows], rng, mapper
        )
        bags = draw_bags(defaulted, merchants, self.members, self.bag_rows, rng)
        members = mapper(partial(_train_member, self.estimator_, matrix, defaulted), bags)
        self.integral_ = Integral(preparation, members)
        return self

    def beliefs(self, X: ArrayLike, mapper: Mapper = map_in_turn) -> np.ndarray:
        check_is_fitted(self)
        return self.integral_.beliefs(pd.DataFrame(X), mapper)

    def predict_proba(self, X: ArrayLike, mapper: Mapper = map_in_turn) -> np.ndarray:
        check_is_fitted(self)
        return self.integral_.shares(pd.DataFrame(X), mapper)

    def predict(self, X: ArrayLike, mapper: Mapper = map_in_turn) -> np.ndarray:
        """The class with the greater integral (Eq. 6)."""
        winners = self.predict_proba(X, mapper).argmax(axis=1)
        return self.classes_[winners]


def draw_bags(
    defaulted: np.ndarray, merchants: np.ndarray, count: int, limit: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Per member, a stratified draw with replacement, and rows of merchants that it missed.

    Each bag passes over one fold of merchants, so both outcomes are always left to judge it.
    """
    folds = merchant_folds(defaulted, merchants, rng, folds=10)
    bags = []
    for number in range(count):
        pool = np.flatnonzero(~folds[number % len(folds)])
        bag = pool[stratified_sample(defaulted[pool], limit, rng, replace=True)]
        missed = np.flatnonzero(~np.isin(merchants, merchants[bag]))
        bags.append((bag, missed[stratified_sample(defaulted[missed], OUT_OF_BAG_ROWS, rng)]))
    return bags


def _train_member(
    estimator: BaseEstimator,
    matrix: np.ndarray,
    defaulted: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray],
) -> Member:
    bag, out_of_bag = rows
    classifier = clone(estimator).fit(matrix[bag], defaulted[bag])
    margins, outcomes = classifier.decision_function(matrix[out_of_bag]), defaulted[out_of_bag]
    # At the true default rate few beliefs would pass 0.5, and Eq. 11 would give no member a say.
    sigmoid = fit_sigmoid(margins, outcomes, compute_sample_weight("balanced", outcomes))
    beliefs = sigmoid(margins).round(12)
    densities = fuzzy_density(1 - beliefs, ~outcomes), fuzzy_density(beliefs, outcomes)
    return Member(classifier, sigmoid, densities)


def _believe(matrix: np.ndarray, member: Member) -> np.ndarray:
    return member.sigmoid(member.classifier.decision_function(matrix))
