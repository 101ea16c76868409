from datetime import date
from math import log

import pandas as pd
import pytest

from spendgraph import tables
from spendgraph.merchants.peer_features import peer_features

JUNE, DECEMBER, NOW = date(2023, 6, 30), date(2023, 12, 31), date(2024, 6, 30)


def snapshots():
    columns = ["as_of", "merchant_id", "peers", "purchases", "purchase_growth", "idle_days"]
    rows = [
        (JUNE, "old", "cafes", 19, log(20 / 5), 90),
        (DECEMBER, "young", "cafes", 29, log(30 / 3), 90),
        (NOW, "old", "cafes", 39, log(40 / 2), 1),
        (NOW, "young", "cafes", 59, log(60 / 30), 3),
        (NOW, "new", "cafes", 12, log(13), 11),
        (NOW, "alone", "others", 12, log(13), 50),
    ]
    names = {*columns, "revenue", "customers", *tables.MOVEMENT_FEATURES}
    return pd.DataFrame(rows, columns=columns).reindex(columns=sorted(names))


def test_longer_growths_and_gaps_match_a_worked_example():
    found, nan = peer_features(snapshots())[2:], float("nan")
    expected = {
        "purchase_growth_12m": [log(40 / 20), log(60 / 3), nan, nan],
        "purchase_growth_18m": [log(40 / 5), log(60 / 30), log(13), log(13)],
        "idle_days_gap": [-2, 0, 8, 0],
    }
    for name, values in expected.items():
        assert found[name].tolist() == pytest.approx(values, nan_ok=True)


def test_later_snapshots_change_nothing_in_earlier_ones():
    rows = snapshots()
    whole, then = peer_features(rows)[:2], peer_features(rows[:2])
    pd.testing.assert_frame_equal(whole, then)
