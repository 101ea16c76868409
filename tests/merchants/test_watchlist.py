"""Who has declined, why, and since when, on a worked example. No Spark."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from spendgraph.core.cadence import month_end
from spendgraph.kernels.forest import Forest
from spendgraph.merchants import decline, reasons
from spendgraph.merchants.watchlist import ranked

CUTOFF = date(2024, 6, 30)
REVENUES = {  # six quarters up to the cut-off, and two after it
    "halves": [100, 100, 100, 100, 60, 20, 50, 49.99],
    "just holds": [100, 100, 100, 100, 100, 100, 50, 50],
    "seasonal": [300, 300, 10, 10, 300, 300, 10, 10],
    "closes": [100, 100, 100, 100, 100, 100, 0, 0],
    "closed": [100, 100, 100, 100, 100, 0, 0, 0],
    "new": [0, 0, 0, 0, 100, 100, 0, 0],
}


def cases(last_quarter=7):
    rows = [
        {"as_of": (end := month_end(CUTOFF, 3 * (5 - n))), "merchant_id": name, "revenue": revenue}
        | {"purchases": revenue // 2, "customers": revenue // 2, "top_customer_revenue": 14}
        | {"squares": 2 * revenue, "last_month_revenue": revenue / 3, "active_months": 3}
        | {"last_purchase": end.toordinal() - 2}
        for name, own in REVENUES.items()
        for n, revenue in enumerate(own[: last_quarter + 1])
        if revenue
    ]
    known = {row["as_of"] for row in rows}
    return decline.cases(pd.DataFrame(rows), pd.Series(list(REVENUES)), CUTOFF, known)


def test_a_decline_is_against_the_same_months_a_year_before():
    assert cases()["declined"].to_dict() == {
        "closes": 1,
        "halves": 1,
        "just holds": 0,
        "seasonal": 0,
    }


def test_the_future_changes_no_sign_and_an_unfinished_period_has_no_outcome():
    pd.testing.assert_frame_equal(decline.signs(cases()), decline.signs(cases(5)))
    assert cases(6)["declined"].isna().all()


def test_warnings_give_true_figures_and_none_for_a_steady_outlet():
    said = pd.DataFrame(list(decline.warnings(cases()).values()))
    assert said["just holds"].isna().all()
    assert {
        "revenue down 60% on last year",
        "customers down 60% on last year",
        "one customer is 70% of last quarter's revenue",
    } <= set(said["halves"])


def test_a_reason_is_what_raises_the_chance():
    """One tree: the chance is 0.9 where b is over 1, and 0.1 elsewhere."""
    nodes = {"feature": [1, 0, 0], "threshold": [1, 0, 0], "children": [(1, 2), (1, 1), (2, 2)]}
    forest = Forest(
        features=["a", "b"],
        importances=[0, 1],
        depth=1,
        roots=[0],
        value=[[0], [0.1], [0.9]],
        **nodes,
    )
    rows = pd.DataFrame({"a": [9, 0, 0], "b": [5, 0, 0]})
    effects = reasons.effects(forest, rows, rows.median(), [("a",), ("b",)], 0)
    assert effects == pytest.approx(np.array([[0, 0.8], [0, 0], [0, 0]]))
    assert reasons.strongest(pd.DataFrame([["A", "B"]] * 3), effects) == [["B"], [], []]


def test_a_listing_dates_from_the_start_of_its_spell():
    march, may = date(2024, 3, 31), date(2024, 5, 31)
    before = pd.DataFrame(
        {"merchant_id": list("abc"), "p_decline": [0.7, 0.6, 0.1], "rank": [1, 2, 3]}
    ).assign(as_of=may, first_listed=[march, may, None])
    scored = pd.DataFrame({"p_decline": [0.8, 0.2, 0.5, 0.1]}, list("abcd"))
    found = ranked(scored, before, CUTOFF, share=0.5)
    assert list(found["rank"]) == [1, 3, 2, 4]
    assert list(found["first_listed"]) == [march, None, CUTOFF, None]
    assert list(found["change"]) == pytest.approx([0.1, -0.4, 0.4, np.nan], nan_ok=True)
    assert ranked(scored, before.assign(as_of=march), CUTOFF, 0.5)["change"].isna().all()
