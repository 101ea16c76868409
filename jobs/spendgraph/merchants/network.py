"""A merchant's place in the graph: its neighbours, by GraphFrames, and its centralities."""

from collections.abc import Iterable
from functools import partial
from itertools import batched

import numpy as np
import pandas as pd
from graphframes import GraphFrame
from pyspark import Broadcast
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy.sparse import coo_array, csr_array, triu

from spendgraph.core.frames import local_frame, map_on_executors, to_pandas
from spendgraph.kernels import centrality
from spendgraph.merchants.large_graph import LargeGraph
from spendgraph.settings import MerchantSettings

SMALL_GRAPH_EDGES = 20_000_000
"""Up to so many edges, it is quicker to bring them all to the driver."""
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
            _entropy(F.when(F.col("kind").isNotNull(), weight)).alias("category_diversity"),
            *((F.sum(trend) / F.sum(weight) / 1e6).alias(name) for trend, name in _TRENDS.items()),
        )
    )
    by_area = _by_neighbours(graph, "area").where(F.col("area").isNotNull()).groupBy("id")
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
    return _matrix([column.to_numpy() for column in edges.toArrow().columns], vertices)


def _matrix(edges: Iterable[np.ndarray], vertices: int) -> csr_array:
    src, dst, shared = edges
    upper = coo_array((shared, (src, dst)), shape=(vertices, vertices)).tocsr()
    return csr_array((upper.data.astype(float), upper.indices, upper.indptr), upper.shape)


def centralities(
    edges: DataFrame, count: int, snapshots: list[slice], settings: MerchantSettings, seed: int
) -> pd.DataFrame:
    """Betweenness, closeness, eigenvector, path_error and component, by vertex number.

    Of a large graph, the driver gets only the edges that may lie on a shortest path.
    """
    spark, vertices = edges.sparkSession, snapshots[-1].stop
    large = LargeGraph(edges, vertices) if count > SMALL_GRAPH_EDGES else None
    if large:
        weights = _matrix(large.path_edges(settings.edge_length), vertices)
    else:
        weights = adjacency(edges, vertices)
    graphs = [weights[rows, rows] for rows in snapshots] if snapshots[1:] else [weights]
    lengths = [centrality.path_graph(graph, settings.edge_length) for graph in graphs]
    measures = _path_measures(spark, lengths, settings, seed)
    component = _components(spark, lengths, snapshots)

    def eigenvector(rows: slice, graph: csr_array) -> np.ndarray:
        own = component[rows] - rows.start
        if not (large and graph.nnz):
            return centrality.eigenvector(graph, own)
        padding = rows.start, vertices - rows.stop
        return centrality.eigenvector_by(lambda x: large.times(np.pad(x, padding))[rows], own)

    vectors = np.concatenate(list(map(eigenvector, snapshots, graphs, strict=True)))
    if large:
        large.release()
    return measures.assign(eigenvector=vectors, component=component)


def _path_measures(
    spark: SparkSession, lengths: list[csr_array], settings: MerchantSettings, seed: int
) -> pd.DataFrame:
    """The executors follow the paths from each source, in blocks."""
    sources = [
        centrality.pick_sources(
            n, n if n <= settings.exact_vertices else settings.sampled_sources, seed
        )
        for n, _ in (graph.shape for graph in lengths)
    ]
    shared = spark.sparkContext.broadcast(lengths)
    work = [
        (n, block) for n, s in enumerate(sources) for block in np.array_split(s, _SOURCE_BLOCKS)
    ]
    found = map_on_executors(spark, partial(_path_sums, shared), work)
    shared.destroy()
    sums = map(list, batched(found, _SOURCE_BLOCKS, strict=True))
    names = ("betweenness", "closeness", "path_error")
    measures = map(centrality.path_measures, lengths, sources, sums, strict=True)
    frames = (pd.DataFrame(dict(zip(names, own, strict=True))) for own in measures)
    return pd.concat(frames, ignore_index=True)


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
