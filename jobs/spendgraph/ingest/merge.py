"""New rows against stored ones: what is a repeat, and which parts of a table must be rewritten.

It reads, and gives the writes for commit.py to make. A day that repeats nothing is appended.
"""

from collections.abc import Iterator
from datetime import date
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import DAY, days_between
from spendgraph.core.frames import Rows, as_frame
from spendgraph.ingest import repeats
from spendgraph.ingest.accounts import Staged
from spendgraph.ingest.overlaps import drop_rolled_over, mostly_repeats
from spendgraph.ingest.parts import FEW_ROWS, Write, in_months, repeated_keys, tally, within
from spendgraph.ingest.sources import SOURCES
from spendgraph.runtime.warehouse import Warehouse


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
        for row in tally(leaving):
            staged.count(row.file, row.date, row.outcome, -row.rows, -row.amount)
        stored = stored.where(f"NOT ({within(staged.gone)})")
    if any(arrival.delivery.follows for arrival in staged.arrivals):
        new, last_versions = drop_rolled_over(warehouse, staged, new, stored)
        rows, keys, writes = new, new, [last_versions]
    if table is not tables.ADJUSTMENTS:  # each of those is posted once, by its id
        staged.stops += mostly_repeats(staged, new, stored)

    changed = set(staged.gone)
    if table is tables.PURCHASES and (suspects := _suspects(warehouse, staged, keys, stored)):
        listed = warehouse.read(tables.REDELIVERED).where(f"NOT ({within(staged.gone)})")
        resolved = _resolve(warehouse, staged, suspects, new, stored, listed)
        touched = set(staged.gone)
        for row in tally(resolved, "was", "is_new"):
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


def _id_key() -> Column:
    """Null for a row with no id."""
    original = F.when(F.col("outcome") == "reversal", F.col("original_transaction_id"))
    reference = F.coalesce(original, "transaction_id")
    return F.when(reference.isNotNull(), F.xxhash64("customer_id", reference))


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
    others = (
        stored.where(in_months(_nearby(warehouse, staged))).select(key).union(listed.select(key))
    )
    if staged.counts["reversal"]:  # it is kept even if alone, since its row may still come
        others = others.union(keys.where(F.col("outcome") == "reversal").select(key))
    suspects = repeated_keys(new, others, staged.counts.total() < FEW_ROWS).localCheckpoint()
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
    old = stored.where(in_months(days)).unionByName(listed.where(F.col("outcome") != "accepted"))
    pool = old.withColumn("is_new", F.lit(False)).unionByName(new.withColumn("is_new", F.lit(True)))
    pool = theirs(pool).withColumns(
        {"was": F.col("outcome"), "amount": F.col("amount").cast("double")}
    )
    kernel = partial(_outcomes, warehouse.settings.feed.duplicate_days)
    return Blocks.by("customer_id", rows=pool).map(kernel, pool.schema.toDDL()).localCheckpoint()


def _outcomes(within_days: int, rows: pa.Table) -> Iterator[pa.Table]:
    found = repeats.outcomes(rows.to_pandas(), within_days)
    yield rows.drop_columns("outcome").append_column("outcome", pa.array(found, pa.string()))
