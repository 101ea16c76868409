"""Moving rows between Spark and array code.

Spark shuffles row by row, which costs more than most kernels do. So rows bound for a kernel are
packed where they lie into parcels of Arrow data, one for each hash bucket, and Spark shuffles the
parcels. It merges buckets into blocks by size, so a kernel's result must not depend on which keys
share a block.
"""

import gc
import operator
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, reduce
from inspect import signature
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from spendgraph.core.declare import Table

BUCKETS = 256
_PARCELS = "bucket int, name string, content binary"
_PARCEL = pa.schema({"bucket": pa.int32(), "name": pa.string(), "content": pa.binary()})
_BATCHES_PER_PARCEL = 10

Kernel = Callable[..., Iterable[pa.Table]]
type Rows = DataFrame | pa.Table
"""On the executors, or on the driver."""


@cache
def spark_schema(columns: str) -> StructType:
    parsed = StructType.fromDDL(columns)
    assert isinstance(parsed, StructType)
    return parsed


@cache
def arrow_schema(columns: str) -> pa.Schema:
    return as_arrow(spark_schema(columns))


def as_arrow(schema: StructType) -> pa.Schema:
    # Before 4.2, Spark's instants are in UTC without being told.
    zoned: Any = {"timezone": "UTC"} if "timezone" in signature(to_arrow_schema).parameters else {}
    return to_arrow_schema(schema, **zoned)


def fitted(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Exactly these columns and types. A column that is left out is null."""
    given = dict(zip(rows.column_names, rows.columns, strict=True))
    return pa.table(
        [given.get(name, pa.nulls(len(rows))) for name in schema.names], schema.names
    ).cast(schema)


def arrow_table(rows: Iterable[Any], columns: str) -> pa.Table:
    """From Arrow tables, or from tuples or dicts."""
    schema, rows = arrow_schema(columns), list(rows)
    if rows and isinstance(rows[0], pa.Table):
        return pa.concat_tables([fitted(part, schema) for part in rows]).combine_chunks()
    records = [r if isinstance(r, dict) else dict(zip(schema.names, r, strict=True)) for r in rows]
    return pa.Table.from_pylist(records, schema)


def as_frame(spark: SparkSession, rows: Rows) -> DataFrame:
    return spark.createDataFrame(rows) if isinstance(rows, pa.Table) else rows


def local_frame(
    spark: SparkSession, rows: pd.DataFrame | Iterable[Any], columns: str | None = None
) -> DataFrame:
    """A frame of rows that the driver holds: pandas, or tuples or dicts with their columns."""
    if columns is None:
        return spark.createDataFrame(pa.Table.from_pandas(rows, preserve_index=False))
    if isinstance(rows, pd.DataFrame):
        rows = [pa.Table.from_pandas(rows[arrow_schema(columns).names])] * bool(len(rows))
    return spark.createDataFrame(arrow_table(rows, columns))


def no_rows(spark: SparkSession, table: Table) -> DataFrame:
    """An empty frame that the optimiser knows to be empty."""
    blanks = (f"CAST(NULL AS {column.type}) AS `{name}`" for name, column in table.fields.items())
    return spark.range(1).limit(0).selectExpr(*blanks)


def to_pandas(frame: DataFrame, dates_as_objects: bool = False, **options: Any) -> pd.DataFrame:
    """Collect a frame, with dates as datetime64."""
    return frame.toArrow().to_pandas(date_as_object=dates_as_objects, **options)


def total(rows: DataFrame, column: str) -> np.ndarray | None:
    """The sum of the arrays that a few of these rows have in that column."""
    arrays = rows.select(column).dropna().collect()
    return np.sum(arrays, axis=0)[0] if arrays else None


def is_in(expression: str, values: Iterable[str]) -> Column:
    """`isin` for many texts, which makes a dozen calls to Java for each. In hex, none is SQL."""
    listed = ", ".join(
        f"CAST(X'{value.encode().hex()}' AS STRING)" for value in sorted(set(values))
    )
    return F.expr(f"{expression} IN ({listed})" if listed else "false")


def cents() -> Column:
    """The amount as a whole number. Spark's decimal arithmetic is several times slower."""
    return F.rint(F.col("amount").cast("double") * 100).cast("long").alias("cents")


def thousandths(amount: Column | None = None) -> Column:
    amount = F.col("amount") if amount is None else amount
    return F.rint(amount.cast("double") * 1000).cast("long")


def revenue(amount: Column | None = None) -> Column:
    """The sum of amounts, exact in a currency with three decimals too."""
    return (F.sum(thousandths(amount)).cast("decimal(20,0)") / 1000).cast("decimal(18,3)")


def bucket_of(key: str) -> Column:
    return F.pmod(F.xxhash64(key), F.lit(BUCKETS)).cast("smallint")


def parcel(rows: pa.Table, compression: str | None = None) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
        writer.write(rows)
    return sink.getvalue().to_pybytes()


def _pack(name: str, rows: pa.Table, buckets: np.ndarray) -> pa.Table:
    """Parcels of these rows, each holding one bucket's."""
    order = np.argsort(buckets.astype(np.uint8), kind="stable")
    ordered = rows.take(order).combine_chunks()
    sizes = np.bincount(buckets)
    filled, starts = np.flatnonzero(sizes), np.cumsum(sizes) - sizes
    contents = [parcel(ordered.slice(starts[bucket], sizes[bucket])) for bucket in filled]
    return pa.table([filled, [name] * len(filled), contents], _PARCEL.names).cast(_PARCEL)


def _pack_partition(name: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while chunk := list(islice(batches, _BATCHES_PER_PARCEL)):
        rows = pa.Table.from_batches(chunk)
        yield from _pack(name, rows.drop_columns("bucket"), rows["bucket"].to_numpy()).to_batches()


@cache
def _partition_key() -> str:
    """SQL. Spark would hash the buckets into 158 partitions, and it hashes these into all 256."""
    from sklearn.utils import murmurhash3_32

    partitions = murmurhash3_32(np.arange(20 * BUCKETS, dtype=np.int32), seed=42) % BUCKETS
    keys = np.unique(partitions, return_index=True)[1]
    return f"array({', '.join(map(str, keys))})[bucket]"


class Blocks:
    """Several frames, regrouped so that one block has all the rows of a key."""

    def __init__(self, parcels: DataFrame, schemas: dict[str, pa.Schema]) -> None:
        self._parcels, self._schemas = parcels.repartition(F.expr(_partition_key())), schemas

    @classmethod
    def by(cls, key: str, stored: Mapping[str, DataFrame] = {}, /, **frames: DataFrame) -> Blocks:
        """`stored` has more rows of these frames, as the `bucket` and `content` of parcels."""
        bucket = bucket_of(key)
        parcels = [
            frame.withColumn("bucket", bucket).mapInArrow(partial(_pack_partition, name), _PARCELS)
            for name, frame in frames.items()
        ]
        parcels += [rows.select("bucket", F.lit(name), "content") for name, rows in stored.items()]
        schemas = {name: as_arrow(frame.schema) for name, frame in frames.items()}
        return cls(reduce(DataFrame.union, parcels), schemas)

    def cache(self) -> Blocks:
        self._parcels.cache()
        return self

    def map(self, kernel: Kernel, columns: str) -> DataFrame:
        """Call the kernel on each block, with an Arrow table by keyword for each frame."""
        schemas, result = self._schemas, arrow_schema(columns)

        def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            gc.freeze()  # Spark collects garbage after each task, and needn't walk the libraries
            parts = defaultdict(list)
            for batch in batches:
                for name, content in zip(batch["name"], batch["content"], strict=True):
                    parts[name.as_py()].append(pa.ipc.open_stream(content.as_buffer()).read_all())
            if not parts:
                return
            inputs = {
                name: pa.concat_tables(
                    parts.pop(name, [schema.empty_table()]), promote_options="permissive"
                ).combine_chunks()
                for name, schema in schemas.items()
            }
            for rows in kernel(**inputs):
                yield from fitted(rows, result).to_batches(100_000)

        return self._parcels.mapInArrow(run, columns)

    def regroup(self, kernel: Callable[..., Iterable[tuple[pa.Table, np.ndarray]]]) -> Blocks:
        """The kernel gives rows and a number for each. A new block has all the `rows` of a number.

        Rows that are given together, with one number, stay together and in order.
        """

        def parcels(**tables: pa.Table) -> Iterator[pa.Table]:
            for rows, numbers in kernel(**tables):
                yield _pack("rows", rows, numbers % BUCKETS)

        return Blocks(self.map(parcels, _PARCELS), {"rows": pa.schema([])})


def spread(spark: SparkSession, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    """function(item) for each item, in order, computed on the executors."""
    context = spark.sparkContext
    tasks = max(1, min(len(items), 2 * context.defaultParallelism))
    # On a cluster, a task's own payload is limited by spark.rpc.message.maxSize.
    shared = context.broadcast([pickle.dumps(item) for item in items])
    try:
        places = context.parallelize(range(len(items)), tasks)
        return places.map(lambda place: function(pickle.loads(shared.value[place]))).collect()
    finally:
        shared.destroy()


def side_by_side[T, R](function: Callable[[T], R], items: Iterable[T]) -> dict[T, R]:
    """function(item) by item, on threads: the driver's planning for one overlaps another's work."""
    items = list(items)
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(items, pool.map(function, items), strict=True))


def together(*steps: Callable[[], Any]) -> list[Any]:
    """The results of steps that run side by side."""
    return list(side_by_side(operator.call, steps).values())
