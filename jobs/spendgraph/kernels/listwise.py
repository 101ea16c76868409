"""A small ranker: a linear term plus one hidden layer, trained on softmax loss over lists.

Features are float32 of shape (lists, features, places); list l fills its first sizes[l] places.
The loops are compiled, not left to BLAS, so that a list's scores are the same to the last bit
whatever its neighbours and the number of threads.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
lazy from scipy.optimize import minimize

HIDDEN_UNITS = 12
PENALTY = 30.0  # a fixed Gaussian prior on the weights: it fades as lists accumulate
ITERATIONS = 60


@dataclass(frozen=True)
class Ranker:
    """Row 0 of weights is the linear term, and each other row a rectified unit.

    A row holds a weight per feature, a bias and the weight of its own output.
    """

    weights: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, sizes: np.ndarray, chosen: np.ndarray, seed: int) -> Ranker:
        """Learns from lists in which at least one place was chosen."""
        filled = features.transpose(1, 0, 2)[:, np.arange(features.shape[2]) < sizes[:, None]]
        mean, spread = filled.mean(axis=1, dtype=float), filled.std(axis=1, dtype=float)
        scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 1e-4), 0)
        standard = ((features - mean[:, None]) * scale[:, None]).astype(np.float32, order="C")
        # NDCG counts each customer once and log loss each choice: this is halfway.
        targets = (chosen / np.sqrt(chosen.sum(axis=1, keepdims=True))).astype(np.float32)
        start = np.random.default_rng(seed).normal(0, 0.1, (HIDDEN_UNITS + 1, len(mean) + 2))

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights, gradient = flat.reshape(start.shape).astype(np.float32), np.zeros(start.shape)
            loss = _softmax_loss(weights, standard, sizes, targets, gradient)
            return loss + PENALTY * np.square(flat).sum(), gradient.ravel() + 2 * PENALTY * flat

        options = {"maxiter": ITERATIONS}
        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        weights = found.x.reshape(start.shape)
        weights[:, :-2] *= scale
        weights[:, -2] -= (weights[:, :-2] * mean).sum(axis=1)
        return cls(weights.astype(np.float32))

    def scores(self, features: np.ndarray) -> np.ndarray:
        """One logit per list and place."""
        scores = np.empty((len(features), features.shape[2]), np.float32)
        _score_lists(self.weights, features, scores)
        return scores


@njit(cache=True, nogil=True, fastmath=True)
def _forward(
    weights: np.ndarray, features: np.ndarray, units: np.ndarray, scores: np.ndarray
) -> None:
    for unit in range(len(weights)):
        for place in range(len(scores)):
            units[unit, place] = weights[unit, -2]
        for feature in range(len(features)):
            weight = weights[unit, feature]
            for place in range(len(scores)):
                units[unit, place] += weight * features[feature, place]
    for place in range(len(scores)):
        scores[place] = units[0, place]
    for unit in range(1, len(weights)):
        weight = weights[unit, -1]
        for place in range(len(scores)):
            scores[place] += weight * max(units[unit, place], np.float32(0))


@njit(cache=True, nogil=True)
def _score_lists(weights: np.ndarray, features: np.ndarray, scores: np.ndarray) -> None:
    units = np.zeros((len(weights), features.shape[2]), np.float32)
    for row in range(len(features)):
        _forward(weights, features[row], units, scores[row])


@njit(cache=True, nogil=True, fastmath=True)
def _softmax_loss(
    weights: np.ndarray,
    features: np.ndarray,
    sizes: np.ndarray,
    targets: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """-sum(target x log softmax(score)). Adds its derivative to gradient."""
    units = np.zeros((len(weights), features.shape[2]), np.float32)
    scores = np.zeros(features.shape[2], np.float32)
    errors = np.zeros(features.shape[2], np.float32)
    slopes = np.zeros(features.shape[2], np.float32)
    zero, loss = np.float32(0), 0.0
    for row in range(len(features)):
        _forward(weights, features[row], units, scores)
        size, top, total, mass = sizes[row], scores[0], 0.0, 0.0
        for place in range(size):
            top = max(top, scores[place])
        for place in range(size):
            errors[place] = np.exp(scores[place] - top)
            total += errors[place]
            mass += targets[row, place]
            loss -= targets[row, place] * (scores[place] - top)
        loss += mass * np.log(total)
        for place in range(size):
            errors[place] = errors[place] * mass / total - targets[row, place]

        for unit in range(len(weights)):
            outward = weights[unit, -1] if unit else np.float32(1)
            by_bias = by_output = zero
            for place in range(size):
                slopes[place] = errors[place] if unit == 0 or units[unit, place] > 0 else zero
                by_bias += slopes[place]
                by_output += slopes[place] * units[unit, place]
            gradient[unit, -2] += outward * by_bias
            gradient[unit, -1] += by_output if unit else zero
            for feature in range(features.shape[1]):
                by_weight = zero
                for place in range(size):
                    by_weight += slopes[place] * features[row, feature, place]
                gradient[unit, feature] += outward * by_weight
    return loss
