"""Regrouping rows by a key, for kernels that work on Arrow tables.

Spark shuffles row by row, which costs more than most kernels do. So rows are packed where they lie
into parcels of Arrow data, one for each hash bucket, and Spark shuffles the parcels. It merges
buckets into blocks by size, so a kernel's result must not depend on which keys share a block.
"""

import gc
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import batched

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from spendgraph.core.frames import arrow_schema, as_arrow, fitted

MIN_BUCKETS = 256
PARCELS = "bucket int, name string, content binary"
_PARCEL = pa.schema({"bucket": pa.int32(), "name": pa.string(), "content": pa.binary()})
_BATCH_ROWS = 100_000
_BATCHES_PER_PARCEL = 10

type Kernel[T] = Callable[..., T]
"""It is called once for each block, with that block's Arrow tables by keyword."""


def shuffle_partitions(spark: SparkSession) -> int:
    return int(spark.conf.get("spark.sql.shuffle.partitions") or MIN_BUCKETS)


def bucket_count(spark: SparkSession) -> int:
    """Enough for every task of a shuffle. It is a power of two, so finer buckets nest in them."""
    return max(MIN_BUCKETS, 1 << (shuffle_partitions(spark) - 1).bit_length())


def bucket_of(key: str, buckets: int) -> Column:
    return F.pmod(F.xxhash64(key), F.lit(buckets)).cast("int")


def parcel(rows: pa.Table, compression: str | None = None) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
        writer.write(rows)
    return sink.getvalue().to_pybytes()


def parcels(name: str, rows: pa.Table, compression: str | None = None) -> pa.Table:
    """A parcel for each value of the rows' `bucket` column. Each keeps its rows in order."""
    buckets = rows["bucket"].to_numpy()
    order = np.argsort(buckets.astype(np.uint16), kind="stable")  # 16 bits sort by radix
    ordered, sizes = rows.drop_columns("bucket").take(order).combine_chunks(), np.bincount(buckets)
    filled, starts = np.flatnonzero(sizes), np.cumsum(sizes) - sizes
    # A slice would take all the bytes of its text columns along, if it were compressed.
    parts = (ordered.slice(starts[bucket], sizes[bucket]) for bucket in filled)
    contents = [
        parcel(part.take(np.arange(len(part))) if compression else part, compression)
        for part in parts
    ]
    return pa.table([filled, [name] * len(filled), contents], schema=_PARCEL)


@dataclass(frozen=True)
class Blocks:
    """Several tables, laid out so that one block has all the rows of a key."""

    parcels: DataFrame
    schemas: Mapping[str, pa.Schema]
    """Of the tables that a block may have no parcel of."""
    buckets: int

    @classmethod
    def by(
        cls, key: str, stored: DataFrame | None = None, buckets: int = 0, /, **frames: DataFrame
    ) -> Blocks:
        """`stored` has more rows of these frames, as parcels of at least so many `buckets`."""
        buckets = buckets or bucket_count(next(iter(frames.values())).sparkSession)
        packed = _packed(frames, bucket_of(key, buckets))
        if stored is not None:
            packed = packed.union(stored.select(F.col("bucket") % buckets, "name", "content"))
        return cls(_shuffled(packed), _schemas(frames), buckets)

    @classmethod
    def single(cls, **frames: DataFrame) -> Blocks:
        """One block with all the rows, for work that can't be divided. It spares the driver."""
        packed = _packed(frames, F.lit(0))
        name = next(iter(frames))
        blank = F.lit(parcel(_schemas(frames)[name].empty_table()))  # so that the kernel is called
        always = packed.sparkSession.range(1, numPartitions=1).select(F.lit(0), F.lit(name), blank)
        return cls(packed.union(always).repartition(1), _schemas(frames), 1)

    def cache(self) -> Blocks:
        self.parcels.cache()
        return self

    def merged(self) -> Blocks:
        """One block with the rows of them all."""
        return Blocks(self.parcels.repartition(1), self.schemas, 1)

    def only(self, *names: str) -> Blocks:
        schemas = {name: schema for name, schema in self.schemas.items() if name in names}
        return Blocks(self.parcels.where(F.col("name").isin(*names)), schemas, self.buckets)

    def map(
        self, kernel: Kernel[Iterable[pa.Table]], columns: str, *, with_buckets: bool = False
    ) -> DataFrame:
        """The rows that the kernel yields. If asked, each row that it gets says its `bucket`."""
        run = partial(_run, kernel, self.schemas, arrow_schema(columns), with_buckets)
        return self.parcels.mapInArrow(run, columns)

    def frame(self, name: str, columns: str) -> DataFrame:
        """The rows of one table."""
        return self.only(name).map(lambda **tables: tables.values(), columns)

    def collect[T](self, kernel: Kernel[T]) -> list[T]:
        """Each block's result, on the driver."""

        def pickled(**tables: pa.Table) -> list[pa.Table]:
            return [pa.table({"result": [pickle.dumps(kernel(**tables))]})]

        results = self.map(pickled, "result binary").toArrow()["result"]
        return [pickle.loads(result.as_buffer()) for result in results]

    def total(self, name: str) -> np.ndarray | None:
        """The sum of the blocks' tables of that name, each of which is one column of numbers."""
        parts = self.only(name).collect(lambda **tables: tables[name].column(0).to_numpy())
        return np.sum(parts, axis=0) if parts else None

    def transform(
        self, kernel: Kernel[Mapping[str, pa.Table]], *, with_buckets: bool = False
    ) -> Blocks:
        """The same blocks, with the tables that the kernel gives by name. Nothing is shuffled."""

        def packed(**tables: pa.Table) -> Iterator[pa.Table]:
            for name, rows in kernel(**tables).items():
                yield pa.table([[0], [name], [parcel(rows)]], schema=_PARCEL)

        return Blocks(self.map(packed, PARCELS, with_buckets=with_buckets), {}, self.buckets)

    def regroup(self, kernel: Kernel[Iterable[tuple[pa.Table, np.ndarray]]]) -> Blocks:
        """The kernel gives rows and a number for each. A new block has all the `rows` of a number.

        Rows that are given together, with one number, stay together and in order.
        """
        buckets = bucket_count(self.parcels.sparkSession)

        def packed(**tables: pa.Table) -> Iterator[pa.Table]:
            for rows, numbers in kernel(**tables):
                yield parcels("rows", rows.append_column("bucket", [numbers % buckets]))

        return Blocks(_shuffled(self.map(packed, PARCELS)), {}, buckets)


def _schemas(frames: Mapping[str, DataFrame]) -> dict[str, pa.Schema]:
    return {name: as_arrow(frame.schema) for name, frame in frames.items()}


def _packed(frames: Mapping[str, DataFrame], bucket: Column) -> DataFrame:
    packed = (
        frame.withColumn("bucket", bucket).mapInArrow(partial(_pack, name), PARCELS)
        for name, frame in frames.items()
    )
    return reduce(DataFrame.union, packed)


def _pack(name: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for some in batched(batches, _BATCHES_PER_PARCEL, strict=False):
        yield from parcels(name, pa.Table.from_batches(some)).to_batches()


def _shuffled(packed: DataFrame) -> DataFrame:
    spark = packed.sparkSession
    return packed.repartition(F.expr(_partition_key(spark, shuffle_partitions(spark))))


@cache
def _partition_key(spark: SparkSession, partitions: int) -> str:
    """SQL for a number that Spark hashes to a different partition for each bucket.

    The buckets themselves would collide: 256 of them fill only 158 partitions.
    """
    numbers = spark.range(20 * partitions, numPartitions=1)
    landing = numbers.selectExpr(f"pmod(hash(int(id)), {partitions})").toArrow().column(0)
    keys = np.unique(landing, return_index=True)[1]
    return f"array({', '.join(map(str, keys))})[bucket % {len(keys)}]"


def _run(
    kernel: Kernel[Iterable[pa.Table]],
    schemas: Mapping[str, pa.Schema],
    result: pa.Schema,
    with_buckets: bool,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    gc.freeze()  # Spark collects garbage after each task, and needn't walk the libraries
    if tables := _unpacked(batches, schemas, with_buckets):
        for rows in kernel(**tables):
            yield from fitted(rows, result).to_batches(_BATCH_ROWS)


def _unpacked(
    batches: Iterator[pa.RecordBatch], schemas: Mapping[str, pa.Schema], with_buckets: bool
) -> dict[str, pa.Table]:
    parts: dict[str, list[pa.Table]] = defaultdict(list)
    buckets: dict[str, list[int]] = defaultdict(list)
    for batch in batches:
        labels = batch["bucket"].to_pylist(), batch["name"].to_pylist()
        for bucket, name, content in zip(*labels, batch["content"], strict=True):
            parts[name].append(pa.ipc.open_stream(content.as_buffer()).read_all())
            buckets[name].append(bucket)
    tables = {}
    for name in [*parts, *(schemas.keys() - parts.keys())] if parts else []:
        own = parts.pop(name, None) or [schemas[name].empty_table()]
        tables[name] = pa.concat_tables(own, promote_options="permissive").combine_chunks()
        if with_buckets:
            bucket = np.repeat(np.array(buckets[name] or [0], np.int32), list(map(len, own)))
            tables[name] = tables[name].append_column("bucket", [bucket])
    return tables
