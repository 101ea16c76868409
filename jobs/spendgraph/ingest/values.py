"""A column of cells as typed values. Cells are text or, from Parquet and tables, already typed.

Plain cells are read a column at a time. Each distinct other one goes through parse_cell.py.
"""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.ingest import parse_cell
from spendgraph.ingest.sources import CHOICES, NUMERIC

_NO_TEXT = pa.array(["", "NULL", "null", "\\N"])
_NO_VALUE = pa.array(["", "null", "\\n", "none", "nan", "n/a", "na", "#n/a", "-", "$ -", "?"])
_NO_REFERENCE = r"(?i)^([-0.?_ ]+|#?n[/.]?a\.?|none|null|nan|nil|unknown|tb[acd]|pending)$"
_DAY_AND_CLOCK = (
    r"^(?P<day>.{4,}?\d[.日]?)(?:,? +(?:at |- )?|[T_:])"
    r"(?P<clock>\d\d?(?:[:.h]\d\d| ?[AaPp]\.?[Mm]).*|\d{4,6}\S*)$"
)
_INSTANT = pa.timestamp("us", "UTC")
_FIRST, _LAST = pa.array(["1970-01-13T00Z", "2198-01-01T00Z"]).cast(_INSTANT)
"""Times outside these are placeholders and typos."""


class Reading(NamedTuple):
    given: np.ndarray
    """Whether each cell says anything."""
    value: pa.Array
    """Null where it can't be read."""
    other: pa.Array
    """The same, read with the day first or with a decimal comma."""
    unit: pa.Array | None = None
    text: pa.Array | None = None
    is_credit: pa.Array | None = None
    """Of an amount that says CR or DR."""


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
        exact_below = 2**24 if cells.type == pa.float32() else 1e15
        return each_distinct(cells, partial(parse_cell.plain, limit=exact_below), pa.string())[0]
    if pa.types.is_duration(cells.type):  # and times of day as durations
        cells = cells.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.time64("us"))
    if isinstance(cells.type, pa.BaseExtensionType):  # such as a UUID
        cells = pa.array([cell and str(cell) for cell in cells.to_pylist()])
    text = cells.cast(pa.string())
    if kind == "text" and holds(text):
        (text,) = each_distinct(text, partial(unicodedata.normalize, "NFC"), pa.string())
    elif kind not in ("text", "id", "reference") and holds(text, b"'", b"="):
        (text,) = each_distinct(text, parse_cell.unmarked, pa.string())
    text = pc.utf8_trim(text, " \t\r\n\0\u00a0\ufeff")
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
            value = read_text(each_distinct(text, parse_cell.read_id, pa.string())[0], kind)
        return Reading(is_true(value.is_valid()), value, value, text=text)
    if kind != "text":
        read = (
            partial(parse_cell.read_choice, kind) if kind in CHOICES else parse_cell.READERS[kind]
        )
        typed = {"flag": pa.bool_(), "degrees": pa.float64()}.get(kind, pa.string())
        (value,) = each_distinct(text, read, typed)
    return Reading(is_true(text.is_valid()), value, value)


def _finite(numbers: np.ndarray) -> pa.Array:
    """Up to 1e13, a double holds every cent."""
    return pa.array(numbers, mask=~(np.abs(numbers) < 1e13))


def _numbers(text: pa.Array, kind: str) -> Reading:
    is_plain = pc.match_substring_regex(text, r"^-?\d+(\.\d\d?)?$")
    plain = pc.if_else(is_plain, text, None).cast(pa.float64())
    read, types = partial(parse_cell.read_number, kind), (pa.float64(), pa.float64(), pa.string())
    others = pc.if_else(is_plain, None, text)
    point, comma, unit, is_credit = each_distinct(others, read, *types, pa.bool_())
    whole = pc.if_else(pc.match_substring(text, "."), None, plain)
    readings = (pc.coalesce(plain, point), pc.coalesce(whole, comma))
    value, other = (_finite(reading.to_numpy(zero_copy_only=False)) for reading in readings)
    return Reading(is_true(text.is_valid()), value, other, unit, text, is_credit)


def read_times(
    cells: pa.Array, clocks: pa.Array | None, date_format: str | None, timezone: str
) -> Reading:
    """Instants. `clocks` is a separate column with the time of day, for cells that have none."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        if clocks is None:
            return Reading(is_true(cells.is_valid()), *[_instants(cells, timezone)] * 2)
        if getattr(cells.type, "tz", None):  # a day is stored as its midnight, in UTC or here
            in_utc = pc.floor_temporal(cells.cast(_INSTANT, safe=False), unit="day")
            zone = timezone if pc.not_equal(in_utc, cells).true_count else "UTC"
            cells = cells.cast(pa.timestamp("us", zone), safe=False)
        date_format = None
    text = read_text(cells, "time")
    given = is_true(text.is_valid())
    if clocks is None and not re.match("y+.?d", date_format or ""):
        for iso in (pa.timestamp("us"), _INSTANT):
            with suppress(pa.ArrowInvalid):  # a failure is slow, so the first cells go ahead
                text[:100].cast(iso)
                return Reading(given, *[_instants(text.cast(iso), timezone)] * 2)

    # Days and times of day repeat far more than moments do, so they are read apart.
    packed = re.match("[dMy]{6,8}(?![dMy])", date_format or "")
    digits = rf"\d{{{len(packed[0])}}}" if packed else r"(?:19|20)\d{6}"
    spaced = pc.replace_substring_regex(text, rf"^({digits})(\d{{4}}|\d{{6}})$", r"\1 \2")
    # Java and Unix put the year last: Wed Mar 13 20:15:00 EDT 2024.
    spaced = pc.replace_substring_regex(spaced, r"^(\D+\d+) (\d+:.*) (\d{4})$", r"\1 \3 \2")
    parts = pc.extract_regex(spaced, _DAY_AND_CLOCK)
    day, clock = pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")
    read_day = cache(partial(parse_cell.read_day, date_format=date_format))
    is_split = is_true(each_distinct(day, lambda d: read_day(d) != (None, None), pa.bool_())[0])
    day = pc.if_else(is_split, day, text)
    month_first, day_first = each_distinct(day, read_day, pa.float64(), pa.float64())
    time, zones = _clocks(pc.if_else(is_split, clock, None), timezone)
    if clocks is not None:  # among other times, midnight in a stated zone is meant
        is_midnight, has_times = is_true(pc.equal(time, 0)), pc.max(time).as_py()
        is_day = is_midnight & (is_true(zones.is_null()) | (not has_times))
        their_time, their_zones = _clocks(_time_column(clocks), timezone)
        time, zones = pc.if_else(is_day, their_time, time), pc.if_else(is_day, their_zones, zones)

    is_unix = pc.match_substring_regex(text, r"^1\d{9}(\d{3})*(\.\d+)?$")
    is_unix = pc.and_(is_unix, pc.coalesce(month_first, day_first).is_null())
    unix = pc.if_else(is_unix, pc.utf8_slice_codeunits(text, 0, 10), None).cast(pa.int64())
    zones = zones.fill_null(timezone)

    def instants(local: pa.Array) -> pa.Array:
        found = unix.cast(pa.timestamp("s", "UTC")).cast(_INSTANT)
        for zone in zones.unique().to_pylist():
            ahead, name = (int(zone), "UTC") if zone.lstrip("-").isdigit() else (0, zone)
            seconds = pc.subtract(pc.if_else(pc.equal(zones, zone), local, None), ahead)
            stamps = pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64()).cast(pa.timestamp("us"))
            found = pc.coalesce(found, _instants(stamps, name))
        return found

    value, other = (instants(pc.add(days, time)) for days in (month_first, day_first))
    return Reading(given, value, other, text=day)


def _clocks(cells: pa.Array, timezone: str) -> tuple[pa.Array, pa.Array]:
    read = partial(parse_cell.read_clock, timezone=timezone)
    seconds, zones = each_distinct(cells, read, pa.float64(), pa.string())
    return pc.if_else(cells.is_null(), 0, seconds), zones


def _time_column(cells: pa.Array) -> pa.Array:
    """Without a spreadsheet's day zero. Beside 201500, 1500 is 00:15:00 that has lost its zeros."""
    text = pc.replace_substring_regex(read_text(cells, "time"), r"^\d+[-/]\d+[-/]\d+[ T]", "")
    width = 6 if pc.match_substring_regex(text, r"^\d{5,6}$").true_count else 4
    return pc.if_else(pc.ascii_is_decimal(text), pc.utf8_lpad(text, width, "0"), text)


def _instants(times: pa.Array, timezone: str) -> pa.Array:
    """A time with no zone is local. In the hour that the clocks repeat, it is the first."""
    if not getattr(times.type, "tz", None):
        local = times.cast(pa.timestamp("us"), safe=False)
        times = pc.assume_timezone(local, timezone, ambiguous="earliest", nonexistent="latest")
    times = times.cast(_INSTANT, safe=False)
    is_plausible = pc.and_(pc.greater(times, _FIRST), pc.less(times, _LAST))
    return pc.if_else(is_plausible, times, None)
