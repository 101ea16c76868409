"""A folder of Delta tables, and its ledger."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import reduce
from uuid import uuid4

from delta.tables import DeltaTable
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.declare import Table, Window
from spendgraph.errors import UserError
from spendgraph.frames import local_frame, no_rows, side_by_side
from spendgraph.runtime import ledger, session
from spendgraph.runtime.files import Files, qualified
from spendgraph.runtime.lease import Lease
from spendgraph.settings import Settings, escape_pattern


def among(column: str, days: Iterable[date]) -> str:
    listed = ", ".join(f"DATE '{day}'" for day in sorted(days))
    return f"{column} IN ({listed})" if listed else "false"


def conform(frame: DataFrame, table: Table) -> DataFrame:
    """The table's columns, in its order and types, with their comments."""
    return frame.select(
        *(
            F.col(name).cast(column.type).alias(name, metadata={"comment": column.comment})
            for name, column in table.fields.items()
        )
    )


class Warehouse:
    def __init__(self, spark: SparkSession, settings: Settings) -> None:
        self.spark, self.settings, self.files = spark, settings, Files(spark)
        self.root = qualified(settings.warehouse)
        self._lease: Lease | None = None
        self._load()

    def _load(self) -> None:
        self._saved = [f.path for f in self.files.find(escape_pattern(self.path(ledger.FOLDER)))]
        self.ledger = ledger.Ledger()
        if self._saved:
            self.ledger = ledger.Ledger.parse(self.files.read(self._saved[-1]))

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait for the lease, then see the warehouse as the last writer left it."""
        with Lease(self.files, self.path("_spendgraph/lease")) as self._lease:
            self._load()
            for name in list(self.ledger.versions):
                if not self.files.exists(self.path(f"{name}/_delta_log")):
                    self._lost(tables.ALL[name])
            yield

    def _lost(self, table: Table) -> None:
        if table.record or not table.cadence:
            raise UserError(
                f"{self.path(table.name)} has gone, and can't be rebuilt from other tables."
                "\nRestore it from a backup, or start a new warehouse."
            )
        self.ledger.forget(table.name)

    def save(self) -> None:
        assert self._lease, "saving needs the lease"
        self._lease.check()
        number = int(self._saved[-1][-15:-5]) + 1 if self._saved else 0
        self._saved.append(self.path(f"{ledger.FOLDER}/{number:010}.json"))
        self.files.write_new(self._saved[-1], self.ledger.model_dump_json().encode())
        while len(self._saved) > 3:  # a reader may still be opening the one before
            self.files.delete(self._saved.pop(0))

    def save_failure(self, job: str, failure: ledger.Failure) -> None:
        """Add a failure to the ledger as last saved; the one in hand may be half changed."""
        if self._saved:
            in_hand, self.ledger = (
                self.ledger,
                ledger.Ledger.parse(self.files.read(self._saved[-1])),
            )
            self.ledger.failures[job] = failure
            self.save()
            self.ledger = in_hand

    @contextmanager
    def checkpoints(self) -> Iterator[None]:
        """Lend Spark a folder that every executor reaches, in which to cut long lineages."""
        folder = self.path(f"_spendgraph/checkpoints/{uuid4()}")
        self.spark.sparkContext.setCheckpointDir(folder)
        try:
            yield
        finally:
            self.files.delete(folder, recursive=True)

    def release_memory(self) -> None:
        self.spark.catalog.clearCache()

    def read(self, table: Table) -> DataFrame:
        """The whole table; with no rows, if it was never written."""
        if table.name in self.ledger.versions:
            return self.spark.read.format("delta").load(self.path(table.name))
        return no_rows(self.spark, table)

    def cut(self, table: Table, windows: list[Window], tag: bool) -> DataFrame:
        """The rows within these windows: the one guard against seeing the future.

        With `tag`, a row comes once for each window that holds it, with that window's `as_of`.
        """
        rows = self.read(table)
        if not table.partition:
            return rows
        visible = (_within(table, window.first, window.last) for window in windows)
        rows = rows.where(reduce(Column.__or__, visible, F.lit(False)))
        if not tag:
            return rows
        if len(windows) == 1:
            return rows.withColumn("as_of", F.lit(windows[0].as_of))
        spans = local_frame(self.spark, windows, "viewer date, first date, last date")
        day = F.col("as_of" if table.cadence else "date")
        return (
            rows.join(F.broadcast(spans), day.between(F.col("first"), F.col("last")), how="inner")
            .withColumn("as_of", F.col("viewer"))
            .drop(*spans.columns)
        )

    def write(self, table: Table, rows: DataFrame, *, replacing: str | None) -> None:
        """One commit, which replaces the rows that meet a SQL condition, or with None appends."""
        assert self._lease, "writing needs the lease"
        self._lease.check()
        writer = conform(rows, table).write.format("delta").option("mergeSchema", "true")
        if table.partition:
            writer = writer.partitionBy(table.partition)
        if replacing not in (None, "true"):
            writer = writer.option("replaceWhere", replacing)
        writer.mode("append" if replacing is None else "overwrite").save(self.path(table.name))
        self.note_version(table)

    def delta(self, name: str) -> DeltaTable:
        return DeltaTable.forPath(self.spark, self.path(name))

    def vacuum(self, names: Iterable[str], days: int) -> None:
        """Delete the files that no version of the last so many days needs."""
        side_by_side(lambda name: self.delta(name).vacuum(24.0 * days), names)

    def note_version(self, table: Table) -> None:
        log = self.spark._jvm.org.apache.spark.sql.delta.DeltaLog  # type: ignore[union-attr]
        opened = log.forTable(self.spark._jsparkSession, self.path(table.name))
        self.ledger.versions[table.name] = opened.unsafeVolatileSnapshot().version()


def open_warehouse(settings: Settings) -> Warehouse:
    return Warehouse(session.start(settings), settings)


def _within(table: Table, first: date, last: date) -> Column:
    if table.cadence:
        return F.col("as_of").between(first, last)
    return F.col("month").between(first.replace(day=1), last) & F.col("date").between(first, last)
