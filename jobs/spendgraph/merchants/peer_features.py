"""Movement features that one row of a snapshot can't hold: against earlier ones, and the peers."""

import numpy as np
import pandas as pd

from spendgraph import tables
from spendgraph.core.cadence import month_end
from spendgraph.merchants.activity import KEY, PERIOD_MONTHS

_LEVELS = ["revenue", "purchases", "customers"]
_GROWTHS = ["revenue_growth", "purchase_growth", "customer_growth"]
# The snapshot has the growths' gaps already, and peers share a season.
_COMPARED = [
    name
    for name in ("customers", *tables.MOVEMENT_FEATURES)
    if name not in (*_GROWTHS, "season") and not name.endswith("_gap")
]
_LONGER = [f"{name}_{months}m" for months in (12, 18) for name in _GROWTHS]
PEER_FEATURES = [*_LONGER, *(f"{name}_gap" for name in (*_COMPARED, *_LONGER))]


def peer_features(rows: pd.DataFrame) -> pd.DataFrame:
    """Log growth on the periods 12 and 18 months earlier, and gaps to the peers' medians.

    A growth is unknown where the merchant wasn't eligible in the snapshots that would give it.
    For 18 months, the growth over 6 then stands in: both start from the season that comes next.
    """

    def earlier(periods: int, columns: list[str]) -> np.ndarray:
        later = {day: month_end(day, -periods * PERIOD_MONTHS) for day in rows["as_of"].unique()}
        moved = rows[[*KEY, *columns]].assign(as_of=rows["as_of"].map(later))
        return rows[KEY].merge(moved, on=KEY, how="left")[columns].to_numpy(float)

    latest = rows[_GROWTHS].astype(float)
    direct = np.log1p(rows[_LEVELS].to_numpy(float)) - np.log1p(earlier(2, _LEVELS))
    year = pd.DataFrame(direct, columns=_GROWTHS)
    growths = pd.concat(
        [
            year.fillna(latest + earlier(1, _GROWTHS)).add_suffix("_12m"),
            (year + earlier(2, _GROWTHS)).fillna(latest).add_suffix("_18m"),
        ],
        axis="columns",
    )
    compared = rows[_COMPARED].astype(float).join(growths)
    medians = compared.groupby([rows["as_of"], rows["peers"]]).transform("median")
    return growths.join((compared - medians).add_suffix("_gap"))[PEER_FEATURES]
