"""Holding a job's rows to their table's key and rules, before any is written."""

from collections.abc import Iterator
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.declare import Table
from spendgraph.frames import Blocks
from spendgraph.kernels.groups import repeated

_FOUND = "as_of date, broken tinyint, model string, model_as_of date, count_all long, twice long"
_SUSPECTS = 100


class BrokenRule(Exception):
    """A job made rows that its table doesn't allow. Nothing was written."""

    def __init__(self, table: Table, as_of: date, rule: str) -> None:
        super().__init__(f"{table.name} for {as_of} breaks its rule: {rule}.")


def check(frame: DataFrame, table: Table) -> dict[date, tuple[int, list[str]]]:
    """Gives the number of rows and the models of each date, from one pass."""
    rules = [
        *table.rules,
        *(f"{name} IS NOT NULL" for name in table.key if name not in table.may_be_null),
    ]
    broken = F.coalesce(*(F.when(~F.expr(rule), n) for n, rule in enumerate(rules)))
    models = [name for name in ("model", "model_as_of") if name in table.columns]
    key = F.xxhash64("as_of", *table.key) if table.key else F.monotonically_increasing_id()
    rows = frame.select(
        "as_of",
        broken.cast("tinyint").alias("broken"),
        *(models if table is not tables.MODEL_METRICS else []),
        key.alias("key"),
    )
    summary: dict[date, tuple[int, list[str]]] = {}
    suspects = []
    for group in Blocks.by("key", rows=rows).map(_tally, _FOUND).collect():
        if group.twice is not None:
            suspects.append(group.twice)
        elif group.broken is not None:
            raise BrokenRule(table, group.as_of, rules[group.broken])
        else:
            count, used = summary.get(group.as_of, (0, []))
            model = " of ".join(str(part) for part in (group.model, group.model_as_of) if part)
            summary[group.as_of] = count + group.count_all, sorted({*used, model} - {""})
    if suspects:  # among millions of keys, two may only share a hash
        same = frame.where(key.isin(suspects)).groupBy("as_of", *table.key).count()
        for row in same.where("count > 1").take(1):
            raise BrokenRule(table, row.as_of, f"one row for each {', '.join(table.key)}")
    return summary


def _tally(rows: pa.Table) -> Iterator[pa.Table]:
    kinds = rows.drop_columns("key")
    yield kinds.group_by(kinds.column_names, use_threads=False).aggregate([([], "count_all")])
    yield pa.table({"twice": repeated(rows["key"].to_numpy())[:_SUSPECTS]})
