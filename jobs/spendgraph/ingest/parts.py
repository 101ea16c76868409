"""Finding stored rows: by month, by delivery and day, or by a hash that occurs twice."""

from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.declare import Table
from spendgraph.core.frames import Rows
from spendgraph.ingest.accounts import Part
from spendgraph.kernels.groups import repeated
from spendgraph.runtime.warehouse import among

FEW_ROWS = 1_000_000


class Write(NamedTuple):
    table: Table
    rows: Rows
    replacing: str | None
    """A SQL condition; None appends."""
    days: Iterable[date] = ()
    """Those whose rows change."""


def in_months(days: Iterable[date]) -> str:
    return among("month", {day.replace(day=1) for day in days})


def within(parts: set[Part]) -> str:
    """SQL for the rows of these parts. In hex, no file's name can be taken for SQL."""
    listed = ", ".join(sorted(f"'{f'{day}{file}'.encode().hex().upper()}'" for file, day in parts))
    named = f"hex(concat(cast(date AS string), file)) IN ({listed})"
    return f"{in_months(day for _, day in parts)} AND {named}" if parts else "false"


def tally(rows: DataFrame, *more: str) -> list:
    amount = F.col("amount").cast(tables.MONEY) if "amount" in rows.columns else F.lit(Decimal(0))
    groups = rows.groupBy("file", "date", "outcome", *more)
    return groups.agg(F.count("*").alias("rows"), F.sum(amount).alias("amount")).collect()


def repeated_keys(new: DataFrame, others: DataFrame, few: bool) -> DataFrame:
    """The `key`s that occur twice. If the new are `few`, the others are only looked up in them."""
    new, others = (rows.where(F.col("key").isNotNull()).select("key") for rows in (new, others))
    if few:
        keys = others.join(F.broadcast(new), "key", how="semi").union(new).repartition(1)
        return keys.groupBy("key").count().where("count > 1").select("key")
    return Blocks.by("key", keys=new.union(others)).map(_in_block, "key long")


def _in_block(keys: pa.Table) -> Iterator[pa.Table]:
    yield pa.table({"key": repeated(keys["key"].to_numpy())})
