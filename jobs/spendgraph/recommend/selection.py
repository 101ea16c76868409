"""The weekly choice of model, made on a time split."""

from contextlib import suppress
from datetime import date, timedelta

import numpy as np
import pandas as pd

from spendgraph.core.errors import NotEnoughData
from spendgraph.core.metrics import METRICS, MIN_EVALUATED_ROWS
from spendgraph.recommend.graph import GraphModel
from spendgraph.recommend.history import Catalogue, PurchaseHistory, codes, days_before, labels
from spendgraph.recommend.neural import NeuralModel, require_jax
from spendgraph.recommend.popularity import LocalPopularity
from spendgraph.recommend.recommender import POPULARITY, Recommender
from spendgraph.recommend.settings import RecommendSettings
from spendgraph.recommend.split import TimeSplit

MAX_EVALUATED_CUSTOMERS = 20_000
PLACES = 10


def choose(
    purchases: pd.DataFrame,
    merchants: pd.DataFrame,
    customers: pd.DataFrame,
    as_of: date,
    settings: RecommendSettings,
    seed: int,
) -> tuple[Recommender, pd.DataFrame]:
    """The model to serve, refitted on everything, and one row per candidate, metric and segment.

    The best NDCG@10 on the held-out days wins. Local popularity is the baseline: it serves
    unless it is beaten on at least 200 customers.
    """
    names = _candidates(settings)
    history = training_history(purchases, merchants, customers, as_of)
    days = holdout_days(history, settings)
    split = TimeSplit.of(history, days, settings.trading_days, MAX_EVALUATED_CUSTOMERS, seed)

    qualities = {}
    for name in names:
        with suppress(NotEnoughData):
            cut = as_of - timedelta(days)
            candidate = fit(name, split.earlier, split.allowed, cut, settings, seed)
            qualities[name] = split.quality(candidate.rank(split.evaluated, PLACES).merchants)
    metrics = _against_baseline(qualities)

    winner = _winner(metrics) if settings.model == "best" else settings.model
    trading = _trading(history, merchants, as_of, settings.trading_days)
    try:
        return fit(winner, history, trading, as_of, settings, seed), metrics
    except NotEnoughData:
        return fit(POPULARITY, history, trading, as_of, settings, seed), metrics


def fit(
    name: str,
    history: PurchaseHistory,
    allowed: np.ndarray,
    as_of: date,
    settings: RecommendSettings,
    seed: int,
) -> Recommender:
    """The named model, which will recommend only the allowed merchants."""
    model: GraphModel | NeuralModel | None = None
    if name == "graph":
        model = GraphModel.fit(history, allowed, settings.trading_days, seed)
    elif name == "neumf":
        model = NeuralModel.fit(history.visits, allowed, settings, seed)
    popularity = LocalPopularity.fit(history.visits, allowed)
    return Recommender(name, model, popularity, history.catalogue, as_of, settings)


def training_history(
    purchases: pd.DataFrame, merchants: pd.DataFrame, customers: pd.DataFrame, as_of: date
) -> PurchaseHistory:
    ids = labels(customers["customer_id"], purchases["customer_id"])
    return PurchaseHistory.of(purchases, customers, ids, Catalogue.of(merchants, customers), as_of)


def holdout_days(history: PurchaseHistory, settings: RecommendSettings) -> int:
    """The setting, or a quarter of the days since the first purchase if that is less."""
    return max(1, min(settings.holdout_days, int(history.age.max(initial=0)) // 4))


def _candidates(settings: RecommendSettings) -> list[str]:
    if settings.model == "best":
        names = [POPULARITY, "graph", *(["neumf"] if settings.try_neumf else [])]
    else:
        names = list(dict.fromkeys([POPULARITY, settings.model]))
    if "neumf" in names:
        require_jax()
    return names


def _against_baseline(qualities: dict[str, pd.DataFrame]) -> pd.DataFrame:
    baseline = qualities[POPULARITY]["value"]
    frames = [each.assign(candidate=name, baseline=baseline) for name, each in qualities.items()]
    metrics = pd.concat(frames, ignore_index=True)[METRICS]
    return metrics.astype({"value": float, "baseline": float, "sample_size": int})


def _winner(metrics: pd.DataFrame) -> str:
    deciding = metrics[
        (metrics["metric"] == f"ndcg@{PLACES}")
        & (metrics["segment"] == "all")
        & (metrics["sample_size"] >= MIN_EVALUATED_ROWS)
    ]
    # Popularity comes first, so it keeps a tie.
    return (
        deciding["candidate"][deciding["value"].round(9).idxmax()] if len(deciding) else POPULARITY
    )


def _trading(
    history: PurchaseHistory, merchants: pd.DataFrame, as_of: date, days: int
) -> np.ndarray:
    """Whether each merchant sold lately, to a training customer or to anybody else."""
    trading = history.visits.trading(days)
    idle_days = days_before(as_of, merchants["last_purchase"])
    lately = merchants["merchant_id"][(idle_days >= 0) & (idle_days < days)]
    trading[codes(lately, history.catalogue.ids)] = True
    return trading
