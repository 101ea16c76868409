"""What a giant merchant, or a giant account, costs a first run: python -m benchmarks.skew"""

import shutil

import numpy as np
import pandas as pd

from benchmarks.__main__ import BUILD, simulate
from benchmarks.timing import spendgraph
from spendgraph.simulate.bank import LAST_DAY, Size

SIZE = Size(customers=25_000, merchants=26_000, rows_per_year=1_500_000, months=6, campaigns=40)


def giant_merchant(rows, landing):
    """Half of all purchases go to a merchant with a campaign."""
    merchant = pd.read_csv(landing / "campaigns.csv")["merchant_id"][0]
    columns = ["merchant_id", "merchant_name", "mcc"]
    rows.loc[::2, columns] = rows[rows["merchant_id"] == merchant].iloc[0][columns].tolist()


def giant_account(rows, landing):
    """One consenting account buys at 20,000 merchants."""
    customers = pd.read_csv(landing / "customers.csv")
    firsts = np.flatnonzero(~rows["merchant_id"].duplicated() & (rows["amount"].astype(float) > 0))[
        :20_000
    ]
    assert len(firsts) == 20_000
    rows.loc[firsts, "customer_id"] = customers["customer_id"][
        customers["marketing_consent"].eq(True)
    ].iloc[0]


def main():
    normal = None
    for change in (None, giant_merchant, giant_account):
        landing = BUILD / "bench" / "skew" / "landing"
        simulate(landing.parent, SIZE)
        rows = pd.read_parquet(landing / "transactions")
        if change:
            change(rows, landing)
        shutil.rmtree(landing / "transactions")
        (landing / "transactions").mkdir()
        rows.to_parquet(landing / "transactions" / "all.parquet")
        seconds = spendgraph(landing.parent, "run", "--date", LAST_DAY)["seconds"]
        normal = normal or seconds
        print(
            f"{change.__name__ if change else 'normal':16}{seconds:6.0f} s{seconds / normal:6.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
