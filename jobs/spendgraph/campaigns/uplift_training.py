"""The monthly uplift model, from all campaigns' holdouts together (docs/methods/uplift.md)."""

import logging
from datetime import date

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import metrics, tables
from spendgraph.campaigns import uplift
from spendgraph.campaigns.trials import PAIR, with_purchases
from spendgraph.frames import local_frame, to_pandas
from spendgraph.kernels.habits import HISTORY_DAYS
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
) -> tuple[DataFrame, DataFrame]:
    """The model and its metrics. The outcome is a purchase within four weeks of a first draw."""
    spark = draws.sparkSession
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
        sources = purchases, customers, merchants, identities
        drawn, trade = with_purchases(matured, ids, *sources, marketing)
        sales = trade.where(F.col("day").between(1, F.col("days")) & (F.col("amount") > 0))
        key = [*PAIR, "as_of"]
        buyers = sales.select(*key, F.lit(True).alias("bought")).distinct()
        sample = drawn.orderBy("ticket").limit(MAX_ROWS).join(buyers, key, how="left")
        rows = to_pandas(sample.fillna({"bought": False}).drop("customer_id"))
        rows = rows.sort_values(["as_of", "ticket"])
    model, measured = learn(rows, seed)
    stored = [("uplift", model.to_json()) if model else ("baseline", None)]
    return (
        local_frame(spark, stored, tables.UPLIFT_MODELS.ddl(["model", "body"])),
        local_frame(spark, measured, metrics.METRICS),
    )


def learn(draws: pd.DataFrame, seed: int) -> tuple[uplift.UpliftModel | None, list[tuple]]:
    """A model, if one from the earlier draws beats user_salience on the later; and its metrics."""
    if len(draws) * JUDGED_SHARE < metrics.MIN_JUDGED_ROWS:
        log.info("Uplift is not used. Too few customers were drawn four weeks ago or more.")
        return None, []
    trial = draws[list(FACTORS)].to_numpy(float), ~draws["held_out"], draws["bought"]
    features, treated, bought = map(np.asarray, trial)
    shown = 1 - draws["holdout"].to_numpy(float)
    outcome = net_of_rewards(bought, treated, shown)
    later = np.arange(len(draws)) >= (1 - JUDGED_SHARE) * len(draws)
    ranking = draws["user_salience"].to_numpy()
    judged = uplift.gate(features, treated, outcome, ranking, later, propensity=shown, seed=seed)
    measured = [("uplift", "qini", "all", judged.qini, judged.baseline_qini, judged.rows)]
    if not judged.passed:
        log.info("Uplift is not used. It doesn't clearly beat user_salience on later holdouts.")
        return None, measured * bool(np.isfinite(judged.qini))
    return uplift.fit(features, treated, outcome, propensity=shown, seed=seed), measured


def net_of_rewards(bought: np.ndarray, treated: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Purchases, less the price of the reward that a treated buyer takes, moved or not.

    The price is what a reward buys elsewhere: the share of treated buyers whom offers moved.
    """
    with_offer, without = (bought * treated / shown).sum(), (bought * ~treated / (1 - shown)).sum()
    price = max(1 - without / with_offer, 0) if with_offer and without else 0
    return bought * (1 - min(price, _HIGHEST_PRICE) * treated)


def newest_uplift(models: DataFrame) -> uplift.UpliftModel | None:
    bodies = [row.body for row in models.collect() if row.body]
    return uplift.UpliftModel.from_json(bodies[0]) if bodies else None
