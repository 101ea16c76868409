"""One small bank with every source: what a night holds, and what may not change it."""

import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import oracles
from oracles import at_outlets
from project import assert_same
from spendgraph import tables
from spendgraph.campaigns.login import draw_offers, nightly_nonce
from spendgraph.core import mcc
from spendgraph.kernels.geo import distance_km
from spendgraph.simulate.bank import LAST_DAY

MARKETING = [
    *("likelihood_models", "purchase_likelihood", "customer_segments", "recommendations"),
    *("campaign_salience", "customer_salience", "offers", "campaign_draws"),
]


@pytest.fixture(scope="module")
def night(bank):
    return bank.night()


@pytest.fixture(scope="module")
def sales(night):
    return at_outlets(night["purchases"].query("amount > 0"), night["merchant_identities"])


def test_every_declared_table_is_published(night):
    assert tables.ALL.keys() - night.keys() == {
        *("published", "revisions", "runs", "redelivered", "last_versions"),
        *("adjustments", "withheld_recommendations", "merchant_aliases", "brands"),
        *("model_decisions", "shadow_scores", "packed_purchases", "packed_sellers"),
        "packed_profiles",
    }


def test_rows_and_amounts_reconcile(bank, night):
    source = pd.read_parquet(bank.folder / "landing" / "transactions")
    totals = (
        night["deliveries"].query("source == 'transactions'").drop(columns=["source", "file"]).sum()
    )
    assert totals["rows"] == len(source)
    assert totals["amount"] == source["amount"].dropna().sum()
    assert totals["accepted"] == len(night["purchases"])
    assert totals["accepted_amount"] == night["purchases"]["amount"].sum()
    assert totals["quarantined"] == len(night["quarantine"])


def test_a_short_history_is_said_and_the_baseline_serves(bank, night):
    assert "needs 18 months of history" in bank.said
    assert set(night["merchant_performance"]["model"]) == {"baseline"}
    assert "serves baseline" in bank("status")


def test_edges_equal_a_motif_query(spark, night, sales):
    from graphframes import GraphFrame

    sales = sales[sales["date"].astype(str).between("2025-12-01", str(LAST_DAY))]
    sales = sales[sales["merchant_id"].isin(night["merchant_features"]["merchant_id"])]
    visits = spark.createDataFrame(sales[["customer_id", "merchant_id"]].drop_duplicates()).toDF(
        "src", "dst"
    )
    graph = GraphFrame(
        visits.select("src").union(visits.select("dst")).toDF("id").distinct(), visits
    )
    pairs = (
        graph.find("(c)-[]->(a); (c)-[]->(b)").where("a.id < b.id").groupBy("a.id", "b.id").count()
    )
    found = night["merchant_edges"][["src", "dst", "shared_customers"]]
    assert list(found.itertuples(index=False, name=None)) == sorted(map(tuple, pairs.collect()))


def test_merchant_and_customer_features(night, sales):
    from scipy.stats import entropy

    shop = night["merchant_features"].dropna(subset="places").nlargest(1, "places").iloc[0]
    place = night["merchants"].set_index("merchant_id").loc[shop["merchant_id"]]
    places = night["places"]
    near = places[
        distance_km(places["latitude"], places["longitude"], place["latitude"], place["longitude"])
        <= 0.2
    ]
    sales = sales.query("merchant_id == @shop.merchant_id")
    regulars = sales[sales["date"].astype(str) >= "2025-12-01"]["customer_id"]
    people = night["customers"][night["customers"]["customer_id"].isin(regulars)]
    edges = night["merchant_edges"].query("src == @shop.merchant_id or dst == @shop.merchant_id")
    neighbours = edges["src"].where(edges["src"] != shop["merchant_id"], edges["dst"])
    districts = neighbours.map(night["merchants"].set_index("merchant_id")["district"])
    expected = {
        "places": len(near),
        "place_diversity": entropy(near["category"].value_counts()),
        "age_mean": people["age"].mean(),
        "income_median": people["income"].median(),
        "job_type_entropy": entropy(people["job_type"].value_counts()),
        "home_districts": people["home_district"].nunique(),
        "geographic_diversity": entropy(edges.groupby(districts)["shared_customers"].sum()),
    }
    assert shop[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)


def test_quarters_and_explain_merchant(bank, night):
    rows = oracles.between(
        at_outlets(night["purchases"], night["merchant_identities"]), "2026-03-01", str(LAST_DAY)
    )
    expected = oracles.trade(rows)[["revenue", "purchases", "customers"]]
    spend = rows.groupby(["merchant_id", "customer_id"])["amount"].sum()
    expected["top_customer_revenue"] = spend.groupby("merchant_id").max()
    found = night["merchant_quarters"].set_index("merchant_id")[expected.columns]
    pd.testing.assert_frame_equal(found.astype(float), expected.astype(float))

    edge = night["merchant_edges"].nlargest(1, "shared_customers").iloc[0]
    said = bank(f"explain --merchant {edge['src']}")
    assert f"{expected['revenue'][edge['src']]:,.2f}" in said and "Watchlist: not scored" in said
    assert f"({edge['dst']}): {edge['shared_customers']}" in said
    assert "No merchant has the id" in bank.refuses("explain --merchant nonesuch")


def test_proximity_is_to_the_nearest_outlet(night):
    shops = night["merchants"].merge(night["merchant_identities"][["merchant_id", "brand_id"]])
    shops = pd.concat([shops, shops.assign(merchant_id=shops["brand_id"])])
    rows = night["customer_salience"].merge(night["customers"], on="customer_id")
    rows = rows.merge(shops, on="merchant_id", suffixes=("", "_shop"))
    rows = rows.dropna(subset=["latitude", "latitude_shop"]).query("not online")
    rows["km"] = distance_km(
        *(rows[c] for c in ("latitude", "longitude", "latitude_shop", "longitude_shop"))
    )
    nearest = rows.groupby(["customer_id", "campaign_id"])[["proximity", "km"]].min()
    assert len(rows) > len(nearest) > 0
    assert np.allclose(nearest["proximity"], np.exp(-nearest["km"] / 10), rtol=0, atol=1e-9)


def test_offers_keep_every_rule(night):
    offers = night["offers"].merge(night["campaign_versions"], on=["campaign_id", "merchant_id"])
    assert len(offers) == len(night["offers"]) > 0
    assert not offers.duplicated(["customer_id", "merchant_id"]).any()
    assert (offers["rank"] == offers.groupby("customer_id").cumcount() + 1).all()
    assert offers["rank"].max() <= 5
    assert (offers["status"] == "active").all() and (offers["end_date"] > LAST_DAY).all()
    assert (
        night["customers"]
        .set_index("customer_id")["marketing_consent"][offers["customer_id"]]
        .all()
    )

    pair = ["customer_id", "campaign_id"]
    assert offers[pair].merge(night["customer_salience"])["servable"].sum() == len(offers)
    assert offers[pair].merge(night["offer_events"].query("type == 'acceptance'")).empty
    draws = night["campaign_draws"]
    assert len(offers[pair].merge(draws.query("not held_out"))) == len(offers)
    assert draws["held_out"].any() and offers[pair].merge(draws.query("held_out")).empty


def test_tiers_bind_the_audience(night):
    categories = night["merchant_catalogue"][["merchant_id", "category"]]
    rows = (
        night["customer_salience"]
        .merge(categories)
        .merge(night["customer_segments"], on=["customer_id", "category"])
    )
    rows = rows.merge(night["campaigns"], on="campaign_id", suffixes=("", "_wanted"))
    filtered = 0
    for tier, opportunity, allowed in (
        ("frequency", "increase_frequency", {"low", "medium"}),
        ("spending", "increase_spending", {"low"}),
    ):
        assert set(rows[rows["opportunity"] == opportunity][tier]) <= allowed
        stated = rows.dropna(subset=f"{tier}_wanted")
        assert (stated[tier] == stated[f"{tier}_wanted"]).all()
        filtered += len(stated) + (rows["opportunity"] == opportunity).sum()
    assert filtered


def test_a_quota_is_a_hard_limit_and_is_used(night):
    candidates = night["customer_salience"].query("not held_out").groupby("campaign_id")["servable"]
    quotas = night["campaign_salience"].set_index("campaign_id")["quota"].dropna()
    quotas = quotas[quotas.index.isin(candidates.groups)]
    assert (quotas < candidates.size()[quotas.index]).any()
    assert (
        candidates.sum()[quotas.index] == np.minimum(quotas, candidates.size()[quotas.index])
    ).all()


def test_the_login_draw_is_the_nightly_draw(night):
    for customer, rows in night["customer_salience"].groupby("customer_id"):  # noqa: B007
        drawn = draw_offers(rows.to_dict("records"), 5, nightly_nonce(LAST_DAY))
        offered = night["offers"].query("customer_id == @customer")["campaign_id"]
        assert [row["campaign_id"] for row in drawn] == list(offered)


def test_recommendations_are_new_trading_and_for_everyone_who_consents(night, sales):
    rows, customers = night["recommendations"], night["customers"]
    assert set(rows["customer_id"]) == set(
        customers[customers["marketing_consent"].eq(True)]["customer_id"]
    )
    used = sales.merge(night["merchant_identities"][["merchant_id", "brand_id"]])
    assert rows.merge(used, on=["customer_id", "brand_id"]).empty
    assert not rows.duplicated(["customer_id", "brand_id"]).any()
    shops = night["merchants"].set_index("merchant_id").loc[rows["merchant_id"].unique()]
    assert not shops["mcc"].isin(mcc.expand(mcc.SENSITIVE)).any()
    last_sale = sales.groupby("merchant_id")["date"].max()[shops.index]
    assert (pd.to_datetime(last_sale) > "2026-03-01").all()


def test_discounts_equal_cashback(night):
    charged, credited = night["merchant_statements"], night["customer_statements"]
    in_may = night["redemptions"][night["redemptions"]["date"].astype(str) >= "2026-05-01"]
    assert charged["total"].sum() == credited["total"].sum() == in_may["reward"].sum() > 0
    assert len(in_may) < len(night["redemptions"])  # earlier ones count, but aren't paid here


def test_explain_agrees_with_the_tables(bank, night):
    offer = night["offers"].iloc[0]
    assert f"{offer['campaign_id']}: OFFERED, rank 1" in bank(
        f"explain --customer {offer['customer_id']}"
    )
    held = night["campaign_draws"].query("held_out").iloc[0]
    said = bank(f"explain --customer {held['customer_id']} --date {LAST_DAY}")
    assert f"{held['campaign_id']}: not offered: held out" in said
    assert "outside its audience" in said and "most salient" not in said
    refuser = night["customers"].query("marketing_consent == False")["customer_id"].iloc[0]
    assert "no marketing consent" in bank(f"explain --customer {refuser}")


def test_the_other_commands(bank, night, tmp_path):
    bank = bank.copy(tmp_path)
    before = sorted(bank.warehouse.rglob("*"))
    campaign = night["campaign_salience"].nlargest(1, "audience_size").iloc[0]
    assert f"Audience: {campaign['audience_size']:,} " in bank(
        f"preview --campaign {campaign['campaign_id']}"
    )
    assert "No good campaign" in bank.refuses("preview --campaign nonesuch")
    assert "All is in order" in bank("check")
    assert sorted(bank.warehouse.rglob("*")) == before
    assert "12 months of history" in bank.refuses("evaluate performance")
    said = bank(f"evaluate likelihood --out {tmp_path}/out")
    assert all(word in said for word in ("logistic: months", "+ demographics", "recall@0.7"))
    assert (tmp_path / "out" / "rmse-by-category.csv").exists()
    assert len(list((tmp_path / "out").glob("*.png"))) == 5
    bank(f"report --out {tmp_path}/report.html")
    assert campaign["campaign_id"] in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_evaluate_recommender_includes_spark_als_and_leaves_nothing_behind(
    bank, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "spendgraph.studies.recommend.evaluation.has_jax", lambda: False
    )  # for speed
    bank = bank.copy(tmp_path)
    bank(f"evaluate recommender --out {tmp_path}/out")
    (table,) = (tmp_path / "out").glob("*.csv")
    scores = pd.read_csv(table, index_col="model")
    chance = 10 / len(bank.read("merchant_catalogue"))
    assert (scores.loc[["popularity", "graph", "Spark ALS"], "recall@10"] > chance).all()
    assert not list(bank.warehouse.glob("_spendgraph/studies/*"))


def test_a_second_run_changes_nothing(bank, night, tmp_path):
    again = bank.copy(tmp_path)
    assert "profiles" not in again(f"run --date {LAST_DAY}")
    assert_same(again.night(), night)


def rewrite_transactions(bank, change):
    folder = bank.folder / "landing" / "transactions"
    rows = change(pd.read_parquet(folder))
    shutil.rmtree(folder)
    for part, third in enumerate(np.array_split(np.arange(len(rows)), 3)):
        bank.write(f"landing/transactions/{part}.parquet", rows.iloc[third])


@pytest.mark.slow
def test_row_order_partitions_and_the_future_change_nothing(bank, landed, spark, tmp_path):
    def shuffled_with_a_future(rows):
        future = rows.tail(2000).assign(
            timestamp=pd.Timestamp(LAST_DAY) + pd.Timedelta(days=1), transaction_id=None, mcc="5411"
        )
        return pd.concat([rows, future]).sample(frac=1, random_state=0)

    other = landed.copy(tmp_path)
    rewrite_transactions(other, shuffled_with_a_future)
    small_blocks = (
        "spark.sql.adaptive.advisoryPartitionSizeInBytes",
        "spark.sql.adaptive.coalescePartitions.minPartitionSize",
    )
    before = {name: spark.conf.get(name) for name in small_blocks}
    try:
        for name in small_blocks:
            spark.conf.set(name, "200k")
        other(f"run --date {LAST_DAY}")
    finally:
        for name, value in before.items():
            spark.conf.set(name, value)
    assert_same(other.results(), bank.results())


@pytest.mark.slow
def test_no_consent_and_sensitive_purchases_influence_nothing(bank, landed, night, tmp_path):
    consenting = night["customers"].query("marketing_consent == True")["customer_id"]

    def with_private_rows_changed(rows):
        sensitive = rows["mcc"].isin(mcc.expand(mcc.SENSITIVE))
        refused = ~rows["customer_id"].isin(consenting)
        assert sensitive.any() and refused.any()
        private = rows[sensitive | refused].assign(amount=Decimal("777.00"))
        seller = ["merchant_id", "merchant_name"]
        advertised = rows[rows["merchant_id"] == night["campaigns"]["merchant_id"][0]]
        private.loc[refused, seller] = advertised[seller].iloc[0].tolist()
        again = private.assign(transaction_id=private["transaction_id"] + "b")
        return pd.concat([rows[~(sensitive | refused)], private, again])

    other = landed.copy(tmp_path)
    rewrite_transactions(other, with_private_rows_changed)
    other(f"run offers recommendations --date {LAST_DAY}")
    assert_same(other.results(), night, MARKETING)
