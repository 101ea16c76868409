"""The outlook: which merchants will grow faster than their peers in the next 6 months."""

import logging
from datetime import date

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from spendgraph import tables
from spendgraph.cadence import month_end
from spendgraph.frames import local_frame, to_pandas
from spendgraph.kernels.forest import Forest
from spendgraph.merchants import reasons
from spendgraph.merchants.activity import KEY, PERIOD_MONTHS
from spendgraph.merchants.embeddings import aligned_vectors
from spendgraph.merchants.perspective import perspective
from spendgraph.metrics import METRICS, MIN_JUDGED_ROWS, auc, calibration, importances
from spendgraph.settings import PerformanceSettings
from spendgraph.training import fit_forest

log = logging.getLogger(__name__)

LABELS = ["poor", "medium", "well"]
FEATURE_SETS = {
    "merchant": ["mcc", *tables.SETTING_FEATURES],
    "revenue": list(tables.REVENUE_FEATURES),
    "customer": list(tables.CUSTOMER_FEATURES),
    "network": list(tables.NETWORK_FEATURES),
    "movement": list(tables.MOVEMENT_FEATURES),
}
_UNKNOWN = -1e9  # below every real value, so that a tree can split it off
_COMMON_MCCS = 12
_EXPLAINED = 12


def labelled_snapshots(features: DataFrame, labels: DataFrame) -> pd.DataFrame:
    """Each snapshot's features, with the label that became known 6 months on, if it has."""
    snapshots = to_pandas(features, dates_as_objects=True).astype({"revenue": float})
    known = to_pandas(labels.select(*KEY, "label"), dates_as_objects=True)
    known["as_of"] = [month_end(day, PERIOD_MONTHS) for day in known["as_of"]]
    rows = snapshots.merge(known.astype({"as_of": object}), on=KEY, how="left")
    return rows.sort_values(KEY, ignore_index=True)


def available_sets(rows: pd.DataFrame, wanted: list[str]) -> dict[str, list[str]]:
    """The wanted feature sets, less the columns that no source fills."""
    sets = {
        name: [column for column in columns if rows[column].notna().any()]
        for name, columns in FEATURE_SETS.items()
        if name in wanted
    }
    if len(rows) and (absent := [name for name, columns in sets.items() if not columns]):
        log.info("The %s features are left out: their source is absent.", " and ".join(absent))
    return {name: columns for name, columns in sets.items() if columns}


def outlook(
    features: DataFrame,
    labels: DataFrame,
    edges: DataFrame,
    *,
    as_of: date,
    settings: PerformanceSettings,
    seed: int,
) -> tuple[DataFrame, DataFrame]:
    """merchant_performance and its metrics. The driver holds the snapshots' features.

    A forest that learns from earlier cut-offs is judged on the latest. If it beats the label shares
    of each category, it learns again from them all, and serves.
    """
    spark = features.sparkSession
    rows = labelled_snapshots(features, labels)
    current, matured = rows["as_of"] == as_of, rows["label"].notna()
    latest = month_end(as_of, PERIOD_MONTHS)
    judged = matured & (rows["as_of"] == latest)
    earlier = matured & (rows["as_of"] <= month_end(latest, PERIOD_MONTHS))

    model, metrics = "baseline", []
    why: list[list[str]] = [[]] * current.sum()
    chances = _category_shares(rows, matured)[current]
    if judged.sum() < MIN_JUDGED_ROWS or not earlier.any():
        log.info(
            "The baseline serves: the forest needs 18 months of history and %d eligible merchants "
            "to be judged on, and has %d.",
            MIN_JUDGED_ROWS,
            judged.sum() * earlier.any(),
        )
    elif current.any():
        matrix = _matrix(rows, edges, settings, seed)
        truth = rows["label"].map(LABELS.index, na_action="ignore").to_numpy(float)
        trial = _fit(spark, matrix[earlier], truth[earlier], settings, seed)
        guesses = trial.predict(matrix[judged].to_numpy()), _category_shares(rows, earlier)[judged]
        metrics = _metrics(truth[judged], *guesses)
        *_, forest_auc, baseline_auc, _ = metrics[0]
        if forest_auc > max(baseline_auc, 0.5):
            forest = _fit(spark, matrix[matured], truth[matured], settings, seed)
            model, chances = "forest", forest.predict(matrix[current].to_numpy())
            metrics += importances(forest, int(matured.sum()))
            why = _reasons(forest, matrix[current], chances.round(9).argmax(axis=1))
        else:
            log.info(
                "The baseline serves: AUC %.3f, to the forest's %.3f.", baseline_auc, forest_auc
            )

    scored = pd.DataFrame(chances, columns=[f"p_{label}" for label in LABELS]).assign(
        merchant_id=rows["merchant_id"][current].to_numpy(),
        predicted=np.array(LABELS)[chances.round(9).argmax(axis=1)],
        model=model,
        reasons=pd.Series(why, dtype=object),
    )
    columns = tables.MERCHANT_PERFORMANCE.ddl(scored.columns)
    return local_frame(spark, scored, columns), local_frame(spark, metrics, METRICS)


def _reasons(forest: Forest, rows: pd.DataFrame, predicted: np.ndarray) -> list[list[str]]:
    """Among the forest's main features, those that do most for each merchant's likeliest label."""
    weights = pd.Series(forest.importances, forest.features).round(9)
    names = weights[~weights.index.str.match("mcc_|node2vec_")].nlargest(_EXPLAINED).index
    if names.empty:
        return [[]] * len(rows)

    def phrases(name: str) -> pd.Series:
        known = rows[name][rows[name] > _UNKNOWN]
        words, typical = name.replace("_", " "), known.median()
        said = known.map(lambda value: f"{words} is {value:,.2f}, against a typical {typical:,.2f}")
        return said.reindex(rows.index)

    effects = reasons.effects(forest, rows, zip(names), predicted)
    return reasons.strongest(pd.DataFrame({name: phrases(name) for name in names}), effects)


def _category_shares(rows: pd.DataFrame, known: pd.Series) -> np.ndarray:
    """The baseline: each label's share in the merchant's category, shrunk towards everyone's."""
    counts = pd.DataFrame({label: known & (rows["label"] == label) for label in LABELS})
    overall = (counts.sum() + 1) / (known.sum() + len(LABELS))
    shrunk = counts.groupby(rows["category"].fillna("")).transform("sum") + 20 * overall
    return shrunk.div(shrunk.sum(axis=1), axis=0).to_numpy(float)


def _matrix(
    rows: pd.DataFrame, edges: DataFrame, settings: PerformanceSettings, seed: int
) -> pd.DataFrame:
    columns = [c for names in available_sets(rows, list(settings.features)).values() for c in names]
    matrix = rows[[column for column in columns if column != "mcc"]].astype(float)
    if "mcc" in columns:
        common = rows["mcc"].value_counts().sort_index().nlargest(_COMMON_MCCS).index
        matrix = matrix.assign(**{f"mcc_{code}": rows["mcc"] == code for code in common})
    if "movement" in settings.features:
        # Early snapshots lack a past that today's have, so what is unknown counts as no movement.
        matrix = matrix.fillna(dict.fromkeys(FEATURE_SETS["movement"], 0))
        matrix = matrix.join(perspective(rows).fillna(0))
    if "node2vec" in settings.features:
        vectors = aligned_vectors(rows, edges, settings.node2vec, seed)
        matrix = matrix.join(pd.DataFrame(vectors).add_prefix("node2vec_"))
    return matrix.fillna(_UNKNOWN).astype(np.float32)


def _fit(
    spark: SparkSession,
    matrix: pd.DataFrame,
    truth: np.ndarray,
    settings: PerformanceSettings,
    seed: int,
) -> Forest:
    chosen = np.sort(
        np.random.default_rng(seed).permutation(len(truth))[: settings.max_training_rows]
    )
    return fit_forest(
        spark,
        matrix.iloc[chosen],
        truth[chosen],
        classes=len(LABELS),
        numTrees=settings.trees,
        maxDepth=settings.max_depth,
        minInstancesPerNode=10,
        seed=seed,
    )


def _metrics(truth: np.ndarray, forest: np.ndarray, baseline: np.ndarray) -> list[tuple]:
    """One-against-the-rest AUC, for all labels and for each; and calibration of p_poor."""
    aucs = np.array(
        [[auc(truth == n, p[:, n]) for p in (forest, baseline)] for n in range(len(LABELS))]
    )
    segments = zip(["all", *LABELS], [aucs.mean(axis=0), *aucs], strict=True)
    metrics = [("forest", "auc", name, *pair, len(truth)) for name, pair in segments]
    return metrics + calibration("forest", truth == 0, forest[:, 0])
