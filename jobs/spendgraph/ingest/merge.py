"""New rows against stored ones: what is a repeat, and which parts of a table must be rewritten.

It reads, and gives the writes for commit.py to make. A day that repeats nothing is appended.
"""

import shlex
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.cadence import DAY, days_between
from spendgraph.declare import Table
from spendgraph.frames import Blocks, Rows, as_frame
from spendgraph.ingest import repeats
from spendgraph.ingest.accounts import Part, Staged
from spendgraph.ingest.sources import SOURCES
from spendgraph.kernels.groups import repeated
from spendgraph.runtime.warehouse import Warehouse, among

_FEW_ROWS = 1_000_000


class Write(NamedTuple):
    table: Table
    rows: Rows
    replacing: str | None
    """A SQL condition; None appends."""
    days: Iterable[date] = ()
    """Those whose rows change."""


def _months(days: Iterable[date]) -> str:
    return among("month", {day.replace(day=1) for day in days})


def within(parts: set[Part]) -> str:
    """SQL for the rows of these parts. In hex, no file's name can be taken for SQL."""
    listed = ", ".join(sorted(f"'{f'{day}{file}'.encode().hex().upper()}'" for file, day in parts))
    named = f"hex(concat(cast(date AS string), file)) IN ({listed})"
    return f"{_months(day for _, day in parts)} AND {named}" if parts else "false"


def merge(warehouse: Warehouse, staged: Staged, rows: Rows, ids: Rows) -> list[Write]:
    """`rows` has the table's columns and an outcome; `ids` has those that ids are matched on."""
    table, writes = SOURCES[staged.name].table, []
    new = as_frame(warehouse.spark, rows)
    keys = new if ids is rows else as_frame(warehouse.spark, ids)
    stored = warehouse.read(table).withColumn("outcome", F.lit("accepted"))
    set_aside = stored.limit(0)
    if table is tables.PURCHASES:
        set_aside = warehouse.read(tables.REDELIVERED).where(F.col("outcome") != "accepted")
    if staged.gone:
        leaving = stored.unionByName(set_aside).where(within(staged.gone))
        for row in _tally(leaving):
            staged.count(row.file, row.date, row.outcome, -row.rows, -row.amount)
        stored = stored.where(f"NOT ({within(staged.gone)})")
    if any(arrival.delivery.follows for arrival in staged.arrivals):
        new, last_versions = _drop_rolled_over(warehouse, staged, new, stored)
        rows, keys, writes = new, new, [last_versions]
    if table is not tables.ADJUSTMENTS:  # each of those is posted once, by its id
        staged.stops += _mostly_repeats(staged, new, stored)

    changed = set(staged.gone)
    if table is tables.PURCHASES and (suspects := _suspects(warehouse, staged, keys, stored)):
        listed = warehouse.read(tables.REDELIVERED).where(f"NOT ({within(staged.gone)})")
        resolved = _resolve(warehouse, staged, suspects, new, stored, listed)
        touched = set(staged.gone)
        for row in _tally(resolved, "was", "is_new"):
            touched.add((row.file, row.date))
            if row.outcome != row.was:
                staged.count(row.file, row.date, row.was, -row.rows, -row.amount)
                staged.count(row.file, row.date, row.outcome, row.rows, row.amount)
                # Of a new row and the stored one that it displaces, only one is accepted.
                if row.is_new or (row.was, row.outcome) == ("accepted", "duplicate"):
                    staged.counts.update({row.outcome: row.rows, row.was: -row.rows})
                if not row.is_new and "accepted" in (row.was, row.outcome):
                    changed.add((row.file, row.date))
        resolved = resolved.drop("was", "is_new")

        def with_resolved(rows: DataFrame) -> DataFrame:
            return rows.join(suspects, _id_key() == suspects["key"], how="anti").unionByName(
                resolved
            )

        writes.append(
            Write(tables.REDELIVERED, with_resolved(listed).where(within(touched)), within(touched))
        )
        rows = with_resolved(stored.where(within(changed)).unionByName(new))
        rows = rows.where(f"outcome = 'accepted' AND {within(changed | staged.added)}")
    elif changed:
        rows = stored.where(within(changed)).unionByName(new)
    days = {day for _, day in changed | staged.added}
    if days or table.name not in warehouse.ledger.versions:
        writes.append(Write(table, rows, within(changed | staged.added) if changed else None, days))
    return writes


def _tally(rows: DataFrame, *more: str) -> list:
    amount = F.col("amount").cast(tables.MONEY) if "amount" in rows.columns else F.lit(Decimal(0))
    groups = rows.groupBy("file", "date", "outcome", *more)
    return groups.agg(F.count("*").alias("rows"), F.sum(amount).alias("amount")).collect()


def _id_key() -> Column:
    """Null for a row with no id."""
    original = F.when(F.col("outcome") == "reversal", F.col("original_transaction_id"))
    reference = F.coalesce(original, "transaction_id")
    return F.when(reference.isNotNull(), F.xxhash64("customer_id", reference))


def _repeated(new: DataFrame, others: DataFrame, few: bool) -> DataFrame:
    """The `key`s that occur twice. If the new are `few`, the others are only looked up in them."""
    new, others = (rows.where(F.col("key").isNotNull()).select("key") for rows in (new, others))
    if few:
        keys = others.join(F.broadcast(new), "key", how="semi").union(new).repartition(1)
        return keys.groupBy("key").count().where("count > 1").select("key")
    return Blocks.by("key", keys=new.union(others)).map(_repeated_keys, "key long")


def _repeated_keys(keys: pa.Table) -> Iterator[pa.Table]:
    yield pa.table({"key": repeated(keys["key"].to_numpy())})


def _nearby(warehouse: Warehouse, staged: Staged) -> set[date]:
    """Days of each month in which a new or replaced row could have a repeat."""
    reach = warehouse.settings.feed.duplicate_days * DAY
    days = {day for _, day in staged.added | staged.gone}
    spans = {((day - reach).replace(day=1), (day + reach).replace(day=1)) for day in days}
    return {near for span in spans for near in days_between(*span)}


def _suspects(
    warehouse: Warehouse, staged: Staged, keys: DataFrame, stored: DataFrame
) -> DataFrame | None:
    """Hashes of the ids that new or replaced rows share with others, if there are any."""
    has_ids = staged.counts["reversal"] or any(s.counts["transaction_id"] for s in staged.summaries)
    if not has_ids and not (staged.gone and tables.REDELIVERED.name in warehouse.ledger.versions):
        return None
    key = _id_key().alias("key")
    listed = warehouse.read(tables.REDELIVERED)
    new = keys.select(key).union(listed.where(within(staged.gone)).select(key))
    others = stored.where(_months(_nearby(warehouse, staged))).select(key).union(listed.select(key))
    if staged.counts["reversal"]:  # it is kept even if alone, since its row may still come
        others = others.union(keys.where(F.col("outcome") == "reversal").select(key))
    suspects = _repeated(new, others, staged.counts.total() < _FEW_ROWS).localCheckpoint()
    return None if suspects.isEmpty() else suspects


def _resolve(
    warehouse: Warehouse,
    staged: Staged,
    suspects: DataFrame,
    new: DataFrame,
    stored: DataFrame,
    listed: DataFrame,
) -> DataFrame:
    """Every row with one of those ids, with its outcome from now on and what that `was`."""

    def theirs(rows: DataFrame) -> DataFrame:
        return rows.join(suspects, _id_key() == suspects["key"], how="semi")

    days = _nearby(warehouse, staged) | {
        r.month for r in theirs(listed).select("month").distinct().collect()
    }
    old = stored.where(_months(days)).unionByName(listed.where(F.col("outcome") != "accepted"))
    pool = old.withColumn("is_new", F.lit(False)).unionByName(new.withColumn("is_new", F.lit(True)))
    pool = theirs(pool).withColumns(
        {"was": F.col("outcome"), "amount": F.col("amount").cast("double")}
    )
    kernel = partial(_outcomes, warehouse.settings.feed.duplicate_days)
    return Blocks.by("customer_id", rows=pool).map(kernel, pool.schema.toDDL()).localCheckpoint()


def _outcomes(within_days: int, rows: pa.Table) -> Iterator[pa.Table]:
    found = repeats.outcomes(rows.to_pandas(), within_days)
    yield rows.drop_columns("outcome").append_column("outcome", pa.array(found, pa.string()))


def _value_key(name: str) -> Column:
    """A hash of what a row says, apart from whose it is, which erasure may change."""
    contract = SOURCES[name]
    columns = [c for c in (*contract.required, "extras") if c in contract.table.columns]
    said = (
        F.col(c).cast(tables.MONEY if c == "amount" else "long" if c == "timestamp" else "string")
        for c in columns
        if c != "customer_id"
    )
    return F.xxhash64(*said, "outcome")


def _who(rows: DataFrame) -> list[Column]:
    names = ("customer_id", "transaction_id")
    return [(F.col(c) if c in rows.columns else F.lit(None).cast("string")).alias(c) for c in names]


def _drop_rolled_over(
    warehouse: Warehouse, staged: Staged, new: DataFrame, stored: DataFrame
) -> tuple[DataFrame, Write]:
    """In a rolling source, a row that the file's last version had too counts once."""
    deliveries, source = staged.state.deliveries, F.col("source") == staged.name
    kept = warehouse.read(tables.LAST_VERSIONS)
    last, replaced = kept.limit(0), []

    def hashed(rows: DataFrame, file: Column) -> DataFrame:
        return rows.select(
            F.lit(staged.name).alias("source"),
            file.alias("file"),
            *_who(rows),
            _value_key(staged.name).alias("hash"),
        )

    rolled = [a.delivery for a in staged.arrivals if a.delivery.follows]
    for delivery in rolled:
        previous = deliveries[str(delivery.follows)]
        if previous.follows and not previous.withdrawn:
            rows = kept.where(source & (F.col("file") == previous.name))
        else:  # only later versions are listed there; all of a first one's rows are stored
            names = [
                previous.copy_of or previous.name,
                *(d.name for d in deliveries.values() if d.location == delivery.location),
            ]
            rows = hashed(
                stored.where(_months(delivery.held)).where(F.col("file").isin(names)), F.col("file")
            )
        last = last.union(rows.withColumn("file", F.lit(delivery.name)))
        replaced.append(previous.name)

    key = F.xxhash64("file", *_who(new), _value_key(staged.name))
    times = last.groupBy(F.xxhash64("file", *_who(last), "hash").alias("key")).count()
    numbered = new.withColumn("key", key).withColumn(
        "nth", F.row_number().over(Window.partitionBy("key").orderBy("row"))
    )
    marked = (
        numbered.join(times, "key", how="left")
        .withColumn("again", F.col("nth") <= F.zeroifnull("count"))
        .localCheckpoint()
    )
    for row in _tally(marked.where("again")):
        staged.count(row.file, row.date, row.outcome, -row.rows, -row.amount)
        staged.count(row.file, None, "repeat", row.rows, row.amount)
        staged.counts.update({row.outcome: -row.rows, "repeat": row.rows})
    staged.added = {(row.file, row.date) for row in _tally(marked.where("NOT again"))}
    versions = hashed(marked.where(F.col("file").isin([d.name for d in rolled])), F.col("file"))
    others = kept.where(source & ~F.col("file").isin(replaced))
    return marked.where("NOT again").select(new.columns), Write(
        tables.LAST_VERSIONS, others.union(versions), f"source = '{staged.name}'"
    )


def _mostly_repeats(staged: Staged, new: DataFrame, stored: DataFrame) -> Iterator[str]:
    """A new file without ids that repeats another, as a whole or on one day, would double rows."""
    deliveries = staged.state.deliveries
    with_ids = {
        s.file for s in staged.summaries if s.counts["transaction_id"] > s.counts["rows"] / 2
    }
    fresh = {
        a.delivery.name for a in staged.arrivals if not (a.reread or a.delivery.follows)
    } - with_ids
    daily = staged.state.rows_by_day()
    shared = {day for name in fresh for day, n in deliveries[name].days.items() if daily[day] > n}
    if not shared:
        return
    rows = stored.where(f"{_months(shared)} AND {among('date', shared)}").unionByName(new)
    rows = rows.select(
        "file", "date", F.xxhash64(_who(rows)[0], _value_key(staged.name)).alias("key")
    )
    is_fresh = F.col("file").isin(fresh)
    suspects = _repeated(
        rows.where(is_fresh), rows.where(~is_fresh), staged.counts.total() < _FEW_ROWS
    )
    counts = rows.join(suspects, "key", how="semi").groupBy("key", "file", "date").count().cache()
    pairs = counts.where(is_fresh).join(
        counts.toDF("key", "other", "_", "times"), "key", how="inner"
    )
    found = pairs.groupBy("file", "other", "date").agg(
        F.sum(F.least("count", "times")).alias("rows")
    )
    overlaps = [
        r
        for r in found.collect()
        if deliveries[r.other].delivered_ms < deliveries[r.file].delivered_ms
    ]
    for name in sorted({row.file for row in overlaps}):
        own, days = [row for row in overlaps if row.file == name], deliveries[name].days
        whole_day = any(
            r.rows > max(2, days[r.date], deliveries[r.other].days[r.date]) / 2 for r in own
        )
        if (again := sum(row.rows for row in own)) > sum(days.values()) / 2 or whole_day:
            other = max(own, key=lambda row: (row.rows, row.other)).other
            yield (
                f"{name} repeats {again:,} rows of {other}, and has no ids to tell them apart."
                "\nRemove it or, if it corrects that file, run: spendgraph withdraw"
                f" {shlex.quote(f'{staged.name}:{other}')}."
            )
