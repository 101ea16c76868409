"""Running one job: cut its inputs, call it, check its outputs, replace its dates, keep the log."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, date, datetime
from logging.handlers import BufferingHandler
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import __version__, tables
from spendgraph.cadence import LONG_AGO
from spendgraph.declare import Job, Read, Table
from spendgraph.errors import UserError, plain_cause
from spendgraph.frames import arrow_table, no_rows, side_by_side
from spendgraph.runtime.checks import check
from spendgraph.runtime.ledger import Build, Failure
from spendgraph.runtime.plan import Plan
from spendgraph.runtime.warehouse import Warehouse, among

log = logging.getLogger(__name__)

_ROWS_PER_PASS = 40_000_000
_FEW_ROWS = 50_000


class Runner:
    def __init__(self, warehouse: Warehouse, jobs: list[Job]) -> None:
        self.warehouse, self.ledger = warehouse, warehouse.ledger
        self.plan = Plan(jobs, warehouse.settings, warehouse.ledger)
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

    def _outputs(self, job: Job, dates: list[date]) -> dict[Table, DataFrame]:
        tag = not (job.dated or job.takes("dates"))
        inputs: dict[str, Any] = self.inputs(job.reads, dates, tag)
        if job.takes("progress"):
            inputs["progress"] = self.plan.progress(job, dates[0])
        if job.takes("dates"):
            inputs["dates"] = {as_of: self.plan.progress(job, as_of) for as_of in dates}
        result = job.function(**inputs, as_of=dates[0]) if job.dated else job.function(**inputs)
        outputs = {}
        for table, frame in zip(job.writes, result if job.writes[1:] else [result], strict=True):
            if job.dated:
                frame = frame.withColumn("as_of", F.lit(dates[0]))
            if table is tables.MODEL_METRICS:
                frame = frame.withColumn("model", F.lit(job.model))
            outputs[table] = frame.select(*table.fields)
        return outputs

    def _replaced(self, job: Job, table: Table, dates: list[date]) -> str | None:
        if table.final:
            return None
        if table.record:
            return f"as_of > DATE '{self.ledger.sealed.get(table.name, LONG_AGO)}'"
        return among("as_of", dates) + f" AND model = '{job.model}'" * (
            table is tables.MODEL_METRICS
        )

    def _build(self, job: Job, dates: list[date], runs: dict[date, dict[str, Any]]) -> None:
        outputs = self._outputs(job, dates)
        for table, found in side_by_side(
            lambda table: check(outputs[table], table), outputs
        ).items():
            for as_of, (rows, models) in found.items():
                runs[as_of]["row_counts"][table.name] = rows
                runs[as_of]["models"] += models

        if job.final:
            # No earlier night may post from now on, even if this one is killed.
            self.ledger.sealed |= {
                table.name: dates[0] for table in job.writes if not job.writes[1:]
            }
            self.warehouse.save()
        # A retry finds the entries that are posted. Statements must stand or fall together.
        together = job.final and job.writes[1:]
        with self.warehouse.transaction(job.writes) if together else nullcontext():
            self._commit(job, dates, outputs, runs)

    def _commit(
        self,
        job: Job,
        dates: list[date],
        outputs: dict[Table, DataFrame],
        runs: dict[date, dict[str, Any]],
    ) -> None:
        # Until the last commit, the ledger must not vouch for these dates.
        builds = self.ledger.builds.setdefault(job.name, {})
        if not job.final and (rebuilt := builds.keys() & dates):
            for as_of in rebuilt:
                del builds[as_of]
            self.warehouse.save()

        def write(table: Table) -> None:
            few = sum(run["row_counts"].get(table.name, 0) for run in runs.values()) <= _FEW_ROWS
            replacing = self._replaced(job, table, dates)
            self.warehouse.write(table, outputs[table], replacing=replacing, few=few)

        side_by_side(write, outputs)
        for table in outputs:
            self.ledger.touch(table.name, dates)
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
                trained=bool(job.model),
            )
        self.ledger.failures.pop(job.name, None)
        self.warehouse.save()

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
