"""Where a file's header is, and which of its columns are which."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from spendgraph.core.errors import UserError
from spendgraph.ingest.parse_cell import is_unit
from spendgraph.ingest.sources import SOURCES, STAND_INS
from spendgraph.settings import Source

EXTRA = "extra_"
UNKNOWN = "unknown_"
"""Before the name of a campaign's column that is not ours, but may hold money."""
HEADER_ROWS = 50
TRAILER = "is a trailer"
_DIRECTIONS = r"(d[rb]cr|crd[rb]|dc|debit(or)?credit|credit(or)?debit|cdtdbt)(ind(icator)?|flag)?"


class MissingColumns(UserError):
    def __init__(self, message: str, nearly: bool = False) -> None:
        super().__init__(message)
        self.nearly = nearly


@dataclass(frozen=True)
class Layout:
    headers: tuple[str, ...]
    positions: dict[str, int]
    """Each of our columns that the file has, by its place among the headers."""
    constants: dict[str, str]
    """Those that come from folders such as day=2024-01-31."""
    header_row: int = 0
    delimiter: str = ""

    @property
    def unused(self) -> list[str]:
        used = [at for column, at in self.positions.items() if not column.startswith(UNKNOWN)]
        return [" ".join(h.split()) for at, h in enumerate(self.headers) if h and at not in used]


class Cells(NamedTuple):
    """A batch of rows of one file, under our names for its columns."""

    file: str
    layout: Layout
    columns: dict[str, pa.Array]
    rows: np.ndarray
    """Their numbers within their part of the file."""
    span: int
    """The number of the last row that the batch covers, even if that was empty."""
    faults: pa.Array | None = None
    """Why a row has no cells."""
    part: tuple[int, str] = (0, "")
    """Its place in the file and any name: of a sheet, a member of a zip, or a range of bytes."""


def folders(path: str) -> dict[str, str]:
    return {key: unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", path)}


def snake(header: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", header).casefold()))


@lru_cache(10_000)
def header_key(header: str) -> str:
    return snake(header).replace("_", "")


def _without_unit(header: str) -> str:
    """`Min Amount (GBP)` is min_amount, but `Amount (cents)` is not amount."""
    match = re.fullmatch(r"(?s)(.+)[(\[] *(\S+) *[)\]]\s*", header)
    return match[1] if match and (match[2] == "%" or is_unit(match[2])) else header


@dataclass(frozen=True)
class Origin:
    """A file, and how its source is read."""

    file: str
    """The name of the delivery."""
    path: str
    name: str
    source: Source

    def error(self, problem: str, setting: str) -> UserError:
        return UserError(f"{self.file} {problem}\nSet sources.{self.name}.{setting}.")

    def undecodable(self) -> UserError:
        examples = 'encoding, such as "cp1252" or "latin-1"; or format, if it is not text'
        return self.error(f"is not {self.source.encoding} text.", examples)

    def match(self, headers: Sequence[str]) -> dict[str, list[int]]:
        """The places of the headers that mean each of our columns."""
        named, ignored = self.source.columns, set(map(header_key, self.source.ignore_columns))
        headers = ["" if header_key(header) in ignored else header for header in headers]
        forms = [list(map(header_key, form)) for form in (headers, map(_without_unit, headers))]
        found: dict[str, list[int]] = {}
        for column in SOURCES[self.name].kinds:
            given = named.get(column, column)
            for keys in forms:
                for spelling in [given] if isinstance(given, str) else given:
                    if places := [at for at, key in enumerate(keys) if key == header_key(spelling)]:
                        found.setdefault(column, places)
        mapped = {at for column in named for at in found.get(column, [])}
        found = {c: at for c, at in found.items() if c in named or at[0] not in mapped}
        for column, parts in STAND_INS.items():
            stand_in = {*parts} <= {*found} and (column not in found or {*parts} <= {*named})
            found = {c: at for c, at in found.items() if c not in ([column] if stand_in else parts)}
        return found

    def lacking(self, found: dict[str, list[int]]) -> list[str]:
        there = {*found, *(column for column, parts in STAND_INS.items() if parts[0] in found)}
        return [c for c in SOURCES[self.name].required | self.source.columns if c not in there]

    def find_layout(self, candidates: Iterable[tuple[str, int, Sequence[str]]]) -> Layout:
        """Choose, among (delimiter, row number, cells), the first whole header, or the nearest."""

        def merit(candidate: tuple[str, int, Sequence[str]]) -> tuple[float, bool, int, int]:
            _, row, cells = candidate
            found = self.match([*cells, *folders(self.path)])
            own = sum(at[0] < len(cells) for at in found.values())
            is_whole = own > 1 and not self.lacking(found)
            return np.inf if is_whole else own, len(cells) > 1, -row, len(cells)

        contract, source = SOURCES[self.name], self.source
        delimiter, row, headers = max(candidates, key=merit, default=("", 0, ()))
        own = set(map(header_key, headers))
        outer = {k: v for k, v in folders(self.path).items() if header_key(k) not in own}
        found = self.match(names := [*headers, *outer])
        if missing := self.lacking(found):
            raise self._missing(missing, names, nearly=len(missing) == 1 and len(found) >= 3)
        for at, *again in found.values():
            if again:
                raise UserError(f"{self.file} has two columns called {names[at]!r}. Rename one.")
        positions = {c: at for c, (at,) in found.items() if at < len(headers)}
        constants = {c: outer[names[at]] for c, (at,) in found.items() if c not in positions}
        ignored = set(map(header_key, source.ignore_columns))
        for at, header in enumerate(headers):
            if at not in positions.values() and header_key(header) not in ignored:
                if contract.extras and re.fullmatch(contract.extras, snake(header)):
                    positions.setdefault(EXTRA + snake(header), at)
                else:
                    self._may_ignore(header, found)
                    if self.name == "campaigns" and snake(header):
                        positions[UNKNOWN + header] = at
        return Layout(tuple(headers), positions, constants, row, delimiter)

    def _may_ignore(self, header: str, found: Iterable[str]) -> None:
        """Ignoring a misspelt cap would cost the merchant money, and DR/CR would hide refunds."""
        unused = [column for column in SOURCES[self.name].optional if column not in found]
        near = get_close_matches(snake(header), unused, 1, 0.85) if self.name == "campaigns" else []
        if {"direction", "debit"} <= set(unused) and re.fullmatch(_DIRECTIONS, header_key(header)):
            near = ["direction"]
        if near:
            problem = f"has a column {header!r}. If it means {near[0]}, call it that."
            raise self.error(problem, "columns to map it, or ignore_columns")

    def _missing(self, columns: list[str], headers: Sequence[str], nearly: bool) -> UserError:
        if re.search("[\0\udc80-\udcff]", "".join(headers)):
            return self.undecodable()
        mapped = self.source.columns
        wanted = ", ".join(f"{c} ({mapped[c]!r})" if c in mapped else c for c in columns)
        # A file with no header shows a row of data here, which may hold a card number.
        seen = re.sub(r"\d[\d -]{6,}", "#", ", ".join(" ".join(h.split()) for h in headers if h))
        return MissingColumns(
            f"{self.file} has no column for {wanted}. Its columns are: {seen[:400] or 'none'}."
            f'\nName yours in sources.{self.name}.columns, like {{ {columns[0]} = "Your Header" }};'
            f" if it has no header, list them in sources.{self.name}.header.",
            nearly,
        )
