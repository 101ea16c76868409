"""The outlook: which merchants will grow faster than their peers in the next 6 months."""

import logging
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import month_end
from spendgraph.core.frames import sample_by, to_pandas
from spendgraph.core.metrics import (
    MIN_EVALUATED_ROWS,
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
from spendgraph.merchants.activity import KEY, MAX_TRAINING_OUTLETS, PERIOD_MONTHS
from spendgraph.merchants.embeddings import aligned_vectors
from spendgraph.merchants.peer_features import peer_features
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
    """The model and its metrics. The driver holds the features of a sample of outlets.

    A forest that learns from earlier cut-offs is judged on the latest. If it beats the label shares
    of each category, it learns again from them all, and serves.
    """
    spark = features.sparkSession
    if "node2vec" not in settings.features:  # its vectors need the whole graph
        features = sample_by("merchant_id", features, MAX_TRAINING_OUTLETS, seed)
        labels = labels.join(features, "merchant_id", how="semi")
    rows = labelled_snapshots(features, labels)
    matured, latest = rows["label"].notna(), month_end(as_of, PERIOD_MONTHS)
    evaluated = matured & (rows["as_of"] == latest)
    earlier = matured & (rows["as_of"] <= month_end(latest, PERIOD_MONTHS))
    baseline = Trained("baseline", _category_shares(rows[matured]))
    if evaluated.sum() < MIN_EVALUATED_ROWS or not earlier.any():
        log.info(
            "The baseline serves: the forest needs 18 months of history and %d eligible merchants "
            "to be judged on, and has %d.",
            MIN_EVALUATED_ROWS,
            evaluated.sum() * earlier.any(),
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
    guesses = trial.predict(matrix[evaluated].to_numpy())
    metrics = _metrics(
        truth[evaluated], guesses, _category_shares(rows[earlier]).baseline(rows[evaluated])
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
    """merchant_performance and its drift. A block has whole groups of peers, with their pasts."""
    model = served.model if served else Outlook({None: [1 / len(LABELS)] * len(LABELS)})
    current = features.where(F.col("as_of") == as_of)
    groups = current.select("merchant_id", F.col("peers").alias("group"))
    blocks = Blocks.by("group", rows=features.join(groups, "merchant_id", how="inner"))
    vectors = _current_vectors(model, current, edges, settings, seed)
    blocks = blocks.transform(partial(_current_inputs, model, vectors, as_of)).cache()
    explained = _explained(model)
    seen = blocks.collect(lambda inputs: inputs.select(explained).to_pandas()) if explained else []
    everyone = pd.concat(seen or [pd.DataFrame()])
    typical, usual = everyone.median(), everyone[everyone > _UNKNOWN].median()

    def score(inputs: pa.Table) -> dict[str, pa.Table]:
        rows = inputs.to_pandas()
        scores = _scores(model, rows, typical, usual)
        tally = {"tally": served.tally(rows.assign(score=scores["p_poor"]))} if served else {}
        return {"scores": pa.Table.from_pandas(scores), **tally}

    scored = blocks.transform(score).cache()
    names = {name: F.lit(value) for name, value in names_of(served).items()}
    return (
        scored.frame("scores", tables.MERCHANT_PERFORMANCE.ddl()).withColumns(names),
        served.drift(scored.total("tally")) if served and served.reference else pd.DataFrame(),
    )


def _current_vectors(
    model: Outlook, current: DataFrame, edges: DataFrame, settings: PerformanceSettings, seed: int
) -> pd.DataFrame:
    """By merchant_id, on the model's own axes. There are none unless the forest sees them."""
    if model.vectors is None:
        return pd.DataFrame()
    vertices = to_pandas(current.select(*KEY, "degree"), dates_as_objects=True)
    if (vertices := vertices.sort_values(KEY, ignore_index=True)).empty:
        return pd.DataFrame()
    own = settings.node2vec.model_copy(update={"dimensions": model.vectors.shape[1]})
    anchors = pd.DataFrame(model.vectors, model.anchors).reindex(vertices["merchant_id"])
    vectors = align(aligned_vectors(vertices, edges, own, seed), anchors.to_numpy())
    return pd.DataFrame(vectors, anchors.index)


def _current_inputs(
    model: Outlook, vectors: pd.DataFrame, as_of: date, rows: pa.Table
) -> dict[str, pa.Table]:
    """Each current outlet's id and category, and what the forest sees of it."""
    snapshots = rows.to_pandas().astype({"revenue": float}).sort_values(KEY, ignore_index=True)
    inputs = snapshots[["merchant_id", "category"]]
    if model.forest:
        own = vectors.reindex(snapshots["merchant_id"]).to_numpy()
        inputs = inputs.join(_matrix(snapshots, model.forest.features, own))
    current = inputs[snapshots["as_of"] == as_of]
    return {"inputs": pa.Table.from_pandas(current, preserve_index=False)}


def _scores(
    model: Outlook, inputs: pd.DataFrame, typical: pd.Series, usual: pd.Series
) -> pd.DataFrame:
    """`typical` has the explained features' medians, and `usual` those of their known values."""
    forest = model.forest
    chances = (
        forest.predict(inputs[forest.features].to_numpy()) if forest else model.baseline(inputs)
    )
    predicted = chances.round(9).argmax(axis=1)
    why: list[list[str]] = [[]] * len(inputs)
    if forest and len(typical):
        phrases = {name: _phrases(inputs[name], usual[name]) for name in typical.index}
        effects = reasons.effects(forest, inputs, typical, zip(typical.index), predicted)
        why = reasons.strongest(pd.DataFrame(phrases), effects)
    return pd.DataFrame(chances, columns=[f"p_{label}" for label in LABELS]).assign(
        merchant_id=inputs["merchant_id"],
        predicted=np.array(LABELS)[predicted],
        reasons=pd.Series(why, dtype=object),
    )


def served_metrics(scores: DataFrame, labels: DataFrame, *, as_of: date) -> pd.DataFrame:
    """The AUC of the outlook of 6 months ago, now that its labels are known."""
    rows = to_pandas(scores.join(labels.select("merchant_id", "label"), "merchant_id"))

    def mean_auc(label: np.ndarray, chances: np.ndarray) -> float:
        return float(np.mean([auc(label == name, chances[:, n]) for n, name in enumerate(LABELS)]))

    return as_served(rows, "label", [f"p_{label}" for label in LABELS], auc=mean_auc)


def _explained(model: Outlook) -> list[str]:
    """The forest's main features, which are those that a reason may name."""
    if not model.forest:
        return []
    weights = pd.Series(model.forest.importances, model.forest.features).round(9)
    return list(weights[~weights.index.str.match("mcc_|node2vec_")].nlargest(_EXPLAINED).index)


def _phrases(values: pd.Series, usual: float) -> pd.Series:
    words, known = str(values.name).replace("_", " "), values[values > _UNKNOWN]
    said = known.map(lambda value: f"{words} is {value:,.2f}, against a typical {usual:,.2f}")
    return said.reindex(values.index)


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
        names += list(peer_features(rows))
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
        peer_features(rows),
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
