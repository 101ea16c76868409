"""How well sampled path measures rank merchants: python -m benchmarks.sampling [bank|paper]

Spearman's correlation with the exact values, on a simulated bank's graph.
"""

import sys
from functools import partial

import networkit
import numpy as np
from scipy.sparse import triu
from scipy.stats import spearmanr

from benchmarks.merchant_graphs import simulated_graph
from spendgraph.core.frames import in_threads
from spendgraph.kernels.centrality import path_graph, path_measures, path_sums, pick_sources

SHARES = (0.024, 0.1, 0.2)  # the first is what 1,000 sources are at `bank` size


def ours(lengths, count):
    sources = pick_sources(lengths.shape[0], count, seed=0)
    partials = in_threads(*(partial(path_sums, lengths, b) for b in np.array_split(sources, 16)))
    return path_measures(lengths, sources, partials)[:2]


def by_networkit(lengths, count):
    """For speed it gets our pruned graph, which has the same shortest paths."""
    edges = triu(lengths, format="coo")
    graph = networkit.Graph(lengths.shape[0], weighted=True)
    graph.addEdges((edges.data, tuple(ends.astype(np.uint64) for ends in edges.coords)))
    networkit.setSeed(0, True)
    return networkit.centrality.EstimateBetweenness(graph, count, parallel=True).run().scores()


def main(size="bank"):
    lengths = path_graph(triu(simulated_graph(size), format="csr"), "inverse")
    n = lengths.shape[0]
    betweenness, closeness = ours(lengths, n)
    print(f"{n:,} merchants, {np.mean(betweenness > 0):.0%} of them on a shortest path")
    print("sources  our betweenness  our closeness  NetworKit's betweenness")
    for share in SHARES:
        count = round(share * n)
        estimates = *ours(lengths, count), by_networkit(lengths, count)
        pairs = zip(estimates, (betweenness, closeness, betweenness), strict=True)
        print(f"{count:7,}", *(f"{spearmanr(*pair).statistic:15.3f}" for pair in pairs), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
