"""What a customer's last year says about their next purchase in each category."""

from typing import NamedTuple

import numpy as np

from spendgraph.kernels.groups import distinct

HISTORY_DAYS = 365
MONTH_DAYS = 30
PAPER_FEATURES = ("months", "purchases", "spend")
_HALF_LIVES_DAYS = (10, 30, 90, 365)
_PRIOR_VISITS = 3


class Purchases(NamedTuple):
    """Customers and categories are numbered from 0. `days_ago` is 0 on the cut-off itself."""

    customer: np.ndarray
    category: np.ndarray
    days_ago: np.ndarray
    cents: np.ndarray

    def as_of(self, days_ago: int) -> Purchases:
        """The history as it stood at an earlier cut-off."""
        seen = (self.days_ago >= days_ago) & (self.days_ago < days_ago + HISTORY_DAYS)
        earlier = Purchases(*(column[seen] for column in self))
        return earlier._replace(days_ago=earlier.days_ago - days_ago)


class RfmFeatures(NamedTuple):
    """One row for each customer and category, in that order."""

    customer: np.ndarray
    category: np.ndarray
    row_of_purchase: np.ndarray
    features: dict[str, np.ndarray]


def rfm_features(
    purchases: Purchases, popularity: np.ndarray, is_open: np.ndarray, observed_days: int
) -> RfmFeatures:
    """Features of the categories that each customer has bought in, and of the open ones.

    Counts are rates over `observed_days`, so that a short history reads like a long one. `months`,
    the share of past 30-day months with a purchase, is the paper's baseline.
    """
    width = len(popularity)
    keys = purchases.customer.astype(np.int64) * width + purchases.category
    grid = distinct(purchases.customer).astype(np.int64)[:, None] * width + np.flatnonzero(is_open)
    pairs = distinct(np.concatenate([keys, grid.ravel()]))
    customer, category = np.divmod(pairs, width)
    lookup = np.zeros(pairs[-1] + 1 if len(pairs) else 0, np.int32)
    lookup[pairs] = np.arange(len(pairs))
    row = lookup[keys]

    observed_days = min(observed_days, HISTORY_DAYS)
    months = observed_days / MONTH_DAYS
    own = _rhythm(row, purchases.days_ago, len(pairs), observed_days)
    customers = int(purchases.customer.max(initial=0)) + 1
    overall = _rhythm(purchases.customer, purchases.days_ago, customers, observed_days)
    count = np.bincount(row, minlength=len(pairs))
    spend = np.bincount(row, purchases.cents, len(pairs)) / 100
    features = own | {
        "purchases": count / months,
        "spend": spend / months,
        "ticket": spend / np.maximum(count, 1),
        "popularity": popularity[category],
        "overall_categories": np.bincount(customer, count > 0)[customer],
        **{
            f"overall_{name}": overall[name][customer]
            for name in ("rate_30", "months", "idle_days")
        },
        "missed_visits": own["idle_days"] * own["rate_365"] / MONTH_DAYS,
    }
    # Visits to expect: the customer's pace, times their taste shrunk towards everyone's.
    pace = np.mean([overall[f"rate_{days}"] for days in _HALF_LIVES_DAYS[:3]], axis=0)[customer]
    for half_life in _HALF_LIVES_DAYS[1:]:
        name, memory = f"rate_{half_life}", min(months, half_life / 20)
        visits = overall[name][customer] * memory
        taste = (own[name] * memory + _PRIOR_VISITS * popularity[category]) / (
            visits + _PRIOR_VISITS
        )
        features[f"expected_{half_life}"] = taste * pace
    # The same from the days of all their categories, which vary less; then blends of the views.
    recent, usual = (np.bincount(customer, own[name])[customer] for name in ("rate_30", "rate_365"))
    prior = _PRIOR_VISITS / 10 * popularity
    features["expected_mix"] = recent * (own["rate_365"] + prior[category]) / (usual + prior.sum())
    features["expected"] = (features["expected_90"] + features["expected_mix"] + own["rate_90"]) / 3
    features["expected_months"] = (own["months"] + 1 - np.exp(-features["expected_90"])) / 2
    features["spend_share"] = spend / np.bincount(customer, spend)[customer]
    return RfmFeatures(customer, category, row, features)


def _rhythm(
    row: np.ndarray, days_ago: np.ndarray, rows: int, observed_days: int
) -> dict[str, np.ndarray]:
    """Recency and decayed rates of the days with a purchase; several on one day are one visit."""
    visits = distinct(row.astype(np.int64) << 9 | days_ago)
    row, days_ago = visits >> 9, visits & 511
    first_of_row = np.diff(row, prepend=-1) != 0
    idle_days = np.full(rows, 2.0 * HISTORY_DAYS)
    idle_days[row[first_of_row]] = days_ago[first_of_row]

    whole_months = max(1, observed_days // MONTH_DAYS)
    month = days_ago // MONTH_DAYS
    new_month = (first_of_row | (np.diff(month, prepend=-1) != 0)) & (month < whole_months)
    rhythm = {
        "months": np.bincount(row, new_month, rows) / whole_months,
        "idle_days": idle_days,
        "a_year_ago": np.bincount(row, days_ago >= HISTORY_DAYS - MONTH_DAYS, rows),
    }
    for half_life in _HALF_LIVES_DAYS:
        # Whole weights add up exactly, whatever the order.
        weights = np.round(2.0 ** (20 - np.arange(HISTORY_DAYS) / half_life))
        per_month = MONTH_DAYS / weights[:observed_days].sum()
        rhythm[f"rate_{half_life}"] = np.bincount(row, weights[days_ago], rows) * per_month
    return rhythm


def days_to_next(purchases: Purchases, days_ago: int, rows: RfmFeatures, width: int) -> np.ndarray:
    """For each row at a cut-off, the days until its next purchase; infinite if none has come."""
    later = purchases.days_ago < days_ago
    keys = purchases.customer[later].astype(np.int64) * width + purchases.category[later]
    wait = np.full((int(purchases.customer.max(initial=0)) + 1) * width, np.inf)
    np.minimum.at(wait, keys, days_ago - purchases.days_ago[later])
    return wait[rows.customer * width + rows.category]


def commonest(popularity: np.ndarray, how_many: int) -> np.ndarray:
    """Whether each category is among them; ties go by name."""
    return np.isin(np.arange(len(popularity)), np.argsort(-popularity, kind="stable")[:how_many])
