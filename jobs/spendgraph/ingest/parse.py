"""Each row's values and outcome: accepted, excluded or quarantined. No Spark.

A transaction can also be a reversal. That is excluded, but is kept so that it cancels its row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.core import mcc
from spendgraph.core.errors import UserError
from spendgraph.ingest import parse_cell, sources, values
from spendgraph.ingest.conventions import Conventions, currency_name, may_be
from spendgraph.ingest.erased import Erasures
from spendgraph.ingest.layout import EXTRA, TRAILER, UNKNOWN, Cells, header_key, snake
from spendgraph.ingest.values import Reading, each_distinct, is_true, read_text
from spendgraph.settings import Settings, Source
from spendgraph.tables import TOKEN_PREFIX

_EXPECTED = {
    **dict.fromkeys(sources.TIMES, "a date"),
    **dict.fromkeys((*sources.NUMERIC, "degrees"), "a number"),
    **{kind: f"one of {', '.join(words)}" for kind, words in sources.CHOICES.items()},
    "flag": "yes or no",
    "mcc": "a code of up to four digits",
}
_ROUNDED = r"^-?(\d([.,]\d+[eE]\+?|[eE]\+)\d+|\d{16,}\.0)$"
_ERRORS = pa.array(["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"])
_TOTAL = r"(?i)^((sub-?|grand )?totals?|sum(me)?|trailer|trl\d*|end of|eof|\w+ (count|balance))\b"

Columns = dict[str, pa.Array]
Readings = dict[str, Reading]
Given = dict[str, np.ndarray]
Finding = tuple[str, str, object]
"""An outcome, its reason, and which rows it holds for."""


@dataclass(frozen=True)
class Parser:
    name: str
    settings: Settings
    today: date
    conventions: Conventions = field(default_factory=Conventions)
    by_file: dict[str, Conventions] = field(default_factory=dict)
    decimals: int | None = None
    """Of money. In a new warehouse, they follow the currency."""
    erasures: Erasures | None = None
    campaigns: frozenset[str] = frozenset()
    """The ids that an adjustment may name."""

    @property
    def contract(self) -> sources.Contract:
        return sources.SOURCES[self.name]

    @property
    def source(self) -> Source:
        return self.settings.sources[self.name]

    @cached_property
    def _groups(self) -> pa.Array:
        return pa.array(mcc.categories(self.settings.categories))

    def read(self, cells: Cells) -> Readings:
        """Each column that the file has, both ways where there are two."""
        columns = {
            name: column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            for name, column in cells.columns.items()
        } | {
            name: pa.repeat(text, len(cells.rows)) for name, text in cells.layout.constants.items()
        }
        for name in [name for name in columns if name.startswith(UNKNOWN)]:
            self._refuse_numbers(cells, name.removeprefix(UNKNOWN), columns.pop(name))
        date_format, clocks = self.source.date_format, columns.pop("time", None)
        if "year" in columns:
            parts = (
                values.read_column(columns.pop(c), "id").value for c in ("year", "month", "day")
            )
            joined = pc.binary_join_element_wise(*parts, "/", null_handling="replace")
            columns["timestamp"] = pc.utf8_trim(joined, "/")
            date_format = "yyyy/MM/dd"

        def reading(name: str, column: pa.Array) -> Reading:
            kind = self.contract.kind(name)
            zone = (kind == "time" and self.source.timezone) or self.settings.timezone
            try:
                if kind in sources.TIMES:
                    return values.read_times(column, clocks, date_format, zone)
                return values.read_column(column, kind)
            except pa.ArrowInvalid, pa.ArrowNotImplementedError:
                problem = f"{cells.file}: {name} can't be read from its type, {column.type}."
                raise UserError(f"{problem}\nDeliver it as text, in UTF-8.") from None

        return {name: reading(name, column) for name, column in columns.items()}

    def _refuse_numbers(self, cells: Cells, header: str, column: pa.Array) -> None:
        """A column such as Budget would otherwise leave a campaign with no cap."""
        given, point, comma, *_ = values.read_column(values.read_text(column), "discount")
        if pc.coalesce(point, comma).is_valid().true_count > given.sum() / 2:
            numeric = [c for c, kind in self.contract.optional.items() if kind in sources.NUMERIC]
            known = {c: c for c in numeric} | dict.fromkeys(("budget", "cap"), "max_total_cost")
            (nearest,) = get_close_matches(snake(header), known, 1, 0)
            raise UserError(
                f"{cells.file} has a column of numbers, {header!r}, that is not understood."
                f"\nIf it means {known[nearest]}, call it that. Else list it in"
                " sources.campaigns.ignore_columns."
            )

    def rows(self, cells: Cells, readings: Readings) -> pa.Table:
        """Typed columns, with row, outcome, reason and, in a dated source, date."""
        chosen = self.by_file.get(cells.file, self.conventions)
        columns = {name: self._value(name, readings[name], chosen) for name in readings}
        given = {name: reading.given for name, reading in readings.items()}
        if "timestamp" in columns:
            columns["date"] = self._day(columns["timestamp"])
        if "mcc" in columns:
            grouped = self._groups.take(columns["mcc"].cast(pa.int16()))
            columns["category"] = pc.coalesce(columns.get("category", grouped), grouped)
        if self.contract.extras:
            further = [(c[len(EXTRA) :], v.to_pylist()) for c, v in columns.items() if EXTRA in c]
            maps = [[(k, v[n]) for k, v in further if v[n]] for n in range(len(cells.rows))]
            columns["extras"] = pa.array(maps, pa.map_(pa.string(), pa.string()))
        if self.name == "transactions":
            self._sign(columns, given, readings)

        findings = list(self._findings(cells, columns, given, readings))
        first = np.zeros(len(cells.rows), np.int16)
        for number, (_, _, mask) in reversed(list(enumerate(findings, 1))):
            first[is_true(mask)] = number
        outcomes, reasons, _ = zip(("accepted", None, None), *findings, strict=True)
        columns |= {"stated_reason": columns["reason"]} if "reason" in columns else {}
        columns |= {"outcome": pa.array(outcomes).take(first), "row": pa.array(cells.rows)}
        rows = pa.table(columns | {"reason": pa.array(reasons).take(first)})
        kept = ~_repeated_headers(cells, np.array(outcomes)[first] == "quarantined")
        rows = rows if kept.all() else rows.filter(kept)
        if self.erasures and "customer_id" in columns:
            typed = readings["customer_id"].text.filter(kept)  # type: ignore[union-attr]
            rows = self.erasures.hide(rows, keep=True, typed=typed)
            if not self.contract.dated:  # only money rows are kept
                is_erased = pc.starts_with(rows["customer_id"], TOKEN_PREFIX).fill_null(False)
                outcome = pc.if_else(is_erased, "excluded", rows["outcome"])
                rows = rows.drop_columns("outcome").append_column("outcome", outcome)
        return rows

    def _day(self, instants: pa.Array) -> pa.Array:
        return instants.cast(pa.timestamp("us", self.settings.timezone)).cast(pa.date32())

    def _value(self, column: str, reading: Reading, chosen: Conventions) -> pa.Array:
        kind = self.contract.kind(column)
        other = chosen.day_first if kind in sources.TIMES else chosen.decimal_comma
        value = reading.other if other else reading.value
        if kind == "indicator":
            return pc.coalesce(value.cast(pa.string()), reading.text or value.cast(pa.string()))
        if kind in ("money", "discount"):
            own = parse_cell.decimals(chosen.currency)
            if self.source.minor_units:  # 4.60 is no count of cents
                is_whole = pc.equal(pc.floor(value), value)
                value = pc.if_else(is_whole, pc.divide(value, 10**own), None)
            places = own if self.decimals is None else self.decimals
            return pc.round(value, max(places, 2 * (kind == "discount")), "half_towards_infinity")
        return self._day(value) if kind == "day" else value

    def _sign(self, columns: Columns, given: Given, readings: Readings) -> None:
        """Make purchases positive and refunds negative, and turn each status into one of ours."""
        flip = -1.0 if self.source.negative == "purchase" else 1.0
        if "debit" in columns:
            debit, credit = (columns[side].fill_null(0) for side in ("debit", "credit"))
            given["amount"] = given["debit"] | given["credit"]
            amount = pc.subtract(pc.multiply(debit, flip), pc.abs(credit))
        else:
            amount = pc.multiply(columns["amount"], flip)
        sides = [pc.equal(columns["direction"], "credit")] if "direction" in columns else []
        if "amount" in readings and readings["amount"].is_credit is not None:
            sides.append(readings["amount"].is_credit)
        is_refund = np.zeros(len(amount), bool)
        for is_credit in sides:  # DR and CR outrank `negative`
            is_refund |= is_true(is_credit)
            amount = pc.if_else(is_true(is_credit.is_valid()) & (flip < 0), pc.abs(amount), amount)
        if "status" in columns:
            words = {w: kind for kind, listed in sources.STATUSES.items() for w in listed.split()}
            for kind in ("excluded", "settled", "refund", "reversed"):
                own = [word.lower() for word in getattr(self.settings.feed, f"{kind}_statuses")]
                words |= {w: kind for w in own if (kind, words.get(w)) != ("excluded", "reversed")}
            (columns["status"],) = each_distinct(
                columns["status"], lambda word: words.get(word.lower(), "unknown"), pa.string()
            )
            is_refund |= is_true(pc.equal(columns["status"], "refund"))
        columns["amount"] = pc.if_else(is_refund, pc.negate(pc.abs(amount)), amount)
        columns["unexplained_negative"] = pa.array(is_true(pc.less(amount, 0)) & ~is_refund)

    def _findings(
        self, cells: Cells, columns: Columns, given: Given, readings: Readings
    ) -> Iterator[Finding]:
        """In order of precedence."""
        contract = self.contract
        is_blank = ~np.any([given[column] for column in contract.required], axis=0)
        if contract.dated and columns["date"].null_count:
            yield "excluded", "subtotal", self._is_note(cells, columns, given) & ~is_blank
        if cells.faults is not None:
            yield "excluded", "subtotal", pc.equal(cells.faults, TRAILER)
            for fault in cells.faults.unique().drop_null().to_pylist():
                yield "quarantined", f"the row {fault}", pc.equal(cells.faults, fault)
        yield "excluded", "blank", is_blank
        if self.name == "transactions":
            yield from self._not_purchases(columns, readings)
        for column, kind in contract.kinds.items():
            if column in contract.required:
                yield "quarantined", f"{column} is missing", ~given[column]
            if column not in readings:
                continue
            value = columns[column]
            if kind in _EXPECTED:
                expected = "a whole number" if kind == "money" and self.source.minor_units else None
                unread = given[column] & is_true(value.is_null())
                yield "quarantined", f"{column} is not {expected or _EXPECTED[kind]}", unread
            if kind in ("id", "reference") and values.holds(value, b".", b",", b"+", b"#"):
                rounded = pc.match_substring_regex(value, _ROUNDED)
                yield "quarantined", f"{column} was rounded by a spreadsheet", rounded
                yield "quarantined", f"{column} is a spreadsheet error", pc.is_in(value, _ERRORS)
        if self.name == "transactions" and "status" in columns:
            yield "reversal", "reversed", pc.equal(columns["status"], "reversed")
        if self.name == "adjustments":
            is_known = pc.is_in(columns["campaign_id"], pa.array(self.campaigns, pa.string()))
            yield "quarantined", "campaign_id is not a known campaign", pc.invert(is_known)
        if contract.faults:
            rows = pa.table(columns).to_pandas(date_as_object=False)
            rows = rows.reindex(columns=list({*rows, *contract.kinds}))
            if self.name == "campaigns":
                unit = readings["discount"].unit
                rows["percent_sign"] = unit is not None and is_true(pc.equal(unit, "%"))
                blind = sources.is_capped(rows) & ("offer_events" not in self.settings.sources)
                yield "quarantined", "a cap needs the offer_events source", blind
            for reason, test in contract.faults.items():
                yield "quarantined", reason, test(rows)

    def _is_note(self, cells: Cells, columns: Columns, given: Given) -> np.ndarray:
        """A subtotal or a trailer has no date. It names nobody, says what it is, or is prose."""
        required = self.contract.required
        is_alone = np.sum([given[column] for column in required], axis=0) == 1
        says_so, names_someone = np.zeros((2, len(is_alone)), bool)
        for column in required.keys() & cells.columns.keys():
            text = read_text(cells.columns[column])
            is_label = is_true(pc.match_substring_regex(text, _TOTAL))
            is_row = is_true(pc.match_substring_regex(text, r"([,;|\t].*){3}"))  # in one cell
            says_so |= is_label & (column != "merchant_id")  # Total Wine is a merchant
            says_so |= is_alone & is_true(pc.match_substring(text, " ")) & ~is_row
            names_someone |= given[column] & (is_row | ~is_label & (required[column] == "id"))
        return is_true(columns["date"].is_null()) & (says_so | ~names_someone)

    def _not_purchases(self, columns: Columns, readings: Readings) -> Iterator[Finding]:
        if (when := readings["timestamp"].text) is not None and columns["date"].null_count:
            yield "excluded", "unsettled", pc.match_substring_regex(when, r"(?i)^(pending|proces)")
        if "currency" in columns and (kept := self.settings.feed.currency):

            def kind(text: str) -> str:
                if may_be(currency_name(text), currency_name(kept)):
                    return "ours"
                return "foreign" if parse_cell.currency_codes(text) else "unknown"

            (currency,) = each_distinct(columns["currency"], kind, pa.string())
            yield "excluded", "currency", pc.equal(currency, "foreign")
            yield "quarantined", "currency is not one that is known", pc.equal(currency, "unknown")
        if "status" in columns:
            status, ids = columns["status"], [c for c in columns if c.endswith("transaction_id")]
            has_id = np.any([readings[column].given for column in ids], axis=0)
            yield "excluded", "unsettled", pc.equal(status, "excluded")
            yield "excluded", "unsettled", is_true(pc.equal(status, "reversed")) & ~has_id
            advice = "list it in feed.settled_statuses or feed.excluded_statuses"
            yield "quarantined", f"status is unknown: {advice}", pc.equal(status, "unknown")


def _repeated_headers(cells: Cells, is_bad: np.ndarray) -> np.ndarray:
    """Files that were joined repeat their header. One in another order would shift the rows."""
    layout, found = cells.layout, np.zeros(len(cells.rows), bool)
    texts = {c: column for c, column in cells.columns.items() if column.type == pa.string()}
    if texts and (layout.delimiter or layout.header_row):
        keys = set(map(header_key, filter(None, layout.headers)))
        first = next(iter(texts.values()))
        suspects = np.flatnonzero(is_bad | is_true(pc.is_in(first, pa.array(layout.headers))))
        own = [header_key(layout.headers[layout.positions[column]]) for column in texts]
        theirs = zip(*(column.take(suspects).to_pylist() for column in texts.values()), strict=True)
        for at, row in zip(suspects, theirs, strict=True):
            typed = [header_key(cell or "") for cell in row]
            found[at] = typed == own
            if not found[at] and len(keys.intersection(typed)) >= 2:
                raise UserError(
                    f"{cells.file} has a second, different header at row {cells.rows[at]}."
                    "\nDeliver each part as a file of its own."
                )
    return found
