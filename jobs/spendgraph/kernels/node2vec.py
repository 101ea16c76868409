"""node2vec (Grover and Leskovec, 2016): skip-gram with negative sampling, on biased walks."""

import numpy as np
from numba import njit
from scipy.linalg import orthogonal_procrustes
from scipy.sparse import csr_array

from spendgraph.core.errors import UserError
from spendgraph.kernels.walks import alias_tables, draw, random_walks

LARGE_GRAPH_VERTICES = 10_000
NEGATIVES_PER_PAIR = 5
FREQUENT_SHARE = 1e-3  # word2vec's threshold for skipping some visits to the commonest vertices


def node2vec(
    weights: csr_array,
    *,
    dimensions: int,
    p: float,
    q: float,
    walks: int,
    walk_length: int,
    window: int,
    seed: int,
) -> np.ndarray:
    """One float32 vector per vertex; zero for an isolated one. One thread, so that it repeats."""
    if min(dimensions, walks, window, walk_length - 1) < 1 or min(p, q) <= 0:
        raise UserError("node2vec's settings must all be positive, and a walk at least 2 long.")
    paths = random_walks(weights, p=p, q=q, walks=walks, walk_length=walk_length, seed=seed)
    n = weights.shape[0]
    if len(paths) == 0:
        return np.zeros((n, dimensions), np.float32)

    visits = np.bincount(paths.ravel(), minlength=n)
    rarity = FREQUENT_SHARE * paths.size / np.maximum(visits, 1)
    vertices = np.arange(n, dtype=np.int32)
    noise = alias_tables(np.array([0, n]), vertices, (visits**0.75).astype(np.float32))
    rng = np.random.default_rng([seed, 1])
    vectors = (2 * rng.random((n, dimensions), np.float32) - 1) / dimensions
    vectors[visits == 0] = 0
    # A large graph draws one negative that counts five times. The expected gradient is word2vec's
    # for a third of the arithmetic, but it is noisier, so the steps are smaller.
    draws, first_rate = (NEGATIVES_PER_PAIR, 0.025) if n <= LARGE_GRAPH_VERTICES else (1, 0.016)
    survival = np.sqrt(rarity) + rarity
    _skip_gram(vectors, paths, window, draws, first_rate, survival, (vertices, *noise), rng)
    return vectors


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _skip_gram(
    vectors: np.ndarray,
    paths: np.ndarray,
    window: int,
    draws: int,
    first_rate: float,
    survival: np.ndarray,
    noise: tuple[np.ndarray, np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> None:
    """One pass of gradient descent, with a step per visit and `draws` negatives per pair."""
    n, dimensions = vectors.shape
    choices, keep, alias = noise
    contexts = np.zeros((n, dimensions), np.float32)
    kept = np.empty(paths.shape[1], np.int32)
    targets = np.empty(2 * window * (1 + draws), np.int32)
    steps = np.empty(len(targets), np.float32)
    centre, change = np.empty(dimensions, np.float32), np.empty(dimensions, np.float32)
    for done in range(len(paths)):
        rate = first_rate * (1 - done / len(paths))
        length = 0
        for vertex in paths[done]:
            kept[length] = vertex
            length += rng.random() < survival[vertex]

        for at in range(length):
            reach, pairs = 1 + int(rng.random() * window), 0
            for near in range(max(at - reach, 0), min(at + reach + 1, length)):
                targets[pairs] = kept[near]
                pairs += near != at
            count = pairs * (1 + draws)
            for target in range(pairs, count):
                targets[target] = draw(choices, keep, alias, 0, n, rng.random())

            for axis in range(dimensions):
                centre[axis], change[axis] = vectors[kept[at], axis], 0
            for target in range(count):
                row, score = targets[target], np.float32(0)
                for axis in range(dimensions):
                    score += centre[axis] * contexts[row, axis]
                steps[target] = score
            for target in range(count):
                likelihood = 1 / (1 + np.exp(-max(steps[target], np.float32(-30))))
                if target < pairs:
                    steps[target] = rate * (1 - likelihood)
                else:
                    steps[target] = -rate * likelihood * NEGATIVES_PER_PAIR / draws
            for target in range(count):
                row, step = targets[target], steps[target]
                for axis in range(dimensions):
                    change[axis] += step * contexts[row, axis]
                    contexts[row, axis] += step * centre[axis]
            for axis in range(dimensions):
                vectors[kept[at], axis] += change[axis]


def align(vectors: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`vectors`, rotated to lie closest to `reference` (orthogonal Procrustes).

    Row i of `reference` is the same merchant's vector from another fit, or NaN if it had none.
    Distances and angles among `vectors` are unchanged.
    """
    shared = np.isfinite(reference).all(axis=1) & reference.any(axis=1) & vectors.any(axis=1)
    if not shared.any():
        return vectors
    rotation, _ = orthogonal_procrustes(vectors[shared].astype(float), reference[shared])
    return (vectors @ rotation).astype(vectors.dtype)
