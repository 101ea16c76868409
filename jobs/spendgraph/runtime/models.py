"""The model store: a file for each model, its row in `models`, and decisions about it."""

import getpass
import hashlib
import logging
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import pandas as pd
from pydantic_core import to_json

from spendgraph import __version__, tables
from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.declare import Job, Model
from spendgraph.core.errors import UserError, plain_cause
from spendgraph.core.frames import arrow_table
from spendgraph.core.models import Served, Trained
from spendgraph.kernels import archive
from spendgraph.runtime import audit, tracking
from spendgraph.runtime.ledger import StoredModel
from spendgraph.runtime.serving import Serving
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)


class ModelStore:
    def __init__(self, warehouse: Warehouse, serving: Serving) -> None:
        self.warehouse, self.ledger, self.serving = warehouse, warehouse.ledger, serving

    def _path(self, model_id: str) -> str:
        return self.warehouse.path(f"_spendgraph/models/{model_id}.zip")

    def add(
        self, job: Job, trained: Trained, metrics: pd.DataFrame, first_day: date, as_of: date
    ) -> str:
        """Store a model, and give its id. One that equals its date's newest keeps that one's id."""
        assert job.trains
        kind, content = job.trains.name, archive.dump(trained)
        digest, others = (
            hashlib.sha256(content).hexdigest(),
            self.serving.stored(kind, as_of, as_of),
        )
        if others and self.ledger.models[others[-1]].digest == digest:
            if self.ledger.models[others[-1]].fault:
                self.warehouse.files.write(self._path(others[-1]), content)
                self.ledger.models[others[-1]].fault = None
            return others[-1]
        model_id = f"{kind}-{as_of}" + f"-{len(others) + 1}" * bool(others)
        row = {
            "as_of": as_of,
            "model_id": model_id,
            "model": kind,
            "method": trained.method,
            "first_day": first_day,
            "last_day": as_of,
            "digest": digest,
            "code_version": __version__,
            "code_digest": audit.code_digest(),
            "settings": to_json(job.function.keywords).decode(),
            "metrics": metrics.to_json(orient="records"),
        }
        # A run that was killed just here may have left a row, of a model that never served.
        self.warehouse.files.write(self._path(model_id), content)
        self._write(tables.MODELS, row, replacing=f"model_id = '{model_id}'")
        self.ledger.models[model_id] = StoredModel(
            kind=kind, as_of=as_of, method=trained.method, digest=digest
        )
        self.warehouse.save()
        tracking.log_training(self.warehouse.settings.models, row, metrics, content)
        if kind in self.serving.approval:
            log.info("%s awaits approval: spendgraph models approve %s --by NAME", *[model_id] * 2)
        return model_id

    def _write(self, table: tables.Table, row: dict[str, Any], replacing: str | None) -> None:
        self.warehouse.write(table, arrow_table([row], table.ddl()), replacing=replacing)
        self.ledger.touch(table.name, [LONG_AGO])

    def _read(self, model_id: str) -> bytes:
        if not self.warehouse.files.exists(path := self._path(model_id)):
            raise UserError(f"{path} has gone.")
        content = self.warehouse.files.read(path)
        if hashlib.sha256(content).hexdigest() != self.ledger.models[model_id].digest:
            raise UserError(f"{path} has changed since it was stored.")
        return content

    def load(self, model: Model, model_id: str) -> Served | None:
        """None if it can't be read, which the ledger then says."""
        stored = self.ledger.models[model_id]
        try:
            trained = archive.load(self._read(model_id), tuple[Trained, model.type])  # type: ignore[name-defined]
        except Exception as error:
            stored.fault = plain_cause(error)
            log.warning("%s can't be read, so the last good one serves. %s", model_id, stored.fault)
            return None
        return Served(model_id, stored.as_of, trained.method, trained.model, trained.reference)

    def check_files(self) -> None:
        """Give the models that could not be read another chance, if their files are back."""
        for model_id, stored in self.ledger.models.items():
            if stored.fault:
                with suppress(UserError):
                    self._read(model_id)
                    stored.fault = None

    def decide(self, model_id: str, decision: str, by: str | None) -> None:
        decided, account = self.serving.decide(model_id, decision), getpass.getuser()
        if decision != "unpinned":
            self._read(model_id)
        row = {
            "as_of": decided.night if decided.night > LONG_AGO else None,
            "model_id": model_id,
            "model": self.ledger.models[model_id].kind,
            "decision": decision,
            "decided_by": by or account,
            "account": account,
            "decided_at": datetime.now(UTC),
        }
        with self.warehouse.transaction([tables.MODEL_DECISIONS]):
            self._write(tables.MODEL_DECISIONS, row, replacing=None)
            self.ledger.decisions.append(decided)
