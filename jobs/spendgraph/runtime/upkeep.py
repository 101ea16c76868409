"""Retention, compaction and vacuum."""

from datetime import date

from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.cadence import DAY, Cadence, month_end
from spendgraph.core.frames import no_rows
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import among

_APPENDED = (
    tables.RUNS,
    tables.REVISIONS,
    tables.DELIVERY_LOG,
    tables.QUARANTINE,
    tables.CAMPAIGN_VERSIONS,
    tables.MODELS,
)


def upkeep(runner: Runner, night: date, *, now: bool) -> None:
    """Runs once a week, after publication, or `now`."""
    warehouse, ledger = runner.warehouse, runner.ledger
    settings = warehouse.settings.upkeep
    if ledger.upkept is None and not now:  # a new warehouse has nothing to tidy
        ledger.upkept = night
        warehouse.save()
    if not now and ledger.upkept and night < ledger.upkept + 7 * DAY:
        return
    with runner.logged("upkeep", [night]):
        # A table that has moved on since it was published must keep that version's files.
        published = ledger.published_versions
        settled = [
            name
            for name, version in ledger.versions.items()
            if published.get(name, version) == version
            or not warehouse.changed_since(name, published[name])
        ]
        if settings.keep_days:
            _expire_scores(runner, min(night, ledger.last_run) - settings.keep_days * DAY)
        for table in _APPENDED:
            if ledger.versions.get(table.name):  # each append has left a small file
                warehouse.delta(table.name).optimize().executeCompaction()
        _compact_purchases(runner, night)
        warehouse.vacuum(settled, settings.vacuum_days)
        for name in settled:  # so that the next night names a version whose files all stay
            warehouse.note_version(tables.ALL[name])
        ledger.upkept = night
        warehouse.save()


def _compact_purchases(runner: Runner, night: date) -> None:
    """Months that are over, and were appended to day by day, are written again in one piece."""
    warehouse, appends = runner.warehouse, runner.ledger.appends
    if months := [m for m, writes in appends.items() if writes >= 7 and m < night.replace(day=1)]:
        rows = warehouse.read(tables.PURCHASES).where(among("month", months))
        # With each merchant's rows together, jobs read twice as fast.
        ordered = rows.repartition("month", "merchant_id").sortWithinPartitions(
            "month", F.hash("merchant_id")
        )
        warehouse.write(tables.PURCHASES, ordered, replacing=among("month", months))
        runner.ledger.appends = {month: n for month, n in appends.items() if month not in months}
        warehouse.save()


def _expire_scores(runner: Runner, last: date) -> None:
    """Delete per-customer scores and identities up to `last`, but never a job's newest result."""
    warehouse, ledger = runner.warehouse, runner.ledger
    for job in runner.plan.jobs:
        builds = ledger.builds.get(job.name, {})
        expired = [as_of for as_of in sorted(builds)[:-1] if as_of <= last]
        scores = [t for t in job.writes if "customer_id" in t.columns and not t.record]
        if tables.MERCHANT_IDENTITIES in job.writes:  # weekly and monthly tables need their own
            scores = [tables.MERCHANT_IDENTITIES]
            expired = [d for d in expired if d not in (month_end(d), Cadence.WEEKLY.as_of(d))]
        if expired and scores:
            for table in scores:
                old = f"{among('as_of', expired)} AND {job.own_rows(table)}"
                warehouse.write(table, no_rows(warehouse.spark, table), replacing=old)
            for as_of in expired:
                del builds[as_of]
            warehouse.save()
