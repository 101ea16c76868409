"""Lines of CSV as cells.

A line that is a whole row by itself is always a row, and pyarrow reads it. So no stray quote can
swallow it, and a file can be split between any two such lines. Python's csv reads the few others.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from spendgraph.ingest.layout import HEADER_ROWS, TRAILER, Cells, Layout, Origin
from spendgraph.ingest.sources import SOURCES

_MOST_LINES = 200
"""That one quoted cell may run over."""
UNENDED = pa.array([b"\x1a"])
"""An empty line that follows a file's last, if that has no line end and so may be cut short."""


def _texts(lines: pa.Array) -> list[str]:
    return [line.decode("utf-8", "surrogateescape") + "\n" for line in lines.to_pylist()]


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, int, list[str] | None]]:
    """Each row's first line, its count of lines, and its cells: None where a quote is stray."""
    at = 0
    while at < len(lines):
        cells, taken = None, 1
        for escape in (None, "\\"):
            ahead = (lines[n] for n in range(at, min(at + _MOST_LINES, len(lines))))
            reader = csv.reader(
                ahead, delimiter=delimiter, escapechar=escape, skipinitialspace=True, strict=True
            )
            with suppress(csv.Error):
                cells, taken = next(reader), reader.line_num
                break
        yield at, taken, cells
        at += taken


def sniff(head: pa.Array, origin: Origin) -> tuple[Layout, bool]:
    """The layout of a file that begins with these lines, and whether rows there span lines."""
    lines = _texts(head[:2000])
    if lines[0].startswith("\0"):
        raise origin.undecodable()
    rows = {delimiter: list(_rows(lines, delimiter)) for delimiter in ",;\t|\x01"}
    if names := origin.source.header:
        fitting = {d: sum(len(row[2] or ()) >= len(names) for row in rows[d]) for d in rows}
        layout = origin.find_layout([(max(fitting, key=fitting.__getitem__), 0, names)])
    else:
        layout = origin.find_layout(
            (delimiter, at + taken, cells)
            for delimiter in rows
            for at, taken, cells in rows[delimiter][:HEADER_ROWS]
            if cells
        )
    body = [(n, cells) for at, n, cells in rows[layout.delimiter] if at >= layout.header_row]
    width = len(layout.headers)
    filled = [cells for _, cells in body if cells and len(cells) >= width]
    # Some exports end each row with a delimiter, but not the header.
    for usual, count in Counter(map(len, filled)).most_common(1):
        if usual > width and count > 0.9 * len(filled) and not any(any(c[width:]) for c in filled):
            layout = replace(layout, headers=layout.headers + ("",) * (usual - width))
    return layout, any(taken > 1 for taken, _ in body)


def read(chunks: Iterable[pa.Array], origin: Origin, layout: Layout, skip: int) -> Iterator[Cells]:
    """Arrays of lines in UTF-8, of which the first `skip` are titles and the header."""
    waiting, before = pa.array([], pa.binary()), skip
    for chunk in chain(chunks, [None]):
        if chunk is not None:
            waiting, skip = pa.concat_arrays([waiting, chunk[skip:]]), max(skip - len(chunk), 0)
        if len(waiting):
            cells = _read_lines(waiting, origin, layout, more=chunk is not None)
            yield cells._replace(rows=cells.rows + before, span=cells.span + before)
            waiting, before = waiting[cells.span :], before + cells.span


def _read_lines(lines: pa.Array, origin: Origin, layout: Layout, more: bool) -> Cells:
    """With `more` to come, it stops before a quoted cell that is still open."""
    mark, width, least = layout.delimiter, len(layout.headers), len(SOURCES[origin.name].required)
    cell = rf'(?:[^"{mark}]*|"(?:[^"]|"")*")'
    no_row = rf'^(?:[\s\0\x1a{mark}]|"")*$'
    if origin.name == "transactions":  # a record such as TRAILER,... or T,count,sum
        no_row += rf'|^"?((?i:hdr|trl|trailer|footer)"?[{mark}]|[HT]"?([{mark}][^{mark}]*){{1,2}}$)'
    is_whole, is_no_row = (
        pc.match_substring_regex(lines, pattern).to_numpy(zero_copy_only=False)
        for pattern in (f"^{re.escape(mark).join([cell] * width)}$", no_row)
    )
    is_whole &= ~is_no_row
    places = sorted(set(layout.positions.values()))
    whole, odd = np.flatnonzero(is_whole), np.flatnonzero(~is_whole)
    columns = _read_whole(lines.filter(is_whole) if len(odd) else lines, layout, places)

    found: list[tuple[int, str | None, list[str]]] = []
    span, unended = len(lines), len(lines) - 2 if lines[-1:].equals(UNENDED) else None
    for run in np.split(odd, np.flatnonzero(np.diff(odd) > 1) + 1) if len(odd) else []:
        texts = _texts(lines[run[0] : run[-1] + 1])
        for at, taken, cells in _rows(texts, mark):
            number = run[at]
            if cells is None and more and run[-1] == span - 1 and span - number < _MOST_LINES:
                span = number
                break
            # Two stray quotes on neighbouring rows look like one quoted cell.
            if cells is None or sum(t.count(mark) >= width - 1 for t in texts[at : at + taken]) > 1:
                found += [(number + n, "has a stray quote", []) for n in range(taken)]
            elif is_no_row[number]:
                found += [(number, TRAILER, [])] if cells and cells[0].isalpha() else []
            elif len(cells) > width:
                found.append((number, "has more fields than the header", []))
            else:
                is_cut = number == unended and is_whole[number - 1] and least <= len(cells) < width
                found.append((number, "is cut short" if is_cut else None, cells))

    numbers, faults = whole, None
    if found:
        numbers = np.concatenate([whole, [number for number, _, _ in found]])
        faults = pa.array([None] * len(whole) + [fault for _, fault, _ in found], pa.string())
        for at in places:
            theirs = [c[at].encode(errors="surrogateescape") if c[at:] else None for *_, c in found]
            columns[at] = pa.concat_arrays([columns[at], pa.array(theirs, pa.binary())])
    try:
        named = {name: columns[at].cast(pa.string()) for name, at in layout.positions.items()}
    except pa.ArrowInvalid:
        raise origin.undecodable() from None
    return Cells(origin.file, layout, named, numbers + 1, int(span), faults)


def joined(lines: pa.Array) -> pa.Buffer:
    together = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), b"\n")
    return pc.binary_join_element_wise(together, b"", b"\n")[0].as_buffer()


def _read_whole(lines: pa.Array, layout: Layout, places: list[int]) -> dict[int, pa.Array]:
    if not len(lines):
        return dict.fromkeys(places, lines)
    names = list(map(str, range(len(layout.headers))))
    text = joined(lines)
    whole = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1)
    dialect = arrow_csv.ParseOptions(delimiter=layout.delimiter)
    wanted = {names[at]: pa.binary() for at in places}
    types = arrow_csv.ConvertOptions(column_types=wanted, include_columns=list(wanted))
    table = arrow_csv.read_csv(text, whole, dialect, types)
    return {at: table[names[at]].combine_chunks() for at in places}
