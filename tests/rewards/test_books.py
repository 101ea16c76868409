"""The books through the command line: entries, statements, edits and the audit trail."""

import json
import random
from datetime import date, timedelta
from decimal import Decimal

import pandas as pd
import pytest

from oracles import reward_total
from project import Project
from spendgraph.campaigns.progress import is_silent
from spendgraph.core.cadence import LONG_AGO
from spendgraph.runtime.warehouse import Warehouse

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


EVENTS = "customer_id,campaign_id,type,timestamp\n"
BOOKS = ("reward_entries", "merchant_statements", "statement_lines", "customer_statements")


def assert_balanced(project):
    entries, charged, lines, credited = map(project.read, BOOKS)
    stated = entries[entries["as_of"] <= charged["as_of"].max()]
    assert (
        (charged["discounts"] + charged["corrections"]).sum()
        == credited["total"].sum()
        == stated["amount"].sum()
    )
    key = ["as_of", "merchant_id"]
    assert lines.groupby(key)["amount"].sum().to_dict() == charged.set_index(key)["total"].to_dict()


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    """January is stated. Then come late rows, a refund, edits, a credit, and no run until March."""
    project = Project(tmp_path_factory.mktemp("books"), SETTINGS)
    sheet = CAMPAIGNS.replace("\n", ",min_amount,status,changed_by\n")
    others = "draft,cafe,2024-01-01,2024-03-31,amount,1,5,,draft,\n"
    others += "lost,nobody,2024-01-01,2024-03-31,amount,1,5,,,\n"
    project.write(
        "campaigns.csv", sheet + "k,shop,2024-01-10,2024-02-10,percent,10,5,20,,Al\n" + others
    )
    events = [
        f"{name},k,{kind},2024-01-15 12:00\n"
        for name in "abcd"
        for kind in ("impression", "acceptance")
    ]
    project.write("events.csv", EVENTS + "".join(events) + "a,later,acceptance,2024-01-15\n")
    bought = (
        "a,shop,2024-01-15,33.33\na,shop,2024-01-16,40\nc,shop,2024-01-20,50\na,cafe,2024-01-31,8\n"
    )
    missed = "b,shop,2024-01-15 11:00,70\nb,shop,2024-01-17,19\nb,shop 2,2024-01-18,25\n"
    project.write("landing/jan.csv", HEADER + bought + missed)
    project.said = project("run --date 2024-01-31")
    project.status, project.january = project("status"), project.read("merchant_statements")

    late = (
        "d,shop,2024-01-30,200\nc,shop,2024-02-03,-25\nb,shop,2024-02-11,60\nz,cafe,2024-03-01,1\n"
    )
    project.write("landing/feb.csv", HEADER + late)
    project.write("events.csv", EVENTS + "e,k,impression,2024-01-20 12:00\n")
    edited = "k,shop,2024-01-10,2024-02-10,percent,1,5,20,,Sam\n"
    edited += "later,cafe,2024-01-01,2024-01-31,percent,50,5,,,\n"
    project.write("campaigns.csv", sheet + edited + others.replace("2024-03-31", "2023-01-01", 1))
    credits = "g1,b,k,2024-02-12,6,sorry\ng2,b,typo,2024-02-12,9,sorry\n"
    project.write(
        "credits.csv", "adjustment_id,customer_id,campaign_id,date,amount,reason\n" + credits
    )
    project.configure(
        '[sources.adjustments]\npath = "credits.csv"\n[spark]\n"a.secret.key" = "hush"'
    )
    project.said += project("run --date 2024-03-02")
    return project


@pytest.mark.slow
def test_statements_are_sums_of_entries_and_are_written_once(bank):
    assert bank.january[["merchant_id", "discounts", "fees", "corrections"]].values.tolist() == [
        ["shop", Decimal("8.33"), Decimal("101.04"), 0]
    ]
    pd.testing.assert_frame_equal(bank.read("merchant_statements", "2024-01-31"), bank.january)
    february = bank.read("customer_statements", "2024-02-29").set_index("customer_id")
    assert february["corrections"].to_dict() == {"a": 4, "b": 6, "c": Decimal("-2.5"), "d": 20}
    lines = bank.read("statement_lines", "2024-02-29").set_index(["merchant_id", "item"])["amount"]
    assert lines.astype(float).to_dict() == {
        ("cafe", "corrections"): 4,
        ("cafe", "redemption"): 0.5,
        ("cafe", "subscription"): 100,
        ("shop", "corrections"): 17.5,
        ("shop", "adjustments"): 6,
        ("shop", "redemption"): 0.5,
        ("shop", "impression"): 0.01,
        ("shop", "subscription"): 100,
    }
    assert_balanced(bank)
    assert bank.read("redemptions", "2024-03-02")["reward"].sum() == Decimal("29.83")


@pytest.mark.slow
def test_edits_and_faults_are_named(bank):
    assert (
        "k is now version 2, for acceptances from 2024-03-03: discount from 10.00 to 1.00"
        in bank.said
    )
    assert "Campaign draft (campaigns.csv, row 4): end_date is before start_date" in bank.said
    known = bank.read("campaign_versions").set_index(["campaign_id", "version"])
    assert list(known["changed_by"]["k"]) == ["Al", "Sam"] and list(known["status"]["draft"]) == [
        "paused"
    ]
    for said in (bank.said, bank.status, bank._call("check")[1]):
        assert "Campaign lost: its merchant, nobody, is unknown" in said
    assert "unknown campaign later: 1" in bank.status and "never served: 4" in bank.status
    assert "campaign_id is not a known campaign" in set(bank.read("quarantine")["reason"])


@pytest.mark.slow
def test_explain_says_what_each_purchase_earned_or_why_not(bank):
    said = "".join(bank(f"explain --customer {name}") for name in "abc")
    for line in (
        "k, accepted 2024-01-15 12:00, version 1: 10% back at shop",
        "33.33 at shop: earned 3.33",
        "40.00 at shop: nothing, as the offer was used already",
        "70.00 at shop: nothing, too early",
        "19.00 at shop: nothing, under the minimum (the minimum is 20.00)",
        "25.00 at shop 2: nothing, another outlet",
        "60.00 at shop: nothing, too late",
        "+6.00 adjusted (sorry",
        "50.00 at shop: earned 2.50; 25.00 was refunded on 2024-02-03",
    ):
        assert line in said
    assert "earned 5.00" in bank("explain --customer c --date 2024-01-31")


@pytest.mark.slow
def test_the_tables_say_what_decided_a_night_after_a_backfill_and_an_erasure(bank, tmp_path):
    bank, entries = bank.copy(tmp_path), bank.read("reward_entries")
    bank("backfill redemptions --from 2024-01-31 --to 2024-01-31")
    assert set(bank.read("published", "2024-01-31")["revision"]) == {1}  # its graph is still stale
    bank("backfill --from 2024-01-31 --to 2024-01-31")
    assert set(bank.read("published", "2024-01-31")["revision"]) == {2}
    pd.testing.assert_frame_equal(bank.read("reward_entries"), entries)
    first, second = bank.read("revisions", "2024-01-31").itertuples()
    assert (first.command, second.command) == ("run", "backfill")
    assert (
        json.loads(first.settings)["fees"]["subscription"] == 100 and "hush" not in second.settings
    )
    known = bank.read("delivery_log").query("sequence <= @first.last_delivery")
    assert sorted(known["file"]) == ["campaigns.csv", "events.csv", "jan.csv"]

    bank("erase --customer b")
    bank("run rewards --date 2024-03-03")
    after = bank.read("reward_entries")
    assert sorted(after["amount"]) == sorted(entries["amount"])
    assert "b" not in set(after["customer_id"]) and "sorry" not in set(after["reason"])


@pytest.mark.parametrize(
    ("seed", "nights"),
    [
        pytest.param(0, 4, marks=pytest.mark.slow),
        *(pytest.param(n, 9, marks=pytest.mark.drill) for n in (1, 2, 3, 4)),
    ],
)
def test_random_months_never_change_the_past_and_equal_a_replay(
    tmp_path, monkeypatch, seed, nights
):
    rng, project = random.Random(seed), Project(tmp_path, SETTINGS)
    terms = {
        "start_date": date(2024, 1, 1),
        "end_date": date(2024, 2, 20),
        "max_per_customer": 99,
        "min_amount": 30,
    }
    days = sorted(rng.sample([date(2024, 1, 2) + timedelta(n) for n in range(1, 85)], nights - 2))
    accepted, files, edits, past, write = {}, {}, [(LONG_AGO, 10)], {}, Warehouse.write

    def killed(self, table, rows, **options):
        write(self, table, rows, **options)
        if table.name == victim:
            raise KeyboardInterrupt

    for number, night in enumerate([date(2024, 1, 2), *days, date(2024, 3, 31)]):
        if number and rng.random() < 0.6:
            edits.append((night + timedelta(1), rng.choice([5, 20, 50])))
        row = f"k,shop,2024-01-01,2024-02-20,percent,{edits[-1][1]},5,99,30\n"
        project.write(
            "campaigns.csv", CAMPAIGNS.replace("\n", ",max_per_customer,min_amount\n") + row
        )

        def lately(night=night):
            return max(night - timedelta(rng.randrange(40)), date(2024, 1, 1))

        accepted |= {f"c{number}-{n}": lately() for n in range(2)}
        project.write(
            "events.csv", EVENTS + "".join(f"{c},k,acceptance,{d}\n" for c, d in accepted.items())
        )
        files[number] = [["z", night, 1]] + [
            [rng.choice(list(accepted)), lately(), 20 * rng.randint(1, 400)] for _ in range(12)
        ]
        sold = [row for rows in files.values() for row in rows if row[2] > 1]
        files[number] += [
            [c, night, -amount // rng.choice([1, 2])] for c, _, amount in rng.sample(sold, 3)
        ]
        rng.choice(sold)[2] += 20  # a correction, of this file or an earlier one
        trade = [
            (c, f"{d} 10:{n:02}:{at:02}", x) for n in files for at, (c, d, x) in enumerate(files[n])
        ]
        for n in files:
            text = HEADER + "".join(
                f"{c},shop,{t},{x}\n" for c, t, x in trade if int(t[-5:-3]) == n
            )
            project.write(f"landing/{n}.csv", text)
        command = f"run statements --date {night}"
        if victim := rng.choice([None, "reward_entries", "statement_lines", "purchases"]):
            with monkeypatch.context() as patch:
                patch.setattr(Warehouse, "write", killed)
                project._call(command)
        project(command)
        if number == 2:
            project(f"backfill redemptions --from {night} --to {night}")
        for name in BOOKS:
            now = project.read(name).astype(str).values.tolist()
            assert all(row in now for row in past.get(name, []))
            past[name] = now

    assert_balanced(project)
    paid = project.read("reward_entries").groupby("customer_id")["amount"].sum()
    for customer, day in accepted.items():
        discount = Decimal(next(d for since, d in reversed(edits) if since <= day))
        own = [(date.fromisoformat(t[:10]), x) for c, t, x in sorted(trade) if c == customer]
        assert paid.get(customer, 0) == reward_total(own, day, terms | {"discount": discount})
    assert paid.sum() > 0


@pytest.mark.parametrize(("last_event", "expected"), [(12, False), (11, False), (10, True)])
def test_the_feed_is_silent_after_two_nights_of_offers_with_no_event(spark, last_event, expected):
    counts = spark.createDataFrame([(date(2024, 1, day),) for day in (9, 10, 11)], "as_of date")
    events = spark.createDataFrame([(date(2024, 1, last_event),)], "date date")
    assert is_silent(counts, events) == expected
