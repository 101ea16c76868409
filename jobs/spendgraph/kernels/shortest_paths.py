"""Compiled shortest-path loops over the three arrays of a symmetric CSR matrix of lengths."""

import numpy as np
from numba import njit

# Lengths within this ratio are equal. 1/3 + 1/6 ties with 1/2, and rounding must not decide it.
TIE = 1 + 1e-13


@njit(cache=True, nogil=True, inline="always")
def _lift(heap: np.ndarray, slot: np.ndarray, distance: np.ndarray, vertex: int, at: int) -> None:
    """Put `vertex` in the heap at `at`, or as far above it as its distance belongs."""
    while at > 0:
        parent = (at - 1) >> 1
        if distance[heap[parent]] <= distance[vertex]:
            break
        heap[at] = heap[parent]
        slot[heap[at]] = at
        at = parent
    heap[at] = vertex
    slot[vertex] = at


@njit(cache=True, nogil=True)
def settle(
    indptr: np.ndarray, indices: np.ndarray, lengths: np.ndarray, source: int, distance: np.ndarray
) -> np.ndarray:
    """Dijkstra. Fills `distance` (given all infinite); returns what it reached, nearest first."""
    order = np.empty(len(distance), np.int32)
    heap = np.empty(len(distance), np.int32)
    slot = np.empty(len(distance), np.int32)
    heap[0], distance[source] = source, 0.0
    waiting, settled = 1, 0
    while waiting:
        nearest = heap[0]
        order[settled] = nearest
        settled += 1
        waiting -= 1
        hole = 0
        while 2 * hole + 1 < waiting:
            child = 2 * hole + 1
            child += distance[heap[child + 1]] < distance[heap[child]]
            heap[hole] = heap[child]
            slot[heap[hole]] = hole
            hole = child
        if hole < waiting:
            _lift(heap, slot, distance, heap[waiting], hole)

        for edge in range(indptr[nearest], indptr[nearest + 1]):
            neighbour = indices[edge]
            through = distance[nearest] + lengths[edge]
            if through < distance[neighbour]:
                if distance[neighbour] == np.inf:
                    slot[neighbour] = waiting
                    waiting += 1
                distance[neighbour] = through
                _lift(heap, slot, distance, neighbour, slot[neighbour])
    return order[:settled]


@njit(cache=True, nogil=True)
def drop_detours(
    indptr: np.ndarray, indices: np.ndarray, lengths: np.ndarray, distance: np.ndarray
) -> None:
    """Remove, in place, each edge longer than the way round by the origin of `distance`."""
    kept = start = 0
    for vertex in range(len(distance)):
        end = indptr[vertex + 1]
        for edge in range(start, end):
            if lengths[edge] <= (distance[vertex] + distance[indices[edge]]) * TIE:
                indices[kept], lengths[kept] = indices[edge], lengths[edge]
                kept += 1
        indptr[vertex + 1], start = kept, end


@njit(cache=True, nogil=True)
def brandes(
    indptr: np.ndarray,
    indices: np.ndarray,
    lengths: np.ndarray,
    sources: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to the rows of `sums` each vertex's dependency on, distance from and count of sources."""
    n = len(indptr) - 1
    distance = np.full(n, np.inf)
    paths = np.empty(n)
    dependency = np.empty(n)
    tails = np.empty(len(indices), np.int32)
    heads = np.empty(len(indices), np.int32)
    for source in sources:
        order = settle(indptr, indices, lengths, source, distance)
        steps = 0
        for vertex in order:
            arriving = 1.0 if vertex == source else 0.0
            longest = distance[vertex] * TIE
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                if distance[indices[edge]] + lengths[edge] <= longest:
                    arriving += paths[indices[edge]]
                    tails[steps], heads[steps] = indices[edge], vertex
                    steps += 1
            paths[vertex], dependency[vertex] = arriving, 0.0

        for step in range(steps - 1, -1, -1):
            tail, head = tails[step], heads[step]
            dependency[tail] += paths[tail] / paths[head] * (1 + dependency[head])

        for vertex in order[1:]:
            sums[0, vertex] += dependency[vertex]
            sums[1, vertex] += distance[vertex]
            sums[2, vertex] += 1
        for vertex in order:
            distance[vertex] = np.inf
