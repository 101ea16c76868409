"""Purchases laid out by customer, so that a night need not read and shuffle a year of single rows.

Each past month is packed once, into one Arrow stream for each bucket of customers. A `seller` is a
hash of a purchase's merchant_id, mcc and category.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.frames import Blocks, bucket_of, parcel, thousandths

_SELLER = ("merchant_id", "mcc", "category")
_COLUMNS = ["customer_id", "date", "seller", "thousandths"]


def _seller() -> Column:
    return F.xxhash64(*_SELLER, F.isnull("mcc")).alias("seller")


def _rows(purchases: DataFrame, *more: Column | str) -> DataFrame:
    return purchases.select(
        "customer_id", "date", _seller(), thousandths().alias("thousandths"), *more
    )


def pack(purchases: DataFrame) -> tuple[DataFrame, DataFrame]:
    """packed_purchases and packed_sellers."""
    blocks = Blocks.by(
        "customer_id", rows=_rows(purchases, "as_of", bucket_of("customer_id").alias("own"))
    )
    return (
        blocks.map(_streams, tables.PACKED_PURCHASES.ddl()),
        purchases.select("as_of", *_SELLER).distinct().select("*", _seller()),
    )


def _streams(rows: pa.Table) -> Iterator[pa.Table]:
    """In one order, so that equal rows give equal bytes."""
    ranked = rows.append_column("rank", pc.rank(rows["customer_id"], tiebreaker="dense"))
    rows = ranked.sort_by([(name, "ascending") for name in ("as_of", "own", "rank", *_COLUMNS[1:])])
    stream = rows["as_of"].cast(pa.int32()).to_numpy().astype(int) << 16 | rows["own"].to_numpy()
    starts = np.flatnonzero(np.diff(stream, prepend=-1))
    for start, size in zip(starts, np.diff(starts, append=len(rows)), strict=True):
        own = rows.take(np.arange(start, start + size))
        content = parcel(own.select(_COLUMNS), compression="zstd")
        yield pa.table({"as_of": own["as_of"][:1], "bucket": own["own"][:1], "content": [content]})


def by_customer(
    purchases: DataFrame, packed: DataFrame, sellers: DataFrame, **frames: DataFrame
) -> tuple[Blocks, DataFrame]:
    """Blocks with `rows` and these frames; and what each seller stands for.

    The rows are the purchases, but whole months of them where those are packed.
    """
    months = [row.as_of.replace(day=1) for row in sellers.select("as_of").distinct().collect()]
    rest = purchases.where(~F.col("month").isin(months))
    blocks = Blocks.by("customer_id", {"rows": packed}, rows=_rows(rest), **frames)
    return blocks, sellers.select(*_SELLER).union(rest.select(*_SELLER)).distinct().select(
        "*", _seller()
    )
