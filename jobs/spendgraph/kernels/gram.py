"""Co-customer counts: the upper triangle of XᵀX, where X says who has bought where.

Visits are laid out basket after basket, each in order of merchant. `later` is the number of
visits that follow one in its basket: those that it pairs with.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit

_EDGES_PER_CHUNK = 2_000_000


def later_visits(basket: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each visit, `later` and the size of its basket."""
    starts = np.flatnonzero(np.diff(basket, prepend=-1))
    sizes = np.diff(starts, append=len(basket))
    later = np.repeat(starts + sizes - 1, sizes) - np.arange(len(basket))
    return later.astype(np.int32), np.repeat(sizes, sizes)


def part_for(
    chosen: np.ndarray, merchant: np.ndarray, later: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What it takes to count the pairs that the chosen visits begin, and no others."""
    later = later * chosen
    position = np.arange(len(later), dtype=np.int32)
    needed = np.maximum.accumulate(np.where(later > 0, position + later, -1)) >= position
    return merchant[needed], later[needed]


def shared_customers(
    merchant: np.ndarray, later: np.ndarray, turn: np.ndarray
) -> Iterator[list[np.ndarray]]:
    """src, dst and their shared customers, in chunks. `turn` is the order in which src are taken.

    A chunk has few src and goes by dst, so whatever looks up both ends finds them in its cache.
    """
    visits, merchants = np.flatnonzero(later > 0), len(turn)
    keys = np.sort(turn[merchant[visits]] << 32 | visits)
    source, visits = keys >> 32, keys & 0xFFFFFFFF
    room = np.minimum(np.bincount(source, later[visits], merchants), merchants).astype(int)
    chunk = (room.cumsum() // _EDGES_PER_CHUNK)[source]
    for part in np.split(visits, np.flatnonzero(np.diff(chunk)) + 1):
        edges = _count(part, merchant, later, merchants, _EDGES_PER_CHUNK + merchants)
        order = np.argsort(edges[1].astype(np.uint16), kind="stable")  # 16 bits sort by radix
        yield [column[order] for column in edges]


@njit(cache=True, nogil=True)
def _count(
    visits: np.ndarray, merchant: np.ndarray, later: np.ndarray, merchants: int, room: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gustavson's method, for visits that are grouped by merchant."""
    src, dst, shared = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int32)
    total = np.zeros(merchants, np.int32)
    first = size = 0
    for n, visit in enumerate(visits):
        for other in merchant[visit + 1 : visit + 1 + later[visit]]:
            dst[size] = other
            size += total[other] == 0
            total[other] += 1
        source = merchant[visit]
        if n + 1 < len(visits) and merchant[visits[n + 1]] == source:
            continue
        for at in range(first, size):
            src[at], shared[at] = source, total[dst[at]]
            total[dst[at]] = 0
        first = size
    return src[:size], dst[:size], shared[:size]
