"""Spark ML's ALS, which `evaluate recommender` shows for comparison. It never serves."""

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession
from scipy.sparse import csr_array

from spendgraph.core.frames import local_frame, to_pandas

RANK = 32


def als_factors(
    spark: SparkSession, seed: int, purchases: csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Customer and merchant factors, from a matrix of purchase counts."""
    cells = purchases.tocoo()
    ratings = pd.DataFrame({"user": cells.row, "item": cells.col, "rating": np.log1p(cells.data)})
    learner = ALS(rank=RANK, maxIter=10, implicitPrefs=True, alpha=10.0, regParam=0.1, seed=seed)
    # Without checkpoints, ten iterations make a lineage that overflows Java's stack.
    model = learner.setNumBlocks(2).setCheckpointInterval(4).fit(local_frame(spark, ratings))

    def dense(factors: DataFrame, rows: int) -> np.ndarray:
        found, matrix = to_pandas(factors), np.zeros((rows, RANK), np.float32)
        matrix[found["id"]] = np.stack(found["features"])
        return matrix

    return dense(model.userFactors, purchases.shape[0]), dense(
        model.itemFactors, purchases.shape[1]
    )
