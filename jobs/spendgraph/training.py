"""Training Spark ML's random forests repeatably, and keeping the result as plain arrays."""

import json
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.classification import RandomForestClassifier
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import RandomForestRegressor
from pyspark.sql import DataFrame, SparkSession

from spendgraph.frames import local_frame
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
    """The nodes that Spark itself would save, fetched as JSON."""
    jvm: Any = spark._jvm
    node_data = getattr(jvm.org.apache.spark.ml.tree, "DecisionTreeModelReadWrite$NodeData$")
    saved_form = getattr(node_data, "MODULE$")
    jackson = jvm.com.fasterxml.jackson
    mapper = jackson.databind.ObjectMapper().registerModule(
        jackson.module.scala.DefaultScalaModule()
    )
    mapper.configure(jackson.databind.MapperFeature.AUTO_DETECT_GETTERS, False)
    visible = getattr(jackson.annotation, "JsonAutoDetect$Visibility").ANY
    mapper.setVisibility(jackson.annotation.PropertyAccessor.FIELD, visible)
    trees = [saved_form.build(tree.rootNode(), 0)._1() for tree in model._java_obj.trees()]
    importances = model.featureImportances.toArray().tolist()
    empty: dict[str, Any] = {n: [] for n in ("roots", "feature", "threshold", "children", "value")}
    forest = Forest(features=features, importances=importances, depth=model.getMaxDepth(), **empty)
    for nodes in json.loads(mapper.writeValueAsString(trees)):
        root = len(forest.feature)
        forest.roots.append(root)
        for node in sorted(nodes, key=lambda node: node["id"]):
            split, is_leaf = node["split"], node["leftChild"] < 0
            left, right = (node["id"],) * 2 if is_leaf else (node["leftChild"], node["rightChild"])
            forest.feature.append(max(split["featureIndex"], 0))
            forest.threshold.append(0.0 if is_leaf else split["leftCategoriesOrThreshold"][0])
            forest.children.append((root + left, root + right))
            counts = [*node["impurityStats"], *[0.0] * classes][:classes]
            forest.value.append([n / sum(counts) for n in counts] or [node["prediction"]])
    return forest
