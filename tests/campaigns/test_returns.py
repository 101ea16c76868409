"""A campaign from its draw to its measured return, with an effect that the test plants."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from project import QUICK, Project

pytestmark = pytest.mark.slow
SETTINGS = """
[sources.transactions]
path = "landing/*.csv"
[sources.campaigns]
path = "campaigns.csv"
[sources.offer_events]
path = "events.csv"
[marketing]
consent = "assume"
"""
TERMS = {"start_date": "2024-02-01", "end_date": "2024-02-20", "discount_type": "amount"}
TERMS |= {"discount": 2, "redemptions_target": 100, "holdout": 0.5}
SHEET = [
    {"campaign_id": "all", "merchant_id": "shop"},
    {"campaign_id": "back", "merchant_id": "cafe", "opportunity": "Win back lapsed", "holdout": 0},
    {"campaign_id": "poach", "merchant_id": "kiosk", "competitors": "Rival, cafe"},
    {
        "campaign_id": "next",
        "merchant_id": "shop",
        "start_date": "2024-03-01",
        "end_date": "2024-03-30",
    },
]
KINDS = pd.Series(np.resize(["new", "lapsed", "existing"], 3000), [f"c{n}" for n in range(3000)])


def bought(customers, merchant, day, amount=20):
    rows = {"customer_id": list(customers), "merchant_id": merchant, "timestamp": day}
    return pd.DataFrame(rows | {"amount": amount, "mcc": "5411"})


def of_kind(kind):
    return KINDS.index[kind == KINDS]


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    """Existing customers buy again regardless. The offer moves four in ten of the new ones."""
    bank, rng = (
        Project(tmp_path_factory.mktemp("returns"), SETTINGS + QUICK),
        np.random.default_rng(0),
    )
    past = [
        bought(of_kind("new"), "rival", "2024-01-20"),
        bought(of_kind("lapsed"), "shop", "2023-11-02"),  # 90 days before the draw
        bought(of_kind("existing"), "shop", "2023-11-03"),
        bought(["c1", "c2"], "cafe", ["2023-11-02", "2023-11-03"]),
        bought(["c4"], "kiosk", "2024-01-31"),  # on the night of the draw, so before it
    ]
    bank.write("landing/past.csv", pd.concat(past))
    bank.write("campaigns.csv", pd.DataFrame([TERMS | row for row in SHEET]))
    bank.write(
        "events.csv", "customer_id,campaign_id,type,timestamp\nc0,all,impression,2024-01-01\n"
    )
    bank("run --date 2024-01-31 --accept-feed")
    bank.first, bank.preview = bank.night(), bank("preview --campaign all")

    draws = bank.first["campaign_draws"].query("campaign_id == 'all'").set_index("customer_id")
    bank.held_out = draws["held_out"]
    shown = of_kind("new").intersection(draws.index[~draws["held_out"]])
    bank.moved = shown[rng.random(len(shown)) < 0.4]
    regulars = of_kind("existing")[::2]
    later = [
        bought(bank.moved, "shop", "2024-02-10", 30),
        bought(regulars, "shop", "2024-02-20", rng.integers(10, 40, len(regulars))),
        bought(of_kind("lapsed"), "shop", "2024-02-21"),  # after the end
        bought(["c0"], "rival", "2024-02-29"),
    ]
    bank.write("landing/later.csv", pd.concat(later))
    takers = [*bank.moved, draws.index[draws["held_out"] & (KINDS[draws.index] == "lapsed")][0]]
    events = {"campaign_id": "all", "type": "acceptance", "timestamp": "2024-02-02"}
    bank.write("events.csv", pd.DataFrame({"customer_id": takers} | events))
    bank("run --date 2024-02-29 --accept-feed")
    bank.lift = bank.night()["campaign_lift"]
    return bank


def test_lapsed_and_competitors_audiences(bank):
    audiences = bank.first["customer_salience"].groupby("campaign_id")["customer_id"].agg(set)
    assert audiences["back"] == {"c1"}
    assert audiences["poach"] == {*of_kind("new"), "c1", "c2"}
    assert "outside its audience, by lapsed_days" in bank("explain --customer c2 --date 2024-01-31")
    assert "Detectable return" in bank.preview and "To detect a return of 3" in bank.preview


def test_the_planted_return_is_found(bank):
    row, truth = bank.lift.set_index("campaign_id").loc["all"], 30 * len(bank.moved)
    assert 0 < row["incremental_spend_low"] < truth < row["incremental_spend_high"] < 1.5 * truth
    assert row["incremental_visits_low"] < len(bank.moved) < row["incremental_visits_high"]
    assert row["cost"] == Decimal(2 * len(bank.moved))
    assert row["return_on_spend_low"] < 15 < row["return_on_spend_high"]
    assert (row["spend_verdict"], row["held_out_acceptances"]) == ("positive", 1)
    for (kind, held_out), count in bank.held_out.groupby(KINDS).value_counts().items():
        assert row[f"{kind}_{'held_out' if held_out else 'treated'}"] == count
    assert row["new_buyers"] == len(bank.moved) and row["new_spend"] == pytest.approx(truth, 0.05)
    assert row["existing_spend_low"] < 0 < row["existing_spend_high"]
    assert row["lapsed_buyers"] == 0 and pd.isna(row["lapsed_spend"])


def test_what_cannot_be_measured_says_why_and_the_rest_is_pooled(bank):
    campaigns = bank.lift.query("scope == 'campaign'").set_index("campaign_id")
    assert campaigns["reason"].dropna().to_dict() == {
        "back": "nobody was held out",
        "poach": "nobody has bought yet",
        "next": "nobody has been drawn yet",
    }
    assert campaigns["incremental_spend"].count() == 1
    pools = bank.lift.query("scope != 'campaign'").fillna({"merchant_id": "everyone"})
    pools = pools.set_index("merchant_id")
    assert set(pools.index) == {"shop", "cafe", "kiosk", "everyone"}
    assert pools["incremental_spend"].dropna().to_dict() == dict.fromkeys(
        ["shop", "everyone"], campaigns["incremental_spend"]["all"]
    )
    assert pools["treated"]["everyone"] == campaigns["treated"][["all", "poach"]].sum()


def test_uplift_serves_only_once_it_is_proven_and_favours_those_who_move(bank):
    assert list(bank.read("models").query("model == 'uplift'")["method"]) == ["baseline", "uplift"]
    assert bank.first["offers"]["uplift"].isna().all()
    scores = bank.night()["customer_salience"].set_index("customer_id")
    uplift = scores["uplift"].groupby(KINDS).mean()
    assert uplift["new"] > uplift["existing"]
    blend = 0.7 * (scores["user_salience"] + scores["uplift"]) / 2
    assert np.allclose(scores["salience"], blend)
    assert ", uplift 0." in bank("explain --customer c3")


def test_the_advertiser_gets_its_own_page(bank, tmp_path):
    bank(f"report --advertiser shop --out {tmp_path}/shop.html")
    page = (tmp_path / "shop.html").read_text()
    assert f"{2 * len(bank.moved):,.2f}" in page and "kiosk" not in page and "poach" not in page
