"""Worked examples of a transaction_id that comes again. No Spark."""

import pandas as pd
import pytest

from spendgraph.ingest.repeats import outcomes

A, D, X, R = "accepted", "duplicate", "reversed", "reversal"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(1, 10), (1, 12)], [D, A]),
        ([(1, 10), (5, 10)], [D, A]),
        ([(1, 10), (5, 12)], [A, A]),
        ([(1, 10), (100, 10)], [A, A]),
        ([(1, 10), (1, 10, {"customer_id": "b"})], [A, A]),
        ([(1, 10), (5, 10, {"merchant_id": "n"})], [A, A]),
        ([(1, 10), (1, -10)], [A, A]),
        ([(1, -3), (1, -4), (1, -3)], [D, A, A]),
        ([(1, 10), (1, 10, {"outcome": R})], [X, R]),
        ([(1, 10, {"outcome": R}), (1, 10)], [R, X]),
        ([(1, 10), (3, -10, {"outcome": R})], [X, R]),
        ([(1, 10), (3, -10), (3, -10, {"outcome": R})], [A, X, R]),
        ([(3, 10, {"outcome": R}), (1, 10)], [R, X]),
        ([(1, 10), (1, 10, {"outcome": R}), (2, 10)], [D, R, A]),
        (
            [
                (1, 10),
                (2, 10, {"outcome": R, "transaction_id": "r", "original_transaction_id": "t"}),
            ],
            [X, R],
        ),
    ],
)
def test_which_rows_count(rows, expected):
    usual = {"customer_id": "a", "merchant_id": "m", "transaction_id": "t", "outcome": A, "row": 1}
    frame = pd.DataFrame(
        usual
        | {"date": (day := pd.Timestamp(2024, 1, 1) + pd.Timedelta(days=days)), "timestamp": day}
        | {"amount": amount, "delivered_at": n, "file": str(n), "original_transaction_id": None}
        | dict(*other)
        for n, (days, amount, *other) in enumerate(rows)
    )
    assert list(outcomes(frame, 90)) == expected
