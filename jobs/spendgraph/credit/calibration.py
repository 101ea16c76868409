"""Platt's sigmoid, which turns a score into a probability, and the grades cut from that."""

from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit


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
    shares = weights / weights.sum()
    centre, scale = scores.mean(), max(scores.std(), 1e-6)
    design = np.column_stack([(scores - centre) / scale, np.ones(len(scores))])

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = design @ coefficients
        loss = shares @ (np.logaddexp(0, log_odds) - targets * log_odds)
        return loss, (shares * (expit(log_odds) - targets)) @ design

    start = [0, logit(shares @ targets)]
    bounds = [(0, None), (None, None)]
    slope, intercept = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-10).x
    return Sigmoid(slope / scale, intercept - slope * centre / scale)


def grades(probabilities: np.ndarray, bounds: tuple[float, ...]) -> np.ndarray:
    """A below the first bound, B from there to the second, and so on."""
    return np.array(list(ascii_uppercase))[np.digitize(probabilities.round(9), bounds)]
