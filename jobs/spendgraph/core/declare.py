"""The vocabulary of the two declarations, tables.py and pipeline.py."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

from spendgraph.core.cadence import DAY, LONG_AGO, Cadence, month_end

Span = tuple[date, date]


class Window(NamedTuple):
    """The days that a job for `as_of` may see."""

    as_of: date
    first: date
    last: date


class Column(NamedTuple):
    type: str
    comment: str


@dataclass(frozen=True, eq=False)
class Table:
    """A Delta table. One with a cadence is keyed and partitioned by `as_of` as well."""

    name: str
    grain: str
    columns: dict[str, Column]
    cadence: Cadence | None = None
    key: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    """SQL conditions that no row may break."""
    record: bool = False
    """Once published, never rebuilt."""
    final: bool = False
    """A record of money. It is only appended to, and stands even before it is published."""
    may_be_null: tuple[str, ...] = ()
    """Columns of the key that some rows lack."""
    money: bool = False
    """An erased customer's rows stay, under a token."""
    copy: bool = False
    """Only another layout of rows that its readers also declare. It is never published."""
    shared: bool = False
    """Several jobs write it, each the rows of one `model`."""
    visible_from: str | None = None
    """Of an undated table, the column with the first night that may see each row."""

    @property
    def fields(self) -> dict[str, Column]:
        as_of = {"as_of": Column("date", "The last business day included")} if self.cadence else {}
        return as_of | self.columns

    def ddl(self, among: Iterable[str] | None = None) -> str:
        """Names and types, for Spark: of all its columns, or of those `among` these names."""
        names = self.fields if among is None else [name for name in among if name in self.fields]
        return ", ".join(f"{name} {self.fields[name].type}" for name in names)

    @property
    def partition(self) -> str | None:
        return "as_of" if self.cadence else "month" if "month" in self.columns else None

    def now(self) -> Read:
        """An undated table as it stands, or a derived one at the reading job's date."""
        return Read(self, lambda as_of: [(as_of, as_of)] if self.cadence else [])

    def trailing(self, *, days: int = 0, months: int = 0) -> Read:
        """The rows of so many days, or calendar months, ending at the job's date."""
        if months:
            return Read(self, lambda as_of: [(month_end(as_of, months) + DAY, as_of)])
        return Read(self, lambda as_of: [(as_of - (days - 1) * DAY, as_of)])

    def to_date(self) -> Read:
        return Read(self, lambda as_of: [(LONG_AGO, as_of)])

    def earlier(self) -> Read:
        """What a record held before the job's date."""
        return Read(self, lambda as_of: [(LONG_AGO, as_of - DAY)])

    def months_ago(self, months: Iterable[int]) -> Read:
        """Month-end snapshots. Those that the history is too short for are left out."""
        ages = list(months)
        return Read(self, lambda as_of: [(month_end(as_of, age),) * 2 for age in ages])

    def as_served(
        self, day: Callable[[date], date], last: Callable[[date], date] | None = None
    ) -> Read:
        """Past scores of that day, or up to `last`, where they were made. None is built for it."""
        return Read(self, lambda as_of: [(day(as_of), (last or day)(as_of))], served=True)

    def as_it_was(self, *, before: bool = False) -> Read:
        """For the job that writes it: its newest snapshot, which it continues but doesn't need.

        That is of the job's own date, when it is rebuilt, unless it must be from `before`.
        """
        spans = (self.earlier() if before else self.to_date()).spans
        return Read(self, spans, own=True)


@dataclass(frozen=True)
class Read:
    """The dates of a table that a job may see. The runner cuts the table to them."""

    table: Table
    spans: Callable[[date], list[Span]]
    own: bool = False
    served: bool = False


@dataclass(frozen=True)
class Model:
    """A kind of model. One job trains it, the warehouse stores it, and other jobs apply it."""

    name: str
    type: Any
    """Of what is stored."""
    scores: Table
    score: str
    """The column of `scores` that it gives."""


class Amendment(NamedTuple):
    """How a job's newest rows follow a source that changes before the job is due again."""

    function: partial[Any]
    """From the rows and the source, it gives the rows to keep, and those to set aside."""
    source: Table
    aside: Table
    """Holds the rows that were set aside, which the function is given again the next time."""


class Progress(NamedTuple):
    """How far the warehouse has come. A job that asks for it can skip what it has seen."""

    first_night: date
    last_night: date | None
    """When the job last ran, unless its settings have changed since."""
    changed: dict[str, set[date]]
    """By table, the days whose rows have changed since then."""
    days: dict[str, set[date]]
    """By table, the days that have ever had rows."""
    decimals: int
    upgraded_on: date
    """The last statement of format 1."""


@dataclass(frozen=True, eq=False)
class Job:
    """A pure function, called with `reads` by keyword. It returns a frame for each of `writes`.

    A function that takes `as_of` is called once for each date. One that doesn't builds many
    dates in one pass: each row of its dated inputs carries the `as_of` that may see it. One that
    takes `dates` gets its inputs as they are stored, and the Progress of each date.
    A frame may be read twice, to check it and to write it, so the function caches what is costly.
    A few rows may come as a pandas frame, if their table has no rules.
    """

    name: str
    function: partial[Any]
    reads: dict[str, Read]
    writes: tuple[Table, ...]
    cadence: Cadence
    needs: tuple[str, ...] = ()
    """Sources without which the job is skipped."""
    history_months: int = 0
    """The history that a past snapshot must have behind it."""
    trains: Model | None = None
    """Its first result is then a Trained, or None. If it fails, the last model goes on serving."""
    uses: dict[str, Model] = field(default_factory=dict)
    """By keyword, it gets each of these as it is Served that night; None if there is none."""
    shadow: bool = False
    """It gets the first of them as it awaits approval instead."""
    about: Model | None = None
    """Whose rows it writes in shared tables, if it neither trains nor uses a model."""
    optional: bool = False
    """No offer depends on it. If it fails, the night goes on, as for training."""
    amendment: Amendment | None = None
    groups: dict[str, Any] = field(default_factory=dict)
    """By keyword, named tuples in which it gets the reads that are their fields."""

    def arguments(self, frames: dict[str, Any]) -> dict[str, Any]:
        """Its function's keywords, from a frame for each of `reads`."""
        loose = dict(frames)
        groups = {name: kind(*map(loose.pop, kind._fields)) for name, kind in self.groups.items()}
        return loose | groups

    def takes(self, parameter: str) -> bool:
        return parameter in signature(self.function).parameters

    @property
    def dated(self) -> bool:
        return self.takes("as_of")

    @property
    def record(self) -> bool:
        return self.writes[0].record

    @property
    def copies(self) -> bool:
        return self.writes[0].copy

    @property
    def may_fail(self) -> bool:
        return self.optional or bool(self.trains)

    @property
    def model(self) -> Model | None:
        return self.trains or self.about or next(iter(self.uses.values()), None)

    def own_rows(self, table: Table) -> str:
        """A SQL condition for those of a shared table that this job writes."""
        if not (self.model and table.shared):
            return "true"
        served = f" AND segment {'<>' if self.trains else '='} 'served'" * ("segment" in table.key)
        return f"model = '{self.model.name}'{served}"

    @property
    def final(self) -> bool:
        return self.writes[0].final
