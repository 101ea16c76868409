"""The co-customer graph (Bahrami et al., Eq. 1).

Vertices are numbered across all snapshots, so that many months make one graph and one pass.
"""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from graphframes import GraphFrame
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.core.blocks import Blocks
from spendgraph.kernels import gram
from spendgraph.merchants.visits import distinct_visits
from spendgraph.settings import MerchantSettings

log = logging.getLogger(__name__)

EDGES = "src int, dst int, shared_customers int"
_LEFT_OUT = -1


def count_edges(blocks: Blocks, shops: pd.DataFrame, max_merchants: int, cores: int) -> DataFrame:
    """Edges between the row numbers of `shops`, which have a numbered `snapshot` and `area`.

    Pairs far outnumber visits, so it is the baskets that are shuffled: each group of merchants gets
    those that it is in, and counts its own edges. Rows with src -1 count the accounts left out.
    """
    groups, names = min(4 * cores, blocks.buckets), ["src", "dst", "shared_customers"]
    # With few areas in a group, its edges are quicker to add up by the area at either end.
    shuffled = shops["area"].sample(frac=1, random_state=0)  # low numbers begin more edges
    turn = shuffled.rank(method="first").sort_index().to_numpy(int) - 1
    group_of, snapshot = turn * groups // len(shops), shops["snapshot"].to_numpy()

    def deal(sales: pa.Table, **_: pa.Table) -> Iterator[tuple[pa.Table, np.ndarray]]:
        _ids, customer, merchant = distinct_visits(sales)
        later, size = gram.later_visits(customer << 32 | snapshot[merchant])
        left_out = np.full(np.sum((size > max_merchants) & (later == 0)), _LEFT_OUT, np.int32)
        yield pa.table({"id": left_out, "later": left_out}), np.zeros(len(left_out), int)
        group = np.where(size > max_merchants, -1, group_of[merchant])
        for n in range(groups):
            ids, pairs = gram.part_for(group == n, merchant, later)
            yield pa.table({"id": ids, "later": pairs}), np.full(len(ids), n, np.int16)

    def count(rows: pa.Table) -> Iterator[pa.Table]:
        merchant, later = rows["id"].to_numpy(), rows["later"].to_numpy()
        for edges in gram.shared_customers(merchant, later, turn):
            yield pa.table(edges, names)
        if left_out := np.sum(later == _LEFT_OUT):
            yield pa.table([[_LEFT_OUT], [0], [left_out]], names)

    return blocks.regroup(deal).map(count, EDGES)


def merchant_graph(
    vertices: DataFrame, shops: pd.DataFrame, blocks: Blocks, settings: MerchantSettings
) -> tuple[GraphFrame, int]:
    """The graph and its number of edges. `vertices` are the rows of `shops`, numbered by `id`."""
    limit = settings.max_merchants_per_customer
    cores = vertices.sparkSession.sparkContext.defaultParallelism
    counted = count_edges(blocks, shops, limit, cores).cache()
    tally = F.when(F.col("src") == _LEFT_OUT, F.col("shared_customers"))
    edges, left_out = counted.agg(F.count("*") - F.count(tally), F.sum(tally)).collect()[0]
    if left_out:
        log.info("%d accounts have over %d merchants in a period: no edges.", left_out, limit)
    return GraphFrame(vertices, counted.where(F.col("src") != _LEFT_OUT)), edges


def named_edges(graph: GraphFrame) -> DataFrame:
    """The rows of merchant_edges."""
    return graph.triplets.select(
        "src.as_of",
        F.col("src.merchant_id").alias("src"),
        F.col("dst.merchant_id").alias("dst"),
        "edge.shared_customers",
    )
