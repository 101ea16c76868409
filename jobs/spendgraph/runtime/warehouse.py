"""A folder of Delta tables, and its ledger."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from functools import reduce
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
from delta.tables import DeltaTable
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.declare import Table, Window
from spendgraph.core.errors import UserError
from spendgraph.core.frames import (
    Rows,
    arrow_schema,
    as_frame,
    local_frame,
    map_in_threads,
    no_rows,
)
from spendgraph.runtime import ledger, session
from spendgraph.runtime.files import Files, qualified
from spendgraph.runtime.lease import Lease
from spendgraph.runtime.local import STAGED, LocalTable, Partitions, Staged, is_local
from spendgraph.settings import Settings, escape_pattern

_CHECKPOINTS = "_spendgraph/checkpoints"


def among(column: str, days: Iterable[date]) -> str:
    listed = ", ".join(f"DATE '{day}'" for day in sorted(days))
    return f"{column} IN ({listed})" if listed else "false"


class Warehouse:
    def __init__(self, spark: SparkSession, settings: Settings) -> None:
        self.spark, self.settings, self.files = spark, settings, Files(spark)
        self.root = qualified(settings.warehouse)
        self._lease: Lease | None = None
        self._opened: dict[tuple, DataFrame] = {}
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
            if self._lease.took_over:  # the last writer may only have stalled, and wake to commit
                self.set_properties({"spendgraph.writer": uuid4().hex})
            self.roll_back()
            for leftovers in (STAGED, _CHECKPOINTS):
                self.files.delete(self.path(leftovers), recursive=True)
            if self.files.exists(
                self.path(f"{tables.REWARD_ENTRIES.name}/_delta_log/{0:020}.json")
            ):
                # A run may have been killed between the first posting and saving the ledger.
                self.ledger.versions.setdefault(tables.REWARD_ENTRIES.name, 0)
            try:
                yield
            except BaseException:
                if self.ledger.unfinished:  # now, if it can be done; else by the next writer
                    with suppress(Exception):
                        self._load()
                        self.roll_back()
                raise

    @contextmanager
    def transaction(self, written: Iterable[Table]) -> Iterator[None]:
        """Commits to these tables, and changes to the ledger, that stand or fall together.

        If the block doesn't finish, the next writer undoes the commits.
        """
        if self.ledger.unfinished:  # it is part of a larger one, which covers these tables
            yield
            return
        self.ledger.unfinished = [table.name for table in written]
        self._save()
        yield
        self.ledger.unfinished = []
        self._save()

    def roll_back(self) -> None:
        for name in self.ledger.unfinished:
            if name not in self.ledger.versions:
                self.files.delete(self.path(name), recursive=True)
                self.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()  # type: ignore[union-attr]
            elif self.changed_since(name, self.ledger.versions[name]):
                self.delta(name).restoreToVersion(self.ledger.versions[name])
                self.note_version(tables.ALL[name])
        if self.ledger.unfinished:
            self.ledger.unfinished = []
            self.save()

    def changed_since(self, name: str, version: int) -> bool:
        """Whether any later commit has changed the table's rows."""
        later = self.delta(name).history(100).where(F.col("version") > version)
        return not later.where(F.col("operation").isin("WRITE", "RESTORE")).isEmpty()

    def _lost(self, table: Table) -> None:
        if table.record or not table.cadence:
            raise UserError(
                f"{self.path(table.name)} has gone, and can't be rebuilt from other tables."
                "\nRestore it from a backup, or start a new warehouse."
            )
        self.ledger.forget(table.name)

    def save(self) -> None:
        """Within a transaction, the ledger is saved only at the end."""
        if not self.ledger.unfinished:
            self._save()

    def _save(self) -> None:
        assert self._lease, "saving needs the lease"
        self._lease.check()
        number = int(self._saved[-1][-15:-5]) + 1 if self._saved else 0
        self._saved.append(self.path(f"{ledger.FOLDER}/{number:010}.json"))
        self.files.write_new(self._saved[-1], self.ledger.dump())
        while len(self._saved) > 3:  # a reader may still be opening the one before
            self.files.delete(self._saved.pop(0))

    def save_failure(self, job: str, failure: ledger.Failure) -> None:
        """Add a failure to the ledger as last saved; the one in hand may be half changed."""
        if self._saved:
            in_hand, self.ledger = (
                self.ledger,
                ledger.Ledger.parse(self.files.read(self._saved[-1])),
            )
            self.ledger.failures[job], self.ledger.begun = failure, in_hand.begun
            self._save()
            self.ledger = in_hand

    @contextmanager
    def checkpoints(self) -> Iterator[None]:
        """Lend Spark a folder that every executor reaches, in which to cut long lineages."""
        # Each writer clears what killed writers have left, but a study may be running beside it.
        folder = self.path(f"{_CHECKPOINTS if self._lease else '_spendgraph/studies'}/{uuid4()}")
        self.spark.sparkContext.setCheckpointDir(folder)
        try:
            yield
        finally:
            self.files.delete(folder, recursive=True)

    def release_memory(self) -> None:
        self.spark.catalog.clearCache()

    def _money(self, columns: str) -> str:
        return columns.replace(tables.MONEY, f"decimal(18,{max(self.ledger.decimals or 0, 2)})")

    def local(self, table: Table) -> LocalTable | None:
        if not is_local(self.settings.warehouse):
            return None
        fields = arrow_schema(self._money(table.ddl()))
        noted = (f.with_metadata({"comment": table.fields[f.name].comment}) for f in fields)
        return LocalTable(self.settings.warehouse, table, pa.schema(noted))

    def read(self, table: Table, partitions: Partitions | None = None) -> DataFrame:
        """The table, or at least these partitions; with no rows, if it was never written."""
        if table.name not in self.ledger.versions:
            return no_rows(self.spark, table)
        local = self.local(table)
        if local and (files := local.files(partitions)) is not None:
            return self.read_files(table, local.folder, files)
        rows = self.spark.read.format("delta").load(self.path(table.name))
        added = table.fields.keys() - rows.columns  # since it was last written
        blanks = {name: F.lit(None).cast(table.fields[name].type) for name in added}
        return rows.withColumns(blanks).select(*table.fields) if added else rows

    def read_files(self, table: Table, folder: Path, files: list[Path]) -> DataFrame:
        """Parquet files of the table. Delta never changes one, so each list is opened only once."""
        key, columns = (table, *files), self._money(table.ddl())
        if not files:
            return self.as_stored(table, no_rows(self.spark, table))
        if key not in self._opened:
            reader = self.spark.read.schema(columns).option("basePath", f"file:{folder}")
            rows = reader.parquet(*(f"file:{file}" for file in files))
            self._opened[key] = rows.selectExpr(*(f"`{name}`" for name in table.fields))
        return self._opened[key]

    def cut(self, table: Table, windows: list[Window], tag: bool) -> DataFrame:
        """The rows within these windows: the one guard against seeing the future.

        With `tag`, a row comes once for each window that holds it, with that window's `as_of`.
        """

        def is_seen(day: date) -> bool:
            """Whether a partition has such rows."""
            firsts = (w.first if table.cadence else w.first.replace(day=1) for w in windows)
            return any(first <= day <= w.last for first, w in zip(firsts, windows, strict=True))

        rows = self.read(table, is_seen if table.partition else None)
        if table.visible_from:
            return rows.where(F.col(table.visible_from) <= max(window.as_of for window in windows))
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

    def as_stored(self, table: Table, rows: DataFrame) -> DataFrame:
        """With exactly the table's columns and types."""
        casts = (f"CAST(`{n}` AS {c.type}) AS `{n}`" for n, c in table.fields.items())
        return rows.selectExpr(*map(self._money, casts))

    def write(self, table: Table, rows: Rows | Staged, *, replacing: str | None) -> None:
        """One commit, which replaces the rows that meet a SQL condition, or with None appends."""
        assert self._lease, "writing needs the lease"
        local = self.local(table)
        is_whole = replacing in (None, "true")
        if local and isinstance(rows, DataFrame) and is_whole and local.files() is not None:
            folder = local.stage(self.as_stored(table, rows))
            rows = Staged(folder, (lambda _: True) if replacing else None)
        if local and not isinstance(rows, DataFrame):
            self._lease.check()
            self.ledger.versions[table.name] = (
                local.commit(rows) if isinstance(rows, Staged) else local.write(rows, replacing)
            )
            return
        frame = self.as_stored(table, as_frame(self.spark, rows))
        notes = (
            F.col(n).alias(n, metadata={"comment": c.comment}) for n, c in table.fields.items()
        )
        frame = (frame.coalesce(1) if isinstance(rows, pa.Table) else frame).select(*notes)
        writer = frame.write.format("delta").option("mergeSchema", "true")
        writer = writer.mode("append" if replacing is None else "overwrite")
        writer = writer.partitionBy(table.partition) if table.partition else writer
        if not is_whole:
            writer = writer.option("replaceWhere", replacing)
        self._lease.check()
        writer.save(self.path(table.name))
        self.note_version(table)

    def delta(self, name: str) -> DeltaTable:
        return DeltaTable.forPath(self.spark, self.path(name))

    def vacuum(self, names: Iterable[str], days: int) -> None:
        """Delete the files that no version of the last so many days needs."""

        def vacuum(name: str) -> None:
            assert self._lease, "a vacuum needs the lease"
            self._lease.check()
            self.delta(name).vacuum(24.0 * days)

        map_in_threads(vacuum, names)

    def set_properties(self, properties: dict[str, str]) -> None:
        """Of every table. A commit that another process began before this one then fails."""
        listed = ", ".join(f"'{name}' = '{value}'" for name, value in properties.items())

        def alter(name: str) -> None:
            table = self.path(name).replace("`", "``")
            self.spark.sql(f"ALTER TABLE delta.`{table}` SET TBLPROPERTIES ({listed})")

        map_in_threads(alter, self.ledger.versions)

    def note_version(self, table: Table) -> None:
        if local := self.local(table):
            self.ledger.versions[table.name] = local.version()
            return
        log = self.spark._jvm.org.apache.spark.sql.delta.DeltaLog  # type: ignore[union-attr]
        opened = log.forTable(self.spark._jsparkSession, self.path(table.name))
        self.ledger.versions[table.name] = opened.unsafeVolatileSnapshot().version()


def open_warehouse(settings: Settings) -> Warehouse:
    return Warehouse(session.start(settings), settings)


def _within(table: Table, first: date, last: date) -> Column:
    if table.cadence:
        return F.col("as_of").between(first, last)
    return F.col("month").between(first.replace(day=1), last) & F.col("date").between(first, last)
