"""The two ways to write a warehouse: a run, and a backfill."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date

from spendgraph import tables
from spendgraph.cadence import DAY, days_between
from spendgraph.declare import Job
from spendgraph.errors import UserError
from spendgraph.ingest.volume import shortfall
from spendgraph.runtime import intake, upkeep
from spendgraph.runtime.ledger import fingerprint
from spendgraph.runtime.publish import publish
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)

STEPS = ("ingest", "publish", "upkeep")
"""What `run` can be asked for besides the declared jobs."""


@contextmanager
def writing(warehouse: Warehouse, jobs: list[Job]) -> Iterator[Runner]:
    """Hold the lease, and append to `runs` at the end."""
    with warehouse.writing():
        runner = Runner(warehouse, jobs)
        try:
            yield runner
        except Exception:
            if warehouse.ledger.versions:  # a first run that was refused leaves nothing behind
                with suppress(Exception):  # the first error is the one to show
                    runner.write_log()
            raise
        runner.write_log()
        warehouse.ledger.stale = runner.plan.stale_dates()
        warehouse.save()


def run(
    warehouse: Warehouse,
    jobs: list[Job],
    night: date,
    names: list[str],
    *,
    accept_feed: bool = False,
    reissue: bool = False,
) -> None:
    """Bring the named jobs up to `night`; with no names, bring up everything and publish it."""
    with writing(warehouse, jobs) as runner:
        plan, ledger = runner.plan, runner.ledger
        whole = not names or "publish" in names
        named = plan.named([name for name in names if name not in STEPS])
        if reissue and night != ledger.last_run:
            raise UserError(f"--reissue redoes only the newest published night, not {night}.")
        _ingest(runner, night, night, accept_feed)
        if whole or named:
            _check_feed(runner, [night], accept_feed)
        chosen = jobs if whole else named
        _report_skipped(runner, chosen, night)
        if reissue:
            _unseal_offers(runner, night)
        wanted = {job: {job.cadence.as_of(night)} for job in chosen if job in plan.jobs}
        _build_for(runner, wanted, night, named)
        if whole:
            publish(runner, [night], seal=True)
        if whole or "upkeep" in names:
            upkeep.upkeep(runner, night, now="upkeep" in names)


def prepare(runner: Runner, job: Job, night: date) -> None:
    """Ingest, and build whatever the job reads that is missing."""
    _ingest(runner, night, night, accept_feed=False)
    needed = runner.plan.inputs({job: {job.cadence.as_of(night)}}, models=True)
    for other in runner.plan.jobs[: runner.plan.jobs.index(job)]:
        runner.build(
            other,
            [d for d in sorted(needed[other]) if runner.plan.missing(other, d)],
            tolerant=True,
        )


def _build_for(runner: Runner, wanted: dict[Job, set[date]], night: date, named: list[Job]) -> None:
    """Build what is missing. Tonight's tables, and what they learn from, also follow new rows."""
    plan = runner.plan
    for job in [job for job in wanted if job.record]:
        if not plan.may_record(job, as_of := job.cadence.as_of(night), night):
            del wanted[job]
            if as_of == night:
                advice = " --reissue redoes the newest night." * (tables.OFFERS in job.writes)
                message = f"Records are written once, and never for a past night.{advice}"
                log.info("%s %s is left as it is. %s", job.name, as_of, message)
                runner.note(job.name, as_of, "skipped", message)
    current = {job: dates for job, dates in wanted.items() if night in dates or job in named}
    needed, fresh = plan.inputs(wanted, models=True), plan.inputs(current, models=False)
    for job in plan.jobs:
        newest = job.cadence.as_of(night)
        due = [
            as_of
            for as_of in sorted(needed[job])
            if plan.missing(job, as_of)
            or (as_of in fresh[job] and plan.stale(job, as_of, undated=as_of == newest))
        ]
        runner.build(job, due, tolerant=job not in named)


def backfill(
    warehouse: Warehouse,
    jobs: list[Job],
    first: date,
    last: date,
    names: list[str],
    *,
    accept_feed: bool = False,
) -> None:
    """Rebuild these dates and what depends on them. Run again after a failure, it resumes."""
    with writing(warehouse, jobs) as runner:
        plan, ledger = runner.plan, runner.ledger
        named, nights = plan.named(names), days_between(first, last)
        _ingest(runner, first, last, accept_feed)
        _check_feed(runner, [n for n in nights if n not in ledger.published], accept_feed)
        _report_skipped(runner, named or jobs, last)
        request = fingerprint(first, last, names)
        if ledger.backfill and ledger.backfill[0] == request:
            log.info("Resuming this backfill where it stopped.")
        else:
            ledger.backfill = request, ledger.tick
            warehouse.save()
        for job, dates in plan.backfill(named or plan.jobs, first, last, ledger.backfill[1]):
            runner.build(job, dates, tolerant=False)
        ledger.backfill = None
        restated = {night for night in ledger.published if night >= first}
        publish(runner, sorted(restated if named else {*restated, *nights}), seal=False)


def _ingest(runner: Runner, first: date, last: date, accept_feed: bool) -> None:
    with runner.logged("ingest", [last]) as runs:
        counts = intake.ingest(runner.warehouse, first, last, accept_feed)
        if counts.total():
            outcomes = {outcome: counts[outcome] for outcome in tables.OUTCOMES}
            runs[last] |= {
                "rows": counts["accepted"],
                "row_counts": {"read": counts.total()} | outcomes,
            }


def _check_feed(runner: Runner, nights: list[date], accept_feed: bool) -> None:
    ledger, daily = runner.ledger, runner.ledger.purchases_by_day()
    for night in nights:
        if night < min(daily, default=date.max):
            begins = f"they begin on {min(daily)}" if daily else "no row has been accepted"
            raise UserError(f"There are no transactions up to {night}: {begins}.")
        expected = shortfall(daily, night, runner.warehouse.settings.feed)
        if expected and night not in ledger.accepted_feeds:
            figures = (
                f"{night} has {daily[night]:,} transactions, where about {expected:,} are usual."
            )
            with runner.logged("feed_check", [night]):
                if not accept_feed:
                    raise UserError(
                        f"{figures} Nothing was published.\nWhen the feed arrives, run it again: "
                        f"spendgraph run --date {night}. If the day was quiet, add --accept-feed."
                    )
                log.warning("%s Passed by --accept-feed.", figures)
                ledger.accepted_feeds.add(night)
                runner.warehouse.save()
        elif night > max(daily) + 3 * DAY:
            log.warning("The last transaction is dated %s, well before %s.", max(daily), night)
    ledger.failures.pop("feed_check", None)


def _report_skipped(runner: Runner, jobs: list[Job], night: date) -> None:
    for job in jobs:
        if reason := runner.plan.skipped.get(job):
            log.info("%s is skipped. %s", job.name, reason)
            runner.note(job.name, job.cadence.as_of(night), "skipped", reason)


def _unseal_offers(runner: Runner, night: date) -> None:
    if job := runner.plan.producers.get(tables.OFFERS):
        runner.ledger.sealed |= {table.name: night - DAY for table in job.writes}
        runner.ledger.builds.get(job.name, {}).pop(night, None)
