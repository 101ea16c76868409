"""The commands that compute from the warehouse, and leave its results as they are."""

import re
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import pipeline, tables
from spendgraph.campaigns.naming import name_brands
from spendgraph.campaigns.preview import preview as describe_campaign
from spendgraph.commands import night as nights
from spendgraph.core.declare import Read
from spendgraph.core.errors import UserError, writing_to
from spendgraph.core.frames import local_frame, map_on_executors
from spendgraph.credit import decisions
from spendgraph.credit.history import arrange
from spendgraph.customers.consent import marketable_outlets
from spendgraph.customers.likelihood import examples
from spendgraph.ingest.erased import read_key
from spendgraph.ingest.stage import read_sheet
from spendgraph.merchants.outlets import at_outlets
from spendgraph.recommend import weekly
from spendgraph.rewards.entries import load
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import open_warehouse
from spendgraph.settings import Settings
from spendgraph.studies.credit import evaluation as credit
from spendgraph.studies.credit.correct_rates import correct_rates
from spendgraph.studies.customers import evaluation as likelihood
from spendgraph.studies.merchants import study
from spendgraph.studies.merchants.sharing import export_key
from spendgraph.studies.recommend import evaluation as recommender
from spendgraph.studies.recommend.als import als_factors


def _inputs(
    settings: Settings, job_name: str, night: date | None, **more: Read
) -> tuple[dict[str, DataFrame], date]:
    """What a job would read, and for which as_of. Anything that is missing is built first."""
    warehouse, jobs = open_warehouse(settings), pipeline.jobs(settings)
    night = night or warehouse.ledger.published_night(None)
    with nights.writing(warehouse, jobs) as runner:
        (job,) = runner.plan.named([job_name])
        if reason := runner.plan.skipped.get(job):
            raise UserError(f"{job.name} is not configured. {reason}")
        as_of = job.cadence.as_of(night)
        nights.prepare(runner, job, night)
        return runner.inputs(job.reads | more, [as_of], tag=False), as_of


def evaluate(settings: Settings, model: str, night: date | None, out: Path | None) -> None:
    trade = {
        "purchases": tables.PURCHASES.trailing(months=12),
        "identities": tables.MERCHANT_IDENTITIES.now(),
    }
    more = trade if model == "performance" else {}
    (trainer,) = (job for job in pipeline.jobs(settings) if job.trains and job.trains.name == model)
    inputs, as_of = _inputs(settings, trainer.name, night, **more)
    print(f"Comparing {model} models as of {as_of}. This can take some minutes.")
    with open_warehouse(settings).checkpoints():
        results, figures = _compare(model, inputs, as_of, settings)
    for title, table in results.items():
        fits = len(table.columns) <= 16
        print(f"\n{title}\n{_text(table) if fits else 'Too wide to show; --out DIR saves it.'}")
    if out:
        with writing_to(out / "tables"):
            for title, table in results.items():
                _inert(table).to_csv(out / f"{_slug(title)}.csv", index=False)
            for title, figure in figures.items():
                figure.savefig(out / f"{_slug(title)}.png", dpi=120)
        print(f"\nSaved in {out}")
    elif figures:
        print(f"\nWith --out DIR, these plots are saved too: {'; '.join(figures)}.")


def _compare(
    model: str, inputs: dict[str, DataFrame], as_of: date, s: Settings
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    spark = next(iter(inputs.values())).sparkSession
    if model == "performance":
        purchases = at_outlets(inputs["purchases"], inputs.pop("identities"))
        inputs["purchases"] = purchases.withColumn("as_of", F.lit(as_of))
        return study.study(**inputs, settings=s)
    if model == "credit":
        matured, on_executors = (
            decisions.past_decisions(**inputs, as_of=as_of),
            partial(map_on_executors, spark),
        )
        given = decisions.for_training(matured)
        results = credit.compare(*given, s.credit, s.seed, on_executors, matured["known_on"])
        history = arrange(*given, s.credit, s.seed)
        return results | correct_rates(history, s.credit, s.seed, on_executors), {}
    if model == "likelihood":
        sales, outlets = marketable_outlets(**inputs, settings=s.marketing)
        options = s.likelihood.model_copy(update={"demographics": "customers" in s.sources})
        found, _ = examples(sales, inputs["customers"], outlets, as_of, options, s.seed)
        return likelihood.compare(found, options, s.seed)
    seen = weekly.marketing_view(**inputs, marketing=s.marketing, max_brands=s.recommend.max_brands)
    frames = weekly.training_sample(*seen, as_of, s.recommend.max_training_customers, s.seed)
    sample = weekly.by_brand(**{name: frame.toArrow() for name, frame in frames.items()})
    rivals = {"Spark ALS": partial(als_factors, spark, s.seed)}
    return recommender.compare(*sample, as_of, s.recommend, s.seed, dict(rivals)), {}


def _text(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:.4g}".format, na_rep="")


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:80]


def _inert(table: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a category or an indicator whose name begins like a formula."""
    return table.replace(r"^([=+@\t\r-])", r"'\1", regex=True)


def preview(settings: Settings, campaign: str) -> None:
    """From the sheet as it stands, and the newest published night. It writes nothing."""
    warehouse = open_warehouse(settings)
    runner, night = (
        Runner(warehouse, pipeline.jobs(settings)),
        warehouse.ledger.published_night(None),
    )
    (job,) = runner.plan.named(["salience"])
    if reason := runner.plan.skipped.get(job):
        raise UserError(f"{job.name} is not configured. {reason}")
    is_built = runner.plan.build(runner.plan.producers[tables.CUSTOMER_PROFILES], night)
    if not is_built or night not in warehouse.ledger.changed.get(tables.PACKED_PROFILES.name, {}):
        raise UserError(
            f"There are no profiles yet. Build them with: spendgraph run --date {night}"
        )
    chosen = read_sheet(warehouse).where(
        (F.col("campaign_id") == campaign) & (F.col("outcome") == "accepted")
    )
    if chosen.isEmpty():
        raise UserError(
            f"No good campaign has the id {campaign}. To see why, run: spendgraph check"
        )
    inputs = runner.inputs(job.reads, [night], tag=False)
    terms, faults = name_brands(chosen, load(inputs["versions"]), inputs["identities"])
    for fault, *_ in faults.values():
        raise UserError(f"Campaign {campaign}: {fault}")
    chosen = local_frame(warehouse.spark, terms, tables.CAMPAIGN_VERSIONS.ddl())
    print(*describe_campaign(chosen, job.arguments(inputs), night, settings), sep="\n")


def export_embeddings(
    settings: Settings, night: date | None, out: Path, recipient: str | None
) -> None:
    inputs, as_of = _inputs(settings, "performance_model", night)
    key = export_key(read_key(settings, open_warehouse(settings).ledger), recipient)
    export, earlier = study.export(**inputs, as_of=as_of, key=key, settings=settings)
    with writing_to(out):
        save = export.vectors.to_csv if out.suffix.lower() == ".csv" else export.vectors.to_parquet
        save(out, index=False)
    print(f"\nWhat the vectors of {as_of} reveal. Defence: {export.defence or 'none needed'}.")
    print(_text(export.report))
    if earlier:
        print(f"\nThe same 6 months earlier, whose labels are now known.\n{_text(earlier.report)}")
    print(f"\nWrote {len(export.vectors):,} vectors to {out}.")
    print(
        f"Only other exports for {recipient} share their pseudonyms."
        if recipient
        else "No other export shares their pseudonyms."
    )
