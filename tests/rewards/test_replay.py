"""One customer's rewards, and a campaign's versions. No Spark."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles import reward_total
from spendgraph import tables
from spendgraph.core.cadence import LONG_AGO
from spendgraph.merchants.advertisers import COLUMNS, Advertisers
from spendgraph.rewards.relevant import relevant
from spendgraph.rewards.replay import Books, Rules, acceptances, standing
from spendgraph.rewards.versions import Versions, new_versions

CAMPAIGN = dict.fromkeys(tables.CAMPAIGNS.columns) | {"campaign_id": "k", "merchant_id": "m"}
CAMPAIGN |= {"start_date": date(2024, 1, 5), "end_date": date(2024, 1, 25), "status": "active"}
CAMPAIGN |= {"discount_type": "percent", "discount": Decimal(10)}
RULES = Rules(LONG_AGO, 90, 2, "UTC")


def on(day):
    return date(2023, 12, 31) + timedelta(day)


def purchase(day, amount, hour=12, **more):
    when = datetime.combine(on(day), datetime.min.time(), UTC) + timedelta(hours=hour)
    row = {"merchant_id": "m", "date": on(day), "timestamp": when, "amount": Decimal(str(amount))}
    return row | {"transaction_id": None, "original_transaction_id": None} | more


def versions(*edits, drawn=False):
    """Each edit is a night and the changes to the sheet's one row. Gives the refusals too."""
    rows, refused = [], []
    for day, changes in edits:
        more, _, refusals = new_versions(
            [CAMPAIGN | changes],
            Versions(rows),
            on(day),
            first_unpublished=on(day),
            holdout=0.1,
            seed=0,
            has_drawn=lambda _: drawn,
        )
        rows, refused = rows + more, refused + refusals
    return Versions(rows), refused


def books(rows, posted=(), known=None, accepted=(("k", 10),), rules=RULES, **terms):
    known = known or versions((1, terms))[0]
    events = [purchase(day, 0, hour=9) | {"campaign_id": name} for name, day in accepted]
    return Books("c", acceptances(events, known), rows, list(posted), known, rules)


def rewards(rows, **options):
    entries = books([purchase(*row[:2], **dict(*row[2:])) for row in rows], **options).new_entries(
        on(999)
    )
    return [
        float(entry["reward"])
        for entry in sorted(standing(entries), key=lambda e: e["purchased_at"])
    ]


@pytest.mark.parametrize(
    ("rows", "terms", "expected"),
    [
        ([(9, 50), (11, 80), (12, 90)], {}, [8]),
        ([(26, 80)], {}, []),
        ([(10, 50, {"hour": 8}), (10, 80, {"hour": 0})], {}, [8]),
        ([(11, 19.99), (12, 20)], {"min_amount": 20}, [2]),
        ([(11, 500)], {"max_amount": Decimal(100)}, [10]),
        ([(11, 3)], {"discount_type": "amount"}, [3]),
        ([(11, 10.05)], {}, [1.01]),
        ([(11, 1234)], {"rules": RULES._replace(decimals=0)}, [123]),
        ([(11, 80), (12, 90)], {"rules": RULES._replace(since=on(12))}, []),
        ([(11, 100), (40, -25)], {}, [7.5]),
        ([(11, 100), (102, -25)], {}, [10]),
        ([(11, 30), (12, -15)], {"min_amount": 20}, [0]),
        ([(11, 500), (12, -300)], {"max_amount": Decimal(100)}, [10]),
        ([(11, 80), (12, -60), (13, -20)], {}, [0]),
        ([(10, -20), (11, 80)], {}, [8]),
        ([(11, 80), (12, 40), (13, -10), (14, 70)], {"max_per_customer": 2}, [8, 3]),
        ([(10, 100), (40, 250), (45, -250)], {}, [10]),
        ([(10, 80), (10, 80), (11, -80)], {}, [8]),
        ([(2, 300), (10, 100), (12, -300)], {}, [10]),
        ([(10, 1000), (11, 1), (12, -1000)], {"max_per_customer": 2}, [0, 0.1]),
        ([(10, 100), (11, 20), (12, -100), (13, 50)], {}, [0, 5]),
        (
            [(10, 80, {"transaction_id": "a"}), (11, 80), (12, -80, {"transaction_id": "a"})],
            {},
            [0],
        ),
        ([(10, 80, {"transaction_id": "a"}), (12, -80, {"original_transaction_id": "z"})], {}, [8]),
        (
            [
                (10, 80, {"transaction_id": "a"}),
                (12, -30, {"original_transaction_id": "a", "merchant_id": "n"}),
            ],
            {},
            [5],
        ),
    ],
)
def test_worked_rewards(rows, terms, expected):
    assert rewards(rows, **terms) == expected


def test_a_purchase_redeems_one_offer():
    (first,) = versions((1, {}))[0]
    known = Versions([vars(first), vars(first) | {"campaign_id": "a", "discount": Decimal(50)}])
    assert rewards([(12, 80), (13, 40)], known=known, accepted=[("k", 10), ("a", 11)]) == [8, 20]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([purchase(12, 100, merchant_id="remapped")], []),
        ([purchase(12, 100, hour=17)], []),
        ([purchase(11, 500), purchase(12, 100)], []),
        ([purchase(12, 60)], [("reversed", -4)]),
        ([purchase(12, 120)], [("adjusted", 2)]),
        ([], [("reversed", -10)]),
        ([purchase(13, 30)], [("reversed", -10), ("earned", 3)]),
        (
            [purchase(12, 100, merchant_id="n"), purchase(14, -50, merchant_id="n")],
            [("reversed", -5)],
        ),
    ],
)
def test_only_a_change_to_its_purchase_changes_a_posted_reward(rows, expected):
    posted = books([purchase(12, 100)]).new_entries(on(12))
    found = books(rows, posted).new_entries(on(20))
    assert [(entry["kind"], entry["amount"]) for entry in found] == expected


def test_an_acceptance_keeps_its_terms():
    known, _ = versions((1, {}), (10, {"discount": Decimal(5), "end_date": on(11)}))
    assert rewards([(20, 100)], known=known) == [10]
    assert rewards([(11, 100), (20, 100)], known=known, accepted=[("k", 11)]) == [5]


def test_accepting_again_after_an_extension_gives_the_new_dates_and_no_further_use():
    known, _ = versions((1, {}), (20, {"end_date": on(60)}))
    twice = [("k", 10), ("k", 30)]
    assert rewards([(40, 100)], known=known, accepted=twice) == [10]
    assert rewards([(11, 50), (40, 100)], known=known, accepted=twice) == [5]


def test_a_reused_id_inherits_no_acceptance():
    known, _ = versions(
        (1, {}), (50, {"start_date": on(32), "end_date": on(60), "holdout": 0.3}), drawn=True
    )
    assert rewards([(40, 100)], known=known) == []
    assert rewards([(11, 50), (40, 100)], known=known, accepted=[("k", 10), ("k", 35)]) == [5, 10]


def test_a_holdout_is_fixed_once_it_has_drawn():
    edits = (1, {}), (2, {"changed_by": "Sam", "holdout": 0.1}), (3, {"holdout": 0.0})
    assert [terms.holdout for terms in versions(*edits)[0]] == [0.1, 0]
    known, (refusal,) = versions(*edits, drawn=True)
    assert [terms.holdout for terms in known] == [0.1] and "can't change from 0.1" in refusal


ROWS = st.lists(
    st.tuples(st.integers(1, 31), st.sampled_from([20, 50, 80, -20, -50, -80, -5])), max_size=12
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(ROWS, st.sampled_from([1, 2]), st.sampled_from([None, 30]))
def test_nightly_posting_equals_an_obvious_replay(pairs, uses, least):
    rows, posted = [purchase(day, amount, hour=10 + n) for n, (day, amount) in enumerate(pairs)], []
    terms = {"max_per_customer": uses, "min_amount": least}
    for night in sorted({row["date"] for row in rows}):
        posted += books([r for r in rows if r["date"] <= night], posted, **terms).new_entries(night)
    trade = [(row["date"], row["amount"]) for row in sorted(rows, key=lambda row: row["timestamp"])]
    assert sum(entry["amount"] for entry in posted) == reward_total(trade, on(10), CAMPAIGN | terms)
    assert len({entry["entry_id"] for entry in posted}) == len(posted)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(ROWS, st.sampled_from([1, 2]), st.integers())
def test_rows_that_come_and_go_in_any_order_leave_sound_books(pairs, uses, seed):
    rng, rows, posted = random.Random(seed), [], []
    for day, amount in pairs:
        rows = [row for row in rows if rng.random() > 0.1] + [purchase(day, amount)]
        new = books(rows, posted, max_per_customer=uses).new_entries(on(40))
        assert new == books(rng.sample(rows, len(rows)), posted, max_per_customer=uses).new_entries(
            on(40)
        )
        posted += new
        assert not books(rows, posted, max_per_customer=uses).new_entries(on(41))
        paid = [entry["reward"] for entry in standing(posted) if entry["reward"]]
        assert len(paid) <= uses and sum(paid) == sum(entry["amount"] for entry in posted)
    assert len({entry["entry_id"] for entry in posted}) == len(posted)


def grouped(*new_days, confidence=0.9, former=(), purchases=9):
    """Rules under which m and n are two outlets of one brand."""
    rows = [("m", "m", "brand:b", 1, former, purchases), ("n", "n", "brand:b", confidence, (), 5)]
    named = Advertisers(
        ["m", "brand:b", "brand:old"],
        pd.DataFrame([(*row, True, None) for row in rows], columns=COLUMNS),
    )
    return RULES._replace(advertisers=named, new_days={on(day) for day in new_days})


@pytest.mark.parametrize(
    ("advertiser", "rules", "paid"),
    [
        ("brand:b", grouped(), 5),
        ("m", grouped(), 0),
        ("brand:b", grouped(confidence=0.6), 0),
        ("brand:old", grouped(former=["brand:old"]), 5),
        ("brand:old", grouped(former=["brand:old"], purchases=1), 0),  # it was only a small part
        ("brand:old", grouped(), 0),
    ],
)
def test_money_follows_confident_matches_of_what_the_campaign_names(advertiser, rules, paid):
    owed = books([purchase(12, 50, merchant_id="n")], rules=rules, merchant_id=advertiser)
    assert sum(entry["amount"] for entry in owed.new_entries(on(12))) == paid


def test_a_new_refund_counts_at_any_outlet_but_a_regrouping_reverses_nothing():
    rows = [purchase(12, 50), purchase(14, -20, merchant_id="n")]
    posted = books(rows).new_entries(on(14))
    assert [entry["amount"] for entry in posted] == [5]
    assert not books(rows, posted, rules=grouped(15)).new_entries(on(15))
    posted += books(rows, posted, rules=grouped(14)).new_entries(on(14))
    assert [entry["amount"] for entry in posted] == [5, -2]
    assert not books(rows, posted, rules=grouped(15)).new_entries(on(15))


@pytest.mark.parametrize("refund", [-20, -50])
def test_a_refund_stays_counted_when_its_descriptor_leaves_the_brand(refund):
    rows = [purchase(12, 50), purchase(14, refund, merchant_id="n")]
    posted = books(rows, rules=grouped(14)).new_entries(on(14))
    assert sum(entry["amount"] for entry in posted) == (50 + refund) / 10
    assert not books(rows, posted).new_entries(on(15))


def test_leaving_out_irrelevant_rows_changes_no_entry():
    rng, known, dropped = random.Random(0), versions((1, {"max_per_customer": 2}))[0], 0
    brands = [("m", "m", "brand:m"), ("m2", "m2", "brand:m")]
    identities = pd.DataFrame([(*ids, 1, [], 1, True, None) for ids in brands], columns=COLUMNS)
    rules = RULES._replace(
        advertisers=Advertisers(["m"], identities), new_days=list(map(on, range(30)))
    )
    accepted = pa.table({"customer_id": ["c"], "campaign_id": ["k"]})
    schema = pa.schema(
        {"customer_id": pa.string(), "purchased_on": pa.date32()}
        | {"purchased_at": pa.timestamp("us", "UTC"), "purchased_from": pa.string()}
        | {"refunded_by": pa.list_(pa.string())}
    )

    def row(number):
        amount, original = rng.choice([20, 50, 50, -20, -50]), rng.choice([None, None, "0", "1"])
        more = {"transaction_id": str(number), "merchant_id": rng.choice(["m", "m2", *"xyz"])}
        more["original_transaction_id"] = original if amount < 0 else None
        return purchase(rng.randrange(8, 20), amount, customer_id="c", **more)

    def entries(rows, posted):
        return books(rows, posted, known, rules=rules).new_entries(on(30))

    def facts(entries):
        return sorted(repr(e | {"entry_id": None, "reward_id": None}) for e in entries)

    for _ in range(60):
        rows = list(map(row, range(8)))
        posted = entries(rows[:5], [])
        rows[rng.randrange(5)]["merchant_id"] = rng.choice("xyz")  # remapped since
        stored = pa.Table.from_pylist(posted, schema)
        every = pa.Table.from_pylist(rows)
        kept = relevant(every, accepted, stored, known, rules.advertisers)
        assert facts(entries(kept.to_pylist(), posted)) == facts(entries(every.to_pylist(), posted))
        dropped += len(rows) - len(kept)
    assert dropped > 60
