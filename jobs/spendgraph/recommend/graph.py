"""The graph model: retrieve from the co-customer graph, then rank by a learned blend."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from spendgraph.core.errors import NotEnoughData
from spendgraph.kernels.listwise import Ranker
from spendgraph.recommend.candidates import CoCustomerGraph
from spendgraph.recommend.history import PurchaseHistory, Visits
from spendgraph.recommend.ranking import Ranking
from spendgraph.recommend.split import TimeSplit

# The ranker replays the moments at which these shares of the purchases were still to come.
REPLAYS = (0.2, 0.1, 0.35)
REPLAY_CUSTOMERS = 10_000
ENOUGH_LISTS = 3_000
MIN_LISTS = 20


@dataclass(frozen=True)
class GraphModel:
    graph: CoCustomerGraph
    ranker: Ranker

    @classmethod
    def fit(
        cls, history: PurchaseHistory, allowed: np.ndarray, trading_days: int, seed: int
    ) -> GraphModel:
        """Learns from earlier graphs which candidates the customers went on to try."""
        samples: list[tuple[np.ndarray, ...]] = []
        lists = 0
        for share in REPLAYS:
            if lists < ENOUGH_LISTS and len(history.age):
                days = int(np.quantile(history.age, share)) + 1
                split = TimeSplit.of(history, days, trading_days, REPLAY_CUSTOMERS, seed)
                samples.append(_training_lists(split))
                lists += len(samples[-1][0])
        if lists < MIN_LISTS:
            raise NotEnoughData(
                f"The graph model needs {MIN_LISTS} cases of a customer trying a linked merchant, "
                f"and the history has {lists}."
            )
        features, sizes, chosen = (np.concatenate(parts) for parts in zip(*samples, strict=True))
        ranker = Ranker.fit(features, sizes, chosen, seed)
        return cls(CoCustomerGraph.fit(history.visits, allowed), ranker)

    def rank(self, visits: Visits, places: int) -> Ranking:
        """A score is the chance of being the next one tried, among the customer's candidates."""
        found, features = self.graph.retrieve(visits, places)
        logits = np.where(found.merchants < 0, -1e30, self.ranker.scores(features))
        return found._replace(scores=softmax(logits, axis=1)).best(places)


def _training_lists(split: TimeSplit) -> tuple[np.ndarray, ...]:
    """Features, sizes and choices of the lists in which a candidate was later tried."""
    graph = CoCustomerGraph.fit(split.earlier.visits, split.allowed)
    found, features = graph.retrieve(split.evaluated)
    chosen = split.hits(found.merchants)
    useful = chosen.any(axis=1)
    return features[useful], (found.merchants[useful] >= 0).sum(axis=1), chosen[useful]
