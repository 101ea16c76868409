"""The whole pipeline on real transactions, against independent calculations."""

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

import oracles
from benchmarks.toronto import CAMPAIGNS_SOURCE, SETTINGS
from project import Project
from public_data import public_data
from spendgraph.core import mcc
from spendgraph.core.metrics import calibration_error, rmse

pytestmark = pytest.mark.slow
NIGHT = "2019-06-30"


@pytest.fixture(scope="module")
def toronto(tmp_path_factory):
    path = public_data("toronto/transactions.parquet")
    settings = SETTINGS.format(data=public_data("")) + CAMPAIGNS_SOURCE
    project = Project(tmp_path_factory.mktemp("toronto"), settings)
    rows = pd.read_parquet(path)
    rows = rows[rows["transaction_date"].astype(str).between("2019-01-01", NIGHT)]
    shops = rows[rows["merchant_type"].isin(["5411", "5200", "5251"])]["merchant"].value_counts()
    campaigns = {
        "campaign_id": ["all", "new", "keep", "long"],
        "merchant_id": shops.index[:4],
        "start_date": "2019-06-21",
        "end_date": ["2019-07-30"] * 3 + ["2019-09-28"],
        "discount_type": "percent",
        "discount": 10,
        "redemptions_target": 50,
        "opportunity": [None, "win_new_customers", "keep_customers", None],
    }
    project.write("campaigns.csv", pd.DataFrame(campaigns))
    project(f"run --date {NIGHT}")
    project.typed, project.identities = (
        project.read("purchases"),
        project.read("merchant_identities", NIGHT),
    )
    project.purchases = oracles.at_outlets(project.typed, project.identities)
    return project


@pytest.fixture(scope="module")
def period(toronto):
    return oracles.between(toronto.purchases, "2019-01-01", NIGHT)


def marketable(toronto, first, last):
    rows = oracles.between(
        toronto.purchases.assign(typed=toronto.typed["merchant_id"]), first, last
    )
    rows = rows.assign(sensitive=rows["mcc"].isin(mcc.expand(mcc.SENSITIVE)))
    allowed = (rows["amount"] > 0) & ~rows["sensitive"]
    for seller in ("typed", "merchant_id"):
        codes = rows.groupby([seller, "mcc", "sensitive"], as_index=False).size()
        usual = codes.sort_values(["size", "sensitive"]).groupby(seller)["sensitive"].last()
        allowed &= ~rows[seller].map(usual).eq(True)
    return rows[allowed]


def test_every_row_and_cent_arrives(toronto):
    source = pd.read_parquet(public_data("toronto/transactions.parquet"))
    assert len(toronto.purchases) == len(source) == 223_873
    assert toronto.purchases["amount"].sum() * 100 == (source["amount"] * 100).round().sum()
    assert sorted(toronto.purchases["date"]) == sorted(source["transaction_date"])


def test_every_table_is_filled_and_plain(toronto):
    night = toronto.night()
    empty = {name for name, rows in night.items() if rows.empty}
    assert empty == {"quarantine"}
    assert {"offers", "merchant_performance", "recommendations", "campaign_lift"} <= night.keys()
    for name in night:
        table = DeltaTable(toronto.warehouse / name)
        assert table.protocol().min_reader_version == 1
        assert all(field.metadata["comment"] for field in table.schema().fields)


def test_edges(toronto, period):
    found = toronto.read("merchant_edges", NIGHT).set_index(["src", "dst"])["shared_customers"]
    assert found.to_dict() == oracles.edges(period, oracles.eligible(period, 2).index)


def test_features(toronto, period):
    shops = oracles.eligible(period, 2)
    expected = shops.join(oracles.network(shops, oracles.edges(period, shops.index)))
    found = toronto.read("merchant_features", NIGHT).set_index("merchant_id")
    assert found["geographic_diversity"].isna().all()
    found = found[expected.columns].astype({"revenue": float})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=1e-9)


def test_labels(toronto):
    then, now = toronto.read("merchant_identities", "2018-12-31"), toronto.identities
    new = now[~now["merchant_id"].isin(then["merchant_id"])]
    rows = oracles.at_outlets(oracles.at_outlets(toronto.typed, new), then)
    before = oracles.eligible(oracles.between(rows, "2018-07-01", "2018-12-31"), 2)
    after = oracles.trade(oracles.between(rows, "2019-01-01", NIGHT))
    found = toronto.read("merchant_labels", NIGHT).set_index("merchant_id")
    assert found["label"].to_dict() == oracles.labels(before, after).to_dict()
    assert (found["purchases_change"] == -1).any()


@pytest.mark.parametrize("campaign", ["all", "new", "keep"])
def test_salience(toronto, campaign):
    sales = marketable(toronto, "2018-07-01", NIGHT)
    found = toronto.read("customer_salience").query("campaign_id == @campaign")
    found, merchant = (
        found.set_index("customer_id"),
        oracles.at_outlets(found, toronto.identities)["merchant_id"].iloc[0],
    )
    expected = oracles.factors(sales, merchant).reindex(sorted(set(sales["customer_id"])))
    audience = {"all": slice(None), "new": expected["share"] == 0, "keep": expected["share"] >= 0.6}
    expected = expected[audience[campaign]].drop(columns="share")
    expected = expected.fillna({"activity": 0, "loyalty": 0})
    category = oracles.commonest(sales, "category")[merchant]  # noqa: F841
    chances = toronto.read("purchase_likelihood").query("category == @category")
    expected["likelihood"] = chances.set_index("customer_id")["likelihood"]
    weighted = ["likelihood", "fitness"] if campaign == "new" else list(expected.columns)
    expected["user_salience"] = expected[weighted].mean(axis=1).fillna(0)
    expected["salience"] = 0.7 * expected["user_salience"] + 0.3 * 10 / 40
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_names=False, rtol=1e-9)
    assert toronto.read("campaign_salience").set_index("campaign_id")["audience_size"][
        campaign
    ] == len(expected)


def test_likelihood_beats_its_baseline_and_is_calibrated_at_90_days(toronto):
    sales = marketable(toronto, "2018-07-01", NIGHT)
    category = oracles.commonest(sales, "category")
    pair = ["customer_id", "category"]

    def bought(rows, first, last):
        later = marketable(toronto, first, last)
        pairs = set(
            zip(
                later["customer_id"],
                later["merchant_id"].map(category).fillna(later["category"]),
                strict=True,
            )
        )
        return np.array(
            [both in pairs for both in zip(rows["customer_id"], rows["category"], strict=True)]
        )

    sales = sales.assign(category=sales["merchant_id"].map(category))
    sales["month"] = (pd.Timestamp(NIGHT) - pd.to_datetime(sales["date"])).dt.days // 30
    months = sales[sales["month"] < 12].groupby(pair)["month"].nunique() / 12
    rows = toronto.read("purchase_likelihood").join(months, on=pair).fillna({"month": 0})
    rows = rows[rows["category"].isin(sales["category"].value_counts().index[:15])]
    truth = bought(rows, "2019-07-01", "2019-07-30")
    assert set(rows["model"]) == {"forest"}
    assert rmse(truth, rows["likelihood"]) < 0.97 * rmse(truth, rows["month"])

    long = toronto.read("customer_salience").query("campaign_id == 'long'").dropna(subset="fitness")
    long = long.assign(
        category=oracles.at_outlets(long, toronto.identities)["merchant_id"].map(category)
    )
    assert (
        calibration_error(bought(long, "2019-07-01", "2019-09-28"), long["likelihood"].to_numpy())
        < 0.06
    )


def test_the_outlook_is_right_more_often_than_chance(toronto, period):
    from sklearn.metrics import roc_auc_score

    after = oracles.trade(oracles.between(toronto.purchases, "2019-07-01", "2019-12-31"))
    truth = oracles.labels(oracles.eligible(period, 2), after)
    found = toronto.read("merchant_performance").set_index("merchant_id").loc[truth.index]
    assert set(found["model"]) == {"forest"}
    assert roc_auc_score(truth, found[["p_medium", "p_poor", "p_well"]], multi_class="ovr") > 0.64


def test_the_watchlist_scores_the_right_outlets_better_than_the_simple_rule(toronto):
    from sklearn.metrics import roc_auc_score

    truth = oracles.declines(toronto.purchases, NIGHT, 2)
    found = toronto.read("merchant_watchlist").set_index("merchant_id")
    # An outlet that was two a period ago may be eligible only as one.
    assert set(found.index) <= set(truth.index) and len(found) > 0.98 * len(truth)
    truth = truth.loc[found.index]
    ours, rule = (roc_auc_score(truth["declined"], p) for p in (found["p_decline"], truth["rule"]))
    assert set(found["model"]) == {"forest"} and ours > rule
    worst = found["rank"].idxmin()
    said = toronto(["explain", "--merchant", worst])
    assert (
        "rank 1," in said and f"Listed since {NIGHT}" in said and found["reasons"][worst][0] in said
    )
    assert toronto.read("merchant_performance")["reasons"].map(len).mean() > 1
