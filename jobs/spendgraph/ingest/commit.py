"""Writing what was staged: every table and the ledger, or none of them."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.declare import Table
from spendgraph.core.frames import arrow_table, as_frame, map_in_threads
from spendgraph.customers.consent import is_sensitive, usually_sensitive
from spendgraph.ingest.parse_cell import decimals
from spendgraph.ingest.parts import Write
from spendgraph.ingest.sources import SOURCES
from spendgraph.ingest.stage import Ready
from spendgraph.runtime.ledger import Delivery, SourceState, by_outcome
from spendgraph.runtime.warehouse import Warehouse


def commit(warehouse: Warehouse, sources: list[Ready]) -> None:
    ledger = warehouse.ledger
    states = ledger.sources | {source.staged.name: source.staged.state for source in sources}
    if states == ledger.sources:
        return
    writes = [write for source in sources for write in source.writes]
    rows = {SOURCES[s.staged.name].table: s.rows for s in sources if s.rows is not None}
    undated = {table: as_it_stands(warehouse, table, rows[table]) for table in rows}
    had, has = (s.get("transactions", SourceState()).columns for s in (ledger.sources, states))
    if "mcc" in had - has:  # a year from now, no row would tell which merchants are sensitive
        known = undated.get(tables.MERCHANTS, warehouse.read(tables.MERCHANTS))
        usual = usually_sensitive(warehouse.read(tables.PURCHASES), warehouse.settings.marketing)
        undated[tables.MERCHANTS] = _remember(known, usual, "merchant_id")
    writes += [Write(table, rows, "true", [LONG_AGO]) for table, rows in undated.items()]
    if "quarantine" not in ledger.versions or any(
        s.staged.mended or s.staged.problems for s in sources
    ):
        writes.append(_quarantine(warehouse, sources))
    writes.append(Write(tables.DELIVERIES, _deliveries(states), "true"))

    changes = [
        (name, delivery)
        for name, state in states.items()
        for delivery in state.deliveries.values()
        if _differs(delivery, ledger.sources.get(name, SourceState()).deliveries.get(delivery.name))
    ]
    writes.append(log_deliveries(changes, ledger.tick + 1))

    with warehouse.transaction([write.table for write in writes]):
        ledger.tick += 1
        if ledger.decimals is None:
            ledger.decimals = decimals(states["transactions"].currency)

        def write_all(table: Table) -> None:  # each rolling source has its own rows in one table
            for write in (write for write in writes if write.table is table):
                warehouse.write(table, write.rows, replacing=write.replacing)

        map_in_threads(write_all, dict.fromkeys(write.table for write in writes))
        for write in writes:
            if write.days:
                ledger.touch(write.table.name, list(write.days))
            if write.replacing != "true" and write.table is tables.PURCHASES:
                for month in {day.replace(day=1) for day in write.days}:
                    ledger.appends[month] = ledger.appends.get(month, 0) + 1
        ledger.sources = states


def _differs(new: Delivery, old: Delivery | None) -> bool:
    return not old or any(vars(new)[k] != vars(old)[k] for k in ("digest", "settings", "withdrawn"))


def log_deliveries(deliveries: list[tuple[str, Delivery]], sequence: int) -> Write:
    rows = [
        (
            sequence,
            datetime.now(UTC),
            source,
            d.name,
            d.digest,
            "withdrawn" if d.withdrawn else "read",
            sum(d.rows.values()),
        )
        for source, d in deliveries
    ]
    return Write(tables.DELIVERY_LOG, arrow_table(rows, tables.DELIVERY_LOG.ddl()), None)


def as_it_stands(warehouse: Warehouse, table: Table, rows: DataFrame) -> DataFrame:
    """The source as it stands, and what must outlive a file that drops it."""
    usable, old = F.col("outcome") == "accepted", warehouse.read(table)
    listed = rows
    if table is tables.CUSTOMERS:  # a bad row may be the one that withdrew consent
        rows = rows.withColumn("marketing_consent", usable & F.col("marketing_consent"))
        usable = F.col("customer_id").isNotNull()
    rows = rows.where(usable)
    if table.key:
        rows = _latest(rows, list(table.key))
    rows = rows.select(*table.columns)
    if table is tables.CUSTOMERS:
        refusals = old.where(~F.col("marketing_consent")).select("customer_id", "marketing_consent")
        return _remember(rows, refusals, "customer_id")
    if table is tables.MERCHANTS:
        sensitive = old.where(is_sensitive(warehouse.settings.marketing))
        return _remember(rows, sensitive.select("merchant_id", "mcc", "category"), "merchant_id")
    if table is tables.CAMPAIGNS:  # one whose row has gone bad goes on as it was
        gone = old.join(listed, "campaign_id", how="anti").withColumn("status", F.lit("withdrawn"))
        spoilt = old.join(listed, "campaign_id", how="semi").join(rows, "campaign_id", how="anti")
        return rows.fillna({"status": "active"}).unionByName(gone).unionByName(spoilt)
    return rows


def _latest(rows: DataFrame, key: list[str]) -> DataFrame:
    """Between two rows of one file the later wins, unless only it gives consent."""
    consent = [F.asc_nulls_last("marketing_consent")] * ("marketing_consent" in rows.columns)
    # A table source has no row numbers, so its ties go by the rows' own values.
    values = F.xxhash64(*(name for name, kind in rows.dtypes if not kind.startswith("map")))
    order = [F.desc("delivered_at"), F.desc("file"), *consent, F.desc("row"), values]
    place = F.row_number().over(Window.partitionBy(key).orderBy(order))
    return rows.withColumn("place", place).where("place = 1")


def _remember(rows: DataFrame, memory: DataFrame, key: str) -> DataFrame:
    """The rows, with what they leave out filled from `memory`."""
    columns = memory.drop(key).columns
    remembered = memory.withColumnsRenamed({column: f"was_{column}" for column in columns})
    filled = {column: F.coalesce(column, f"was_{column}") for column in columns}
    return rows.join(remembered, key, how="full").withColumns(filled).select(rows.columns)


def _quarantine(warehouse: Warehouse, sources: list[Ready]) -> Write:
    table, new = tables.QUARANTINE, [s.bad_rows for s in sources if s.bad_rows is not None]
    mended = [f"{s.staged.name}/{file}" for s in sources for file in s.staged.mended]
    if not mended and all(isinstance(rows, pa.Table) for rows in new):
        return Write(table, arrow_table(new, table.ddl()), None)
    rows = warehouse.read(table).where(~F.concat_ws("/", "source", "file").isin(mended))
    for more in new:
        rows = rows.union(as_frame(warehouse.spark, more).select(*table.columns))
    return Write(table, rows.repartition(1), "true")


def _deliveries(states: dict[str, SourceState]) -> pa.Table:
    def row(source: str, delivery: Delivery) -> dict[str, object]:
        original = states[source].deliveries.get(delivery.copy_of or "", delivery)
        rows, amounts = by_outcome(original.rows), by_outcome(original.amounts)
        if delivery.copy_of:
            rows, amounts = (by_outcome({"duplicate": sum(t.values())}) for t in (rows, amounts))
        return {
            "source": source,
            "file": delivery.name,
            "digest": delivery.digest,
            "withdrawn": delivery.withdrawn,
            "rows": sum(rows.values()),
            "amount": Decimal(sum(amounts.values())),
            **rows,
            **{f"{outcome}_amount": Decimal(amount) for outcome, amount in amounts.items()},
        }

    rows = [row(name, d) for name, state in states.items() for d in state.deliveries.values()]
    return arrow_table(rows, tables.DELIVERIES.ddl())
