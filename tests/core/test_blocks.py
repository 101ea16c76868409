"""What kernels work out block by block, against pandas on all the rows."""

from collections import Counter
from datetime import date
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from spendgraph.core.blocks import Blocks, _partition_key
from spendgraph.core.frames import local_frame, to_pandas
from spendgraph.customers.consent import sampled
from spendgraph.merchants.graph import count_edges
from spendgraph.merchants.visits import customer_counts

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "customer": RNG.integers(0, 60, 900),
        "id": RNG.integers(0, 24, 900, np.int32),
        "cents": RNG.integers(0, 3, 900) * 125,
    }
)


@pytest.fixture
def blocks(spark):
    return Blocks.by("customer", sales=local_frame(spark, SALES))


def test_edges_stay_within_a_snapshot_and_large_accounts_are_counted_apart(blocks):
    shops = pd.DataFrame({"snapshot": np.arange(24) // 12, "area": np.arange(24) % 5})
    now = SALES[SALES["cents"] > 0]
    baskets = now.groupby(["customer", now["id"] // 12])["id"].unique()
    small = baskets[baskets.map(len) <= 5]
    expected = Counter(pair for basket in small for pair in combinations(sorted(basket), 2))
    expected[-1, 0] = len(baskets) - len(small)
    found = count_edges(blocks, shops, max_merchants=5, cores=2).collect()
    assert sorted(map(tuple, found)) == sorted((*pair, n) for pair, n in expected.items())


def test_customer_counts(blocks):
    pairs = SALES.groupby(["id", "customer"])["cents"]
    purchases, before = pairs.agg(np.count_nonzero), pairs.min() == 0
    expected = {
        "customers": purchases > 0,
        "customers_before": before,
        "returning": before & (purchases > 0),
        "one_offs": purchases == 1,
        "squared_sales": (pairs.sum() / 100) ** 2,
    }
    found = to_pandas(customer_counts(blocks)).set_index("id").sort_index()
    np.testing.assert_allclose(found[list(expected)], pd.DataFrame(expected).groupby("id").sum())


def test_a_sample_is_the_customers_of_lowest_hash(spark):
    today = date(2024, 3, 1)
    purchases = spark.range(4000).select(
        (F.col("id") % 2000).cast("string").alias("customer_id"),
        F.date_sub(F.lit(today), (F.col("id") % 10).cast("int")).alias("date"),
    )
    hashed = to_pandas(purchases.withColumn("ticket", F.xxhash64("customer_id", F.lit(7))))
    found = to_pandas(sampled(purchases, today, limit=150, seed=7))
    assert sorted(found["customer_id"]) == sorted(hashed.nsmallest(300, "ticket")["customer_id"])


def test_parcels_of_finer_buckets_meet_the_rows_of_their_keys(spark):
    """As when months were packed on a larger cluster."""
    stored = Blocks.by("customer", None, 1024, sales=local_frame(spark, SALES[:500])).parcels
    blocks = Blocks.by("customer", stored, 256, sales=local_frame(spark, SALES[500:]))
    rows = to_pandas(
        blocks.map(lambda sales: [sales], "customer long, bucket int", with_buckets=True)
    )
    assert len(rows) == len(SALES) and rows.groupby("customer")["bucket"].nunique().eq(1).all()


def test_a_single_block_is_called_once_even_with_no_rows(spark):
    sales = local_frame(spark, SALES)
    assert Blocks.single(sales=sales).collect(lambda sales: len(sales)) == [len(SALES)]
    assert Blocks.single(sales=sales.limit(0)).collect(lambda sales: len(sales)) == [0]


@pytest.mark.parametrize("tasks", [256, 1024])
def test_every_bucket_can_have_a_task_of_its_own(spark, tasks):
    keys = (
        spark.range(tasks).toDF("bucket").select(F.expr(_partition_key(spark, tasks)).alias("key"))
    )
    assert keys.select(F.pmod(F.hash("key"), F.lit(tasks))).distinct().count() == tasks
