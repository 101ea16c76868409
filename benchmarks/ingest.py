"""Ingest beside the release's: python -m benchmarks.ingest [CUSTOMERS]

Both read the same simulated CSV files, each in a process of its own, with Spark's start-up left
out. First come 13 months in bulk; then, on top of them, three single days, of which the median
counts. The stored rows and amounts must be equal.
"""

import os
import shutil
import sys
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from deltalake import DeltaTable

from benchmarks.release import ROOT, released_python
from benchmarks.timing import timed
from spendgraph.core.cadence import DAY
from spendgraph.simulate.bank import LAST_DAY, Size, write_bank

SETTINGS = 'warehouse = "warehouse"\ntimezone = "America/Toronto"\n'
SETTINGS += '[sources.transactions]\npath = "landing"\n'
DAYS = [LAST_DAY - n * DAY for n in (2, 1, 0)]


def csv_files(customers):
    folder = ROOT / "build" / "bench" / f"csv-{customers}"
    if not (folder / f"{LAST_DAY}.csv").exists():
        write_bank(folder / "bank", Size(customers, customers // 20, 50 * customers, 13, 1))
        for file in sorted(folder.glob("bank/landing/transactions/*.parquet")):
            rows = pq.read_table(file)
            seconds = rows["timestamp"].cast(pa.timestamp("s"), safe=False)
            rows = rows.set_column(rows.column_names.index("timestamp"), "timestamp", seconds)
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(rows, folder / f"{file.stem}.csv", options)
        shutil.rmtree(folder / "bank")
    return {file.stem: file for file in sorted(folder.glob("*.csv"))}


def contender(files, name, python):
    folder = ROOT / "build" / "bench" / f"ingest-{name}"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "landing").mkdir(parents=True)
    (config := folder / "spendgraph.toml").write_text(SETTINGS)

    def ingest(names, night):
        for stem in names:
            os.link(files[stem], folder / "landing" / files[stem].name)
        command = ("run", "ingest", "--date", night, "--config", config)
        return timed("benchmarks.warm", *command, python=python)

    bulk = ingest(files.keys() - set(map(str, DAYS)), DAYS[0] - DAY)
    days = [ingest([str(day)], day) for day in DAYS]
    day = {figure: median(each[figure] for each in days) for figure in ("seconds", "gigabytes")}
    amounts = DeltaTable(folder / "warehouse/purchases").to_pyarrow_dataset().to_table(["amount"])
    return {"bulk": bulk, "one day": day}, (len(amounts), pc.sum(amounts["amount"]).as_py())


def main(customers=250_000):
    files = csv_files(customers)
    ours, stored = contender(files, "ours", sys.executable)
    theirs, expected = contender(files, "release", released_python())
    assert stored == expected, (stored, expected)
    print(
        f"{stored[0]:,} rows\n{'':10}{'seconds':>9}{'peak GB':>9}{'0.1.3':>9}{'peak GB':>9}  ratio"
    )
    for step in ours:
        figures = (f"{r[step]['seconds']:9.1f}{r[step]['gigabytes']:9.1f}" for r in (ours, theirs))
        print(f"{step:10}{''.join(figures)}{theirs[step]['seconds'] / ours[step]['seconds']:7.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
