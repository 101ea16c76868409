"""Gathering the warehouse's snapshots for `evaluate performance` and `export-embeddings`."""

import hmac
import logging
from datetime import date

import pandas as pd
from matplotlib.figure import Figure
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.core.cadence import month_end
from spendgraph.core.errors import NotEnoughData, UserError
from spendgraph.core.frames import to_pandas
from spendgraph.kernels.node2vec import node2vec
from spendgraph.merchants.activity import KEY, PERIOD_MONTHS, months_ago
from spendgraph.merchants.embeddings import aligned_vectors, stored_graph
from spendgraph.merchants.outlook_inputs import (
    FEATURE_SETS,
    available_sets,
    in_order,
    labelled_snapshots,
)
from spendgraph.settings import Settings
from spendgraph.studies.merchants.evaluation import PAPER_DIMENSIONS, evaluate_performance
from spendgraph.studies.merchants.sharing import Export, share_embeddings

log = logging.getLogger(__name__)

OTHER_DIMENSIONS = (50, 100, 200, 300)


def study(
    features: DataFrame,
    labels: DataFrame,
    edges: DataFrame,
    purchases: DataFrame,
    settings: Settings,
) -> tuple[dict[str, pd.DataFrame], dict[str, Figure]]:
    """The paper's results. `purchases` are those of the latest labelled cut-off's two periods."""
    rows = in_order(labelled_snapshots(features, labels).dropna(subset="label").toArrow())
    if rows.empty:
        raise NotEnoughData("No merchant has a label yet. That takes 12 months of history.")
    sets = available_sets(rows.dropna(axis="columns", how="all").columns, FEATURE_SETS)

    def vectors(vertices: pd.DataFrame, dimensions: int) -> pd.DataFrame:
        options = settings.performance.node2vec.model_copy(update={"dimensions": dimensions})
        return vertices[KEY].assign(
            embedding=list(aligned_vectors(vertices, edges, options, settings.seed))
        )

    latest = rows[rows["as_of"] == rows["as_of"].max()].reset_index(drop=True)
    by_size = {}
    try:
        by_size[PAPER_DIMENSIONS] = vectors(rows, PAPER_DIMENSIONS)
        by_size |= {n: vectors(latest, n) for n in OTHER_DIMENSIONS}
    except UserError as too_large:
        log.info("node2vec is left out. %s", too_large)
    is_sale = F.col("amount") > 0
    monthly = purchases.groupBy(
        "merchant_id", (2 * PERIOD_MONTHS - months_ago()).alias("month")
    ).agg(
        F.sum("amount").cast("double").alias("revenue"),
        F.count_if(is_sale).alias("purchases"),
        F.count_distinct(F.when(is_sale, F.col("customer_id"))).alias("customers"),
    )
    return evaluate_performance(rows, sets, by_size, to_pandas(monthly), seed=settings.seed)


def export(
    features: DataFrame,
    labels: DataFrame,
    edges: DataFrame,
    as_of: date,
    key: bytes,
    settings: Settings,
) -> tuple[Export, Export | None]:
    """The vectors of `as_of`; and, to see what they predict, those of a labelled snapshot."""
    snapshots = in_order(labelled_snapshots(features, labels).toArrow())

    def shared(day: date) -> Export:
        rows = snapshots[snapshots["as_of"] == day].reset_index(drop=True)
        graph = stored_graph(rows, edges).sorted_indices()
        seed = int.from_bytes(hmac.digest(key, f"walks:{settings.seed}".encode(), "sha256")[:4])
        vectors = node2vec(graph, **settings.performance.node2vec.model_dump(), seed=seed)
        known = rows.dropna(axis="columns", how="all") if len(rows) else rows
        options = settings.sharing.model_dump()
        return share_embeddings(vectors, known, graph, key=key, seed=settings.seed, **options)

    current = shared(as_of)
    try:
        return current, shared(month_end(as_of, PERIOD_MONTHS))
    except UserError:
        return current, None
