"""The monthly credit jobs: what was known of each merchant at each decision, and its score now."""

import json
import logging
from datetime import date
from functools import partial

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import month_end
from spendgraph.core.errors import NotEnoughData
from spendgraph.core.frames import map_on_executors, no_rows, to_pandas
from spendgraph.core.metrics import as_served, auc, metric_rows
from spendgraph.core.models import Served, Trained, names_of
from spendgraph.credit.scorecard import Scorecard, fit_scorecard
from spendgraph.credit.settings import CreditSettings
from spendgraph.kernels.drift import Reference
from spendgraph.merchants.outlets import at_outlets, one_per_outlet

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


_WATCHED_ROWS = 10_000
_DECISION = ["merchant_id", "defaulted", "known_on"]


def past_decisions(
    outcomes: DataFrame,
    indicators: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    as_of: date,
) -> pd.DataFrame:
    """Matured decisions, each with what was known by its `date`. The driver holds them."""
    cases = _with_evidence(_matured(outcomes, identities, as_of), indicators, features, identities)
    rows = _with_indicators(cases.toArrow())
    reported = rows.columns.difference(["date", *_DECISION, *FEATURES])
    return rows.assign(**{name: _typed(rows[name]) for name in reported})


def _matured(outcomes: DataFrame, identities: DataFrame, as_of: date) -> DataFrame:
    """A default is known sooner than a repayment, so only decisions whose horizon has passed count.

    The `as_of` of each is the last month end before it.
    """
    horizon = F.ceil(F.coalesce("horizon_months", F.lit(12))).cast("int")
    rows = at_outlets(outcomes, identities).select(
        "merchant_id",
        "date",
        "defaulted",
        F.add_months("date", horizon).alias("known_on"),
        F.date_sub(F.trunc("date", "month"), 1).alias("as_of"),
    )
    return rows.where(F.col("known_on") <= as_of)


def _with_evidence(
    cases: DataFrame, indicators: DataFrame, features: DataFrame, identities: DataFrame
) -> DataFrame:
    """Each with the features of its `as_of`, and as JSON the indicators known by `date`."""
    indicators = at_outlets(indicators, identities)
    # Past snapshots name outlets as they were then known, so each is brought up to date.
    snapshots = F.broadcast(features.select("as_of").distinct())
    features = one_per_outlet(features, identities.drop("as_of").crossJoin(snapshots), "as_of")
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
    return (
        cases.join(
            features.select("as_of", "merchant_id", *FEATURES), ["as_of", "merchant_id"], how="left"
        )
        .join(newest, ["merchant_id", "date"], how="left")
        .drop("as_of")
    )


def _with_indicators(cases: pa.Table) -> pd.DataFrame:
    """With a column of text for each indicator."""
    rows = cases.to_pandas(date_as_object=False)
    rows = rows.sort_values(["date", *rows.columns.intersection(_DECISION)], ignore_index=True)
    own = pd.DataFrame(map(json.loads, rows.pop("extras").fillna("{}")), rows.index).sort_index(
        axis=1
    )
    taken = own.columns.intersection([*rows.columns, *_DECISION, "score"])
    return rows.astype({"revenue": float}).join(
        own.rename(columns={n: f"{n}_reported" for n in taken})
    )


def _typed(indicator: pd.Series) -> pd.Series:
    """Numbers, if nearly all of its values are."""
    numbers = pd.to_numeric(indicator, errors="coerce")
    return numbers if numbers.count() >= 0.95 * indicator.count() else indicator


def for_training(decisions: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series, pd.Series]:
    """Features, outcomes, dates and merchants, as the scorecard takes them."""
    features = decisions.drop(columns=["date", *_DECISION])
    return (
        features,
        decisions["defaulted"].astype(bool),
        decisions["date"],
        decisions["merchant_id"],
    )


def train(
    outcomes: DataFrame,
    indicators: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    settings: CreditSettings,
    seed: int,
) -> tuple[Trained[Scorecard] | None, pd.DataFrame]:
    decisions = past_decisions(outcomes, indicators, features, identities, as_of)
    on_executors, given = partial(map_on_executors, outcomes.sparkSession), for_training(decisions)
    try:
        scorecard, metrics = fit_scorecard(
            *given, settings, seed, on_executors, decisions["known_on"]
        )
    except NotEnoughData as shortage:
        log.info("No model is trained. %s", shortage)
        return None, metric_rows()
    learnt = given[0].sample(min(len(decisions), _WATCHED_ROWS), random_state=seed)
    watched = learnt[[indicator.name for indicator in scorecard.points.indicators]].assign(
        score=scorecard.score(learnt, on_executors)["default_probability"]
    )
    reference = Reference.of(watched, decisions["date"].dt.to_period("Q")[learnt.index])
    return Trained(scorecard.name, scorecard, reference), metrics


def credit(
    indicators: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    served: Served[Scorecard] | None,
    *,
    as_of: date,
) -> tuple[DataFrame, pd.DataFrame]:
    """merchant_credit and its drift."""
    spark = indicators.sparkSession
    if not served:
        log.info("No merchant is scored, since no credit model serves.")
        return no_rows(spark, tables.MERCHANT_CREDIT), pd.DataFrame()
    known = features.select("merchant_id").union(indicators.select("merchant_id"))
    now = at_outlets(known, identities).distinct()
    now = now.withColumns(dict.fromkeys(("date", "as_of"), F.lit(as_of)))
    cases = _with_evidence(now, indicators, features, identities)
    scored = Blocks.by("merchant_id", cases=cases).transform(partial(_scores, served)).cache()
    rows = scored.frame("scores", tables.MERCHANT_CREDIT.ddl())
    return rows, served.drift(scored.total("tally"))


def _scores(served: Served[Scorecard], cases: pa.Table) -> dict[str, pa.Table]:
    merchants = _with_indicators(cases)
    scores = served.model.score(merchants)
    named = scores.assign(merchant_id=merchants["merchant_id"], **names_of(served))
    return {
        "scores": pa.Table.from_pandas(named),
        "tally": served.tally(merchants.assign(score=scores["default_probability"])),
    }


def served_metrics(
    scores: DataFrame, outcomes: DataFrame, identities: DataFrame, *, as_of: date
) -> pd.DataFrame:
    """The AUC of the scores that stood at the decisions whose outcomes came in the last year.

    Each model has few of them, so they are judged together, under the newest.
    """
    matured = _matured(outcomes, identities, as_of).where(F.col("known_on") > month_end(as_of, 12))
    stood = at_outlets(scores.where(F.col("model_id").isNotNull()), identities)
    rows = to_pandas(matured.join(stood, ["as_of", "merchant_id"]))
    rows = rows.assign(model_id=rows["model_id"].max())
    return as_served(rows, "defaulted", "default_probability", auc=auc)
