"""Co-customer counts: the upper triangle of XᵀX, where X says who has bought where."""

import numpy as np
from numba import njit

from spendgraph.kernels.groups import distinct

Counts = tuple[np.ndarray, np.ndarray, np.ndarray]
"""src, dst and their shared customers, with src < dst, in order of src."""


def shared_customers(
    customer: np.ndarray, merchant: np.ndarray, merchants: int, max_basket: int
) -> tuple[Counts, int]:
    """The counts, and how many customers were left out for having over `max_basket` merchants."""
    visits = distinct(customer.astype(np.int64) << 32 | merchant)
    customer, merchant = visits >> 32, (visits & 0xFFFFFFFF).astype(np.int32)
    basket = np.bincount(customer)
    kept = np.flatnonzero(basket[customer] <= max_basket)
    # Baskets are sorted, so a visit pairs with the rest of its basket, from the next visit on.
    order = np.sort(merchant[kept].astype(np.int64) << 32 | kept) & 0xFFFFFFFF
    ends = np.cumsum(basket)[customer[order]]
    counts = _sum_runs(
        merchant[order], order + 1, ends, merchant, np.ones_like(merchant), merchants
    )
    return counts, int((basket > max_basket).sum())


def add_counts(src: np.ndarray, dst: np.ndarray, shared: np.ndarray, merchants: int) -> Counts:
    """Sum counts from several groups of customers, which come as runs of one src."""
    starts = np.flatnonzero(np.diff(src, prepend=-1))
    ends = np.append(starts[1:], len(src))[: len(starts)]
    order = np.argsort(src[starts], kind="stable")
    return _sum_runs(
        src[starts[order]], starts[order], ends[order], dst.copy(), shared.copy(), merchants
    )


@njit(cache=True, nogil=True)
def _sum_runs(
    owner: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    other: np.ndarray,
    weight: np.ndarray,
    merchants: int,
) -> Counts:
    """For each owner, in order, the total weight of each `other` in its runs (Gustavson)."""
    room = 0
    for run in range(len(owner)):
        room += ends[run] - starts[run]
    room = min(room, (owner[-1] - owner[0] + 1) * np.int64(merchants)) if len(owner) else 0
    # Pages that are never written cost no memory.
    src, dst, shared = (
        np.empty(room + 1, np.int32),
        np.empty(room + 1, np.int32),
        np.empty(room + 1, np.int32),
    )
    total = np.zeros(merchants, np.int32)
    first = size = 0
    for run in range(len(owner)):
        for at in range(starts[run], ends[run]):
            dst[size] = other[at]
            size += total[other[at]] == 0
            total[other[at]] += weight[at]
        if run + 1 == len(owner) or owner[run + 1] != owner[run]:
            for at in range(first, size):
                src[at], shared[at] = owner[run], total[dst[at]]
                total[dst[at]] = 0
            first = size
    return src[:size], dst[:size], shared[:size]
