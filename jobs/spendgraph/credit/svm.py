"""One class-weighted SVM, and the choice of its parameters by cross-validation."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.svm import SVC

from spendgraph.core.metrics import auc
from spendgraph.credit.mapping import Mapper
from spendgraph.credit.sampling import merchant_folds

# Both grids start at their smoothest value, which wins a tie.
PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0)
SHARPNESSES = (0.1, 0.3, 1.0)
BLOCK_ROWS = 512


def similarity(kernel: str, gamma: float, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """exp(-gamma |x - y|²), or (gamma x·y + 1)³."""
    return {"rbf": rbf_kernel, "polynomial": polynomial_kernel}[kernel](left, right, gamma=gamma)


@dataclass(frozen=True)
class SupportVectors:
    """A fitted SVM."""

    kernel: str
    gamma: float
    vectors: np.ndarray
    weights: np.ndarray
    intercept: float

    def decision_function(self, matrix: np.ndarray) -> np.ndarray:
        """The margin of each row: positive on the side of the defaults."""
        margins = np.empty(len(matrix))
        for start in range(0, len(matrix), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            alike = similarity(self.kernel, self.gamma, matrix[block], self.vectors)
            margins[block] = alike @ self.weights
        return margins + self.intercept


class Svm(BaseEstimator):
    """Eqs. 13-16, with C_bad / C_good = N_good / N_bad. `penalty` is C's mean over the rows.

    The kernel is computed as a matrix product, which is many times faster than libsvm's own.
    """

    def __init__(self, kernel: str = "rbf", gamma: float = 1.0, penalty: float = 1.0):
        self.kernel = kernel
        self.gamma = gamma
        self.penalty = penalty

    def fit(self, matrix: np.ndarray, defaulted: np.ndarray) -> SupportVectors:
        solved = _solve(
            similarity(self.kernel, self.gamma, matrix, matrix), defaulted, self.penalty
        )
        vectors, weights = matrix[solved.support_], solved.dual_coef_[0]
        return SupportVectors(self.kernel, self.gamma, vectors, weights, solved.intercept_[0])


def tune(
    kernel: str,
    matrix: np.ndarray,
    defaulted: np.ndarray,
    merchants: np.ndarray,
    rng: np.random.Generator,
    mapper: Mapper,
) -> Svm:
    """The unfitted SVM with the best mean AUC over five folds of merchants."""
    total_variance = matrix.var(axis=0).sum() or 1.0
    machines = [Svm(kernel, sharpness / total_variance) for sharpness in SHARPNESSES]
    folds = merchant_folds(defaulted, merchants, rng)
    if len(folds) < 2:
        return machines[0]
    aucs = np.array(mapper(partial(_auc_by_penalty, matrix, defaulted, folds), machines))
    machine, penalty = np.unravel_index(aucs.round(9).argmax(), aucs.shape)
    return machines[machine].set_params(penalty=PENALTIES[penalty])


def _auc_by_penalty(
    matrix: np.ndarray, defaulted: np.ndarray, folds: list[np.ndarray], machine: Svm
) -> np.ndarray:
    alike = similarity(machine.kernel, machine.gamma, matrix, matrix)
    aucs = np.empty((len(folds), len(PENALTIES)))
    for row, held_out in enumerate(folds):
        within = alike[np.ix_(~held_out, ~held_out)]
        across = alike[np.ix_(held_out, ~held_out)]
        for column, penalty in enumerate(PENALTIES):
            solved = _solve(within, defaulted[~held_out], penalty)
            margins = across[:, solved.support_] @ solved.dual_coef_[0]
            aucs[row, column] = auc(defaulted[held_out], margins)
    return aucs.mean(axis=0)


def _solve(alike: np.ndarray, defaulted: np.ndarray, penalty: float) -> SVC:
    return SVC(kernel="precomputed", C=penalty, class_weight="balanced").fit(alike, defaulted)
