"""The cost of drift, and of the watchlist: python -m benchmarks.monitoring [SIZE]

The bank is that of benchmarks.night, but only the nightly jobs and the likelihood model run. Drift
is the time of `profiles` with its tally, less that without. The bank has 13 months, so for the
watchlist its four quarters are repeated further back, with a trend for each outlet, and every
trading outlet counts as eligible.
"""

import sys
import time
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.night import NIGHT, landed, linked
from spendgraph import pipeline, tables
from spendgraph.cli import show_progress
from spendgraph.commands import night
from spendgraph.core.cadence import DAY, Cadence, month_end
from spendgraph.core.models import Served
from spendgraph.merchants import watchlist
from spendgraph.runtime.warehouse import open_warehouse
from spendgraph.settings import load

MONTH_END = month_end(NIGHT, 1)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def drift(runner):
    (job,) = runner.plan.named(["profiles"])
    served = runner.store.load(pipeline.LIKELIHOOD, f"likelihood-{MONTH_END}")

    def profiles(model):
        inputs = job.arguments(runner.inputs(job.reads, [NIGHT], tag=False))
        job.function(**inputs, served=model, as_of=NIGHT)[0].count()
        runner.warehouse.release_memory()

    return seconds(lambda: profiles(served)), seconds(
        lambda: profiles(replace(served, reference=None))
    )


def month_of_the_watchlist(runner):
    warehouse, (job,) = runner.warehouse, runner.plan.named(["merchant_quarters"])
    runner.build(job, [month_end(MONTH_END, ago) for ago in (9, 6, 3)], tolerant=False)
    times = {"quarters": seconds(lambda: runner.build(job, [MONTH_END], tolerant=False))}
    year = warehouse.read(tables.MERCHANT_QUARTERS)
    trend = F.pmod(F.xxhash64("merchant_id"), F.lit(100)) / 50 + 0.5

    def years_ago(n):
        day, revenue = F.last_day(F.add_months("as_of", -12 * n)), F.col("revenue") * trend**n
        return year.withColumns({"as_of": day, "revenue": revenue})

    quarters = reduce(DataFrame.union, map(years_ago, range(4)))
    identities = warehouse.read(tables.MERCHANT_IDENTITIES).where(F.col("as_of") == NIGHT)
    inputs, trained = (quarters, quarters, identities), []

    def train():
        options = {"settings": warehouse.settings.watchlist, "seed": 0}
        trained.append(watchlist.train(*inputs, as_of=MONTH_END, **options)[0])

    def score():
        served = Served("new", MONTH_END, trained[0].method, trained[0].model, trained[0].reference)
        last = warehouse.read(tables.MERCHANT_WATCHLIST)
        rows, _ = watchlist.watchlist(*inputs, last, served, as_of=MONTH_END, listed_share=0.1)
        print(f"The {served.method} scored {rows.count():,} outlets.")

    return times | {"training": seconds(train), "scoring": seconds(score)}


def main(name="bank"):
    show_progress()
    files = landed(name)
    folder = linked(files, files.with_name("monitoring"))
    settings = load(folder / "spendgraph.toml")
    warehouse, every = open_warehouse(settings), pipeline.jobs(settings)
    jobs = [
        job
        for job in every
        if job.cadence is Cadence.NIGHTLY or job.copies or job.trains is pipeline.LIKELIHOOD
    ]
    night.run(warehouse, jobs, NIGHT - DAY, [])
    (folder / "waiting").rename(folder / "landing" / "transactions" / f"{NIGHT}.parquet")
    whole = seconds(lambda: night.run(warehouse, jobs, NIGHT, []))
    with night.writing(warehouse, every) as runner, warehouse.checkpoints():
        watched, plain = drift(runner)
        print(f"The night takes {whole:.0f} s. Drift adds {watched - plain:.1f} to {plain:.1f}.")
        print({step: round(took, 1) for step, took in month_of_the_watchlist(runner).items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
