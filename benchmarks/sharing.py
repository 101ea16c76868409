"""What the default export leaks and costs on public data: python -m benchmarks.sharing"""

import os
from pathlib import Path

from benchmarks.istanbul import read_istanbul
from benchmarks.merchant_graphs import toronto_graph
from benchmarks.node2vec import PAPER
from spendgraph.kernels.node2vec import node2vec
from spendgraph.studies.merchants.sharing import share_embeddings

DEFAULTS = {"key": b"public data needs no secret", "min_customers": 5, "max_r2": 0.1, "seed": 0}


def main() -> None:
    data = Path(os.environ["SPENDGRAPH_TEST_DATA"])
    graph, toronto = toronto_graph(data / "toronto" / "transactions.parquet")
    istanbul, vectors = read_istanbul(data / "istanbul")
    exports = {
        "toronto": share_embeddings(node2vec(graph, **PAPER, seed=0), toronto, graph, **DEFAULTS),
        "istanbul": share_embeddings(vectors, istanbul, **DEFAULTS),
    }
    for name, export in exports.items():
        print(f"\n{name}: {len(export.vectors)} merchants; {export.defence}")
        print(export.report.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
