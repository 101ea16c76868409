import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from benchmarks.istanbul import read_istanbul
from public_data import public_data
from spendgraph.core.errors import NotEnoughData
from spendgraph.studies.merchants import audits, comparison, evaluation
from spendgraph.studies.merchants.evaluation import evaluate_performance

pytestmark = pytest.mark.filterwarnings("error")
CUT_OFFS = pd.to_datetime(["2023-12-31", "2024-03-31", "2024-06-30"]).date
SETS = {"merchant": ["mcc", "places"], "revenue": audits.MEASURES, "movement": ["trend"]}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    models = comparison.classifiers(0)
    models[comparison.FOREST].set_params(n_estimators=8, min_samples_leaf=3)
    monkeypatch.setattr(comparison, "classifiers", lambda seed: models)
    monkeypatch.setattr(evaluation, "FOLDS", 3)


def bank(n=150):
    """The label follows `trend` and nothing else."""
    rng = np.random.default_rng(0)
    keys = pd.MultiIndex.from_product([CUT_OFFS, [f"m{i}" for i in range(n)]])
    rows = keys.to_frame(index=False, name=["as_of", "merchant_id"])
    trend = rng.normal(size=len(rows))
    return rows.assign(
        mcc=rng.choice(["5411", "5812"], len(rows)),
        district=rng.choice(list("abcd"), len(rows)),
        revenue=[Decimal(int(cents)) / 100 for cents in rng.integers(1, 10**6, len(rows))],
        purchases=rng.integers(60, 600, len(rows)),
        customers=rng.integers(5, 60, len(rows)),
        places=None,
        trend=trend,
        label=np.array(audits.LABELS)[np.digitize(trend, [-0.5, 0.5])],
    )


def test_the_informative_feature_is_found_and_every_figure_draws():
    merchants = bank()
    noise = list(np.random.default_rng(1).normal(size=(len(merchants), 4)))
    vectors = merchants[["as_of", "merchant_id"]].assign(embedding=noise)
    monthly = pd.DataFrame({"merchant_id": ["m0"], "month": 3, **dict.fromkeys(audits.MEASURES, 1)})
    tables, figures = evaluate_performance(merchants, SETS, {4: vectors[5:]}, monthly)

    for title in ("AUC, 3 folds", "AUC, out of time"):
        auc = tables[title].set_index("features")[list(comparison.classifiers(0))]
        informed = ["movement", "revenue + movement"]
        assert list(auc.index) == ["category only", "revenue", "node2vec", *informed]
        assert auc.loc[informed].min(axis=None) > 0.75
        assert auc.drop(informed).max(axis=None) < 0.65
    assert tables["Permutation importance"]["feature"][0] == "trend"
    assert list(tables["node2vec dimensions, forest AUC"]) == [
        "dimensions",
        "3 folds",
        "out of time",
    ]
    assert "District correlations" not in tables
    assert len(figures) == 6
    for figure in figures.values():
        figure.savefig(io.BytesIO(), format="svg")


def test_row_order_and_unripe_labels_change_nothing():
    merchants, sets = bank(), {"movement": ["trend"]}
    tables, _ = evaluate_performance(merchants, sets, {}, max_merchants=60)
    ripe = merchants[merchants["as_of"] != CUT_OFFS[1]].sample(frac=1, random_state=0)
    again, _ = evaluate_performance(ripe, sets, {}, max_merchants=60)
    assert tables["Merchants by label"][audits.LABELS].sum(axis=1).tolist() == [150, 60, 120]
    for title, table in tables.items():
        pd.testing.assert_frame_equal(table, again[title])


def test_with_nothing_but_labels_there_is_nothing_but_their_count():
    merchants = bank()[["as_of", "merchant_id", "label"]].assign(revenue=1.0, trend=np.nan)
    nothing = pd.DataFrame(columns=["as_of", "merchant_id", "embedding"])
    sets = {"revenue": ["revenue"], "movement": ["trend"]}
    tables, figures = evaluate_performance(merchants, sets, {8: nothing})
    assert (list(tables), figures) == (["Merchants by label"], {})


@pytest.mark.parametrize("n", [0, 5])
def test_too_few_merchants(n):
    with pytest.raises(NotEnoughData):
        evaluate_performance(bank(n), SETS, {})


def test_matched_pairs_by_hand():
    merchants = pd.DataFrame(
        {
            "merchant_id": ["up", "down", "mixed", "between", "other trade"],
            "label": ["well", "poor", "poor", "medium", "poor"],
            "mcc": ["5411"] * 4 + ["5812"],
            **dict.fromkeys(audits.MEASURES, 1),
        }
    )
    monthly = pd.DataFrame(
        [("up", 12, 5, 5, 5), ("down", 1, 5, 5, 5), ("mixed", 12, 9, 5, 1)],
        columns=["merchant_id", "month", *audits.MEASURES],
    )
    assert audits.matched_pairs(merchants, monthly)["pairs"].tolist() == [0, 0, 1, 1]


def test_inequality_runs_from_even_to_one_label():
    merchants = pd.DataFrame(
        {
            "district": ["even"] * 12 + ["rich"] * 10 + ["tiny"],
            "label": audits.LABELS * 4 + ["well"] * 11,
        }
    )
    assert audits.district_shares(merchants)["inequality"].tolist() == pytest.approx([0, 1])


def test_istanbul_audits_match_the_paper():
    merchants, _ = read_istanbul(public_data("istanbul"))
    assert audits.district_shares(merchants)["inequality"].max() == pytest.approx(0.389, abs=5e-4)
