"""node2vec's second-order random walks, in memory linear in the edges."""

import numpy as np
from numba import njit
from scipy.sparse import csr_array


def random_walks(
    weights: csr_array, *, p: float, q: float, walks: int, walk_length: int, seed: int
) -> np.ndarray:
    """One row of `walk_length` vertices per walk; `walks` start at each vertex that has an edge.

    Having come from t to v, a walk goes on to x in proportion to weight(v, x) times 1/p if x is t,
    1 if x is t's neighbour, and 1/q otherwise (Grover and Leskovec, 2016).
    """
    if not (weights.has_canonical_format and weights.data.all()):
        weights = weights.copy()
        weights.sum_duplicates()
        weights.eliminate_zeros()
    indptr, indices = weights.indptr.astype(np.int64), weights.indices.astype(np.int32, copy=False)
    rng = np.random.default_rng(seed)
    connected = np.flatnonzero(np.diff(indptr))
    starts = np.concatenate([rng.permutation(connected) for _ in range(walks)])
    paths = np.empty((len(starts), walk_length), np.int32)
    paths[:, 0] = starts
    keep, alias = alias_tables(indptr, indices, weights.data.astype(np.float32))
    _walk(indptr, indices, keep, alias, 1 / p, 1 / q, paths, rng)
    return paths


@njit(cache=True, nogil=True)
def alias_tables(
    indptr: np.ndarray, choices: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Vose's tables for each row of a CSR matrix, for `draw`. Overwrites `weights`."""
    keep, alias = weights, choices.copy()
    for row in range(len(indptr) - 1):
        start, end = indptr[row], indptr[row + 1]
        total = 0.0
        for slot in range(start, end):
            total += weights[slot]
        scaled = np.empty(end - start)
        queue = np.empty(end - start, np.int64)  # light slots from the front, heavy from the back
        light, heavy = 0, end - start
        for slot in range(end - start):
            scaled[slot] = weights[start + slot] / total * (end - start)
            if scaled[slot] < 1:
                queue[light] = slot
                light += 1
            else:
                heavy -= 1
                queue[heavy] = slot
        for at in range(end - start):
            slot = queue[at]
            keep[start + slot] = scaled[slot]
            if at < heavy < end - start:
                donor = queue[heavy]
                alias[start + slot] = choices[start + donor]
                scaled[donor] -= 1 - scaled[slot]
                heavy += scaled[donor] < 1
    return keep, alias


@njit(cache=True, nogil=True, inline="always")
def draw(
    choices: np.ndarray, keep: np.ndarray, alias: np.ndarray, start: int, end: int, uniform: float
) -> int:
    """One of choices[start:end], in proportion to its weight, in constant time."""
    position = uniform * (end - start)
    slot = start + int(position)
    return choices[slot] if position - int(position) < keep[slot] else alias[slot]


@njit(cache=True, nogil=True)
def _walk(
    indptr: np.ndarray,
    indices: np.ndarray,
    keep: np.ndarray,
    alias: np.ndarray,
    back: float,
    outward: float,
    paths: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Propose a neighbour by weight, and accept it in proportion to its bias."""
    for path in paths:
        for step in range(1, len(path)):
            start, end = indptr[path[step - 1]], indptr[path[step - 1] + 1]
            while True:
                path[step] = proposed = draw(indices, keep, alias, start, end, rng.random())
                if step == 1 or end - start == 1:
                    break
                previous, needed = path[step - 2], rng.random() * max(back, 1.0, outward)
                if proposed == previous:
                    bias = back
                elif min(1.0, outward) <= needed < max(1.0, outward):
                    neighbours = indices[indptr[previous] : indptr[previous + 1]]
                    at = np.searchsorted(neighbours[:-1], proposed)
                    bias = 1.0 if neighbours[at] == proposed else outward
                else:  # either bias gives the same verdict, which spares most searches
                    bias = 1.0
                if needed < bias:
                    break
