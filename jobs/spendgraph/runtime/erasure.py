"""Removing customers for good."""

import logging
import secrets
from datetime import date

from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.declare import Job
from spendgraph.errors import UserError
from spendgraph.ingest.erased import Erasures, hide_erased
from spendgraph.runtime import secret
from spendgraph.runtime.night import writing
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
        key = secret.read_key(warehouse.settings, ledger)
        ledger.key_check = secret.keyed_hash(key, "")
        for customer_id in customer_ids:
            token = tables.TOKEN_PREFIX + secrets.token_hex(12)
            ledger.erased.setdefault(secret.keyed_hash(key, customer_id), token)
        warehouse.save()

        # A run that was killed may have left a table that the ledger never heard of.
        holding = [
            table
            for table in tables.ALL.values()
            if "customer_id" in table.columns
            and warehouse.files.exists(warehouse.path(f"{table.name}/_delta_log"))
        ]
        with runner.logged("erase", [max(ledger.published, default=date.today())]) as runs:
            (run,) = runs.values()
            for table in holding:
                warehouse.note_version(table)
                rows = warehouse.read(table)
                theirs = rows.where(F.col("customer_id").isin(customer_ids))
                if found := theirs.groupBy(table.partition or F.lit(True)).count().collect():
                    where = (
                        among(table.partition, [p for p, _ in found]) if table.partition else "true"
                    )
                    kept = hide_erased(
                        rows.where(where), Erasures(key, ledger.erased), keep=table.money
                    )
                    warehouse.write(table, kept, replacing=where)
                    warehouse.save()
                    run["row_counts"][table.name] = sum(count for _, count in found)
            if not run["row_counts"]:
                log.warning("No table holds that customer_id. It is kept out from now on.")
        publish(runner, sorted(ledger.published), seal=False)
        warehouse.vacuum([table.name for table in holding], days=0)
