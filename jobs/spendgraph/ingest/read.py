"""A file's bytes as batches of cells, whatever its format and compression. No Spark."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc
import pyarrow.parquet as pq

from spendgraph.core.errors import UserError
from spendgraph.ingest import delimited, workbooks
from spendgraph.ingest.layout import HEADER_ROWS, Cells, Layout, MissingColumns, Origin
from spendgraph.ingest.parse_cell import plain
from spendgraph.ingest.sources import NUMERIC, SOURCES, WATCHED

BATCH_ROWS = 200_000
_BATCH_BYTES = 16 * 2**20
_OPENERS: dict[str, Callable[[Any], Any]] = {".bz2": bz2.open, ".xz": lzma.open}
_OPENERS |= dict.fromkeys((".gz", ".gzip"), gzip.open)
_OPENERS |= dict.fromkeys((".zst", ".zstd"), partial(pa.input_stream, compression="zstd"))
_OPENERS[".lz4"] = partial(pa.input_stream, compression="lz4")
_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".orc": "orc", ".xls": "xls", ".xlsx": "xlsx"}
_FORMATS |= {".xlsm": "xlsx", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_UNREADABLE = (".ods", ".xlsb", ".numbers", ".pdf", ".avro", ".xml", ".7z", ".rar", ".tar", ".tgz")


def compression(path: str) -> str | None:
    ending = PurePosixPath(path.lower()).suffix
    return ending if ending in (*_OPENERS, ".zip") else None


def format_of(origin: Origin) -> str:
    """The setting's, else the ending's, else CSV."""
    path = origin.path.lower().removesuffix(compression(origin.path) or "")
    ending = PurePosixPath(path).suffix
    if ending in _UNREADABLE and not origin.source.format:
        raise UserError(f"{origin.file} can't be read. Save it as CSV, Excel, JSON or Parquet.")
    return origin.source.format or _FORMATS.get(ending, "csv")


@contextmanager
def reading(origin: Origin) -> Iterator[None]:
    """Each library has errors of its own, and all of them mean the same to the user."""
    try:
        yield
    except UnicodeError:
        raise origin.undecodable() from None
    except UserError, MemoryError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:120] or type(error).__name__
        kind = format_of(origin) + (compression(origin.path) or "")
        raise UserError(
            f"{origin.file} is damaged, incomplete, or not {kind} ({cause}).\nDeliver it again,"
            f" with the right ending and no password; or set sources.{origin.name}.format."
        ) from None


def _members(origin: Origin, content: bytes) -> Iterator[tuple[Origin, IO[bytes]]]:
    """The file itself, decompressed; or each file in a zip."""
    stream: IO[bytes] = io.BytesIO(content)
    if (ending := compression(origin.path)) != ".zip":
        is_parquet = content.startswith(b"PAR1")  # a.parquet.gzip is compressed only inside
        yield origin, _OPENERS[ending](stream) if ending and not is_parquet else stream
        return
    archive = zipfile.ZipFile(stream)
    for name in sorted(archive.namelist()):
        if not PurePosixPath(name).name.startswith((".", "_")) and (inside := archive.read(name)):
            file = f"{origin.file}, member {name!r},"
            yield from _members(replace(origin, file=file, path=f"{origin.path}/{name}"), inside)


def content_digest(origin: Origin, content: bytes) -> str:
    """SHA-256 of what the file holds, so that compressing it changes nothing."""
    digest = hashlib.sha256()
    with reading(origin):
        for _, stream in _members(origin, content):
            while block := stream.read(_BATCH_BYTES):
                digest.update(block)
    return digest.hexdigest()


def read(origin: Origin, content: bytes) -> Iterator[Cells]:
    with reading(origin):
        parts = (part for member in _members(origin, content) for part in _parts(*member))
        for number, (title, batches) in enumerate(parts):
            yield from (cells._replace(file=origin.file, part=(number, title)) for cells in batches)


def _parts(origin: Origin, stream: IO[bytes]) -> Iterator[tuple[str, Iterator[Cells]]]:
    kind, member = format_of(origin), origin.path.partition(".zip/")[2]
    if kind in ("xlsx", "xls"):
        sheets = workbooks.xlsx_sheets if kind == "xlsx" else workbooks.xls_sheets
        yield from _sheets(origin, sheets(stream.read()))
    else:
        reader = {"csv": _csv, "json": _json, "parquet": _parquet, "orc": _orc}[kind]
        yield member, reader(origin, stream)


def encoding_of(origin: Origin, start: bytes) -> str:
    """A byte order mark's, else the setting's."""
    marked = json.detect_encoding(start)
    return origin.source.encoding if marked == "utf-8" else marked


def _decoded(origin: Origin, stream: IO[bytes]) -> IO[str]:
    """Bytes that don't decode survive as surrogates, and matter only in a column that is used."""
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    return io.TextIOWrapper(buffered, encoding_of(origin, buffered.peek(4)), "surrogateescape")


def lines(origin: Origin, stream: IO[bytes]) -> Iterator[pa.Array]:
    text = _decoded(origin, stream)
    while block := text.read(_BATCH_BYTES) + text.readline(_BATCH_BYTES):
        encoded = block.encode("utf-8", "surrogateescape")
        found = pc.split_pattern(pa.array([encoded]), b"\n").flatten()
        yield found[:-1] if block[-1] == "\n" else pa.concat_arrays([found, delimited.UNENDED])


def _csv(origin: Origin, stream: IO[bytes]) -> Iterator[Cells]:
    chunks = lines(origin, stream)
    for head in islice(chunks, 1):
        layout, _ = delimited.sniff(head, origin)
        yield from delimited.read(chain([head], chunks), origin, layout, layout.header_row)


def _typed_cells(origin: Origin, layout: Layout, rows: list[tuple[int, Any]], span: int) -> Cells:
    """From numbered lists of Python values, or texts that say why a row has none."""

    def text(row: Any, at: int, column: str) -> str | None:
        value = row[at] if isinstance(row, list) and at < len(row) else None
        if isinstance(value, list):
            _refuse_list(origin, column, layout.headers[at])
            return None
        if isinstance(value, float):  # an exponent, which no decimal convention can misread
            value = plain(value)
            if value and SOURCES[origin.name].kind(column) in NUMERIC and "e" not in value.lower():
                value += "e0"
        return None if value is None else str(value)

    columns = {
        column: pa.array([text(row, at, column) for _, row in rows], pa.string())
        for column, at in layout.positions.items()
    }
    faults = pa.array([row if isinstance(row, str) else None for _, row in rows], pa.string())
    return Cells(origin.file, layout, columns, np.array([n for n, _ in rows], int), span, faults)


def _refuse_list(origin: Origin, column: str, header: str) -> None:
    """One that merely has the name of a minor column is passed over."""
    if column in (*SOURCES[origin.name].required, *origin.source.columns, *WATCHED):
        raise origin.error(f"has a list in {header!r}, not one value.", "columns or ignore_columns")


def _sheets(
    origin: Origin, sheets: Iterable[tuple[str, Iterator[list[Any]]]]
) -> Iterator[tuple[str, Iterator[Cells]]]:
    """Every sheet that has the columns. One that lacks just one of them is a mistake."""

    def batches(layout: Layout, rows: Iterator[tuple[int, list[Any]]]) -> Iterator[Cells]:
        yield _typed_cells(origin, layout, [], layout.header_row)
        while batch := list(islice(rows, BATCH_ROWS)):
            filled = [(n, row) for n, row in batch if any(cell is not None for cell in row)]
            yield _typed_cells(origin, layout, filled, batch[-1][0])

    names, refusals, found = origin.source.header, [], False
    for title, rows in sheets:
        head = list(islice(rows, HEADER_ROWS))
        texts = [("", n, [str(cell or "") for cell in row]) for n, row in enumerate(head, 1)]
        sheet = replace(origin, file=f"{origin.file}, sheet {title!r},")
        try:
            layout = sheet.find_layout([("", 0, names)] if names else texts)
        except MissingColumns as refusal:
            if refusal.nearly:
                raise
            refusals.append(refusal)
        else:
            found, body = True, islice(enumerate(chain(head, rows), 1), layout.header_row, None)
            yield title, batches(layout, body)
    if not found:
        raise refusals[0]


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _json_records(origin: Origin, text: IO[str]) -> Iterator[Any]:
    """Of JSON Lines, of an array, or of an object that wraps one array. None is a broken line."""

    def parsed(line: str) -> Any:
        try:
            return json.loads(line) if line.strip() else {}
        except ValueError:
            return None

    head = list(islice(text, HEADER_ROWS))
    start = [line.strip() for line in head if line.strip()][:2]
    is_object = [isinstance(parsed(line), dict) for line in start]
    if not start or (len(start) == 2 and any(is_object) and not start[0].startswith("[")):
        return map(parsed, chain(head, text))
    if not isinstance(whole := json.loads("".join(head) + text.read()), dict):
        return iter(whole)
    fields = dict(_flat(whole))
    arrays = [v for v in fields.values() if isinstance(v, list) and (not v or type(v[0]) is dict)]
    is_wrapper = arrays and sum(map(bool, arrays)) <= 1 and origin.lacking(origin.match([*fields]))
    return iter(max(arrays, key=len) if is_wrapper else [whole])


def _json(origin: Origin, stream: IO[bytes]) -> Iterator[Cells]:
    records = enumerate(_json_records(origin, _decoded(origin, stream)), 1)
    keys: dict[str, None] = {}
    while batch := list(islice(records, BATCH_ROWS)):
        flat = [(n, dict(_flat(r)) if isinstance(r, dict) else None) for n, r in batch if r != {}]
        keys |= {key: None for _, record in flat for key in record or ()}
        parents = {key.rpartition(".")[0] for key in keys}  # null in some records
        headers = [key for key in keys if key not in parents]
        rows = [(n, [r.get(h) for h in headers] if r else "is not a JSON object") for n, r in flat]
        if rows:
            yield _typed_cells(origin, origin.find_layout([("", 0, headers)]), rows, batch[-1][0])


def flattened(rows: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    return rows


def columnar_layout(origin: Origin, schema: pa.Schema) -> tuple[Layout, list[str]]:
    """With the fields to read, whole: a.b needs a."""
    fields = {
        leaf.name: (field.name, leaf.type)
        for field in schema
        for leaf in flattened(pa.schema([field]).empty_table()).schema
    }
    layout = origin.find_layout([("", 0, list(fields))])
    for column, at in list(layout.positions.items()):
        if pa.types.is_nested(fields[layout.headers[at]][1]):
            _refuse_list(origin, column, layout.headers[at])
            del layout.positions[column]
    return layout, sorted({fields[layout.headers[at]][0] for at in layout.positions.values()})


def columnar(origin: Origin, layout: Layout, batches: Iterable[pa.RecordBatch]) -> Iterator[Cells]:
    span = 0
    for batch in batches:
        rows = flattened(pa.Table.from_batches([batch]))
        columns = {c: rows[layout.headers[at]].chunk(0) for c, at in layout.positions.items()}
        yield Cells(origin.file, layout, columns, np.arange(len(rows)) + span + 1, span + len(rows))
        span += len(rows)


def open_parquet(content: bytes) -> tuple[pq.ParquetFile, pa.Schema]:
    """Spark, Hive and Impala write UTC instants as INT96, to which pyarrow gives no zone."""
    file = pq.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us")
    instants = {column.path for column in file.schema if column.physical_type == "INT96"}

    def zoned(field: pa.Field, prefix: str = "") -> pa.Field:
        path = prefix + field.name
        if pa.types.is_struct(field.type):
            return field.with_type(pa.struct([zoned(inner, f"{path}.") for inner in field.type]))
        return field.with_type(pa.timestamp("us", "UTC")) if path in instants else field

    return file, pa.schema(map(zoned, file.schema_arrow))


def _parquet(origin: Origin, stream: IO[bytes]) -> Iterator[Cells]:
    file, schema = open_parquet(stream.read())
    layout, fields = columnar_layout(origin, schema)
    wanted = pa.schema(map(schema.field, fields))
    batches = file.iter_batches(BATCH_ROWS, columns=fields)
    return columnar(origin, layout, (batch.select(fields).cast(wanted) for batch in batches))


def _orc(origin: Origin, stream: IO[bytes]) -> Iterator[Cells]:
    file = pyarrow.orc.ORCFile(pa.BufferReader(stream.read()))
    layout, fields = columnar_layout(origin, file.schema)
    return columnar(origin, layout, (file.read_stripe(n, fields) for n in range(file.nstripes)))
