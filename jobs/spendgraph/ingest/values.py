"""A column of cells as typed values. Cells are text or, from Parquet and tables, already typed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.ingest import spellings
from spendgraph.ingest.sources import CHOICES, NUMERIC, TIMES

_NO_TEXT = pa.array(["", "NULL", "null"])
_NO_VALUE = pa.array(["", "null", "none", "nan", "n/a", "na", "#n/a", "-", "?"])
_INSTANT = pa.timestamp("us", "UTC")


class Reading(NamedTuple):
    given: np.ndarray
    """Whether each cell says anything."""
    value: pa.Array
    """Null where it can't be read."""
    other: pa.Array
    """The same, read with the day first or with a decimal comma."""
    unit: pa.Array | None = None
    text: pa.Array | None = None


def read_column(cells: pa.Array, kind: str, date_format: str | None, timezone: str) -> Reading:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if kind in TIMES and (pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)):
        moments = _instants(cells, timezone)
        return Reading(_is_set(cells), moments, moments)
    is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if kind in NUMERIC and (is_number or pa.types.is_decimal(cells.type)):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Reading(~np.isnan(values), _finite(values), _finite(values))

    text = _text(cells, kind)
    given = _is_set(text)
    if kind in TIMES:
        return Reading(given, *_times(text, date_format, timezone))
    if kind in NUMERIC:
        value, other, unit = _each_distinct(text, partial(spellings.read_number, kind), 3)
        value, other = (
            _finite(v.cast(pa.float64()).to_numpy(zero_copy_only=False)) for v in (value, other)
        )
        return Reading(given, value, other, unit.cast(pa.string()), text)
    if kind not in ("id", "text"):
        read = partial(spellings.read_choice, kind) if kind in CHOICES else spellings.READERS[kind]
        (text,) = _each_distinct(text, lambda cell: (read(cell),), 1)
        text = text.cast({"flag": pa.bool_(), "degrees": pa.float64()}.get(kind, pa.string()))
    return Reading(given, text, text)


def _is_set(values: pa.Array) -> np.ndarray:
    return values.is_valid().to_numpy(zero_copy_only=False)


def _finite(numbers: np.ndarray) -> pa.Array:
    """Up to 1e13, a double holds every cent."""
    return pa.array(numbers, mask=~(np.abs(numbers) < 1e13))


def _text(cells: pa.Array, kind: str) -> pa.Array:
    """Trimmed; null if it is blank, or says that it is."""
    if pa.types.is_floating(cells.type):  # pandas keeps ids and codes with gaps as floats
        return _each_distinct(cells, lambda number: (spellings.plain(number),), 1)[0].cast(
            pa.string()
        )
    text = pc.utf8_trim(cells.cast(pa.string()), " \t\r\n\u00a0\ufeff")
    blank = (
        pc.is_in(text, _NO_TEXT)
        if kind in ("id", "text")
        else pc.is_in(pc.ascii_lower(text), _NO_VALUE)
    )
    return pc.if_else(blank, None, text) if blank.true_count else text


def _each_distinct(cells: pa.Array, read: Callable[..., tuple], width: int) -> list[pa.Array]:
    """A column for each thing that `read` gives. It is called once for each distinct cell."""
    coded = cells.dictionary_encode()
    found = [read(cell) for cell in coded.dictionary.to_pylist()]
    return [pa.array([row[n] for row in found]).take(coded.indices) for n in range(width)]


def _times(text: pa.Array, date_format: str | None, timezone: str) -> list[pa.Array]:
    is_iso = pc.and_(pc.match_substring_regex(text, spellings.ISO_TIME), not date_format)
    read = partial(spellings.read_time, date_format=date_format)
    value, other = (
        pc.if_else(is_iso, text, spelt.cast(pa.string()))
        for spelt in _each_distinct(pc.if_else(is_iso, None, text), read, 2)
    )
    month_first = _from_iso(value, timezone)
    return [month_first, month_first if other.equals(value) else _from_iso(other, timezone)]


def _from_iso(text: pa.Array, timezone: str) -> pa.Array:
    has_zone = pc.match_substring_regex(text, r":\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$")
    zoned, local = (
        pa.array(pd.to_datetime(part.to_pandas(), format="ISO8601", errors="coerce", utc=utc))
        for part, utc in (
            (pc.if_else(has_zone, text, None), True),
            (pc.if_else(has_zone, None, text), False),
        )
    )
    return pc.coalesce(_instants(zoned, timezone), _instants(local, timezone))


def _instants(times: pa.Array, timezone: str) -> pa.Array:
    """A time with no zone is local. In the hour that the clocks repeat, it is the first."""
    if not getattr(times.type, "tz", None):
        local = times.cast(pa.timestamp("us"), safe=False)
        times = pc.assume_timezone(local, timezone, ambiguous="earliest", nonexistent="latest")
    times = times.cast(_INSTANT, safe=False)
    plausible = pc.less(pc.abs(pc.subtract(times.cast(pa.int64()), 3_600 * 10**12)), 3_599 * 10**12)
    return pc.if_else(plausible, times, None)  # 1970 to 2198: outside are placeholders and typos
