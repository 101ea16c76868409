"""Edges and recommendations on one machine: python -m benchmarks.one_machine_monthly FOLDER

FOLDER is a bank whose month end spendgraph has run. DuckDB reads the purchases, SciPy counts the
co-customer edges, which must equal ours, and `implicit` gives everyone 10 new brands from ALS at
rank 32. It is given the identities and the eligible outlets, and it writes nothing.
"""

import json
import sys
import time
from pathlib import Path

import duckdb
import numpy as np
from deltalake import DeltaTable
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix, triu
from threadpoolctl import threadpool_limits

from spendgraph import tables
from spendgraph.core.cadence import DAY, month_end
from spendgraph.runtime.reader import Published
from spendgraph.settings import load

ROWS_AT_ONCE = 2_000


def visits(db, ids, after):
    """Customers x the numbers `n` that `ids` gives to merchant ids: their purchases."""
    db.register("ids", ids)
    found = db.sql(f"""
        SELECT (dense_rank() OVER (ORDER BY hash(customer_id)) - 1)::int c, n, count(*)::int times
        FROM purchases JOIN ids USING (merchant_id) WHERE amount > 0 AND date > DATE '{after}'
        GROUP BY customer_id, n""").fetchnumpy()
    return csr_matrix((found["times"], (found["c"], found["n"])))


def edges(db, published):
    """Their number, and the sum of their weights."""
    outlets = published.read(tables.MERCHANT_FEATURES, ["merchant_id"])["merchant_id"]
    ids = published.identities.merge(outlets.reset_index(name="outlet_id"))
    ids = ids.rename(columns={"index": "n"})[["merchant_id", "n"]]
    known = visits(db, ids, month_end(published.night, 6)).sign()
    known = known[np.diff(known.indptr) <= published.settings.merchants.max_merchants_per_customer]
    by_outlet, totals = known.T.tocsr(), np.zeros(2, int)
    for first in range(0, by_outlet.shape[0], ROWS_AT_ONCE):
        shared = triu(by_outlet[first : first + ROWS_AT_ONCE] @ known, k=first + 1)
        totals += shared.nnz, shared.sum()
    return totals.tolist()


def recommendations(db, published):
    ids = published.identities.query("marketable")
    ids = ids[["merchant_id"]].assign(n=ids["brand_id"].factorize()[0])
    bought = visits(db, ids, published.night - 365 * DAY).astype(np.float32)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors=32, iterations=10, random_state=0)
        model.fit(bought, show_progress=False)
        return model.recommend(np.arange(bought.shape[0]), bought, N=10)[0]


def main(folder):
    published, db = Published(load(folder / "spendgraph.toml")), duckdb.connect()
    files = DeltaTable(folder / "warehouse" / "purchases").file_uris()
    db.read_parquet(files, hive_partitioning=True).filter(
        f"date <= '{published.night}'"
    ).create_view("purchases")
    seconds, found = {}, {}
    for step in (edges, recommendations):
        started = time.perf_counter()
        found[step] = step(db, published)
        seconds[step.__name__] = time.perf_counter() - started
    ours = published.read(tables.MERCHANT_EDGES, ["shared_customers"])["shared_customers"]
    assert found[edges] == [len(ours), ours.sum()], found[edges]
    print(json.dumps({"steps": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
