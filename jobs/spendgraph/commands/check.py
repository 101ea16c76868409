"""Checking a configuration without writing anything."""

from collections import Counter
from datetime import date

from spendgraph import pipeline, tables
from spendgraph.errors import UserError
from spendgraph.runtime import intake, jars, secret
from spendgraph.runtime.plan import Plan
from spendgraph.runtime.staging import Staged
from spendgraph.runtime.warehouse import open_warehouse
from spendgraph.settings import Settings


def check(settings: Settings) -> None:
    warehouse = open_warehouse(settings)
    master = warehouse.spark.sparkContext.master
    print(f"Spark {warehouse.spark.version} runs on {master}, with {jars.java()} and its jars.")
    print(f"Warehouse: {settings.warehouse}\nBusiness days are cut in {settings.timezone}.")
    secret.erasures(settings, warehouse.ledger)
    if "campaigns" in warehouse.ledger.sources:  # read the sheet again, to name its faults again
        warehouse.ledger.sources["campaigns"].deliveries.clear()
    staged = intake.stage_all(warehouse, date.today(), date.today())
    for source in staged:
        _describe(source)
    plan = Plan(pipeline.jobs(settings), settings, warehouse.ledger)
    print(f"Jobs: {', '.join(job.name for job in plan.jobs)}")
    for job, reason in plan.skipped.items():
        print(f"{job.name} is skipped. {reason}")
    if any(source.problems for source in staged if source.name == "campaigns"):
        raise UserError("Mend the campaigns named above. Until then, a run leaves them out.")
    print("All is in order.")


def _describe(source: Staged) -> None:
    rows = sum((Counter(delivery.rows) for delivery in source.arrived), Counter())
    counts = ", ".join(
        f"{rows[outcome]:,} {outcome}" for outcome in tables.OUTCOMES if rows[outcome]
    )
    print(
        f"{source.name}: {len(source.arrived)} of {len(source.state.deliveries)} are new. {counts}"
    )
    for layout in list(source.layouts.values())[:1]:
        headers = {
            column: " ".join(layout.headers[at].split()) for column, at in layout.positions.items()
        }
        print(
            "  columns:", ", ".join(c if c == h else f"{c} from {h!r}" for c, h in headers.items())
        )
    if days := [day for delivery in source.arrived for day in delivery.days]:
        order = {True: ", day first", False: ", month first"}.get(source.state.day_first, "")  # type: ignore[arg-type]
        print(f"  dates: {min(days)} to {max(days)}{order}")
    if net := sum(delivery.amounts.get("accepted", 0) for delivery in source.arrived):
        print(
            f"  net amount: {net:.2f}"
            + ", read with a decimal comma" * bool(source.state.decimal_comma)
        )
    for problem in source.problems:
        print(f"  {problem}")
