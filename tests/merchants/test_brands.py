"""Descriptors, outlets and brands through the command line, on a worked example."""

from decimal import Decimal

import pandas as pd
import pytest

from project import QUICK, Project

pytestmark = pytest.mark.slow
SETTINGS = """
[sources.transactions]
path = "landing/*.csv"
[sources.merchants]
path = "merchants.csv"
[sources.customers]
path = "customers.csv"
[sources.campaigns]
path = "campaigns.csv"
[sources.offer_events]
path = "events.csv"
[offers]
holdout = 0
[fees]
subscription = 100
"""
HEADER = "customer_id,merchant_id,timestamp,amount,mcc\n"
NORTH, SOUTH, NEW = (f"THE MAPLE HARDWARE #{store}" for store in (7013, 7129, 7200))
SHEET = """campaign_id,brand,merchant_id,start_date,end_date,discount_type,discount,redemptions_target,opportunity
all,Maple Hardware,,2024-01-10,2024-02-20,percent,10,5,
new,the maple hardware,,2024-01-10,2024-02-20,percent,10,5,win_new_customers
one,,THE MAPLE HARDWARE #7013,2024-01-10,2024-02-20,amount,3,5,
"""  # noqa: E501


def rows(*purchases):
    return HEADER + "".join(f"{row},5251\n" for row in purchases)


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    """January has two outlets. In February come a third, a refund at another, and an alias."""
    bank = Project(tmp_path_factory.mktemp("brands"), SETTINGS + QUICK)
    places = f"{NORTH},44,-79\n{SOUTH},43,-79\nQUILL TOOLS,43.5,-79\n"
    bank.write("merchants.csv", "merchant_id,latitude,longitude\n" + places)
    homes = {"ann": 44, "bob": 44, "cat": 44, "dan": 43.1, "eve": 43.9, "fay": 43}
    people = "".join(f"{name},yes,{north},-79\n" for name, north in homes.items())
    bank.write("customers.csv", "customer_id,marketing_consent,latitude,longitude\n" + people)
    accepted = ("ann,all", "bob,one", "cat,all")
    events = "".join(f"{pair},acceptance,2024-01-15\n" for pair in accepted)
    bank.write("events.csv", "customer_id,campaign_id,type,timestamp\n" + events)
    bank.write(
        "landing/january.csv",
        rows(
            *(f"ann,{SOUTH},2024-01-20,50", f"bob,{SOUTH},2024-01-20,60"),
            *(f"bob,{NORTH},2024-01-21,20", "cat,MH ONLINE 8841,2024-01-22,80"),
            *(f"{name},QUILL TOOLS,2024-01-31,9" for name in ("dan", "eve", "fay")),
            f"fay,{SOUTH},2024-01-05,9",
        ),
    )
    bank.write("campaigns.csv", SHEET.replace("Maple Hardware", "Mapel Hardwear"))
    bank.checked = bank._call("check")
    bank.write("campaigns.csv", SHEET)
    bank("run --date 2024-01-31")
    bank.january = bank.night()

    bank.write("landing/february.csv", rows(f"ann,{NEW},2024-02-01,-20"))
    bank.write("aliases.csv", "Merchant ID;Brand\nMH ONLINE*;Maple Hardware\n")
    bank.configure('[sources.merchant_aliases]\npath = "aliases.csv"')
    bank("run rewards --date 2024-02-01")
    return bank


def test_check_suggests_the_brand_before_any_run(bank):
    code, said, _ = bank.checked
    assert code == 1 and "Campaign all: its brand, 'Mapel Hardwear', is unknown" in said
    assert "(brand:maple-hardware)" in said and "Campaign new" not in said


def test_new_descriptors_are_placed_that_night_and_the_others_hold(bank):
    before, after = (
        bank.read("merchant_identities", night).set_index("merchant_id")
        for night in ("2024-01-31", "2024-02-01")
    )
    assert set(before["brand_id"][[NORTH, SOUTH]]) == {"brand:maple-hardware"}
    assert NEW not in before.index and before["outlet_id"].is_unique
    moved = after["brand_id"] != before["brand_id"].reindex(after.index)
    assert after["brand_id"][moved].to_dict() == dict.fromkeys(
        ["MH ONLINE 8841", NEW], "brand:maple-hardware"
    )


def test_audiences_distance_and_the_draw_follow_the_brand(bank):
    scores = bank.january["customer_salience"].set_index(["campaign_id", "customer_id"])
    assert set(scores.loc["new"].index) == {"cat", "dan", "eve"}  # fay has used the south shop
    proximity = scores["proximity"].round(3)  # a tenth of a degree is 11.1 km
    assert proximity["new", "dan"] == proximity["new", "eve"] == proximity["one", "eve"] == 0.329
    assert proximity["one", "dan"] == 0
    offers = bank.january["offers"].query("customer_id == 'dan'")
    assert sorted(offers["merchant_id"]) == [NORTH, "brand:maple-hardware"]


def test_rewards_refunds_and_the_bill_follow_the_brand(bank):
    entries = bank.read("reward_entries").sort_values(["as_of", "customer_id"])
    assert entries[["customer_id", "merchant_id", "amount"]].to_numpy().tolist() == [
        ["ann", "brand:maple-hardware", 5],
        ["bob", NORTH, 3],
        ["ann", "brand:maple-hardware", -2],
        ["cat", "brand:maple-hardware", 8],  # missed, until the alias came
    ]
    bill = bank.january["merchant_statements"].set_index("merchant_id")["total"]
    assert bill.to_dict() == {"brand:maple-hardware": Decimal(105), NORTH: Decimal(103)}


def test_a_recommendation_is_a_new_brand_at_its_nearest_outlet(bank):
    lists = bank.january["recommendations"].query("brand == 'Maple Hardware'")
    found = lists.set_index("customer_id")["merchant_id"]
    pd.testing.assert_series_equal(
        found, pd.Series({"cat": NORTH, "dan": SOUTH, "eve": NORTH}), check_names=False
    )


def test_brands_and_explain_say_what_counts(bank):
    said = bank(["brands", "maple hardware"])
    assert "139.00 in 4 purchases" in said and NORTH in said and "merchant_aliases" in said
    assert "MH ONLINE" not in said
    assert "No one brand is called" in bank(["brands", "zzz"])
    assert "4 descriptors make 4 outlets and 3 brands" in bank("brands")
    assert f"50.00 at {SOUTH}: earned 5.00" in bank("explain --customer ann")
    assert "not known to be of that brand" in bank("explain --customer cat")
    assert "new: not offered: outside its audience" in bank("explain --customer fay")


def test_refusers_descriptors_are_placed_but_teach_marketing_nothing(tmp_path):
    bank = Project(tmp_path, SETTINGS.partition("[sources.campaigns]")[0])
    bank.write("merchants.csv", "merchant_id\nM001\nM002\nM003\n")
    bank.write("customers.csv", "customer_id,marketing_consent\nann,yes\nbob,yes\ncat,no\n")
    sales = [("ann", "M001", NORTH, 5), ("bob", "M002", NORTH, 9), ("cat", "M003", SOUTH, 7)]
    header = "customer_id,merchant_id,merchant_name,timestamp,amount,mcc\n"
    bank.write(
        "landing/a.csv",
        header + "".join(f"{c},{m},{n},2024-01-2{d},5,5251\n" for c, m, n, d in sales),
    )

    def placed(night):
        bank(f"run merchant_identities --date {night} --accept-feed")
        rows = bank.read("merchant_identities", night)
        assert set(rows["brand_id"]) == {"brand:maple-hardware"}
        return list(zip(rows["outlet_id"], rows["marketable"], strict=True))

    assert placed("2024-01-31") == [("M001", True), ("M001", True), ("M003", False)]
    bank.write("customers.csv", "customer_id,marketing_consent\nann,no\nbob,yes\ncat,no\n")
    assert placed("2024-02-29") == [("M002", False), ("M002", True), ("M003", False)]
    bank.write("customers.csv", "customer_id,marketing_consent\nann,yes\nbob,no\ncat,no\n")
    # A year on, a refusal still takes back what its purchases taught.
    bank.write("landing/b.csv", header + f"cat,M003,{SOUTH},2025-01-31,5,5251\n")
    assert [is_marketable for _, is_marketable in placed("2025-01-31")] == [True, False, False]
