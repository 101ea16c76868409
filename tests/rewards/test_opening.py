"""Format 1's rewards as opening entries, for one customer. No Spark."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from spendgraph.core.cadence import LONG_AGO
from spendgraph.rewards.opening import open_customer
from spendgraph.rewards.replay import Rules

DAY, STATED, LAST = date(2024, 1, 10), date(2024, 1, 31), date(2024, 2, 5)


def redemption(amount=100, reward=10, refunded=0, campaign="k"):
    figures = {"amount": Decimal(amount), "reward": Decimal(reward), "refunded": Decimal(refunded)}
    names = {"customer_id": "c", "campaign_id": campaign, "merchant_id": "m"}
    return names | figures | {"date": DAY, "accepted_on": DAY}


@pytest.mark.parametrize(
    ("owed", "paid", "next_statement"),
    [
        ([redemption()], 10, 0),
        ([redemption(reward=5)], 10, 0),
        ([], 10, 0),
        ([redemption(campaign="other")], 10, 0),
        ([redemption(90, 9)], 10, -1),
        ([redemption(reward=5, refunded=50)], 10, -5),
        ([redemption()], 0, 10),
        ([redemption()], 12, 0),
    ],
)
def test_entries_equal_the_statements_and_only_real_changes_follow(owed, paid, next_statement):
    bought = {"merchant_id": "m", "date": DAY, "timestamp": datetime(2024, 1, 10, 9, tzinfo=UTC)}
    bought |= {"transaction_id": None, "original_transaction_id": None}
    rows, rules = (
        [bought | {"amount": row["amount"]} for row in owed],
        Rules(LONG_AGO, 90, 2, "UTC"),
    )
    entries = open_customer("c", [redemption()], list(owed), paid, rows, STATED, LAST, rules)
    assert sum(entry["amount"] for entry in entries if entry["as_of"] == STATED) == paid
    assert sum(entry["amount"] for entry in entries if entry["as_of"] > STATED) == next_statement
