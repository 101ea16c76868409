"""Serving: a trained model, with local popularity behind it."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from spendgraph.recommend.graph import GraphModel
from spendgraph.recommend.history import Catalogue, PurchaseHistory, Visits, labels
from spendgraph.recommend.neural import NeuralModel
from spendgraph.recommend.popularity import LocalPopularity
from spendgraph.recommend.ranking import Ranking
from spendgraph.recommend.settings import RecommendSettings

POPULARITY = "popularity"
CHUNK_CUSTOMERS = 1_024  # their candidates' features stay in the processor's cache


@dataclass(frozen=True)
class Recommender:
    """Holds nothing about any one customer, so it serves those that it never saw."""

    name: str
    model: GraphModel | NeuralModel | None
    popularity: LocalPopularity
    catalogue: Catalogue
    as_of: date
    settings: RecommendSettings

    def recommend(self, purchases: pd.DataFrame, customers: pd.DataFrame) -> pd.DataFrame:
        """One row per customer of either frame and rank, given all of their purchases.

        A list is short only when the customer knows nearly every merchant that is trading.
        """
        ids = labels(customers["customer_id"], purchases["customer_id"])
        visits = PurchaseHistory.of(purchases, customers, ids, self.catalogue, self.as_of).visits
        ranking = self.rank(visits, self.settings.per_customer)
        filled = ranking.merchants >= 0
        customer, place = np.nonzero(filled)
        because = ranking.because[filled]
        merchant_ids = np.append(self.catalogue.ids.to_numpy(), np.array([None]))
        return pd.DataFrame(
            {
                "customer_id": ids.to_numpy()[customer],
                "rank": (place + 1).astype(np.int32),
                "merchant_id": merchant_ids[ranking.merchants[filled]],
                "score": ranking.scores[filled],
                "model": np.array([POPULARITY, self.name], object)[(because >= 0).astype(int)],
                "because": merchant_ids[because],
            }
        ).astype(dict.fromkeys(("customer_id", "merchant_id", "model", "because"), "str"))

    def rank(self, visits: Visits, places: int) -> Ranking:
        ranking = Ranking.empty(len(visits.people), places)
        if self.model is not None:
            purchases = np.bincount(visits.customer, visits.purchases)
            regulars = np.flatnonzero(purchases >= self.settings.min_purchases)
            # People of one area share merchants, whose links then stay in the cache too.
            regulars = regulars[np.argsort(visits.people["area"][regulars], kind="stable")]
            for start in range(0, len(regulars), CHUNK_CUSTOMERS):
                chunk = regulars[start : start + CHUNK_CUSTOMERS]
                ranked = self.model.rank(visits.of_customers(chunk), places)
                for whole, part in zip(ranking, ranked, strict=True):
                    whole[chunk] = part
        return self.popularity.complete(visits, ranking)
