"""Storing, approving, pinning and judging models, through the command line."""

import zipfile
from datetime import date

import numpy as np
import pandas as pd
import pytest

from spendgraph import tables
from spendgraph.core.frames import local_frame
from spendgraph.credit import decisions
from spendgraph.merchants import performance
from spendgraph.recommend import weekly
from spendgraph.settings import MarketingSettings

APRIL, MAY = "likelihood-2026-04-30", "likelihood-2026-05-31"
SCORE = "run profiles --date 2026-05-31"
NIGHT = date(2024, 6, 30)


def test_every_scored_row_names_a_stored_model_that_holds_no_customer(bank):
    night = bank.night()
    kinds = night["models"].set_index("model_id")["model"]
    for table, kind in {
        "merchant_performance": "performance",
        "purchase_likelihood": "likelihood",
        "recommendations": "recommender",
        "offers": "likelihood",
    }.items():
        assert set(night[table]["model_id"].map(kinds)) == {kind}
    assert set(night["model_drift"]["model_id"]) <= set(kinds.index)
    assert f"{MAY} " in bank("models")
    for file in (bank.warehouse / "_spendgraph/models").iterdir():
        with zipfile.ZipFile(file) as parts:
            content = b"".join(map(parts.read, parts.namelist()))
        assert not [name for name in night["customers"]["customer_id"] if name.encode() in content]


@pytest.mark.slow
def test_approval_rollback_backfill_and_a_damaged_file(friday, tmp_path):
    bank = friday.copy(tmp_path)
    bank.configure('[models]\napproval = ["likelihood"]')

    def scores(night="2026-05-31"):
        rows = bank.read("purchase_likelihood", night)
        return set(rows["model_id"]), rows["likelihood"].tolist()

    assert f"{MAY} awaits approval" in bank("run profiles likelihood_shadow --date 2026-05-31")
    by_april, shadow = scores(), bank.read("shadow_scores")
    assert by_april[0] == {APRIL} and set(shadow["model_id"]) == {MAY}
    assert f"WAITING: {MAY}" in bank("status")
    assert "not approved" in bank.refuses(f"models pin {MAY}")
    assert "There is no model nonesuch" in bank.refuses("models approve nonesuch")

    bank(["models", "approve", MAY, "--by", "Ada Moss"])
    bank(SCORE)
    assert scores() == ({MAY}, shadow["score"].tolist()) and scores()[1] != by_april[1]
    bank(f"models pin {APRIL}")
    bank(SCORE)
    assert scores() == by_april and f"PINNED: {APRIL}" in bank("status")

    bank(f"models unpin {APRIL}")
    models = bank.read("models")
    assert "profiles" in bank("backfill profiles --from 2026-05-31 --to 2026-05-31")
    assert scores() == by_april
    pd.testing.assert_frame_equal(bank.read("models"), models)

    (bank.warehouse / f"_spendgraph/models/{MAY}.zip").write_bytes(b"damaged")
    assert f"{MAY} can't be read" in bank(SCORE)
    assert scores() == by_april and f"UNREADABLE: {MAY}" in bank("status")
    assert "approved by Ada Moss" in bank("models")
    assert list(bank.read("model_decisions").sort_values("decided_at")["decision"]) == [
        *("approved", "pinned", "unpinned")
    ]


@pytest.mark.slow
def test_served_likelihoods_are_judged_30_days_on(bank, tmp_path):
    bank = bank.copy(tmp_path)
    bank("run profiles --date 2026-05-01")
    bank("run likelihood_accuracy --date 2026-05-31")
    night, scores = bank.night(), bank.read("purchase_likelihood", "2026-05-01")
    outlets = night["merchant_identities"].set_index("merchant_id")["outlet_id"]
    kinds = night["merchant_catalogue"].set_index("merchant_id")["category"]
    sales = night["purchases"].query("amount > 0")
    sales = sales[sales["date"].astype(str) > "2026-05-01"]
    pairs = set(
        zip(sales["customer_id"], sales["merchant_id"].map(outlets).map(kinds), strict=True)
    )
    bought = [pair in pairs for pair in zip(scores["customer_id"], scores["category"], strict=True)]
    found = bank.read("model_metrics").query("segment == 'served' and metric == 'rmse'").iloc[0]
    assert (found["candidate"], found["sample_size"]) == (APRIL, len(scores))
    assert found["value"] == pytest.approx(np.sqrt(((scores["likelihood"] - bought) ** 2).mean()))


@pytest.fixture
def rows(spark):
    def frame(table, columns="", *values, **fixed):
        filled = [dict(zip(columns.split(), row, strict=True)) | fixed for row in values]
        return local_frame(spark, filled, table.ddl())

    return frame


def figure(metrics):
    return metrics[["candidate", "value", "sample_size"]].iloc[0].tolist()


def test_the_served_outlook_is_judged_on_its_labels(rows):
    chances = ("a", 0.6, 0.3, 0.1), ("b", 0.3, 0.2, 0.5), ("c", 0.1, 0.5, 0.4)
    scores = rows(
        tables.MERCHANT_PERFORMANCE, "merchant_id p_poor p_medium p_well", *chances, model_id="m"
    )
    labels = rows(
        tables.MERCHANT_LABELS, "merchant_id label", *zip("abc", performance.LABELS, strict=True)
    )
    assert figure(performance.served_metrics(scores, labels, as_of=NIGHT)) == [
        "m",
        (1 + 0 + 0.5) / 3,
        3,
    ]


def test_credit_is_judged_on_the_scores_that_stood_at_each_decision(rows):
    may, june = date(2023, 5, 31), date(2023, 6, 30)
    stood = (may, "a", 0.3), (may, "b", 0.1), (may, "c", 0.4), (june, "a", 0.9), (june, "d", 0.9)
    scores = rows(
        tables.MERCHANT_CREDIT, "as_of merchant_id default_probability", *stood, model_id="m"
    )
    decided = [(name, date(2023, 6, 9), name == "a") for name in "abc"] + [
        ("d", date(2023, 7, 9), True)
    ]
    outcomes = rows(tables.CREDIT_OUTCOMES, "merchant_id date defaulted", *decided)
    found = decisions.served_metrics(
        scores, outcomes, rows(tables.MERCHANT_IDENTITIES), as_of=NIGHT
    )
    assert figure(found) == ["m", 0.5, 3]


def test_served_lists_are_judged_on_the_brands_that_were_new(rows):
    sunday, before, after = date(2024, 4, 28), date(2024, 4, 1), date(2024, 5, 1)
    lists = [(who, rank, shop) for who in ("ann", "bob") for rank, shop in ((1, "x"), (2, "y"))]
    sales = ("ann", "y", after), ("ann", "z", before), ("ann", "z", after), ("bob", "z", before)
    found = weekly.served_metrics(
        rows(
            tables.RECOMMENDATIONS,
            "customer_id rank merchant_id",
            *lists,
            as_of=sunday,
            model_id="m",
        ),
        rows(tables.PURCHASES, "customer_id merchant_id date", *sales, amount=5),
        rows(tables.CUSTOMERS),
        rows(tables.MERCHANTS),
        rows(tables.MERCHANT_IDENTITIES, "merchant_id outlet_id brand_id", "xxx", "yyy", "zzz"),
        as_of=NIGHT,
        marketing=MarketingSettings(consent="assume"),
        seed=0,
    )
    assert figure(found) == ["m", pytest.approx(1 / np.log2(3)), 1]
