"""The co-customer graph: retrieves each customer's candidates and describes them."""

from dataclasses import dataclass

import numpy as np

from spendgraph.kernels import neighbours
from spendgraph.recommend.history import Visits
from spendgraph.recommend.popularity import LocalPopularity
from spendgraph.recommend.ranking import Ranking

NEIGHBOURS = 96
CANDIDATES = 64
MAX_MERCHANTS = 500  # pairs grow with the square of one account's merchants
LINK_HALF_LIFE_DAYS = 180
HABIT_HALF_LIFE_DAYS = 120
FRESH_HALF_LIFE_DAYS = 20
TOGETHER_DAYS = 14.0
RADII_KM = (0.3, 3.0)
COMPARED_ROWS = 3  # the first rows of a profile are also set against the customer's own merchants


@dataclass(frozen=True)
class CoCustomerGraph:
    """A damped two-step random walk from merchant i, which has n_i customers.

    link(i, j) = sum over shared customers of recency x sqrt(loyalty / merchants known) / n_i^0.8,
    with their recency and loyalty at j.
    """

    neighbours: np.ndarray  # merchants x NEIGHBOURS
    links: np.ndarray  # merchants x NEIGHBOURS x 2
    profile: np.ndarray  # features x merchants
    popularity: LocalPopularity

    @classmethod
    def fit(cls, visits: Visits, allowed: np.ndarray) -> CoCustomerGraph:
        """Links lead from any established merchant to the allowed ones."""
        popularity = LocalPopularity.fit(visits, allowed)
        ordinary = visits.merchants_known <= MAX_MERCHANTS
        visits = visits.where(visits.established()[visits.merchant] & ordinary[visits.customer])
        customers = visits.per_merchant()
        recency = 0.5 ** (visits.last_age / LINK_HALF_LIFE_DAYS)
        weights = recency * np.sqrt(_loyalty(visits) / visits.merchants_known[visits.customer])
        by_merchant = visits.matrix(np.arange(len(weights))).tocsc()

        targets = np.full((len(customers), NEIGHBOURS), -1, np.int32)
        links = np.zeros((*targets.shape, 2), np.float32)
        neighbours.strongest_links(
            visits.starts,
            visits.merchant,
            weights.astype(np.float32),
            visits.first_age,
            by_merchant.data,
            by_merchant.indptr.astype(np.int64),
            visits.customer,
            # Without the damping, the same few chains would fill every merchant's list.
            (allowed / (customers + 2) ** 0.2).astype(np.float32),
            TOGETHER_DAYS,
            targets,
            links,
        )
        links /= ((customers + 2) ** 0.8)[:, None, None]
        return cls(targets, links, _profile(visits), popularity)

    def retrieve(self, visits: Visits, places: int = CANDIDATES) -> tuple[Ranking, np.ndarray]:
        """Each customer's candidates, and their features: customers x features x places."""
        found = Ranking.empty(len(visits.people), max(places, CANDIDATES))
        merchants, catalogue = found.merchants, visits.catalogue
        loyalty = _loyalty(visits)
        habit = _shares(visits, loyalty * 0.5 ** (visits.last_age / HABIT_HALF_LIFE_DAYS))
        fresh = _shares(visits, loyalty * 0.5 ** (visits.last_age / FRESH_HALF_LIFE_DAYS))
        known = visits.starts, visits.merchant

        evidence = np.zeros((len(merchants), 6, merchants.shape[1]), np.float32)
        neighbours.retrieve(
            *known, habit, fresh, self.neighbours, self.links, merchants, found.because, evidence
        )
        alike = np.zeros((len(merchants), 3, merchants.shape[1]), np.float32)
        category = np.where(catalogue.category < 0, np.nan, catalogue.category)
        traits = np.column_stack([catalogue.position_km, category]).astype(np.float32)
        neighbours.resemblance(*known, habit, merchants, traits, RADII_KM, alike)

        offset_km = catalogue.position_km[merchants] - visits.people["home_km"][:, None]
        from_home = np.einsum("cpx,cpx->cp", offset_km, offset_km)
        local = self.popularity.scores(visits.people["area"], merchants)
        breadth = np.maximum(visits.merchants_known, 1).astype(np.float32)[:, None]
        profile = self.profile[:, merchants]
        usual = visits.matrix(habit) @ self.profile[:COMPARED_ROWS].T
        columns = [
            *_relative(evidence).transpose(1, 0, 2),
            np.log(evidence[:, 0] / breadth + np.float32(1e-4)),
            np.sqrt(alike[:, 0]),
            np.log(alike[:, 1] + np.float32(1e-3)),
            np.log(alike[:, 2] + np.float32(1e-3)),
            np.log1p(np.fmin(from_home, np.float32(100**2))),
            np.log((local + 1e-9) / (self.popularity.overall_share[merchants] + 1e-9)),
            np.broadcast_to(np.log(breadth), merchants.shape),
            *profile,
            *abs(profile[:COMPARED_ROWS] - usual.T[:, :, None]),
        ]
        return found, np.stack(columns, axis=1, dtype=np.float32)


def _loyalty(visits: Visits) -> np.ndarray:
    return 1 + np.log(visits.days)


def _shares(visits: Visits, weights: np.ndarray) -> np.ndarray:
    """The weights, scaled to sum to 1 for each customer."""
    return (weights / np.bincount(visits.customer, weights)[visits.customer]).astype(np.float32)


def _relative(evidence: np.ndarray) -> np.ndarray:
    """Log of each value against the mean of its list."""
    found = np.maximum(np.count_nonzero(evidence[:, :1], axis=2, keepdims=True), 1)
    mean = evidence.sum(axis=2, keepdims=True) / found.astype(np.float32)
    return np.log(evidence / (mean + np.float32(1e-20)) + np.float32(0.1))


def _profile(visits: Visits) -> np.ndarray:
    """Features x merchants: size, how often customers return, who they are, trend and age."""
    customers = visits.per_merchant() + 1
    idle_days = np.full(len(customers), visits.last_age.max(initial=0))
    np.minimum.at(idle_days, visits.merchant, visits.last_age)
    oldest_days = np.zeros(len(customers), np.int32)
    np.maximum.at(oldest_days, visits.merchant, visits.first_age)
    category = visits.catalogue.category + 1

    def lately(ages: np.ndarray, half_life_days: float) -> np.ndarray:
        weights = visits.per_merchant(0.5 ** (ages / half_life_days))
        return np.log(weights + 0.1)

    rows = [
        np.log(customers),
        visits.per_merchant(np.log(visits.days)) / customers,
        visits.per_merchant(np.log(visits.merchants_known[visits.customer])) / customers,
        lately(visits.last_age, 60),
        lately(visits.first_age, 60),
        lately(visits.first_age, 14),
        np.log1p(idle_days),
        np.log1p(oldest_days.max(initial=0) - oldest_days),
        np.log((np.bincount(category, customers - 1)[category] + 1) / (len(visits.merchant) + 1)),
        visits.catalogue.online,
    ]
    return np.array(rows, np.float32)
