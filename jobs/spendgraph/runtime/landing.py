"""Finding a source's files, or its table, and passing its cells through a function."""

import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spendgraph.errors import UserError
from spendgraph.frames import arrow_frame, arrow_schema, fitted
from spendgraph.ingest import cells
from spendgraph.ingest.cells import Cells
from spendgraph.ingest.layout import find_layout
from spendgraph.ingest.sources import SOURCES
from spendgraph.runtime.files import File, qualified
from spendgraph.runtime.ledger import Delivery, SourceState
from spendgraph.runtime.warehouse import Warehouse
from spendgraph.settings import escape_pattern

MAX_FILE_BYTES = 512 * 2**20
MAX_EXCEL_BYTES = 64 * 2**20
DRIVER_BYTES = 16 * 2**20
"""Up to this much is read on the driver, where it takes less time than one Spark job."""


@dataclass
class OnDriver:
    spark: SparkSession
    batches: list[Cells]

    def collect(self, function: Callable[[Cells], Any]) -> list[Any]:
        return list(map(function, self.batches))

    def frame(self, function: Callable[[Cells], pa.Table], columns: str) -> DataFrame:
        return arrow_frame(self.spark, self.collect(function), columns)


@dataclass
class OnExecutors:
    raw: DataFrame
    decode: Callable[[pa.RecordBatch], Iterator[Cells]]

    def collect(self, function: Callable[[Cells], Any]) -> list[Any]:
        pickled = self.frame(
            lambda batch: pa.table({"result": [pickle.dumps(function(batch))]}), "result binary"
        )
        return [pickle.loads(row.result) for row in pickled.collect()]

    def frame(self, function: Callable[[Cells], pa.Table], columns: str) -> DataFrame:
        decode, schema = self.decode, arrow_schema(columns)

        def run(raw: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for part in raw:
                for batch in decode(part):
                    yield from fitted(function(batch), schema).to_batches(100_000)

        return self.raw.mapInArrow(run, columns)


Arrivals = OnDriver | OnExecutors


class Landing:
    """Where one source is delivered."""

    def __init__(self, warehouse: Warehouse, name: str) -> None:
        self.spark, self.files, self.root = warehouse.spark, warehouse.files, warehouse.root
        self.name, self.source = name, warehouse.settings.sources[name]
        self.place = self.source.table or str(self.source.path).replace("\\", "")
        self.is_table = bool(self.source.table) or self.files.exists(f"{self.place}/_delta_log")

    def listing(self, known: SourceState, settings: str) -> dict[str, tuple[File, Delivery]]:
        """The files there now, by location. Only one that looks changed is opened, to hash it."""
        pattern = str(self.source.path)
        found = self.files.find(
            escape_pattern(self.place) if self.files.exists(self.place) else pattern
        )
        if not found and not (known.deliveries and SOURCES[self.name].dated):
            raise UserError(f"sources.{self.name}.path matches no file: {self.place}")
        names = {delivery.name for delivery in known.deliveries.values()}
        listed = {}
        for file in sorted(found, key=lambda file: file.modified_ms):
            location = os.path.relpath(f"/{file.path}", f"/{self.root}")
            old = known.deliveries.get(location)
            name = old.name if old else location if file.name in names else file.name
            names.add(name)
            untouched = old and (old.size, old.modified_ms) == (file.size, file.modified_ms)
            digest = old.digest if old and untouched else self.files.sha256(file.path)
            listed[location] = (
                file,
                Delivery(
                    name=name,
                    size=file.size,
                    modified_ms=file.modified_ms,
                    digest=digest,
                    settings=settings,
                ),
            )
        return listed

    def read_files(self, files: dict[str, File]) -> Arrivals:
        """These files, which are given by name. Each is read whole, by one process."""
        name, source = self.name, self.source
        for file_name, file in files.items():
            limit = MAX_EXCEL_BYTES if cells.is_excel(file_name) else MAX_FILE_BYTES
            if file.size > limit:
                raise UserError(
                    f"{file_name} is over {limit >> 20} MiB. Split it, or load it into a table."
                )
        names = {file.path: file_name for file_name, file in files.items()}

        def read(path: str, content: bytes) -> Iterator[Cells]:
            return cells.read(names[path], path, content, name, source)

        def decode(part: pa.RecordBatch) -> Iterator[Cells]:
            for path, content in zip(part["path"], part["content"], strict=True):
                yield from read(path.as_py(), content.as_py())

        if sum(file.size for file in files.values()) <= DRIVER_BYTES:
            return OnDriver(
                self.spark, [b for path in names for b in read(path, self.files.read(path))]
            )
        contents = self.spark.read.format("binaryFile").load(
            [escape_pattern(path) for path in names]
        )
        return OnExecutors(contents.select("path", "content"), decode)

    def read_table(self, since: date | None) -> Arrivals:
        """The table. Where its dates are typed, Spark can skip those before `since`."""
        try:
            if self.source.table:
                rows = self.spark.read.table(self.source.table)
            else:
                rows = self.spark.read.format("delta").load(qualified(self.place))
        except AnalysisException as error:
            cause = error.getMessage().splitlines()[0]
            raise UserError(f"Can't read sources.{self.name}, {self.place}: {cause}") from None
        label = os.path.basename(self.place)
        layout = find_layout([("", 0, rows.columns)], label, self.name, self.source)
        rows = rows.select(
            [rows[place].alias(column) for column, place in layout.positions.items()]
        )
        for column, kind in rows.dtypes:
            if since and column in ("timestamp", "date") and kind.startswith(("date", "timestamp")):
                rows = rows.where((F.col(column) >= since) | F.col(column).isNull())

        def decode(part: pa.RecordBatch) -> Iterator[Cells]:
            columns = {column: part[column] for column in layout.positions}
            yield Cells(label, layout, columns, pa.nulls(len(part), pa.int64()))

        # The rows are read twice, to count them and to keep them, and must not change between.
        return OnExecutors(rows.cache(), decode)
