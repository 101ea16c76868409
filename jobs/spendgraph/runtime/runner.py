"""Running one job: cut its inputs, call it, check its outputs, replace its dates, keep the log."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, date, datetime
from logging.handlers import BufferingHandler
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import __version__, tables
from spendgraph.core.cadence import LONG_AGO, Cadence
from spendgraph.core.declare import Job, Read, Table
from spendgraph.core.errors import UserError, plain_cause
from spendgraph.core.frames import Rows, arrow_table, in_threads, map_in_threads, no_rows
from spendgraph.core.models import Served
from spendgraph.runtime import session
from spendgraph.runtime.ledger import Build, Failure
from spendgraph.runtime.models import ModelStore
from spendgraph.runtime.outputs import Output, Replacing, prepare
from spendgraph.runtime.plan import Plan
from spendgraph.runtime.serving import NONE_APPROVED
from spendgraph.runtime.warehouse import Warehouse, among

log = logging.getLogger(__name__)

_ROWS_PER_PASS = 40_000_000


class Runner:
    def __init__(self, warehouse: Warehouse, jobs: list[Job]) -> None:
        self.warehouse, self.ledger = warehouse, warehouse.ledger
        self.plan = Plan(jobs, warehouse.settings, warehouse.ledger)
        self.store = ModelStore(warehouse, self.plan.serving)
        self._runs: list[dict[str, Any]] = []

    def inputs(self, reads: dict[str, Read], dates: list[date], tag: bool) -> dict[str, DataFrame]:
        """Each input, cut to what these dates may see. An absent source has no rows."""
        frames = {}
        for name, read in reads.items():
            if read.table in self.plan.absent:
                frames[name] = no_rows(self.warehouse.spark, read.table)
            else:
                frames[name] = self.warehouse.cut(read.table, self.plan.windows(read, dates), tag)
        return frames

    def build(self, job: Job, dates: list[date], *, tolerant: bool) -> None:
        """If `tolerant`, a failure of training or of the merchant branch lets the night go on."""
        if lacking := [as_of for as_of in dates if self.plan.lacks_input(job, as_of)]:
            message = "An input has failed, so its last result stays."
            log.warning("%s is left out. %s", job.name, message)
            self.note(job.name, lacking[-1], "skipped", message)
            dates = [as_of for as_of in dates if as_of not in lacking]
        for batch in self._batches(job, dates):
            try:
                with self.logged(job.name, batch) as runs, self._attempt(job, batch[-1], tolerant):
                    session.grow_with_cluster(self.warehouse.spark)
                    with self.warehouse.checkpoints():
                        self._build(job, batch, runs)
            except Exception as error:
                if not (tolerant and job.may_fail):
                    raise
                log.warning("%s failed; its last result stays. %s", job.name, plain_cause(error))

    @contextmanager
    def _attempt(self, job: Job, as_of: date, tolerant: bool) -> Iterator[None]:
        """A job that runs out of memory kills the run. After two tries, the night goes on."""
        key, begun = f"{job.name} {as_of}", self.ledger.begun
        if job.may_fail:
            if tolerant and begun.get(key, 0) >= 2:
                raise UserError(
                    f"It was killed twice. To try again: spendgraph run {job.name} --date {as_of}"
                )
            begun[key] = begun.get(key, 0) + 1
            self.warehouse.save()
        try:
            yield
        finally:
            begun.pop(key, None)

    def _batches(self, job: Job, dates: list[date]) -> Iterator[list[date]]:
        """As many dates in one pass as the job allows and memory affords."""
        daily = self.ledger.purchases_by_day()
        reads = [read for read in job.reads.values() if read.table is tables.PURCHASES]
        batch: list[date] = []
        rows = 0
        for as_of in dates:
            spans = [span for read in reads for span in read.spans(as_of)]
            more = sum(n for day, n in daily.items() for a, b in spans if a <= day <= b)
            if batch and (job.dated or rows + more > _ROWS_PER_PASS):
                yield batch
                batch, rows = [], 0
            batch.append(as_of)
            rows += more
        if batch:
            yield batch

    def _models(self, job: Job, as_of: date) -> dict[str, Served | None]:
        """Where one can't be read, the next in line is tried."""
        while True:
            ids = self.plan.model_ids(job, as_of)
            loaded = {
                name: self.store.load(model, model_id) if model_id else None
                for (name, model), model_id in zip(job.uses.items(), ids, strict=True)
            }
            if ids == self.plan.model_ids(job, as_of):
                return loaded

    def _is_idle(self, job: Job, dates: list[date], models: dict[str, Served | None]) -> bool:
        """Whether it has nothing to do: no model awaits approval, or no past scores exist."""
        past = [self.plan.windows(read, dates) for read in job.reads.values() if read.served]
        return bool(past and not any(past)) or (job.shadow and not next(iter(models.values())))

    def _results(self, job: Job, dates: list[date]) -> list[Any]:
        models = self._models(job, dates[0])
        if self._is_idle(job, dates, models):
            return [pd.DataFrame() for _ in job.writes]
        tag = not (job.dated or job.takes("dates"))
        inputs = job.arguments(self.inputs(job.reads, dates, tag)) | models
        if job.takes("progress"):
            inputs["progress"] = self.plan.progress(job, dates[0])
        if job.takes("dates"):
            inputs["dates"] = {as_of: self.plan.progress(job, as_of) for as_of in dates}
        if job.dated:
            inputs["as_of"] = dates[0]
        results = job.function(**inputs)
        return list(results) if isinstance(results, tuple) else [results]

    def _labelled(self, job: Job, table: Table, frame: Any, as_of: date) -> Rows:
        """A job's result, with the columns that it leaves to the runner."""
        labels: dict[str, Any] = {"as_of": as_of} if job.dated else {}
        if job.model and table.shared:
            labels["model"] = job.model.name
        if isinstance(frame, pd.DataFrame):
            assert frame.empty or not table.rules, "rules are SQL, which takes Spark"
            rows = [pa.Table.from_pandas(frame.assign(**labels))] * bool(len(frame))
            return arrow_table(rows, table.ddl())
        return frame.withColumns({n: F.lit(v) for n, v in labels.items()}).select(*table.fields)

    def _replaced(self, job: Job, table: Table, dates: list[date]) -> Replacing | None:
        if table.final:
            return None
        if table.copy and table.cadence is Cadence.NIGHTLY:  # only the next job needs it
            return Replacing("true", lambda _: True)
        if table.record:
            sealed = self.ledger.sealed.get(table.name, LONG_AGO)
            return Replacing(f"as_of > DATE '{sealed}'", sealed.__lt__)
        condition = f"{among('as_of', dates)} AND {job.own_rows(table)}"
        return Replacing(condition.removesuffix(" AND true"), dates.__contains__)

    def _build(self, job: Job, dates: list[date], runs: dict[date, dict[str, Any]]) -> None:
        results = self._results(job, dates)
        trained = results.pop(0) if job.trains else None
        frames = dict(zip(job.writes, results, strict=True))

        def checked(table: Table) -> Output:
            rows = self._labelled(job, table, frames[table], dates[0])
            return prepare(self.warehouse, table, rows, self._replaced(job, table, dates))

        outputs = map_in_threads(checked, job.writes)
        for table, output in outputs.items():
            for as_of, (rows, models) in output.summary.items():
                runs[as_of]["row_counts"][table.name] = rows
                runs[as_of]["models"] += models

        if job.final:
            # No earlier night may post from now on, even if this one is killed.
            self.ledger.sealed |= {
                table.name: dates[0] for table in job.writes if not job.writes[1:]
            }
            self.warehouse.save()
        # A retry finds the entries that are posted. Statements must stand or fall together.
        as_one = job.final and job.writes[1:]
        with self.warehouse.transaction(job.writes) if as_one else nullcontext():
            self._write(job, dates, outputs)
            if trained:
                days = self.plan.first_day(job, dates[0]), dates[0]
                runs[dates[0]]["models"] = [self.store.add(job, trained, results[0], *days)]
            self._record_builds(job, dates, runs)

    def _write(
        self,
        job: Job,
        dates: list[date],
        outputs: dict[Table, Output],
    ) -> None:
        # If the run is killed between these commits, the dates must count as not built.
        builds = self.ledger.builds.setdefault(job.name, {})
        if not job.final and (rebuilt := builds.keys() & dates):
            for as_of in rebuilt:
                del builds[as_of]
            self.warehouse.save()

        in_threads(*(output.commit for output in outputs.values()))
        for table in outputs:
            self.ledger.touch(table.name, dates)

    def _record_builds(self, job: Job, dates: list[date], runs: dict[date, dict[str, Any]]) -> None:
        """Tell the ledger that these dates are built."""
        builds = self.ledger.builds[job.name]
        if job.final:
            self.ledger.sealed |= {table.name: dates[0] for table in job.writes}
        elif job.record:  # the write has cleared what a failed night left
            sealed = self.ledger.sealed.get(job.writes[0].name, LONG_AGO)
            for as_of in [as_of for as_of in builds if as_of > sealed]:
                del builds[as_of]
        for as_of, run in runs.items():
            run["settings_hash"] = self.plan.settings_hash(job)
            run["rows"] = run["row_counts"].get(job.writes[0].name, 0)
            builds[as_of] = Build(
                tick=self.ledger.tick,
                settings=run["settings_hash"],
                models=run["models"],
                model_ids=self.plan.model_ids(job, as_of),
            )
            self._note_served(job, as_of)
        self.ledger.failures.pop(job.name, None)
        self.warehouse.save()

    def _note_served(self, job: Job, as_of: date) -> None:
        ids, is_past = self.plan.model_ids(job, as_of), self.plan.is_past(job, as_of)
        for model, model_id in zip(job.uses.values(), ids, strict=True):
            served = self.ledger.served.setdefault(model.name, {})
            if model.scores not in job.writes or (is_past and as_of in served):
                continue
            if model_id or (not is_past and self.plan.serving.awaiting(model.name, as_of)):
                served[as_of] = model_id or NONE_APPROVED

    @contextmanager
    def logged(self, job: str, dates: list[date]) -> Iterator[dict[date, dict[str, Any]]]:
        """Show a step's progress, and keep its rows of `runs` for the step to fill in."""
        label = f"{job} {dates[-1]}" + (f" and {len(dates) - 1} earlier" if dates[1:] else "")
        runs = {as_of: self.note(job, as_of, "failed") for as_of in dates}
        said, started = BufferingHandler(1000), time.monotonic()
        log.info("%s ...", label)
        logging.getLogger("spendgraph").addHandler(said)
        outcome: dict[str, Any] = {"status": "succeeded"}
        try:
            yield runs
        except Exception as error:
            outcome = {"status": "failed", "message": plain_cause(error)}
            self._failed(job, dates[-1], outcome["message"])
            raise
        finally:
            logging.getLogger("spendgraph").removeHandler(said)
            seconds = time.monotonic() - started
            message = " ".join(record.getMessage() for record in said.buffer)
            for run in runs.values():
                run |= {"seconds": seconds, "message": message} | outcome
        self.warehouse.release_memory()
        self.ledger.failures.pop(job, None)
        counts = ", ".join(f"{n:,} {name}" for name, n in runs[dates[-1]]["row_counts"].items())
        log.info("%s done in %.0f s%s", label, seconds, counts and f": {counts}")

    def note(self, job: str, as_of: date, status: str, message: str = "") -> dict[str, Any]:
        """Add a row to `runs`."""
        run = {"as_of": as_of, "job": job, "status": status, "message": message, "rows": 0}
        run |= {"started_at": datetime.now(UTC), "code_version": __version__}
        self._runs.append(run | {"row_counts": {}, "models": []})
        return self._runs[-1]

    def _failed(self, job: str, as_of: date, message: str) -> None:
        failure = self.ledger.failures[job] = Failure(
            as_of=as_of, at=datetime.now(UTC), message=message
        )
        self.warehouse.save_failure(job, failure)

    def write_log(self) -> None:
        if self._runs:
            rows = arrow_table(self._runs, tables.RUNS.ddl())
            self.warehouse.write(tables.RUNS, rows, replacing=None)
            self._runs = []
