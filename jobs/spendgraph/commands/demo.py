"""Simulated banks."""

import os
from pathlib import Path

from spendgraph.settings import load
from spendgraph.simulate.bank import LAST_DAY, SIZES, write_bank


def simulate(out: Path, size: str, seed: int) -> None:
    write_bank(out, SIZES[size], seed, print)
    print(f"Next: spendgraph run --date {LAST_DAY} --config {out / 'spendgraph.toml'}")


def demo(out: Path) -> None:
    from spendgraph.commands.build import run
    from spendgraph.commands.look import report

    config = out / "spendgraph.toml"
    print(f"Simulating a small bank in {out} ...")
    write_bank(out, SIZES["demo"])
    heap = {"spark.driver.memory": f"{1 + (os.cpu_count() or 1) // 4}g"}
    settings = load(config).model_copy(update={"spark": heap})
    run(settings, LAST_DAY, [])
    print(f"The Delta tables are in {settings.warehouse}\nTry: spendgraph status --config {config}")
    report(settings, LAST_DAY, out / "report.html")
