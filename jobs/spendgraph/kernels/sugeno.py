"""The Sugeno lambda measure and fuzzy integral. Equation numbers are the credit-risk paper's."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr


def solve_lambda(densities: np.ndarray) -> float:
    """The root of 1 + λ = Π(1 + λ gᵢ) that gives the whole set a measure of 1 (Eq. 4).

    It is negative when the densities sum above 1, and positive when they sum below. With fewer
    than two positive densities nothing interacts, and the answer is 0.
    """
    surplus = float(densities.sum()) - 1
    if np.count_nonzero(densities) < 2 or abs(surplus) < 1e-12:
        return 0.0

    # Eq. 4 divided by λ, which removes the root that it always has at 0.
    def excess(lam: float) -> float:
        return float(_nested_measures(densities, lam)[-1]) - 1

    if surplus > 0:
        return -1.0 if excess(-1) >= 0 else float(brentq(excess, -1, 0, xtol=1e-15))
    high = 1.0
    while excess(high) < 0:
        high *= 2
    return float(brentq(excess, 0, high, xtol=1e-15))


def sugeno_integral(beliefs: np.ndarray, densities: np.ndarray) -> np.ndarray:
    """One value per row of `beliefs` (rows x members): maxᵢ min(hᵢ, g(Aᵢ)) (Eq. 5).

    Aᵢ holds the i members that believe most.
    """
    order = np.argsort(-beliefs, axis=1, kind="stable")
    measures = _nested_measures(densities[order], solve_lambda(densities))
    # g(X) = 1 by definition (Eq. 1), even where no λ can make it so.
    measures[:, -1] = 1
    return np.minimum(np.take_along_axis(beliefs, order, axis=1), measures).max(axis=1)


def vagueness(beliefs: np.ndarray) -> float:
    """Mean binary entropy in bits (Eq. 8): 1 if every belief is 0.5, 0 if each is 0 or 1."""
    return float(np.mean(entr(beliefs) + entr(1 - beliefs)) / np.log(2))


def fuzzy_density(beliefs: np.ndarray, in_class: np.ndarray) -> float:
    """How much one member counts for one class: its recall x exp(-vagueness) (Eqs. 11-12)."""
    return float(np.mean(beliefs[in_class] >= 0.5) * np.exp(-vagueness(beliefs)))


def _nested_measures(densities: np.ndarray, lam: float) -> np.ndarray:
    """g(A₁), g(A₂), ... along the last axis (Eq. 3)."""
    measures = densities.astype(float)
    for i in range(1, measures.shape[-1]):
        measures[..., i] += measures[..., i - 1] * (1 + lam * densities[..., i])
    return measures
