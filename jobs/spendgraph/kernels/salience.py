"""The five factors, and each customer's best campaigns (Torrens and Tabakovic, section 4.2)."""

from typing import NamedTuple

import numpy as np
from numba import njit

from spendgraph.kernels.geo import EARTH_RADIUS_KM

FACTORS = ("likelihood", "proximity", "activity", "loyalty", "fitness")
SCORES = (*FACTORS, "user_salience", "salience")


class Shoppers(NamedTuple):
    """One row for each customer. NaN is unknown."""

    home: np.ndarray  # unit vectors
    shopping: np.ndarray
    # One column for each of the campaigns' categories.
    likelihood: np.ndarray
    category_purchases: np.ndarray
    category_spend: np.ndarray
    median_amount: np.ndarray
    frequency: np.ndarray  # 0 to 2; 3 for those who don't buy in it
    spending: np.ndarray
    # One column for each of the campaigns' merchants and competitors.
    purchases: np.ndarray
    spend: np.ndarray
    last_purchase: np.ndarray  # days since 1970; infinite if there is none
    # One column for each campaign.
    accepted: np.ndarray


class Campaigns(NamedTuple):
    """One row for each campaign, in order of id. `places` has one for each outlet."""

    category: np.ndarray
    merchant: np.ndarray
    places: np.ndarray  # unit vectors; each campaign's from south to north
    first_place: np.ndarray  # campaign c has places[first_place[c]:first_place[c + 1]]
    online: np.ndarray
    top_purchases: np.ndarray  # of the merchant's most frequent customer
    top_spend: np.ndarray  # of its highest spender
    median_amount: np.ndarray
    horizon_curve: np.ndarray  # likelihood in the days left, at even steps of sqrt(30-day one)
    weights: np.ndarray  # of FACTORS
    salience: np.ndarray
    # The audience.
    loyalties: np.ndarray  # which of LOYALTY_CLASSES are in it
    frequencies: np.ndarray
    spendings: np.ndarray
    max_distance_km: np.ndarray
    lapsed_by: np.ndarray  # the latest last_purchase allowed; infinite where any is
    competitors: np.ndarray  # merchants, laid out as places are
    first_competitor: np.ndarray


class Parameters(NamedTuple):
    loyal_share: float
    shared_share: float
    loyalty_by_amount: bool
    kappa_km: float
    online_proximity: float
    activity_alpha: float
    loyalty_alpha: float
    user_weight: float


# Competitors' customers are split, because win_new_customers wants only those who never came.
LOYALTY_CLASSES = ("loyal", "shared", "competitors", "strangers", "non_customers")
FILTERS = ("loyalty", "frequency", "spending", "max_distance_km", "lapsed_days", "competitors")


@njit(cache=True, nogil=True, inline="always")
def _distance_km(
    people: np.ndarray, person: int, places: np.ndarray, first: int, end: int
) -> float:
    """To the nearest of places[first:end]: north and south, until the latitude alone is too far."""
    x, y, z = people[person, 0], people[person, 1], people[person, 2]
    if first == end or np.isnan(z):
        return np.nan
    squared, middle = np.inf, first
    if end - first > 8:
        middle += np.searchsorted(places[first:end, 2], z)
    for start, stop, step in ((middle, end, 1), (middle - 1, first - 1, -1)):
        for at in range(start, stop, step):
            north = places[at, 2] - z
            if north * step > 0 and north**2 >= squared:
                break
            squared = min(squared, (places[at, 0] - x) ** 2 + (places[at, 1] - y) ** 2 + north**2)
    half_chord = np.sqrt(squared) / 2
    if half_chord < 0.01:  # within 127 km this series is arcsin to 1e-13, and much quicker
        return 2 * EARTH_RADIUS_KM * (half_chord + half_chord**3 / 6 + half_chord**5 * 0.075)
    return 2 * EARTH_RADIUS_KM * np.arcsin(1.0 if half_chord > 1 else half_chord)


@njit(cache=True, nogil=True)
def failed_filters(who: Shoppers, what: Campaigns, rules: Parameters) -> np.ndarray:
    """For each customer and campaign, one bit for each of FILTERS that keeps them out."""
    failed = np.zeros(who.accepted.shape, np.uint8)
    places, first = what.places, what.first_place
    part, whole = who.purchases, who.category_purchases
    if rules.loyalty_by_amount:
        part, whole = who.spend, who.category_spend
    for u in range(len(who.home)):
        for c in range(len(what.online)):
            category, merchant = what.category[c], what.merchant[c]
            loyalty = 4
            # A brand may have outlets in other categories than its own.
            total = np.fmax(whole[u, category], part[u, merchant])
            if total > 0 and category >= 0:
                share = part[u, merchant] / total + 1e-12
                loyalty = (share < rules.loyal_share) + (share < rules.shared_share)
                loyalty = 3 if part[u, merchant] == 0 else loyalty
            too_far = False
            if what.max_distance_km[c] < np.inf:  # an unknown distance is too far
                km = _distance_km(who.shopping, u, places, first[c], first[c + 1])
                too_far = not km <= what.max_distance_km[c]
            shops_elsewhere = what.first_competitor[c] == what.first_competitor[c + 1]
            for at in range(what.first_competitor[c], what.first_competitor[c + 1]):
                shops_elsewhere |= who.purchases[u, what.competitors[at]] > 0
            failed[u, c] = (
                (not what.loyalties[c, loyalty])
                | (not what.frequencies[c, who.frequency[u, category]]) << 1
                | (not what.spendings[c, who.spending[u, category]]) << 2
                | too_far << 3
                | (who.last_purchase[u, merchant] > what.lapsed_by[c]) << 4
                | (not shops_elsewhere) << 5
            )
    return failed


@njit(cache=True, nogil=True, error_model="numpy")
def best_campaigns(
    who: Shoppers, what: Campaigns, rules: Parameters, eligible: np.ndarray, keep: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Customer, campaign and SCORES (one row each) of every customer's `keep` most salient."""
    customers, campaigns = eligible.shape
    room = customers * min(keep, campaigns)
    customer, campaign = np.empty(room, np.int32), np.empty(room, np.int32)
    scores = np.empty((7, room))
    mine, rounded, best = (
        np.empty((campaigns, 7)),
        np.empty(campaigns),
        np.empty(keep + 1, np.int32),
    )
    places, first = what.places, what.first_place
    steps, size = what.horizon_curve.shape[1] - 1, 0
    for u in range(customers):
        kept = 0
        for c in range(campaigns):
            if not eligible[u, c]:
                continue
            category, merchant = what.category[c], what.merchant[c]

            mine[c, 0] = month = who.likelihood[u, category]
            if month >= 0 and what.horizon_curve[c, 0] >= 0:
                step = min(int(np.sqrt(month) * steps), steps - 1)
                low, high = what.horizon_curve[c, step], what.horizon_curve[c, step + 1]
                mine[c, 0] = low + (high - low) * (np.sqrt(month) * steps - step)

            mine[c, 1] = rules.online_proximity
            if not what.online[c]:
                km = _distance_km(who.home, u, places, first[c], first[c + 1])
                mine[c, 1] = np.exp(-km / rules.kappa_km)

            mine[c, 2] = mine[c, 3] = 0.0
            purchases, spend = who.purchases[u, merchant], who.spend[u, merchant]
            if purchases > 0:
                alpha = rules.activity_alpha
                mine[c, 2] = alpha * purchases / what.top_purchases[c]
                mine[c, 2] += (1 - alpha) * spend / what.top_spend[c]
                alpha = rules.loyalty_alpha
                by_count = purchases / np.fmax(who.category_purchases[u, category], purchases)
                by_amount = spend / np.fmax(who.category_spend[u, category], spend)
                mine[c, 3] = alpha * by_count + (1 - alpha) * by_amount if category >= 0 else np.nan

            usual, asked = who.median_amount[u, category], what.median_amount[c]
            mine[c, 4] = 1 - abs(usual - asked) / max(usual, asked)

            total = weight = 0.0
            for factor in range(5):
                if mine[c, factor] >= 0:  # not NaN
                    total += what.weights[c, factor] * mine[c, factor]
                    weight += what.weights[c, factor]
            mine[c, 5] = min(total / weight, 1.0) if weight > 0 else 0.0
            mine[c, 6] = rules.user_weight * mine[c, 5] + (1 - rules.user_weight) * what.salience[c]

            rounded[c], at = np.rint(mine[c, 6] * 1e9), kept
            while at > 0 and rounded[best[at - 1]] < rounded[c]:
                best[at] = best[at - 1]
                at -= 1
            best[at], kept = c, min(kept + 1, keep)
        for c in best[:kept]:
            customer[size], campaign[size] = u, c
            for score in range(7):
                scores[score, size] = mine[c, score]
            size += 1
    return customer[:size], campaign[:size], scores[:, :size]
