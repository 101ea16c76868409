"""Turning the campaigns sheet into versions, and naming its faults before money is at stake."""

import logging
from datetime import date
from functools import cache

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.cadence import DAY, LONG_AGO
from spendgraph.frames import arrow_table, to_pandas
from spendgraph.kernels.identity import brand_id_of, find_brands
from spendgraph.merchants.advertisers import suggest
from spendgraph.rewards.entries import load
from spendgraph.rewards.statements import unknown_merchants
from spendgraph.rewards.versions import Terms, Versions, new_versions
from spendgraph.runtime.warehouse import Warehouse

log = logging.getLogger(__name__)

_IDENTITIES = tables.MERCHANT_IDENTITIES


def name_advertisers(
    sheet: DataFrame, versions: Versions, identities: DataFrame
) -> tuple[list[dict], dict[str, str]]:
    """The campaigns, with a brand's id as merchant_id; and a fault for each that has no brand.

    A name that was found keeps its brand, whatever other brands appear.
    """
    campaigns = sheet.select(*tables.CAMPAIGNS.columns).toArrow().to_pylist()
    faults: dict[str, str] = {}
    for campaign in campaigns:
        if campaign["merchant_id"]:  # an outlet, whatever its brand is said to be
            campaign["brand"] = None
    branded = [campaign for campaign in campaigns if campaign["brand"]]
    if not branded:
        return campaigns, faults
    rows = to_pandas(identities)
    known = {*rows["brand_id"], *rows["former_brand_ids"].explode().dropna()}
    meanings = {(t.campaign_id, t.brand): t.merchant_id for t in versions}
    search = cache(lambda text: find_brands(text, rows))
    for campaign in branded:
        name, text = campaign["campaign_id"], campaign["brand"]
        campaign["merchant_id"] = meant = meanings.get((name, text))
        if meant not in known:
            found, near = search(text)
            campaign["merchant_id"] = found or meant or brand_id_of(text)
            if not found:
                faults[name] = f"its brand, {text!r}, is unknown or ambiguous.{suggest(near, rows)}"
    return campaigns, faults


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
    campaigns, unfound = name_advertisers(sheet, versions, identities)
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
        if advertiser in unknown:
            fault = unfound.get(name, f"its merchant, {advertiser}, is unknown.")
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
