"""The graph that stays on the executors, against NetworkX."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from spendgraph.core.frames import local_frame
from spendgraph.kernels import edge_chunks
from spendgraph.merchants import network
from spendgraph.settings import MerchantSettings


def towns(seed, first=0):
    """Two towns that share no customer, each with a few busy merchants, and a lone merchant."""
    rng, graph = np.random.default_rng(seed), nx.empty_graph(range(first, first + 61))
    for town in (range(first, first + 40), range(first + 40, first + 60)):
        appeal = dict(zip(town, rng.lognormal(0, 1.2, len(town)), strict=True))
        for a, b in nx.complete_graph(town).edges:
            if shared := rng.poisson(appeal[a] * appeal[b]):
                graph.add_edge(a, b, weight=shared, inverse=1 / shared, hops=1)
    return graph


@pytest.mark.parametrize("length", ["inverse", "weight", "hops"])
@pytest.mark.parametrize("seed", range(5))
def test_pruning_keeps_every_edge_of_a_shortest_path(seed, length, monkeypatch):
    monkeypatch.setattr(edge_chunks, "HUBS", 6)
    graph = towns(seed)
    edges = np.array(list(graph.edges(data="weight"))).T
    chunks = np.array_split(edges, 3, axis=1)
    labels = edge_chunks.hub_labels(sum(edge_chunks.times(c, np.ones(61)) for c in chunks))
    for _ in range(3):
        labels = np.min([edge_chunks.nearer_hubs(c, labels, length) for c in chunks], axis=0)
    links = np.min([edge_chunks.hub_links(c, labels, length) for c in chunks], axis=0)
    kept = edge_chunks.Detours.of(labels, links, length).may_be_shortest(edges)
    far = dict(nx.all_pairs_dijkstra_path_length(graph, weight=length))
    needed = {(a, b) for a, b, own in graph.edges(data=length) if own <= far[a][b] + 1e-12}
    assert needed <= set(zip(*kept[:2], strict=True))
    assert length != "inverse" or kept.shape[1] < 0.7 * edges.shape[1]


@pytest.mark.slow
def test_a_large_graph_has_the_measures_of_a_small_one(spark, monkeypatch):
    graphs, months = [towns(0), towns(1, first=61)], [slice(0, 61), slice(61, 122)]
    rows = [edge for graph in graphs for edge in graph.edges(data="weight")]
    edges = local_frame(spark, rows, "src int, dst int, shared int").repartition(2)
    small = network.centralities(edges, len(rows), months, MerchantSettings(), 0)
    monkeypatch.setattr(network, "SMALL_GRAPH_EDGES", 0)
    large = network.centralities(edges, len(rows), months, MerchantSettings(), 0)
    pd.testing.assert_frame_equal(large, small, rtol=0, atol=1e-9)
    values, vectors = np.linalg.eigh(nx.to_numpy_array(graphs[0]))
    assert large["eigenvector"][:61].tolist() == pytest.approx(
        abs(vectors[:, values.argmax()]), abs=1e-9
    )
