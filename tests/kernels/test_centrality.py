from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import block_diag, csr_array, triu
from scipy.sparse.csgraph import connected_components
from scipy.stats import spearmanr

from spendgraph.kernels.centrality import (
    eigenvector,
    path_graph,
    path_measures,
    path_sums,
    pick_sources,
)
from spendgraph.kernels.shortest_paths import Graph, local_dependency, paths_from_hubs

EXACT_LENGTH = {"inverse": lambda w: Fraction(1, w), "weight": int, "hops": lambda w: 1}


def random_weights(seed):
    """Small weights, so that many paths tie; often disconnected."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 30)
    present = rng.random((n, n)) < rng.choice([0.05, 0.15, 0.6])
    upper = np.triu(rng.choice([1, 2, 3, 4, 6, 12], (n, n)) * present, 1)
    return csr_array(upper + upper.T)


def shared_customers(merchants, customers, seed=0):
    rng = np.random.default_rng(seed)
    popularity = 0.3 * np.arange(1, merchants + 1) ** -0.6
    visits = csr_array((rng.random((customers, merchants)) < popularity).astype(int))
    shared = (visits.T @ visits).toarray()
    np.fill_diagonal(shared, 0)
    return csr_array(shared)


def measures(weights, length="inverse", limit=10**6, blocks=3):
    lengths = path_graph(triu(weights, format="csr"), length)
    sources = pick_sources(weights.shape[0], limit, seed=1)
    partials = [path_sums(lengths, block) for block in np.array_split(sources, blocks)]
    return path_measures(lengths, sources, partials)


def leading(weights):
    return eigenvector(triu(weights, format="csr"), connected_components(weights)[1])


def by_networkx(weights, length):
    graph = nx.from_scipy_sparse_array(weights)
    for _, _, edge in graph.edges(data=True):
        edge["length"] = EXACT_LENGTH[length](int(edge["weight"]))
    betweenness = nx.betweenness_centrality(graph, weight="length", normalized=False)
    closeness = nx.closeness_centrality(graph, distance="length")
    return [betweenness[v] for v in graph], [float(closeness[v]) for v in graph]


@pytest.mark.parametrize("length", EXACT_LENGTH)
@pytest.mark.parametrize("seed", range(15))
def test_path_measures_equal_networkx_on_fractions(seed, length):
    weights = random_weights(seed)
    betweenness, closeness, error = measures(weights, length)
    expected = by_networkx(weights, length)
    np.testing.assert_allclose([betweenness, closeness], expected, rtol=1e-12)
    assert error == 0


def test_lengths_that_differ_only_by_rounding_tie():
    assert 1 / 10 + 1 / 15 != 1 / 6
    triangle = csr_array([[0, 10, 6], [10, 0, 15], [6, 15, 0]])
    assert measures(triangle)[0].tolist() == [0, 0.5, 0]


def test_pruning_drops_most_weak_ties_and_leaves_the_input_alone():
    weights = triu(shared_customers(200, 3000), format="csr").astype(float)
    before = weights.copy()
    lengths = path_graph(weights, "inverse")
    assert lengths.nnz < weights.nnz / 5
    assert (lengths != lengths.T).nnz == 0
    assert (weights != before).nnz == 0


def test_the_block_split_changes_nothing():
    weights = shared_customers(120, 300)
    np.testing.assert_allclose(measures(weights, blocks=1)[:2], measures(weights, blocks=200)[:2])


def test_a_sample_ranks_like_the_whole_and_knows_its_error():
    weights = shared_customers(800, 600)
    exact = measures(weights)
    betweenness, closeness, error = measures(weights, limit=200, blocks=16)
    assert spearmanr(betweenness, exact[0]).statistic > 0.95
    assert spearmanr(closeness, exact[1]).statistic > 0.95
    actual = np.abs(betweenness - exact[0]).sum() / exact[0].sum()
    assert actual / 3 < error < actual * 3


def test_small_components_stay_exact_under_sampling():
    chain = csr_array([[0, 1, 0], [1, 0, 2], [0, 2, 0]])
    weights = csr_array(block_diag([shared_customers(300, 300), chain, chain]))
    sampled, exact = measures(weights, limit=40), measures(weights)
    np.testing.assert_allclose(np.array(sampled[:2])[:, 300:], np.array(exact[:2])[:, 300:])


@pytest.mark.parametrize("n", [0, 1, 4])
def test_no_edges_gives_zeros(n):
    weights = csr_array((n, n), dtype=int)
    betweenness, closeness, error = measures(weights)
    assert betweenness.tolist() == closeness.tolist() == leading(weights).tolist() == [0] * n
    assert error == 0


@pytest.mark.parametrize("weights", [shared_customers(150, 300), *map(random_weights, range(8))])
def test_eigenvector_equals_networkx(weights):
    graph = nx.from_scipy_sparse_array(weights)
    expected = nx.eigenvector_centrality(graph, weight="weight", tol=1e-13, max_iter=10**5)
    np.testing.assert_allclose(leading(weights), [expected[v] for v in graph], atol=1e-8)


def test_equal_components_share_the_eigenvector():
    pair = csr_array([[0, 3], [3, 0]])
    weights = csr_array(block_diag([pair, pair / 3, pair]))
    np.testing.assert_allclose(leading(weights), [0.5, 0.5, 0, 0, 0.5, 0.5])


@pytest.mark.parametrize("seed", range(10))
def test_local_dependency_counts_the_paths_that_cross_no_hub(seed):
    weights = random_weights(seed)
    n, hubs = weights.shape[0], {0, 1}
    graph = nx.from_scipy_sparse_array(weights)
    expected = np.zeros(n)
    for source in graph:
        for _, paths in nx.single_source_all_shortest_paths(
            graph, source, weight=lambda u, v, edge: Fraction(1, int(edge["weight"]))
        ):
            for path in paths:
                expected[path[1:-1]] += hubs.isdisjoint(path[1:-1]) / len(paths)

    lengths = path_graph(triu(weights, format="csr"), "inverse")
    arrays = Graph(lengths.indptr.astype(int), lengths.indices.astype(np.int32), lengths.data)
    actual = local_dependency(arrays, paths_from_hubs(arrays, np.array([0, 1])), np.arange(n))
    np.testing.assert_allclose(actual, expected)
