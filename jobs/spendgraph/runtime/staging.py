"""What is new in a source, read and judged. Nothing here writes, so bad input changes no table."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from spendgraph.cadence import LONG_AGO
from spendgraph.errors import UserError
from spendgraph.ingest import survey
from spendgraph.ingest.cells import Cells
from spendgraph.ingest.conventions import Conventions, settle, stated
from spendgraph.ingest.judge import Judge
from spendgraph.ingest.layout import Layout
from spendgraph.ingest.sources import SOURCES
from spendgraph.ingest.survey import Group
from spendgraph.runtime.landing import Arrivals, Landing
from spendgraph.runtime.ledger import Delivery, SourceState, fingerprint
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Staged:
    name: str
    state: SourceState
    """The source as it will stand."""
    arrived: list[Delivery] = field(default_factory=list)
    replaced: list[Delivery] = field(default_factory=list)
    rows: DataFrame | None = None
    """The columns of the source's table, with file, row, delivered_at, outcome and reason."""
    bad_rows: DataFrame | None = None
    layouts: dict[str, Layout] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    has_ids: bool = False


def stage(warehouse: Warehouse, name: str, first: date, last: date, accept: bool) -> Staged:
    """Read what is new or changed. A table source is reread from its window before `first`."""
    settings, landing, dated = warehouse.settings, Landing(warehouse, name), SOURCES[name].dated
    state = warehouse.ledger.sources.get(name, SourceState()).model_copy(deep=True)
    staged, since = Staged(name, state), None
    reading = fingerprint(
        landing.source.model_dump(exclude={"path", "table", "reread_days"}),
        settings.feed.model_dump(include={"currency", "settled_statuses", "excluded_statuses"}),
        (settings.timezone, settings.categories),
        name == "campaigns" and "offer_events" in settings.sources,
    )
    if landing.is_table and dated:
        if state.read_to and all(d.settings == reading for d in state.deliveries.values()):
            since = min(first, state.read_to) - timedelta(days=landing.source.reread_days)
        state.read_to = max(last, state.read_to or last)
    arrivals = (
        landing.read_table(since) if landing.is_table else _new_files(landing, staged, reading)
    )
    if arrivals is None:
        return staged

    # Survey the rows as they are usually written, and again if they turn out otherwise.
    usual = Conventions(state.day_first, state.decimal_comma, state.currency)
    fixed = stated(landing.source, settings.feed.currency if name == "transactions" else None)
    guess = Judge(name, settings, fixed | usual)
    surveys = arrivals.collect(partial(survey.survey, guess))
    continues = dated and len(state.deliveries) > len(staged.arrived)
    survey.refuse_cards(surveys, name, trusted=continues)
    judge = Judge(name, settings, *settle(survey.evidence(surveys), name, fixed, usual, continues))
    state.day_first, state.decimal_comma, state.currency = vars(judge.conventions).values()
    if any(
        bool(getattr(guess.conventions, c)) != bool(getattr(chosen, c))
        for chosen in judge.by_file.values()
        for c in ("day_first", "decimal_comma")
    ):
        surveys = arrivals.collect(partial(survey.survey, judge))

    groups = [group for batch in surveys for group in batch.groups]
    if landing.is_table:
        groups = _changed_days(groups, staged, reading, since or LONG_AGO)
    _account(staged, groups)
    staged.layouts = {batch.file: batch.layout for batch in surveys}
    limit = 1 if accept or name == "campaigns" else settings.feed.max_bad_share
    staged.problems = survey.bad_rows(groups, name, limit)
    if staged.arrived or staged.replaced:
        _frames(staged, arrivals, judge, by_day=landing.is_table and dated)
    return staged


def _frames(staged: Staged, arrivals: Arrivals, judge: Judge, by_day: bool) -> None:
    names = pa.array([delivery.name for delivery in staged.arrived], pa.string())
    times = pa.array([d.modified_ms for d in staged.arrived], pa.timestamp("ms", "UTC"))

    def rows(cells: Cells) -> pa.Table:
        found = judge.rows(cells, judge.read(cells))
        file = found["file"]
        if by_day:
            file = pc.binary_join_element_wise(
                file, found["date"].cast(pa.string()), "@", null_handling="skip"
            )
        at = pc.index_in(file, names)
        found = found.drop_columns("file").append_column("file", file)
        return found.append_column("delivered_at", times.take(at)).filter(at.is_valid())

    columns = {name: column.type for name, column in SOURCES[staged.name].table.columns.items()}
    columns |= {"file": "string", "row": "long", "delivered_at": "timestamp"}
    types = "".join(f"{name} {kind}, " for name, kind in columns.items() if name != "month")
    staged.rows = arrivals.frame(
        rows, f"{types}outcome string, reason string".replace("decimal(18,2)", "double")
    )
    if staged.problems:
        is_bad = pc.field("outcome") == "quarantined"
        columns_kept = "file string, row long, reason string, campaign_id string"
        staged.bad_rows = arrivals.frame(lambda cells: rows(cells).filter(is_bad), columns_kept)


def _new_files(landing: Landing, staged: Staged, reading: str) -> Arrivals | None:
    deliveries = staged.state.deliveries
    listed = landing.listing(staged.state, reading)

    def is_known(location: str) -> bool:
        old, new = deliveries.get(location), listed[location][1]
        return bool(old and old.digest == new.digest and (old.settings == reading or old.copy_of))

    if not SOURCES[staged.name].dated and (
        listed.keys() != deliveries.keys() or not all(map(is_known, listed))
    ):
        staged.replaced = list(deliveries.values())
        deliveries.clear()
    fresh = {location: listed[location] for location in listed if not is_known(location)}
    for location in listed.keys() - fresh.keys():  # touched, perhaps, but the same
        deliveries[location].modified_ms = listed[location][1].modified_ms
    staged.replaced += [deliveries.pop(location) for location in fresh if location in deliveries]

    originals = {d.digest: d for d in deliveries.values() if not d.copy_of}
    files = {}
    for location, (file, delivery) in fresh.items():
        deliveries[location] = delivery
        staged.arrived.append(delivery)
        original = originals.setdefault(delivery.digest, delivery)
        if original is not delivery and file.size:
            delivery.copy_of = original.name
            log.info("%s is a copy of %s, so it counts once.", delivery.name, original.name)
        elif file.size:
            files[delivery.name] = file
        else:
            raise UserError(f"{delivery.name} is empty. Deliver it again, or remove it.")
    return landing.read_files(files) if files else None


def _changed_days(groups: list[Group], staged: Staged, reading: str, since: date) -> list[Group]:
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
    for name, old in list(deliveries.items()):
        reread = not old.size and (name.partition("@")[2] or "9999") >= str(since)
        differs = (old.digest, old.settings) != (str(digests.get(name)), reading)
        if differs and (reread or not SOURCES[staged.name].dated):
            staged.replaced.append(deliveries.pop(name))
    for name in sorted(digests.keys() - deliveries.keys()):
        deliveries[name] = Delivery(name=name, digest=str(digests[name]), settings=reading)
        staged.arrived.append(deliveries[name])
    changed = {delivery.name for delivery in staged.arrived}
    return [group for group in groups if group.file in changed]


def _account(staged: Staged, groups: list[Group]) -> None:
    by_name = {delivery.name: delivery for delivery in staged.arrived}
    for group in groups:
        delivery, outcome = by_name[group.file], group.outcome
        delivery.rows[outcome] = delivery.rows.get(outcome, 0) + group.rows
        if group.cents and group.reason != "currency":
            delivery.amounts[outcome] = (
                delivery.amounts.get(outcome, 0) + Decimal(group.cents) / 100
            )
        if outcome == "accepted" and group.date:
            delivery.days[group.date] = delivery.days.get(group.date, 0) + group.rows
    staged.state.has_mcc |= any(group.mccs for group in groups)
    staged.has_ids = any(group.ids for group in groups)
