"""The choices that hold for a whole file: day or month first, decimal mark, currency."""

from collections import Counter
from dataclasses import dataclass, field, replace

from spendgraph.core.errors import UserError
from spendgraph.ingest.parse_cell import currency_codes, decimals
from spendgraph.settings import Source

_PLAIN_LEAD = 5  # fewer cells may be typing slips, and must not turn the ambiguous ones round
_QUESTIONS = {
    "day_first": ("the day or the month first", 'date_format, to "dd/MM/yyyy" or "MM/dd/yyyy"'),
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

    def __or__(self, other: Conventions) -> Conventions:
        """These, with the gaps filled from the other."""
        return replace(other, **{k: v for k, v in vars(self).items() if v is not None})

    @property
    def effect(self) -> tuple[bool, bool, int]:
        """Two sets of conventions with the same effect give the same rows."""
        return bool(self.day_first), bool(self.decimal_comma), decimals(self.currency)


def currency_name(text: str) -> str:
    """Its ISO code, where the text can mean only one."""
    codes = currency_codes(text)
    return min(codes) if len(codes) == 1 else text.upper()


def stated(source: Source, currency: str | None) -> Conventions:
    """What the settings say."""
    pattern = source.date_format or "y"
    return Conventions(
        None if pattern.startswith("y") else pattern.index("d") < pattern.index("M"),
        source.decimal and source.decimal == ",",
        currency and currency_name(currency),
    )


@dataclass
class Evidence:
    votes: Counter[tuple[str, bool]] = field(default_factory=Counter)
    """Cells that can be read only one way, by convention and side."""
    doubts: dict[str, str] = field(default_factory=dict)
    """For each convention, a row that can be read both ways."""
    currencies: set[str] = field(default_factory=set)
    units: set[str] = field(default_factory=set)

    def __add__(self, other: Evidence) -> Evidence:
        currencies, units = self.currencies | other.currencies, self.units | other.units
        return Evidence(self.votes + other.votes, other.doubts | self.doubts, currencies, units)

    def lead(self, convention: str) -> int:
        return self.votes[convention, True] - self.votes[convention, False]

    def shown(self, least: float = 1) -> Conventions:
        """What most votes say. Where some cells are in doubt, it takes a lead of `least`."""

        def winner(convention: str) -> bool | None:
            lead = self.lead(convention)
            return lead > 0 if abs(lead) >= (least if convention in self.doubts else 1) else None

        coded = {unit for unit in self.units if unit.isalpha() and currency_codes(unit)}
        currency = min(self.currencies or coded, default=None)
        return Conventions(winner("day_first"), winner("decimal_comma"), currency)


def settle(
    files: dict[str, Evidence], name: str, fixed: Conventions, usual: Conventions, dated: bool
) -> tuple[Conventions, dict[str, Conventions]]:
    """The source's conventions, and each file's. Doubt is an error.

    The settings come first, then what a file plainly shows, then what was `usual`, then what all
    the rows show. An undated file is edited in place, so new rows never turn its old ones round.
    """
    whole = sum(files.values(), Evidence())
    common = fixed | usual | whole.shown()
    if decimals(common.currency) == 3 and name == "transactions":  # 12.345 dinars is no thousand
        common |= Conventions(decimal_comma=False)
    own = {
        file: fixed | replace(evidence.shown(_PLAIN_LEAD if dated else float("inf")), currency=None)
        for file, evidence in files.items()
    }
    for convention in _QUESTIONS:  # where files differ, none can speak for another
        if any(vars(o)[convention] not in (None, vars(common)[convention]) for o in own.values()):
            common = Conventions(**vars(common) | {convention: None})
    settled = {file: own[file] | common | evidence.shown() for file, evidence in files.items()}

    for file, evidence in files.items():
        if evidence.lead("year_first") > 0 and usual.day_first is None:
            raise UserError(
                f"{file} has dates with two-digit years, which may come first or last."
                f'\nSet sources.{name}.date_format, such as "yy/MM/dd" or "dd/MM/yy".'
            )
        for convention, doubt in evidence.doubts.items():
            if vars(settled[file])[convention] is None:
                either, setting = _QUESTIONS[convention]
                problem = f"{doubt} could have {either}, and no row settles it."
                raise UserError(f"{problem}\nSet sources.{name}.{setting}.")
    named = {*whole.currencies, *whole.units, *filter(None, [common.currency])}
    is_one = not named or any(all(may_be(text, one) for text in named) for one in named)
    if not is_one and not (fixed.currency and whole.currencies):
        raise UserError(
            f"The transactions mix currencies ({', '.join(sorted(named)[:8])})."
            "\nMap amount to the billed amount; or map currency, and set feed.currency to keep one."
        )
    return common, settled


def may_be(text: str, currency: str) -> bool:
    """A bare $ can be any country's dollar or peso."""
    is_shared = text == "$" and currency.isalpha() and currency not in ("EUR", "GBP")
    return text == currency or currency in currency_codes(text) or is_shared
