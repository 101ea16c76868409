"""A merchant's place in the graph: its neighbours, by GraphFrames, and its centralities."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from graphframes import GraphFrame
from pyspark import Broadcast
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy.sparse import coo_array, csr_array, triu

from spendgraph.frames import local_frame, spread, to_pandas
from spendgraph.kernels import centrality
from spendgraph.settings import MerchantSettings

_SOURCE_BLOCKS = 16
_TRENDS = {"purchase_slope": "neighbour_slope", "purchase_growth": "neighbour_growth"}


def _entropy(weight: Column) -> Column:
    """An aggregate: -sum(p ln p), where p is each row's share of the weight."""
    nats = F.log(F.sum(weight)) - F.sum(weight * F.log(weight)) / F.sum(weight)
    return F.when(F.count(weight) > 0, F.round(nats, 12))


def neighbourhoods(graph: GraphFrame) -> DataFrame:
    """Degree, strength, diversities and the neighbours' trends, for vertices that have an edge.

    Diversity (Eqs. 2 and 3) is the entropy of the neighbours' `kind` or `area`, by edge weight.
    """
    weight = F.col("weight")
    by_kind = (
        _by_neighbours(graph, "kind", *_TRENDS)
        .groupBy("id")
        .agg(
            F.sum("edges").alias("degree"),
            F.sum(weight).alias("strength"),
            _entropy(F.when(F.col("kind") >= 0, weight)).alias("category_diversity"),
            *((F.sum(trend) / F.sum(weight) / 1e6).alias(name) for trend, name in _TRENDS.items()),
        )
    )
    by_area = _by_neighbours(graph, "area").where(F.col("area") >= 0).groupBy("id")
    return by_kind.join(
        by_area.agg(_entropy(weight).alias("geographic_diversity")), "id", how="left"
    )


def _by_neighbours(graph: GraphFrame, attribute: str, *trends: str) -> DataFrame:
    """Edges and their weight, for each vertex and each value that its neighbours have."""
    weight = F.col("edge.shared_customers")

    def seen_from(own: str, other: str) -> DataFrame:
        # Trends add up as whole millionths, whose sum doesn't depend on the order of the edges.
        weighted = (((F.col(f"{other}.{t}") * 1e6).cast("long") * weight).alias(t) for t in trends)
        return graph.triplets.select(
            f"{own}.id", f"{other}.{attribute}", weight.alias("weight"), *weighted
        )

    return (
        seen_from("src", "dst")
        .union(seen_from("dst", "src"))
        .groupBy("id", attribute)
        .agg(
            F.count("*").alias("edges"), *(F.sum(name).alias(name) for name in ("weight", *trends))
        )
    )


def snapshot_slices(vertices: pd.DataFrame) -> list[slice]:
    """The rows of each as_of, in a frame that is sorted by it."""
    return [slice(rows[0], rows[-1] + 1) for rows in vertices.groupby("as_of").indices.values()]


def adjacency(edges: DataFrame, vertices: int) -> csr_array:
    """The upper triangle of the weights, on the driver, from src and dst as vertex numbers."""
    src, dst, shared = (column.to_numpy() for column in edges.toArrow().columns)
    pa.default_memory_pool().release_unused()
    upper = coo_array((shared, (src, dst)), shape=(vertices, vertices)).tocsr()
    del src, dst, shared
    return csr_array((upper.data.astype(float), upper.indices, upper.indptr), upper.shape)


class Paths(NamedTuple):
    """One snapshot's graph, and what the executors have found of its shortest paths."""

    weights: csr_array
    lengths: csr_array
    sources: np.ndarray
    sums: list[np.ndarray]
    component: np.ndarray


def shortest_paths(
    spark: SparkSession,
    weights: csr_array,
    snapshots: list[slice],
    settings: MerchantSettings,
    seed: int,
) -> list[Paths]:
    graphs = [weights[rows, rows] for rows in snapshots] if snapshots[1:] else [weights]
    lengths = [centrality.path_graph(graph, settings.edge_length) for graph in graphs]
    sources = [
        centrality.pick_sources(
            n, n if n <= settings.exact_vertices else settings.sampled_sources, seed
        )
        for n, _ in (graph.shape for graph in graphs)
    ]
    shared = spark.sparkContext.broadcast(lengths)
    work = [
        (n, block) for n, s in enumerate(sources) for block in np.array_split(s, _SOURCE_BLOCKS)
    ]
    found = spread(spark, partial(_path_sums, shared), work)
    shared.destroy()
    sums = [found[n : n + _SOURCE_BLOCKS] for n in range(0, len(found), _SOURCE_BLOCKS)]
    component = _components(spark, lengths, snapshots)
    return list(
        map(Paths, graphs, lengths, sources, sums, (component[s] for s in snapshots), strict=True)
    )


def centralities(snapshots: list[Paths]) -> pd.DataFrame:
    """Betweenness, closeness, eigenvector, path_error and component, by vertex number."""
    measures = []
    for weights, lengths, sources, sums, component in snapshots:
        betweenness, closeness, error = centrality.path_measures(lengths, sources, sums)
        columns = {"betweenness": betweenness, "closeness": closeness, "path_error": error}
        columns["eigenvector"] = centrality.eigenvector(weights, component - component.min())
        measures.append(pd.DataFrame(columns).assign(component=component))
    return pd.concat(measures, ignore_index=True)


def _path_sums(lengths: Broadcast, work: tuple[int, np.ndarray]) -> np.ndarray:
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
    found = to_pandas(graph.connectedComponents(algorithm="graphx")).sort_values("id")
    return found.groupby("component")["id"].transform("min").to_numpy()
