"""The driver's memory in a very large month end: python -m benchmarks.scale

The simulated bank has 1.6 million card descriptors. Most have a purchase or two in five months,
and 80,000 are busy enough for the graph, where they have about 300 million edges. The whole night
runs as one command, with two executors in processes of their own.
"""

import os
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.identity import simulated_descriptors
from benchmarks.release import ROOT
from benchmarks.timing import spendgraph

MERCHANTS, BUSY, CUSTOMERS, VISITS = 1_600_000, 80_000, 215_000, 62
DAYS = pd.date_range("2026-01-01", NIGHT := date(2026, 5, 31))
SETTINGS = """warehouse = "warehouse"
[sources]
transactions.path = "cards"
customers.path = "customers.parquet"
campaigns.path = "campaigns.csv"
[merchants]
min_purchases_per_month = 5
excluded_mccs = []
[spark]
"spark.master" = "local-cluster[2,1,5120]"
"spark.executor.memory" = "5g"
"spark.executor.defaultJavaOptions" = "-XX:+UseParallelGC"
"spark.driver.memory" = "1500m"
"""


def write_bank(folder):
    rng, shops = np.random.default_rng(0), simulated_descriptors(MERCHANTS)
    shops = shops.sample(frac=1, random_state=0, ignore_index=True)
    appeal = (np.arange(BUSY) + 10.0) ** -0.6
    busy = rng.choice(BUSY, CUSTOMERS * VISITS, p=appeal / appeal.sum())
    merchant = np.concatenate([busy, np.arange(BUSY, MERCHANTS)])
    people = pa.array([f"C{number:07}" for number in range(CUSTOMERS)])
    day = rng.choice(DAYS, len(merchant))
    cards = pa.table(
        {
            "customer_id": people.take(rng.integers(CUSTOMERS, size=len(merchant))),
            "merchant_id": pa.array(shops["merchant_id"]).take(merchant),
            "timestamp": day,
            "amount": (shops["ticket"].to_numpy()[merchant] + 1).round(2),
            "mcc": shops["mcc"].to_numpy()[merchant],
        }
    )
    (folder / "cards").mkdir(parents=True)
    months = day.astype("datetime64[M]")
    for month in np.unique(months):
        pq.write_table(cards.filter(months == month), folder / "cards" / f"{month}.parquet")
    consent = {"customer_id": people, "marketing_consent": rng.random(CUSTOMERS) < 0.85}
    pq.write_table(pa.table(consent), folder / "customers.parquet")
    cafes = shops["merchant_id"][shops["mcc"] == 5814][:20]
    sheet = pd.DataFrame({"campaign_id": range(20), "merchant_id": cafes, "start_date": NIGHT})
    terms = {"discount_type": "percent", "discount": 10, "redemptions_target": 100}
    sheet.assign(end_date="2026-06-30", **terms).to_csv(folder / "campaigns.csv", index=False)


def main():
    folder = ROOT / "build" / "bench" / "scale"
    if not (folder / "campaigns.csv").exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_bank(folder)
    shutil.rmtree(folder / "warehouse", ignore_errors=True)
    (folder / "spendgraph.toml").write_text(SETTINGS)
    os.environ["SPARK_SCALA_VERSION"] = "2.13"  # PySpark's own folder doesn't say
    result = spendgraph(folder, "run", "--date", NIGHT)
    print(*result.pop("log"), result, sep="\n")


if __name__ == "__main__":
    main()
