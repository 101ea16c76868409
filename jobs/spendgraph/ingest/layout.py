"""Where a file's header is, and which of its columns are which."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from spendgraph.errors import UserError
from spendgraph.ingest.sources import SOURCES
from spendgraph.settings import Source

EXTRA = "extra_"


@dataclass(frozen=True)
class Layout:
    headers: tuple[str, ...]
    positions: dict[str, int]
    """Each of our columns, by its place among the headers."""
    header_row: int = 0
    part: str = ""
    """The delimiter, or the sheet."""


def _snake(header: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", header).casefold()))


def _key(header: str) -> str:
    return _snake(header).replace("_", "")


def _spellings(column: str, source: Source) -> list[str]:
    given = source.columns.get(column, column)
    return [given] if isinstance(given, str) else given


def _match(headers: Sequence[str], name: str, source: Source) -> dict[str, list[int]]:
    keys = [_key(header) for header in headers]
    found = {}
    for column in SOURCES[name].kinds:
        for spelling in _spellings(column, source):
            if places := [place for place, key in enumerate(keys) if key == _key(spelling)]:
                found[column] = places
                break
    mapped = {place for column in source.columns for place in found.get(column, [])}
    return {c: p for c, p in found.items() if c in source.columns or p[0] not in mapped}


def find_layout(
    candidates: Iterable[tuple[str, int, Sequence[str]]], file: str, name: str, source: Source
) -> Layout:
    """Choose, among (part, row number, cells), the header: the row with most of our columns."""
    contract = SOURCES[name]
    part, row, headers = max(
        candidates,
        key=lambda c: (len(_match(c[2], name, source)), -c[1] if len(c[2]) > 1 else -99, len(c[2])),
        default=("", 0, ()),
    )
    found = _match(headers, name, source)
    missing = [c for c in contract.required | source.columns if c not in found]
    if missing:
        raise UserError(_missing(missing, headers, file, name, source))
    for places in found.values():
        if len(places) > 1:
            raise UserError(f"{file} has two columns called {headers[places[0]]!r}. Rename one.")
    positions = {column: places[0] for column, places in found.items()}
    unused = [column for column in contract.optional if column not in found]
    for place, header in enumerate(headers):
        if place in positions.values():
            continue
        if contract.extras and re.fullmatch(contract.extras, _snake(header)):
            positions.setdefault(EXTRA + _snake(header), place)
        elif name == "campaigns" and (near := get_close_matches(_snake(header), unused, 1, 0.85)):
            # Ignoring a misspelt cap would cost the merchant money.
            raise UserError(f"{file} has a column {header!r}. If it means {near[0]}, call it that.")
    return Layout(tuple(headers), positions, row, part)


def undecodable(file: str, name: str, source: Source) -> UserError:
    return UserError(
        f"{file} is not {source.encoding} text."
        f'\nSet sources.{name}.encoding, such as "cp1252", "latin-1" or "utf-16".'
    )


def _missing(
    columns: list[str], headers: Sequence[str], file: str, name: str, source: Source
) -> str:
    if re.search("[\0\udc80-\udcff]", "".join(headers)):
        return str(undecodable(file, name, source))
    wanted = [f"{c} ({source.columns[c]!r})" if c in source.columns else c for c in columns]
    # A file with no header shows a row of data here, which may hold a card number.
    seen = re.sub(r"\d[\d -]{6,}", "#", ", ".join(" ".join(h.split()) for h in headers if h))
    return (
        f"{file} has no column for {', '.join(wanted)}. Its columns are: {seen[:400] or 'none'}."
        f'\nName yours in sources.{name}.columns, like {{ {columns[0]} = "Your Header" }}.'
    )
