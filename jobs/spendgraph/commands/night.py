"""The two ways to write a warehouse: a run, and a backfill."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import date

from spendgraph import tables
from spendgraph.commands.terms import record_versions
from spendgraph.commands.upgrade import upgrade
from spendgraph.core.cadence import DAY, days_between
from spendgraph.core.declare import Job
from spendgraph.core.errors import UserError
from spendgraph.ingest import validate
from spendgraph.ingest.commit import commit
from spendgraph.ingest.stage import stage_all
from spendgraph.ingest.withdraw import stage_withdrawal
from spendgraph.runtime import upkeep
from spendgraph.runtime.ledger import by_outcome, fingerprint
from spendgraph.runtime.plan import Dates, Plan
from spendgraph.runtime.publish import publish
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)

STEPS = ("ingest", "publish", "upkeep")
"""What `run` can be asked for besides the declared jobs."""
_REISSUED = [table for table in tables.ALL.values() if table is not tables.RUNS]


@contextmanager
def writing(warehouse: Warehouse, jobs: list[Job]) -> Iterator[Runner]:
    """Hold the lease, and append to `runs` at the end."""
    with warehouse.writing():
        upgrade(warehouse)
        runner = Runner(warehouse, jobs)
        runner.store.check_files()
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
        whole = not names or "publish" in names or reissue
        named = plan.named([name for name in names if name not in STEPS])
        named += [t for job in named for t in plan.trainers_of(job) if t.cadence is job.cadence]
        if reissue and night != ledger.last_run:
            raise UserError(f"--reissue redoes only the newest published night, not {night}.")
        _ingest(runner, night, night, [night] if whole or named else [], accept_feed)
        chosen = jobs if whole else named
        _report_skipped(runner, chosen, night)
        wanted = {job: {job.cadence.as_of(night)} for job in chosen if job in plan.jobs}
        # A reissue that doesn't finish must leave the offers that were published.
        with warehouse.transaction(_REISSUED) if reissue else nullcontext():
            if reissue:
                _unseal_offers(runner, night)
            keeps_books = whole or _needs_books(plan, wanted)
            wanted = _without_records_that_stand(runner, wanted, night)
            # Identities come first, since a campaign's brand and its rewards depend on them.
            identity = plan.producers[tables.MERCHANT_IDENTITIES]
            if keeps_books and tables.REWARD_ENTRIES in plan.producers:
                wanted[identity] = {*wanted.get(identity, ()), *plan.posting_days(night)}
            _build_for(runner, [identity], wanted, night, named)
            knows_brands = night in plan.inputs(wanted, models=False)[identity]
            if knows_brands and (night > ledger.last_run or reissue):
                record_versions(warehouse, night)
            if keeps_books:
                ledger.first_night = ledger.first_night or night
                for job, as_of in plan.postings(night):
                    runner.build(job, [as_of], tolerant=False)
            _build_for(runner, plan.jobs, wanted, night, named)
            if whole:
                publish(runner, [night], "reissue" if reissue else "run")
        if whole or "upkeep" in names:
            upkeep.upkeep(runner, night, now="upkeep" in names)


def prepare(runner: Runner, job: Job, night: date) -> None:
    """Ingest, and build whatever the job reads that is missing."""
    _ingest(runner, night, night, [], accept_feed=False)
    needed = runner.plan.inputs({job: {job.cadence.as_of(night)}}, models=True)
    for other in runner.plan.jobs[: runner.plan.jobs.index(job)]:
        missing = [as_of for as_of in sorted(needed[other]) if runner.plan.missing(other, as_of)]
        runner.build(other, missing, tolerant=True)


def _needs_books(plan: Plan, wanted: Dates) -> bool:
    """Whether any of these jobs is or reads the books."""
    needed = [job for job, dates in plan.inputs(wanted, models=False).items() if dates]
    return any(job.final or any(read.table.final for read in job.reads.values()) for job in needed)


def _without_records_that_stand(runner: Runner, wanted: Dates, night: date) -> Dates:
    """Nor the books, which have their own order."""
    wanted = {job: dates for job, dates in wanted.items() if not job.final}
    for job in [job for job in wanted if job.record]:
        if not runner.plan.may_record(job, as_of := job.cadence.as_of(night), night):
            del wanted[job]
            if as_of == night:
                advice = " --reissue redoes the newest night." * (tables.OFFERS in job.writes)
                message = f"Records are written once, and never for a past night.{advice}"
                log.info("%s %s is left as it is. %s", job.name, as_of, message)
                runner.note(job.name, as_of, "skipped", message)
    return wanted


def _build_for(
    runner: Runner, jobs: list[Job], wanted: Dates, night: date, named: list[Job]
) -> None:
    """Build what is missing. Tonight's tables, and what they learn from, also follow new rows."""
    plan = runner.plan
    current = {job: dates for job, dates in wanted.items() if night in dates or job in named}
    needed, fresh = plan.inputs(wanted, models=True), plan.inputs(current, models=False)
    for job in jobs:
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
        _ingest(runner, first, last, [n for n in nights if n not in ledger.published], accept_feed)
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
        rebuilt = {
            night
            for night in ledger.published | set(() if named else nights)
            if night >= first and plan.is_whole(night)
        }
        publish(runner, sorted(rebuilt), "backfill")


def withdraw(warehouse: Warehouse, jobs: list[Job], file: str, every_version: bool) -> None:
    with writing(warehouse, jobs) as runner:
        ready = stage_withdrawal(warehouse, file, every_version)
        with runner.logged("withdraw", [max(runner.ledger.published, default=date.today())]):
            commit(warehouse, [ready])
            log.info("Withdrew %s, and removed its rows.", file)


def _ingest(runner: Runner, first: date, last: date, nights: list[date], accept_feed: bool) -> None:
    """Bring in what is new, if it looks right and these nights' transactions have come."""
    warehouse, ledger = runner.warehouse, runner.ledger
    with runner.logged("ingest", [last]) as runs:
        ready = stage_all(warehouse, first, last)
        staged = [source.staged for source in ready.values()]
        daily, feed = staged[0].state.rows_by_day(), warehouse.settings.feed
        for stop in (stop for source in staged for stop in source.stops):
            _stop_or_pass(stop, accept_feed)
        _check_days(runner, daily, nights, accept_feed)
        for problem in (problem for source in staged for problem in source.problems):
            log.warning("%s Left out: see the quarantine table.", problem)
        commit(warehouse, list(ready.values()))
        # Nights that nobody ran are checked too, so that a hole in the history is seen.
        skipped = (
            days_between(ledger.last_run + DAY, last - DAY) if nights and ledger.published else []
        )
        unfilled = {*ledger.short_days, *skipped[-366:]} - ledger.accepted_feeds
        shorts = {day: validate.short_day(daily, day, feed) for day in sorted(unfilled)}
        ledger.short_days = {day: figures for day, figures in shorts.items() if figures}
        if staged[0].counts:
            counts = by_outcome(staged[0].counts)
            runs[last] |= {
                "rows": counts["accepted"],
                "row_counts": {"read": sum(counts.values())} | counts,
            }
    ledger.failures.pop("feed_check", None)


def _check_days(
    runner: Runner, daily: Counter[date], nights: list[date], accept_feed: bool
) -> None:
    ledger = runner.ledger
    for night in sorted(set(nights) - ledger.accepted_feeds):
        stop = validate.long_silence(daily, night)
        if not stop and (
            figures := validate.short_day(daily, night, runner.warehouse.settings.feed)
        ):
            ledger.short_days[night] = figures
            runner.warehouse.save()
            stop = f"{figures}\nWhen the feed arrives, run it again: spendgraph run --date {night}."
        if stop:
            _stop_or_pass(stop, accept_feed)
            ledger.accepted_feeds.add(night)


def _stop_or_pass(stop: str, accept_feed: bool) -> None:
    if not accept_feed:
        raise UserError(
            f"{stop} Nothing was changed. If all is as it should be, add --accept-feed."
        )
    log.warning("%s Passed by --accept-feed.", stop.partition("\n")[0])


def _report_skipped(runner: Runner, jobs: list[Job], night: date) -> None:
    for job in jobs:
        if reason := runner.plan.skipped.get(job):
            log.info("%s is skipped. %s", job.name, reason)
            runner.note(job.name, job.cadence.as_of(night), "skipped", reason)


def _unseal_offers(runner: Runner, night: date) -> None:
    if job := runner.plan.producers.get(tables.OFFERS):
        runner.ledger.sealed |= {table.name: night - DAY for table in job.writes}
        runner.ledger.builds.get(job.name, {}).pop(night, None)
