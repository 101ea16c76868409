"""Purchases laid out by customer, so that a night need not read and shuffle a year of single rows.

Each past month is packed once, into one Arrow stream for each bucket of customers. A `seller` is a
hash of a purchase's merchant_id, mcc and category.
"""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks, bucket_count, parcels
from spendgraph.core.cadence import DAY
from spendgraph.core.frames import thousandths
from spendgraph.kernels.rfm import HISTORY_DAYS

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
    blocks = Blocks.by("customer_id", rows=_rows(purchases, "as_of"))
    packed = blocks.map(_streams, tables.PACKED_PURCHASES.ddl(), with_buckets=True)
    return (
        packed.withColumn("buckets", F.lit(bucket_count(purchases.sparkSession))),
        purchases.select("as_of", *_SELLER).distinct().select("*", _seller()),
    )


def _streams(rows: pa.Table) -> Iterator[pa.Table]:
    """In one order, so that equal rows give equal bytes."""
    ranked = rows.append_column("rank", pc.rank(rows["customer_id"], tiebreaker="dense"))
    for as_of in pc.unique(rows["as_of"]):
        month = ranked.filter(pc.field("as_of") == as_of)
        month = month.sort_by([(name, "ascending") for name in ("rank", *_COLUMNS[1:])])
        bare = pa.table({name: month[name] for name in (*_COLUMNS, "bucket")})  # no column comments
        packed = parcels("rows", bare, compression="zstd")
        yield packed.append_column("as_of", pa.repeat(as_of, len(packed)))


class Year(NamedTuple):
    """The last 365 days of purchases, and the same months as they are packed."""

    purchases: DataFrame
    packed: DataFrame
    sellers: DataFrame

    def at(self, merchants: DataFrame) -> Year:
        """For a job that needs only some merchants. The packed months keep the others' rows."""
        purchases, sellers = (
            rows.join(F.broadcast(merchants), "merchant_id", how="semi")
            for rows in (self.purchases, self.sellers)
        )
        return self._replace(purchases=purchases, sellers=sellers)

    def by_customer(
        self, stored: DataFrame | None = None, /, **frames: DataFrame
    ) -> tuple[Blocks, DataFrame]:
        """Blocks of the purchases, as `rows`, and of these frames; and what each seller means.

        A packed month comes whole, so a kernel starts with `within_the_year`. If `stored` has
        any parcels, they stand in for the frames of their names.
        """
        packed = self.packed if stored is None else self.packed.unionByName(stored)
        layout = packed.select("as_of", "name", "buckets").toArrow().to_pandas().drop_duplicates()
        months = [day.replace(day=1) for day in layout["as_of"][layout["name"] == "rows"]]
        rest = self.purchases.where(~F.col("month").isin(months))
        frames |= {name: frames[name].limit(0) for name in frames.keys() & set(layout["name"])}
        buckets = int(min([bucket_count(packed.sparkSession), *layout["buckets"]]))
        blocks = Blocks.by("customer_id", packed, buckets, rows=_rows(rest), **frames)
        sellers = self.sellers.select(*_SELLER).union(rest.select(*_SELLER)).distinct()
        return blocks, sellers.select("*", _seller())


def within_the_year(rows: pa.Table, as_of: date) -> pa.Table:
    return rows.filter(pc.field("date") > as_of - HISTORY_DAYS * DAY).combine_chunks()


def cents_of(rows: pa.Table) -> np.ndarray:
    return np.rint(rows["thousandths"].to_numpy() / 1000 * 100).astype(np.int64)
