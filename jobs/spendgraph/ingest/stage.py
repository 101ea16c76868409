"""What is new in each source: discovered, read, parsed and validated. Nothing here writes."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from spendgraph import tables
from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.errors import UserError
from spendgraph.core.frames import Rows, as_frame
from spendgraph.ingest import batches, discover, erased, validate
from spendgraph.ingest.accounts import Staged, changed_days, table_days
from spendgraph.ingest.batches import Batches, Parsed
from spendgraph.ingest.conventions import Conventions, Evidence, settle, stated
from spendgraph.ingest.discover import Landed
from spendgraph.ingest.layout import Cells, Origin
from spendgraph.ingest.merge import merge
from spendgraph.ingest.parse import Parser
from spendgraph.ingest.parse_cell import decimals
from spendgraph.ingest.parts import Write
from spendgraph.ingest.sources import SOURCES
from spendgraph.ingest.summary import Group, Summary, parse
from spendgraph.runtime.ledger import SourceState, fingerprint
from spendgraph.runtime.warehouse import Warehouse
from spendgraph.settings import Settings, escape_pattern


@dataclass(eq=False)
class Ready:
    """A source's changes, ready to commit."""

    staged: Staged
    rows: DataFrame | None = None
    """All the rows of an undated source, if it has changed, each with its outcome."""
    bad_rows: Rows | None = None
    writes: list[Write] = field(default_factory=list)

    def after(self, warehouse: Warehouse) -> DataFrame:
        """The source's stored rows and its new ones, for a check that only asks what exists."""
        table = SOURCES[self.staged.name].table
        new = [
            self.rows and self.rows.where("outcome = 'accepted'"),
            *(as_frame(warehouse.spark, w.rows) for w in self.writes if w.table is table),
        ]
        return reduce(
            DataFrame.unionByName,
            (rows.select(*table.columns) for rows in new if rows is not None),
            warehouse.read(table),
        )


def reading(settings: Settings, name: str) -> str:
    """A hash of how a source is read. When it changes, the files that are there are read again.

    A setting that is at its default adds nothing, so a new release has no file read again.
    """
    source, feed = settings.sources[name], settings.feed
    return fingerprint(
        source.model_dump(include={"columns", "encoding", "date_format", "decimal"})
        | source.model_dump(
            exclude={"path", "table", "reread_days", "rolling"}, exclude_defaults=True
        ),
        feed.model_dump(include={"currency", "settled_statuses", "excluded_statuses"})
        | feed.model_dump(include={"refund_statuses", "reversed_statuses"}, exclude_defaults=True),
        (settings.timezone, settings.categories),
        name == "campaigns" and "offer_events" in settings.sources,
    )


def stage_all(warehouse: Warehouse, first: date, last: date) -> dict[str, Ready]:
    """A table source is read again from its window before `first`."""
    settings, ledger = warehouse.settings, warehouse.ledger
    erasures, places = erased.erasures(settings, ledger), ledger.decimals
    ready: dict[str, Ready] = {}
    for name in (name for name in SOURCES if name in settings.sources):
        parser = Parser(name, settings, last, decimals=places, erasures=erasures)
        if name == "adjustments":
            parser = replace(parser, campaigns=_campaign_ids(warehouse, ready.get("campaigns")))
        ready[name] = _stage(warehouse, parser, first)
        if places is None:
            places = decimals(ready["transactions"].staged.state.currency)
    has_mcc = any(
        ready[n].staged.state.has_mcc for n in ("transactions", "merchants") if n in ready
    )
    if settings.has_consent and not has_mcc and settings.marketing.sensitive_categories is None:
        raise UserError(
            "There are no MCCs, so sensitive purchases (health, belief, gambling...) can't be told."
            "\nMap the mcc column, or list marketing.sensitive_categories, even as []."
        )
    if (sheet := ready.get("campaigns")) and sheet.bad_rows is not None:
        sheet.staged.problems = [
            f"Campaign {row.campaign_id or '(no id)'} ({row.file}, row {row.row}): {row.reason}."
            for row in as_frame(warehouse.spark, sheet.bad_rows).collect()
        ]
        if not sheet.staged.counts["accepted"] and "campaigns" not in ledger.versions:
            raise UserError(
                f"{sheet.staged.problems[0]}\nNo campaign can run, so nothing was changed."
            )
    return ready


def _campaign_ids(warehouse: Warehouse, sheet: Ready | None) -> frozenset[str]:
    rows = sheet.after(warehouse) if sheet else warehouse.read(tables.CAMPAIGNS)
    return frozenset(row.campaign_id for row in rows.select("campaign_id").collect())


def read_sheet(warehouse: Warehouse) -> DataFrame:
    """The campaigns source as it stands, each row with its outcome. Save no ledger after this."""
    ledger = warehouse.ledger
    ledger.sources.get("campaigns", SourceState()).deliveries.clear()
    parser = Parser("campaigns", warehouse.settings, date.today(), decimals=ledger.decimals)
    rows = _stage(warehouse, parser, date.today()).rows
    assert rows is not None
    return rows


def _stage(warehouse: Warehouse, parser: Parser, first: date) -> Ready:
    name, source, dated = parser.name, parser.source, parser.contract.dated
    before = warehouse.ledger.sources.get(name, SourceState())
    staged = Staged(name, state := before.model_copy(deep=True))
    how, place = (
        reading(warehouse.settings, name),
        source.table or str(source.path).replace("\\", ""),
    )
    is_table, since = bool(source.table) or warehouse.files.exists(f"{place}/_delta_log"), None
    if is_table and dated:
        if state.read_to and not any(d.settings != how for d in table_days(state, state.read_to)):
            since = min(first, state.read_to) - timedelta(days=source.reread_days)
        state.read_to = max(parser.today, state.read_to or parser.today)
    found = (
        batches.of_table(warehouse, name, place, since)
        if is_table
        else _new_files(warehouse, staged, place, how)
    )
    if found is None:
        return Ready(staged)

    parsed = parse_all(
        found, parser, staged, hashed=is_table, trusted=dated and bool(before.deliveries)
    )
    offsets = _offsets(parsed.summaries)
    groups = [
        _placed(group, summary, offsets, is_table)
        for summary in parsed.summaries
        for group in summary.groups
    ]
    if is_table:
        groups = changed_days(groups, staged, how, since or LONG_AGO)
        if not staged.arrivals and state.deliveries.keys() == before.deliveries.keys():
            return Ready(staged)
    staged.summaries = parsed.summaries
    staged.account(groups)
    _validate(staged, before, groups, warehouse.settings)
    return _ready(warehouse, staged, parsed, offsets, is_table)


def _new_files(warehouse: Warehouse, staged: Staged, place: str, how: str) -> Batches | None:
    """Only a file that looks changed is opened, to hash it."""
    name, state, files = staged.name, staged.state, warehouse.files
    source, dated = warehouse.settings.sources[name], SOURCES[name].dated
    there = files.find(escape_pattern(place) if files.exists(place) else str(source.path))
    # An empty file is an upload that has only begun, or an empty part of Spark's output.
    found = {
        os.path.relpath(f"/{file.path}", f"/{warehouse.root}"): file
        for file in there
        if file.size and discover.is_delivery(file.name)
    }
    if not found and not (state.deliveries and dated):
        why = (
            f"only empty or unfinished files, such as {there[0].name}"
            if there
            else f"no file: {place}"
        )
        raise UserError(f"sources.{name}.path matches {why}")
    known, landed = state.by_location(), []
    for location, file in found.items():
        old, origin = known.get(location), Origin(file.name, file.path, name, source)
        if old and (old.size, old.modified_ms) == (file.size, file.modified_ms):
            digests: tuple[str, ...] = (old.digest,)
        else:
            batches.check_size(warehouse, origin, file)
            digests = batches.digests(warehouse, origin, file)
        landed.append(Landed(location, file.size, file.modified_ms, digests))
    now = {(file.location, file.digests[0], how) for file in landed}
    if not dated and now != {
        (at, d.digest, how if d.copy_of else d.settings) for at, d in known.items()
    }:
        staged.mended = {d.name for d in state.deliveries.values() if d.rows.get("quarantined")}
        state.deliveries.clear()  # an undated source is all of its files as they stand
    staged.arrivals = discover.match(state, landed, how, source.rolling and dated)
    arrived = [(a.delivery.name, found[a.delivery.location]) for a in staged.arrivals]
    origins = [(Origin(label, file.path, name, source), file) for label, file in arrived]
    return batches.of_files(warehouse, origins) if origins else None


def parse_all(
    found: Batches, parser: Parser, staged: Staged, hashed: bool, trusted: bool
) -> Parsed:
    """Rows are parsed as the source usually writes them; again only if they prove otherwise."""
    name, state, feed = parser.name, staged.state, parser.settings.feed
    usual = Conventions(state.day_first, state.decimal_comma, state.currency)
    fixed = stated(parser.source, feed.currency if name == "transactions" else None)
    guess = fixed | usual
    for cells in found.head:
        guess |= parse(parser, cells)[0].evidence.shown()
    parsed = found.parse(partial(_parse_cells, replace(parser, conventions=guess), hashed))
    validate.refuse_cards(parsed.summaries, name, trusted)
    evidence: dict[str, Evidence] = defaultdict(Evidence)
    for summary in parsed.summaries:
        evidence[summary.file] += summary.evidence
    common, by_file = settle(evidence, name, fixed, usual, parser.contract.dated)
    state.day_first, state.decimal_comma, state.currency = vars(common).values()
    if any(own.effect != guess.effect for own in by_file.values()):
        return found.parse(
            partial(_parse_cells, replace(parser, conventions=common, by_file=by_file), hashed)
        )
    return parsed


def _parse_cells(parser: Parser, hashed: bool, cells: Cells) -> tuple[Summary, pa.Table]:
    summary, rows = parse(parser, cells, hashed=hashed)
    kept = {*parser.contract.table.columns, "row", "outcome", "reason"} - {"month"}
    rows = rows.select([column for column in rows.column_names if column in kept])
    return summary, batches.by_merchant(rows) if parser.name == "transactions" else rows


def _offsets(summaries: list[Summary]) -> dict[tuple[str, int], int]:
    """How many rows of its file come before each part."""
    spans = {(summary.file, summary.part[0]): summary.span for summary in summaries}
    before: Counter[str] = Counter()
    offsets = {}
    for (file, part), span in sorted(spans.items()):
        offsets[file, part] = before[file]
        before[file] += span
    return offsets


def _placed(group: Group, summary: Summary, offsets: dict, is_table: bool) -> Group:
    """A bad row of a sheet is named by that sheet's own numbers."""
    part, title = summary.part
    if is_table:
        return group._replace(first_row=None)
    if title and part and group.outcome == "quarantined":
        return group._replace(reason=f"{group.reason}, in {title!r}")
    return group._replace(first_row=(group.first_row or 0) + offsets[summary.file, part])


def _validate(staged: Staged, before: SourceState, groups: list[Group], settings: Settings) -> None:
    name, state = staged.name, staged.state
    reread = {arrival.delivery.name for arrival in staged.arrivals if arrival.reread}
    staged.stops += validate.lost_columns(
        [s for s in staged.summaries if s.file not in reread], name, state
    )
    state.has_mcc |= any(summary.counts["mcc"] for summary in staged.summaries)
    problem, share = validate.bad_rows(groups, name)
    staged.problems += [problem] * bool(problem)
    if share > settings.feed.max_bad_share and name not in ("campaigns", "adjustments"):
        staged.stops.append(f"{problem}\nThat is over feed.max_bad_share. Mend the file.")
    had, has = (sum(map(s.total, ("accepted", "excluded", "quarantined"))) for s in (before, state))
    if name in ("customers", "merchants") and has < validate.LEAST_KEPT * had:
        staged.stops.append(
            f"{name} has {has:,} rows, where it had {had:,}.\nDeliver it again, whole."
        )


def _ready(
    warehouse: Warehouse, staged: Staged, parsed: Parsed, offsets: dict, is_table: bool
) -> Ready:
    name, contract = staged.name, SOURCES[staged.name]
    names = pa.array([arrival.delivery.name for arrival in staged.arrivals], pa.string())
    times = pa.array([a.delivery.delivered_ms for a in staged.arrivals], pa.timestamp("ms", "UTC"))
    titles = {(s.file, s.part[0]): s.part[1] for s in parsed.summaries if all(s.part)}

    def finish(outcomes: list[str], file: str, part: int, rows: pa.Table) -> pa.Table:
        if not (wanted := pc.is_in(rows["outcome"], pa.array(outcomes))).to_numpy().all():
            rows = rows.filter(wanted)
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        columns |= {"source": pa.repeat(name, len(rows)), "file": pa.repeat(file, len(rows))}
        if outcomes == ["quarantined"] and (title := titles.get((file, part))):
            columns["reason"] = pc.binary_join_element_wise(rows["reason"], f", in {title!r}", "")
        else:
            columns["row"] = (
                pa.nulls(len(rows)) if is_table else pc.add(rows["row"], offsets[file, part])
            )
        if contract.dated:
            columns["month"] = pc.floor_temporal(rows["date"], unit="month")
            if is_table:
                day = rows["date"].cast(pa.string())
                columns["file"] = pc.binary_join_element_wise(file, day, "@", null_handling="skip")
        at = pc.index_in(columns["file"], names)
        rows = pa.table(columns | {"delivered_at": times.take(at)})
        return rows.filter(at.is_valid()) if at.null_count else rows

    def frame(outcomes: list[str], columns: str) -> Rows:
        return parsed.rows(partial(finish, outcomes), columns)

    ready, table = Ready(staged), contract.table
    if staged.problems:
        ready.bad_rows = frame(["quarantined"], f"{tables.QUARANTINE.ddl()}, campaign_id string")
    if not contract.dated:
        more = "file string, row long, delivered_at timestamp, outcome string"
        ready.rows = as_frame(
            warehouse.spark, frame(["accepted", "quarantined"], f"{table.ddl()}, {more}")
        )
        return ready
    new = keys = frame(["accepted", "reversal"], f"{table.ddl()}, outcome string")
    if parsed.parcels is not None:  # Spark can't tell Python which columns it needs
        ids = ("customer_id", "transaction_id", "original_transaction_id", "outcome")
        keys = frame(["accepted", "reversal"], ", ".join(f"{column} string" for column in ids))
    ready.writes = merge(warehouse, staged, new, keys)
    if table is tables.PURCHASES and not warehouse.settings.sources[staged.name].negative:
        staged.stops += validate.wrong_sign(staged.state)
    return ready
