"""Training Spark ML's random forests repeatably, and keeping the result as plain arrays."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
lazy from pyspark.ml.classification import RandomForestClassifier
lazy from pyspark.ml.feature import VectorAssembler
lazy from pyspark.ml.regression import RandomForestRegressor

from spendgraph.core.frames import local_frame
from spendgraph.kernels.forest import Forest

_PARTITIONS = 4


def training_rows(spark: SparkSession, features: pd.DataFrame, labels: np.ndarray) -> DataFrame:
    """Spark's bootstrap depends on where each row lies, so rows get one layout on any cluster."""
    rows = features.astype(np.float32).assign(
        label=labels.astype(float), row=np.arange(len(labels))
    )
    laid_out = local_frame(spark, rows).repartition(_PARTITIONS, "row").sortWithinPartitions("row")
    return VectorAssembler(inputCols=list(features), outputCol="features").transform(laid_out)


def fit_forest(
    spark: SparkSession,
    features: pd.DataFrame,
    labels: np.ndarray,
    *,
    classes: int = 0,
    **options: Any,
) -> Forest:
    """A classifier for so many classes or, with none, a regressor. `options` are Spark's."""
    learner = RandomForestClassifier if classes else RandomForestRegressor
    rows = training_rows(spark, features, labels).select("features", "label").cache()
    model = learner(**options).fit(rows)
    rows.unpersist()
    return as_arrays(spark, model, list(features), classes)


def as_arrays(spark: SparkSession, model: Any, features: list[str], classes: int) -> Forest:
    """From the nodes as Spark saves them, in the checkpoint folder, which executors can reach."""
    with TemporaryDirectory() as local:
        folder = f"{spark.sparkContext.getCheckpointDir() or Path(local).as_uri()}/{uuid4()}"
        model.write().save(folder)
        saved = spark.read.parquet(f"{folder}/data").toArrow().flatten()
    nodes = saved.sort_by([("treeID", "ascending"), ("nodeData.id", "ascending")]).to_pylist()
    importances = model.featureImportances.toArray().tolist()
    empty: dict[str, Any] = {n: [] for n in ("roots", "feature", "threshold", "children", "value")}
    forest = Forest(features=features, importances=importances, depth=model.getMaxDepth(), **empty)
    for at, row in enumerate(nodes):
        node = {name.removeprefix("nodeData."): value for name, value in row.items()}
        root, split, is_leaf = at - node["id"], node["split"], node["leftChild"] < 0
        forest.roots += [at] * (at == root)
        left, right = (node["id"],) * 2 if is_leaf else (node["leftChild"], node["rightChild"])
        forest.feature.append(max(split["featureIndex"], 0))
        forest.threshold.append(0.0 if is_leaf else split["leftCategoriesOrThreshold"][0])
        forest.children.append((root + left, root + right))
        counts = [*node["impurityStats"], *[0.0] * classes][:classes]
        forest.value.append([n / sum(counts) for n in counts] or [node["prediction"]])
    return forest
