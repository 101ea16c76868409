"""A cut in time, and how well a ranking made before it foresaw the merchants tried after it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spendgraph.recommend.history import PurchaseHistory, Visits

GROUPS = {"high": (21, np.inf), "mid": (6, 20), "low": (2, 5)}  # by merchants known


@dataclass(frozen=True)
class TimeSplit:
    """earlier and allowed are all that a model may see, and depend on nothing after the cut."""

    earlier: PurchaseHistory
    allowed: np.ndarray  # per merchant: established, and trading at the cut
    customers: np.ndarray  # those with earlier purchases who then tried an allowed merchant
    evaluated: Visits  # their earlier visits
    tried: Visits  # their first visits, after the cut, to allowed merchants

    @classmethod
    def of(
        cls, history: PurchaseHistory, days: int, trading_days: int, max_customers: int, seed: int
    ) -> TimeSplit:
        """Holds out the last days."""
        earlier = history.rewound(days)
        before, whole = earlier.visits, history.visits
        allowed = before.established() & before.trading(trading_days)
        tried = whole.where((whole.first_age < days) & allowed[whole.merchant])
        customers = np.flatnonzero((tried.merchants_known > 0) & (before.merchants_known > 0))
        customers = np.sort(np.random.default_rng(seed).permutation(customers)[:max_customers])
        return cls(
            earlier,
            allowed,
            customers,
            before.of_customers(customers),
            tried.of_customers(customers),
        )

    def hits(self, merchants: np.ndarray) -> np.ndarray:
        """Whether each judged customer went on to try each of their row of merchants."""
        width = np.int64(len(self.allowed))
        offered = np.arange(len(merchants))[:, None] * width + merchants
        tried = self.tried.customer * width + self.tried.merchant
        return np.isin(offered, tried) & (merchants >= 0)

    def quality(self, merchants: np.ndarray) -> pd.DataFrame:
        """One row per metric and segment of customers, for rankings of k places.

        Coverage is the share of allowed merchants that are ranked for somebody.
        """
        k = merchants.shape[1]
        hits, wanted = self.hits(merchants), self.tried.merchants_known
        gains = 1 / np.log2(np.arange(k) + 2)
        per_customer = {
            f"ndcg@{k}": ndcg((hits * gains).sum(axis=1), wanted, k),
            f"hit_rate@{k}": hits.any(axis=1),
            f"recall@{k}": hits.sum(axis=1) / wanted,
        }
        rows = []
        for segment, members in segments(self.evaluated.merchants_known).items():
            values = {name: each[members].mean() for name, each in per_customer.items()}
            shown = np.setdiff1d(merchants[members], [-1])
            values[f"coverage@{k}"] = len(shown) / self.allowed.sum()
            rows += [(name, segment, value, members.sum()) for name, value in values.items()]
        return pd.DataFrame(rows, columns=["metric", "segment", "value", "sample_size"])


def ndcg(gain: np.ndarray, wanted: np.ndarray, places: int) -> np.ndarray:
    """Each list's discounted gain, as a share of the best that so many wanted merchants allow.

    >>> ndcg(np.array([1 / np.log2(3), 1.0]), wanted=np.array([1, 1]), places=10).round(2)
    array([0.63, 1.  ])
    """
    return gain / np.cumsum(1 / np.log2(np.arange(places) + 2))[np.minimum(wanted, places) - 1]


def segments(merchants_known: np.ndarray) -> dict[str, np.ndarray]:
    """The members of all and of each of the paper's groups, leaving out the empty ones."""
    members = {
        name: (merchants_known >= least) & (merchants_known <= most)
        for name, (least, most) in {"all": (0, np.inf), **GROUPS}.items()
    }
    return {name: inside for name, inside in members.items() if inside.any()}
