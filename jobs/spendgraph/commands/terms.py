"""Turning the campaigns sheet into versions, and naming its faults before money is at stake."""

import logging
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.cadence import DAY, LONG_AGO
from spendgraph.frames import arrow_table
from spendgraph.rewards.entries import load
from spendgraph.rewards.statements import unknown_merchants
from spendgraph.rewards.versions import Terms, new_versions
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)


def review(
    warehouse: Warehouse, night: date, sheet: DataFrame, purchases: DataFrame, merchants: DataFrame
) -> tuple[list[dict], list[str], list[str]]:
    """The versions that this sheet would add, a line on each edit, and a line on each fault."""
    settings, last_run = warehouse.settings, warehouse.ledger.last_run

    def has_drawn(terms: Terms) -> bool:
        theirs = (F.col("campaign_id") == terms.campaign_id) & (F.col("as_of") >= terms.began - DAY)
        return not warehouse.read(tables.CAMPAIGN_DRAWS).where(theirs).isEmpty()

    campaigns = sheet.select(*tables.CAMPAIGNS.columns).toArrow().to_pylist()
    rows, notes, faults = new_versions(
        campaigns,
        load(warehouse.read(tables.CAMPAIGN_VERSIONS)),
        night,
        first_unpublished=min(last_run + DAY, night),
        holdout=settings.offers.holdout,
        seed=settings.seed,
        has_drawn=has_drawn,
    )
    live = [c for c in campaigns if c["status"] == "active" and c["end_date"] >= night]
    unknown = unknown_merchants((c["merchant_id"] for c in live), purchases, merchants, night)
    faults += sorted(
        f"Campaign {c['campaign_id']}: its merchant, {c['merchant_id']}, is unknown."
        " It is neither offered nor billed."
        for c in live
        if c["merchant_id"] in unknown
    )
    return rows, notes, faults


def record_versions(warehouse: Warehouse, night: date) -> None:
    """Only a night that is not published yet sees an edit."""
    ledger, table = warehouse.ledger, tables.CAMPAIGN_VERSIONS
    changed = ledger.changed.get(tables.CAMPAIGNS.name, {}).get(LONG_AGO)
    tick, seen_on = ledger.versioned
    if not changed or (changed <= tick and night >= seen_on and not ledger.campaign_faults):
        return
    inputs = map(warehouse.read, (tables.CAMPAIGNS, tables.PURCHASES, tables.MERCHANTS))
    rows, notes, faults = review(warehouse, night, *inputs)
    with warehouse.transaction([table]):
        if rows or table.name not in ledger.versions:
            warehouse.write(table, arrow_table(rows, table.ddl()), replacing=None)
            ledger.touch(table.name, [LONG_AGO])
        ledger.versioned, ledger.campaign_faults = (ledger.tick, night), faults
    for line in (*notes, *faults):
        log.warning("%s", line)
