"""node2vec vectors of the merchant graph."""

from functools import partial

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.sparse import csr_array

from spendgraph.core.errors import UserError
from spendgraph.core.frames import local_frame, map_on_executors
from spendgraph.kernels.node2vec import align, node2vec
from spendgraph.merchants.activity import KEY
from spendgraph.merchants.network import adjacency, snapshot_slices
from spendgraph.settings import Node2vecSettings

MAX_EDGES = 60_000_000


def stored_graph(vertices: pd.DataFrame, edges: DataFrame) -> csr_array:
    """The weights among `vertices`, which are rows of merchant_features, from merchant_edges."""
    numbered = vertices[KEY].assign(id=np.arange(len(vertices)))
    ids = local_frame(edges.sparkSession, numbered, "as_of date, merchant_id string, id int")
    for end in ("src", "dst"):
        names = F.broadcast(ids.toDF("as_of", end, f"{end}_id"))
        edges = edges.join(names, ["as_of", end], how="inner")
    upper = adjacency(edges.select("src_id", "dst_id", "shared_customers"), len(vertices))
    return upper + upper.T


def aligned_vectors(
    vertices: pd.DataFrame, edges: DataFrame, settings: Node2vecSettings, seed: int
) -> np.ndarray:
    """A vector for each of `vertices`, which are sorted by as_of.

    Axes differ from fit to fit, so each snapshot is rotated onto the one before it.
    """
    if (size := int(vertices["degree"].sum()) // 2) > MAX_EDGES:
        raise UserError(
            f"The snapshots have {size:,} edges in all, and node2vec takes up to {MAX_EDGES:,}."
            "\nRaise merchants.min_purchases_per_month, or lower performance.cutoffs."
        )
    weights, snapshots = stored_graph(vertices, edges), snapshot_slices(vertices)
    graphs = [weights[rows, rows].sorted_indices() for rows in snapshots]
    fitted = map_on_executors(
        edges.sparkSession, partial(node2vec, **settings.model_dump(), seed=seed), graphs
    )
    ids = [vertices["merchant_id"].iloc[rows] for rows in snapshots]
    for n in range(1, len(fitted)):
        reference = pd.DataFrame(fitted[n - 1], ids[n - 1]).reindex(ids[n]).to_numpy()
        fitted[n] = align(fitted[n], reference)
    return np.concatenate(fitted)
