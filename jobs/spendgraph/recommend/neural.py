"""The paper's models: their training sample, their training, and NeuMF as a served model."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import Ridge

from spendgraph.core.errors import NotEnoughData, UserError
from spendgraph.kernels.neumf import Fields, Head, Network, held_out_ranks, ndcg, unvisited
from spendgraph.recommend.candidates import CoCustomerGraph
from spendgraph.recommend.history import AGE_BANDS, Visits
from spendgraph.recommend.ranking import Ranking
from spendgraph.recommend.settings import RecommendSettings

SAMPLE_CUSTOMERS = 10_000  # the paper's sample
SAMPLE_MERCHANTS = 5_000
TEST_NEGATIVES = 99
MAX_EPOCHS = 60
PATIENCE_EPOCHS = 3
PATIENCE_ROWS = 400_000
MIN_CUSTOMERS = 20


def has_jax() -> bool:
    return all(find_spec(name) for name in ("jax", "optax"))


def require_jax() -> None:
    if not has_jax():
        raise UserError(
            "NeuMF needs the `neural` extra: pip install 'spendgraph[neural]'.\n"
            "Or leave recommend.model and recommend.try_neumf at their defaults."
        )


@dataclass(frozen=True)
class Sample:
    """Some customers' visits to some merchants. The networks number both from 0."""

    visits: Visits
    merchants: np.ndarray

    @classmethod
    def of(cls, visits: Visits, seed: int) -> Sample:
        """The busiest merchants, and customers at random among those who know two of them."""
        busiest = np.argsort(-visits.per_merchant(), kind="stable")[:SAMPLE_MERCHANTS]
        merchants = np.sort(busiest[visits.established()[busiest]])
        visits = visits.where(np.isin(visits.merchant, merchants))
        customers = np.random.default_rng(seed).permutation(
            np.flatnonzero(visits.merchants_known >= 2)
        )
        return cls(visits.of_customers(np.sort(customers[:SAMPLE_CUSTOMERS])), merchants)

    @property
    def visited(self) -> csr_array:
        matrix = self.visits.matrix(np.ones(len(self.visits.merchant)))[:, self.merchants]
        return matrix.sorted_indices()

    def fields(self, information: str) -> Fields:
        people, catalogue = self.visits.people, self.visits.catalogue
        customers, merchants = [np.arange(len(people))], [self.merchants]
        if information in ("customer", "both"):
            customers += [people["gender"], people["age_band"]]
        if information in ("store", "both"):
            merchants += [catalogue.category[self.merchants], catalogue.area[self.merchants]]
        return Fields.of(customers, merchants)

    def leave_latest_out(
        self, least_merchants: int, most_customers: int, rng: np.random.Generator
    ) -> tuple[Sample, np.ndarray, np.ndarray]:
        """The rest, the customers tested, and for each their newest merchant and 99 unvisited."""
        visits, known = self.visits, self.visits.merchants_known
        able = np.flatnonzero((known >= least_merchants) & (known < len(self.merchants)))
        if len(able) < MIN_CUSTOMERS:
            raise NotEnoughData(
                f"NeuMF needs {MIN_CUSTOMERS} customers with {least_merchants} or more merchants, "
                f"and there are {len(able)}."
            )
        customers = np.sort(rng.permutation(able)[:most_customers])
        by_age = np.lexsort((rng.random(len(visits.merchant)), visits.first_age, visits.customer))
        latest = by_age[visits.starts[customers]]
        others = unvisited(self.visited, np.repeat(customers, TEST_NEGATIVES), rng)
        lists = np.column_stack(
            [
                np.searchsorted(self.merchants, visits.merchant[latest]),
                others.reshape(-1, TEST_NEGATIVES),
            ]
        )
        rest = visits.where(~np.isin(np.arange(len(by_age)), latest))
        return Sample(rest, self.merchants), customers, lists


class Trainer:
    """Trains networks on a sample, stopping by the newest merchants of a third of its customers."""

    def __init__(self, sample: Sample, settings: RecommendSettings, seed: int) -> None:
        self.settings, self.seed = settings, seed
        self.fields = sample.fields(settings.neumf_information)
        rest, self.customers, self.lists = sample.leave_latest_out(
            2, min(len(sample.visits.people) // 3, 1_000), np.random.default_rng(seed)
        )
        self.visited = rest.visited

    def from_scratch(self, *, gmf: bool = True, mlp: bool = True) -> Network:
        factors, rng = self.settings.neumf_factors, np.random.default_rng(self.seed)
        return self._best(Network.random(self.fields, gmf * factors, mlp * factors, rng), "adam")

    def fine_tuned(self, gmf: Network, mlp: Network) -> Network:
        return self._best(Network.joined(gmf, mlp), "sgd")

    def neumf(self) -> Network:
        if self.settings.neumf_pretrain:
            return self.fine_tuned(self.from_scratch(mlp=False), self.from_scratch(gmf=False))
        return self.from_scratch()

    def _best(self, best: Network, optimiser: str) -> Network:
        from spendgraph.kernels.neumf_training import epochs

        negatives, rng = self.settings.neumf_negatives, np.random.default_rng([self.seed, 1])
        networks = epochs(best, self.fields, self.visited, negatives, optimiser, rng)
        # Small samples have short epochs, and Adam needs some steps to leave its first plateau.
        patience = max(PATIENCE_EPOCHS, PATIENCE_ROWS // (self.visited.nnz * (negatives + 1)))
        best_epoch, best_quality = 0, self._quality(best)
        for epoch, network in enumerate(islice(networks, MAX_EPOCHS), start=1):
            if (quality := self._quality(network)) > best_quality:
                best, best_epoch, best_quality = network, epoch, quality
            elif epoch - best_epoch >= patience:
                break
        return best

    def _quality(self, network: Network) -> float:
        return ndcg(held_out_ranks(network.scores(self.fields, self.customers, self.lists)), 10)


@dataclass(frozen=True)
class NeuralModel:
    """NeuMF ranks the graph's candidates, with no JAX.

    Most customers are outside the sample and have no embedding. So a ridge regression, fitted on
    the sample, gives everyone's latent vector from their merchants' mean, gender and age band.
    """

    graph: CoCustomerGraph
    head: Head
    merchant_vectors: np.ndarray  # zero outside the sample
    weights: np.ndarray
    intercepts: np.ndarray
    sees_customers: bool

    @classmethod
    def fit(
        cls, visits: Visits, allowed: np.ndarray, settings: RecommendSettings, seed: int
    ) -> NeuralModel:
        sample = Sample.of(visits, seed)
        trainer = Trainer(sample, settings, seed)
        network = trainer.neumf()
        vectors = np.zeros((len(allowed), network.embeddings.shape[1]))
        vectors[sample.merchants] = network.vectors(trainer.fields.merchants)
        sees_customers = settings.neumf_information in ("customer", "both")
        regression = Ridge(alpha=0.1).fit(
            _description(sample.visits, vectors, sees_customers),
            network.vectors(trainer.fields.customers),
        )
        graph = CoCustomerGraph.fit(visits, allowed & vectors.any(axis=1))
        return cls(
            graph, network.head, vectors, regression.coef_.T, regression.intercept_, sees_customers
        )

    def rank(self, visits: Visits, places: int) -> Ranking:
        found, _ = self.graph.retrieve(visits, places)
        description = _description(visits, self.merchant_vectors, self.sees_customers)
        customers = (description @ self.weights + self.intercepts)[:, None]
        logits = self.head.logits(customers, self.merchant_vectors[found.merchants])
        return found._replace(scores=expit(logits)).best(places)


def _description(visits: Visits, vectors: np.ndarray, sees_customers: bool) -> np.ndarray:
    sampled = visits.matrix(np.sign(np.count_nonzero(vectors, axis=1))[visits.merchant])
    count = np.maximum(sampled.sum(axis=1), 1)[:, None]
    columns = [sampled @ vectors / count, np.log(count)]
    if sees_customers:
        columns.append(visits.people["gender"][:, None] == np.arange(len(visits.catalogue.genders)))
        columns.append(visits.people["age_band"][:, None] == np.arange(len(AGE_BANDS) + 1))
    return np.hstack(columns)
