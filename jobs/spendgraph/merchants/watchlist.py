"""merchant_watchlist: the chance that an outlet's revenue halves year on year, and why."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import LONG_AGO, month_end
from spendgraph.core.examples import Examples
from spendgraph.core.frames import local_frame, no_rows, sample_by, to_pandas
from spendgraph.core.metrics import (
    MIN_EVALUATED_ROWS,
    as_served,
    auc,
    calibration,
    calibration_error,
    importances,
    metric_rows,
)
from spendgraph.core.models import Served, Trained, names_of
from spendgraph.core.training import fit_forest, training_rows
from spendgraph.credit.calibration import Sigmoid, fit_sigmoid
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.forest import Forest
from spendgraph.merchants import decline, reasons
from spendgraph.merchants.activity import KEY, MAX_TRAINING_OUTLETS, PERIOD_MONTHS
from spendgraph.merchants.outlets import at_outlets
from spendgraph.settings import WatchlistSettings

log = logging.getLogger(__name__)

CUTOFF_AGES = range(PERIOD_MONTHS, 25, 3)
"""The months since each past cut-off that it learns from."""
_SHORTAGE = (
    "The simple rule serves: the forest needs 24 months of history "
    f"and {MIN_EVALUATED_ROWS} outlets."
)


def feature_ages(cutoffs: Iterable[int]) -> list[int]:
    """The snapshots that say who was eligible at cut-offs of these ages."""
    return sorted({age + more for age in cutoffs for more in (0, PERIOD_MONTHS)})


def quarter_ages(oldest_cutoff: int) -> range:
    return range(0, oldest_cutoff + 3 * max(decline.YEAR_AGO) + 1, 3)


@dataclass(frozen=True)
class DeclineModel:
    """Without a forest, the simple rule serves. It has a sigmoid once enough have declined."""

    forest: Forest | None = None
    sigmoid: Sigmoid | None = None

    def predict(self, cases: pd.DataFrame) -> np.ndarray:
        if self.forest:
            return self.forest.predict(decline.signs(cases)[self.forest.features].to_numpy())[:, 0]
        chances = decline.simple_rule(cases)
        return self.sigmoid(chances) if self.sigmoid else chances


def train(
    quarters: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    settings: WatchlistSettings,
    seed: int,
) -> tuple[Trained[DeclineModel], pd.DataFrame]:
    """The model and its metrics, from a sample of outlets.

    A forest that learns from earlier cut-offs is judged on the latest. If it beats the simple rule,
    it learns again from them all, and serves.
    """
    found = _examples(quarters, features, identities, as_of, CUTOFF_AGES, seed)
    if (matured := found.index.dropna(subset="declined")).empty:
        log.info(_SHORTAGE)
        return Trained("baseline", DeclineModel()), metric_rows()
    forest, metrics = _forest(found, matured, as_of, settings, seed)
    model = DeclineModel(forest) if forest else _calibrated_rule(matured)
    reference = found.apply(
        matured, lambda cases: Reference.of(_signs_and_chance(model, cases), cases["cutoff"])
    )
    return Trained("forest" if forest else "baseline", model, reference), metric_rows(metrics)


def watchlist(
    quarters: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    last_list: DataFrame,
    served: Served[DeclineModel] | None,
    *,
    as_of: date,
    listed_share: float,
) -> tuple[DataFrame, pd.DataFrame]:
    """The list and its drift. The driver holds each outlet's signs and its rank."""
    spark, model = quarters.sparkSession, served.model if served else DeclineModel()
    frames = _by_outlet(quarters, features, identities)
    known = _quarter_ends(quarters)

    def current(trade: pa.Table, eligible: pa.Table) -> dict[str, pa.Table]:
        cases = _cases(trade, eligible, as_of, [0], known)
        return {"cases": pa.Table.from_pandas(cases)} if len(cases) else {}

    blocks = Blocks.by("merchant_id", **frames).transform(current).cache()
    if not (found := blocks.collect(lambda cases: _signs_and_chance(model, cases.to_pandas()))):
        log.info("No outlet is scored. That takes an eligible one, and 12 months of history.")
        return no_rows(spark, tables.MERCHANT_WATCHLIST), pd.DataFrame()
    signs = pd.concat(found).sort_index()
    typical, chances = signs.median(), signs["score"].round(12).to_frame("p_decline")
    before = at_outlets(last_list.drop("reasons", "model", "model_id"), identities)
    listed = ranked(chances, to_pandas(before, dates_as_objects=True), as_of, listed_share)
    listed = listed.assign(**names_of(served)).reset_index()
    why = blocks.map(
        lambda cases: [_reasons(model, cases.to_pandas(), typical)],
        tables.MERCHANT_WATCHLIST.ddl(["merchant_id", "reasons"]),
    )
    rows = local_frame(spark, listed, tables.MERCHANT_WATCHLIST.ddl(listed.columns))
    drift = served.drift_of(signs) if served else pd.DataFrame()
    return rows.join(why, "merchant_id", how="inner"), drift


def _signs_and_chance(model: DeclineModel, cases: pd.DataFrame) -> pd.DataFrame:
    return decline.signs(cases).assign(score=model.predict(cases))


def _reasons(model: DeclineModel, cases: pd.DataFrame, typical: pd.Series) -> pa.Table:
    warnings = decline.warnings(cases)
    weights = np.ones((len(cases), len(warnings)))
    if model.forest:
        weights = reasons.effects(model.forest, decline.signs(cases), typical, warnings, 0)
    strongest = reasons.strongest(pd.DataFrame(dict(enumerate(warnings.values()))), weights)
    return pa.table({"merchant_id": cases.index.tolist(), "reasons": strongest})


def served_metrics(
    scores: DataFrame, quarters: DataFrame, identities: DataFrame, *, as_of: date
) -> pd.DataFrame:
    """The AUC and the calibration of the list of 6 months ago, now that its outcomes are known."""
    found = _examples(quarters, scores, identities, as_of, [PERIOD_MONTHS], seed=0)
    cases = found.index.set_index("merchant_id")
    rows = to_pandas(at_outlets(scores.select("merchant_id", "model_id", "p_decline"), identities))
    rows = rows.join(cases["declined"].dropna() > 0, "merchant_id", how="inner")
    return as_served(rows, "declined", "p_decline", auc=auc, calibration_error=calibration_error)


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


def _by_outlet(
    quarters: DataFrame, features: DataFrame, identities: DataFrame
) -> dict[str, DataFrame]:
    """Which outlets were `eligible` in these snapshots, and their `trade` by quarter."""
    quarters, eligible = (at_outlets(rows, identities) for rows in (quarters, features.select(KEY)))
    money = ("revenue", "top_customer_revenue", "last_month_revenue")
    trade = quarters.join(eligible, "merchant_id", how="semi").withColumns(
        {name: F.col(name).cast("double") for name in money}
        | {"last_purchase": (F.unix_date("last_purchase") + LONG_AGO.toordinal()).cast("double")}
    )
    return {"trade": trade, "eligible": eligible}


def _quarter_ends(quarters: DataFrame) -> set[date]:
    return {row.as_of for row in quarters.select("as_of").distinct().collect()}


def _examples(
    quarters: DataFrame,
    features: DataFrame,
    identities: DataFrame,
    as_of: date,
    ages: Iterable[int],
    seed: int,
) -> Examples:
    """The cases of a sample of outlets, with the latest cut-off first."""
    sample = sample_by("merchant_id", features, MAX_TRAINING_OUTLETS, seed)
    known = _quarter_ends(quarters)

    def cases(trade: pa.Table, eligible: pa.Table) -> pd.DataFrame:
        rows = _cases(trade, eligible, as_of, ages, known).reset_index()
        keys = zip(rows["cutoff"], rows["merchant_id"], strict=True)
        return rows.assign(example=[f"{(as_of - day).days:04} {outlet}" for day, outlet in keys])

    blocks = Blocks.by("merchant_id", **_by_outlet(quarters, sample, identities))
    indexed = ["merchant_id", "cutoff", "declined", "revenue", "revenue_bar"]
    return Examples.of(blocks, cases, indexed)


def _cases(
    trade: pa.Table, eligible: pa.Table, as_of: date, ages: Iterable[int], known: set[date]
) -> pd.DataFrame:
    """Those of the cut-offs of these ages: outlets eligible in either of their last two periods."""
    quarters, outlets = trade.to_pandas().sort_values([*KEY, "revenue"]), eligible.to_pandas()

    def at(cutoff: date) -> pd.DataFrame:
        is_recent = outlets["as_of"].isin([cutoff, month_end(cutoff, PERIOD_MONTHS)])
        return decline.cases(quarters, outlets["merchant_id"][is_recent], cutoff, known)

    return pd.concat(at(month_end(as_of, age)) for age in ages)


def _forest(
    found: Examples, matured: pd.DataFrame, as_of: date, settings: WatchlistSettings, seed: int
) -> tuple[Forest | None, list[tuple]]:
    def fit(rows: pd.DataFrame) -> Forest:
        """A regression on 0 and 1, whose leaves are therefore frequencies."""
        rows = rows.sample(min(len(rows), settings.max_training_rows), random_state=seed)
        options = {"numTrees": settings.trees, "maxDepth": 6, "minInstancesPerNode": 25}
        chosen = rows.assign(label=rows["declined"])
        return fit_forest(
            training_rows(found, chosen, list(signs), decline.signs), seed=seed, **options
        )

    evaluated = matured[matured["cutoff"] == month_end(as_of, PERIOD_MONTHS)]
    earlier = matured[matured["cutoff"] <= month_end(as_of, 2 * PERIOD_MONTHS)]
    if min(len(evaluated), len(earlier)) < MIN_EVALUATED_ROWS:
        log.info(_SHORTAGE)
        return None, []
    declined = evaluated["declined"].to_numpy() > 0
    signs = found.apply(evaluated, decline.signs)
    chances = fit(earlier).predict(signs.to_numpy())[:, 0]
    ours, rule = auc(declined, chances), auc(declined, decline.simple_rule(evaluated))
    metrics = [("forest", "auc", "all", ours, rule, len(evaluated))]
    metrics += calibration("forest", declined, chances)
    if ours <= max(rule, 0.5):
        log.info("The simple rule serves: AUC %.3f, to the forest's %.3f.", rule, ours)
        return None, metrics
    forest = fit(matured)
    return forest, metrics + importances(forest, len(matured))


def _calibrated_rule(matured: pd.DataFrame) -> DeclineModel:
    """The simple rule at the rate at which outlets have declined, once that is known."""
    declined = matured["declined"].to_numpy() > 0
    if min(declined.sum(), (~declined).sum()) < 10:
        return DeclineModel()
    sigmoid = fit_sigmoid(decline.simple_rule(matured), declined, np.ones(len(declined)))
    return DeclineModel(sigmoid=sigmoid if sigmoid.slope > 0 else None)
