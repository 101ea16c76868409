"""Each row's values and outcome: accepted, excluded or quarantined. No Spark."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph import mcc
from spendgraph.ingest import sources
from spendgraph.ingest.cells import Cells
from spendgraph.ingest.conventions import Conventions
from spendgraph.ingest.layout import EXTRA
from spendgraph.ingest.values import Reading, read_column
from spendgraph.settings import Settings

_EXPECTED = {
    **dict.fromkeys(sources.TIMES, "a date"),
    **dict.fromkeys((*sources.NUMERIC, "degrees"), "a number"),
    **{kind: f"one of {', '.join(words)}" for kind, words in sources.CHOICES.items()},
    "flag": "yes or no",
    "mcc": "a code of up to four digits",
}
Finding = tuple[str, str, object]
"""An outcome, its reason, and which rows it holds for."""


def _true(mask: object) -> np.ndarray:
    if isinstance(mask, pa.Array):
        return mask.fill_null(False).to_numpy(zero_copy_only=False)
    return np.asarray(mask, bool)


@dataclass(frozen=True)
class Judge:
    name: str
    settings: Settings
    conventions: Conventions
    by_file: dict[str, Conventions] = field(default_factory=dict)

    @property
    def contract(self) -> sources.Contract:
        return sources.SOURCES[self.name]

    @cached_property
    def _groups(self) -> pa.Array:
        return pa.array(mcc.categories(self.settings.categories))

    def read(self, cells: Cells) -> dict[str, Reading]:
        """Every column of the contract, and any further ones of the file."""
        blank = dict.fromkeys(self.contract.kinds, pa.nulls(len(cells.rows), pa.string()))
        date_format, timezone = self.settings.sources[self.name].date_format, self.settings.timezone
        return {
            column: read_column(values, self.contract.kind(column), date_format, timezone)
            for column, values in (blank | cells.columns).items()
        }

    def rows(self, cells: Cells, readings: dict[str, Reading]) -> pa.Table:
        """The contract's columns, then extras, file, row, outcome, reason and any date."""
        chosen = self.by_file.get(cells.file, self.conventions)
        values = {column: self._value(column, readings[column], chosen) for column in readings}
        columns = {column: values[column] for column in self.contract.kinds}
        if "timestamp" in columns:
            columns["date"] = self._day(columns["timestamp"])
        if "mcc" in columns:
            grouped = self._groups.take(columns["mcc"].cast(pa.int16()))
            columns["category"] = pc.coalesce(columns["category"], grouped)
        if self.contract.extras:
            further = {
                c.removeprefix(EXTRA): v.to_pylist()
                for c, v in values.items()
                if c.startswith(EXTRA)
            }
            maps = [[(k, v[n]) for k, v in further.items() if v[n]] for n in range(len(cells.rows))]
            columns["extras"] = pa.array(maps, pa.map_(pa.string(), pa.string()))

        findings = list(self._findings(cells, columns, readings))
        first = np.zeros(len(cells.rows), np.int16)
        for number, (_, _, holds) in reversed(list(enumerate(findings, 1))):
            first[_true(holds)] = number
        outcomes, reasons, _ = zip(("accepted", None, None), *findings, strict=True)
        where = {"file": pa.repeat(cells.file, len(first)), "row": cells.rows}
        verdict = {
            "outcome": pa.array(outcomes).take(first),
            "reason": pa.array(reasons).take(first),
        }
        return pa.table(columns | where | verdict)

    def _day(self, instants: pa.Array) -> pa.Array:
        return instants.cast(pa.timestamp("us", self.settings.timezone)).cast(pa.date32())

    def _value(self, column: str, reading: Reading, chosen: Conventions) -> pa.Array:
        kind = self.contract.kind(column)
        other = chosen.day_first if kind in sources.TIMES else chosen.decimal_comma
        value = reading.other if other else reading.value
        if kind == "indicator":
            return pc.coalesce(
                value.cast(pa.string()), reading.text or pa.scalar(None, pa.string())
            )
        if kind in ("money", "discount"):
            return pc.round(value, 2, "half_towards_infinity")
        return self._day(value) if kind == "day" else value

    def _findings(
        self, cells: Cells, columns: dict[str, pa.Array], readings: dict[str, Reading]
    ) -> Iterator[Finding]:
        """In order of precedence."""
        if cells.faults is not None:
            for fault in cells.faults.unique().drop_null().to_pylist():
                yield "quarantined", f"the row {fault}", pc.equal(cells.faults, fault)
        given = {column: reading.given for column, reading in readings.items()}
        yield "excluded", "blank", ~np.any([given[c] for c in self.contract.required], axis=0)
        if self.name == "transactions":
            yield from self._not_purchases(columns, given)
        for column, kind in self.contract.kinds.items():
            if column in self.contract.required:
                yield "quarantined", f"{column} is missing", ~given[column]
            if kind in _EXPECTED:
                unread = given[column] & _true(columns[column].is_null())
                yield "quarantined", f"{column} is not {_EXPECTED[kind]}", unread
            if (
                kind == "id"
                and b"E+" in (columns[column].buffers()[2] or pa.py_buffer(b"")).to_pybytes()
            ):
                rounded = pc.match_substring_regex(columns[column], r"^\d([.,]\d+)?E\+\d+$")
                yield "quarantined", f"{column} was rounded by a spreadsheet", rounded
        if self.contract.faults:
            rows = pa.table(columns).to_pandas(date_as_object=False)
            if self.name == "campaigns":
                unit = readings["discount"].unit
                rows["percent_sign"] = unit is not None and _true(pc.equal(unit, "%"))
                if "offer_events" not in self.settings.sources:
                    yield (
                        "quarantined",
                        "a cap needs the offer_events source",
                        sources.is_capped(rows),
                    )
            for reason, test in self.contract.faults.items():
                yield "quarantined", reason, test(rows)

    def _not_purchases(
        self, columns: dict[str, pa.Array], given: dict[str, np.ndarray]
    ) -> Iterator[Finding]:
        feed, undated = self.settings.feed, _true(columns["timestamp"].is_null())
        if undated.any():
            names = {
                c: pc.match_substring_regex(columns[c], r"(?i)^(sub-?|grand )?totals?\b")
                for c in ("customer_id", "merchant_id")
            }
            nobody = np.all(
                [~given[c] | _true(says_total) for c, says_total in names.items()], axis=0
            )
            yield "excluded", "subtotal", undated & nobody
        if self.conventions.currency and given["currency"].any():
            foreign = pc.not_equal(pc.ascii_upper(columns["currency"]), self.conventions.currency)
            yield "excluded", "currency", foreign
        if given["status"].any():
            status = pc.utf8_lower(columns["status"])

            def among(words: list[str] | tuple[str, ...]) -> np.ndarray:
                return _true(
                    pc.is_in(status, pa.array([word.lower() for word in words], pa.string()))
                )

            settled = among(feed.settled_statuses) | (
                among(sources.SETTLED) & ~among(feed.excluded_statuses)
            )
            yield (
                "excluded",
                "unsettled",
                ~settled & among([*sources.UNSETTLED, *feed.excluded_statuses]),
            )
            advice = "list it in feed.settled_statuses or feed.excluded_statuses"
            yield "quarantined", f"status is unknown: {advice}", given["status"] & ~settled
