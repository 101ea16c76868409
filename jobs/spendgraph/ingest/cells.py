"""A file's bytes as tables of cells: CSV, JSON Lines, Excel or Parquet. No Spark."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spendgraph.errors import UserError
from spendgraph.ingest.layout import Layout, find_layout, undecodable
from spendgraph.ingest.sources import NUMERIC, SOURCES
from spendgraph.ingest.spellings import plain
from spendgraph.settings import Source

_HEADER_ROWS = 50
_BATCH_ROWS = 100_000

Row = Sequence[Any] | str
"""Its cells, or why it has none."""


class Cells(NamedTuple):
    """A batch of rows of one file, under our names for its columns."""

    file: str
    layout: Layout
    columns: dict[str, pa.Array]
    rows: pa.Array
    """Their numbers in the file."""
    faults: pa.Array | None = None


def is_excel(file: str) -> bool:
    return file.lower().endswith((".xlsx", ".xlsm"))


def is_parquet(file: str) -> bool:
    return file.lower().endswith((".parquet", ".pq"))


def _is_json(file: str) -> bool:
    return bool(re.search(r"\.(jsonl?|ndjson)(\.gz)?$", file.lower()))


@contextmanager
def _reading(file: str, name: str, source: Source) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise undecodable(file, name, source) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        raise UserError(f"{file} is damaged or incomplete ({error}). Deliver it again.") from None


def _lines(file: str, content: bytes, source: Source) -> io.TextIOWrapper:
    """Bytes that don't decode survive as surrogates, and matter only in a column that is used."""
    stream: Any = io.BytesIO(content)
    if file.lower().endswith(".gz"):
        stream = gzip.open(stream)  # noqa: SIM115
    encoding = "utf-8-sig" if source.encoding == "utf-8" else source.encoding
    return io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")


def _csv_rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num
        try:
            for cells in reader:
                line = reader.line_num
                yield cells
            return
        except csv.Error:  # every line that the quote swallowed is accounted for
            yield from ["has a stray quote"] * (reader.line_num - line)


def _json_objects(lines: Iterator[str]) -> Iterator[dict[str, Any] | None]:
    for line in lines:
        try:
            value = json.loads(line) if line.strip() else {}
        except ValueError:
            value = None
        yield value if isinstance(value, dict) else None


def _sheets(content: bytes) -> dict[str, Iterator[Row]]:
    from openpyxl import load_workbook  # slow to import, and seldom needed

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some writers understate them
        return ([_shown(cell) for cell in row] for row in sheet.iter_rows())

    book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return {sheet.title: rows(sheet) for sheet in book.worksheets}


def _shown(cell: Any) -> Any:
    """A cell's value, but as it is shown where the format adds meaning: 10%, or 00742."""
    if cell.data_type == "n" and cell.value is not None:
        if "%" in cell.number_format:
            return f"{cell.value * 100:.10g}e0%"
        if re.fullmatch("00+", cell.number_format) and isinstance(cell.value, int):
            return f"{cell.value:0{len(cell.number_format)}}"
    return cell.value


def _text(value: Any, numeric: bool) -> str | None:
    """A float gets an exponent, which no decimal convention can misread."""
    if isinstance(value, float):
        text = plain(value)
        return f"{text}e0" if numeric and text and "." in text and "e" not in text else text
    return None if value is None else str(value)


def _sniff(file: str, content: bytes, name: str, source: Source) -> Layout:
    if _is_json(file):
        records = _json_objects(_lines(file, content, source))
        if not (keys := {key: None for record in records for key in record or {}}):
            raise UserError(f"{file} is not JSON Lines: it needs one object on each line.")
        return find_layout([("", 0, list(keys))], file, name, source)
    if is_excel(file):
        parts = _sheets(content)
    else:
        head = list(islice(_lines(file, content, source), 4 * _HEADER_ROWS))
        parts = {delimiter: _csv_rows(iter(head), delimiter) for delimiter in ",;\t|"}
    candidates = [
        (part, number, [_text(cell, False) or "" for cell in cells])
        for part, rows in parts.items()
        for number, cells in enumerate(islice(rows, _HEADER_ROWS), 1)
        if not isinstance(cells, str)
    ]
    return find_layout(candidates, file, name, source)


def _rows(file: str, content: bytes, layout: Layout, source: Source) -> Iterator[Row]:
    if is_excel(file):
        return _sheets(content)[layout.part]
    if _is_json(file):
        return (
            "is not a JSON object" if record is None else [record.get(h) for h in layout.headers]
            for record in _json_objects(_lines(file, content, source))
        )
    return _csv_rows(_lines(file, content, source), layout.part)


def _records(rows: Iterator[Row], layout: Layout, typed: bool) -> Iterator[list[Any]]:
    """Each row below the header that isn't empty: its cells, then its number and its fault."""
    headers = list(layout.headers)
    width = len(headers)
    for number, row in enumerate(islice(rows, layout.header_row, None), layout.header_row + 1):
        if isinstance(row, str):
            yield [*[None] * width, number, row]
        elif any(cell is not None for cell in row) if typed else "".join(row).strip():
            if len(row) == width:
                if row != headers:  # files that were joined repeat their header
                    yield [*row, number, None]
            else:
                spills = not typed and any(row[width:])
                fault = "has more fields than the header" if spills else None
                yield [*row[:width], *[None] * (width - len(row)), number, fault]


def read(file: str, path: str, content: bytes, name: str, source: Source) -> Iterator[Cells]:
    """A file, a batch at a time. Its name says what format it has."""
    if file.lower().endswith((".xls", ".ods", ".zip", ".pdf")):
        raise UserError(f"{file} can't be read. Save it as CSV, .xlsx, JSON Lines or Parquet.")
    with _reading(file, name, source):
        if is_parquet(file):
            yield from _read_parquet(file, path, content, name, source)
            return
        layout, typed = _sniff(file, content, name, source), is_excel(file) or _is_json(file)
        records = _records(_rows(file, content, layout, source), layout, typed)
        while batch := list(islice(records, _BATCH_ROWS)):
            *cells, rows, faults = zip(*batch, strict=True)
            columns = {}
            for column, place in layout.positions.items():
                numeric = SOURCES[name].kind(column) in NUMERIC
                texts = [_text(cell, numeric) for cell in cells[place]] if typed else cells[place]
                columns[column] = pa.array(texts, pa.string())
            yield Cells(file, layout, columns, pa.array(rows), pa.array(faults, pa.string()))


def _read_parquet(
    file: str, path: str, content: bytes, name: str, source: Source
) -> Iterator[Cells]:
    parquet = pq.ParquetFile(pa.BufferReader(content))
    stored = parquet.schema_arrow.names
    folders = {key: unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", path)}
    headers = list(dict.fromkeys([*stored, *folders]))  # folders like day=2024-01-31 are columns
    layout = find_layout([("", 0, headers)], file, name, source)
    used = {column: headers[place] for column, place in layout.positions.items()}
    first = 1
    for batch in parquet.iter_batches(
        5 * _BATCH_ROWS, columns=[h for h in stored if h in used.values()]
    ):
        columns = {
            c: batch[h] if h in stored else pa.repeat(folders[h], len(batch))
            for c, h in used.items()
        }
        yield Cells(file, layout, columns, pa.array(np.arange(first, first := first + len(batch))))
