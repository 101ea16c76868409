"""What a review keeps of older purchases. No Spark."""

from datetime import date

import pandas as pd
import pyarrow as pa

from spendgraph import tables
from spendgraph.kernels.identity.behaviour import MINHASHES
from spendgraph.merchants.identity_snapshots import Step, snapshots

OLDER, RECENT = 0, 1
DAYS = {OLDER: date(2023, 6, 1), RECENT: date(2024, 6, 1)}
FIRST = Step(date(2024, 6, 30), date.min, True, [OLDER, RECENT], [])
SECOND = Step(date(2024, 7, 31), FIRST.day, True, [RECENT], [OLDER])


def sales(merchant_id, period, purchases, name=None, private=False):
    return (
        {"merchant_id": merchant_id, "period": period, "private": private, "sensitive": False}
        | dict.fromkeys(("name", "first_name", "last_name"), name)
        | dict.fromkeys(("purchases", "under_one_name", "under_one_code"), purchases)
        | dict.fromkeys(("first_purchase", "last_purchase"), DAYS[period])
        | {"mcc": 5251, "logarithms": 0, **dict.fromkeys(MINHASHES, 0)}
    )


def review(step, trade, earlier=None):
    def empty(*names):
        return pa.table({name: pa.array([], pa.string()) for name in names})

    no_identities = empty(*tables.MERCHANT_IDENTITIES.fields).drop_columns("marketable")
    (rows,) = snapshots(
        [step],
        [],
        True,
        trade=pa.Table.from_pylist(trade),
        earlier=earlier or no_identities.append_column("marketable", pa.array([], pa.bool_())),
        merchants=empty("merchant_id", "name", "brand").append_column(
            "sensitive", pa.array([], pa.bool_())
        ),
        aliases=empty("merchant_id", "brand"),
        brands=empty("name"),
    )
    return rows


def test_a_dormant_id_weighs_as_one_month_and_an_active_one_as_its_recent_months():
    trade = [
        sales("M001", OLDER, 760, "QUILL TOOLS"),
        sales("M002", OLDER, 900, "MAPLE HARDWARE"),
        sales("M002", RECENT, 600),
    ]
    rows = review(SECOND, trade, review(FIRST, trade)).to_pandas().set_index("merchant_id")
    assert rows["purchases"].to_dict() == {"M001": 40, "M002": 600}
    assert (rows["name"]["M002"], rows["first_purchase"]["M002"]) == ("MAPLE HARDWARE", DAYS[OLDER])


def test_a_name_that_only_a_refuser_showed_is_forgotten():
    def trade(has_refused):
        return [sales("M001", OLDER, 5, "QUILL TOOLS", has_refused), sales("M001", RECENT, 5)]

    before = review(FIRST, trade(False))
    assert before["brand_id"].to_pylist() == ["brand:quill-tools"]
    (row,) = review(SECOND, trade(True), before).to_pylist()
    assert row["marketable"] and pd.isna(row["name"]) and row["brand_id"] == "M001"
