"""How well sampled path measures rank merchants: python -m benchmarks.sampling

Spearman's correlation with the exact values, on the `paper` bank's graph; the mean of three seeds.
"""

import networkit
import numpy as np
from scipy.sparse import triu
from scipy.stats import spearmanr

from benchmarks.merchant_graphs import simulated_graph
from spendgraph.kernels.centrality import path_graph, path_measures, path_sums, pick_sources

SHARES = (0.024, 0.05, 0.1, 0.2, 0.5, 1)  # the first is what 1,000 sources are at `bank` size


def ours(lengths, count, seed):
    sources = pick_sources(lengths.shape[0], count, seed)
    partials = [path_sums(lengths, block) for block in np.array_split(sources, 8)]
    return path_measures(lengths, sources, partials)[:2]


def by_networkit(lengths, count, seed):
    """For speed it gets our pruned graph, which has the same shortest paths."""
    edges = triu(lengths, format="coo")
    graph = networkit.Graph(lengths.shape[0], weighted=True)
    graph.addEdges((edges.data, tuple(ends.astype(np.uint64) for ends in edges.coords)))
    networkit.setSeed(seed, True)
    return networkit.centrality.EstimateBetweenness(graph, count, parallel=True).run().scores()


def main():
    lengths = path_graph(triu(simulated_graph("paper"), format="csr"), "inverse")
    n = lengths.shape[0]
    betweenness, closeness = ours(lengths, n, 0)
    print(f"{n:,} merchants, {np.mean(betweenness > 0):.0%} of them on a shortest path")
    print("sources  our betweenness  our closeness  NetworKit's betweenness")
    for share in SHARES:
        count, found = round(share * n), []
        for seed in range(3):
            estimates = *ours(lengths, count, seed), by_networkit(lengths, count, seed)
            pairs = zip(estimates, (betweenness, closeness, betweenness), strict=True)
            found.append([spearmanr(*pair).statistic for pair in pairs])
        print(f"{share:7.1%}", *(f"{value:15.3f}" for value in np.mean(found, axis=0)), flush=True)


if __name__ == "__main__":
    main()
