"""From brands as a marketer types them to their ids."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from pyspark.sql import DataFrame

from spendgraph import tables
from spendgraph.core.frames import to_pandas
from spendgraph.kernels.identity import brand_id_of, find_brands
from spendgraph.merchants.advertisers import COLUMNS, suggest
from spendgraph.rewards.versions import Versions


def listed_names(cell: str | None) -> list[str]:
    """Commas separate them, unless semicolons, bars or new lines do.

    >>> listed_names("Lowe's, Rona"), listed_names("Bed, Bath & Beyond; Rona")
    (["Lowe's", 'Rona'], ['Bed, Bath & Beyond', 'Rona'])
    """
    separator = r"[;|\n]" if re.search(r"[;|\n]", cell or "") else ","
    return [name.strip() for name in re.split(separator, cell or "") if name.strip()]


def name_brands(
    sheet: DataFrame, versions: Versions, identities: DataFrame
) -> tuple[list[dict[str, Any]], dict[tuple[str, str], list[str]]]:
    """The campaigns with merchant_id and competitor_ids; and faults, by campaign and role.

    A campaign's own name, once found, keeps its brand whatever other brands appear.
    """
    campaigns = sheet.select(*tables.CAMPAIGNS.columns).toArrow().to_pylist()
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    for campaign in campaigns:
        if campaign["merchant_id"]:  # an outlet, whatever its brand is said to be
            campaign["brand"] = None
    if not any(campaign["brand"] or campaign["competitors"] for campaign in campaigns):
        return campaigns, faults
    rows = to_pandas(identities.select(*COLUMNS, "brand", "stem"))
    known = {*rows["brand_id"], *rows["former_brand_ids"].explode().dropna()}
    meanings = {(terms.campaign_id, terms.brand): terms.merchant_id for terms in versions}

    @cache
    def search(text: str) -> tuple[str | None, list[str]]:
        """What only private purchases have shown can't make a marketable brand ambiguous."""
        found, near = find_brands(text, rows[rows["marketable"]])
        return (found, near) if found else find_brands(text, rows)

    def find(name: str, role: str, text: str) -> str | None:
        found, near = search(text)
        if not found and role == "competitor" and rows["merchant_id"].eq(text).any():
            return text
        if not found:
            fault = f"its {role}, {text!r}, is unknown or ambiguous.{suggest(near, rows)}"
            faults[name, role].append(fault)
        return found

    for campaign in campaigns:
        name, text = campaign["campaign_id"], campaign["brand"]
        if text:
            meant = meanings.get((name, text))
            found = meant if meant in known else find(name, "brand", text)
            campaign["merchant_id"] = found or meant or brand_id_of(text)
        rivals = listed_names(campaign["competitors"])
        ids = {find(name, "competitor", rival) or brand_id_of(rival) for rival in rivals}
        campaign["competitor_ids"] = sorted(ids) or None
    return campaigns, faults
