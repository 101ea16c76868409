"""Training the purchase-likelihood forest (Torrens and Tabakovic, section 5)."""

import logging
from collections.abc import Iterable
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
lazy from sklearn.isotonic import IsotonicRegression

from spendgraph.core import metrics
from spendgraph.core.blocks import Blocks
from spendgraph.core.examples import Examples
from spendgraph.core.frames import cents, sample_by, to_pandas
from spendgraph.core.models import Trained
from spendgraph.core.training import fit_forest, training_rows
from spendgraph.customers.consent import consenting, marketable_outlets, sampled
from spendgraph.customers.model import DEMOGRAPHICS, KNOTS, TRAITS, LikelihoodModel
from spendgraph.customers.profiles import days_ago
from spendgraph.kernels import rfm
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.forest import Forest
from spendgraph.kernels.rfm import HISTORY_DAYS, MONTH_DAYS
from spendgraph.merchants.trade import described, tally
from spendgraph.settings import LikelihoodSettings, MarketingSettings

log = logging.getLogger(__name__)

CUTOFFS_DAYS_AGO = range(MONTH_DAYS, HISTORY_DAYS, MONTH_DAYS)
WINDOW_DAYS = CUTOFFS_DAYS_AGO[-1] + HISTORY_DAYS
HORIZONS_DAYS = (1, 3, 7, 14, 45, 60, 90, 180, 360)
_MIN_HISTORY_DAYS = 2 * MONTH_DAYS
SHORTAGE = (
    f"The likelihood forest needs {_MIN_HISTORY_DAYS + 2 * MONTH_DAYS} days of history, and "
    f"{metrics.MIN_EVALUATED_ROWS} customer-category pairs to be judged on."
)


def examples(
    sales: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    as_of: date,
    settings: LikelihoodSettings,
    seed: int,
) -> tuple[Examples, LikelihoodModel]:
    """Features at past cut-offs for a sample of customers, and an untrained model to match.

    Beside the features are `cutoff` (days ago), `category`, and `wait`: days to the next purchase.
    """
    sales = sales.select("customer_id", "merchant_id", "date", "amount", "mcc", "category")
    sales = sampled(sales, as_of, settings.max_training_customers, seed)
    shops = described(tally(sales, ["merchant_id"]), merchants, ["merchant_id"])
    kinds = shops.select("merchant_id", "category").dropna()
    rows = sales.drop("category").join(kinds, "merchant_id", how="inner")
    rows = rows.select("customer_id", "category", days_ago(as_of), cents())
    blocks = Blocks.by("customer_id", bought=rows).cache()
    ids, popularity, span = _overview(blocks)
    model, people = LikelihoodModel(popularity=popularity.to_dict()), pd.DataFrame()
    if settings.demographics:
        theirs = customers.join(sales, "customer_id", how="semi").select(
            "customer_id", *DEMOGRAPHICS
        )
        people = to_pandas(theirs).set_index("customer_id").reindex(ids)
        model.levels = {trait: sorted(people[trait].dropna().unique()) for trait in TRAITS}

    cutoffs = [ago for ago in CUTOFFS_DAYS_AGO if span - ago >= _MIN_HISTORY_DAYS]
    names, shares = popularity.index, popularity.to_numpy()
    is_open = rfm.commonest(shares, settings.open_categories)

    def at_cutoff(history: rfm.Purchases, ago: int) -> pd.DataFrame:
        found = rfm.rfm_features(history.as_of(ago), shares, is_open, span - ago)
        return pd.DataFrame(model.features(found, people), dtype=np.float32).assign(
            example=(ago * len(ids) + found.customer) * len(names) + found.category,
            cutoff=ago,
            category=pd.Categorical.from_codes(found.category, names),
            wait=rfm.days_to_next(history, ago, found, len(names)),
        )

    def at_every_cutoff(bought: pa.Table) -> pd.DataFrame:
        own = bought.to_pandas()
        history = rfm.Purchases(
            ids.get_indexer(own["customer_id"]),
            names.get_indexer(own["category"]),
            *own[["days_ago", "cents"]].to_numpy(int).T,
        )
        return pd.concat([at_cutoff(history, ago) for ago in cutoffs] or [pd.DataFrame()])

    return Examples.of(blocks, at_every_cutoff, ["cutoff", "wait", "expected_months"]), model


def _overview(blocks: Blocks) -> tuple[pd.Index, pd.Series, int]:
    """The customers, each category's share of their shopping days, and the days of history."""

    def count(bought: pa.Table) -> tuple[pd.Series, pd.DataFrame]:
        visits = bought.drop_columns("cents").to_pandas().drop_duplicates()
        # Popularity is a feature, so it too must not have seen the month that judges the forest.
        visits["past"] = (visits["days_ago"] - MONTH_DAYS).between(0, HISTORY_DAYS - 1)
        days = visits.drop_duplicates(["customer_id", "days_ago"]).groupby("customer_id")
        return visits.groupby("category")["past"].sum(), days.agg(
            {"past": "sum", "days_ago": "max"}
        )

    if not (counts := blocks.collect(count)):
        return pd.Index([]), pd.Series(dtype=float), 0
    visits, people = map(pd.concat, zip(*counts, strict=True))
    popularity = visits.groupby("category").sum() / max(people["past"].sum(), 1)
    return people.index.sort_values(), popularity, int(people["days_ago"].max()) + 1


def feature_names(columns: Iterable[str], settings: LikelihoodSettings) -> list[str]:
    names = [name for name in columns if name not in ("example", "cutoff", "category", "wait")]
    paper = (*rfm.PAPER_FEATURES, *DEMOGRAPHICS)
    return [name for name in names if settings.features == "habits" or name in paper]


def fit(
    found: Examples, chosen: pd.DataFrame, names: list[str], settings: LikelihoodSettings, seed: int
) -> Forest:
    """A regression forest on 0 and 1, whose leaves are therefore frequencies."""
    return fit_forest(
        training_rows(found, chosen.assign(label=chosen["wait"] <= MONTH_DAYS), names),
        numTrees=settings.trees,
        maxDepth=settings.max_depth,
        minInstancesPerNode=50,
        seed=seed,
    )


def _at_most(rows: pd.DataFrame, limit: int, seed: int) -> pd.DataFrame:
    return rows.sample(limit, random_state=seed).sort_index() if len(rows) > limit else rows


def _training_sample(rows: pd.DataFrame, limit: int, names: list[str], seed: int) -> pd.DataFrame:
    """A sample that favours rows whose outcome is in doubt, since they teach the most.

    It goes by a feature, so it biases no forest that sees that feature.
    """
    if "expected_months" not in names:
        return _at_most(rows, limit, seed)
    chance = rows["expected_months"].to_numpy().clip(0.002, 0.98)
    time = np.random.default_rng(seed).exponential(size=len(rows)) / (chance * (1 - chance))
    chosen = np.sort(np.argsort(time)[:limit])
    # Like rows reach the same nodes, so in this order Spark's tallies stay in the cache.
    return rows.iloc[chosen[np.argsort(chance[chosen], kind="stable")]]


def split(
    rows: pd.DataFrame, settings: LikelihoodSettings, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The latest cut-off, and a sample of the earlier ones. With too few of either, no rows."""
    evaluated, earlier = rows[rows["cutoff"] == MONTH_DAYS], rows[rows["cutoff"] > MONTH_DAYS]
    if min(len(evaluated), len(earlier)) < metrics.MIN_EVALUATED_ROWS:
        return evaluated[:0], earlier[:0]
    return evaluated, _at_most(earlier, settings.max_training_rows, seed)


def train(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    marketing: MarketingSettings,
    settings: LikelihoodSettings,
    seed: int,
) -> tuple[Trained[LikelihoodModel], pd.DataFrame, pd.DataFrame]:
    """The model, its metrics, and its row of likelihood_models.

    A trial forest learns from a sample of the earlier cut-offs, and is judged on the latest. If it
    beats the baseline, the one that serves learns from them all.
    """
    sales, outlets = marketable_outlets(purchases, customers, merchants, identities, marketing)
    found, model = examples(sales, customers, outlets, as_of, settings, seed)
    rows = found.index
    evaluated, earlier = split(rows, settings, seed)
    measured: list[tuple] = []
    reference = None
    if evaluated.empty:
        log.info("The baseline serves. %s", SHORTAGE)
    else:
        names, limit = feature_names(found.columns, settings), settings.max_training_rows
        model.forest = fit(
            found, _training_sample(earlier, limit // 4, names, seed), names, settings, seed
        )
        measured = _validation_metrics(found.apply(evaluated, partial(_outcomes, model)))
        *_, forest_rmse, baseline_rmse, _ = measured[0]
        if forest_rmse < baseline_rmse:
            model.forest = fit(
                found, _training_sample(rows, limit, names, seed), names, settings, seed
            )
            measured += metrics.importances(model.forest, min(len(rows), limit))
        else:
            log.info(
                "The baseline serves: RMSE %.4f, to the forest's %.4f.", baseline_rmse, forest_rmse
            )
            model.forest = None
        sample = _at_most(rows, 2 * settings.max_training_rows, seed)
        chance, reference = found.apply(sample, partial(_chance_and_reference, model))
        model.curves = _horizon_curves(chance.round(3), sample)
    return (
        Trained(model.name, model, reference),
        metrics.metric_rows(measured),
        pd.DataFrame({"model": [model.name], "body": model.model_dump_json()}),
    )


def served_metrics(
    scores: DataFrame,
    catalogue: DataFrame,
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    marketing: MarketingSettings,
    settings: LikelihoodSettings,
    seed: int,
) -> pd.DataFrame:
    """How the likelihoods of 30 days ago turned out, for a sample of those who still consent."""
    sales, _ = marketable_outlets(purchases, customers, merchants, identities, marketing)
    scores = consenting(scores, customers, marketing)
    scores = sample_by("customer_id", scores, settings.max_training_customers, seed)
    kinds = F.broadcast(catalogue.select("merchant_id", "category"))
    bought = (
        sales.select("customer_id", "merchant_id")
        .join(F.broadcast(scores.select("customer_id").distinct()), "customer_id", how="semi")
        .join(kinds, "merchant_id")
        .select("customer_id", "category", F.lit(True).alias("bought"))
    )
    rows = scores.join(bought.distinct(), ["customer_id", "category"], how="left")
    rows = to_pandas(rows.select("model_id", "likelihood", "bought").fillna({"bought": False}))
    measures = {"rmse": metrics.rmse, "calibration_error": metrics.calibration_error}
    return metrics.as_served(rows, "bought", "likelihood", **measures)


def _chance_and_reference(
    model: LikelihoodModel, rows: pd.DataFrame
) -> tuple[np.ndarray, Reference]:
    chance = model.predict(rows)
    watched = rows[model.forest.features if model.forest else ["months"]]
    return chance, Reference.of(watched.assign(score=chance), rows["cutoff"])


def _outcomes(model: LikelihoodModel, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[["wait", "months", "purchases"]].assign(chance=model.predict(rows))


def _validation_metrics(rows: pd.DataFrame) -> list[tuple]:
    bought = (rows["wait"] <= MONTH_DAYS).to_numpy()
    chance, baseline = rows["chance"].to_numpy(), rows["months"].to_numpy(float)
    buyers = (rows["purchases"] > 0).to_numpy()
    segments = {"all": np.ones_like(buyers), "past buyers": buyers}
    return [
        (
            "forest",
            name,
            segment,
            measure(bought[at], chance[at]),
            measure(bought[at], baseline[at]),
            int(at.sum()),
        )
        for name, measure in (
            ("rmse", metrics.rmse),
            ("calibration_error", metrics.calibration_error),
        )
        for segment, at in segments.items()
    ] + metrics.calibration("forest", bought, chance)


def _horizon_curves(chance: np.ndarray, rows: pd.DataFrame) -> dict[int, list[float]]:
    """How often a purchase came within each horizon, given the 30-day likelihood.

    Compounding the 30-day figure would overstate it: those who haven't bought yet are the less
    likely to.
    """
    curves = {MONTH_DAYS: KNOTS}
    for days in HORIZONS_DAYS:
        matured = (rows["cutoff"] >= days).to_numpy()
        if matured.sum() >= metrics.MIN_EVALUATED_ROWS:
            fitted = IsotonicRegression(out_of_bounds="clip")
            curve = fitted.fit(chance[matured], rows["wait"][matured] <= days).predict(KNOTS)
            shorter = curves[max(known for known in curves if known < days)] if days > 1 else 0
            curves[days] = np.maximum(curve, shorter)
            if days < MONTH_DAYS:
                curves[days] = np.minimum(curves[days], KNOTS)
    return {days: curve.tolist() for days, curve in curves.items()}
