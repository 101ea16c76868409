"""The visible sheets of an Excel workbook, as rows of values."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

Rows = Iterator[list[Any]]
Merge = tuple[int, int, int]
"""A merged cell's column, first row and last row, each counted from 0."""


def xlsx_sheets(content: bytes) -> Iterator[tuple[str, Rows]]:
    from openpyxl import load_workbook  # slow to import, and seldom needed
    from openpyxl.utils import range_boundaries

    for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some writers understate them
            # openpyxl lists merged cells only when it holds every cell of the book in memory.
            merged = re.findall(rb'mergeCell ref="([\w:]+)"', sheet._get_source().read())
            bounds = (range_boundaries(cells.decode()) for cells in merged)
            rows = ([_shown(c.value, c.number_format or "") for c in row] for row in sheet.rows)
            yield sheet.title, _filled(rows, [(c - 1, a - 1, b - 1) for c, a, _, b in bounds])


def xls_sheets(content: bytes) -> Iterator[tuple[str, Rows]]:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        number_format = book.format_map[book.xf_list[cell.xf_index].format_key]
        return _shown(cell.value, number_format.format_str or "")

    for sheet in book.sheets():
        if sheet.visibility == 0:
            rows = (list(map(value, row)) for row in sheet.get_rows())
            yield sheet.name, _filled(rows, [(c, a, b - 1) for a, b, c, _ in sheet.merged_cells])


def _shown(value: Any, number_format: str) -> Any:
    """A cell's value, but as it is shown where the format adds meaning: 10%, or 00742."""
    if type(value) in (int, float):
        if "%" in number_format:
            return f"{value * 100:.10g}e0%"
        if abs(value) >= 1e15:  # Excel keeps 15 digits
            return float(value)
        if re.fullmatch("00+", number_format) and value == int(value):
            return f"{int(value):0{len(number_format)}}"
    return None if value == "" else value


def _filled(rows: Iterable[list[Any]], merges: list[Merge]) -> Rows:
    """A cell that is merged down several rows gives its value to each."""
    below = defaultdict(list)
    for column, first, last in merges:
        for number in range(first + 1, last + 1):
            below[number].append(column)
    above: list[Any] = []
    for number, row in enumerate(rows):
        for column in below.get(number, ()):
            row += [None] * (column + 1 - len(row))
            row[column] = above[column] if column < len(above) else None
        yield (above := row)
