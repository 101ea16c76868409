"""The outlook: which merchants will grow faster than their peers in the next 6 months."""

import logging
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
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
from spendgraph.core.training import fit_forest, training_rows
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.forest import Forest
from spendgraph.kernels.node2vec import align
from spendgraph.merchants import reasons
from spendgraph.merchants.activity import KEY, MAX_TRAINING_OUTLETS, PERIOD_MONTHS
from spendgraph.merchants.embeddings import aligned_vectors
from spendgraph.merchants.outlook_inputs import (
    UNKNOWN,
    examples,
    feature_matrix,
    feature_names,
    in_order,
)
from spendgraph.merchants.peer_features import peer_features
from spendgraph.settings import PerformanceSettings

log = logging.getLogger(__name__)

LABELS = ["poor", "medium", "well"]
_EXPLAINED = 12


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
    """The model and its metrics, from a sample of outlets.

    A forest that learns from earlier cut-offs is judged on the latest. If it beats the label shares
    of each category, it learns again from them all, and serves.
    """
    if "node2vec" not in settings.features:  # its vectors need the whole graph
        features = sample_by("merchant_id", features, MAX_TRAINING_OUTLETS, seed)
    found = examples(features, labels)
    rows = found.index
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

    model, vectors = baseline.model, pd.DataFrame()
    if "node2vec" in settings.features:
        fitted = aligned_vectors(rows, edges, settings.node2vec, seed)
        newest, vectors = (
            rows["as_of"] == rows["as_of"].max(),
            pd.DataFrame(fitted, rows["example"]),
        )
        model = replace(
            model, anchors=pd.Index(rows["merchant_id"][newest]), vectors=fitted[newest]
        )
    names, truth = (
        feature_names(found, settings),
        rows["label"].map(LABELS.index, na_action="ignore"),
    )

    def matrix(own: pd.DataFrame) -> pd.DataFrame:
        return feature_matrix(own, names, vectors.reindex(own["example"]).to_numpy())

    def fit(known: pd.DataFrame) -> Forest:
        sample = np.random.default_rng(seed).permutation(len(known))[: settings.max_training_rows]
        chosen = known.iloc[np.sort(sample)]
        return fit_forest(
            training_rows(found, chosen.assign(label=truth), names, matrix),
            classes=len(LABELS),
            numTrees=settings.trees,
            maxDepth=settings.max_depth,
            minInstancesPerNode=10,
            seed=seed,
        )

    trial = fit(rows[earlier])
    metrics = _metrics(
        truth[evaluated].to_numpy(float),
        found.apply(rows[evaluated], lambda own: trial.predict(matrix(own).to_numpy())),
        _category_shares(rows[earlier]).baseline(rows[evaluated]),
    )
    *_, forest_auc, baseline_auc, _ = metrics[0]
    if forest_auc <= max(baseline_auc, 0.5):
        log.info("The baseline serves: AUC %.3f, to the forest's %.3f.", baseline_auc, forest_auc)
        return baseline, metric_rows(metrics)
    forest = fit(rows[matured])
    reference = found.apply(
        rows[matured], lambda own: _reference(forest, matrix(own), own["as_of"])
    )
    return (
        Trained("forest", replace(model, forest=forest), reference),
        metric_rows(metrics + importances(forest, int(matured.sum()))),
    )


def _reference(forest: Forest, learnt: pd.DataFrame, periods: pd.Series) -> Reference:
    watched = learnt.drop(columns="season", errors="ignore").filter(regex="^(?!node2vec_)")
    return Reference.of(watched.assign(score=forest.predict(learnt.to_numpy())[:, 0]), periods)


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
    typical, usual = everyone.median(), everyone[everyone > UNKNOWN].median()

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
    snapshots = in_order(rows)
    inputs = snapshots[["merchant_id", "category"]]
    if model.forest:
        own = vectors.reindex(snapshots["merchant_id"]).to_numpy()
        compared = snapshots.join(peer_features(snapshots))
        inputs = inputs.join(feature_matrix(compared, model.forest.features, own))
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
    words, known = str(values.name).replace("_", " "), values[values > UNKNOWN]
    said = known.map(lambda value: f"{words} is {value:,.2f}, against a typical {usual:,.2f}")
    return said.reindex(values.index)


def _category_shares(known: pd.DataFrame) -> Outlook:
    """The baseline: each label's share in a category, shrunk towards everyone's."""
    counts = pd.DataFrame({label: known["label"] == label for label in LABELS})
    overall = (counts.sum() + 1) / (len(known) + len(LABELS))
    shrunk = counts.groupby(known["category"].fillna("")).sum() + 20 * overall
    shares = shrunk.div(shrunk.sum(axis=1), axis=0)
    return Outlook({None: overall.tolist(), **shares.T.to_dict("list")})


def _metrics(truth: np.ndarray, forest: np.ndarray, baseline: np.ndarray) -> list[tuple]:
    """One-against-the-rest AUC, for all labels and for each; and calibration of p_poor."""
    aucs = np.array(
        [[auc(truth == n, p[:, n]) for p in (forest, baseline)] for n in range(len(LABELS))]
    )
    segments = zip(["all", *LABELS], [aucs.mean(axis=0), *aucs], strict=True)
    metrics = [("forest", "auc", name, *pair, len(truth)) for name, pair in segments]
    return metrics + calibration("forest", truth == 0, forest[:, 0])
