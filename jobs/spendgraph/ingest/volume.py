"""Whether a day's transactions have arrived."""

from collections.abc import Mapping
from datetime import date
from statistics import median_low

from spendgraph.settings import FeedSettings


def shortfall(daily_rows: Mapping[date, int], day: date, settings: FeedSettings) -> int | None:
    """The rows that were expected, if the day has too few.

    The expectation is the median of the last four such weekdays that had any rows, so an outage
    never becomes the norm; in a feed's first fortnight, of its last seven days.
    """
    earlier = sorted(other for other, rows in daily_rows.items() if other < day and rows)
    alike = [other for other in earlier if other.weekday() == day.weekday()][-4:]
    if not earlier or (not alike and (earlier[-1] - earlier[0]).days >= 14):
        return None
    expected = median_low(daily_rows[other] for other in alike or earlier[-7:])
    too_few = daily_rows.get(day, 0) <= settings.min_share * expected
    return expected if too_few and expected >= settings.min_expected_rows else None
