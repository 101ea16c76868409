"""Compiled shortest-path loops over a sparse matrix of edge lengths."""

from typing import NamedTuple

import numpy as np
from numba import njit

# Lengths within this ratio are equal. 1/10 + 1/15 ties with 1/6, and rounding must not decide it.
TIE = 1 + 1e-13
LOCAL_SEARCH_EDGES = 100_000


class Graph(NamedTuple):
    """The arrays of a CSR matrix, in a form that Numba accepts."""

    indptr: np.ndarray
    indices: np.ndarray
    lengths: np.ndarray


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


@njit(cache=True, nogil=True, inline="always")
def _pop(heap: np.ndarray, slot: np.ndarray, distance: np.ndarray, remaining: int) -> int:
    """Take the nearest vertex from a heap of `remaining` + 1."""
    nearest, hole = heap[0], 0
    while 2 * hole + 1 < remaining:
        child = 2 * hole + 1
        child += distance[heap[child + 1]] < distance[heap[child]]
        heap[hole] = heap[child]
        slot[heap[hole]] = hole
        hole = child
    if hole < remaining:
        _lift(heap, slot, distance, heap[remaining], hole)
    return nearest


@njit(cache=True, nogil=True, inline="always")
def _relax(
    graph: Graph, vertex: int, distance: np.ndarray, heap: np.ndarray, slot: np.ndarray, size: int
) -> int:
    """Offer each neighbour the way through `vertex`. Returns the heap's new size."""
    indptr, indices, lengths = graph
    for edge in range(indptr[vertex], indptr[vertex + 1]):
        neighbour, through = indices[edge], distance[vertex] + lengths[edge]
        if through < distance[neighbour]:
            if distance[neighbour] == np.inf:
                slot[neighbour] = size
                size += 1
            distance[neighbour] = through
            _lift(heap, slot, distance, neighbour, slot[neighbour])
    return size


@njit(cache=True, nogil=True)
def settle(graph: Graph, source: int, distance: np.ndarray) -> np.ndarray:
    """Dijkstra. Fills `distance` (given all infinite); returns what it reached, nearest first."""
    order = np.empty(len(distance), np.int32)
    heap, slot = np.empty_like(order), np.empty_like(order)
    heap[0], distance[source] = source, 0.0
    waiting, settled = 1, 0
    while waiting:
        order[settled] = _pop(heap, slot, distance, waiting - 1)
        waiting = _relax(graph, order[settled], distance, heap, slot, waiting - 1)
        settled += 1
    return order[:settled]


@njit(cache=True, nogil=True)
def shorten(graph: Graph, distance: np.ndarray) -> None:
    """A round of Bellman-Ford, taking each edge both ways. It leaves lengths of real paths."""
    indptr, indices, lengths = graph
    for vertex in range(len(distance)):
        nearest = distance[vertex]
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            nearest = min(nearest, distance[indices[edge]] + lengths[edge])
        distance[vertex] = nearest
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            distance[indices[edge]] = min(distance[indices[edge]], nearest + lengths[edge])


@njit(cache=True, nogil=True)
def drop_detours(graph: Graph, distance: np.ndarray) -> None:
    """Remove, in place, each edge longer than the way round by the origin of `distance`."""
    indptr, indices, lengths = graph
    kept = start = 0
    for vertex in range(len(distance)):
        end = indptr[vertex + 1]
        for edge in range(start, end):
            if lengths[edge] <= (distance[vertex] + distance[indices[edge]]) * TIE:
                indices[kept], lengths[kept] = indices[edge], lengths[edge]
                kept += 1
        indptr[vertex + 1], start = kept, end


@njit(cache=True, nogil=True)
def _count_paths(
    graph: Graph, order: np.ndarray, distance: np.ndarray, paths: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Fill `paths` with shortest-path counts. Returns the (tail, head) steps those paths take."""
    indptr, indices, lengths = graph
    paths[order[0]], taken = 1.0, 0
    for vertex in order[1:]:
        arriving, longest = 0.0, distance[vertex] * TIE
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            if distance[indices[edge]] + lengths[edge] <= longest:
                arriving += paths[indices[edge]]
                steps[taken, 0], steps[taken, 1] = indices[edge], vertex
                taken += 1
        paths[vertex] = arriving
    return steps[:taken]


@njit(cache=True, nogil=True)
def brandes(graph: Graph, sources: np.ndarray, sums: np.ndarray) -> None:
    """Add to the rows of `sums` each vertex's dependency on, distance from and count of sources."""
    n = len(graph.indptr) - 1
    distance, paths, dependency = np.full(n, np.inf), np.zeros(n), np.zeros(n)
    room = np.empty((len(graph.indices), 2), np.int32)
    for source in sources:
        order = settle(graph, source, distance)
        steps = _count_paths(graph, order, distance, paths, room)
        for step in range(len(steps) - 1, -1, -1):
            tail, head = steps[step, 0], steps[step, 1]
            dependency[tail] += paths[tail] / paths[head] * (1 + dependency[head])
        for vertex in order:
            if vertex != source:
                sums[0, vertex] += dependency[vertex]
                sums[1, vertex] += distance[vertex]
                sums[2, vertex] += 1
            distance[vertex], dependency[vertex] = np.inf, 0.0


class Hubs(NamedTuple):
    """Each vertex's distance from each hub and its shortest paths to it; a hub's column or -1."""

    distance: np.ndarray
    paths: np.ndarray
    column: np.ndarray


def paths_from_hubs(graph: Graph, vertices: np.ndarray) -> Hubs:
    n = len(graph.indptr) - 1
    shape = (n, len(vertices))
    hubs = Hubs(np.empty(shape), np.empty(shape), np.full(n, -1))
    room = np.empty((len(graph.indices), 2), np.int32)
    for column, hub in enumerate(vertices):
        distance, paths = np.full(n, np.inf), np.zeros(n)
        _count_paths(graph, settle(graph, hub, distance), distance, paths, room)
        hubs.distance[:, column], hubs.paths[:, column], hubs.column[hub] = distance, paths, column
    return hubs


@njit(cache=True, nogil=True)
def local_dependency(graph: Graph, hubs: Hubs, sources: np.ndarray) -> np.ndarray:
    """Each vertex's dependency on `sources`, counting only paths that cross no hub.

    A search ends at a hub, and wherever the way through a hub is shorter, so it stays small. One
    that passes LOCAL_SEARCH_EDGES is cut short, and leaves out its further targets.
    """
    indptr, indices, lengths = graph
    n = len(indptr) - 1
    total, distance = np.zeros(n), np.full(n, np.inf)
    open_paths = np.zeros(n)  # hub-free shortest paths that may go on from a vertex
    share = np.zeros(n)  # 1 / all its shortest paths
    onward = np.zeros(n)  # the shares of the targets beyond it, once for each way there
    heap, slot, seen = np.empty(n, np.int32), np.empty(n, np.int32), np.empty(n, np.int32)
    gates, gate_paths = np.empty(n, np.int32), np.empty(n)  # the first hubs on the way out
    for source in sources:
        heap[0], distance[source] = source, 0.0
        waiting, settled, gate_count, scanned = 1, 0, 0, 0
        while waiting and scanned < LOCAL_SEARCH_EDGES:
            waiting -= 1
            vertex = seen[settled] = _pop(heap, slot, distance, waiting)
            settled += 1

            by_hubs, beaten = 0.0, False
            for gate in range(gate_count):
                column = hubs.column[gates[gate]]
                through = distance[gates[gate]] + hubs.distance[vertex, column]
                beaten = through * TIE < distance[vertex]
                if beaten:
                    break
                if through <= distance[vertex] * TIE:
                    by_hubs += gate_paths[gate] * hubs.paths[vertex, column]
            if beaten:
                continue

            arriving = 1.0 if vertex == source else 0.0
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                if distance[indices[edge]] + lengths[edge] <= distance[vertex] * TIE:
                    arriving += open_paths[indices[edge]]
            share[vertex] = 1 / (arriving + by_hubs)
            if hubs.column[vertex] >= 0 and vertex != source:
                gates[gate_count], gate_paths[gate_count] = vertex, arriving
                gate_count += 1
            else:
                open_paths[vertex] = arriving
                waiting = _relax(graph, vertex, distance, heap, slot, waiting)
                scanned += indptr[vertex + 1] - indptr[vertex]

        for vertex in seen[1:settled][::-1]:
            if share[vertex]:
                total[vertex] += open_paths[vertex] * onward[vertex]
                ahead = share[vertex] + (onward[vertex] if open_paths[vertex] else 0.0)
                for edge in range(indptr[vertex], indptr[vertex + 1]):
                    if distance[indices[edge]] + lengths[edge] <= distance[vertex] * TIE:
                        onward[indices[edge]] += ahead
        for touched in (seen[:settled], heap[:waiting]):
            for vertex in touched:
                distance[vertex] = np.inf
                open_paths[vertex] = share[vertex] = onward[vertex] = 0.0
    return total
