"""Moving rows between Spark and the driver, and a few column expressions."""

import operator
import pickle
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from inspect import signature
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from spendgraph.core.declare import Table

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


def sample_by(key: str, rows: DataFrame, limit: int, seed: int) -> DataFrame:
    """The rows of at most `limit` values of the key: those whose hashes are lowest."""
    ticket = F.xxhash64(key, F.lit(seed))
    winners = rows.select(key).distinct().orderBy(ticket, key).limit(limit)
    return rows.join(F.broadcast(winners), key, how="semi")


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


def map_on_executors(
    spark: SparkSession, function: Callable[[Any], Any], items: list[Any]
) -> list[Any]:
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


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> dict[T, R]:
    """function(item) by item, on threads: the driver's planning for one overlaps another's work."""
    items = list(items)
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(items, pool.map(function, items), strict=True))


def in_threads(*steps: Callable[[], Any]) -> list[Any]:
    """The results of steps that run side by side."""
    return list(map_in_threads(operator.call, steps).values())
