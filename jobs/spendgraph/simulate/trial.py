"""One more campaign for the demo's bank, whose customers respond to the product's own offers."""

from collections.abc import Iterable
from datetime import date

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from spendgraph.simulate import response
from spendgraph.simulate.bank import Bank, write_offer_events
from spendgraph.simulate.city import MONTHS_AHEAD
from spendgraph.simulate.feed import transactions
from spendgraph.simulate.marketing import COLUMNS, DAY

CAMPAIGN_ID = "K100"
EVE, START, END = date(2026, 5, 3), date(2026, 5, 4), date(2026, 5, 28)
RESTAURANTS = "5812"
FIRST_SERIAL = 9_000_000_000  # past that of any other transaction


def advertiser(bank: Bank) -> np.ndarray:
    """The outlets of the restaurant chain that has the fewest regulars, and no other campaign.

    Regulars' visits are the noise from which so small a bank must tell the offer's effect.
    """
    merchants, sheet = bank.city.merchants, bank.marketing.campaigns
    taken = {
        *sheet["brand"],
        *merchants["brand"][merchants["merchant_id"].isin(sheet["merchant_id"])],
    }
    is_open = bank.city.appeal[:-MONTHS_AHEAD][-12:].all(axis=0)
    free = merchants[is_open & (merchants["mcc"] == RESTAURANTS) & ~merchants["brand"].isin(taken)]
    market = bank.markets[free["trade"].iloc[0]]
    chains = (outlets.to_numpy() for outlets in free.groupby("brand").groups.values())
    return min(chains, key=lambda own: (len(own) < 3, market.habit(own) @ market.expected_visits))


def campaign(bank: Bank) -> pd.DataFrame:
    """Its row of the sheet. It is open to everyone, with no cap, and half are held out."""
    outlets = bank.ids.iloc[advertiser(bank)]
    brand, printed = outlets["brand"].iloc[0], outlets["descriptor"].str.cat(sep=" ").split()
    row = {
        "campaign_id": CAMPAIGN_ID,
        # Descriptors are cut short, and the bank knows the brand only by the words that they keep.
        "brand": " ".join(word for word in brand.split() if word.upper() in printed),
        "start_date": START,
        "end_date": END,
        "status": "active",
        "holdout": 0.5,
        "discount_type": "percent",
        "discount": 20,
        "max_amount": 300,
        "redemptions_target": 50,
        "title": f"20% back at {brand}",
        "title_fr": f"20 % de remise chez {brand}",
        "description": "Accept, then pay by card: 20% back on one purchase of up to $300.",
        "banner": "https://example.com/banners/100.png",
        "link": "https://example.com/offers/100",
    }
    return pd.DataFrame([row], columns=COLUMNS).convert_dtypes()


def launch(bank: Bank) -> None:
    """Leave only this campaign in the sheet, for the night of EVE."""
    campaign(bank).to_csv(bank.landing / "campaigns.csv", index=False)


def finish(bank: Bank, shown: Iterable[str], seed: int = 0) -> float:
    """Write the whole sheet, and what these customers did. Returns the spend that the offer caused.

    The offer stays in their app until END. Each customer's response is the same whoever else is
    shown it.
    """
    city, outlets, rng = bank.city, advertiser(bank), np.random.default_rng([seed, FIRST_SERIAL])
    market, count = bank.markets[city.merchants["trade"].iloc[outlets[0]]], len(city.customers)
    people = response.reactions(market, outlets, response.deal_proneness(city, rng), rng)
    people["day"] = np.datetime64(EVE, "s") + rng.geometric(response.LOOKING, count) * DAY
    people["timestamp"] = people["day"] + rng.integers(7 * 3600, 23 * 3600, count).astype("m8[s]")
    stop = np.datetime64(END, "s") + DAY
    seen = people[city.customers["customer_id"].isin(shown) & (people["day"] < stop)]
    taken = seen[seen["accepts"]]
    taken = taken.assign(timestamp=taken["timestamp"] + np.timedelta64(1, "m"))
    moved = taken[taken["moved"]]
    moved = moved.assign(
        timestamp=moved["day"] + moved["days_later"].to_numpy() * DAY + moved["clock"]
    )
    bought = moved[moved["timestamp"] < stop]

    sheet = pd.concat([bank.marketing.campaigns, campaign(bank)], ignore_index=True)
    sheet.to_csv(bank.landing / "campaigns.csv", index=False)
    own = pd.concat([seen.assign(accepted=False), taken.assign(accepted=True)])
    own = own.assign(campaign=len(sheet) - 1)[bank.marketing.events.columns]
    events = pd.concat([bank.marketing.events, own]).sort_values("timestamp", kind="stable")
    write_offer_events(bank.landing, city, sheet, events)
    pq.write_table(
        transactions(city, bank.ids, bought, FIRST_SERIAL, rng, rng),
        bank.landing / "transactions" / f"{END:%Y-%m}-{CAMPAIGN_ID}.parquet",
    )
    return bought["cents"].sum() / 100
