"""Betweenness, closeness and eigenvector centrality of a symmetric weighted graph.

The path measures come in steps, so that the costly one can be spread over executors:

    lengths = path_graph(weights, "inverse")
    sources = pick_sources(n, limit, seed)
    partials = [path_sums(lengths, block) for block in np.array_split(sources, 8)]
    betweenness, closeness, error = path_measures(lengths, sources, partials)
"""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from spendgraph.kernels import shortest_paths

PRUNING_HUBS = 128
LOCAL_HUBS = 256
MIN_SOURCES_PER_COMPONENT = 16


def path_graph(weights: csr_array, length: Literal["inverse", "weight", "hops"]) -> csr_array:
    """Edge lengths (1/weight, the weight, or 1), less edges that a strictly shorter path avoids.

    Such an edge is on no shortest path, so every distance and path count stays as it was. Most
    ties between merchants are weak, and the way round through a busy merchant is shorter.
    """
    graph = weights.astype(np.float64)
    graph.eliminate_zeros()
    indptr, indices, lengths = arrays = _arrays(graph)
    if length == "hops":
        lengths[:] = 1
        return graph

    hubs = np.argsort(-graph.sum(axis=1), kind="stable")[:PRUNING_HUBS]
    if length == "inverse":
        np.reciprocal(lengths, out=lengths)
    for hub in hubs:
        distance = np.full(graph.shape[0], np.inf)
        shortest_paths.settle(arrays, hub, distance)
        shortest_paths.drop_detours(arrays, distance)
    kept = indptr[-1]
    return csr_array((lengths[:kept], indices[:kept], indptr), shape=graph.shape, copy=True)


def pick_sources(n: int, limit: int, seed: int) -> np.ndarray:
    """Every vertex if there are at most `limit`, else that many at random, in random order."""
    if n <= limit:
        return np.arange(n)
    return np.random.default_rng(seed).choice(n, limit, replace=False)


def path_sums(lengths: csr_array, sources: np.ndarray) -> np.ndarray:
    """Sums over one block of sources, of shape (3, vertices). Blocks add up.

    The rows are each vertex's dependency (Brandes, 2001), its distance from the other sources
    that reach it, and how many those are.
    """
    sums = np.zeros((3, lengths.shape[0]))
    sources = np.asarray(sources, dtype=np.int64)
    shortest_paths.brandes(_arrays(lengths), sources, sums)
    return sums


def path_measures(
    lengths: csr_array, sources: np.ndarray, partials: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, float]:
    """Betweenness, closeness and their sampling error, from the `path_sums` of all `sources`.

    Betweenness is unnormalised and counts each pair once. Closeness is Wasserman and Faust's:
    (share of the others that a vertex reaches) / (its mean distance to them), 0 when isolated.
    The error is 0 when every vertex was a source, and otherwise `_relative_error`.
    """
    n = lengths.shape[0]
    if lengths.nnz == 0:
        return np.zeros(n), np.zeros(n), 0.0
    component = _components(lengths)
    size = np.bincount(component)[component]
    drawn = np.bincount(component[sources], minlength=n)[component]

    # A sample all but misses the small components, and they are cheap to do in full.
    missed = drawn < np.minimum(size, MIN_SOURCES_PER_COMPONENT)
    sums = np.where(missed, path_sums(lengths, np.flatnonzero(missed)), sum(partials))
    dependency, distance, others = sums

    closeness = np.divide(others * (size - 1) / (n - 1), distance, np.zeros(n), where=others > 0)
    sampled = ~missed & (drawn < size)
    if not sampled.any():
        return dependency / 2, closeness, 0.0

    # Most merchants lie only on a few paths between their own neighbours, which a sample misses.
    # So paths that cross no hub are counted from every source, and only the rest are scaled up.
    graph = _arrays(lengths)
    busiest = np.argsort(-np.diff(lengths.indptr), kind="stable")[:LOCAL_HUBS]
    hubs = shortest_paths.survey_hubs(graph, busiest)
    is_source = np.isin(np.arange(n), sources)
    local = shortest_paths.local_dependency(graph, hubs, np.flatnonzero(sampled & is_source))
    far = np.where(dependency > local * (1 + 1e-9), dependency - local, 0)
    local += shortest_paths.local_dependency(graph, hubs, np.flatnonzero(sampled & ~is_source))
    betweenness = (local + far * (size - 1) / np.maximum(others, 1)) / 2
    error = _relative_error(np.stack(partials)[:, :, sampled], len(sources) / n)
    return betweenness, closeness, error


def _relative_error(blocks: np.ndarray, share_drawn: float) -> float:
    """Summed standard errors over summed values, for the worse measure. NaN from a single block."""
    blocks = blocks[blocks[:, 2].any(axis=1)]
    if len(blocks) < 2:
        return float("nan")
    sums, counts = blocks[:, :2], blocks[:, 2:]
    residuals = sums - counts * sums.sum(axis=0) / counts.sum(axis=0)
    variance = residuals.var(axis=0, ddof=1) * len(blocks) * (1 - share_drawn)
    totals = sums.sum(axis=(0, 2))
    return float(np.max(np.sqrt(variance).sum(axis=1)[totals > 0] / totals[totals > 0]))


def eigenvector(weights: csr_array) -> np.ndarray:
    """The leading eigenvector of the weights: non-negative, of unit length, 0 with no edges.

    It is 0 outside the component with the largest eigenvalue. Components that tie share it as
    they would under power iteration from equal values.
    """
    centrality = np.zeros(weights.shape[0])
    if weights.count_nonzero() == 0:
        return centrality
    component = _components(weights)
    ceiling = np.zeros(component.max() + 1)  # no eigenvalue exceeds the largest strength
    np.maximum.at(ceiling, component, weights.sum(axis=1))

    eigenvalue = np.zeros(len(centrality))
    tied_with_best = 0.0
    for candidate in np.argsort(-ceiling):
        if ceiling[candidate] < tied_with_best:
            break
        members = np.flatnonzero(component == candidate)
        value, vector = _leading_pair(weights[members][:, members].astype(np.float64, copy=False))
        eigenvalue[members], centrality[members] = value, vector * vector.sum()
        tied_with_best = max(tied_with_best, value * (1 - 1e-12))
    centrality[eigenvalue < tied_with_best] = 0
    return centrality / np.linalg.norm(centrality)


def _leading_pair(connected: csr_array) -> tuple[float, np.ndarray]:
    if connected.shape[0] <= 100:
        values, vectors = np.linalg.eigh(connected.toarray())
    else:
        values, vectors = eigsh(connected, k=1, which="LA", v0=np.ones(connected.shape[0]))
    return values[-1], np.abs(vectors[:, -1])


def _components(graph: csr_array) -> np.ndarray:
    # On a symmetric graph the strong components are the components, and need no transposed copy.
    return connected_components(graph, connection="strong")[1]


def _arrays(lengths: csr_array) -> shortest_paths.Graph:
    # One set of types, so that each loop is compiled once.
    indptr, indices = lengths.indptr.astype(np.int64), lengths.indices.astype(np.int32, copy=False)
    return shortest_paths.Graph(indptr, indices, lengths.data)
