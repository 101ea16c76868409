"""Removing customers for good."""

import logging
import secrets
from collections.abc import Iterator
from datetime import date
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.commands.night import writing
from spendgraph.core.declare import Job, Table
from spendgraph.core.errors import UserError
from spendgraph.core.frames import local_frame, no_rows
from spendgraph.ingest.erased import Erasures, keyed_hash, read_key
from spendgraph.ingest.parse_cell import read_id
from spendgraph.runtime.publish import publish
from spendgraph.runtime.warehouse import Warehouse, among

log = logging.getLogger(__name__)


def erase(warehouse: Warehouse, jobs: list[Job], customer_ids: list[str]) -> None:
    """Money rows keep their amounts under a token; every other row goes, and so do old files.

    Partitions are rewritten, since DELETE would put its condition, and so the id, in Delta's log.
    """
    with writing(warehouse, jobs) as runner:
        ledger = runner.ledger
        if not ledger.versions:
            raise UserError(f"There is no warehouse at {warehouse.settings.warehouse}.")
        key = read_key(warehouse.settings, ledger)
        customer_ids = sorted(set(map(read_id, customer_ids)))
        named = local_frame(warehouse.spark, zip(customer_ids), "customer_id string")
        # A run that was killed may have left a table that the ledger never heard of.
        holding = [
            table
            for table in tables.ALL.values()
            if ("customer_id" in table.columns or table.copy)
            and warehouse.files.exists(warehouse.path(f"{table.name}/_delta_log"))
        ]
        for table in holding:
            warehouse.note_version(table)
        # Half done, it would part a customer's purchases from the rewards already posted for them.
        night = max(ledger.published, default=date.today())
        with runner.logged("erase", [night]) as runs, warehouse.transaction(holding):
            ledger.key_check = keyed_hash(key, "")
            for customer_id in customer_ids:
                token = tables.TOKEN_PREFIX + secrets.token_hex(12)
                ledger.erased.setdefault(keyed_hash(key, customer_id), token)
            counts = {
                table.name: _erase_from(warehouse, table, named, Erasures(key, ledger.erased))
                for table in holding
                if not table.copy
            }
            for table in (table for table in holding if table.copy):  # the next run packs again
                warehouse.write(table, no_rows(warehouse.spark, table), replacing="true")
                ledger.builds.pop(tables.PACKED_PURCHASES.name, None)
            runs[night]["row_counts"] = {name: count for name, count in counts.items() if count}
            if not any(counts.values()):
                log.warning("No table holds that customer_id. It is kept out from now on.")
        publish(runner, sorted(ledger.published), "erase")
        warehouse.vacuum([table.name for table in holding], days=0)


def _erase_from(warehouse: Warehouse, table: Table, named: DataFrame, erasures: Erasures) -> int:
    rows = warehouse.read(table)
    theirs = rows.join(F.broadcast(named), "customer_id", how="semi")
    if found := theirs.groupBy(table.partition or F.lit(True)).count().collect():
        where = among(table.partition, [day for day, _ in found]) if table.partition else "true"
        kept = rows.where(where).mapInArrow(partial(_hide, erasures, table.money), rows.schema)
        warehouse.write(table, kept, replacing=where)
    return sum(count for _, count in found)


def _hide(
    erasures: Erasures, keep: bool, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield from erasures.hide(pa.Table.from_batches([batch]), keep=keep).to_batches()
