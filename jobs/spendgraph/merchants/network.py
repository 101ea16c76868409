"""A merchant's place in the graph: its neighbours, by GraphFrames, and its centralities."""

from functools import partial

import numpy as np
import pandas as pd
from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as Message
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy.sparse import coo_array, csr_array, triu

from spendgraph.frames import local_frame, spread
from spendgraph.kernels import centrality
from spendgraph.settings import MerchantSettings

_SOURCE_BLOCKS = 16
_TRENDS = {"neighbour_slope": "purchase_slope", "neighbour_growth": "purchase_growth"}


def entropy(weight: Column) -> Column:
    """An aggregate: -sum(p ln p), where p is each row's share of the weight."""
    nats = F.log(F.sum(weight)) - F.sum(weight * F.log(weight)) / F.sum(weight)
    return F.when(F.count(weight) > 0, F.round(nats, 12))


def neighbourhoods(graph: GraphFrame) -> DataFrame:
    """Degree, strength and the neighbours' weighted trends, for vertices that have an edge."""
    weight, sent = Message.edge["shared_customers"], Message.msg

    def message(sender: Column) -> Column:
        # Trends travel as whole millionths, whose sum doesn't depend on the order of arrival.
        trends = {n: (sender[own] * 1e6).cast("long") * weight for n, own in _TRENDS.items()}
        return F.struct(weight.alias("weight"), *(trend.alias(n) for n, trend in trends.items()))

    strength = F.sum(sent["weight"])
    totals = F.struct(
        F.count("*").alias("degree"),
        strength.alias("strength"),
        *((F.sum(sent[name]) / strength / 1e6).alias(name) for name in _TRENDS),
    )
    summed = graph.aggregateMessages(
        totals.alias("totals"), message(Message.dst), message(Message.src)
    )
    return summed.select("id", "totals.*")


def diversity(graph: GraphFrame, attribute: str, name: str) -> DataFrame:
    """Eqs. 2 and 3: the entropy of an attribute among a vertex's neighbours, by edge weight."""
    one_way, other_way = (
        graph.triplets.select(
            f"{own}.id", F.col(f"{other}.{attribute}").alias("value"), "edge.shared_customers"
        )
        for own, other in (("src", "dst"), ("dst", "src"))
    )
    return (
        one_way.union(other_way)
        .where(F.col("value").isNotNull())
        .groupBy("id", "value")
        .agg(F.sum("shared_customers").alias("weight"))
        .groupBy("id")
        .agg(entropy(F.col("weight")).alias(name))
    )


def snapshot_slices(vertices: pd.DataFrame) -> list[slice]:
    """The rows of each as_of, in a frame that is sorted by it."""
    return [slice(rows[0], rows[-1] + 1) for rows in vertices.groupby("as_of").indices.values()]


def adjacency(edges: DataFrame, vertices: int) -> csr_array:
    """The weights as a symmetric matrix on the driver, from src and dst as vertex numbers."""
    src, dst, shared = (column.to_numpy() for column in edges.toArrow().columns)
    upper = coo_array((shared, (src, dst)), shape=(vertices, vertices)).tocsr()
    return upper + upper.T


def centralities(
    spark: SparkSession,
    weights: csr_array,
    snapshots: list[slice],
    settings: MerchantSettings,
    seed: int,
) -> pd.DataFrame:
    """Betweenness, closeness, eigenvector, path_error and component, by vertex number."""
    graphs = [weights[rows, rows] for rows in snapshots]
    lengths = [centrality.path_graph(graph, settings.edge_length) for graph in graphs]
    sources = [centrality.pick_sources(g.shape[0], settings.path_sources, seed) for g in graphs]
    shared = spark.sparkContext.broadcast(lengths)
    work = [
        (n, block) for n, s in enumerate(sources) for block in np.array_split(s, _SOURCE_BLOCKS)
    ]
    sums = spread(spark, partial(_path_sums, shared), work)
    shared.destroy()
    measures = []
    for n, graph in enumerate(graphs):
        blocks = sums[n * _SOURCE_BLOCKS : (n + 1) * _SOURCE_BLOCKS]
        betweenness, closeness, error = centrality.path_measures(lengths[n], sources[n], blocks)
        columns = {"betweenness": betweenness, "closeness": closeness, "path_error": error}
        measures.append(pd.DataFrame(columns | {"eigenvector": centrality.eigenvector(graph)}))
    found = pd.concat(measures, ignore_index=True)
    return found.assign(component=_components(spark, lengths, snapshots))


def _path_sums(lengths, work: tuple[int, np.ndarray]) -> np.ndarray:  # type: ignore[no-untyped-def]
    snapshot, sources = work
    return centrality.path_sums(lengths.value[snapshot], sources)


def _components(
    spark: SparkSession, lengths: list[csr_array], snapshots: list[slice]
) -> np.ndarray:
    """The first vertex of each vertex's component.

    Edges that lie on a shortest path connect exactly what all the edges do, and are far fewer.
    """
    backbones = [triu(graph, format="coo") for graph in lengths]
    edges = pd.concat(
        pd.DataFrame({"src": backbone.row, "dst": backbone.col}) + rows.start
        for backbone, rows in zip(backbones, snapshots, strict=True)
    )
    graph = GraphFrame(
        spark.range(snapshots[-1].stop, numPartitions=1),
        local_frame(spark, edges, "src long, dst long").coalesce(1 + len(edges) // 1_000_000),
    )
    found = graph.connectedComponents(algorithm="graphx").toPandas().sort_values("id")
    return found.groupby("component")["id"].transform("min").to_numpy()
