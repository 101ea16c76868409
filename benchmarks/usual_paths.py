"""The usual night's path measures: python -m benchmarks.usual_paths FOLDER

By NetworKit, which is faster than igraph, from as many sources as we sample. It runs with no Spark
beside it, which would leave it too little memory.
"""

import json
import sys
import time
from pathlib import Path

import networkit
import numpy as np
import pyarrow.compute as pc
from deltalake import DeltaTable

from spendgraph.settings import MerchantSettings
from spendgraph.simulate.bank import LAST_DAY


def tonight(folder, table, columns):
    rows = DeltaTable(folder / "warehouse" / table).to_pyarrow_dataset()
    return rows.scanner(columns=columns, filter=pc.field("as_of") == LAST_DAY)


def main(folder):
    ids = tonight(folder, "merchant_features", ["merchant_id"]).to_table()["merchant_id"]
    columns = []
    for batch in tonight(folder, "merchant_edges", ["src", "dst", "shared_customers"]).to_batches():
        ends = [pc.index_in(batch[end], ids) for end in ("src", "dst")]
        columns.append(np.array([*ends, batch["shared_customers"]], np.uint32))
    src, dst, shared = np.hstack(columns)
    del columns

    started, limits = time.perf_counter(), MerchantSettings()
    graph = networkit.Graph(len(ids), weighted=True)
    graph.addEdges((1 / shared, (src.astype(np.uint64), dst.astype(np.uint64))))
    sources = len(ids) if len(ids) <= limits.exact_vertices else limits.sampled_sources
    chosen = np.random.default_rng(0).permutation(len(ids))[:sources]
    networkit.distance.SPSP(graph, chosen.tolist()).run()
    networkit.centrality.EstimateBetweenness(graph, sources, parallel=True).run()
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
