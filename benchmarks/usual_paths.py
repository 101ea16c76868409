"""The usual night's path measures: python -m benchmarks.usual_paths FOLDER ENOUGH_SECONDS

By NetworKit, which is faster than igraph. It runs with no Spark beside it, which would leave it
too little memory.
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

SHARE = 0.2  # of the vertices: about the fewest sources that rank as well as 0.95, in sampling.py
ROUND = 100


def tonight(folder, table, columns):
    rows = DeltaTable(folder / "warehouse" / table).to_pyarrow_dataset()
    return rows.scanner(columns=columns, filter=pc.field("as_of") == LAST_DAY)


def main(folder, enough):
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
    exact = len(ids) <= limits.exact_vertices
    sources = np.random.default_rng(0).permutation(len(ids))
    networkit.distance.SPSP(
        graph, sources[: None if exact else limits.sampled_sources].tolist()
    ).run()
    wanted, done, seconds = len(ids) if exact else int(SHARE * len(ids)), 0, {}
    while done < wanted and seconds.get(done, 0) < enough:
        more = min(ROUND, wanted - done)
        networkit.centrality.EstimateBetweenness(graph, more, parallel=True).run()
        done += more
        seconds[done] = time.perf_counter() - started
    print(json.dumps({"seconds": seconds[done], "stopped": done < wanted, "by_sources": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
