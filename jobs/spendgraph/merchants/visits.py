"""Who bought where. Spark is slow to group by two keys with so many values, so kernels do it.

Blocks hold `sales`, by customer: `customer` (a hash), `id` (the merchant's number) and `cents`,
which are 0 for a sale of the period before.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph.core.blocks import Blocks
from spendgraph.kernels.groups import distinct

_COUNTS = ("customers", "customers_before", "returning", "one_offs")


def customer_hash() -> Column:
    return F.xxhash64("customer_id").alias("customer")


def distinct_visits(sales: pa.Table) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The customers; then each distinct pair of a place among them and an id, in order."""
    coded = sales["customer"].combine_chunks().dictionary_encode()
    pairs = coded.indices.to_numpy().astype(np.int64) << 32 | sales["id"].to_numpy()
    pairs = distinct(pairs[sales["cents"].to_numpy() > 0])
    return coded.dictionary, pairs >> 32, pairs.astype(np.int32)


def customer_counts(blocks: Blocks) -> DataFrame:
    """For each id: its customers now, before and in both; one-offs; and Σ (a customer's sales)²."""
    columns = ", ".join(f"{name} long" for name in ("id", *_COUNTS))
    sums = blocks.map(_customer_counts, f"{columns}, squared_sales double").groupBy("id")
    return sums.agg(*(F.sum(name).alias(name) for name in (*_COUNTS, "squared_sales")))


def _customer_counts(sales: pa.Table, **_: pa.Table) -> Iterator[pa.Table]:
    customer, shop = (sales[c].combine_chunks().dictionary_encode() for c in ("customer", "id"))
    keys = customer.indices.to_numpy().astype(np.int64) << 32 | shop.indices.to_numpy()
    pairs, cents = pa.array(keys).dictionary_encode(), sales["cents"].to_numpy()
    pair, owner = pairs.indices.to_numpy(), pairs.dictionary.to_numpy().astype(np.int32)
    purchases, earlier, spent = (np.bincount(pair, x) for x in (cents > 0, cents == 0, cents / 100))
    now, before = purchases > 0, earlier > 0
    measures = now, before, now & before, purchases == 1, spent**2
    yield pa.table(
        [shop.dictionary, *(np.bincount(owner, measure) for measure in measures)],
        ["id", *_COUNTS, "squared_sales"],
    )
