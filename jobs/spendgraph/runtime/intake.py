"""The ingest job: stage every source, and only then commit them."""

import logging
from collections import Counter
from datetime import date
from decimal import Decimal

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.cadence import LONG_AGO
from spendgraph.errors import UserError
from spendgraph.frames import local_frame, no_rows, side_by_side
from spendgraph.ingest import dedupe
from spendgraph.ingest.erased import Erasures, hide_erased
from spendgraph.ingest.sources import SOURCES
from spendgraph.runtime import secret
from spendgraph.runtime.ledger import Delivery
from spendgraph.runtime.staging import Staged, stage
from spendgraph.runtime.warehouse import Warehouse, among, conform

log = logging.getLogger(__name__)

_FEW_ROWS = 3_000_000


def stage_all(warehouse: Warehouse, first: date, last: date, accept: bool = False) -> list[Staged]:
    settings = warehouse.settings
    staged = {n: stage(warehouse, n, first, last, accept) for n in SOURCES if n in settings.sources}
    has_mcc = any(staged[n].state.has_mcc for n in ("transactions", "merchants") if n in staged)
    if settings.has_consent and not has_mcc and settings.marketing.sensitive_categories is None:
        raise UserError(
            "There are no MCCs, so sensitive purchases (health, belief, gambling...) can't be told."
            "\nMap the mcc column, or list marketing.sensitive_categories, even as []."
        )
    if "campaigns" in staged:
        _name_bad_campaigns(staged["campaigns"])
    return list(staged.values())


def _name_bad_campaigns(staged: Staged) -> None:
    if staged.bad_rows is None:
        return
    staged.problems = [
        f"Campaign {row.campaign_id or '(no id)'} ({row.file}, row {row.row}): {row.reason}."
        for row in staged.bad_rows.collect()
    ]
    if not any(delivery.rows.get("accepted") for delivery in staged.arrived):
        raise UserError(f"{staged.problems[0]}\nNo campaign can run, so nothing was changed.")


def ingest(warehouse: Warehouse, first: date, last: date, accept: bool) -> Counter[str]:
    """Bring in what is new. Gives the new transactions by outcome."""
    ledger = warehouse.ledger
    erasures = secret.erasures(warehouse.settings, ledger)
    staged = stage_all(warehouse, first, last, accept)
    changed = [source for source in staged if source.arrived or source.replaced]
    duplicates_before = _total(warehouse, "duplicate")
    for problem in (problem for source in changed for problem in source.problems):
        log.warning("%s Left out: see the quarantine table.", problem)

    def commit(source: Staged) -> list[date]:
        kind = _commit_feed if SOURCES[source.name].dated else _commit_dimension
        return kind(warehouse, source, erasures)

    for source, days in side_by_side(commit, changed).items():
        ledger.touch(SOURCES[source.name].table.name, days)
    mended = any(old.rows.get("quarantined") for source in changed for old in source.replaced)
    if mended or any(source.problems for source in changed) or "quarantine" not in ledger.versions:
        _write_quarantine(warehouse, changed)
    before = dict(ledger.sources)
    ledger.sources |= {source.name: source.state for source in staged}
    if changed:
        _write_deliveries(warehouse)
    if ledger.sources != before:
        warehouse.save()
    counts = sum((Counter(delivery.rows) for delivery in staged[0].arrived), Counter())
    # A row delivered again displaces the earlier one, which is counted in an earlier file.
    displaced = max(0, _total(warehouse, "duplicate") - duplicates_before - counts["duplicate"])
    counts.update(duplicate=displaced, accepted=-displaced)
    return counts


def _total(warehouse: Warehouse, outcome: str) -> int:
    state = warehouse.ledger.sources.get("transactions")
    return sum(d.rows.get(outcome, 0) for d in state.deliveries.values()) if state else 0


def _names(staged: Staged) -> list[str]:
    return [delivery.name for delivery in (*staged.arrived, *staged.replaced)]


def _commit_dimension(
    warehouse: Warehouse, staged: Staged, erasures: Erasures | None
) -> list[date]:
    table = SOURCES[staged.name].table
    assert staged.rows is not None
    usable = F.col("outcome") == "accepted"
    rows = staged.rows
    if table is tables.CUSTOMERS:  # a bad row may be the one that withdrew consent
        rows = rows.withColumn("marketing_consent", usable & F.col("marketing_consent"))
        usable = F.col("customer_id").isNotNull()
    rows = hide_erased(rows.where(usable), erasures, keep=False)
    if table.key:
        rows = dedupe.latest(rows, list(table.key)).where("latest")
    if table is tables.CAMPAIGNS:  # rewards already promised are still owed
        rows = conform(rows.fillna({"status": "active"}), table)
        gone = warehouse.read(table).join(rows, "campaign_id", how="anti")
        rows = rows.unionByName(gone.withColumn("status", F.lit("withdrawn")))
    warehouse.write(table, rows, replacing="true")
    return [LONG_AGO]


def _commit_feed(warehouse: Warehouse, staged: Staged, erasures: Erasures | None) -> list[date]:
    """Rewrite the months that these deliveries touch, now or before. Gives the days."""
    table = SOURCES[staged.name].table
    days = {day for delivery in (*staged.arrived, *staged.replaced) for day in delivery.days}
    new = no_rows(warehouse.spark, table)
    if staged.rows is not None:
        accepted = staged.rows.where(F.col("outcome") == "accepted")
        new = conform(accepted.withColumn("month", F.trunc("date", "month")), table)
        new = hide_erased(new, erasures, keep=True)
    staying = ~F.col("file").isin(_names(staged))
    rows = warehouse.read(table).where(staying).unionByName(new)
    if staged.has_ids or (table is tables.PURCHASES and "redelivered" in warehouse.ledger.versions):
        rows = _settle_ids(warehouse, staged, rows, new, days)
    months = among("month", {day.replace(day=1) for day in days})
    rows = rows.where(months)
    if table is tables.PURCHASES:  # with each merchant's rows together, jobs read twice as fast
        rows = rows.sortWithinPartitions(F.hash("merchant_id"))
    warehouse.write(table, rows, replacing=months)
    return sorted(days)


def _settle_ids(
    warehouse: Warehouse, staged: Staged, rows: DataFrame, new: DataFrame, days: set[date]
) -> DataFrame:
    """Keep the latest delivery of each transaction_id, and add the dates that move to `days`.

    Every delivery of a repeated id goes to `redelivered` first, so that an earlier one returns if
    a correction withdraws the later, and so that a crash between the two commits loses nothing.
    """
    replaced = F.col("file").isin(_names(staged))
    held, known = warehouse.read(tables.PURCHASES), warehouse.read(tables.REDELIVERED)
    affected = new.union(known.where(replaced)).union(held.where(replaced)).select("transaction_id")
    # An id that a correction has left with one delivery stays listed, so that it is put back.
    earlier = known.where(~replaced)
    unlisted = held.where(~replaced).join(earlier, "transaction_id", how="anti")
    few = sum(delivery.rows.get("accepted", 0) for delivery in staged.arrived) < _FEW_ROWS
    fresh = dedupe.repeated_ids(new, unlisted, earlier, few)
    if not fresh and tables.REDELIVERED.name not in warehouse.ledger.versions:
        return rows
    repeated = earlier.unionByName(fresh) if fresh else earlier
    repeated = dedupe.latest(repeated, ["transaction_id"]).localCheckpoint()
    moved = repeated.join(affected, "transaction_id", how="semi").select("date").distinct()
    days.update(row.date for row in moved.collect())
    _count_duplicates(staged, repeated.where("NOT latest"))
    warehouse.write(tables.REDELIVERED, repeated, replacing="true")
    single = rows.join(repeated, "transaction_id", how="anti")
    return single.unionByName(repeated.where("latest").drop("latest"))


def _count_duplicates(staged: Staged, losers: DataFrame) -> None:
    lost = losers.groupBy("file").agg(F.count("*"), F.sum("amount")).collect()
    by_file = {file: (rows, amount) for file, rows, amount in lost}
    for delivery in staged.state.deliveries.values():
        rows, amount = by_file.get(delivery.name, (0, Decimal(0)))
        for tally, duplicate in ((delivery.rows, rows), (delivery.amounts, amount)):
            tally["accepted"] = tally.get("accepted", 0) + tally.get("duplicate", 0) - duplicate
            tally["duplicate"] = duplicate


def _write_quarantine(warehouse: Warehouse, changed: list[Staged]) -> None:
    rows = warehouse.read(tables.QUARANTINE)
    for source in changed:
        replaced = (F.col("source") == source.name) & F.col("file").isin(_names(source))
        rows = rows.where(~replaced)
        if source.bad_rows is not None:
            bad = source.bad_rows.withColumn("source", F.lit(source.name))
            rows = rows.union(conform(bad, tables.QUARANTINE))
    warehouse.write(tables.QUARANTINE, rows.repartition(1), replacing="true")


def _write_deliveries(warehouse: Warehouse) -> None:
    def row(source: str, delivery: Delivery, original: Delivery | None) -> dict[str, object]:
        rows, amounts = delivery.rows, delivery.amounts
        if delivery.copy_of and original:
            rows = {"duplicate": sum(original.rows.values())}
            amounts = {"duplicate": sum(original.amounts.values(), Decimal(0))}
        return {
            "source": source,
            "file": delivery.name,
            "rows": sum(rows.values()),
            "amount": sum(amounts.values(), Decimal(0)),
            **{outcome: rows.get(outcome, 0) for outcome in tables.OUTCOMES},
            **{f"{o}_amount": amounts.get(o, Decimal(0)) for o in tables.OUTCOMES},
        }

    rows = []
    for source, state in warehouse.ledger.sources.items():
        originals = {d.digest: d for d in state.deliveries.values() if not d.copy_of}
        rows += [row(source, d, originals.get(d.digest)) for d in state.deliveries.values()]
    frame = local_frame(warehouse.spark, rows, tables.DELIVERIES.ddl())
    warehouse.write(tables.DELIVERIES, frame.coalesce(1), replacing="true")
