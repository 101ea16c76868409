"""A graph that stays on the executors. The driver holds a few numbers for each vertex."""

import logging
import pickle
from collections.abc import Callable, Iterator
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame

from spendgraph.core.errors import UserError
from spendgraph.kernels import edge_chunks
from spendgraph.kernels.edge_chunks import Detours, Length

log = logging.getLogger(__name__)

MAX_PATH_EDGES = 150_000_000
"""The most that the driver gathers, of the edges that may lie on a shortest path."""
_ROUNDS = 3
_BATCHES_PER_CHUNK = 20


class LargeGraph:
    def __init__(self, edges: DataFrame, vertices: int) -> None:
        """`edges` has src, dst and the weight, with each pair once."""
        self._vertices, self._context = vertices, edges.sparkSession.sparkContext
        chunks = edges.mapInArrow(_packed, "chunk binary").rdd
        self._chunks = chunks.map(lambda row: pickle.loads(row.chunk)).persist(
            StorageLevel.MEMORY_AND_DISK
        )

    def _fold(self, step: Callable[..., Any], combine: Callable[..., Any], *shared: Any) -> Any:
        arguments = self._context.broadcast(shared)
        try:
            return self._chunks.map(lambda chunk: step(chunk, *arguments.value)).treeReduce(combine)
        finally:
            arguments.destroy()

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The symmetric matrix of weights, times a vector."""
        return self._fold(edge_chunks.times, np.add, vector)

    def path_edges(self, length: Length) -> np.ndarray:
        """Rows of src, dst and weight: every edge on a shortest path, and few others."""
        labels = edge_chunks.hub_labels(self.times(np.ones(self._vertices)))
        for _ in range(_ROUNDS):
            labels = self._fold(edge_chunks.nearer_hubs, np.minimum, labels, length)
        links = self._fold(edge_chunks.hub_links, np.minimum, labels, length)
        detours = self._context.broadcast(Detours.of(labels, links, length))
        kept = self._chunks.map(lambda chunk: detours.value.may_be_shortest(chunk))
        count = kept.persist(StorageLevel.MEMORY_AND_DISK).map(lambda chunk: chunk.shape[1]).sum()
        try:
            if count > MAX_PATH_EDGES:
                raise UserError(
                    f"{count:,} edges of the merchant graph may lie on a shortest path, and the "
                    f"limit is {MAX_PATH_EDGES:,}.\nRaise merchants.min_purchases_per_month."
                )
            log.info("%s edges may lie on a shortest path, and are gathered.", f"{count:,}")
            return np.hstack(list(kept.toLocalIterator()))
        finally:
            kept.unpersist()

    def release(self) -> None:
        self._chunks.unpersist()


def _packed(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for some in batched(batches, _BATCHES_PER_CHUNK, strict=False):
        chunk = np.hstack([np.array(batch.columns, np.int32) for batch in some])
        yield pa.record_batch({"chunk": [pickle.dumps(chunk)]})
