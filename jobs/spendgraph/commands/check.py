"""Checking a configuration without writing anything."""

from collections import Counter
from datetime import date

from pyspark.sql import DataFrame

from spendgraph import pipeline, tables
from spendgraph.commands.terms import review
from spendgraph.core.cadence import DAY, LONG_AGO, days_between
from spendgraph.core.errors import UserError
from spendgraph.ingest import validate
from spendgraph.ingest.accounts import Staged
from spendgraph.ingest.commit import as_it_stands
from spendgraph.ingest.layout import UNKNOWN
from spendgraph.ingest.stage import Ready, stage_all
from spendgraph.ingest.summary import median_amount
from spendgraph.runtime import jars
from spendgraph.runtime.ledger import by_outcome
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import open_warehouse
from spendgraph.settings import Settings


def check(settings: Settings, night: date | None) -> None:
    warehouse = open_warehouse(settings)
    ledger, master = warehouse.ledger, warehouse.spark.sparkContext.master
    print(f"Spark {warehouse.spark.version} runs on {master}, with {jars.java()} and its jars.")
    print(f"Warehouse: {settings.warehouse}\nBusiness days are cut in {settings.timezone}.")
    if "campaigns" in ledger.sources:  # read the sheet again, to name its faults again
        ledger.sources["campaigns"].deliveries.clear()
    ready = stage_all(warehouse, night or date.today(), night or date.today())
    for source in ready.values():
        _describe(source.staged)
    stops = [stop for source in ready.values() for stop in source.staged.stops]
    daily = ready["transactions"].staged.state.rows_by_day()
    if last := max((day for day in daily if day <= date.today()), default=None):
        for day in sorted(
            {*days_between(last - 90 * DAY, last), *ledger.short_days} - ledger.accepted_feeds
        ):
            if short := validate.short_day(daily, day, settings.feed):
                print(short)
    if night and night not in ledger.accepted_feeds:
        stops += filter(
            None,
            [
                validate.long_silence(daily, night)
                or validate.short_day(daily, night, settings.feed)
            ],
        )

    runner = Runner(warehouse, pipeline.jobs(settings))
    plan = runner.plan
    faults: list[str] = []
    if (sheet := ready.get("campaigns")) and sheet.rows is not None:
        campaigns = as_it_stands(warehouse, tables.CAMPAIGNS, sheet.rows)
        tonight = max(night or last or date.today(), ledger.last_run + DAY)
        _, notes, faults = review(
            warehouse, tonight, campaigns, *_merchants(runner, ready, tonight)
        )
        for line in (*notes, *faults):
            print(line)
        faults += sheet.staged.problems

    print(f"Jobs: {', '.join(job.name for job in plan.jobs)}")
    for job, reason in plan.skipped.items():
        print(f"{job.name} is skipped. {reason}")
    for stop in stops[1:]:
        print(f"A run would also stop here: {stop}")
    if stops:
        raise UserError(stops[0])
    if faults:
        raise UserError(f"{faults[0]}\nMend the campaigns named above. The others can run.")
    print("All is in order.")


def _merchants(
    runner: Runner, ready: dict[str, Ready], night: date
) -> tuple[DataFrame, DataFrame, DataFrame]:
    """purchases, merchants and merchant_identities, as that night's run would leave them."""
    warehouse, job = runner.warehouse, runner.plan.producers[tables.MERCHANT_IDENTITIES]
    inputs, staged = runner.inputs(job.reads, [night], tag=False), ready["transactions"]
    inputs["purchases"] = staged.after(warehouse)
    progress, new = runner.plan.progress(job, night), {day for _, day in staged.staged.added}
    for days in (progress.days, progress.changed):
        days[tables.PURCHASES.name] |= new
    for name, read in job.reads.items():
        if (source := ready.get(read.table.name)) and source.rows is not None:
            inputs[name] = as_it_stands(warehouse, read.table, source.rows)
            progress.changed[read.table.name].add(LONG_AGO)
    return inputs["purchases"], inputs["merchants"], job.function(**inputs, dates={night: progress})


def _describe(source: Staged) -> None:
    arrived, state = [arrival.delivery for arrival in source.arrivals], source.state
    rows = by_outcome(source.counts)
    counts = ", ".join(
        f"{rows[outcome]:,} {outcome}" for outcome in tables.OUTCOMES if rows[outcome]
    )
    print(f"{source.name}: {len(arrived)} of {len(state.deliveries)} are new or changed. {counts}")
    for layout in [summary.layout for summary in source.summaries[:1]]:
        headers = {
            c: " ".join(layout.headers[at].split())
            for c, at in layout.positions.items()
            if not c.startswith(UNKNOWN)
        }
        headers |= dict.fromkeys(layout.constants, "the folder")
        print(
            "  columns:", ", ".join(c if c == h else f"{c} from {h!r}" for c, h in headers.items())
        )
        if layout.unused:
            print("  not used:", ", ".join(layout.unused))
    if days := [day for _, day in source.added]:
        order = {True: ", day first", False: ", month first", None: ""}[state.day_first]
        print(f"  dates: {min(days)} to {max(days)}{order}")
        if ahead := sorted({file for file, day in source.added if day > date.today() + DAY}):
            print(f"  Some rows are dated in the future, perhaps by mistake: see {ahead[0]}.")
    if source.name == "transactions" and arrived:
        sums = sum((summary.counts for summary in source.summaries), Counter())
        net = sum(delivery.amounts.get("accepted", 0) for delivery in arrived)
        print(
            f"  net amount: {net:.2f}" + ", read with a decimal comma" * bool(state.decimal_comma)
        )
        print(
            f"  median purchase: {median_amount(source.summaries) or 0:,.2f}; refunds:"
            f" {sums['refunds'] / max(sums['refunds'] + sums['sales'], 1):.1%} of the rows"
        )
    for problem in source.problems:
        print(f"  {problem}")
