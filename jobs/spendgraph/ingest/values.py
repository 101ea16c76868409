"""A column of cells as typed values. Cells are text or, from Parquet and tables, already typed.

Plain cells are read a column at a time. Each distinct other one goes through spellings.py.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.ingest import spellings
from spendgraph.ingest.sources import CHOICES, NUMERIC

_NO_TEXT = pa.array(["", "NULL", "null", "\\N"])
_NO_VALUE = pa.array(["", "null", "\\n", "none", "nan", "n/a", "na", "#n/a", "-", "?"])
_NO_REFERENCE = r"(?i)^([-0.?_ ]+|#?n[/.]?a\.?|none|null|nan|nil|unknown|tb[acd]|pending)$"
_DAY_AND_CLOCK = (
    r"^(?P<day>.{4,}?\d\.?)(?:,? +(?:at )?|[T_:])(?P<clock>\d\d?[:.h]\d\d.*|\d{4,6}\S*)$"
)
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


def is_true(mask: object) -> np.ndarray:
    if isinstance(mask, pa.Array):
        return mask.fill_null(False).to_numpy(zero_copy_only=False)
    return np.asarray(mask, bool)


def each_distinct(cells: pa.Array, read: Callable, *types: pa.DataType) -> list[pa.Array]:
    """A column of each type, from a function that is called once for each distinct cell."""
    coded = cells.dictionary_encode()
    found = [read(cell) for cell in coded.dictionary.to_pylist()]
    columns = [[row[n] for row in found] for n in range(len(types))] if types[1:] else [found]
    return [pa.array(c, kind).take(coded.indices) for c, kind in zip(columns, types, strict=True)]


def read_text(cells: pa.Array, kind: str = "text") -> pa.Array:
    """Trimmed; null if it is blank, or says that it is."""
    if pa.types.is_floating(cells.type):  # pandas keeps ids and codes with gaps as floats
        rounded = 2**24 if cells.type == pa.float32() else np.inf

        def typed(number: float) -> str | None:
            return f"{number:E}" if abs(number) >= rounded else spellings.plain(number)

        return each_distinct(cells, typed, pa.string())[0]
    text = pc.utf8_trim(cells.cast(pa.string()), " \t\r\n\u00a0\ufeff")
    if kind == "reference":
        blank = pc.or_(pc.equal(text, ""), pc.match_substring_regex(text, _NO_REFERENCE))
    elif kind in ("id", "text"):
        blank = pc.is_in(text, _NO_TEXT)
    else:
        blank = pc.is_in(pc.ascii_lower(text), _NO_VALUE)
    return pc.if_else(blank, None, text) if blank.true_count else text


def holds(text: pa.Array, *marks: bytes) -> bool:
    """Whether any cell has one of these marks, or is not ASCII: a quick test before a slow one."""
    content = (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return not content.isascii() or any(mark in content for mark in marks)


def read_column(cells: pa.Array, kind: str) -> Reading:
    """Of any kind but a time."""
    is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if kind in NUMERIC and (is_number or pa.types.is_decimal(cells.type)):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Reading(~np.isnan(values), *[_finite(values)] * 2)
    value = text = read_text(cells, kind)
    if kind in NUMERIC:
        return _numbers(text, kind)
    if kind in ("id", "reference"):
        if holds(text, b"'", b"=", b".0"):
            value = read_text(each_distinct(text, spellings.read_id, pa.string())[0], kind)
        return Reading(is_true(value.is_valid()), value, value, text=text)
    if kind != "text":
        read = partial(spellings.read_choice, kind) if kind in CHOICES else spellings.READERS[kind]
        typed = {"flag": pa.bool_(), "degrees": pa.float64()}.get(kind, pa.string())
        (value,) = each_distinct(text, read, typed)
    return Reading(is_true(text.is_valid()), value, value)


def _finite(numbers: np.ndarray) -> pa.Array:
    """Up to 1e13, a double holds every cent."""
    return pa.array(numbers, mask=~(np.abs(numbers) < 1e13))


def _numbers(text: pa.Array, kind: str) -> Reading:
    is_plain = pc.match_substring_regex(text, r"^-?\d+(\.\d\d?)?$")
    plain = pc.if_else(is_plain, text, None).cast(pa.float64())
    point, comma, unit = each_distinct(
        pc.if_else(is_plain, None, text),
        partial(spellings.read_number, kind),
        *(pa.float64(), pa.float64(), pa.string()),
    )
    whole = pc.if_else(pc.match_substring(text, "."), None, plain)
    readings = (pc.coalesce(plain, point), pc.coalesce(whole, comma))
    value, other = (_finite(reading.to_numpy(zero_copy_only=False)) for reading in readings)
    return Reading(is_true(text.is_valid()), value, other, unit, text)


def read_times(
    cells: pa.Array, clocks: pa.Array | None, date_format: str | None, timezone: str
) -> Reading:
    """Instants. `clocks` is a separate column with the time of day, for cells that have none."""
    is_typed = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if is_typed and (clocks is None or getattr(cells.type, "tz", None)):
        return Reading(is_true(cells.is_valid()), *[_instants(cells, timezone)] * 2)
    text = read_text(cells, "time")
    given = is_true(text.is_valid())
    if clocks is None and not re.match("y+.?d", date_format or ""):
        for iso in (pa.timestamp("us"), _INSTANT):
            with suppress(pa.ArrowInvalid):  # a failure is slow, so the first cells go ahead
                text[:100].cast(iso)
                return Reading(given, *[_instants(text.cast(iso), timezone)] * 2)

    # Days and times of day repeat far more than moments do, so they are read apart.
    compact = pc.replace_substring_regex(text, r"^((?:19|20)\d{6})(\d{4}|\d{6})$", r"\1 \2")
    parts = pc.extract_regex(compact, _DAY_AND_CLOCK)
    read_day = partial(spellings.read_day, date_format=date_format)
    days = _seconds(pc.struct_field(parts, "day"), read_day)
    is_split = ~np.isnan(days).all(axis=0)
    days = np.where(is_split, days, _seconds(pc.if_else(is_split, None, text), read_day))
    clock = pc.if_else(is_split, pc.struct_field(parts, "clock"), None)
    if clocks is not None:
        is_midnight = pc.match_substring_regex(clock, r"^[0:.]+$")
        own = pc.if_else(is_midnight, None, clock)
        shown = pc.replace_substring_regex(read_text(clocks, "time"), r"^\d{4}-\S+ ", "")
        clock = pc.coalesce(own, shown)
    time, ahead = _seconds(clock, partial(spellings.read_clock, timezone=timezone))
    time[is_true(clock.is_null())] = 0

    is_unix = pc.match_substring_regex(text, r"^1\d{9}(\d{3})*(\.\d+)?$")
    unix = pc.if_else(is_unix, pc.utf8_slice_codeunits(text, 0, 10), None).cast(pa.float64())
    unix = np.where(np.isnan(days).all(axis=0), unix.to_numpy(zero_copy_only=False), np.nan)

    def instants(seconds: np.ndarray) -> pa.Array:
        zoned = _stamps(np.fmax(unix, seconds - ahead)).cast(_INSTANT)
        return pc.coalesce(_instants(zoned, timezone), _instants(_stamps(seconds), timezone))

    undated = pc.coalesce(pc.if_else(is_split, pc.struct_field(parts, "day"), None), text)
    return Reading(given, instants(days[0] + time), instants(days[1] + time), text=undated)


def _seconds(cells: pa.Array, read: Callable) -> np.ndarray:
    pair = each_distinct(cells, read, pa.float64(), pa.float64())
    return np.array([column.to_numpy(zero_copy_only=False) for column in pair])


def _stamps(seconds: np.ndarray) -> pa.Array:
    micros = np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64)
    return pa.array(micros, pa.timestamp("us"), mask=np.isnan(seconds))


def _instants(times: pa.Array, timezone: str) -> pa.Array:
    """A time with no zone is local. In the hour that the clocks repeat, it is the first."""
    if not getattr(times.type, "tz", None):
        local = times.cast(pa.timestamp("us"), safe=False)
        times = pc.assume_timezone(local, timezone, ambiguous="earliest", nonexistent="latest")
    times = times.cast(_INSTANT, safe=False)
    plausible = pc.less(pc.abs(pc.subtract(times.cast(pa.int64()), 3_600 * 10**12)), 3_599 * 10**12)
    return pc.if_else(plausible, times, None)  # 1970 to 2198: outside are placeholders and typos
