"""What a warehouse remembers between runs, and what follows from it. No Spark, no I/O.

Every change takes the next tick of a counter. A build is stale when something that it read has
a later tick.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Self

from pydantic import BaseModel

from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.errors import UserError
from spendgraph.tables import OUTCOMES, SOURCES

FORMAT = 2
FOLDER = "_spendgraph/ledger"


def fingerprint(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:16]


def by_outcome(tally: Mapping[str, Any]) -> dict[str, Any]:
    """Rows or amounts under the four outcomes. The ledger keeps some kinds of them apart."""
    kinds = {"duplicate": ("repeat",), "excluded": ("reversal", "reversed")}
    return {o: sum(tally.get(kind, 0) for kind in (o, *kinds.get(o, ()))) for o in OUTCOMES}


class Delivery(BaseModel):
    """One file of a source, under any of its names; or one day of a table source."""

    name: str
    location: str = ""
    """Where it was last seen, relative to the warehouse, so that the two can move together."""
    displaced: bool = False
    """Another delivery has been at that location since."""
    size: int = 0
    modified_ms: int = 0
    delivered_ms: int = 0
    digest: str = ""
    digests: list[str] = []
    """Of every form and version in which it has come."""
    settings: str = ""
    copy_of: str | None = None
    follows: str | None = None
    """In a rolling source, the file's last version."""
    withdrawn: bool = False
    rows: dict[str, int] = {}
    amounts: dict[str, Decimal] = {}
    negatives: int = 0
    days: dict[date, int] = {}
    """Accepted rows."""
    held: dict[date, int] = {}
    """Rows of any outcome."""
    kept: set[date] = set()
    """Days that only its earlier versions held."""


class SourceState(BaseModel):
    deliveries: dict[str, Delivery] = {}
    """By name."""
    day_first: bool | None = None
    decimal_comma: bool | None = None
    currency: str | None = None
    has_mcc: bool = False
    columns: set[str] = set()
    """The optional columns that must go on coming."""
    read_to: date | None = None

    def by_location(self) -> dict[str, Delivery]:
        return {d.location: d for d in self.deliveries.values() if not d.displaced}

    def total(self, outcome: str) -> int:
        return sum(by_outcome(delivery.rows)[outcome] for delivery in self.deliveries.values())

    def rows_by_day(self) -> Counter[date]:
        days: Counter[date] = Counter()
        for delivery in self.deliveries.values():
            days.update(delivery.days)
        return days


class Build(BaseModel):
    tick: int
    settings: str
    models: list[str] = []
    model_ids: list[str | None] = []
    """Of the models that its job uses, in order."""


class StoredModel(BaseModel):
    kind: str
    as_of: date
    method: str
    digest: str
    fault: str | None = None
    """Why it could not be read."""


class Decision(BaseModel):
    model_id: str
    decision: str
    night: date
    """The newest that had been run."""


class Failure(BaseModel):
    as_of: date
    at: datetime
    message: str


class Ledger(BaseModel):
    format: int = FORMAT
    upgrading: bool = False
    tick: int = 0
    sources: dict[str, SourceState] = {}
    versions: dict[str, int] = {}
    """The Delta version of each table."""
    unfinished: list[str] = []
    """Tables in a transaction. If this is read back, they return to the versions above."""
    decimals: int | None = None
    """Of money."""
    appends: dict[date, int] = {}
    """Writes to each month of purchases since it was last compacted."""
    changed: dict[str, dict[date, int]] = {}
    """When each date of each table last changed. An undated table has the one LONG_AGO."""
    builds: dict[str, dict[date, Build]] = {}
    models: dict[str, StoredModel] = {}
    """By model_id, in the order of their training."""
    decisions: list[Decision] = []
    served: dict[str, dict[date, str]] = {}
    """For each kind of model, the one that scored each date."""
    begun: dict[str, int] = {}
    """By job and date, how many attempts at an optional job were killed before they ended."""
    failures: dict[str, Failure] = {}
    published: set[date] = set()
    stale: list[date] = []
    """The dates that a backfill would change."""
    last_run: date = LONG_AGO
    """The newest night that `run` published."""
    sealed: dict[str, date] = {}
    """The newest as_of of each record table that stands: published or, for money, written."""
    first_night: date | None = None
    """The first that was published, or for which rewards were posted."""
    upgraded_on: date = LONG_AGO
    """The last statement of format 1."""
    revisions: dict[date, int] = {}
    published_versions: dict[str, int] = {}
    """The Delta version of each table at the newest publication, of any night."""
    published_tick: int = 0
    versioned: tuple[int, date] = (0, LONG_AGO)
    """The tick and the night at which the campaigns were last compared with their versions."""
    campaign_faults: list[str] = []
    accepted_feeds: set[date] = set()
    short_days: dict[date, str] = {}
    """Days that failed their feed check, and have been neither filled nor accepted."""
    backfill: tuple[str, int] | None = None
    """An unfinished backfill, and the tick at which it began."""
    upkept: date | None = None
    erased: dict[str, str] = {}
    """The token that stands for each keyed hash of a customer_id."""
    key_check: str | None = None

    @classmethod
    def parse(cls, content: bytes) -> Self:
        state = json.loads(content)
        if state["format"] > FORMAT:
            raise UserError(
                f"This warehouse has format {state['format']}, and this spendgraph reads up to "
                f"{FORMAT}. Upgrade spendgraph; nothing was changed."
            )
        if state["format"] == 1:  # commands/upgrade.py does the rest, before the first write
            state |= {"format": FORMAT, "upgrading": True, "decimals": 2}
            state["revisions"] = dict.fromkeys(state["published"], 1)
            # A run that was killed may have committed rows that its ledger never heard of.
            state["unfinished"] = [
                "redelivered",
                *(t.name for t in SOURCES.values() if t.partition),
            ]
            for source in state["sources"].values():
                source["deliveries"] = {
                    old["name"]: old
                    | {"location": location, "digests": [old["digest"]], "held": old["days"]}
                    | {"delivered_ms": old["modified_ms"]}
                    for location, old in source["deliveries"].items()
                }
        return cls(**state)

    def dump(self) -> bytes:
        state = self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps(state | {"format": self.format}, separators=(",", ":")).encode()

    def touch(self, table: str, days: list[date]) -> None:
        self.tick += 1
        self.changed.setdefault(table, {}).update(dict.fromkeys(days, self.tick))

    def forget(self, table: str) -> None:
        self.versions.pop(table, None)
        self.changed.pop(table, None)
        self.sealed.pop(table, None)
        self.published_versions.pop(table, None)

    def published_night(self, asked: date | None) -> date:
        """The night asked for or, with none, the newest."""
        if not self.published:
            raise UserError("Nothing is published yet. Start with: spendgraph run --date D")
        if asked and asked not in self.published:
            raise UserError(
                f"{asked} is not published; the newest night is {max(self.published)}."
                f"\nBuild it with: spendgraph run --date {asked}"
            )
        return asked or max(self.published)

    def purchases_by_day(self) -> Counter[date]:
        return self.sources.get("transactions", SourceState()).rows_by_day()

    def history_start(self, as_of: date) -> date:
        """The first day of the first month of real history. A stray old row doesn't count."""
        months: Counter[date] = Counter()
        for day, rows in self.purchases_by_day().items():
            if day <= as_of:
                months[day.replace(day=1)] += rows
        least = 0.02 * max(months.values(), default=0)
        return min((month for month, rows in months.items() if rows >= least), default=as_of)
