"""One source's new deliveries, and what they do to the ledger's counts. No Spark."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from spendgraph.core.cadence import describe_dates
from spendgraph.ingest.discover import Arrival
from spendgraph.ingest.summary import SCALE, Group, Summary
from spendgraph.ingest.validate import LEAST_KEPT
from spendgraph.runtime.ledger import Delivery, SourceState

log = logging.getLogger(__name__)

Part = tuple[str, date]
"""The rows of one delivery on one day. A changed file replaces whole parts."""


@dataclass(eq=False)
class Staged:
    name: str
    state: SourceState
    """The source as it will stand."""
    arrivals: list[Arrival] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """The new rows, by outcome."""
    added: set[Part] = field(default_factory=set)
    gone: set[Part] = field(default_factory=set)
    mended: set[str] = field(default_factory=set)
    """Deliveries whose earlier bad rows leave the quarantine."""
    problems: list[str] = field(default_factory=list)
    """About rows that are left out."""
    stops: list[str] = field(default_factory=list)
    """Reasons to stop the run, unless the feed is accepted."""

    def account(self, groups: list[Group]) -> None:
        """Count the arrivals' rows. A changed file replaces the days that it still holds."""
        by_file: dict[str, list[Group]] = {arrival.delivery.name: [] for arrival in self.arrivals}
        for group in groups:
            by_file[group.file].append(group)
        for delivery, reread, unlike_last in self.arrivals:
            held: Counter[date] = Counter()
            for group in by_file[delivery.name]:
                held.update({group.date: group.rows} if group.date else {})
            replaced = delivery.held.keys() & held.keys()
            left = delivery.held.keys() - delivery.kept - held.keys()
            self._check_shrinking(delivery, held, replaced & delivery.kept if reread else replaced)
            if reread:
                replaced |= left
            elif left:
                days = describe_dates(sorted(left))
                log.warning("%s has changed, and lacks %s. Those rows stay.", delivery.name, days)
            if unlike_last and (left or delivery.follows):
                self.stops.append(
                    f"{delivery.name} has changed, and so have the settings that read it.\nAny rows"
                    " that it repeats may now look new: if there are, withdraw its last version."
                )
            self.remove(delivery, replaced)
            delivery.held |= held
            for group in by_file[delivery.name]:
                amount = Decimal(0 if group.reason == "currency" else group.amount or 0) / SCALE
                self.count(delivery.name, group.date, group.outcome, group.rows, amount)
                self.counts[group.outcome] += group.rows
                delivery.negatives += group.negatives * (group.outcome == "accepted")
                if group.date and group.outcome in ("accepted", "reversal"):
                    self.added.add((delivery.name, group.date))

    def _check_shrinking(self, delivery: Delivery, held: Counter[date], days: set[date]) -> None:
        for day in sorted(days):
            if held[day] < LEAST_KEPT * delivery.held[day]:
                self.stops.append(
                    f"{delivery.name} has changed, and has {held[day]:,} rows for {day}, where"
                    f" it had {delivery.held[day]:,}.\nIf each version brings new rows, set"
                    f" sources.{self.name}.rolling = true."
                )
                break

    def remove(self, delivery: Delivery, days: Iterable[date]) -> None:
        """Mark these days' rows to go. They are counted out when the stored rows are read."""
        parts = {(delivery.name, day) for day in days}
        if parts or not delivery.held:  # else the file has moved on, and its old bad rows stand
            self.mended |= {delivery.name} if delivery.rows.get("quarantined") else set()
            delivery.negatives = 0
            for outcome in ("excluded", "quarantined"):
                delivery.rows.pop(outcome, None)
                delivery.amounts.pop(outcome, None)
        self.gone |= parts
        delivery.held = {d: n for d, n in delivery.held.items() if (delivery.name, d) not in parts}
        delivery.kept = set(delivery.held)

    def count(self, file: str, day: date | None, outcome: str, rows: int, amount: Decimal) -> None:
        """Add so many rows to a delivery's counts or, with negative figures, take them away."""
        delivery = self.state.deliveries[file]
        delivery.rows[outcome] = delivery.rows.get(outcome, 0) + rows
        delivery.amounts[outcome] = delivery.amounts.get(outcome, 0) + amount
        if outcome == "accepted" and day:
            delivery.days[day] = delivery.days.get(day, 0) + rows
            if not delivery.days[day]:
                del delivery.days[day]


def table_days(state: SourceState, since: date) -> list[Delivery]:
    return [
        d for d in state.deliveries.values() if not d.size and max(d.held, default=since) >= since
    ]


def changed_days(groups: list[Group], staged: Staged, how: str, since: date) -> list[Group]:
    """Each day of a dated table counts as a file, so that only days that differ are replaced."""
    deliveries = staged.state.deliveries
    groups = [
        group._replace(file=f"{group.file}@{group.date}") if group.date else group
        for group in groups
        if (group.date or date.max) >= since
    ]
    digests: Counter[str] = Counter()
    for group in groups:
        digests[group.file] += group.digest
    for old in [d for d in deliveries.values() if not d.held and not d.withdrawn]:
        if (old.digest, old.settings) != (str(digests.get(old.name)), how):
            staged.remove(deliveries.pop(old.name), [])
    for old in (d for d in table_days(staged.state, since) if d.held and d.name not in digests):
        if old.settings != how:  # its rows are on other days now
            digests[old.name] = 0
        else:
            log.warning("%s has left the table. Its rows stay, unless it is withdrawn.", old.name)
    latest = max((delivery.delivered_ms for delivery in deliveries.values()), default=0)
    for name, digest in sorted(digests.items()):
        delivery = deliveries.setdefault(name, Delivery(name=name, location=name))
        if (delivery.digest, delivery.settings) != (str(digest), how):
            staged.arrivals.append(Arrival(delivery, reread=delivery.settings not in ("", how)))
            delivery.digest, delivery.settings, delivery.withdrawn = str(digest), how, False
            delivery.delivered_ms = delivery.delivered_ms or (latest := latest + 1)
    changed = {arrival.delivery.name for arrival in staged.arrivals}
    return [group for group in groups if group.file in changed]
