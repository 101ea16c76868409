"""The last commit of a night."""

from datetime import UTC, date, datetime

from spendgraph import __version__, tables
from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.declare import Amendment, Job
from spendgraph.core.frames import arrow_table
from spendgraph.runtime import audit
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import among


def publish(runner: Runner, nights: list[date], command: str) -> None:
    """Name each table's version for these nights, as a new revision. A run seals its records."""
    warehouse, ledger = runner.warehouse, runner.ledger
    if not nights:
        warehouse.save()
        return
    with runner.logged("publish", nights):
        for job in runner.plan.jobs:
            if job.amendment:
                _amend(runner, job, job.amendment, nights[-1])
        if command in ("run", "reissue"):
            # Before the commit: a crash between the two must not let a record be redone.
            ledger.last_run = max(ledger.last_run, nights[-1])
            for table, as_of in _contents(runner, nights[-1], sealed_only=False).items():
                if (
                    tables.ALL[table].record
                    and tables.ALL[table].cadence
                    and nights[-1] == ledger.last_run
                ):
                    ledger.sealed[table] = max(as_of, ledger.sealed.get(table, as_of))
            warehouse.save()
        contents = {night: _contents(runner, night, sealed_only=True) for night in nights}
        versions = {
            table: ledger.versions[table] for tonight in contents.values() for table in tonight
        }
        if (
            set(nights) <= ledger.published
            and versions.items() <= ledger.published_versions.items()
            and ledger.published_tick == ledger.tick
        ):
            return
        ledger.revisions |= {night: ledger.revisions.get(night, 0) + 1 for night in nights}
        rows = [
            (night, table, versions[table], as_of, ledger.revisions[night])
            for night in nights
            for table, as_of in contents[night].items()
        ]
        decided = (datetime.now(UTC), command, __version__, audit.code_digest())
        decided_by = (*decided, audit.settings_without_secrets(warehouse.settings), ledger.tick)
        revisions = [
            (night, ledger.revisions[night], *decided_by, {t: versions[t] for t in contents[night]})
            for night in nights
        ]
        # If a kill leaves this revision unpublished, its number is not used again.
        warehouse.save()
        warehouse.write(
            tables.REVISIONS, arrow_table(revisions, tables.REVISIONS.ddl()), replacing=None
        )
        warehouse.write(
            tables.PUBLISHED,
            arrow_table(rows, tables.PUBLISHED.ddl()),
            replacing=among("as_of", nights),
        )
        ledger.published.update(nights)
        ledger.published_versions |= versions
        ledger.published_tick = ledger.tick
        warehouse.save()


def _contents(runner: Runner, night: date, *, sealed_only: bool) -> dict[str, date]:
    """The tables of a night, each with its as_of."""
    ledger, plan = runner.ledger, runner.plan
    unlisted = {tables.RUNS, tables.REVISIONS, tables.WITHHELD_RECOMMENDATIONS, *plan.absent}
    contents = {
        name: night
        for name in ledger.versions
        if not tables.ALL[name].cadence and tables.ALL[name] not in unlisted
    }
    for job in plan.jobs:
        due = job.cadence.as_of(night)
        # Where a job failed, the last good result is published under its own date.
        built = [
            d
            for d in ledger.builds.get(job.name, {})
            if d == due or ((job.may_fail or job.final) and d < due)
        ]
        for table in job.writes:
            unsealed = (
                table.record and not table.final and due > ledger.sealed.get(table.name, LONG_AGO)
            )
            is_listed = table.name in ledger.versions and not table.copy
            if built and is_listed and not (unsealed and sealed_only):
                contents[table.name] = max(*built, contents.get(table.name, LONG_AGO))
    return contents


def _amend(runner: Runner, job: Job, amendment: Amendment, night: date) -> None:
    """Apply a job's amendment to its newest rows and their shadow, if its source has changed."""
    warehouse, ledger, table = runner.warehouse, runner.ledger, job.writes[0]
    as_of = _contents(runner, night, sealed_only=True).get(table.name)
    changed = ledger.changed.get(amendment.source.name, {}).get(LONG_AGO, 0)
    if not as_of or changed <= ledger.changed[table.name][as_of]:
        return
    source, tonight = warehouse.read(amendment.source), among("as_of", [as_of])
    listed, aside = (warehouse.read(own).where(tonight) for own in (table, amendment.aside))
    rows = listed.unionByName(aside.join(listed, table.key[0], how="anti")).localCheckpoint()
    kept, set_aside = amendment.function(rows, source)
    scores = tables.SHADOW_SCORES
    has_shadow = any(other.shadow and other.model is job.model for other in runner.plan.jobs)
    with warehouse.transaction([table, amendment.aside, scores]):
        if has_shadow and scores.name in ledger.versions:
            own = f"{tonight} AND {job.own_rows(scores)}"
            shadow, _ = amendment.function(warehouse.read(scores).where(own), source)
            warehouse.write(scores, shadow, replacing=own)
        warehouse.write(table, kept, replacing=tonight)
        if amendment.aside.name in ledger.versions or not set_aside.isEmpty():
            warehouse.write(amendment.aside, set_aside, replacing="true")
        ledger.touch(table.name, [as_of])
