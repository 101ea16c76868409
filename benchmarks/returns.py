"""What lift and uplift add to an ordinary night: python -m benchmarks.returns [SIZE]

One night draws offers. The next is timed job by job, with an uplift model made to serve, and its
salience again without. No monthly or weekly job runs.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from spendgraph import pipeline, tables
from spendgraph.campaigns import uplift
from spendgraph.commands import night
from spendgraph.core.cadence import DAY, Cadence
from spendgraph.core.metrics import metric_rows
from spendgraph.core.models import Trained
from spendgraph.runtime.warehouse import open_warehouse
from spendgraph.settings import load
from spendgraph.simulate.bank import LAST_DAY, SIZES, write_bank

NIGHT = LAST_DAY - DAY


def any_model(rows=100_000):
    rng = np.random.default_rng(0)
    features, treated = rng.random((rows, 5)), rng.random(rows) < 0.9
    chance = 0.3 * features[:, 0] + 0.2 * treated * features[:, 1] * (1 - features[:, 3])
    return uplift.fit(features, treated, rng.random(rows) < chance)


def main(size="paper"):
    with TemporaryDirectory() as name:
        write_bank(folder := Path(name), SIZES[size])
        files = folder / "landing" / "transactions"
        (files / f"{LAST_DAY}.parquet").unlink()
        waiting = (files / f"{NIGHT}.parquet").rename(folder / "waiting")
        settings, model = load(folder / "spendgraph.toml"), any_model()
        warehouse = open_warehouse(settings)
        jobs = [job for job in pipeline.jobs(settings) if job.cadence is Cadence.NIGHTLY]
        night.run(warehouse, jobs, NIGHT - DAY, [])
        waiting.rename(files / f"{NIGHT}.parquet")
        (trainer,) = (job for job in pipeline.jobs(settings) if job.trains is pipeline.UPLIFT)
        with night.writing(warehouse, jobs) as runner:
            runner.store.add(trainer, Trained("uplift", model), metric_rows(), NIGHT, NIGHT)
        started = time.perf_counter()
        night.run(warehouse, jobs, NIGHT, [])
        whole = time.perf_counter() - started
        offers = settings.offers.model_copy(update={"uplift_weight": 0})
        without = pipeline.jobs(settings.model_copy(update={"offers": offers}))
        night.run(
            warehouse, [j for j in without if j.cadence is Cadence.NIGHTLY], NIGHT, ["salience"]
        )
        runs = (
            warehouse.read(tables.RUNS).where(f"as_of = '{NIGHT}'").orderBy("started_at").collect()
        )
    (lift,), (served, plain) = (
        [r.seconds for r in runs if r.job == job] for job in ("campaign_lift", "salience")
    )
    print(*(f"{run.job}: {run.seconds:.1f} s" for run in runs), sep="\n")
    added = lift + served - plain
    print(
        f"Lift and uplift take {added:.1f} of {whole:.1f} s, adding {added / (whole - added):.0%}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
