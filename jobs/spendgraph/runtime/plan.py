"""Which jobs must run for which dates. Decided from the ledger alone, with no Spark."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date

from spendgraph import tables
from spendgraph.core.cadence import DAY, LONG_AGO, Cadence, days_between, month_end
from spendgraph.core.declare import Job, Progress, Read, Table, Window
from spendgraph.core.errors import UserError
from spendgraph.runtime.ledger import Build, Ledger, fingerprint
from spendgraph.runtime.serving import Serving
from spendgraph.settings import Settings

Dates = dict[Job, set[date]]
_NEEDS = {"consent": '[sources.customers] or marketing.consent = "assume"'}


class Plan:
    def __init__(self, jobs: list[Job], settings: Settings, ledger: Ledger) -> None:
        self.ledger, self.serving = ledger, Serving(ledger, settings.models.approval)
        self.backfilling = False
        self._sources = set(settings.sources)
        present = {*settings.sources, *["consent"] * settings.has_consent}
        self.skipped = {
            job: f"It needs {' and '.join(lacks)}."
            for job in jobs
            if (lacks := [_NEEDS.get(n, f"[sources.{n}]") for n in job.needs if n not in present])
        }
        self.jobs = [job for job in jobs if job not in self.skipped]
        self.producers = {table: job for job in self.jobs for table in job.writes}
        self.trainers = {job.trains: job for job in self.jobs if job.trains}

    @property
    def absent(self) -> set[Table]:
        """Sources that aren't configured. Refusals and sensitive merchants stand even so."""
        known = self._sources | ({"customers", "merchants"} & self.ledger.versions.keys())
        return {table for name, table in tables.SOURCES.items() if name not in known}

    def named(self, names: Iterable[str]) -> list[Job]:
        """Jobs by their own names, or by those of the tables that they write."""
        jobs = [*self.jobs, *self.skipped]
        known = {t.name: job for job in jobs for t in job.writes} | {job.name: job for job in jobs}
        for name in names:
            if name not in known:
                raise UserError(f"There is no job {name}. Use {', '.join(j.name for j in jobs)}.")
        return [job for job in jobs if job in {known[name] for name in names}]

    def settings_hash(self, job: Job) -> str:
        inputs = sorted(name for name, read in job.reads.items() if read.table not in self.absent)
        schemas = [table.ddl().replace(tables.MONEY, "decimal(18,2)") for table in job.writes]
        return fingerprint(job.function.keywords, inputs, schemas)

    def build(self, job: Job, as_of: date) -> Build | None:
        return self.ledger.builds.get(job.name, {}).get(as_of)

    def is_past(self, job: Job, as_of: date) -> bool:
        """A past date keeps the models that it had."""
        return self.backfilling or as_of < job.cadence.as_of(self.ledger.last_run)

    def model_ids(self, job: Job, as_of: date) -> list[str | None]:
        """The models that the job is to use for that date."""
        is_past = self.is_past(job, as_of)
        ids = [self.serving.choose(model.name, as_of, is_past) for model in job.uses.values()]
        if job.shadow and job.model:
            ids[0] = self.serving.awaiting(job.model.name, as_of)
        return ids

    def _is_trained(self, job: Job, as_of: date) -> bool:
        """Whether a past date has a model, which is a record, and so is not trained again."""
        if not (job.trains and self.is_past(job, as_of)):
            return False
        return bool(self.serving.stored(job.trains.name, as_of, as_of))

    def snapshots(self, read: Read, as_of: date) -> list[date]:
        """The dates of a derived table that a job for `as_of` reads."""
        producer = self.producers.get(read.table)
        if not producer or producer.record or read.own or read.served:
            return []
        start = self.ledger.history_start(as_of)
        return [
            day
            for day, _ in read.spans(as_of)
            if day == as_of or month_end(day, producer.history_months) + DAY >= start
        ]

    def windows(self, read: Read, dates: list[date]) -> list[Window]:
        """What jobs for these dates may see of a table."""
        table, producer = read.table, self.producers.get(read.table)
        windows = [Window(as_of, *span) for as_of in dates for span in read.spans(as_of)]
        if table.record and not table.cadence:
            return [Window(as_of, LONG_AGO, as_of) for as_of in dates]
        if (
            table.record and not table.final
        ):  # a night that failed may have left rows that were never published
            sealed = self.ledger.sealed.get(table.name, LONG_AGO)
            return [window._replace(last=min(window.last, sealed)) for window in windows]
        if not producer or table.final:
            return windows
        built = self.ledger.builds.get(producer.name, {})
        if read.served:
            return [Window(w.as_of, d, d) for w in windows for d in built if w.first <= d <= w.last]
        if read.own:
            newest = {
                w.as_of: max((d for d in built if d <= w.last), default=LONG_AGO) for w in windows
            }
            return [Window(as_of, day, day) for as_of, day in newest.items()]
        return [Window(as_of, day, day) for as_of in dates for day in self.snapshots(read, as_of)]

    def inputs(self, wanted: Dates, *, models: bool) -> Dates:
        """These builds and, in turn, all that they read; with `models`, slower jobs' models too."""
        found: Dates = defaultdict(set, {job: set(dates) for job, dates in wanted.items()})
        for job in reversed(self.jobs):
            for read in job.reads.values():
                if read.table in self.producers:
                    for as_of in list(found[job]):
                        if not self._is_trained(job, as_of):
                            found[self.producers[read.table]].update(self.snapshots(read, as_of))
            for trainer in self.trainers_of(job):
                if models or trainer.cadence is job.cadence:
                    found[trainer].update(map(trainer.cadence.as_of, found[job]))
        return found

    def trainers_of(self, job: Job) -> list[Job]:
        return [self.trainers[model] for model in job.uses.values() if model in self.trainers]

    def missing(self, job: Job, as_of: date) -> bool:
        """Never built, or built with other settings or models, or from snapshots since rebuilt."""
        build = self.build(job, as_of)
        if self._is_trained(job, as_of):
            return False
        if not build or build.settings != self.settings_hash(job):
            return True
        if build.model_ids != self.model_ids(job, as_of):
            return True
        if any(table.name not in self.ledger.versions for table in job.writes):
            return True
        return any(
            self.ledger.changed.get(read.table.name, {}).get(day, 0) > build.tick
            for read in job.reads.values()
            if not read.table.copy
            for day in self.snapshots(read, as_of)
        )

    def first_day(self, job: Job, as_of: date) -> date:
        """The first day of data that can reach the job."""
        firsts = [
            month_end(window.first, producer.history_months) + DAY if producer else window.first
            for read in job.reads.values()
            for producer in [self.producers.get(read.table)]
            for window in self.windows(read, [as_of])
        ]
        stored = (d for r in job.reads.values() for d in self.ledger.changed.get(r.table.name, ()))
        earliest = min((d for d in stored if d > LONG_AGO), default=as_of)
        return max(min(firsts), min(earliest, self.ledger.history_start(as_of)))

    def lacks_input(self, job: Job, as_of: date) -> bool:
        """Whether a snapshot that it reads has failed. It must not take that for no rows."""
        return any(
            producer.optional and not self.build(producer, day)
            for read in job.reads.values()
            if (producer := self.producers.get(read.table))
            for day in self.snapshots(read, as_of)
        )

    def stale(self, job: Job, as_of: date, *, undated: bool = False) -> bool:
        """Rows of its dates have arrived since it was built or, if asked, undated ones have."""
        build = self.build(job, as_of)
        if self._is_trained(job, as_of):
            return False
        if job.trains and any(
            self.ledger.models[model_id].fault
            for model_id in self.serving.stored(job.trains.name, as_of, as_of)[-1:]
        ):
            return True
        for read in job.reads.values():
            if (
                build
                and (read.table.final or read.served or not read.table.cadence)
                and read.table not in self.absent
            ):
                spans = read.spans(as_of) or [(LONG_AGO, LONG_AGO)] * undated
                for day, tick in self.ledger.changed.get(read.table.name, {}).items():
                    if tick > build.tick and any(first <= day <= last for first, last in spans):
                        return True
        return False

    def may_record(self, job: Job, as_of: date, night: date) -> bool:
        """A record is written only by a run that moves forward, and only once."""
        sealed = self.ledger.sealed.get(job.writes[0].name, LONG_AGO)
        return night >= self.ledger.last_run and as_of > sealed

    def _closed(self) -> date:
        """The date of the last statements."""
        monthly = (job for job in self.jobs if job.final and job.cadence is Cadence.MONTHLY)
        sealed = (self.ledger.sealed.get(job.writes[0].name, LONG_AGO) for job in monthly)
        return max(sealed, default=LONG_AGO)

    def posting_days(self, night: date) -> list[date]:
        """Each month end gets its entries and its statements, whether or not a run fell on it."""
        ledger, closed = self.ledger, self._closed()
        first = (
            closed + DAY
            if closed > LONG_AGO
            else Cadence.MONTHLY.as_of(ledger.first_night or night)
        )
        ends = [day for day in days_between(first, night) if day == month_end(day)]
        return sorted({*ends, night}) * (night >= ledger.last_run)

    def postings(self, night: date) -> Iterator[tuple[Job, date]]:
        """What the books lack up to `night`, in order. Build one before asking for the next."""
        ledger, closed = self.ledger, self._closed()
        jobs = [job for job in self.jobs if job.final]
        for day in self.posting_days(night):
            for job in jobs:
                sealed = ledger.sealed.get(job.writes[0].name, LONG_AGO)
                if job.cadence is Cadence.MONTHLY:
                    is_due = closed < day == month_end(day)
                else:  # until a night is published or stated, it may post more
                    is_open = (
                        day > closed
                        and day >= sealed
                        and (day > ledger.last_run or not self.build(job, day))
                    )
                    is_due = is_open and (
                        self.missing(job, day) or self.stale(job, day, undated=True)
                    )
                if is_due:
                    yield job, day

    def progress(self, job: Job, as_of: date) -> Progress:
        ledger = self.ledger
        last = max((day for day in ledger.builds.get(job.name, {}) if day <= as_of), default=None)
        build = last and self.build(job, last)
        tick = build.tick if build else 0
        ticks = {r.table.name: ledger.changed.get(r.table.name, {}) for r in job.reads.values()}
        return Progress(
            first_night=ledger.first_night or as_of,
            last_night=last if build and build.settings == self.settings_hash(job) else None,
            changed={
                name: {day for day in days if days[day] > tick} for name, days in ticks.items()
            },
            days={name: set(days) for name, days in ticks.items()},
            decimals=ledger.decimals or 0,
            upgraded_on=ledger.upgraded_on,
        )

    def backfill(
        self, jobs: list[Job], first: date, last: date, since_tick: int
    ) -> Iterator[tuple[Job, list[date]]]:
        """Each job with its dates to rebuild, in order. Build one before asking for the next.

        Dates in the range are due unless built after `since_tick`. So is what they lack, and any
        later build that they or late rows have outdated.
        """
        self.backfilling = True
        derived = [job for job in self.jobs if not job.record]
        nights = days_between(first, last)
        asked = {j: {j.cadence.as_of(night) for night in nights} for j in jobs if j in derived}
        reached: Dates = {}
        for job in derived:
            sources = [self.producers.get(read.table) for read in job.reads.values()]
            if job in asked or reached.keys() & {*sources, *self.trainers_of(job)}:
                later = {as_of for as_of in self.ledger.builds.get(job.name, {}) if as_of >= first}
                reached[job] = later | asked.get(job, set())
        needed = self.inputs(reached, models=True)

        def due(job: Job, as_of: date) -> bool:
            build = self.build(job, as_of)
            is_asked = job in asked and first <= as_of <= last and not self._is_trained(job, as_of)
            outright = is_asked and build and build.tick <= since_tick
            return outright or self.missing(job, as_of) or self.stale(job, as_of)

        for job in derived:
            yield job, [as_of for as_of in sorted(needed[job]) if due(job, as_of)]

    def is_whole(self, night: date) -> bool:
        """Whether every derived table of the night is as a rebuild would make it."""
        derived = [job for job in self.jobs if not (job.record or job.copies)]
        builds = [(job, job.cadence.as_of(night)) for job in derived]
        return not any(self.missing(*build) or self.stale(*build) for build in builds)

    def stale_dates(self) -> list[date]:
        """The dates that a backfill would change."""
        derived = [job for job in self.jobs if not (job.record or job.trains or job.copies)]
        builds = [(job, day) for job in derived for day in self.ledger.builds.get(job.name, {})]
        return sorted({as_of for job, as_of in builds if self.stale(job, as_of)})
