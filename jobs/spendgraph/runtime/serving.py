"""Which stored model serves a date. Decided from the ledger alone, with no Spark."""

from collections.abc import Collection
from datetime import date

from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.errors import UserError
from spendgraph.runtime.ledger import Decision, Ledger

NONE_APPROVED = ""
"""In `Ledger.served`, for a date that had no model, as none was approved."""


class Serving:
    def __init__(self, ledger: Ledger, approval: Collection[str]) -> None:
        self.ledger, self.approval = ledger, approval

    def stored(self, kind: str, first: date = LONG_AGO, last: date = date.max) -> list[str]:
        """The models that were trained for these dates, the oldest first."""
        models = self.ledger.models
        ids = [i for i, m in models.items() if m.kind == kind and first <= m.as_of <= last]
        return sorted(ids, key=lambda model_id: models[model_id].as_of)

    def _readable(self, kind: str, as_of: date) -> list[str]:
        return [i for i in self.stored(kind, last=as_of) if not self.ledger.models[i].fault]

    def approved(self) -> set[str]:
        return {d.model_id for d in self.ledger.decisions if d.decision == "approved"}

    def _allowed(self, kind: str) -> set[str]:
        """Those that had served before approval was asked for need none."""
        if kind not in self.approval:
            return set(self.stored(kind))
        return self.approved() | set(self.ledger.served.get(kind, {}).values())

    def pinned(self, kind: str, before: date = date.max) -> str | None:
        pin = None
        for d in self.ledger.decisions:
            is_about_pins = self.ledger.models[d.model_id].kind == kind and d.decision != "approved"
            if is_about_pins and d.night < before:
                pin = d.model_id if d.decision == "pinned" else None
        return pin

    def choose(self, kind: str, as_of: date, is_past: bool = False) -> str | None:
        """A past date's own model, else the pinned one, else the newest that is allowed.

        One that can't be read gives way to the last good one before it.
        """
        allowed = self._allowed(kind)
        ids = [i for i in self.stored(kind, last=as_of) if i in allowed]
        own = self.ledger.served.get(kind, {}).get(as_of) if is_past else None
        if own == NONE_APPROVED:
            return None
        wanted = own or self.pinned(kind, as_of if is_past else date.max)
        if wanted in ids:
            ids = ids[: ids.index(wanted) + 1]
        return next((i for i in reversed(ids) if not self.ledger.models[i].fault), None)

    def awaiting(self, kind: str, as_of: date = date.max) -> str | None:
        """The newest model, if it needs an approval that it hasn't got."""
        newest = self._readable(kind, as_of)[-1:]
        return next((i for i in newest if i not in self._allowed(kind)), None)

    def decide(self, model_id: str, decision: str) -> Decision:
        """A decision that makes sense, for the caller to record."""
        model = self.ledger.models.get(model_id)
        if not model:
            raise UserError(f"There is no model {model_id}. To list them: spendgraph models")
        pinned = self.pinned(model.kind)
        if decision == "unpinned" and pinned != model_id:
            raise UserError(f"{model_id} is not pinned; {pinned or f'no {model.kind} model'} is.")
        if decision != "unpinned" and model.fault:
            raise UserError(f"{model_id} can't be read. {model.fault}")
        if decision == "pinned" and model_id not in self._allowed(model.kind):
            raise UserError(
                f"{model_id} is not approved. First: spendgraph models approve {model_id} --by NAME"
            )
        return Decision(model_id=model_id, decision=decision, night=self.ledger.last_run)
