"""The choices that hold for a whole file: day or month first, decimal mark, currency."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from spendgraph.errors import UserError
from spendgraph.ingest.cells import Cells
from spendgraph.ingest.sources import NUMERIC, SOURCES, TIMES
from spendgraph.ingest.values import Reading
from spendgraph.settings import Source

_PLAIN_LEAD = 5  # fewer cells may be typing slips, and must not turn the ambiguous ones round
_QUESTIONS = {
    "day_first": (
        "the day or the month first",
        'date_format, to "dd/MM/yyyy" or "MM/dd/yyyy"',
    ),
    "decimal_comma": (
        "a decimal point or a decimal comma",
        'decimal: "." if 1,500 is fifteen hundred, or "," if 1.500 is',
    ),
}


@dataclass(frozen=True)
class Conventions:
    day_first: bool | None = None
    decimal_comma: bool | None = None
    currency: str | None = None

    def __or__(self, other: "Conventions") -> "Conventions":
        """These, with the gaps filled from the other."""
        return replace(other, **{k: v for k, v in vars(self).items() if v is not None})


def stated(source: Source, currency: str | None) -> Conventions:
    """What the settings say."""
    pattern = source.date_format or "y"
    return Conventions(
        None if pattern.startswith("y") else pattern.index("d") < pattern.index("M"),
        source.decimal and source.decimal == ",",
        currency and currency.upper(),
    )


@dataclass
class Evidence:
    votes: Counter[tuple[str, bool]] = field(default_factory=Counter)
    """Cells that can be read only one way, by convention and side."""
    doubts: dict[str, str] = field(default_factory=dict)
    """For each convention, a row that can be read both ways."""
    currencies: set[str] = field(default_factory=set)
    units: set[str] = field(default_factory=set)

    def __add__(self, other: "Evidence") -> "Evidence":
        currencies, units = self.currencies | other.currencies, self.units | other.units
        return Evidence(self.votes + other.votes, other.doubts | self.doubts, currencies, units)

    def shown(self, least: int = 1) -> Conventions:
        """What most votes say. Where some cells are in doubt, it takes a lead of `least`."""

        def winner(convention: str) -> bool | None:
            lead = self.votes[convention, True] - self.votes[convention, False]
            return lead > 0 if abs(lead) >= (least if convention in self.doubts else 1) else None

        return Conventions(winner("day_first"), winner("decimal_comma"))


def gather(cells: Cells, readings: dict[str, Reading], name: str) -> Evidence:
    evidence = Evidence()
    for column, (_, value, other, unit, _) in readings.items():
        kind = SOURCES[name].kind(column)
        if kind in (*TIMES, *NUMERIC) and value is not other:
            convention = "day_first" if kind in TIMES else "decimal_comma"
            evidence.votes[convention, True] += pc.and_(
                value.is_null(), other.is_valid()
            ).true_count
            evidence.votes[convention, False] += pc.and_(
                value.is_valid(), other.is_null()
            ).true_count
            for at in np.flatnonzero(pc.not_equal(value, other).fill_null(False))[:1]:
                evidence.doubts.setdefault(
                    convention, f"{cells.file}, row {cells.rows[at]}: {column}"
                )
        if column == "currency":
            evidence.currencies = {code.upper() for code in value.unique().drop_null().to_pylist()}
        if column == "amount" and unit is not None:
            evidence.units = set(unit.unique().drop_null().to_pylist())
    return evidence


def settle(
    files: dict[str, Evidence], name: str, fixed: Conventions, usual: Conventions, continues: bool
) -> tuple[Conventions, dict[str, Conventions]]:
    """The source's conventions, and each file's. Doubt is an error.

    The settings come first, then what a file plainly shows, then what all the rows show, then what
    was `usual`. Rows that `continue` earlier deliveries don't outvote what those established.
    """
    whole = sum(files.values(), Evidence())
    shown = replace(whole.shown(), currency=min(whole.currencies, default=None))
    common = fixed | usual | shown if continues else fixed | shown | usual
    own = {file: fixed | evidence.shown(_PLAIN_LEAD) for file, evidence in files.items()}
    for convention in _QUESTIONS:  # where files differ, none can speak for another
        if any(vars(o)[convention] not in (None, vars(common)[convention]) for o in own.values()):
            common = Conventions(**vars(common) | {convention: None})
    settled = {file: own[file] | common | evidence.shown() for file, evidence in files.items()}

    for file, evidence in files.items():
        for convention, doubt in evidence.doubts.items():
            if vars(settled[file])[convention] is None:
                either, setting = _QUESTIONS[convention]
                raise UserError(
                    f"{doubt} could have {either}, and no row settles it."
                    f"\nSet sources.{name}.{setting}."
                )
    currencies = {*whole.currencies, *filter(None, [common.currency])} or whole.units
    if len(currencies) > 1 and not (fixed.currency and whole.currencies):
        raise UserError(
            f"The transactions mix currencies ({', '.join(sorted(currencies)[:8])})."
            "\nMap amount to the billed amount; or map currency, and set feed.currency to keep one."
        )
    return common, settled
