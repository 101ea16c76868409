"""Each row's values and outcome: accepted, excluded or quarantined. No Spark.

A transaction can also be a reversal. That is excluded, but is kept so that it cancels its row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph import mcc
from spendgraph.errors import UserError
from spendgraph.ingest import sources, spellings
from spendgraph.ingest.conventions import Conventions, currency_name, may_be
from spendgraph.ingest.erased import Erasures
from spendgraph.ingest.layout import EXTRA, Cells, header_key
from spendgraph.ingest.values import (
    Reading,
    each_distinct,
    holds,
    is_true,
    read_column,
    read_text,
    read_times,
)
from spendgraph.settings import Settings, Source

_EXPECTED = {
    **dict.fromkeys(sources.TIMES, "a date"),
    **dict.fromkeys((*sources.NUMERIC, "degrees"), "a number"),
    **{kind: f"one of {', '.join(words)}" for kind, words in sources.CHOICES.items()},
    "flag": "yes or no",
    "mcc": "a code of up to four digits",
}
_ROUNDED = r"^-?(\d([.,]\d+[eE]\+?|[eE]\+)\d+|\d{16,}\.0)$"
_TOTAL = r"(?i)^((sub-?|grand )?totals?|sum|trailer|trl|end of|eof|(record|row) count)\b"

Columns = dict[str, pa.Array]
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

    @property
    def contract(self) -> sources.Contract:
        return sources.SOURCES[self.name]

    @property
    def source(self) -> Source:
        return self.settings.sources[self.name]

    @cached_property
    def _groups(self) -> pa.Array:
        return pa.array(mcc.categories(self.settings.categories))

    def read(self, cells: Cells) -> dict[str, Reading]:
        """Each column that the file has, both ways where there are two."""
        columns = {
            name: column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            for name, column in cells.columns.items()
        } | {
            name: pa.repeat(text, len(cells.rows)) for name, text in cells.layout.constants.items()
        }
        date_format, clocks = self.source.date_format, columns.pop("time", None)
        if "year" in columns:
            parts = (read_text(columns.pop(part)) for part in sources.STAND_INS["timestamp"])
            columns["timestamp"] = pc.binary_join_element_wise(*parts, "/", null_handling="replace")
            columns["timestamp"] = pc.utf8_trim(columns["timestamp"], "/")
            date_format = "yyyy/MM/dd"

        def reading(name: str, column: pa.Array) -> Reading:
            if (kind := self.contract.kind(name)) not in sources.TIMES:
                return read_column(column, kind)
            timezone = (kind == "time" and self.source.timezone) or self.settings.timezone
            return read_times(column, clocks, date_format, timezone)

        return {name: reading(name, column) for name, column in columns.items()}

    def rows(self, cells: Cells, readings: dict[str, Reading]) -> pa.Table:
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
            self._sign(columns, given)

        findings = list(self._findings(cells, columns, given, readings))
        first = np.zeros(len(cells.rows), np.int16)
        for number, (_, _, mask) in reversed(list(enumerate(findings, 1))):
            first[is_true(mask)] = number
        outcomes, reasons, _ = zip(("accepted", None, None), *findings, strict=True)
        columns |= {"outcome": pa.array(outcomes).take(first), "row": pa.array(cells.rows)}
        rows = pa.table(columns | {"reason": pa.array(reasons).take(first)})
        kept = ~_repeated_headers(cells, np.array(outcomes)[first] == "quarantined")
        rows = rows if kept.all() else rows.filter(kept)
        if self.erasures and "customer_id" in columns:
            typed = readings["customer_id"].text.filter(kept)  # type: ignore[union-attr]
            rows = self.erasures.hide(rows, keep=self.contract.dated, typed=typed)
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
            own = spellings.decimals(chosen.currency)
            if self.source.minor_units:  # 4.60 is no count of cents
                value = pc.if_else(
                    pc.equal(pc.floor(value), value), pc.divide(value, 10**own), None
                )
            places = own if self.decimals is None else self.decimals
            return pc.round(value, max(places, 2 * (kind == "discount")), "half_towards_infinity")
        return self._day(value) if kind == "day" else value

    def _sign(self, columns: Columns, given: dict[str, np.ndarray]) -> None:
        """Make purchases positive and refunds negative, and turn each status into one of ours."""
        flip = -1.0 if self.source.negative == "purchase" else 1.0
        if "debit" in columns:
            debit, credit = (columns[side].fill_null(0) for side in ("debit", "credit"))
            given["amount"] = given["debit"] | given["credit"]
            amount = pc.subtract(pc.multiply(debit, flip), pc.abs(credit))
        else:
            amount = pc.multiply(columns["amount"], flip)
        is_refund = np.zeros(len(amount), bool)
        if "direction" in columns:
            is_refund |= is_true(pc.equal(columns["direction"], "credit"))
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
        self,
        cells: Cells,
        columns: Columns,
        given: dict[str, np.ndarray],
        readings: dict[str, Reading],
    ) -> Iterator[Finding]:
        """In order of precedence."""
        contract = self.contract
        if cells.faults is not None:
            for fault in cells.faults.unique().drop_null().to_pylist():
                yield "quarantined", f"the row {fault}", pc.equal(cells.faults, fault)
        yield "excluded", "blank", ~np.any([given[c] for c in contract.required], axis=0)
        if contract.dated and columns["date"].null_count:
            yield "excluded", "subtotal", self._is_note(cells, columns, given)
        if self.name == "transactions":
            yield from self._not_purchases(columns, readings)
        for column, kind in contract.kinds.items():
            if column in contract.required:
                yield "quarantined", f"{column} is missing", ~given[column]
            if column in readings and kind in _EXPECTED:
                expected = "a whole number" if kind == "money" and self.source.minor_units else None
                unread = given[column] & is_true(columns[column].is_null())
                yield "quarantined", f"{column} is not {expected or _EXPECTED[kind]}", unread
            if (
                column in readings
                and kind in ("id", "reference")
                and holds(columns[column], b".", b",", b"+")
            ):
                rounded = pc.match_substring_regex(columns[column], _ROUNDED)
                yield "quarantined", f"{column} was rounded by a spreadsheet", rounded
        if self.name == "transactions" and "status" in columns:
            yield "reversal", "reversed", pc.equal(columns["status"], "reversed")
        if contract.faults:
            rows = pa.table(columns).to_pandas(date_as_object=False)
            rows = rows.reindex(columns=list({*rows, *contract.kinds}))
            if self.name == "campaigns":
                unit = readings["discount"].unit
                rows["percent_sign"] = unit is not None and is_true(pc.equal(unit, "%"))
                if "offer_events" not in self.settings.sources:
                    yield (
                        "quarantined",
                        "a cap needs the offer_events source",
                        sources.is_capped(rows),
                    )
            for reason, test in contract.faults.items():
                yield "quarantined", reason, test(rows)

    def _is_note(self, cells: Cells, columns: Columns, given: dict[str, np.ndarray]) -> np.ndarray:
        """A subtotal or a trailer has no date. It names nobody, or says what it is."""
        texts = [read_text(cells.columns[c]) for c in self.contract.required if c in cells.columns]
        says_total = np.any([is_true(pc.match_substring_regex(t, _TOTAL)) for t in texts], axis=0)
        is_prose = np.any([is_true(pc.match_substring(t, " ")) for t in texts], axis=0)
        alone = np.sum([given[column] for column in self.contract.required], axis=0) == 1
        ids = [given[c] for c, kind in self.contract.required.items() if kind == "id"]
        is_note = says_total | (alone & is_prose) | ~np.any(ids, axis=0)
        return is_true(columns["date"].is_null()) & is_note

    def _not_purchases(self, columns: Columns, readings: dict[str, Reading]) -> Iterator[Finding]:
        if (when := readings["timestamp"].text) is not None and columns["date"].null_count:
            yield "excluded", "unsettled", pc.match_substring_regex(when, r"(?i)^(pending|proces)")
        if "currency" in columns and (kept := self.settings.feed.currency):

            def kind(text: str) -> str:
                if may_be(currency_name(text), currency_name(kept)):
                    return "ours"
                return "foreign" if spellings.currency_codes(text) else "unknown"

            (currency,) = each_distinct(columns["currency"], kind, pa.string())
            yield "excluded", "currency", pc.equal(currency, "foreign")
            yield "quarantined", "currency is not one that is known", pc.equal(currency, "unknown")
        if "status" in columns:
            status, ids = columns["status"], [c for c in columns if c.endswith("transaction_id")]
            has_id = np.any([readings[column].given for column in ids], axis=0)
            is_reversed = is_true(pc.equal(status, "reversed"))
            yield (
                "excluded",
                "unsettled",
                is_true(pc.equal(status, "excluded")) | is_reversed & ~has_id,
            )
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
