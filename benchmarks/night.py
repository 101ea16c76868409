"""An ordinary night, as one command, beside the release's: python -m benchmarks.night [SIZE]

SIZE is `paper`, `bank` or a number of customers. Both sides get the same simulated files, of 13
months, and have run the Friday before. Saturday's file then arrives. The time is the median of
three runs of `spendgraph run`, with Java's start. The jobs that no ordinary night runs are left
out, and so are campaigns for a brand on the release's side, which can't name one.
"""

import os
import shutil
import sys
from dataclasses import replace
from statistics import median

import pandas as pd

from benchmarks.release import ROOT, released_python
from benchmarks.timing import print_jobs, timed
from spendgraph.core.cadence import DAY
from spendgraph.simulate.bank import LAST_DAY, SIZES, Size, write_bank

NIGHT = LAST_DAY - DAY


def size_of(name):
    if name in SIZES:
        return replace(SIZES[name], months=13)
    return Size(count := int(name), count // 20, 50 * count, 13, 200)


def landed(name, size=None):
    """The bank's files up to Friday, with Saturday's waiting beside them."""
    folder = ROOT / "build" / "bench" / f"night-{name}" / "files"
    if not (folder / "waiting").exists():
        write_bank(folder, size or size_of(name))
        config, days = folder / "spendgraph.toml", folder / "landing" / "transactions"
        sections = config.read_text().split("\n\n")
        config.write_text("\n\n".join(part for part in sections if "sources.credit" not in part))
        (days / f"{LAST_DAY}.parquet").unlink()
        (days / f"{NIGHT}.parquet").rename(folder / "waiting")
    return folder


def run(folder, night, python):
    command = (
        "benchmarks.nightly_jobs",
        "run",
        "--date",
        night,
        "--config",
        folder / "spendgraph.toml",
    )
    return timed(*command, python=python)


def linked(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target, copy_function=os.link)


def friday(files, side, python):
    """A folder whose `friday` is the warehouse after that night."""
    folder = files.with_name(side)
    if not (folder / "friday").exists():
        linked(files, folder)
        if side == "release":
            sheet = pd.read_csv(file := folder / "landing" / "campaigns.csv", dtype=str)
            file.unlink()
            sheet.dropna(subset="merchant_id").drop(columns="brand").to_csv(file, index=False)
        print(f"{side}: the first run took {run(folder, NIGHT - DAY, python)['seconds']:.0f} s")
        (folder / "warehouse").rename(folder / "friday")
        (folder / "waiting").rename(folder / "landing" / "transactions" / f"{NIGHT}.parquet")
    return folder


def saturday(folder, python=sys.executable):
    linked(folder / "friday", folder / "warehouse")
    result = run(folder, NIGHT, python)
    new = (f.stat() for f in (folder / "warehouse").rglob("*") if f.is_file())
    return result | {"megabytes": sum(file.st_size for file in new if file.st_nlink == 1) / 1e6}


def main(name="paper", runs=3):
    pythons = {"ours": sys.executable, "release": released_python()}
    folders = {side: friday(landed(name), side, python) for side, python in pythons.items()}
    rounds = [{s: saturday(folders[s], p) for s, p in pythons.items()} for _ in range(int(runs))]
    seconds = {side: median(each[side]["seconds"] for each in rounds) for side in pythons}
    for side, result in rounds[-1].items():
        print_jobs(result)
        print(f"{side}: {seconds[side]:.1f} s, {result['gigabytes']:.1f} GB\n")
    print(f"The release takes {seconds['release'] / seconds['ours']:.2f} times as long.")


if __name__ == "__main__":
    main(*sys.argv[1:])
