"""Holding a job's rows to their table's key and rules, before any is written."""

from collections.abc import Iterator
from datetime import date

import pyarrow as pa
from pyspark.sql import functions as F

from spendgraph.declare import Table
from spendgraph.frames import Blocks, Rows
from spendgraph.kernels.groups import repeated

_FOUND = "as_of date, broken tinyint, model_id string, count_all long, twice long"
_SUSPECTS = 100


class BrokenRule(Exception):
    """A job made rows that its table doesn't allow. Nothing was written."""

    def __init__(self, table: Table, as_of: date, rule: str) -> None:
        super().__init__(f"{table.name} for {as_of} breaks its rule: {rule}.")


def check(frame: Rows, table: Table) -> dict[date, tuple[int, list[str]]]:
    """Gives the number of rows and the models of each date, from one pass."""
    if isinstance(frame, pa.Table):
        return _check_few(frame, table)
    rules = [
        *table.rules,
        *(f"{name} IS NOT NULL" for name in table.key if name not in table.may_be_null),
    ]
    broken = F.coalesce(*(F.when(~F.expr(rule), n) for n, rule in enumerate(rules)))
    models = ["model_id"] * ("model_id" in table.columns)
    key = F.xxhash64("as_of", *table.key) if table.key else F.monotonically_increasing_id()
    rows = frame.select(
        "as_of",
        broken.cast("tinyint").alias("broken"),
        *models,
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
            model = group.model_id or ""
            summary[group.as_of] = count + group.count_all, sorted({*used, model} - {""})
    if suspects:  # among millions of keys, two may only share a hash
        same = frame.where(key.isin(suspects)).groupBy("as_of", *table.key).count()
        for row in same.where("count > 1").take(1):
            raise BrokenRule(table, row.as_of, f"one row for each {', '.join(table.key)}")
    return summary


def _check_few(rows: pa.Table, table: Table) -> dict[date, tuple[int, list[str]]]:
    assert not (table.rules and len(rows)), "rules are SQL, which takes Spark"
    keys = rows.select(["as_of", *table.key]).to_pandas()
    for as_of in keys["as_of"][keys.duplicated()]:
        raise BrokenRule(table, as_of, f"one row for each {', '.join(table.key)}")
    return {as_of: (count, []) for as_of, count in keys["as_of"].value_counts().items()}


def _tally(rows: pa.Table) -> Iterator[pa.Table]:
    kinds = rows.drop_columns("key")
    yield kinds.group_by(kinds.column_names, use_threads=False).aggregate([([], "count_all")])
    yield pa.table({"twice": repeated(rows["key"].to_numpy())[:_SUSPECTS]})
