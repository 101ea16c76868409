"""The business calendar: which date a nightly, weekly or monthly table carries."""

from datetime import date, timedelta
from enum import StrEnum
from itertools import groupby

DAY = timedelta(days=1)
LONG_AGO = date(1970, 1, 1)


def month_end(day: date, months_ago: int = 0) -> date:
    """The last day of the month that lies `months_ago` before the month of `day`."""
    year, month = divmod(day.year * 12 + day.month - months_ago, 12)
    return date(year, month + 1, 1) - DAY


def days_between(first: date, last: date) -> list[date]:
    """Every date from `first` to `last`, both included."""
    return [first + n * DAY for n in range((last - first).days + 1)]


class Cadence(StrEnum):
    NIGHTLY = "nightly"
    WEEKLY = "weekly"
    MONTHLY = "monthly"

    def as_of(self, day: date) -> date:
        """The day itself, the last Sunday up to it, or the last month end up to it."""
        match self:
            case Cadence.NIGHTLY:
                return day
            case Cadence.WEEKLY:
                return day - day.isoweekday() % 7 * DAY
            case Cadence.MONTHLY:
                return month_end(day + DAY, months_ago=1)


def describe_dates(days: list[date]) -> str:
    """Sorted dates, with runs of consecutive ones as ranges."""
    runs = [
        [day for _, day in run] for _, run in groupby(enumerate(days), lambda p: p[1] - p[0] * DAY)
    ]
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
