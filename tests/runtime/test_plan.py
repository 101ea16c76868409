"""The planner's rules, on a ledger alone. No Spark."""

from datetime import date

import pytest

from spendgraph import pipeline
from spendgraph.core.cadence import LONG_AGO, days_between
from spendgraph.runtime.ledger import Build, Delivery, Ledger, SourceState, StoredModel
from spendgraph.runtime.plan import Plan
from spendgraph.settings import Settings, Source

FRIDAY, SATURDAY = date(2024, 5, 24), date(2024, 5, 25)
SOURCES = dict.fromkeys(("transactions", "customers", "campaigns"), Source(path="p"))


def plan_for(ledger, **settings):
    settings = Settings(warehouse="w", sources=SOURCES, **settings)
    return Plan(pipeline.jobs(settings), settings, ledger)


def backfill(plan, first, last, since_tick=None):
    """Pretend to build what is due, and give its dates by job."""
    ledger, built = plan.ledger, {}
    for job, dates in plan.backfill(
        plan.jobs, first, last, ledger.tick if since_tick is None else since_tick
    ):
        for table in job.writes * bool(dates):
            ledger.touch(table.name, dates)
            ledger.versions[table.name] = ledger.tick
        for day in dates:
            if job.trains:
                model = StoredModel(kind=job.trains.name, as_of=day, method="forest", digest="")
                ledger.models[f"{job.trains.name}-{day}"] = model
            ids = plan.model_ids(job, day)
            build = Build(tick=ledger.tick, settings=plan.settings_hash(job), model_ids=ids)
            ledger.builds.setdefault(job.name, {})[day] = build
            built.setdefault(job.name, []).append(day)
    return built


@pytest.fixture
def plan():
    days = dict.fromkeys(days_between(date(2024, 1, 1), SATURDAY), 100)
    feed = SourceState(deliveries={"a": Delivery(name="a", days=days)})
    plan = plan_for(Ledger(sources={"transactions": feed}))
    backfill(plan, FRIDAY, SATURDAY)
    return plan


def test_a_job_without_its_source_is_skipped(plan):
    assert "[sources.credit_outcomes]" in plan.skipped[plan.named(["merchant_credit"])[0]]


def test_a_late_row_outdates_the_builds_that_could_have_seen_it(plan):
    assert plan.stale_dates() == []
    plan.ledger.touch("purchases", [SATURDAY])
    assert plan.stale_dates() == [SATURDAY]
    plan.ledger.touch("purchases", [date(2024, 5, 19)])
    assert plan.stale_dates() == [date(2024, 5, 19), FRIDAY, SATURDAY]


def test_a_backfill_goes_on_to_later_nights_and_writes_no_record(plan):
    plan.ledger.touch("purchases", [FRIDAY])
    built = backfill(plan, FRIDAY, FRIDAY)
    assert built["profiles"] == built["salience"] == [FRIDAY, SATURDAY]
    assert not {"offers", "recommendations", "merchant_features"} & built.keys()
    assert plan.stale_dates() == []


def test_a_backfill_trains_no_date_that_has_a_model(plan):
    plan.ledger.touch("purchases", [date(2024, 4, 10)])
    built = backfill(plan_for(plan.ledger, seed=1), date(2024, 4, 30), SATURDAY)
    assert "likelihood_model" not in built and date(2024, 5, 19) in built["recommendations"]
    assert built["recommender_model"] == [date(2024, 4, 28), date(2024, 5, 5), date(2024, 5, 12)]


def test_a_resumed_backfill_repeats_nothing(plan):
    began = plan.ledger.tick
    assert backfill(plan, FRIDAY, FRIDAY, began)
    assert not backfill(plan, FRIDAY, FRIDAY, began)


def test_a_setting_outdates_only_the_jobs_that_use_it(plan):
    changed = plan_for(plan.ledger, offers={"kappa_km": 3})
    profiles, salience = changed.named(["profiles", "salience"])
    assert changed.missing(salience, SATURDAY) and not changed.missing(profiles, SATURDAY)


def test_an_undated_source_outdates_only_the_newest_night(plan):
    plan.ledger.touch("customers", [LONG_AGO])
    (profiles,) = plan.named(["profiles"])
    assert plan.stale(profiles, SATURDAY, undated=True) and plan.stale_dates() == []


def test_each_month_end_that_was_skipped_is_posted_and_stated_in_order():
    settings = Settings(warehouse="w", sources=SOURCES | {"offer_events": Source(path="p")})
    january = date(2024, 1, 31)
    ledger = Ledger(
        last_run=january, sealed={"merchant_statements": january, "reward_entries": january}
    )
    plan = Plan(pipeline.jobs(settings), settings, ledger)
    due = [(job.name, str(day)) for job, day in plan.postings(date(2024, 3, 2))]
    assert due == [
        ("rewards", "2024-02-29"),
        ("statements", "2024-02-29"),
        ("rewards", "2024-03-02"),
    ]
    assert not list(plan.postings(date(2024, 1, 20)))


def test_a_record_is_written_once_and_never_for_a_past_night(plan):
    (offers,) = plan.named(["offers"])
    plan.ledger.last_run = plan.ledger.sealed["offers"] = FRIDAY
    assert plan.may_record(offers, SATURDAY, SATURDAY)
    assert not plan.may_record(offers, FRIDAY, FRIDAY)
