"""The future, refusals and sensitive purchases reach none of the models that really serve."""

from datetime import timedelta
from decimal import Decimal

import pandas as pd
import pytest

from commands.test_night import MARKETING, rewrite_transactions
from project import Project, assert_same
from spendgraph.core import mcc
from spendgraph.simulate.bank import LAST_DAY, SIZES, write_bank

pytestmark = pytest.mark.drill

SERVED = """
[likelihood]
trees = 10
[performance]
trees = 30
[recommend]
model = "graph"
[credit]
model = "logistic"
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The demo's bank, which has enough history for every model to earn its place."""
    write_bank(folder := tmp_path_factory.mktemp("served"), SIZES["demo"])
    bank = Project(folder)
    bank.configure(SERVED)
    bank(f"run --date {LAST_DAY}")
    night = bank.night()
    assert {*night["merchant_performance"]["model"], *night["purchase_likelihood"]["model"]} == {
        "forest"
    }
    assert "graph" in set(night["recommendations"]["model"])
    assert set(night["merchant_credit"]["model"]) == {"logistic"}
    return bank


def test_the_future_changes_nothing(served, tmp_path):
    other, tomorrow = served.copy(tmp_path, warehouse=False), LAST_DAY + timedelta(1)

    def with_a_future(rows):
        future = rows.tail(5000).assign(timestamp=pd.Timestamp(tomorrow), mcc="7995")
        return pd.concat([rows, future.assign(transaction_id=future["transaction_id"] + "f")])

    rewrite_transactions(other, with_a_future)
    for name, change in (("credit_outcomes", {"defaulted": "true"}), ("credit_indicators", {})):
        rows = pd.read_csv(other.folder / f"landing/{name}.csv", dtype=str)
        other.write(
            f"landing/{name}.csv",
            pd.concat([rows, rows.head(300).assign(date=str(tomorrow), **change)]),
        )
    other(f"run --date {LAST_DAY}")
    assert_same(other.results(), served.results())


def test_refusers_and_sensitive_purchases_influence_no_marketing(served, tmp_path):
    other, night = served.copy(tmp_path, warehouse=False), served.night()
    consenting = night["customers"].query("marketing_consent == True")["customer_id"]

    def with_private_rows_changed(rows):
        private = rows["mcc"].isin(mcc.expand(mcc.SENSITIVE)) | ~rows["customer_id"].isin(
            consenting
        )
        return pd.concat([rows[~private], rows[private].iloc[::2].assign(amount=Decimal("777.00"))])

    rewrite_transactions(other, with_private_rows_changed)
    other(f"run --date {LAST_DAY}")  # the same command, since ids hold from the first date built
    assert_same(other.night(), night, MARKETING)
    learnt = (
        {"": n["merchant_identities"].query("marketable").reset_index(drop=True)}
        for n in (other.night(), night)
    )
    assert_same(*learnt)
