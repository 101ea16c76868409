"""k-means with k = 3 in one dimension, where the optimum can be found exactly."""

import numpy as np
from numba import njit


def tier_floors(values: np.ndarray, *, logarithms: bool) -> tuple[float, float]:
    """The smallest value of the medium tier and of the high one.

    With two distinct values they are low and high; with one, it is medium.

    >>> [int(n) for n in tier_floors(np.array([1, 1, 2, 10, 11, 50]), logarithms=False)]
    [10, 50]
    """
    distinct, weights = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return (distinct[1], distinct[1]) if len(distinct) == 2 else (distinct[0], np.inf)
    points = np.log(distinct) if logarithms else distinct.astype(float)
    points = points - np.average(points, weights=weights)
    sizes, sums = (np.concatenate([[0.0], np.cumsum(x)]) for x in (weights, weights * points))
    medium, high = _best_cuts(sizes, sums)
    return distinct[medium], distinct[high]


@njit(cache=True, nogil=True)
def _best_cuts(sizes: np.ndarray, sums: np.ndarray) -> tuple[int, int]:
    """The cuts i < j that maximise the sum over the three runs of sum² / size.

    The best i never falls as j rises, so halving the range of j takes n log n steps.
    """
    n = len(sizes) - 1
    best, cuts = -1.0, (1, 2)
    waiting = [(2, n - 1, 1, n - 2)]
    while waiting:
        j_first, j_last, i_first, i_last = waiting.pop()
        j = (j_first + j_last) // 2
        gain, chosen = -1.0, i_first
        for i in range(i_first, min(i_last, j - 1) + 1):
            here = sums[i] ** 2 / sizes[i] + (sums[j] - sums[i]) ** 2 / (sizes[j] - sizes[i])
            if here > gain:
                gain, chosen = here, i
        gain += (sums[n] - sums[j]) ** 2 / (sizes[n] - sizes[j])
        if gain > best:
            best, cuts = gain, (chosen, j)
        if j_first < j:
            waiting.append((j_first, j - 1, i_first, chosen))
        if j < j_last:
            waiting.append((j + 1, j_last, chosen, i_last))
    return cuts
