"""The books after years, beside new ones: python -m benchmarks.books [REWARDS_PER_CAMPAIGN]

Two simulated banks have the same 20 open campaigns and the same last six months. One has also had
2,000 campaigns over three years, whose rewards are stored under each night that posted them. Both
then run the rewards and statements jobs for a month end, five times in turn. Medians count.
"""

import contextlib
import io
import shutil
import sys
from datetime import date
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, write_deltalake

from benchmarks.release import ROOT
from spendgraph.cli import main as spendgraph
from spendgraph.core.cadence import DAY

NIGHT = date(2026, 5, 31)
SETTINGS = """warehouse = "warehouse"
[sources]
transactions.path = "cards"
offer_events.path = "events"
campaigns.path = "campaigns.csv"
[feed]
min_expected_rows = 1_000_000
[fees]
subscription = 100
"""
BOOKS = ("reward_entries", "merchant_statements", "statement_lines", "customer_statements")


def campaigns(prefix, starts, length, buyers, rng):
    """A sheet, its acceptances, and a purchase after each."""
    names = [f"{prefix}{n}" for n in range(len(starts))]
    sheet = pd.DataFrame({"campaign_id": names, "merchant_id": names, "start_date": starts})
    sheet["end_date"] = sheet["start_date"] + pd.Timedelta(days=length)
    sheet = sheet.assign(discount_type="percent", discount=10, redemptions_target=buyers)
    rows = sheet.loc[sheet.index.repeat(buyers)]
    rows = rows.assign(customer_id=rng.integers(0, 250_000, len(rows)).astype(str))
    events = rows[["customer_id", "campaign_id"]].assign(
        type="acceptance", timestamp=rows["start_date"]
    )
    when = rows["start_date"] + pd.to_timedelta(rng.integers(0, length + 1, len(rows)), "D")
    return sheet, events, rows[["customer_id", "merchant_id"]].assign(timestamp=when, amount=50.0)


def run(folder, job, night, *more):
    with contextlib.redirect_stdout(io.StringIO()):
        assert not spendgraph(
            ["run", job, "--date", str(night), *more, "--config", f"{folder}/bank.toml"]
        )


def deliver(folder, name, **sources):
    for source, rows in sources.items():
        (folder / source).mkdir(parents=True, exist_ok=True)
        rows.to_parquet(folder / source / f"{name}.parquet", index=False)


def prepare(name, ended, buyers):
    folder, rng = ROOT / "build" / "bench" / f"books-{name}", np.random.default_rng(0)
    shutil.rmtree(folder, ignore_errors=True)
    sheet, events, cards = campaigns("open", pd.to_datetime(["2026-04-15"] * 20), 60, 5_000, rng)
    days = pd.date_range("2025-12-01", NIGHT)
    others = {"customer_id": rng.integers(0, 250_000, 2_000_000).astype(str), "merchant_id": "m"}
    cards = pd.concat(
        [cards, pd.DataFrame(others | {"timestamp": rng.choice(days, 2_000_000), "amount": 9.0})]
    )
    folder.mkdir(parents=True)
    (folder / "bank.toml").write_text(f"{SETTINGS}[rewards]\nsince = 2022-01-01")
    if ended:
        starts = pd.Timestamp("2022-11-01") + pd.to_timedelta(rng.integers(0, 1096, ended), "D")
        old_sheet, old_events, old_cards = campaigns("ended", starts, 30, buyers, rng)
        deliver(folder, "old", events=old_events, cards=old_cards)
        sheet = pd.concat([old_sheet, sheet])
    sheet.to_csv(folder / "campaigns.csv", index=False)
    deliver(folder, "recent", events=events, cards=cards[cards["timestamp"] < days[-1]])
    run(folder, "rewards", date(2026, 4, 30))
    # One run has posted them all. Lay them out as nightly runs would have, a partition a night.
    entries = folder / "warehouse" / "reward_entries"
    rows = DeltaTable(entries).to_pyarrow_dataset().to_table()
    rows = rows.set_column(0, rows.field(0), rows["date"]).sort_by("as_of")
    write_deltalake(entries, rows, mode="overwrite", partition_by="as_of")
    DeltaTable(entries).create_checkpoint()
    run(folder, "rewards", NIGHT - DAY)
    deliver(folder, "tonight", cards=cards[cards["timestamp"] == days[-1]])
    run(folder, "ingest", NIGHT)
    print(f"{name}: {len(rows):,} entries up to April, in {len(pc.unique(rows['as_of'])):,} nights")
    return folder


def size(folder):
    return sum(
        f.stat().st_size
        for name in BOOKS
        for f in folder.glob(f"warehouse/{name}/*/*.parquet")
        if "_delta_log" not in f.parts
    )


def month_end(folder, attempt):
    copy = shutil.copytree(folder, folder.with_name(f"{folder.name}-{attempt}"), dirs_exist_ok=True)
    run(copy, "statements", NIGHT)
    runs = DeltaTable(copy / "warehouse/runs").to_pyarrow_dataset().to_table()
    tonight = (pc.field("as_of") == NIGHT) & pc.field("job").isin(
        pa.array(["rewards", "statements"])
    )
    result = pc.sum(runs.filter(tonight)["seconds"]).as_py(), size(copy) - size(folder)
    shutil.rmtree(copy)
    return result


def main(buyers=250):
    banks = {"new": prepare("new", 0, buyers), "old": prepare("old", 2_000, buyers)}
    results = [{name: month_end(folder, n) for name, folder in banks.items()} for n in range(5)]
    for name in banks:
        seconds, added = zip(*(result[name] for result in results), strict=True)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{name}: {median(seconds):.1f} s ({spread}), {median(added):,} bytes added")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
