"""Training the purchase-likelihood forest (Torrens and Tabakovic, section 5)."""

import logging
from datetime import date

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
lazy from sklearn.isotonic import IsotonicRegression

from spendgraph.core import metrics
from spendgraph.core.frames import cents, map_in_threads, sample_by, to_pandas
from spendgraph.core.models import Trained
from spendgraph.core.training import fit_forest
from spendgraph.customers.consent import consenting, marketable_outlets, sampled
from spendgraph.customers.model import DEMOGRAPHICS, KNOTS, TRAITS, LikelihoodModel
from spendgraph.customers.profiles import days_ago
from spendgraph.kernels import rfm
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.forest import Forest
from spendgraph.kernels.groups import distinct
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
) -> tuple[pd.DataFrame, LikelihoodModel]:
    """Features at past cut-offs for a sample of customers, and an untrained model to match.

    Beside the features are `cutoff` (days ago), `category`, and `wait`: days to the next purchase.
    """
    sales = sales.select("customer_id", "merchant_id", "date", "amount", "mcc", "category")
    sales = sampled(sales, as_of, settings.max_training_customers, seed)
    shops = described(tally(sales, ["merchant_id"]), merchants, ["merchant_id"])
    kinds = shops.select("merchant_id", "category").dropna()
    rows = sales.drop("category").join(kinds, "merchant_id", how="inner")
    bought = to_pandas(rows.select("customer_id", "category", days_ago(as_of), cents()))
    customer, ids = pd.factorize(bought["customer_id"], sort=True)
    category, names = pd.factorize(bought["category"], sort=True)
    history = rfm.Purchases(customer, category, *bought[["days_ago", "cents"]].to_numpy(int).T)

    # Popularity is a feature, so it too must not have seen the month that judges the forest.
    past = history.as_of(MONTH_DAYS)
    shopping_day = past.customer * HISTORY_DAYS + past.days_ago
    visits = np.bincount(
        distinct(shopping_day * len(names) + past.category) % max(len(names), 1),
        minlength=len(names),
    )
    popularity = visits / max(len(distinct(shopping_day)), 1)
    model = LikelihoodModel(popularity=dict(zip(names, popularity, strict=True)))
    people = pd.DataFrame()
    if settings.demographics:
        theirs = customers.join(sales, "customer_id", how="semi").select(
            "customer_id", *DEMOGRAPHICS
        )
        people = to_pandas(theirs).set_index("customer_id").reindex(ids)
        model.levels = {trait: sorted(people[trait].dropna().unique()) for trait in TRAITS}

    span = int(history.days_ago.max(initial=0)) + 1
    cutoffs = [ago for ago in CUTOFFS_DAYS_AGO if span - ago >= _MIN_HISTORY_DAYS]
    is_open = rfm.commonest(popularity, settings.open_categories)

    def at_cutoff(ago: int) -> pd.DataFrame:
        found = rfm.rfm_features(history.as_of(ago), popularity, is_open, span - ago)
        return pd.DataFrame(model.features(found, people), dtype=np.float32).assign(
            cutoff=ago,
            category=pd.Categorical.from_codes(found.category, names),
            wait=rfm.days_to_next(history, ago, found, len(names)),
        )

    frames = map_in_threads(at_cutoff, cutoffs)
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame({"cutoff": []}), model


def feature_names(rows: pd.DataFrame, settings: LikelihoodSettings) -> list[str]:
    names = [column for column in rows.columns if column not in ("cutoff", "category", "wait")]
    paper = (*rfm.PAPER_FEATURES, *DEMOGRAPHICS)
    return [name for name in names if settings.features == "habits" or name in paper]


def fit(
    spark: SparkSession,
    rows: pd.DataFrame,
    names: list[str],
    settings: LikelihoodSettings,
    seed: int,
) -> Forest:
    """A regression forest on 0 and 1, whose leaves are therefore frequencies."""
    return fit_forest(
        spark,
        rows[names],
        (rows["wait"] <= MONTH_DAYS).to_numpy(),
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
    spark = purchases.sparkSession
    sales, outlets = marketable_outlets(purchases, customers, merchants, identities, marketing)
    rows, model = examples(sales, customers, outlets, as_of, settings, seed)
    evaluated, earlier = split(rows, settings, seed)
    measured: list[tuple] = []
    reference = None
    if evaluated.empty:
        log.info("The baseline serves. %s", SHORTAGE)
    else:
        names, limit = feature_names(rows, settings), settings.max_training_rows
        model.forest = fit(
            spark, _training_sample(earlier, limit // 4, names, seed), names, settings, seed
        )
        measured = _validation_metrics(model, evaluated)
        *_, forest_rmse, baseline_rmse, _ = measured[0]
        if forest_rmse < baseline_rmse:
            model.forest = fit(
                spark, _training_sample(rows, limit, names, seed), names, settings, seed
            )
            measured += metrics.importances(model.forest, min(len(rows), limit))
        else:
            log.info(
                "The baseline serves: RMSE %.4f, to the forest's %.4f.", baseline_rmse, forest_rmse
            )
            model.forest = None
        sample = _at_most(rows, 2 * settings.max_training_rows, seed)
        chance = model.predict(sample)
        model.curves = _horizon_curves(chance.round(3), sample)
        watched = sample[model.forest.features if model.forest else ["months"]]
        reference = Reference.of(watched.assign(score=chance), sample["cutoff"])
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


def _validation_metrics(model: LikelihoodModel, rows: pd.DataFrame) -> list[tuple]:
    bought = (rows["wait"] <= MONTH_DAYS).to_numpy()
    chance, baseline = model.predict(rows), rows["months"].to_numpy(float)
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
