"""merchant_watchlist: the chance that an outlet's revenue halves year on year, and why."""

import logging
from datetime import date

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.linear_model import LogisticRegression

from spendgraph import tables
from spendgraph.cadence import LONG_AGO, month_end
from spendgraph.frames import local_frame, no_rows, to_pandas
from spendgraph.kernels.forest import Forest
from spendgraph.merchants import decline, reasons
from spendgraph.merchants.activity import KEY, PERIOD_MONTHS
from spendgraph.merchants.outlets import at_outlets
from spendgraph.metrics import METRICS, MIN_JUDGED_ROWS, auc, calibration, importances
from spendgraph.settings import WatchlistSettings
from spendgraph.training import fit_forest

log = logging.getLogger(__name__)

CUTOFF_AGES = range(PERIOD_MONTHS, 25, 3)
"""The months since each past cut-off that it learns from."""
FEATURE_AGES = sorted({age + more for age in (0, *CUTOFF_AGES) for more in (0, PERIOD_MONTHS)})
QUARTER_AGES = range(0, CUTOFF_AGES[-1] + 3 * max(decline.YEAR_AGO) + 1, 3)


def watchlist(
    quarters: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    last_list: DataFrame,
    *,
    as_of: date,
    settings: WatchlistSettings,
    seed: int,
) -> tuple[DataFrame, DataFrame]:
    """The list and its metrics. The driver holds the quarters of outlets that have been eligible.

    A forest that learns from earlier cut-offs is judged on the latest. If it beats the simple rule,
    it learns again from them all, and serves.
    """
    spark = quarters.sparkSession
    rows = _cases(
        at_outlets(quarters, identities), at_outlets(features.select(KEY), identities), as_of
    )
    current, matured = rows[rows["cutoff"] == as_of], rows.dropna(subset="declined")
    if current.empty:
        log.info("No outlet is scored. That takes an eligible one, and 12 months of history.")
        return no_rows(spark, tables.MERCHANT_WATCHLIST), no_rows(spark, tables.MODEL_METRICS)
    forest, metrics = _train(spark, matured, as_of, settings, seed)
    warnings, signs = decline.warnings(current), decline.signs(current)
    if forest:
        chances = forest.predict(signs.to_numpy())[:, 0]
        weights = reasons.effects(forest, signs, warnings, 0)
    else:
        chances, weights = _calibrated_rule(current, matured), np.ones((len(signs), len(warnings)))
    phrases = pd.DataFrame(dict(enumerate(warnings.values())))
    scored = pd.DataFrame({"p_decline": chances.round(12)}, current.index).assign(
        reasons=reasons.strongest(phrases, weights), model="forest" if forest else "baseline"
    )
    before = to_pandas(at_outlets(last_list, identities), dates_as_objects=True)
    listed = ranked(scored, before, as_of, settings.listed_share).reset_index()
    columns = tables.MERCHANT_WATCHLIST.ddl(listed.columns)
    return local_frame(spark, listed, columns), local_frame(spark, metrics, METRICS)


def ranked(scored: pd.DataFrame, before: pd.DataFrame, as_of: date, share: float) -> pd.DataFrame:
    """With `rank`, and `change` and `first_listed` from the last list. Ties go by merchant_id."""
    rank = scored["p_decline"].round(9).rank(method="first", ascending=False).astype(int)
    last = before.sort_values(["rank"]).drop_duplicates("merchant_id").set_index("merchant_id")
    last = last.reindex(scored.index)
    since = last["first_listed"].astype(object).where(last["first_listed"].notna(), as_of)
    return scored.assign(
        rank=rank,
        change=(scored["p_decline"] - last["p_decline"]).where(
            last["as_of"] == month_end(as_of, 1)
        ),
        first_listed=since.where(rank <= np.ceil(share * len(rank)), None),
    )


def _cases(quarters: DataFrame, snapshots: DataFrame, as_of: date) -> pd.DataFrame:
    """Those of this date and each cut-off: outlets eligible in either of its last two periods."""
    eligible = to_pandas(snapshots, dates_as_objects=True)
    money = ("revenue", "top_customer_revenue", "last_month_revenue")
    theirs = quarters.join(snapshots, "merchant_id", how="semi").withColumns(
        {name: F.col(name).cast("double") for name in money}
        | {"last_purchase": (F.unix_date("last_purchase") + LONG_AGO.toordinal()).cast("double")}
    )
    trade = to_pandas(theirs, dates_as_objects=True).sort_values([*KEY, "revenue"])

    def at(cutoff: date) -> pd.DataFrame:
        is_recent = eligible["as_of"].isin([cutoff, month_end(cutoff, PERIOD_MONTHS)])
        return decline.cases(trade, eligible["merchant_id"][is_recent], cutoff)

    return pd.concat(at(month_end(as_of, age)) for age in (0, *CUTOFF_AGES))


def _train(
    spark: SparkSession, matured: pd.DataFrame, as_of: date, settings: WatchlistSettings, seed: int
) -> tuple[Forest | None, list[tuple]]:
    def fit(rows: pd.DataFrame) -> Forest:
        """A regression on 0 and 1, whose leaves are therefore frequencies."""
        rows = rows.sample(min(len(rows), settings.max_training_rows), random_state=seed)
        options = {"numTrees": settings.trees, "maxDepth": 6, "minInstancesPerNode": 25}
        labels = rows["declined"].to_numpy()
        return fit_forest(spark, decline.signs(rows), labels, seed=seed, **options)

    judged = matured[matured["cutoff"] == month_end(as_of, PERIOD_MONTHS)]
    earlier = matured[matured["cutoff"] <= month_end(as_of, 2 * PERIOD_MONTHS)]
    if min(len(judged), len(earlier)) < MIN_JUDGED_ROWS:
        log.info(
            "The simple rule serves: the forest needs 24 months of history and %d outlets.",
            MIN_JUDGED_ROWS,
        )
        return None, []
    declined = judged["declined"].to_numpy() > 0
    chances = fit(earlier).predict(decline.signs(judged).to_numpy())[:, 0]
    ours, rule = auc(declined, chances), auc(declined, decline.simple_rule(judged))
    metrics = [("forest", "auc", "all", ours, rule, len(judged))]
    metrics += calibration("forest", declined, chances)
    if ours <= max(rule, 0.5):
        log.info("The simple rule serves: AUC %.3f, to the forest's %.3f.", rule, ours)
        return None, metrics
    forest = fit(matured)
    return forest, metrics + importances(forest, len(matured))


def _calibrated_rule(current: pd.DataFrame, matured: pd.DataFrame) -> np.ndarray:
    """The simple rule at the rate at which outlets have declined, once that is known."""
    chances, declined = decline.simple_rule(current), matured["declined"] > 0
    if min(declined.sum(), (~declined).sum()) < 10:
        return chances
    fitted = LogisticRegression().fit(decline.simple_rule(matured)[:, None], declined)
    return fitted.predict_proba(chances[:, None])[:, 1] if fitted.coef_.item() > 0 else chances
