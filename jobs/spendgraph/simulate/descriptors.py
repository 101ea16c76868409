"""How merchants appear in the card feed: their ids, their descriptors, and changes to both."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from spendgraph.simulate.city import City

RENAMED = 0.04  # share of outlets, over the whole history
SHOP_PROCESSORS = {"": 0.7, "SQ *": 0.18, "TST* ": 0.06, "SUMUP *": 0.06}
WEB_PROCESSORS = {"": 0.65, "PAYPAL *": 0.25, "SP ": 0.1}
STORE_FORMATS = ("#{}", "{}", "#{:05}", "S{}")
ABBREVIATIONS = {
    "MARKET": "MKT",
    "GROCERY": "GROC",
    "KITCHEN": "KTCHN",
    "RESTAURANT": "REST",
    "BAKERY": "BKRY",
    "CLOTHING": "CLTHNG",
    "ELECTRONICS": "ELEC",
    "FURNITURE": "FURN",
    "HARDWARE": "HDWE",
    "PHARMACY": "PHARM",
    "INSURANCE": "INS",
    "&": "AND",
}


def typed_ids(
    city: City, months: pd.PeriodIndex, never_renamed: pd.Series, rng: Generator
) -> pd.DataFrame:
    """One row per merchant_id in the feed: the city's merchants in order, then renamed ones again.

    Columns: merchant_id; merchant (the outlet's position in the city); outlet_id (its first id);
    brand; descriptor (which ends in * where an order number follows); since (when a new id takes
    over, else null); listed (whether the merchants source has the id).
    """
    outlets = _terminals(city, rng)
    renamed = _renamed(outlets, city.appeal[: len(months)] > 0, months, never_renamed, rng)
    ids = pd.concat([outlets, renamed], ignore_index=True)
    ids["descriptor"] = [_descriptor(terminal) for terminal in ids.itertuples()]
    return ids[["merchant_id", "merchant", "outlet_id", "brand", "descriptor", "since", "listed"]]


def _terminals(city: City, rng: Generator) -> pd.DataFrame:
    """The merchants, each with the way that its card terminal was set up."""
    merchants, count = city.merchants, len(city.merchants)
    brand = pd.factorize(merchants["brand"])[0]
    shop, web = (
        rng.choice(list(shares), count, p=list(shares.values()))
        for shares in (SHOP_PROCESSORS, WEB_PROCESSORS)
    )
    gaps = pd.Series(rng.integers(1, 30, count))
    return merchants.assign(
        merchant=merchants.index,
        outlet_id=merchants["merchant_id"],
        since=pd.NaT,
        listed=True,
        town=merchants["area"].map(city.districts["town"]).where(rng.random(count) < 0.6, ""),
        processor=np.select([merchants["online"], merchants["chain_size"] == 1], [web, shop], ""),
        store=rng.integers(10, 3000, count)[brand] + gaps.groupby(brand).cumsum(),
        store_format=rng.integers(0, len(STORE_FORMATS), count)[brand],
        by_street=(rng.random(count) < 0.3)[brand] & merchants["chain_size"].between(2, 4),
        width=rng.choice([22, 25], count)[brand],
        terse=rng.random(count) < 0.25,
    )


def _renamed(
    outlets: pd.DataFrame,
    trading: np.ndarray,
    months: pd.PeriodIndex,
    never_renamed: pd.Series,
    rng: Generator,
) -> pd.DataFrame:
    """Outlets that change terminal while trading. The merchants source knows of about half."""
    month = rng.integers(0, len(months), len(outlets))
    established = (month > 0) & trading[month - 1, outlets.index] & trading[month, outlets.index]
    chosen = established & (rng.random(len(outlets)) < RENAMED)
    # A branch known only by its street has no store number to carry over.
    chosen &= ~(outlets["merchant_id"].isin(never_renamed) | outlets["by_street"]).to_numpy()
    old, count = outlets[chosen], chosen.sum()
    takes_a_processor = (old["processor"] == "") & (old["chain_size"] == 1)
    return old.assign(
        merchant_id=[f"M{len(outlets) + number + 1:05}" for number in range(count)],
        since=months[month[chosen]].start_time + pd.to_timedelta(rng.integers(0, 28, count), "D"),
        listed=rng.random(count) < 0.5,
        processor=np.where(takes_a_processor, np.where(old["online"], "PAYPAL *", "SQ *"), ""),
        store_format=(old["store_format"] + 1) % len(STORE_FORMATS),
        terse=~old["terse"],
        width=np.where(old["width"] == 22, 25, 22),
    )


def _descriptor(terminal: Any) -> str:
    """Such as SQ *TAWNY STOAT BKRY ELMF. The name is cut to leave room for the store's number."""
    name = terminal.brand.upper()
    if terminal.terse:
        words = name.removeprefix("THE ").replace("'", "").split()
        name = " ".join(ABBREVIATIONS.get(word, word) for word in words)
    if terminal.online:
        site = re.sub(r"\W", "", name)
        return (terminal.processor + site)[:22] if terminal.processor else f"{site[:18]}*"
    branch = ""
    if terminal.by_street:
        branch = " " + terminal.street.upper()[:7]
    elif terminal.chain_size > 1:
        branch = " " + STORE_FORMATS[terminal.store_format].format(terminal.store)
    name = (terminal.processor + name)[: terminal.width - len(branch)].rstrip()
    return f"{name}{branch} {terminal.town.upper()}"[: terminal.width].rstrip()
