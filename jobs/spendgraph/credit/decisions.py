"""The monthly credit job: what was known of each merchant at each decision, and its score now."""

import json
import logging
from datetime import date
from functools import partial

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.credit.scorecard import fit_scorecard
from spendgraph.credit.settings import CreditSettings
from spendgraph.errors import NotEnoughData
from spendgraph.frames import local_frame, no_rows, spread, to_pandas
from spendgraph.merchants.outlets import at_outlets, one_per_outlet
from spendgraph.metrics import METRICS

log = logging.getLogger(__name__)

HISTORY_MONTHS = 36
"""Decisions up to this old get the merchant's features; older ones, only its indicators."""

# Not the customers' demographics, which must not decide a loan.
FEATURES = [
    "category",
    *tables.SETTING_FEATURES,
    *tables.REVENUE_FEATURES,
    *tables.NETWORK_FEATURES,
    *(name for name in tables.MOVEMENT_FEATURES if name != "season"),
]


def evidence(
    outcomes: DataFrame,
    indicators: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    as_of: date,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Matured decisions, and merchants as they are now, each with what was known by its `date`.

    A default is known sooner than a repayment, so only decisions whose whole horizon has passed
    count. Features are those of the last month end before the decision. The driver holds both.
    """
    outcomes, indicators = (at_outlets(rows, identities) for rows in (outcomes, indicators))
    # Past snapshots name outlets as they were then known, so each is brought up to date.
    snapshots = F.broadcast(features.select("as_of").distinct())
    features = one_per_outlet(features, identities.drop("as_of").crossJoin(snapshots), "as_of")
    horizon = F.ceil(F.coalesce("horizon_months", F.lit(12))).cast("int")
    matured = outcomes.select(
        "merchant_id", "date", "defaulted", F.add_months("date", horizon).alias("known_on")
    ).where(F.col("known_on") <= as_of)
    known = (
        features.where(F.col("as_of") == as_of)
        .select("merchant_id")
        .union(indicators.select("merchant_id"))
    )
    now = known.distinct().withColumn("date", F.lit(as_of))
    cases = matured.unionByName(now, allowMissingColumns=True)
    month_before = F.date_sub(F.trunc("date", "month"), 1)
    cases = cases.withColumn(
        "as_of", F.when(F.col("defaulted").isNull(), F.col("date")).otherwise(month_before)
    )

    reports = indicators.select(
        "merchant_id", F.struct("date", "delivered_at", "row").alias("when"), "extras"
    )
    newest = (
        cases.select("merchant_id", "date")
        .join(reports, "merchant_id", how="inner")
        .where(F.col("when.date") <= F.col("date"))
        .groupBy("merchant_id", "date")
        .agg(F.max_by(F.to_json("extras"), "when").alias("extras"))
    )
    rows = to_pandas(
        cases.join(
            features.select("as_of", "merchant_id", *FEATURES), ["as_of", "merchant_id"], how="left"
        )
        .join(newest, ["merchant_id", "date"], how="left")
        .drop("as_of")
    ).sort_values(["date", "merchant_id", "defaulted", "known_on"], ignore_index=True)
    own = pd.DataFrame(map(json.loads, rows.pop("extras").fillna("{}")), rows.index).sort_index(
        axis=1
    )
    rows = rows.astype({"revenue": float}).join(own.apply(_typed), suffixes=("", "_reported"))
    is_now = rows["defaulted"].isna()
    return rows[~is_now].reset_index(drop=True), rows[is_now].reset_index(drop=True)


def _typed(indicator: pd.Series) -> pd.Series:
    """Numbers, if nearly all of its values are."""
    numbers = pd.to_numeric(indicator, errors="coerce")
    return numbers if numbers.count() >= 0.95 * indicator.count() else indicator


def for_training(decisions: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series, pd.Series]:
    """Features, outcomes, dates and merchants, as the scorecard takes them."""
    features = decisions.drop(columns=["merchant_id", "date", "defaulted", "known_on"])
    return (
        features,
        decisions["defaulted"].astype(bool),
        decisions["date"],
        decisions["merchant_id"],
    )


def credit(
    outcomes: DataFrame,
    indicators: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    settings: CreditSettings,
    seed: int,
) -> tuple[DataFrame, DataFrame]:
    """merchant_credit and its metrics."""
    spark = outcomes.sparkSession
    decisions, merchants = evidence(outcomes, indicators, features, identities, as_of)
    try:
        scorecard = fit_scorecard(
            *for_training(decisions), settings, seed, partial(spread, spark), decisions["known_on"]
        )
    except NotEnoughData as shortage:
        log.info("No merchant is scored. %s", shortage)
        return no_rows(spark, tables.MERCHANT_CREDIT), no_rows(spark, tables.MODEL_METRICS)
    scores = scorecard.score(merchants, partial(spread, spark))
    scores = scores.assign(merchant_id=merchants["merchant_id"], model=scorecard.name)
    return (
        local_frame(spark, scores, tables.MERCHANT_CREDIT.ddl(scores.columns)),
        local_frame(spark, scorecard.metrics, METRICS),
    )
