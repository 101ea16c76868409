"""Rewards, statements and lift."""

from datetime import date
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from project import Project
from spendgraph.campaigns.rewards import reward

OFFER = {"campaign_id": "k", "accepted_at": 10, "accepted_on": None, "max_per_customer": None}
OFFER |= {"start_date": date(2024, 1, 5), "end_date": date(2024, 1, 25), "min_amount": None}
OFFER |= {"discount_type": "percent", "discount": Decimal(10), "max_amount": None}


def rewards(rows, *more_offers, **terms):
    trade = [
        {"moment": day, "date": date(2024, 1, day), "amount": Decimal(str(amount))}
        for day, amount in rows
    ]
    return [float(row["reward"]) for row in reward([OFFER | terms, *more_offers], trade)]


@pytest.mark.parametrize(
    ("rows", "terms", "expected"),
    [
        ([(9, 50), (11, 80), (12, 90)], {}, [8]),
        ([(26, 80)], {}, []),
        ([(11, 19.99), (12, 20)], {"min_amount": 20}, [2]),
        ([(11, 500)], {"max_amount": Decimal(100)}, [10]),
        ([(11, 3)], {"discount_type": "amount"}, [3]),
        ([(11, 10.05)], {}, [1.01]),
        ([(11, 80), (30, -20)], {}, [6]),
        ([(11, 80), (12, -60), (13, -60)], {}, [0]),
        ([(10, -20), (11, 80)], {}, [8]),
        ([(11, 80), (12, 40), (13, -10), (14, 70)], {"max_per_customer": 2}, [8, 3]),
    ],
)
def test_worked_rewards(rows, terms, expected):
    assert rewards(rows, **terms) == expected


def test_a_purchase_redeems_one_offer():
    later = OFFER | {"campaign_id": "a", "accepted_at": 11, "discount": Decimal(50)}
    assert rewards([(12, 80), (13, 40)], later) == [8, 20]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 31), st.integers(-99, 99))), st.randoms())
def test_rewards_are_bounded_and_ignore_row_order(rows, random):
    found = rewards(rows, max_per_customer=3)
    assert found == rewards(random.sample(rows, len(rows)), max_per_customer=3)
    assert len(found) <= 3 and all(0 <= amount <= 9.9 for amount in found)


SETTINGS = """
timezone = "Europe/Madrid"
[sources.transactions]
path = "landing/*.csv"
[sources.campaigns]
path = "campaigns.csv"
[sources.offer_events]
path = "events.csv"
[fees]
subscription = 100
impression = 0.01
redemption = 0.5
"""
HEADER = "customer_id,merchant_id,timestamp,amount\n"
CAMPAIGNS = (
    "campaign_id,merchant_id,start_date,end_date,discount_type,discount,redemptions_target\n"
)


def test_statements_agree_through_refunds_late_rows_and_reruns(tmp_path):
    project = Project(tmp_path, SETTINGS)
    project.write("campaigns.csv", CAMPAIGNS + "k,shop,2024-01-10,2024-01-31,percent,10,5\n")
    events = [
        f"{name},k,{kind},2024-01-15 12:00\n"
        for name in "abcd"
        for kind in ("impression", "acceptance")
    ]
    project.write("events.csv", "customer_id,campaign_id,type,timestamp\n" + "".join(events))
    project.write(
        "landing/jan.csv",
        HEADER + "a,shop,2024-01-15,33.33\nb,shop,2024-01-15 11:00,70\nc,shop,2024-01-20,50\n",
    )
    project("run --date 2024-01-31 --accept-feed")
    january = project.read("merchant_statements")
    assert january[["discounts", "fees", "corrections"]].values.tolist() == [
        [Decimal("8.33"), Decimal("101.04"), 0]
    ]

    # A late purchase, a refund, and the campaign tidied off the sheet.
    project.write("landing/feb.csv", HEADER + "d,shop,2024-01-30,200\nc,shop,2024-02-03,-25\n")
    project.write("campaigns.csv", CAMPAIGNS + "next,other,2024-06-01,2024-06-30,amount,5,5\n")
    project("run statements --date 2024-01-31")
    pd.testing.assert_frame_equal(project.read("merchant_statements"), january)
    project("run --date 2024-03-02 --accept-feed")
    february = project.read("customer_statements", "2024-02-29")
    assert february[["customer_id", "cashback", "corrections"]].values.tolist() == [
        ["c", 0, Decimal("-2.5")],
        ["d", 0, 20],
    ]
    charged = project.read("merchant_statements")
    assert list(charged["fees"]) == [Decimal("101.04"), Decimal("0.50")]
    assert (
        (charged["discounts"] + charged["corrections"]).sum()
        == project.read("customer_statements")["total"].sum()
        == project.read("redemptions", "2024-03-02")["reward"].sum()
        == Decimal("25.83")
    )


def test_lift_counts_buyers_from_their_first_draw(spark):
    from spendgraph.campaigns.offers import lift

    first, last = date(2024, 1, 1), date(2024, 1, 31)
    draws = [(date(2024, 1, 10), "k", str(n), n >= 100) for n in range(150)]
    buyers = [
        *((n, 11) for n in range(40)),
        *((n, 10) for n in range(40, 60)),
        *((n, 20) for n in range(100, 105)),
    ]
    sales = [(str(n), "shop", date(2024, 1, day), first, 5) for n, day in buyers]
    found = lift(
        spark.createDataFrame(
            draws, "as_of date, campaign_id string, customer_id string, held_out boolean"
        ),
        spark.createDataFrame(
            [("k", "shop", first, last)], ["campaign_id", "merchant_id", "start_date", "end_date"]
        ),
        spark.createDataFrame(sales, ["customer_id", "merchant_id", "date", "month", "amount"]),
        as_of=last,
    ).first()
    assert found[1:6] == (100, 40, 50, 5, pytest.approx(3)) and found.verdict == "positive"
