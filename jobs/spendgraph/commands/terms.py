"""Turning the campaigns sheet into versions, and naming its faults before money is at stake."""

import logging
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.campaigns.naming import name_brands
from spendgraph.core.cadence import DAY, LONG_AGO
from spendgraph.core.frames import arrow_table
from spendgraph.rewards.entries import load
from spendgraph.rewards.statements import unknown_merchants
from spendgraph.rewards.versions import Terms, new_versions
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)

_IDENTITIES = tables.MERCHANT_IDENTITIES


def review(
    warehouse: Warehouse,
    night: date,
    sheet: DataFrame,
    purchases: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
) -> tuple[list[dict], list[str], list[str]]:
    """The versions that this sheet would add, a line on each edit, and a line on each fault."""
    settings, last_run = warehouse.settings, warehouse.ledger.last_run

    def has_drawn(terms: Terms) -> bool:
        theirs = (F.col("campaign_id") == terms.campaign_id) & (F.col("as_of") >= terms.began - DAY)
        return not warehouse.read(tables.CAMPAIGN_DRAWS).where(theirs).isEmpty()

    versions = load(warehouse.read(tables.CAMPAIGN_VERSIONS))
    campaigns, unfound = name_brands(sheet, versions, identities)
    rows, notes, faults = new_versions(
        campaigns,
        versions,
        night,
        first_unpublished=min(last_run + DAY, night),
        holdout=settings.offers.holdout,
        seed=settings.seed,
        has_drawn=has_drawn,
    )
    live = [c for c in campaigns if c["status"] == "active" and c["end_date"] >= night]
    named = (campaign["merchant_id"] for campaign in live)
    unknown = unknown_merchants(named, purchases, merchants, identities, night)
    for campaign in sorted(live, key=lambda campaign: campaign["campaign_id"]):
        name, advertiser = campaign["campaign_id"], campaign["merchant_id"]
        faults += [f"Campaign {name}: {fault}" for fault in unfound[name, "competitor"]]
        if advertiser in unknown:
            (fault,) = unfound[name, "brand"] or [f"its merchant, {advertiser}, is unknown."]
            faults.append(f"Campaign {name}: {fault} It is neither offered nor billed.")
    return rows, notes, faults


def record_versions(warehouse: Warehouse, night: date) -> None:
    """Only a night that is not published yet sees an edit."""
    ledger, table = warehouse.ledger, tables.CAMPAIGN_VERSIONS
    sources = (tables.CAMPAIGNS, tables.MERCHANTS, tables.MERCHANT_ALIASES, tables.BRANDS)
    changed = [ledger.changed.get(source.name, {}).get(LONG_AGO, 0) for source in sources]
    tick, seen_on = ledger.versioned
    if not changed[0] or (max(changed) <= tick and night >= seen_on and not ledger.campaign_faults):
        return
    sheet, purchases, merchants = map(
        warehouse.read, (tables.CAMPAIGNS, tables.PURCHASES, tables.MERCHANTS)
    )
    newest = max(
        (day for day in ledger.builds.get(_IDENTITIES.name, {}) if day <= night), default=night
    )
    identities = warehouse.read(_IDENTITIES).where(F.col("as_of") == newest)
    rows, notes, faults = review(warehouse, night, sheet, purchases, merchants, identities)
    with warehouse.transaction([table]):
        if rows or table.name not in ledger.versions:
            warehouse.write(table, arrow_table(rows, table.ddl()), replacing=None)
            ledger.touch(table.name, [LONG_AGO])
        ledger.versioned, ledger.campaign_faults = (ledger.tick, night), faults
    for line in (*notes, *faults):
        log.warning("%s", line)
