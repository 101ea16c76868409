"""Drawing offers without replacement, in proportion to salience."""

import numpy as np
from numba import njit

MIN_WEIGHT = 0.01


def finishing_times(salience: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """An exponential race: sorting by these times is drawing one after another by weight."""
    return -np.log(chance) / np.maximum(salience.round(9), MIN_WEIGHT)


@njit(cache=True, nogil=True)
def draw(
    customer: np.ndarray,
    merchant: np.ndarray,
    time: np.ndarray,
    in_quota: np.ndarray,
    held_out: np.ndarray,
    offers: int,
) -> np.ndarray:
    """Each row's rank, from 1, or 0 if it isn't drawn. A customer's rows must be together.

    A customer gets at most one offer from a merchant. A held-out row that comes up gets the rank
    that it would have had, and the next row takes that place.

    >>> one_customer, merchants, everyone = np.zeros(3, int), np.arange(3), np.ones(3, bool)
    >>> held_out = np.array([True, False, False])
    >>> draw(one_customer, merchants, np.array([0.1, 0.2, 0.3]), everyone, held_out, 1).tolist()
    [1, 1, 0]
    """
    rank = np.zeros(len(customer), np.int64)
    served_to = np.full(merchant.max() + 1 if len(merchant) else 0, -1)
    order = np.arange(len(customer))
    start = 0
    for end in range(1, len(customer) + 1):
        row = at = end - 1
        while at > start and time[order[at - 1]] > time[row]:  # insertion sort: lists are short
            order[at] = order[at - 1]
            at -= 1
        order[at] = row
        if end < len(customer) and customer[end] == customer[start]:
            continue
        given = 0
        for row in order[start:end]:
            if given < offers and in_quota[row] and served_to[merchant[row]] != start:
                rank[row] = given + 1
                if not held_out[row]:
                    given += 1
                    served_to[merchant[row]] = start
        start = end
    return rank
