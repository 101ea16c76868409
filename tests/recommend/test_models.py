"""Choosing, serving and comparing, on a small town of tribes with their own merchants."""

import pickle
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from public_data import public_data
from spendgraph.core.errors import NotEnoughData, UserError
from spendgraph.kernels import archive
from spendgraph.kernels.geo import distance_km
from spendgraph.recommend import neural, selection
from spendgraph.recommend.history import Catalogue
from spendgraph.recommend.selection import choose
from spendgraph.recommend.settings import RecommendSettings
from spendgraph.recommend.split import TimeSplit
from spendgraph.studies.recommend import evaluation

AS_OF = date(2025, 6, 29)
TODAY = pd.Timestamp(AS_OF)
DEFAULTS = RecommendSettings()
NEUMF = RecommendSettings(model="neumf", neumf_factors=4, neumf_pretrain=False)
needs_jax = pytest.mark.skipif(not neural.has_jax(), reason="needs the `neural` extra")


def town(people=500):
    """Four tribes each favour 30 merchants. m000 has closed; nobody here buys at m120."""
    rng = np.random.default_rng(0)
    buyer = np.repeat(np.arange(people), rng.integers(1, 40, people))
    tribe = np.where(rng.random(len(buyer)) < 0.9, buyer % 4, rng.integers(0, 4, len(buyer)))
    shop = tribe * 30 + (30 * rng.random(len(buyer)) ** 2).astype(int)
    age = rng.integers(np.where(shop == 0, 100, 0), 365)
    purchases = bought([f"c{c:03}" for c in buyer], [f"m{m:03}" for m in shop], age)
    merchants = pd.DataFrame(
        {
            "merchant_id": [f"m{m:03}" for m in range(121)],
            "category": rng.choice(["food", "fuel", None], 121),
            "district": rng.choice(["north", "south", None], 121),
            "latitude": rng.normal(43.7, 0.05, 121),
            "longitude": rng.normal(-79.4, 0.05, 121),
            "online": rng.choice([False, False, True, None], 121),
            "last_purchase": [TODAY - pd.Timedelta(days=100), *[TODAY] * 120],
        }
    )
    customers = pd.DataFrame(
        {
            "customer_id": [f"c{c:03}" for c in range(people + 5)],
            "gender": rng.choice(["f", "m", None], people + 5),
            "age": rng.choice([25, 60, np.nan], people + 5),
            "home_district": rng.choice(["north", "south", None], people + 5),
            "latitude": rng.choice([43.7, np.nan], people + 5),
            "longitude": -79.4,
        }
    )
    return purchases, merchants, customers


def bought(customers, merchants, ages):
    dates = TODAY - pd.to_timedelta(ages, "D")
    return pd.DataFrame({"customer_id": customers, "merchant_id": merchants, "date": dates})


def blank(frame, key):
    return frame.assign(**dict.fromkeys(frame.columns.drop(key)))


PURCHASES, MERCHANTS, CUSTOMERS = town()


@pytest.fixture(scope="module", params=[DEFAULTS, pytest.param(NEUMF, marks=needs_jax)])
def served(request):
    recommender, metrics = choose(PURCHASES, MERCHANTS, CUSTOMERS, AS_OF, request.param, 0)
    return recommender, metrics, recommender.recommend(PURCHASES, CUSTOMERS)


def test_a_personal_model_beats_popularity(served):
    recommender, metrics, _ = served
    row = metrics.set_index(["candidate", "metric", "segment"]).loc[
        recommender.name, "ndcg@10", "all"
    ]
    assert recommender.name != "popularity"
    assert row.value > 1.3 * row.baseline
    assert row.sample_size >= 200


def test_everyone_gets_ten_new_trading_merchants_in_order(served):
    *_, lists = served
    ranks = lists.groupby("customer_id")["rank"].agg(list)
    assert ranks.to_dict() == {name: list(range(1, 11)) for name in CUSTOMERS.customer_id}
    assert not lists.duplicated(["customer_id", "merchant_id"]).any()
    assert lists.merge(PURCHASES, on=["customer_id", "merchant_id"]).empty
    assert not lists.merchant_id.isin(["m000", "m120"]).any()
    assert lists.groupby("customer_id").score.is_monotonic_decreasing.all()
    assert lists.score.between(0, 1).all()


def test_reasons_are_known_merchants_and_newcomers_get_popularity(served):
    *_, lists = served
    personal = lists[lists.model != "popularity"]
    known = set(zip(PURCHASES.customer_id, PURCHASES.merchant_id, strict=True))
    assert set(zip(personal.customer_id, personal.because, strict=True)) <= known
    assert lists.because[lists.model == "popularity"].isna().all()
    counts = PURCHASES.customer_id.value_counts()
    assert set(personal.customer_id) == set(counts.index[counts >= 2])


def test_blocks_and_storing_change_nothing(served):
    recommender, _, lists = served
    copy = archive.load(archive.dump(recommender), type(recommender))
    blocks = [CUSTOMERS[:1], CUSTOMERS[1:500:2], CUSTOMERS[2:500:2], CUSTOMERS[500:]]
    parts = [
        copy.recommend(PURCHASES[PURCHASES.customer_id.isin(block.customer_id)], block)
        for block in blocks
    ]
    assert_frame_equal(
        pd.concat(parts).sort_values(["customer_id", "rank"], ignore_index=True),
        lists,
        check_exact=True,
    )
    assert copy.recommend(PURCHASES[:0], CUSTOMERS[:0]).dtypes.equals(lists.dtypes)


def test_row_order_id_types_and_later_purchases_change_nothing(served):
    recommender, metrics, lists = served
    later = PURCHASES.assign(merchant_id="m120", date=TODAY + pd.Timedelta(days=1))
    purchases, merchants, customers = (
        frame.sample(frac=1, random_state=1)
        for frame in (pd.concat([PURCHASES, later]), MERCHANTS, CUSTOMERS)
    )
    purchases = purchases.astype({"customer_id": "category", "merchant_id": "category"})
    again, measured = choose(purchases, merchants, customers, AS_OF, recommender.settings, 0)
    assert_frame_equal(measured, metrics, check_exact=True)
    assert_frame_equal(again.recommend(purchases, customers), lists, check_exact=True)


@pytest.mark.parametrize("name", ["popularity", "graph", pytest.param("neumf", marks=needs_jax)])
def test_held_out_purchases_change_no_model_negative_or_score(name, monkeypatch):
    held_out = PURCHASES.date > TODAY - pd.Timedelta(days=60)
    altered = PURCHASES.assign(merchant_id=PURCHASES.merchant_id.mask(held_out, "m120"))
    altered = pd.concat([altered, bought(["c501"] * 2, ["m000", "m005"], [0, 59])])
    negatives = []
    if name == "neumf":
        from spendgraph.kernels import neumf_training

        def recorded(*arguments, draw=neumf_training.unvisited):
            negatives.append(draw(*arguments))
            return negatives[-1]

        monkeypatch.setattr(neumf_training, "unvisited", recorded)

    def outcome(purchases):
        negatives.clear()
        history = selection.training_history(purchases, MERCHANTS, CUSTOMERS, AS_OF)
        split = TimeSplit.of(history, selection.holdout_days(history, NEUMF), 90, 999, 0)
        fitted = selection.fit(name, split.earlier, split.allowed, AS_OF, NEUMF, 0)
        assert bool(negatives) == (name == "neumf")
        return pickle.dumps((fitted.model, negatives, fitted.rank(split.earlier.visits, 10)))

    assert outcome(PURCHASES) == outcome(altered)


def test_customers_outside_the_sample_get_their_own_tribes_merchants():
    settings, sample = RecommendSettings(model="graph"), CUSTOMERS[:150]
    theirs = PURCHASES[PURCHASES.customer_id.isin(sample.customer_id)]
    recommender, _ = choose(theirs, MERCHANTS, sample, AS_OF, settings, 0)
    lists = recommender.recommend(PURCHASES, CUSTOMERS).query("model == 'graph'")
    outside = lists[~lists.customer_id.isin(sample.customer_id)]
    tribe = outside.customer_id.str[1:].astype(int) % 4
    assert np.mean(tribe == outside.merchant_id.str[1:].astype(int) // 30) > 0.8


def test_a_win_on_too_few_customers_does_not_count():
    recommender, metrics = choose(*town(150), AS_OF, DEFAULTS, 0)
    row = metrics.query("candidate == 'graph' and metric == 'ndcg@10' and segment == 'all'").iloc[0]
    assert row.value > row.baseline
    assert recommender.name == "popularity"


def test_popularity_is_local():
    customers = blank(CUSTOMERS[:202], "customer_id").assign(home_district=["north", "south"] * 101)
    purchases = bought(customers.customer_id[:200], ["m001", "m002"] * 100, [0] * 200)
    recommender, _ = choose(purchases, MERCHANTS, customers, AS_OF, DEFAULTS, 0)
    lists = recommender.recommend(purchases[:0], customers[200:])
    assert lists.merchant_id.tolist() == ["m001", "m002", "m002", "m001"]
    assert lists.score.tolist() == pytest.approx([125 / 150, 25 / 150] * 2, abs=1e-6)


def test_other_customers_purchases_keep_a_merchant_trading():
    merchants = MERCHANTS.assign(last_purchase=TODAY)
    recommender, _ = choose(PURCHASES, merchants, CUSTOMERS, AS_OF, DEFAULTS, 0)
    assert "m000" in set(recommender.recommend(PURCHASES, CUSTOMERS).merchant_id)


@pytest.mark.parametrize("model", ["best", "graph", pytest.param("neumf", marks=needs_jax)])
@pytest.mark.parametrize(("rows", "shops"), [(0, 0), (0, 121), (1, 121), (40, 121), (40, 0)])
def test_too_little_history_is_not_an_error(model, rows, shops):
    purchases, settings = PURCHASES[:rows], RecommendSettings(model=model)
    recommender, metrics = choose(purchases, MERCHANTS[:shops], CUSTOMERS, AS_OF, settings, 0)
    assert recommender.name == "popularity"
    assert list(metrics) == selection.METRICS
    lists = recommender.recommend(purchases, CUSTOMERS)
    assert set(lists.merchant_id) <= set(purchases.merchant_id)


def test_no_attribute_is_needed():
    merchants, customers = blank(MERCHANTS, "merchant_id"), blank(CUSTOMERS, "customer_id")
    settings = RecommendSettings(per_customer=80)
    recommender, _ = choose(PURCHASES, merchants, customers, AS_OF, settings, 0)
    assert recommender.name == "graph"
    assert len(recommender.recommend(PURCHASES, customers)) == 80 * len(customers)


def test_positions_keep_distances():
    here, there = Catalogue.of(MERCHANTS.assign(online=False), CUSTOMERS).position_km[:2]
    expected = distance_km(*MERCHANTS[["latitude", "longitude"]][:2].to_numpy().ravel())
    assert np.linalg.norm(here - there) == pytest.approx(expected, abs=0.002)


def test_quality_by_hand():
    earlier = bought(["c000", "c001", "c002"] * 2, ["m001"] * 3 + ["m002"] * 3, [70] * 6)
    others = bought(["c003"] * 2 + ["c004"] * 2, ["m003", "m004"] * 2, [70] * 4)
    later = bought(["c000"] * 4 + ["c001"], ["m001", "m003", "m004", "m009", "m003"], [5] * 5)
    purchases = pd.concat([earlier, others, later])
    history = selection.training_history(purchases, MERCHANTS, CUSTOMERS, AS_OF)
    quality = TimeSplit.of(history, 60, 90, 99, 0).quality(np.array([[1, 3], [4, -1]]))
    second = 1 / np.log2(3)
    assert quality.query("segment == 'low'").value.tolist() == pytest.approx(
        [second / (1 + second) / 2, 1 / 2, 1 / 4, 3 / 4]
    )


def test_asking_for_neumf_without_jax_names_the_extra(monkeypatch):
    monkeypatch.setattr(neural, "has_jax", lambda: False)
    with pytest.raises(UserError, match="`neural` extra"):
        choose(PURCHASES, MERCHANTS, CUSTOMERS, AS_OF, RecommendSettings(try_neumf=True), 0)


def test_importing_needs_no_jax():
    code = "import sys, spendgraph.studies.recommend.evaluation; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def singular_vectors(counts):
    left, values, right = np.linalg.svd(counts.toarray() > 0, full_matrices=False)
    return left[:, :4] * values[:4], right[:4].T


def test_comparison_without_jax_is_the_time_split(monkeypatch):
    monkeypatch.setattr(evaluation, "has_jax", lambda: False)
    rivals = {"svd": singular_vectors}
    (table,) = evaluation.compare(*town(), AS_OF, DEFAULTS, 0, rivals).values()
    quality = table.set_index("model")["ndcg@10"]
    assert list(quality.index) == ["popularity", "graph", "svd"]
    assert quality["svd"] > 1.3 * quality["popularity"]
    with pytest.raises(NotEnoughData, match="No customer tried"):
        evaluation.compare(PURCHASES[:1], MERCHANTS, CUSTOMERS, AS_OF, DEFAULTS, 0, rivals)


@needs_jax
def test_the_papers_six_tables(monkeypatch):
    # Each variant is compiled apart, so two stand for the four.
    monkeypatch.setattr(evaluation, "VARIANTS", {"NMF": "none", "NMF_CSI": "both"})
    monkeypatch.setattr(evaluation, "NEGATIVES", [1, 4])
    monkeypatch.setattr(neural, "MAX_EPOCHS", 20)
    tables = list(evaluation.compare(*town(), AS_OF, NEUMF, 0, {}).values())
    baselines, variants, hit_rates, _, negatives, pretraining, time_split = tables
    assert baselines.model.tolist() == ["GMF", "MLP", "NeuMF"]
    assert (baselines["HR@10"] > 0.12).all()  # chance is 0.1
    overall = np.average(hit_rates.NMF_CSI, weights=hit_rates.customers)
    assert overall == pytest.approx(variants["HR@10"][1]) == negatives["HR@10"][1]
    assert pretraining["HR@10 without"].tolist() == variants["HR@10"].tolist()
    assert time_split.model.tolist() == ["popularity", "graph", "neumf"]


def test_graph_beats_popularity_on_toronto():
    public_data("toronto")
    from benchmarks.recommender import public

    frames = public("toronto").between("2019-06-30", "2019-06-30")
    recommender, metrics = choose(*frames, date(2019, 6, 30), DEFAULTS, 0)
    row = metrics.query("candidate == 'graph' and metric == 'ndcg@10' and segment == 'all'").iloc[0]
    assert recommender.name == "graph"
    assert row.value > 3 * row.baseline
