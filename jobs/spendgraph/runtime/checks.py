"""Holding a job's rows to their table's key and rules, before any is committed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph.core.blocks import Blocks
from spendgraph.core.declare import Table
from spendgraph.core.frames import Rows
from spendgraph.kernels.groups import repeated

_FOUND = "as_of date, broken tinyint, model_id string, count_all long, twice long"
_SUSPECTS = 100


class BrokenRule(Exception):
    """A job made rows that its table doesn't allow. Nothing was written."""

    def __init__(self, table: Table, as_of: date, rule: str) -> None:
        super().__init__(f"{table.name} for {as_of} breaks its rule: {rule}.")


class Summary(NamedTuple):
    rows: int
    model_ids: list[str]


def _rules(table: Table) -> tuple[list[str], Column]:
    """The rules, and the number of the first that a row breaks."""
    filled = (f"{name} IS NOT NULL" for name in table.key if name not in table.may_be_null)
    rules = [*table.rules, *filled]
    cases = " ".join(f"WHEN NOT ({rule}) THEN {n}" for n, rule in enumerate(rules))
    return rules, F.expr(f"CASE {cases} END")


@contextmanager
def guarding(frame: DataFrame, table: Table) -> Iterator[DataFrame]:
    """The same rows, whose use raises BrokenRule if one breaks a rule."""
    rules, broken = _rules(table)
    first, failure = next(iter(table.columns)), F.format_string("broken %s %d", "as_of", broken)
    try:
        yield frame.withColumn(
            first, F.when(broken.isNull(), F.col(first)).otherwise(F.raise_error(failure))
        )
    except Exception as error:
        if found := re.search(r"USER_RAISED_EXCEPTION\W+broken (\S+) (\d+)", str(error)):
            raise BrokenRule(table, date.fromisoformat(found[1]), rules[int(found[2])]) from None
        raise


def columns(table: Table) -> list[str]:
    """Those that a check of rows on the driver needs."""
    return ["as_of", *table.key, *["model_id"] * ("model_id" in table.columns)]


def check(frame: Rows, table: Table) -> dict[date, Summary]:
    """From one pass. Rules are SQL, so of rows on the driver only the key is checked."""
    if isinstance(frame, pa.Table):
        return _check_key(frame.select(columns(table)), table)
    rules, broken = _rules(table)
    models = ["model_id"] * ("model_id" in table.columns)
    key = F.xxhash64("as_of", *table.key) if table.key else F.monotonically_increasing_id()
    rows = frame.select(
        "as_of",
        broken.cast("tinyint").alias("broken"),
        *models,
        key.alias("key"),
    )
    groups = Blocks.by("key", rows=rows).map(_tally, _FOUND).toArrow().to_pylist()
    suspects = [group["twice"] for group in groups if group["twice"] is not None]
    for group in (group for group in groups if group["broken"] is not None):
        raise BrokenRule(table, group["as_of"], rules[group["broken"]])
    if suspects:  # among millions of keys, two may only share a hash
        same = frame.where(key.isin(suspects)).groupBy("as_of", *table.key).count()
        for row in same.where("count > 1").take(1):
            raise BrokenRule(table, row.as_of, f"one row for each {', '.join(table.key)}")
    return _summaries([group for group in groups if group["twice"] is None])


def _check_key(rows: pa.Table, table: Table) -> dict[date, Summary]:
    if table.key:
        counts = rows.group_by(["as_of", *table.key]).aggregate([([], "count_all")])
        for as_of in counts.filter(pc.field("count_all") > 1)["as_of"][:1].to_pylist():
            raise BrokenRule(table, as_of, f"one row for each {', '.join(table.key)}")
    return _summaries(_counts(rows.drop_columns(list(table.key))).to_pylist())


def _summaries(groups: list[dict]) -> dict[date, Summary]:
    found: dict[date, Summary] = {}
    for group in groups:
        rows, ids = found.get(group["as_of"], Summary(0, []))
        ids = sorted(filter(None, {*ids, group.get("model_id")}))
        found[group["as_of"]] = Summary(rows + group["count_all"], ids)
    return found


def _counts(rows: pa.Table) -> pa.Table:
    return rows.group_by(rows.column_names, use_threads=False).aggregate([([], "count_all")])


def _tally(rows: pa.Table) -> Iterator[pa.Table]:
    yield _counts(rows.drop_columns("key"))
    yield pa.table({"twice": repeated(rows["key"].to_numpy())[:_SUSPECTS]})
