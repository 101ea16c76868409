"""Training Spark ML's random forests repeatably, and keeping the result as plain arrays."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
lazy from pyspark.ml.classification import RandomForestClassifier
lazy from pyspark.ml.feature import VectorAssembler
lazy from pyspark.ml.regression import RandomForestRegressor

from spendgraph.core.examples import Examples
from spendgraph.kernels.forest import Forest

_MIN_PARTITIONS, _PARTITION_ROWS = 4, 75_000

type Matrix = Callable[[pd.DataFrame], pd.DataFrame]
"""It works out the features of some examples, where they aren't columns already."""


def training_rows(
    examples: Examples, chosen: pd.DataFrame, features: list[str], matrix: Matrix = pd.DataFrame
) -> DataFrame:
    """`row`, `label` and the vector `features`, for the chosen examples, which have a `label`.

    Spark's bootstrap depends on where each row lies, so the layout follows from the number of rows
    and not from the cluster.
    """
    labels = chosen["label"].to_numpy(float)

    def labelled(rows: pa.Table) -> list[pa.Table]:
        row, values = rows["row"].to_numpy(), matrix(rows.to_pandas())[features].astype(np.float32)
        return [pa.Table.from_pandas(values.assign(label=labels[row], row=row))]

    columns = "".join(f"`{name}` float, " for name in features) + "label double, row long"
    rows = examples.select(chosen).map(labelled, columns)
    partitions = max(_MIN_PARTITIONS, len(chosen) // _PARTITION_ROWS)
    laid_out = rows.repartition(partitions, "row").sortWithinPartitions("row")
    return VectorAssembler(inputCols=features, outputCol="features").transform(laid_out)


def fit_forest(rows: DataFrame, *, classes: int = 0, **options: Any) -> Forest:
    """From `training_rows`: a classifier for so many classes or, with none, a regressor.

    `options` are Spark's.
    """
    learner = RandomForestClassifier if classes else RandomForestRegressor
    features = [name for name in rows.columns if name not in ("row", "label", "features")]
    kept = rows.select("features", "label").cache()
    model = learner(**options).fit(kept)
    kept.unpersist()
    return as_arrays(rows.sparkSession, model, features, classes)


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
