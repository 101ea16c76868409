"""Betweenness, closeness and eigenvector centrality of an undirected weighted graph.

`weights` is the upper triangle of its matrix, and `lengths` is symmetric. The path measures come
in steps, so that the costly one can be spread over executors:

    lengths = path_graph(weights, "inverse")
    sources = pick_sources(n, limit, seed)
    partials = [path_sums(lengths, block) for block in np.array_split(sources, 8)]
    betweenness, closeness, error = path_measures(lengths, sources, partials)
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from spendgraph.kernels import shortest_paths

PRUNING_HUBS = 128
LOCAL_HUBS = 256
_HUB_CELLS = 2**25  # each local hub keeps two numbers for each vertex
MIN_SOURCES_PER_COMPONENT = 16


def path_graph(weights: csr_array, length: Literal["inverse", "weight", "hops"]) -> csr_array:
    """Edge lengths (1/weight, the weight, or 1), less edges that a strictly shorter path avoids.

    Such an edge is on no shortest path, so every distance and path count stays as it was. Most
    ties between merchants are weak, and the way round through a busy merchant is shorter.
    """
    upper = weights.astype(np.float64)
    if length == "hops":
        upper.data[:] = 1
    if length == "hops" or not upper.nnz:
        return upper + upper.T
    if length == "inverse":
        np.reciprocal(upper.data, out=upper.data)
    hubs = np.argsort(-_strength(weights), kind="stable")[:PRUNING_HUBS]

    # Rough distances from one hub drop most edges, before each is stored in both directions.
    arrays, distance = _arrays(upper), np.full(upper.shape[0], np.inf)
    distance[hubs[0]] = 0
    for _ in range(2):
        shortest_paths.shorten(arrays, distance)
    shortest_paths.drop_detours(arrays, distance)
    upper = _matrix(arrays)
    arrays = _arrays(upper + upper.T)
    for hub in hubs:
        distance[:] = np.inf
        shortest_paths.settle(arrays, hub, distance)
        shortest_paths.drop_detours(arrays, distance)
    return _matrix(arrays)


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
    busiest = np.argsort(-np.diff(lengths.indptr), kind="stable")[
        : min(LOCAL_HUBS, _HUB_CELLS // n)
    ]
    hubs = shortest_paths.paths_from_hubs(graph, busiest)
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


def eigenvector(weights: csr_array, component: np.ndarray) -> np.ndarray:
    """The leading eigenvector of the weights: non-negative, of unit length, 0 with no edges.

    It is 0 outside the component with the largest eigenvalue. Components that tie share it as
    they would under power iteration from equal values.
    """
    centrality = np.zeros(weights.shape[0])
    if not weights.nnz:
        return centrality
    ceiling = np.zeros(component.max() + 1)  # no eigenvalue exceeds the largest strength
    np.maximum.at(ceiling, component, _strength(weights))

    eigenvalue = np.zeros(len(centrality))
    tied_with_best = 0.0
    for candidate in np.argsort(-ceiling):
        if ceiling[candidate] < tied_with_best:
            break
        members = np.flatnonzero(component == candidate)
        value, vector = _leading_pair(weights, members)
        eigenvalue[members], centrality[members] = value, vector * vector.sum()
        tied_with_best = max(tied_with_best, value * (1 - 1e-12))
    centrality[eigenvalue < tied_with_best] = 0
    return centrality / np.linalg.norm(centrality)


def eigenvector_by(times: Callable[[np.ndarray], np.ndarray], component: np.ndarray) -> np.ndarray:
    """The same, of weights that are known only by their product with a vector."""
    operator = LinearOperator((len(component),) * 2, times, dtype=float)
    _, vectors = eigsh(operator, k=1, which="LA", v0=np.ones(len(component)), ncv=10, tol=1e-12)
    vector = np.abs(vectors[:, 0])
    return np.where(np.bincount(component, vector**2)[component] > 1e-16, vector, 0)


def _leading_pair(weights: csr_array, members: np.ndarray) -> tuple[float, np.ndarray]:
    size = len(members)
    if size <= 100:
        values, vectors = np.linalg.eigh(weights[members][:, members].toarray(), UPLO="U")
        return values[-1], np.abs(vectors[:, -1])
    whole = np.zeros(weights.shape[0])

    def times(vector: np.ndarray) -> np.ndarray:  # the graph may be too large to copy
        whole[members] = vector
        return (weights @ whole + whole @ weights)[members]

    operator = LinearOperator((size, size), times, dtype=float)
    values, vectors = eigsh(operator, k=1, which="LA", v0=np.ones(size))
    return values[0], np.abs(vectors[:, 0])


def _strength(weights: csr_array) -> np.ndarray:
    return weights.sum(axis=0) + weights.sum(axis=1)


def _components(graph: csr_array) -> np.ndarray:
    # On a symmetric graph the strong components are the components, and need no transposed copy.
    return connected_components(graph, connection="strong")[1]


def _arrays(lengths: csr_array) -> shortest_paths.Graph:
    # One set of types, so that each loop is compiled once.
    indptr, indices = lengths.indptr.astype(np.int64), lengths.indices.astype(np.int32, copy=False)
    return shortest_paths.Graph(indptr, indices, lengths.data)


def _matrix(arrays: shortest_paths.Graph) -> csr_array:
    indptr, indices, lengths = arrays
    kept, size = indptr[-1], len(indptr) - 1
    return csr_array((lengths[:kept], indices[:kept], indptr), shape=(size, size), copy=True)
