"""The paper's six tables, and every model's ranking of the whole catalogue on a time split."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from functools import cache

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from spendgraph.core.errors import NotEnoughData
from spendgraph.kernels.neumf import Network, held_out_ranks, ndcg
from spendgraph.recommend import selection
from spendgraph.recommend.history import Visits
from spendgraph.recommend.neural import SAMPLE_CUSTOMERS, Sample, Trainer, has_jax
from spendgraph.recommend.recommender import POPULARITY
from spendgraph.recommend.settings import RecommendSettings
from spendgraph.recommend.split import GROUPS, TimeSplit, segments

Factoriser = Callable[[csr_array], tuple[np.ndarray, np.ndarray]]

VARIANTS = {"NMF": "none", "NMF_CI": "customer", "NMF_SI": "store", "NMF_CSI": "both"}
CUTOFFS = (5, 10, 20)
NEGATIVES = range(1, 11)
TIME_SPLIT = "Time split: new merchants, ranked from the whole catalogue"


def compare(
    purchases: pd.DataFrame,
    merchants: pd.DataFrame,
    customers: pd.DataFrame,
    as_of: date,
    settings: RecommendSettings,
    seed: int,
    rivals: dict[str, Factoriser],
) -> dict[str, pd.DataFrame]:
    """Tables by title. Without JAX, or with too few customers for it, only the time split.

    A rival turns customers x merchants purchase counts into customer and merchant factors.
    """
    history = selection.training_history(purchases, merchants, customers, as_of)
    days = selection.holdout_days(history, settings)
    split = TimeSplit.of(history, days, settings.trading_days, SAMPLE_CUSTOMERS, seed)
    if not len(split.customers):
        raise NotEnoughData(
            f"No customer tried a new merchant in the {days} days to {as_of}, so there is nothing "
            "to compare recommendations with. Try a later date or a longer history."
        )
    rankings = {}
    for name in [POPULARITY, "graph", *(["neumf"] if has_jax() else [])]:
        with suppress(NotEnoughData):
            cut = as_of - timedelta(days)
            candidate = selection.fit(name, split.earlier, split.allowed, cut, settings, seed)
            rankings[name] = candidate.rank(split.evaluated, selection.PLACES).merchants
    for name, factorise in rivals.items():
        rankings[name] = rank_by_factors(split, factorise)

    tables = {}
    if has_jax():
        with suppress(NotEnoughData):
            tables = paper_tables(history.visits, settings, seed)
    return tables | {TIME_SPLIT: _time_split_table(split, rankings)}


def rank_by_factors(split: TimeSplit, factorise: Factoriser) -> np.ndarray:
    """Each judged customer's best new, allowed merchants by dot product."""
    before = split.earlier.visits
    active = np.flatnonzero(before.merchants_known)
    merchants = np.flatnonzero(before.established())
    counts = before.matrix(before.purchases)[active][:, merchants]
    customer_factors, merchant_factors = factorise(counts)

    ranked = np.full((len(split.customers), selection.PLACES), -1)
    for place, row in enumerate(np.searchsorted(active, split.customers)):
        unknown = split.allowed[merchants]
        unknown[counts.indices[counts.indptr[row] : counts.indptr[row + 1]]] = False
        scores = (merchant_factors @ customer_factors[row])[unknown].round(9)
        best = merchants[unknown][np.argsort(-scores, kind="stable")[: selection.PLACES]]
        ranked[place, : len(best)] = best
    return ranked


def paper_tables(visits: Visits, settings: RecommendSettings, seed: int) -> dict[str, pd.DataFrame]:
    """Each sampled customer's newest merchant is ranked against 99 that they never visited."""
    sample = Sample.of(visits, seed)
    rest, tested, lists = sample.leave_latest_out(2, SAMPLE_CUSTOMERS, np.random.default_rng(seed))
    groups = segments(sample.visits.merchants_known[tested])

    @cache
    def trainer(variant: str, negatives: int) -> Trainer:
        changes = {"neumf_information": VARIANTS[variant], "neumf_negatives": negatives}
        return Trainer(rest, settings.model_copy(update=changes), seed)

    @cache
    def network(kind: str, variant: str, negatives: int) -> Network:
        if kind == "pretrained":
            halves = (network(half, variant, negatives) for half in ("GMF", "MLP"))
            return trainer(variant, negatives).fine_tuned(*halves)
        return trainer(variant, negatives).from_scratch(gmf=kind != "MLP", mlp=kind != "GMF")

    @cache
    def ranks(kind: str, variant: str, negatives: int = settings.neumf_negatives) -> np.ndarray:
        fields = trainer(variant, negatives).fields
        return held_out_ranks(network(kind, variant, negatives).scores(fields, tested, lists))

    def by_group(metric: str) -> pd.DataFrame:
        rows = {
            group: {"customers": groups[group].sum()}
            | {name: _metrics(ranks("NeuMF", name)[groups[group]])[metric] for name in VARIANTS}
            for group in GROUPS
            if group in groups
        }
        return _table("group", rows)

    def at_ten(ranks: np.ndarray, suffix: str = "") -> dict[str, float]:
        return {name + suffix: _metrics(ranks)[name] for name in ("HR@10", "NDCG@10")}

    baselines = {kind: _metrics(ranks(kind, "NMF")) for kind in ("GMF", "MLP", "NeuMF")}
    variants = {name: _metrics(ranks("NeuMF", name)) for name in VARIANTS}
    negatives = {count: at_ten(ranks("NeuMF", "NMF_CSI", count)) for count in NEGATIVES}
    pretraining = {
        name: at_ten(ranks("NeuMF", name), " without") | at_ten(ranks("pretrained", name), " with")
        for name in VARIANTS
    }
    return {
        "Table 1. Baseline models": _table("model", baselines),
        "Table 2. Models with customer and store information": _table("model", variants),
        "Table 3. HR@10 by group": by_group("HR@10"),
        "Table 4. NDCG@10 by group": by_group("NDCG@10"),
        "Table 5. NMF_CSI by number of negatives": _table("negatives", negatives),
        "Table 6. Without and with pre-training": _table("model", pretraining),
    }


def _metrics(ranks: np.ndarray) -> dict[str, float]:
    hit_rates = {f"HR@{k}": float(np.mean(ranks <= k)) for k in CUTOFFS}
    return hit_rates | {f"NDCG@{k}": ndcg(ranks, k) for k in CUTOFFS}


def _table(key: str, rows: dict) -> pd.DataFrame:
    return pd.DataFrame([{key: name} | row for name, row in rows.items()])


def _time_split_table(split: TimeSplit, rankings: dict[str, np.ndarray]) -> pd.DataFrame:
    rows = {}
    for name, merchants in rankings.items():
        overall = split.quality(merchants).query("segment == 'all'")
        values = dict(zip(overall["metric"], overall["value"], strict=True))
        rows[name] = values | {"customers": len(split.customers)}
    return _table("model", rows)
