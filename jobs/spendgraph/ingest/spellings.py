"""Dates, numbers and words as people write them.

Some spellings can be read two ways, so their functions give both readings, with None for one that
is impossible. The rest of the file or source then settles which applies.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache

from spendgraph.ingest.sources import CHOICES, SEVERAL, SPELLINGS

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?$"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s+")
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DAY = re.compile(rf"{_PART}[-/., ]+{_PART}[-/., ]+(\d{{1,4}})\.?|(\d{{4}})(\d\d)(\d\d)")
_CLOCK = re.compile(
    r"(?:[t, ]*(\d\d?):?(\d\d)(?::?(\d\d)([.,]\d+)?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(z|utc|gmt)?\s*(?:([+-]\d\d?):?(\d\d)?)?)?"
)
_FIELDS = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"} | dict(
    zip(
        "yMdHhmsSaEXZ",
        ["%Y", "%m", "%d", "%H", "%I", "%M", "%S", "%f", "%p", "%a", "%z", "%z"],
        strict=True,
    )
)
_EXCEL_EPOCH = datetime(1899, 12, 30)

_UNIT = r"(?:[A-Z]{0,2}[$€£¥₹₺₩₽₪]|[A-Z]{3}|TL|kr\.?|zł|%|km)"
_SIGNED = re.compile(rf"(\()?([-+])?({_UNIT})?(\()?([-+])?([\d.,]+)(\))?({_UNIT})?(-)?(\))?")
_SCIENTIFIC = re.compile(r"([-+]?\d+(?:[.,]\d+)?[eE][-+]?\d+)(%)?")
_DIGITS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})(?:[{mark}]\d*)?"
    )
    for mark, group in (".,", ",.")
}


def read_time(text: str, date_format: str | None = None) -> tuple[str | None, str | None]:
    """ISO text, read month first and read day first."""
    if date_format:
        with suppress(ValueError):
            return (str(datetime.strptime(text, _strptime_format(date_format))),) * 2
    text = _WEEKDAY.sub("", text.lower())
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):  # a spreadsheet's count of days
        seconds = round(float(text.replace(",", ".")) * 86_400)
        return (str(_EXCEL_EPOCH + timedelta(seconds=seconds)),) * 2
    if re.fullmatch(r"1\d{9}(\d{3})?", text):  # Unix seconds or milliseconds
        return (str(datetime.fromtimestamp(int(text[:10]), UTC)),) * 2
    day = _DAY.match(text)
    clock = day and _CLOCK.fullmatch(text, day.end())
    if not (day and clock):
        return None, None
    first, second, third = (part for part in day.groups() if part)
    if first.isdigit() and len(first) == 4:
        orders = [(first, second, third)] * 2
    else:
        orders = [(third, first, second), (third, second, first)]
    month_first, day_first = (_iso_day(*order) for order in orders)
    if not (first + second).isdigit():  # a month's name is no evidence of the order of numbers
        month_first = day_first = month_first or day_first
    time = _iso_clock(*clock.groups())
    return month_first and month_first + time, day_first and day_first + time


@cache
def _strptime_format(pattern: str) -> str:
    """Python's form of a pattern like dd/MM/yyyy."""
    return re.sub(
        r"'(.*?)'|([A-Za-z])\2*",
        lambda m: m[1] or _FIELDS.get(m[0], _FIELDS.get(m[2], m[0])),
        pattern,
    )


def _iso_day(year: str, month: str, day: str) -> str | None:
    try:
        month_number = int(month) if month.isdigit() else MONTHS.index(month[:3]) + 1
        return str(date(int(year) + 2000 * (len(year) == 2), month_number, int(day)))
    except ValueError:
        return None


def _iso_clock(*parts: str | None) -> str:
    hour, minute, second, fraction, half, utc, offset_hours, offset_minutes = parts
    if hour is None:
        return ""
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    zone = f"{int(offset_hours):+03}:{offset_minutes or '00'}" if offset_hours else "Z" * bool(utc)
    return f" {hours:02}:{minute}:{second or '00'}{(fraction or '').replace(',', '.')}{zone}"


def read_number(kind: str, text: str) -> tuple[float | None, float | None, str | None]:
    """Read with a decimal point and read with a decimal comma; and its unit."""
    text = re.sub(r"[\s'\u2019]", "", text).replace("\u2212", "-").replace("\u2013", "-")
    readings: list[str | None]
    if exact := _SCIENTIFIC.fullmatch(text):
        readings, unit = [exact[1].replace(",", ".")] * 2, exact[2]
    elif (match := _SIGNED.fullmatch(text)) and text.count("(") == text.count(")"):
        sign, digits, unit = "-" * ("-" in text or "(" in text), match[6], match[3] or match[8]
        readings = [
            sign + digits.replace(group, "").replace(mark, ".")
            if _DIGITS[mark].fullmatch(digits)
            else None
            for mark, group in (".,", ",.")
        ]
    else:
        return None, None, None
    if unit == "%" and kind in ("money", "number"):
        return None, None, None
    divisor = 100 if unit == "%" and kind == "share" else 1
    point, comma = (float(r) / divisor if r and r.strip("-.") else None for r in readings)
    return point, comma, unit


def plain(number: float) -> str | None:
    """A float as a person would type it: 742, not 742.0."""
    return None if number != number else str(int(number)) if number.is_integer() else repr(number)


def read_choice(kind: str, text: str) -> str | None:
    """Our word for the text or, for a kind that allows several, our words joined by commas."""
    known = {spelt: word for word in CHOICES[kind] for spelt in (word, *SPELLINGS.get(word, ()))}
    typed = re.split(r"\s*(?:[,;|/+]|\bor\b|\band\b)\s*", re.sub("['\u2019]", "", text.lower()))
    words = [known.get(re.sub("[ -]+", "_", word), "") for word in typed]
    return ",".join(words) if all(words) and (kind in SEVERAL or len(words) == 1) else None


def _mcc(text: str) -> str | None:
    code = re.match(r"(\d{1,4})(?:[.,]0+)?(?:$| )", text)
    return code and code[1].zfill(4)


def _flag(text: str) -> bool | None:
    if text.lower() in ("true", "t", "yes", "y", "1", "1.0", "x", "on"):
        return True
    return False if text.lower() in ("false", "f", "no", "n", "0", "0.0", "off") else None


def _degrees(text: str) -> float | None:
    """No coordinate runs to thousands, so either mark is the decimal one."""
    number = re.fullmatch(
        r"[-+]?\d*\.?\d+([eE]-\d+)?", text.replace(",", ".").replace("\u2212", "-")
    )
    return number and float(number[0])


READERS: dict[str, Callable[[str], object]] = {
    "mcc": _mcc,
    "flag": _flag,
    "degrees": _degrees,
    "postal_code": lambda text: text.replace(" ", "").upper(),
}
