"""Platt's sigmoid, which turns a score into a probability, and the grades cut from that."""

from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
from scipy.special import expit, logit
lazy from sklearn.linear_model import LogisticRegression


@dataclass(frozen=True)
class Sigmoid:
    """probability = 1 / (1 + exp(-(slope x score + intercept)))"""

    slope: float
    intercept: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.slope * scores + self.intercept)


def fit_sigmoid(scores: np.ndarray, defaulted: np.ndarray, weights: np.ndarray) -> Sigmoid:
    """Weighted maximum likelihood, on scores of rows that the scorer did not train on.

    Platt's softened targets keep a perfect split from claiming certainty. The slope is never
    negative: a score that ranks backwards is noise, and gets the base rate.
    """
    defaults, repayments = weights[defaulted].sum(), weights[~defaulted].sum()
    targets = np.where(defaulted, (defaults + 1) / (defaults + 2), 1 / (repayments + 2))
    centre, scale = scores.mean(), max(scores.std(), 1e-6)
    # Each row comes twice, as a default and as a repayment, weighted by its target.
    fitted = LogisticRegression(alpha=0, tol=1e-10).fit(
        np.tile((scores - centre) / scale, 2)[:, None],
        np.repeat([True, False], len(scores)),
        np.concatenate([weights * targets, weights * (1 - targets)]),
    )
    slope, intercept = fitted.coef_[0, 0] / scale, fitted.intercept_[0]
    if slope <= 0:
        return Sigmoid(0.0, logit(np.average(targets, weights=weights)))
    return Sigmoid(slope, intercept - slope * centre)


def grades(probabilities: np.ndarray, bounds: tuple[float, ...]) -> np.ndarray:
    """A below the first bound, B from there to the second, and so on.

    >>> grades(np.array([0.005, 0.03, 0.5]), (0.01, 0.05)).tolist()
    ['A', 'B', 'C']
    """
    return np.array(list(ascii_uppercase))[np.digitize(probabilities.round(9), bounds)]
