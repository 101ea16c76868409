"""How a night grows with customers and history: python -m benchmarks.growth [CUSTOMERS]"""

import shutil
import sys
from dataclasses import replace

from benchmarks.__main__ import BUILD, simulate
from benchmarks.timing import spendgraph
from spendgraph.core.cadence import DAY
from spendgraph.simulate.bank import LAST_DAY, SIZES

NIGHT = LAST_DAY - DAY
NIGHTLY_JOBS = ("ingest", "offers", "campaign_lift")  # with all that they read


def ordinary_night(size):
    """One day's file arrives at a warehouse that ran the night before."""
    folder = BUILD / "bench" / "growth"
    simulate(folder, size)
    files = folder / "landing" / "transactions"
    (files / f"{LAST_DAY}.parquet").unlink()
    waiting = (files / f"{NIGHT}.parquet").rename(folder / "waiting")
    spendgraph(folder, "run", *NIGHTLY_JOBS, "--date", NIGHT - DAY)
    waiting.rename(files / f"{NIGHT}.parquet")
    result = spendgraph(folder, "run", *NIGHTLY_JOBS, "--date", NIGHT)
    shutil.rmtree(folder)
    return result


def main(customers=100_000):
    print("customers  months  seconds  peak GB  in the Python driver")
    full = SIZES["bank"]
    for count, months in ((customers, 13), (customers, 37), (10 * customers, 13)):
        rows = full.rows_per_year * count // full.customers
        night = ordinary_night(replace(full, customers=count, rows_per_year=rows, months=months))
        figures = f"{night['seconds']:9.0f}{night['gigabytes']:9.1f}{night['own_gigabytes']:22.2f}"
        print(f"{count:9,}{months:8}{figures}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
