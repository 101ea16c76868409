"""Rows that repeat others by their values: in rolling files, and in overlapping exports."""

import shlex
from collections.abc import Iterator

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.ingest.accounts import Staged
from spendgraph.ingest.parts import FEW_ROWS, Write, in_months, repeated_keys, tally
from spendgraph.ingest.sources import SOURCES
from spendgraph.runtime.warehouse import Warehouse, among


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


def drop_rolled_over(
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
                stored.where(in_months(delivery.held)).where(F.col("file").isin(names)),
                F.col("file"),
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
    for row in tally(marked.where("again")):
        staged.count(row.file, row.date, row.outcome, -row.rows, -row.amount)
        staged.count(row.file, None, "repeat", row.rows, row.amount)
        staged.counts.update({row.outcome: -row.rows, "repeat": row.rows})
    staged.added = {(row.file, row.date) for row in tally(marked.where("NOT again"))}
    versions = hashed(marked.where(F.col("file").isin([d.name for d in rolled])), F.col("file"))
    others = kept.where(source & ~F.col("file").isin(replaced))
    return marked.where("NOT again").select(new.columns), Write(
        tables.LAST_VERSIONS, others.union(versions), f"source = '{staged.name}'"
    )


def mostly_repeats(staged: Staged, new: DataFrame, stored: DataFrame) -> Iterator[str]:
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
    rows = stored.where(f"{in_months(shared)} AND {among('date', shared)}").unionByName(new)
    rows = rows.select(
        "file", "date", F.xxhash64(_who(rows)[0], _value_key(staged.name)).alias("key")
    )
    is_fresh = F.col("file").isin(fresh)
    suspects = repeated_keys(
        rows.where(is_fresh), rows.where(~is_fresh), staged.counts.total() < FEW_ROWS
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
