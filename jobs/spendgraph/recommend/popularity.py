"""The baseline: what customers of the same area buy."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from spendgraph.kernels.neighbours import first_unknown, look_up
from spendgraph.recommend.history import Visits
from spendgraph.recommend.ranking import Ranking

HALF_LIFE_DAYS = 180
PRIOR_CUSTOMERS = 50  # an area of this size counts as much as everywhere else
LIST_LENGTH = 300


@dataclass(frozen=True)
class LocalPopularity:
    """score = (the area's buyers + prior x overall share) / (the area's customers + prior).

    A buyer counts less the older their last purchase. The last row is for an unknown area.
    """

    buyers: csr_array  # areas x merchants
    customers: np.ndarray  # per area
    overall_share: np.ndarray  # per merchant
    overall_order: np.ndarray
    lists: np.ndarray  # areas x places

    @classmethod
    def fit(cls, visits: Visits, allowed: np.ndarray) -> LocalPopularity:
        """Ranks the allowed merchants at which somebody in visits has bought."""
        weights = 0.5 ** (visits.last_age / HALF_LIFE_DAYS)
        active_areas = visits.people["area"][visits.merchants_known > 0]
        share = visits.per_merchant(weights) / max(len(active_areas), 1)
        offered = np.flatnonzero(allowed & (share > 0)).astype(np.int32)
        order = offered[np.argsort(-share[offered].round(12), kind="stable")]

        shape = len(visits.catalogue.areas) + 1, len(share)
        area = visits.people["area"][visits.customer]
        local = (area >= 0) & allowed[visits.merchant]
        buyers = csr_array((weights[local], (area[local], visits.merchant[local])), shape=shape)
        customers = np.bincount(active_areas[active_areas >= 0], minlength=shape[0])

        lists = np.tile(order[:LIST_LENGTH], (shape[0], 1))
        for row in np.flatnonzero(customers):
            bought = slice(*buyers.indptr[row : row + 2])
            merchants = np.union1d(buyers.indices[bought], lists[row])
            scores = PRIOR_CUSTOMERS * share[merchants]
            scores[np.searchsorted(merchants, buyers.indices[bought])] += buyers.data[bought]
            lists[row] = merchants[np.argsort(-scores.round(9), kind="stable")[:LIST_LENGTH]]
        return cls(buyers, customers, share, order, lists)

    def scores(self, areas: np.ndarray, merchants: np.ndarray) -> np.ndarray:
        """The score of each of a row of merchants, in that row's area."""
        rows = areas % len(self.customers)
        local = look_up(self.buyers.indptr, self.buyers.indices, self.buyers.data, rows, merchants)
        buyers = local + PRIOR_CUSTOMERS * self.overall_share[merchants]
        return buyers / (self.customers[areas, None] + PRIOR_CUSTOMERS)

    def complete(self, visits: Visits, ranking: Ranking) -> Ranking:
        """Fills the ranking's empty places with popular merchants new to each customer."""
        areas, merchants = visits.people["area"].copy(), ranking.merchants.copy()
        first_unknown(
            visits.starts, visits.merchant, areas, self.lists, self.overall_order, merchants
        )
        scores = ranking.scores.copy()
        rows, places = np.nonzero(merchants != ranking.merchants)
        scores[rows, places] = self.scores(areas[rows], merchants[rows, places, None])[:, 0]
        # The two kinds of score have different scales, and a list's scores must never rise.
        return Ranking(merchants, np.minimum.accumulate(scores.round(6), axis=1), ranking.because)
