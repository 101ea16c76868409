"""The commands that write the warehouse."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from importlib import import_module
from pathlib import Path
from zoneinfo import ZoneInfo

from spendgraph.commands import erasure
from spendgraph.commands import night as nights
from spendgraph.core.cadence import describe_dates
from spendgraph.core.declare import Job
from spendgraph.core.errors import UserError
from spendgraph.ingest.layout import header_key
from spendgraph.runtime.plan import Plan
from spendgraph.runtime.warehouse import Warehouse, open_warehouse
from spendgraph.settings import Settings


def _open(settings: Settings) -> tuple[Warehouse, list[Job]]:
    """The jobs' libraries take as long to import as Java takes to start, so both happen at once."""
    with ThreadPoolExecutor(1) as pool:
        pipeline = pool.submit(import_module, "spendgraph.pipeline")
        return open_warehouse(settings), pipeline.result().jobs(settings)


def _refuse_future(day: date, settings: Settings) -> None:
    """A mistyped year would otherwise seal every night's offers until then."""
    if day > (today := datetime.now(ZoneInfo(settings.timezone)).date()):
        raise UserError(f"{day} hasn't come yet: today is {today} in {settings.timezone}.")


def run(
    settings: Settings,
    night: date,
    names: list[str],
    accept_feed: bool = False,
    reissue: bool = False,
) -> None:
    _refuse_future(night, settings)
    nights.run(*_open(settings), night, names, accept_feed=accept_feed, reissue=reissue)
    if not names or "publish" in names:
        print(f"Published {night} in {settings.warehouse}")


def backfill(
    settings: Settings, first: date, last: date, names: list[str], accept_feed: bool, dry_run: bool
) -> None:
    _refuse_future(last, settings)
    if first > last:
        raise UserError(f"--from {first} is after --to {last}.")
    warehouse, jobs = _open(settings)
    if not dry_run:
        nights.backfill(warehouse, jobs, first, last, names, accept_feed=accept_feed)
        print(f"Backfilled {first} to {last} in {settings.warehouse}")
        return
    plan = Plan(jobs, settings, warehouse.ledger)
    for job, dates in plan.backfill(plan.named(names) or plan.jobs, first, last, plan.ledger.tick):
        if dates:
            print(f"{job.name}: {describe_dates(dates)}")
            for table in job.writes:  # only in memory, so that its dependants show too
                plan.ledger.touch(table.name, dates)
    print("Nothing was changed. Files that are not ingested yet may add dates.")


def withdraw(settings: Settings, file: str, every_version: bool) -> None:
    nights.withdraw(*_open(settings), file, every_version)
    print("The next run publishes the change. For the dates to backfill, see: spendgraph status")


def _listed_ids(file: Path) -> list[str]:
    """One on each line, below any customer_id header."""
    try:
        content = file.read_bytes()
        lines = content.decode(json.detect_encoding(content)).splitlines()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise UserError(f"Can't read {file}: {cause}.") from None
    ids = []
    header = next((n for n, line in enumerate(lines, 1) if header_key(line) == "customerid"), 0)
    for number, line in enumerate(lines[header:], header + 1):
        cells = [
            cell.strip() for cell in next(csv.reader([line.rstrip(";\t")]), []) if cell.strip()
        ]
        if cells[1:] or (not line.startswith('"') and re.search(r"\S[;\t]+\S", line)):
            raise UserError(
                f"{file}, line {number}, has several columns. Give one id on each line."
            )
        ids += cells
    if not ids:
        raise UserError(f"{file} lists no customer_id.")
    return ids


def erase(settings: Settings, customer: list[str] | None, customers_file: Path | None) -> None:
    ids = _listed_ids(customers_file) if customers_file else customer or []
    erasure.erase(*_open(settings), ids)
    print(
        f"Erased. Keep {settings.key_file} safe: it is what keeps them out."
        "\nThe landing files are yours to clean."
    )
