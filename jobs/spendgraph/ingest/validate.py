"""What a feed must look like. No Spark.

Each check gives the reasons to stop the run, with the figures and the way out. --accept-feed
passes them, and is recorded.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from statistics import median_low

from spendgraph.core.errors import UserError
from spendgraph.ingest.sources import WATCHED
from spendgraph.ingest.summary import Group, Summary
from spendgraph.runtime.ledger import SourceState
from spendgraph.settings import FeedSettings

LEAST_KEPT = 0.8
"""The share of its rows that a replaced day, or the customers or merchants, must keep."""
SILENT_DAYS = 7
_BLANK_ROWS = 100


def _by_file(summaries: list[Summary]) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for summary in summaries:
        counts[summary.file].update(summary.counts)
    return counts


def refuse_cards(summaries: list[Summary], name: str, trusted: bool = False) -> None:
    """One number in ten passes by chance, so in a `trusted` source it takes several to tell."""
    for file, counts in _by_file(summaries).items():
        if counts["cards"] > 0.9 * counts["customers"] and (counts["cards"] >= 5 or not trusted):
            raise UserError(
                f"{file}: customer_id holds card numbers, which spendgraph won't store."
                f"\nMap sources.{name}.columns.customer_id to a token or a customer number."
            )


def bad_rows(groups: list[Group], name: str) -> tuple[str, float]:
    """A sentence about the bad rows, if there are any, and their share."""
    bad = sorted(
        (g for g in groups if g.outcome == "quarantined"), key=lambda g: (g.file, g.first_row or 0)
    )
    if not bad:
        return "", 0
    reasons: Counter[str | None] = Counter()
    for group in bad:
        reasons[group.reason] += group.rows
    reason, rows = reasons.most_common(1)[0]
    first = next(group for group in bad if group.reason == reason)
    counted = sum(group.rows for group in groups if group.outcome != "excluded")
    return (
        f"{reasons.total():,} of {counted:,} new rows of {name} are bad. In {rows:,}, {reason}"
        f" (first: {first.file}{f', row {first.first_row}' if first.first_row else ''})."
    ), reasons.total() / counted


def lost_columns(summaries: list[Summary], name: str, state: SourceState) -> Iterator[str]:
    """Notes in `state` which of the watched columns come. Files are taken by their last day."""

    def last_day(summary: Summary) -> date:
        return max((group.date for group in summary.groups if group.date), default=date.max)

    counts = _by_file(summaries)
    for summary in sorted(summaries, key=last_day):
        given, layout = counts[summary.file], summary.layout
        for column in WATCHED * bool(given["rows"]):
            is_there = column in layout.positions or column in layout.constants
            if is_there and given[column]:
                state.columns.add(column)
            elif column in state.columns and (not is_there or given["rows"] >= _BLANK_ROWS):
                state.columns.remove(column)
                lack = "only a blank" if is_there else "no"
                yield (
                    f"{summary.file} has {lack} {column} column, which {name} has had."
                    f" Headers not used: {', '.join(layout.unused) or 'none'}.\nIf it has a new"
                    f" name, list both in sources.{name}.columns.{column}."
                )


def wrong_sign(state: SourceState) -> Iterator[str]:
    negatives = sum(delivery.negatives for delivery in state.deliveries.values())
    if negatives > (rows := state.total("accepted") + state.total("duplicate")) / 2:
        yield (
            f"{negatives:,} of {rows:,} amounts are negative, which by default means a refund."
            '\nSet sources.transactions.negative to "purchase" or "refund".'
        )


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


def short_day(daily_rows: Mapping[date, int], day: date, settings: FeedSettings) -> str | None:
    expected, rows = shortfall(daily_rows, day, settings), daily_rows.get(day, 0)
    return (
        f"{day} has {rows:,} transactions, where about {expected:,} are usual."
        if expected
        else None
    )


def long_silence(daily_rows: Mapping[date, int], night: date) -> str | None:
    """A mistyped date would seal every night's offers until then."""
    days = [day for day, rows in daily_rows.items() if rows]
    if night < min(days, default=date.max):
        begins = f"they begin on {min(days)}" if days else "no row has been accepted"
        raise UserError(f"There are no transactions up to {night}: {begins}.")
    last = max(day for day in days if day <= night)
    if (silent := (night - last).days) <= SILENT_DAYS:
        return None
    return f"{night} is {silent} days after the last transaction, on {last}.\nCheck the date."
