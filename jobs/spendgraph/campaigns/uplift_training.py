"""The monthly uplift model, from all campaigns' holdouts together (docs/methods/uplift.md)."""

import logging
from datetime import date

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.campaigns import uplift
from spendgraph.campaigns.trials import PAIR, with_purchases
from spendgraph.core import metrics
from spendgraph.core.cadence import month_end
from spendgraph.core.frames import to_pandas
from spendgraph.core.models import Served, Trained
from spendgraph.customers.consent import consenting
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.rfm import HISTORY_DAYS
from spendgraph.kernels.salience import FACTORS
from spendgraph.settings import MarketingSettings

log = logging.getLogger(__name__)

OUTCOME_DAYS = 28
MAX_ROWS = 500_000
JUDGED_SHARE = 0.4
_HIGHEST_PRICE = 0.9  # at 1, a treated buyer could not be told from one who bought nothing


def train(
    draws: DataFrame,
    versions: DataFrame,
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    marketing: MarketingSettings,
    seed: int,
) -> tuple[Trained[uplift.UpliftModel | None], pd.DataFrame]:
    rows = _outcomes(
        draws, versions, (purchases, customers, merchants, identities), as_of, marketing, seed
    )
    model, measured = learn(rows, seed)
    if not model:
        return Trained("baseline", None), metrics.metric_rows(measured)
    reference = Reference.of(_watched(rows, model), rows["as_of"].dt.to_period("M"))
    return Trained("uplift", model, reference), metrics.metric_rows(measured)


def served_metrics(
    draws: DataFrame,
    versions: DataFrame,
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    served: Served[uplift.UpliftModel | None] | None,
    *,
    as_of: date,
    marketing: MarketingSettings,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The Qini area of the uplift that served, and the drift of this month's draws."""
    drift = pd.DataFrame()
    if served and served.model:
        lately = consenting(draws.where(F.col("as_of") > month_end(as_of, 1)), customers, marketing)
        sample = lately.orderBy(F.xxhash64(*PAIR, F.lit(seed))).limit(MAX_ROWS)
        drift = served.drift_of(_watched(to_pandas(sample.select(*FACTORS)), served.model))
    draws = draws.where(F.col("uplift_model_id").isNotNull())
    rows = _outcomes(
        draws, versions, (purchases, customers, merchants, identities), as_of, marketing, seed
    )
    if rows.empty:
        return metrics.metric_rows(), drift

    def qini(bought: np.ndarray, trial: np.ndarray) -> float:
        score, held_out, holdout = trial.astype(float).T
        net = net_of_rewards(bought, held_out == 0, 1 - holdout)
        return uplift.qini(score, held_out == 0, net, net.mean(), 1 - holdout)[0]

    rows = rows.assign(model_id=rows["uplift_model_id"])
    return metrics.as_served(rows, "bought", ["uplift", "held_out", "holdout"], qini=qini), drift


def _watched(draws: pd.DataFrame, model: uplift.UpliftModel) -> pd.DataFrame:
    factors = draws[list(FACTORS)].astype(float)
    return factors.assign(score=model.predict(factors))


def _outcomes(
    draws: DataFrame,
    versions: DataFrame,
    sources: tuple[DataFrame, DataFrame, DataFrame, DataFrame],
    as_of: date,
    marketing: MarketingSettings,
    seed: int,
) -> pd.DataFrame:
    """A sample of the year's first draws, and whether each `bought` within four weeks."""
    terms = versions.where("holdout > 0").select("campaign_id", "version", "end_date", "holdout")
    days = F.least(F.datediff("end_date", "as_of"), F.lit(OUTCOME_DAYS))
    matured = (
        draws.where(F.datediff(F.lit(as_of), "as_of") < HISTORY_DAYS)
        .join(F.broadcast(terms), ["campaign_id", "version"], how="inner")
        .withColumn("days", days)
        .where(F.date_add("as_of", F.col("days")) <= as_of)
        .withColumn("ticket", F.xxhash64(*PAIR, F.lit(seed)))
    )
    rows = pd.DataFrame()
    if ids := [row.merchant_id for row in matured.select("merchant_id").distinct().collect()]:
        drawn, trade = with_purchases(matured, ids, *sources, marketing)
        sales = trade.where(F.col("day").between(1, F.col("days")) & (F.col("amount") > 0))
        key = [*PAIR, "as_of"]
        buyers = sales.select(*key, F.lit(True).alias("bought")).distinct()
        sample = drawn.orderBy("ticket").limit(MAX_ROWS).join(buyers, key, how="left")
        rows = to_pandas(sample.fillna({"bought": False}).drop("customer_id"))
        rows = rows.sort_values(["as_of", "ticket"])
    return rows


def learn(draws: pd.DataFrame, seed: int) -> tuple[uplift.UpliftModel | None, list[tuple]]:
    """A model, if one from the earlier draws beats user_salience on the later; and its metrics."""
    if len(draws) * JUDGED_SHARE < metrics.MIN_EVALUATED_ROWS:
        log.info("Uplift is not used. Too few customers were drawn four weeks ago or more.")
        return None, []
    trial = draws[list(FACTORS)].to_numpy(float), ~draws["held_out"], draws["bought"]
    features, treated, bought = map(np.asarray, trial)
    shown = 1 - draws["holdout"].to_numpy(float)
    outcome = net_of_rewards(bought, treated, shown)
    later = np.arange(len(draws)) >= (1 - JUDGED_SHARE) * len(draws)
    ranking = draws["user_salience"].to_numpy()
    evaluated = uplift.gate(features, treated, outcome, ranking, later, propensity=shown, seed=seed)
    measured = [("uplift", "qini", "all", evaluated.qini, evaluated.baseline_qini, evaluated.rows)]
    if not evaluated.passed:
        log.info("Uplift is not used. It doesn't clearly beat user_salience on later holdouts.")
        return None, measured * bool(np.isfinite(evaluated.qini))
    return uplift.fit(features, treated, outcome, propensity=shown, seed=seed), measured


def net_of_rewards(bought: np.ndarray, treated: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Purchases, less the price of the reward that a treated buyer takes, moved or not.

    The price is what a reward buys elsewhere: the share of treated buyers whom offers moved.
    """
    with_offer, without = (bought * treated / shown).sum(), (bought * ~treated / (1 - shown)).sum()
    price = max(1 - without / with_offer, 0) if with_offer and without else 0
    return bought * (1 - min(price, _HIGHEST_PRICE) * treated)
