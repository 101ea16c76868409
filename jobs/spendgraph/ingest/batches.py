"""Where files and tables are parsed: on the driver if they are small, else on the executors."""

import io
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial, reduce
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from spendgraph.core.errors import UserError
from spendgraph.core.frames import Rows, arrow_schema, arrow_table, as_arrow, fitted
from spendgraph.ingest import delimited, read
from spendgraph.ingest.layout import Cells, Layout, Origin
from spendgraph.ingest.summary import Summary
from spendgraph.runtime.files import File, qualified
from spendgraph.runtime.warehouse import Warehouse

DRIVER_BYTES = 16 * 2**20
"""Up to this much is read on the driver, where it takes less time than one Spark job."""
SPLIT_BYTES = 64 * 2**20
"""A larger file is split among tasks, if its format allows."""
MAX_WHOLE_BYTES = 512 * 2**20
MAX_EXCEL_BYTES = 64 * 2**20
_PARCELS = "piece long, file string, part long, summary binary, rows binary"

Parse = Callable[[Cells], tuple[Summary, pa.Table]]
Decode = Callable[[Iterator[pa.RecordBatch]], Iterator[Cells]]


@dataclass
class Parsed:
    """Rows that have been parsed once, and are kept as Arrow until they are committed."""

    summaries: list[Summary]
    local: list[pa.Table]
    parcels: DataFrame | None = None

    def rows(self, finish: Callable[[str, int, pa.Table], pa.Table], columns: str) -> Rows:
        """`finish` is given each batch, after its file and the place of its part."""
        if self.parcels is None:
            batches = zip(self.summaries, self.local, strict=True)
            finished = [finish(summary.file, summary.part[0], rows) for summary, rows in batches]
            return arrow_table(finished, columns)
        schema = arrow_schema(columns)

        def unpack(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for file, part, content in zip(*batch.columns, strict=True):
                    rows = pa.ipc.open_stream(content.as_buffer()).read_all()
                    yield from fitted(finish(file.as_py(), part.as_py(), rows), schema).to_batches()

        return self.parcels.select("file", "part", "rows").mapInArrow(unpack, columns)


@dataclass
class Batches:
    """The cells of some files, or of a table."""

    local: list[Cells] = field(default_factory=list)
    remote: list[tuple[DataFrame, Decode]] = field(default_factory=list)
    uneven: bool = False
    """One task must parse a large file alone, and its rows are then shared out."""
    head: list[Cells] = field(default_factory=list)
    """The first rows of one large CSV file, from which to guess how it writes dates and amounts."""

    def parse(self, parse: Parse) -> Parsed:
        if not self.remote:
            parsed = list(map(parse, self.local))
            return Parsed([s for s, _ in parsed], [rows for _, rows in parsed])
        frames = (
            raw.mapInArrow(partial(_pack, decode, parse), _PARCELS) for raw, decode in self.remote
        )
        parcels = reduce(DataFrame.union, frames)
        if self.uneven:
            parcels = parcels.repartition("piece")
        parcels = parcels.persist(StorageLevel.DISK_ONLY)
        summaries = [pickle.loads(row.summary) for row in parcels.select("summary").collect()]
        summaries.sort(key=lambda summary: (summary.file, summary.part, summary.span))
        return Parsed(summaries, [], parcels)


def _pack(decode: Decode, parse: Parse, raw: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for cells in decode(raw):
        summary, rows = parse(cells)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(
            sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
        ) as out:
            out.write(rows)
        piece = hash((cells.file, cells.part[0], cells.span // 500_000))
        parcel = (
            piece,
            cells.file,
            cells.part[0],
            pickle.dumps(summary),
            sink.getvalue().to_pybytes(),
        )
        yield pa.record_batch(
            [[value] for value in parcel], ["piece", "file", "part", "summary", "rows"]
        )


def _reader(warehouse: Warehouse) -> DataFrameReader:
    """Names are taken as they are. Hadoop's local checksums would refuse one with a colon."""
    raw = {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "__globPaths__": "false"}
    return warehouse.spark.read.options(**raw, **{"fs.file.impl.disable.cache": "true"})


def _size(file: File) -> int:
    """Roughly, once it is decompressed."""
    return file.size * (5 if read.compression(file.path) else 1)


def _split(warehouse: Warehouse, origin: Origin, file: File) -> tuple[DataFrame, Decode] | None:
    """How Spark reads a large file in ranges. Only its first lines, or its footer, are read now."""
    kind, ending = read.format_of(origin), read.compression(file.path)
    if _size(file) <= SPLIT_BYTES or kind not in ("csv", "parquet", "orc"):
        return None
    start = F.col("_metadata.file_block_start").alias("_start")
    if kind == "csv" and ending in (None, ".gz", ".bz2"):
        with read.reading(origin):
            head = warehouse.files.head(file.path, 2**20)
            layout, spans_lines = delimited.sniff(
                next(read.lines(origin, io.BytesIO(head))), origin
            )
        if "\n".encode(encoding := read.encoding_of(origin, head).removesuffix("-sig")) != b"\n":
            return None
        rows = _reader(warehouse).text(file.path).select(F.col("value").cast("binary"), start)
        if spans_lines:  # a range could begin inside a cell
            rows = rows.coalesce(1).withColumn("_start", F.lit(0))
        return rows, partial(_by_range, partial(_decode_lines, origin, layout, encoding))
    if ending:
        return None
    with read.reading(origin):
        if kind == "parquet":
            footer = int.from_bytes(warehouse.files.tail(file, 8)[:4], "little") + 8
            _, schema = read.open_parquet(b"PAR1" + warehouse.files.tail(file, footer))
        else:
            schema = as_arrow(_reader(warehouse).orc(file.path).schema)
    layout, fields = read.columnar_layout(origin, schema)
    schema = pa.schema(map(schema.field, fields))
    warehouse.spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    stored = pa.schema(map(_as_spark_reads, schema))
    reader = (
        _reader(warehouse).format(kind).schema(from_arrow_schema(stored, prefer_timestamp_ntz=True))
    )
    rows = reader.load(file.path).select("*", start)
    if kind == "orc":  # it holds times as on a clock, which Spark reads in Java's own zone
        zone = warehouse.spark._jvm.java.util.TimeZone.getDefault().getID()  # type: ignore[union-attr]
        for at, name in enumerate(fields):
            if pa.types.is_timestamp(schema[at].type):
                rows = rows.withColumn(name, F.from_utc_timestamp(rows[at], zone))
                schema = schema.set(at, pa.field(name, pa.timestamp("us")))
    return rows, partial(_by_range, partial(_decode_columns, origin, layout, schema))


def _as_spark_reads(column: pa.Field) -> pa.Field:
    if pa.types.is_struct(column.type):
        return column.with_type(pa.struct(map(_as_spark_reads, column.type)))
    return column.with_type(pa.int64()) if getattr(column.type, "unit", "") == "ns" else column


def _by_range(decode: Callable, batches: Iterator[pa.RecordBatch]) -> Iterator[Cells]:
    def pieces() -> Iterator[tuple[int, pa.RecordBatch]]:
        for batch in batches:
            starts = batch["_start"].to_numpy()
            edges = [0, *np.flatnonzero(np.diff(starts)) + 1, len(starts)]
            for first, end in pairwise(edges):
                yield int(starts[first]), batch.drop_columns("_start")[first:end]

    for start, group in groupby(pieces(), lambda piece: piece[0]):
        for cells in decode(start, (batch for _, batch in group)):
            yield cells._replace(part=(start, ""))


def _decode_lines(
    origin: Origin, layout: Layout, encoding: str, start: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[Cells]:
    def in_utf8(lines: pa.Array) -> pa.Array:
        if encoding == "utf-8":
            return lines
        return pa.concat_arrays(list(read.lines(origin, io.BytesIO(delimited.joined(lines)))))

    chunks = (in_utf8(batch[0].cast(pa.binary())) for batch in batches)
    return delimited.read(chunks, origin, layout, 0 if start else layout.header_row)


def _decode_columns(
    origin: Origin, layout: Layout, schema: pa.Schema, start: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[Cells]:
    return read.columnar(origin, layout, (batch.cast(schema) for batch in batches))


def check_size(warehouse: Warehouse, origin: Origin, file: File) -> None:
    """Refuse a file that is too large to read whole and can't be split, before it is hashed."""
    limit = MAX_EXCEL_BYTES if read.format_of(origin) in ("xlsx", "xls") else MAX_WHOLE_BYTES
    if file.size > limit and not _split(warehouse, origin, file):
        raise UserError(
            f"{origin.file} is over {limit >> 20} MiB, the limit for its format."
            "\nSplit it, or deliver it as Parquet, ORC, or CSV in UTF-8."
        )


def digests(warehouse: Warehouse, origin: Origin, file: File) -> tuple[str, ...]:
    """SHA-256 of its content and, if it is compressed, of its bytes."""
    files, ending = warehouse.files, read.compression(file.path)
    if not ending:
        return (files.sha256(file.path),)
    with read.reading(origin):
        if ending in (".gz", ".bz2") and _size(file) > SPLIT_BYTES:
            return files.sha256(file.path, decompressed=True), files.sha256(file.path)
        return read.content_digest(origin, files.read(file.path)), files.sha256(file.path)


def of_files(warehouse: Warehouse, files: list[tuple[Origin, File]]) -> Batches:
    if sum(_size(file) for _, file in files) <= min(DRIVER_BYTES, SPLIT_BYTES):
        batches = (read.read(origin, warehouse.files.read(file.path)) for origin, file in files)
        return Batches([cells for each in batches for cells in each])
    found, whole = Batches(), {}
    for origin, file in files:
        if split := _split(warehouse, origin, file):
            found.remote.append(split)
        else:
            whole[file.path] = origin

    def decode(batches: Iterator[pa.RecordBatch]) -> Iterator[Cells]:
        for batch in batches:
            for path, content in zip(*batch.columns, strict=True):
                yield from read.read(whole[path.as_py()], content.as_py())

    found.uneven = any(
        _size(file) > 4 * SPLIT_BYTES
        for _, file in files
        if file.path in whole or read.compression(file.path)
    )
    origin, file = max(files, key=lambda pair: pair[1].size)
    if read.format_of(origin) == "csv" and not read.compression(file.path):
        with suppress(UserError):  # it may end in the middle of a character
            head = warehouse.files.head(file.path, 2**18).rpartition(b"\n")[0]
            found.head = list(read.read(origin, head))
    if whole:
        contents = _reader(warehouse).format("binaryFile").load(list(whole))
        found.remote.append((contents.select("path", "content"), decode))
    return found


def of_table(warehouse: Warehouse, name: str, place: str, since: date | None) -> Batches:
    """Where its dates are typed, Spark can skip those before `since`."""
    source, reader = warehouse.settings.sources[name], warehouse.spark.read
    try:
        rows = (
            reader.table(place) if source.table else reader.format("delta").load(qualified(place))
        )
    except AnalysisException as error:
        cause = error.getMessage().splitlines()[0]
        raise UserError(f"Can't read sources.{name}, {place}: {cause}") from None
    origin = Origin(os.path.basename(place), "", name, source)
    layout, fields = read.columnar_layout(origin, as_arrow(rows.schema))
    dated = [layout.headers[at] for c, at in layout.positions.items() if c in ("timestamp", "date")]
    for at, (column, kind) in enumerate(rows.dtypes):
        if since and column in dated and kind.startswith(("date", "timestamp")):
            # A day early, since the source's zone may not be the warehouse's.
            rows = rows.where((rows[at] >= F.date_sub(F.lit(since), 1)) | rows[at].isNull())
    rows = rows.select([rows[rows.columns.index(column)] for column in fields])
    return Batches(remote=[(rows, partial(read.columnar, origin, layout))])


def by_merchant(rows: pa.Table) -> pa.Table:
    """With each merchant's rows together, jobs read twice as fast."""
    merchants: Any = rows["merchant_id"].combine_chunks().dictionary_encode()
    return rows.take(pc.sort_indices(merchants.indices))
