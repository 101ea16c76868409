"""The outlook: which merchants will grow faster than their peers in the next 6 months."""

import logging
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from spendgraph import tables
from spendgraph.core.cadence import month_end
from spendgraph.core.frames import local_frame, to_pandas
from spendgraph.core.metrics import (
    MIN_JUDGED_ROWS,
    as_served,
    auc,
    calibration,
    importances,
    metric_rows,
)
from spendgraph.core.models import Served, Trained, names_of
from spendgraph.core.training import fit_forest
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.forest import Forest
from spendgraph.kernels.node2vec import align
from spendgraph.merchants import reasons
from spendgraph.merchants.activity import KEY, PERIOD_MONTHS
from spendgraph.merchants.embeddings import aligned_vectors
from spendgraph.merchants.perspective import perspective
from spendgraph.settings import PerformanceSettings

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
_UNKNOWN_NUMBERS = {n: _UNKNOWN for names in FEATURE_SETS.values() for n in names if n != "mcc"}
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


@dataclass(frozen=True)
class Outlook:
    """Without a forest, the baseline serves: each label's share in the merchant's category."""

    shares: dict[str | None, list[float]]
    """By category. Under None, everyone's."""
    forest: Forest | None = None
    anchors: pd.Index | None = None
    vectors: np.ndarray | None = None
    """Those merchants' node2vec vectors, onto which later snapshots are rotated."""

    def baseline(self, rows: pd.DataFrame) -> np.ndarray:
        shares = [self.shares.get(name, self.shares[None]) for name in rows["category"].fillna("")]
        return np.reshape(shares, (-1, len(LABELS)))


def train(
    features: DataFrame,
    labels: DataFrame,
    edges: DataFrame,
    *,
    as_of: date,
    settings: PerformanceSettings,
    seed: int,
) -> tuple[Trained[Outlook], pd.DataFrame]:
    """The model and its metrics. The driver holds the snapshots' features.

    A forest that learns from earlier cut-offs is judged on the latest. If it beats the label shares
    of each category, it learns again from them all, and serves.
    """
    spark = features.sparkSession
    rows = labelled_snapshots(features, labels)
    matured, latest = rows["label"].notna(), month_end(as_of, PERIOD_MONTHS)
    judged = matured & (rows["as_of"] == latest)
    earlier = matured & (rows["as_of"] <= month_end(latest, PERIOD_MONTHS))
    baseline = Trained("baseline", _category_shares(rows[matured]))
    if judged.sum() < MIN_JUDGED_ROWS or not earlier.any():
        log.info(
            "The baseline serves: the forest needs 18 months of history and %d eligible merchants "
            "to be judged on, and has %d.",
            MIN_JUDGED_ROWS,
            judged.sum() * earlier.any(),
        )
        return baseline, metric_rows()

    model, vectors = baseline.model, None
    if "node2vec" in settings.features:
        vectors = aligned_vectors(rows, edges, settings.node2vec, seed)
        newest = rows["as_of"] == rows["as_of"].max()
        model = replace(
            model, anchors=pd.Index(rows["merchant_id"][newest]), vectors=vectors[newest]
        )
    matrix = _matrix(rows, _inputs(rows, settings), vectors)
    truth = rows["label"].map(LABELS.index, na_action="ignore").to_numpy(float)
    trial = _fit(spark, matrix[earlier], truth[earlier], settings, seed)
    guesses = trial.predict(matrix[judged].to_numpy())
    metrics = _metrics(
        truth[judged], guesses, _category_shares(rows[earlier]).baseline(rows[judged])
    )
    *_, forest_auc, baseline_auc, _ = metrics[0]
    if forest_auc <= max(baseline_auc, 0.5):
        log.info("The baseline serves: AUC %.3f, to the forest's %.3f.", baseline_auc, forest_auc)
        return baseline, metric_rows(metrics)
    learnt = matrix[matured]
    forest = _fit(spark, learnt, truth[matured], settings, seed)
    watched = learnt.drop(columns="season", errors="ignore").filter(regex="^(?!node2vec_)")
    watched = watched.assign(score=forest.predict(learnt.to_numpy())[:, 0])
    return (
        Trained(
            "forest", replace(model, forest=forest), Reference.of(watched, rows["as_of"][matured])
        ),
        metric_rows(metrics + importances(forest, len(learnt))),
    )


def outlook(
    features: DataFrame,
    edges: DataFrame,
    served: Served[Outlook] | None,
    *,
    as_of: date,
    settings: PerformanceSettings,
    seed: int,
) -> tuple[DataFrame, pd.DataFrame]:
    """merchant_performance and its drift."""
    rows = to_pandas(features, dates_as_objects=True).astype({"revenue": float})
    rows = rows.sort_values(KEY, ignore_index=True)
    is_current = rows["as_of"] == as_of
    current, drift = rows[is_current], pd.DataFrame()
    model = served.model if served else Outlook({None: [1 / len(LABELS)] * len(LABELS)})
    chances = model.baseline(current)
    why: list[list[str]] = [[]] * len(current)
    if served and model.forest and len(current):
        vectors = None
        if model.vectors is not None:
            own = settings.node2vec.model_copy(update={"dimensions": model.vectors.shape[1]})
            anchors = pd.DataFrame(model.vectors, model.anchors).reindex(current["merchant_id"])
            vectors = np.zeros((len(rows), own.dimensions), np.float32)
            vectors[is_current] = align(
                aligned_vectors(current, edges, own, seed), anchors.to_numpy()
            )
        matrix = _matrix(rows, model.forest.features, vectors)[is_current]
        chances = model.forest.predict(matrix.to_numpy())
        why = _reasons(model.forest, matrix, chances.round(9).argmax(axis=1))
        drift = served.drift_of(matrix.assign(score=chances[:, 0]))

    scored = pd.DataFrame(chances, columns=[f"p_{label}" for label in LABELS]).assign(
        merchant_id=current["merchant_id"].to_numpy(),
        predicted=np.array(LABELS)[chances.round(9).argmax(axis=1)],
        reasons=pd.Series(why, dtype=object),
        **names_of(served),
    )
    columns = tables.MERCHANT_PERFORMANCE.ddl(scored.columns)
    return local_frame(features.sparkSession, scored, columns), drift


def judge(scores: DataFrame, labels: DataFrame, *, as_of: date) -> pd.DataFrame:
    """The AUC of the outlook of 6 months ago, now that its labels are known."""
    rows = to_pandas(scores.join(labels.select("merchant_id", "label"), "merchant_id"))

    def mean_auc(label: np.ndarray, chances: np.ndarray) -> float:
        return float(np.mean([auc(label == name, chances[:, n]) for n, name in enumerate(LABELS)]))

    return as_served(rows, "label", [f"p_{label}" for label in LABELS], auc=mean_auc)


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


def _category_shares(known: pd.DataFrame) -> Outlook:
    """The baseline: each label's share in a category, shrunk towards everyone's."""
    counts = pd.DataFrame({label: known["label"] == label for label in LABELS})
    overall = (counts.sum() + 1) / (len(known) + len(LABELS))
    shrunk = counts.groupby(known["category"].fillna("")).sum() + 20 * overall
    shares = shrunk.div(shrunk.sum(axis=1), axis=0)
    return Outlook({None: overall.tolist(), **shares.T.to_dict("list")})


def _inputs(rows: pd.DataFrame, settings: PerformanceSettings) -> list[str]:
    """The names of the forest's features."""
    names = [c for own in available_sets(rows, list(settings.features)).values() for c in own]
    if "mcc" in names:
        names.remove("mcc")
        common = rows["mcc"].value_counts().sort_index().nlargest(_COMMON_MCCS).index
        names += [f"mcc_{code}" for code in common]
    if "movement" in settings.features:
        names += list(perspective(rows))
    if "node2vec" in settings.features:
        names += [f"node2vec_{n}" for n in range(settings.node2vec.dimensions)]
    return names


def _matrix(rows: pd.DataFrame, names: list[str], vectors: np.ndarray | None) -> pd.DataFrame:
    # Early snapshots lack a past that today's have, so what is unknown counts as no movement.
    own = rows.fillna(dict.fromkeys(FEATURE_SETS["movement"], 0)).fillna(_UNKNOWN_NUMBERS)
    codes = {name: rows["mcc"] == name[4:] for name in names if name.startswith("mcc_")}
    parts = [
        own,
        pd.DataFrame(codes),
        perspective(rows),
        pd.DataFrame(vectors).add_prefix("node2vec_"),
    ]
    return pd.concat(parts, axis="columns").reindex(columns=names).fillna(0).astype(np.float32)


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
