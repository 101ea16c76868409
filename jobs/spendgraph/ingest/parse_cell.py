"""One cell as people write it: a date, a time of day, a number, an id or a word.

Some spellings can be read two ways, so their functions give both readings, with None for one that
is impossible. The rest of the file or source then settles which applies.
"""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from babel import Locale
from iso4217 import Currency

from spendgraph.ingest.sources import CHOICES, SEVERAL, SPELLINGS

_LANGUAGES = "en de fr es pt it nl pl cs sk sv da nb fi hu ro tr el ru uk bg id ms th ar he ur"
_PART = r"(\d{1,4}|[^\W\d_]{3,})(?:st|nd|rd|th|er|o)?"
_GAP = r"(?: del? | of |[-/., 年月]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
_DAY = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* |[^\W\d_]+\.?, )?"
    rf"(?:(\d{{4}})(\d\d)(\d\d)|{_PART}{_GAP}{_PART}{_GAP}(\d{{1,4}})[.日]?)"
)
_CLOCK = re.compile(r"(\d\d?)[:.h]?(\d\d)(?:[:.]?(\d\d)([.,]\d+)?)? *(?:([ap])\.? ?m\b\.?)? *(.*)")
_FIELDS = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"} | {
    letter: f"%{code}" for letter, code in zip("yMdHhmsSaEXZz", "YmdHIMSfpazzZ", strict=True)
}
_AMOUNT = re.compile(r"([-+(]*)([^-+()\d.,][^-+()\d]*)?([-+(]*)([\d.,]+)(\)?)([^-()\d]*)([-)]*)")
_SIDE = re.compile(r"(?i)^[cd]r(?![a-z])\.?|(?<![a-z])([cd]r|db|(?<=\d )[cd])\.?$|\([cd]r\)$")
_SCIENTIFIC = re.compile(r"([-+]?\d+(?:[.,]\d+)?[eE][-+]?\d+)(%)?")
_DIGITS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})(?:[{mark}]\d*)?"
    )
    for mark, group in (".,", ",.")
}
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_EXCEL_DAYS = (_EPOCH - datetime(1899, 12, 30)).days


def _folded(text: str) -> str:
    """In small letters and without accents, which exports often drop."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.upper())).lower()


@cache
def _months() -> dict[str, int]:
    return {
        _folded(name).rstrip("."): number
        for language in _LANGUAGES.split()
        for widths in Locale(language).months.values()
        for width in ("wide", "abbreviated")
        for number, name in widths[width].items()
    } | {"mrz": 3}  # Excel's own short form of März


def _calendar_day(year: str, month: str, day: str) -> date | None:
    """The month may be a name. Two-digit years run from 1969 to 2068."""
    with suppress(ValueError, KeyError):
        century = 0 if len(year) > 2 else 1900 if int(year) >= 69 else 2000
        number = int(month) if month.isdigit() else _months()[month]
        return date(century + int(year), number, int(day)) if len(year) > 1 else None
    return None


def read_day(text: str, date_format: str | None = None) -> tuple[float | None, float | None]:
    """Seconds since 1970 on the local clock, read month first and read day first."""
    if date_format:
        for pattern in (re.sub(r"('T')?\W*[Hh][^dMy]*$", "", date_format), date_format):
            padded = text.zfill(len(pattern)) if text.isdigit() and pattern.isalpha() else text
            with suppress(ValueError, TypeError):  # one with a zone is left to `read_clock`
                seconds = (datetime.strptime(padded, _strptime_format(pattern)) - _EPOCH) / _SECOND
                return seconds, seconds
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):  # a spreadsheet's count of days
        return (round((float(text.replace(",", ".")) - _EXCEL_DAYS) * 86_400),) * 2
    if not (match := _DAY.fullmatch(_folded(text))):
        return None, None
    first, second, third = filter(None, match.groups())
    if first.isdigit() and (len(first) == 4 or (len(third) < 4 and (date_format or "d")[0] == "y")):
        days = [_calendar_day(first, second, third)] * 2
    else:
        days = [_calendar_day(third, first, second), _calendar_day(third, second, first)]
    if not (first + second).isdigit():  # a month's name is no evidence of the order of numbers
        days = [days[0] or days[1]] * 2
    month_first, day_first = ((d - _EPOCH.date()) / _SECOND if d else None for d in days)
    return month_first, day_first


def suggests_year_first(text: str, today: date) -> bool | None:
    """Whether a date like 24/03/02 is nearest to today with the year first. None for others."""
    if not (match := re.fullmatch(r"(\d\d)[-/.](\d\d)[-/.](\d\d)", text)):
        return None
    a, b, c = match.groups()
    days = [_calendar_day(*order) for order in ((a, b, c), (c, b, a), (c, a, b))]
    year_first, *others = (abs(today - (day or date.min)) for day in days)
    return year_first < min(others)


@cache
def _strptime_format(pattern: str) -> str:
    """Python's form of a pattern like dd/MM/yyyy."""
    field = re.compile(r"'(.*?)'|([A-Za-z])\2*")
    return field.sub(lambda m: m[1] or _FIELDS.get(m[0]) or _FIELDS.get(m[2], m[0]), pattern)


@lru_cache(200_000)
def read_clock(text: str, timezone: str) -> tuple[float | None, str | None]:
    """Seconds since midnight; and its zone, if it has one: a name, or seconds ahead of UTC."""
    if re.fullmatch(r"0[.,]\d{3,}|0[.,]\d", text):  # a spreadsheet's share of a day
        return round(float(text.replace(",", ".")) * 86_400), None
    text = re.sub(r"^(\d\d?)(?= ?[ap])", r"\1:00", text.lower().removesuffix(" uhr"))  # 8 PM
    if not (match := _CLOCK.fullmatch(text.zfill(6) if re.fullmatch(r"\d{5}", text) else text)):
        return None, None
    hour, minute, second, fraction, half, named = match.groups("")
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    seconds = float(f"{second or 0}{fraction.replace(',', '.')}")
    zone = _zone(named, timezone) if named else None
    if hours > 23 or int(minute) > 59 or seconds >= 61 or (named and not zone):
        return None, None
    return hours * 3600 + int(minute) * 60 + seconds, zone


@cache
def _zone(text: str, timezone: str) -> str | None:
    """A name such as CST is looked up in the source's zone, then its continent, then the world."""
    text = re.sub(r"^(z|utc|gmt)$", "+00", text)
    if match := re.match(r"(?:utc|gmt)? ?([-+])([01]?\d):?([0-5]\d)?(?![-:\d])", text):
        return str(int(f"{match[1]}1") * (int(match[2]) * 3600 + int(match[3] or 0) * 60))
    if "/" in text:
        return next((key for key in available_timezones() if key.lower() == text.strip("[]")), None)
    for near in (timezone, timezone.partition("/")[0], ""):
        zones = (ZoneInfo(key) for key in available_timezones() if key.startswith(near))
        seasons = (datetime(2024, month, 1, tzinfo=zone) for zone in zones for month in (1, 7))
        if offsets := {f"{day:%z}" for day in seasons if day.tzname() == text.upper()}:
            return None if len(offsets) > 1 else _zone(offsets.pop(), timezone)
    return None


@cache
def currency_codes(text: str) -> frozenset[str]:
    """The ISO codes that a code, a number such as 826, a sign such as Kč, or a name can mean."""
    text = text.strip(".").casefold().removesuffix(".0")
    codes = {c.code for c in Currency if text.lstrip("0") in (c.code.lower(), str(c.number))}
    if not codes:
        for locale in map(Locale, [*_LANGUAGES.split(), "en_CA", "en_AU", "en_ZA"]):
            names = [*locale.currency_symbols.items(), *locale.currencies.items()]
            codes |= {code for code, name in names if name.strip(".").casefold() == text}
    return frozenset(codes | ({"TRY"} if text == "tl" else set()))


def decimals(currency: str | None) -> int:
    """Its own, by ISO 4217: 3 for KWD and 0 for JPY. Where the currency is unknown, 2."""
    return next((c.exponent for c in Currency if c.code == currency and c.exponent is not None), 2)


@lru_cache(200_000)
def read_number(kind: str, text: str) -> tuple[float | None, float | None, str | None, bool | None]:
    """Read with a decimal point and with a decimal comma; its unit; and if it says CR or DR."""
    is_credit = (side := _SIDE.search(text)) and "c" in side[0].lower()
    text = re.sub("[\u2212\u2013]", "-", _SIDE.sub("", text))
    text = re.sub(r"[\s'\u2019]|[.,]-$|\+$", "", text)
    readings: list[str | None] = [None, None]
    units = []
    if exact := _SCIENTIFIC.fullmatch(text):
        readings, units = [exact[1].replace(",", ".")] * 2, [exact[2]]
    elif (match := _AMOUNT.fullmatch(text)) and text.count("(") == text.count(")"):
        sign = "-" if is_credit or "-" in text or "(" in text else ""
        digits, units = match[4], [match[2], match[6]]
        for at, (mark, group) in enumerate([(".", ","), (",", ".")]):
            if _DIGITS[mark].fullmatch(digits) and digits != mark:
                readings[at] = sign + digits.replace(group, "").replace(mark, ".")
    units, is_rate = list(filter(None, units)), kind not in ("money", "number")
    if not all(is_rate if unit == "%" else is_unit(unit) for unit in units):
        return None, None, None, None
    divisor = 100 if "%" in units and kind == "share" else 1
    point, comma = (float(reading) / divisor if reading else None for reading in readings)
    return point, comma, units[0] if units else None, is_credit


def is_unit(text: str) -> bool:
    is_sign = len(text) <= 3 and unicodedata.category(text[-1]) == "Sc"
    return is_sign or text == "km" or bool(currency_codes(text))


def plain(number: float, limit: float = 1e15) -> str | None:
    """A float as a person would type it: 742, not 742.0. From `limit`, it shows its rounding."""
    if abs(number) >= limit:
        return f"{number:E}"
    return None if number != number else str(int(number)) if number.is_integer() else repr(number)


def unmarked(text: str) -> str:
    """A date, number or keyword without text marks, odd spaces or full-width forms."""
    return re.sub(r"""^="(.*)"$|^'""", r"\1", unicodedata.normalize("NFKC", text).strip())


def read_id(text: str) -> str:
    """Without what editors and spreadsheets add: odd spaces, 'text marks, ="formulas" and .0."""
    text = re.sub("[\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", unicodedata.normalize("NFC", text))
    text = re.sub("[\u00a0\u2007\u202f]", " ", text).strip()
    # The apostrophe of a Dutch name such as 't Hoekje is no text mark.
    marked = re.fullmatch(r"""="(.*)"|'(?![tTsSnN][ -])(.+?)'?|(-?\d{1,15})\.0+""", text)
    return "".join(marked.groups("")).strip() if marked else text


def read_choice(kind: str, text: str) -> str | None:
    """Our word for the text or, for a kind that allows several, our words joined by commas."""
    known = {spelt: word for word in CHOICES[kind] for spelt in (word, *SPELLINGS.get(word, ()))}
    typed = re.split(r"\s*(?:[,;|/+]|\bor\b|\band\b)\s*", re.sub("['\u2019.]", "", text.lower()))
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
    return read_number("number", text.replace(",", "."))[0]


READERS: dict[str, Callable[[str], object]] = {
    "mcc": _mcc,
    "flag": _flag,
    "degrees": _degrees,
    "postal_code": lambda text: "".join(read_id(text).split()).upper(),
}
