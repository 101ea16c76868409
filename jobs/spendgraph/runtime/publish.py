"""The last commit of a night."""

from datetime import date

from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.cadence import LONG_AGO
from spendgraph.customers.consent import consenting
from spendgraph.frames import arrow_table
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import among


def publish(runner: Runner, nights: list[date], *, seal: bool) -> None:
    """Name each table's version for these nights. With `seal`, their records become final."""
    warehouse, ledger = runner.warehouse, runner.ledger
    if not nights:
        warehouse.save()
        return
    with runner.logged("publish", nights):
        _honour_withdrawals(runner, nights[-1])
        if seal:  # before the commit: a crash between the two must not let a record be redone
            ledger.last_run = max(ledger.last_run, nights[-1])
            for table, as_of in _contents(runner, nights[-1], sealed_only=False).items():
                if tables.ALL[table].record and nights[-1] == ledger.last_run:
                    ledger.sealed[table] = max(as_of, ledger.sealed.get(table, as_of))
            warehouse.save()
        rows = [
            (night, table, ledger.versions[table], as_of)
            for night in nights
            for table, as_of in _contents(runner, night, sealed_only=True).items()
        ]
        frame = arrow_table(rows, tables.PUBLISHED.ddl())
        warehouse.write(tables.PUBLISHED, frame, replacing=among("as_of", nights))
        ledger.published.update(nights)
        warehouse.save()


def _contents(runner: Runner, night: date, *, sealed_only: bool) -> dict[str, date]:
    """The tables of a night, each with its as_of."""
    ledger, plan = runner.ledger, runner.plan
    unlisted = {tables.RUNS, *plan.absent}
    contents = {
        name: night
        for name in ledger.versions
        if not tables.ALL[name].cadence and tables.ALL[name] not in unlisted
    }
    for job in plan.jobs:
        due = job.cadence.as_of(night)
        # Where training failed, the last good result is published under its own date.
        built = [d for d in ledger.builds.get(job.name, {}) if d == due or (job.model and d < due)]
        for table in job.writes:
            unsealed = table.record and due > ledger.sealed.get(table.name, LONG_AGO)
            if built and not (unsealed and sealed_only):
                contents[table.name] = max(*built, contents.get(table.name, LONG_AGO))
    return contents


def _honour_withdrawals(runner: Runner, night: date) -> None:
    """Recommendations are weekly, but withdrawn consent ends them tonight."""
    warehouse, ledger, table = runner.warehouse, runner.ledger, tables.RECOMMENDATIONS
    as_of = _contents(runner, night, sealed_only=True).get(table.name)
    changed = ledger.changed.get(tables.CUSTOMERS.name, {}).get(LONG_AGO, 0)
    if as_of and changed > ledger.changed[table.name][as_of]:
        rows = warehouse.read(table).where(F.col("as_of") == as_of)
        customers = runner.inputs({"all": tables.CUSTOMERS.now()}, [night], tag=False)["all"]
        kept = consenting(rows, customers, warehouse.settings.marketing)
        warehouse.write(table, kept, replacing=among("as_of", [as_of]))
        ledger.touch(table.name, [as_of])
