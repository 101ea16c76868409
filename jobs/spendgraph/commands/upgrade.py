"""Migrating a warehouse of format 1. It is one transaction, so after a kill it begins again."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column
from pyspark.sql import functions as F

from spendgraph import pipeline, tables
from spendgraph.commands.terms import record_versions
from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.declare import Table
from spendgraph.core.metrics import metric_rows
from spendgraph.core.models import Trained
from spendgraph.customers.model import LikelihoodModel
from spendgraph.ingest.commit import log_deliveries
from spendgraph.ingest.layout import folders
from spendgraph.ingest.values import read_column
from spendgraph.rewards.opening import opening_entries, opening_lines
from spendgraph.rewards.replay import Rules
from spendgraph.runtime.ledger import FORMAT, Build
from spendgraph.runtime.models import ModelStore
from spendgraph.runtime.plan import Plan
from spendgraph.runtime.serving import Serving
from spendgraph.runtime.session import TABLE_PROPERTIES
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)

_IDS = ("customer_id", "merchant_id", "campaign_id", "transaction_id")


def upgrade(warehouse: Warehouse) -> None:
    ledger = warehouse.ledger
    if not ledger.upgrading:
        return
    log.info("Upgrading the warehouse to format %s ...", FORMAT)
    kept = [
        t
        for t in tables.ALL.values()
        if t.name in ledger.versions and (t.record or "customer_id" in t.columns or not t.cadence)
    ]
    books = [tables.CAMPAIGN_VERSIONS, tables.REWARD_ENTRIES, tables.STATEMENT_LINES]
    with warehouse.transaction([*kept, *books, tables.DELIVERY_LOG, tables.MODELS]):
        warehouse.set_properties(TABLE_PROPERTIES)
        if tables.REDELIVERED in kept:
            _mark_redelivered(warehouse)
        for table in kept:
            _clean_ids(warehouse, table)
        _profile_sources(warehouse)
        _open_books(warehouse)
        _store_models(warehouse)
        stored = [(n, d) for n, state in ledger.sources.items() for d in state.deliveries.values()]
        warehouse.write(
            tables.DELIVERY_LOG, log_deliveries(stored, ledger.tick).rows, replacing=None
        )
        ledger.upgrading = False


def _open_books(warehouse: Warehouse) -> None:
    """The campaigns as they stand are version 1, and what is stated or owed becomes entries."""
    ledger, settings, read = warehouse.ledger, warehouse.settings, warehouse.read
    if not ledger.published:
        return
    last_night, ledger.last_run = ledger.last_run, LONG_AGO  # version 1 covers the published nights
    record_versions(warehouse, last_night)
    ledger.last_run, ledger.first_night = last_night, min(ledger.published)
    stated_on = ledger.sealed.get(tables.MERCHANT_STATEMENTS.name)
    if not stated_on:
        return
    # Format 1 paid for all of history, and had sealed no statement that it had not published.
    ledger.first_night, ledger.upgraded_on = LONG_AGO, stated_on
    for table in (tables.MERCHANT_STATEMENTS, tables.CUSTOMER_STATEMENTS):
        if max(ledger.changed[table.name]) > stated_on:
            warehouse.write(table, read(table).where(F.col("as_of") <= stated_on), replacing="true")
    ledger.builds["statements"] = {
        d: b for d, b in ledger.builds["statements"].items() if d <= stated_on
    }
    nights = sorted(d for d in ledger.builds.get("redemptions", {}) if stated_on <= d <= last_night)
    stated, owed = (
        read(tables.REDEMPTIONS).where(F.col("as_of").isin(day))
        for day in (nights[:1], nights[-1:])
    )
    charged = read(tables.MERCHANT_STATEMENTS)
    entries = opening_entries(
        stated.where(F.col("date") <= stated_on),
        owed,
        read(tables.CUSTOMER_STATEMENTS),
        charged,
        read(tables.PURCHASES),
        last_statement=stated_on,
        last_night=last_night,
        rules=Rules(LONG_AGO, settings.rewards.refund_days, 2, settings.timezone),
    )
    warehouse.write(tables.REWARD_ENTRIES, entries, replacing=None)
    warehouse.write(tables.STATEMENT_LINES, opening_lines(charged), replacing=None)
    ledger.sealed |= {
        tables.STATEMENT_LINES.name: stated_on,
        tables.REWARD_ENTRIES.name: last_night,
    }
    # The next posting starts from here, and from the rows that came after the last redemptions.
    plan = Plan(pipeline.jobs(settings), settings, ledger)
    (job,) = plan.named(["rewards"])
    tick = ledger.builds["redemptions"][nights[-1]].tick if nights else 0
    ledger.builds[job.name] = {last_night: Build(tick=tick, settings=plan.settings_hash(job))}


def _store_models(warehouse: Warehouse) -> None:
    """Format 1 kept only the likelihood models. Each night that they scored keeps its own."""
    ledger = warehouse.ledger
    store = ModelStore(warehouse, Serving(ledger, warehouse.settings.models.approval))
    plan = Plan(pipeline.jobs(warehouse.settings), warehouse.settings, ledger)
    (job,) = plan.named(["likelihood_model"])
    job = replace(job, function=partial(job.function.func))  # its settings were not kept
    for row in warehouse.read(tables.LIKELIHOOD_MODELS).orderBy("as_of").collect():
        trained = Trained(row.model, LikelihoodModel.model_validate_json(row.body))
        store.add(job, trained, metric_rows(), plan.first_day(job, row.as_of), row.as_of)
    for night in ledger.builds.get("profiles", {}):
        for model_id in store.serving.stored("likelihood", last=night)[-1:]:
            ledger.served.setdefault("likelihood", {})[night] = model_id


def _mark_redelivered(warehouse: Warehouse) -> None:
    """Format 1 kept one row of each transaction_id. Which one it was stays as it is."""
    listed = warehouse.read(tables.REDELIVERED)
    counted = warehouse.read(tables.PURCHASES).join(listed, "transaction_id", how="semi")
    key = F.xxhash64("transaction_id", "file", "row", "customer_id", "timestamp", "amount")
    winners = counted.select(key.alias("key"), F.lit("accepted").alias("winner"))
    rows = listed.withColumn("key", key).join(winners, "key", how="left")
    # A table source has no row numbers, so the winner may have an exact twin.
    nth = F.expr("row_number() OVER (PARTITION BY key ORDER BY key)")
    outcome = F.coalesce(F.when(nth == 1, F.col("winner")), F.lit("duplicate"))
    rows = rows.withColumn("outcome", outcome).localCheckpoint()
    warehouse.write(tables.REDELIVERED, rows, replacing="true")
    deliveries = warehouse.ledger.sources["transactions"].deliveries
    for file, day, count in (
        rows.where("outcome = 'duplicate'").groupBy("file", "date").count().collect()
    ):
        deliveries[file].days[day] -= count


def _clean_ids(warehouse: Warehouse, table: Table) -> None:
    """Ids as they are read now, so that a customer's old rows and new ones stay one customer's."""
    ids, rows = [column for column in _IDS if column in table.columns], warehouse.read(table)

    def cleaned(batch: pa.RecordBatch) -> pa.RecordBatch:
        for column in ids:
            at = batch.schema.get_field_index(column)
            batch = batch.set_column(
                at,
                batch.field(at),
                pc.coalesce(read_column(batch[column], "id").value, batch[column]),
            )
        return batch

    def changed(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (batch[:1] for batch in batches if not cleaned(batch).equals(batch))

    is_odd = reduce(
        Column.__or__, (F.col(c).rlike(r"^['=]|\.0+$|[^ -~]") for c in ids), F.lit(False)
    )
    odd = rows.where(is_odd).select(ids)
    if ids and not odd.mapInArrow(changed, odd.schema).isEmpty():
        warehouse.write(
            table, rows.mapInArrow(lambda b: map(cleaned, b), rows.schema), replacing="true"
        )
        if not table.cadence:
            warehouse.ledger.touch(
                table.name, list(warehouse.ledger.changed.get(table.name, [LONG_AGO]))
            )


def _profile_sources(warehouse: Warehouse) -> None:
    """What the feed checks need to know of the rows that are stored."""
    for name, state in warehouse.ledger.sources.items():
        rows = warehouse.read(tables.SOURCES[name])
        watched = [c for c in ("mcc", "transaction_id", "marketing_consent") if c in rows.columns]
        if name == "transactions":
            figures = (
                F.count_if(F.col("amount") < 0).alias("negatives"),
                F.max("date").alias("last"),
            )
            files = (
                rows.groupBy("file")
                .agg(*figures, *(F.count(c).alias(c) for c in watched))
                .collect()
            )
            for file in files:
                state.deliveries[file.file].negatives = file.negatives
            latest = sorted(files, key=lambda file: file.last)[-1:]
        else:
            latest = rows.agg(F.count("*"), *(F.count(c).alias(c) for c in watched)).collect()
        state.columns = {column for row in latest for column in watched if row[column]}
        state.columns |= (
            {"currency"} if state.currency and not warehouse.settings.feed.currency else set()
        )
        for copy in [d for d in state.deliveries.values() if d.copy_of in state.deliveries]:
            if folders(copy.location) != folders(state.deliveries[str(copy.copy_of)].location):
                del state.deliveries[copy.name]  # it is another day's, and is read now
