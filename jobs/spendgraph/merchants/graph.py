"""The co-customer graph (Bahrami et al., Eq. 1).

Vertices are numbered across all snapshots, so that many months make one graph and one pass.
"""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from graphframes import GraphFrame
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.errors import UserError
from spendgraph.frames import BUCKETS, PARCELS, Blocks, pack
from spendgraph.kernels import gram
from spendgraph.settings import MerchantSettings

log = logging.getLogger(__name__)

EDGES = "src int, dst int, shared_customers int"
_LEFT_OUT = -1


def count_edges(visits: DataFrame, vertices: int, max_merchants: int) -> DataFrame:
    """Edges between vertex numbers, from rows of `customer` (a hash) and `id` (a vertex).

    Each block of customers counts its own pairs, and each block of merchants then adds them up.
    Rows whose src is -1 count the accounts that were left out.
    """
    names = ["src", "dst", "shared_customers"]

    def count(visits: pa.Table) -> Iterator[pa.Table]:
        customer = pc.dictionary_encode(visits["customer"]).combine_chunks().indices.to_numpy()
        merchant = visits["id"].to_numpy()
        counts, left_out = gram.shared_customers(customer, merchant, vertices, max_merchants)
        yield pack("counts", pa.table(list(counts), names), counts[0] % BUCKETS)
        if left_out:
            tally = np.array([[_LEFT_OUT], [0], [left_out]], np.int32)
            yield pack("counts", pa.table(list(tally), names), np.zeros(1, int))

    def add(counts: pa.Table) -> Iterator[pa.Table]:
        src, dst, shared = (counts[name].to_numpy() for name in names)
        src, dst, shared = gram.add_counts(src + 1, dst, shared, vertices)
        yield pa.table([src - 1, dst, shared], names)

    partial_counts = Blocks.by("customer", visits=visits).map(count, PARCELS)
    return Blocks(partial_counts, {"counts": pa.schema([])}).map(add, EDGES)


def merchant_graph(
    vertices: DataFrame, size: int, sales: DataFrame, settings: MerchantSettings
) -> GraphFrame:
    """`vertices` are numbered by `id`; `sales` has id, as_of and customer_id."""
    visits = sales.select(F.xxhash64("as_of", "customer_id").alias("customer"), "id")
    limit = settings.max_merchants_per_customer
    counted = count_edges(visits, size, limit).cache()
    tally = F.when(F.col("src") == _LEFT_OUT, F.col("shared_customers"))
    edges, left_out = counted.agg(F.count("*") - F.count(tally), F.sum(tally)).collect()[0]
    if left_out:
        log.info("%d accounts have over %d merchants in a period: no edges.", left_out, limit)
    if edges > settings.max_edges:
        raise UserError(
            f"The merchant graph has {edges:,} edges, which is over merchants.max_edges."
            "\nRaise merchants.min_purchases_per_month, or that limit and the driver's memory."
        )
    return GraphFrame(vertices, counted.where(F.col("src") != _LEFT_OUT))


def named_edges(graph: GraphFrame) -> DataFrame:
    """The rows of merchant_edges."""
    return graph.triplets.select(
        "src.as_of",
        F.col("src.merchant_id").alias("src"),
        F.col("dst.merchant_id").alias("dst"),
        "edge.shared_customers",
    )
