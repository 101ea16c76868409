"""Which model serves, how it is faring, and what awaits a decision."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import get_args

import numpy as np
import pandas as pd

from spendgraph import tables
from spendgraph.core.cadence import month_end
from spendgraph.core.metrics import MIN_EVALUATED_ROWS
from spendgraph.runtime.reader import Published
from spendgraph.runtime.serving import Serving
from spendgraph.settings import ModelName

KINDS = get_args(ModelName)
DECAY = 0.1
"""A served figure that is worse than validation's by this share has decayed."""
RECENT = 3
_HIGHER_IS_BETTER = {"auc": True, "ndcg@10": True, "rmse": False, "qini": True}
WHOLE_SEGMENTS = ["all", "later decisions", "cross-validated"]


@dataclass(frozen=True)
class Accuracy:
    """How the scores of one model turned out, beside what its validation promised."""

    model_id: str
    metric: str
    served: float
    validated: float | None
    rows: int

    @property
    def has_decayed(self) -> bool:
        if self.validated is None or self.rows < MIN_EVALUATED_ROWS or self.metric == "qini":
            return False  # a Qini area is too noisy to be judged so
        change = self.served / self.validated - 1 if self.validated else 0
        return (-change if _HIGHER_IS_BETTER[self.metric] else change) > DECAY

    def __str__(self) -> str:
        before = "" if self.validated is None else f", against {self.validated:.3f} in validation"
        figure = f"{self.metric.upper()} {self.served:.3f} on {self.rows:,} outcomes"
        return f"As served, {self.model_id} had {figure}{before}."


@dataclass(frozen=True)
class Standing:
    """A kind of model on one night."""

    model_id: str
    method: str
    as_of: date
    drift: pd.DataFrame
    """Its rows of model_drift, the largest first."""
    accuracy: Accuracy | None

    def moved(self, status: str) -> str:
        rows = self.drift[self.drift["status"] == status]
        named = [f"{row.feature} (PSI {row.psi:.2f})" for row in rows[:5].itertuples()]
        return ", ".join(named) + f" and {len(rows) - 5} more" * (len(rows) > 5)


def standings(published: Published) -> dict[str, Standing]:
    """By kind, for those that have a stored model in service."""
    ledger, night, found = published.ledger, published.night, {}
    months = [month_end(night, ago) for ago in range(3)]
    served = published.read(tables.MODEL_METRICS, as_of=months, segment="served")
    for kind in KINDS:
        days = [day for day in ledger.served.get(kind, {}) if day <= night]
        if not (days and (model_id := ledger.served[kind][max(days)])):
            continue
        drift = published.read(tables.MODEL_DRIFT, as_of=[max(days), *months], model=kind)
        drift = drift[(drift["as_of"] <= night) & (drift["model_id"] == model_id)]
        drift = drift[drift["as_of"] == max(drift["as_of"], default=None)]
        stored, own = ledger.models[model_id], served[served["model"] == kind]
        found[kind] = Standing(
            model_id,
            stored.method,
            stored.as_of,
            drift.sort_values(["psi", "feature"], ascending=[False, True]),
            _accuracy(published, own[own["as_of"] <= night]),
        )
    return found


def _accuracy(published: Published, served: pd.DataFrame) -> Accuracy | None:
    leading = served[served["metric"].isin(_HIGHER_IS_BETTER)].dropna(subset="value")
    for row in leading.sort_values(["as_of", "candidate"]).tail(1).itertuples():
        promised = _validation(published, [row.candidate]).get(row.candidate, (None, None))
        return Accuracy(row.candidate, row.metric, row.value, promised[1], row.sample_size)
    return None


def _validation(published: Published, ids: list[str]) -> dict[str, tuple[str, float]]:
    """The leading metric of each of these models, as it was when that model was trained."""
    found = {}
    for model_id, method, rows in _trainings(published, ids):
        rows = rows[rows["metric"].isin(_HIGHER_IS_BETTER) & rows["segment"].isin(WHOLE_SEGMENTS)]
        own = rows[rows["candidate"] == method]
        for row in (own if len(own) else rows.assign(value=rows["baseline"]))[:1].itertuples():
            found[model_id] = row.metric, row.value
    return found


def _trainings(published: Published, ids: list[str]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for row in published.read(tables.MODELS, model_id=ids).itertuples():
        rows = pd.DataFrame(json.loads(row.metrics), columns=list(tables.MODEL_METRICS.columns))
        yield row.model_id, row.method, rows


def training_metrics(published: Published, model_id: str) -> pd.DataFrame:
    ((*_, rows),) = _trainings(published, [model_id])
    return rows


def grade_migration(published: Published) -> pd.DataFrame:
    """Merchants by last month's credit grade (rows) and this month's (columns)."""
    now = published.read(tables.MERCHANT_CREDIT, ["as_of", "merchant_id", "grade"])
    earlier = [month_end(day, 1) for day in now["as_of"][:1]]
    before = published.read(tables.MERCHANT_CREDIT, ["merchant_id", "grade"], as_of=earlier)
    both = before.merge(now, on="merchant_id", suffixes=("_before", "")).dropna()
    grades = sorted({*both["grade_before"], *both["grade"]})
    counts = pd.crosstab(both["grade_before"], both["grade"])
    return counts.reindex(index=grades, columns=grades, fill_value=0)


def describe_migration(counts: pd.DataFrame) -> str:
    worse, better = np.triu(counts, 1).sum(), np.tril(counts, -1).sum()
    return (
        f"Credit grades since last month: {worse:,} worse, {better:,} better and "
        f"{np.trace(counts):,} the same."
    )


def notices(published: Published) -> Iterator[str]:
    """What a person must mend or decide."""
    ledger = published.ledger
    serving = Serving(ledger, published.settings.models.approval)
    for model_id, model in ledger.models.items():
        if model.fault:
            yield f"UNREADABLE: {model_id}, so the last good one serves. {model.fault}"
    for kind in KINDS:
        if pinned := serving.pinned(kind):
            yield f"PINNED: {pinned} serves until: spendgraph models unpin {pinned}"
        if waiting := serving.awaiting(kind):
            meanwhile = serving.choose(kind, date.max) or f"no {kind} model"
            yield (
                f"WAITING: {waiting} is scored in shadow_scores, while {meanwhile} serves."
                f" To approve it: spendgraph models approve {waiting} --by NAME"
            )


def listing(published: Published, every: bool) -> Iterator[str]:
    """Each kind's newest models, and those in use."""
    ledger = published.ledger
    serving, rows = Serving(ledger, published.settings.models.approval), []
    if not ledger.models:
        yield "No model is stored yet. A run trains them: spendgraph run --date D"
        return
    figures = _validation(published, list(ledger.models))
    decisions = published.read(tables.MODEL_DECISIONS).sort_values("decided_at")
    for kind in KINDS:
        ids, serves = serving.stored(kind), serving.choose(kind, date.max)
        for model_id in (i for i in reversed(ids) if every or i in (*ids[-RECENT:], serves)):
            states = {
                "serves": model_id == serves,
                "awaits approval": model_id == serving.awaiting(kind),
                "unreadable": ledger.models[model_id].fault,
            }
            said = [state for state, holds in states.items() if holds] + [
                f"{d.decision} by {d.decided_by} on {d.decided_at:%F}"
                for d in decisions[decisions["model_id"] == model_id].itertuples()
            ]
            figure = "{} {:.3f}".format(*figures[model_id]) if model_id in figures else ""
            rows.append((model_id, ledger.models[model_id].method, figure, "; ".join(said)))
    for model_id, method, figure, state in [("Model", "Method", "Validation", ""), *rows]:
        yield f"{model_id:<26}{method:<12}{figure:<16}{state}".rstrip()
    if len(rows) < len(ledger.models):
        yield f"--all lists {len(ledger.models) - len(rows)} older ones too."
