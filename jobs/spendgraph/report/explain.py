"""Why each campaign was or wasn't offered to one customer."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from spendgraph import tables
from spendgraph.campaigns.audiences import Targeting, businesses
from spendgraph.core.cadence import DAY, days_between
from spendgraph.customers.model import LikelihoodModel
from spendgraph.kernels import salience
from spendgraph.kernels.rfm import HISTORY_DAYS
from spendgraph.merchants.advertisers import Advertisers
from spendgraph.runtime.reader import Published


def explain(published: Published, customer_id: str) -> Iterator[str]:
    night = published.night
    yield f"Customer {customer_id}, offers drawn on {night} to show on {night + DAY}:"
    standings = published.read(tables.CAMPAIGN_SALIENCE).set_index("campaign_id").sort_index()
    profile = published.read(tables.CUSTOMER_PROFILES, customer_id=customer_id)
    if standings.empty:
        yield "  None: no campaign was running."
        return
    if profile.empty:
        yield f"  None: {_why_unknown(published, customer_id)}."
        return

    mine = {"customer_id": customer_id}
    offers = published.read(tables.OFFERS, **mine).set_index("campaign_id").sort_values("rank")
    scored = published.read(tables.CUSTOMER_SALIENCE, **mine).set_index("campaign_id")
    events = published.read(tables.OFFER_EVENTS, ["campaign_id", "date"], type="acceptance", **mine)
    versions = published.versions().drop_duplicates("campaign_id", keep="last")
    events = events.merge(versions[["campaign_id", "began"]])
    accepted = (
        events[events["date"].between(events["began"], night)].groupby("campaign_id")["date"].min()
    )
    barred = _failed_filters(published, profile, versions, list(standings.index))
    for campaign in dict.fromkeys([*offers.index, *scored.index, *standings.index]):
        if campaign in offers.index:
            why = f"OFFERED, rank {offers['rank'][campaign]}. {_scores(offers.loc[campaign])}"
        elif campaign in scored.index:
            row = scored.loc[campaign]
            why = f"not offered: {_why_passed_over(row, offers, published)}. {_scores(row)}"
        elif standings["status"][campaign] not in ("active", "capped"):
            why = f"not offered: the campaign is {standings['status'][campaign].replace('_', ' ')}."
        elif campaign in accepted.index:
            why = f"not offered: accepted already, on {accepted[campaign]}."
        elif barred[campaign]:
            why = f"not offered: outside its audience, by {' and '.join(barred[campaign])}."
        else:
            why = "not offered: not among the customer's most salient campaigns."
        yield f"  {campaign}: {why}"


def _why_unknown(published: Published, customer_id: str) -> str:
    consent = published.read(tables.CUSTOMERS, customer_id=customer_id)["marketing_consent"]
    if consent.eq(False).any() or (
        published.settings.marketing.consent == "required" and not consent.eq(True).any()
    ):
        return "there is no marketing consent for this customer_id"
    return f"this customer_id has no purchase in {HISTORY_DAYS} days that marketing may see"


def _why_passed_over(row: pd.Series, offers: pd.DataFrame, published: Published) -> str:
    if row["held_out"]:
        return "held out, in the group that measures its lift"
    if not row["servable"]:
        return "its quota for the night went to others"
    if tables.OFFERS.name not in published.contents.index:
        return "this night was backfilled, and a backfill issues no offers"
    if row["merchant_id"] in set(offers["merchant_id"]):
        return "another offer of that merchant was drawn first"
    return "it was in the draw, and others came up first"


def _scores(row: pd.Series) -> str:
    factors = (
        f"{name} {'unknown' if pd.isna(row[name]) else f'{row[name]:.2f}'}"
        for name in (*salience.FACTORS, *["uplift"] * pd.notna(row["uplift"]))
    )
    return f"Salience {row['salience']:.2f}: {', '.join(factors)}."


def _failed_filters(
    published: Published, profile: pd.DataFrame, versions: pd.DataFrame, ids: list[str]
) -> dict[str, list[str]]:
    """The audience filters that keep the customer out, found by the nightly job's own code."""
    settings, customer_id = published.settings, profile["customer_id"].iloc[0]
    campaigns = versions[versions["campaign_id"].isin(ids)].sort_values("campaign_id")
    named = Advertisers(businesses(campaigns), published.identities)
    shops = published.read(tables.MERCHANT_CATALOGUE, merchant_id=named.all_outlets())
    campaigns = campaigns.merge(named.facts(shops), how="left", on="merchant_id")
    targeting = Targeting(campaigns, settings.offers, settings.seed)

    year = days_between(published.night - (HISTORY_DAYS - 1) * DAY, published.night)
    bought = published.read(
        tables.PURCHASES,
        ["customer_id", "merchant_id", "date", "amount", "mcc", "category"],
        month={day.replace(day=1) for day in year},
        customer_id=customer_id,
    ).astype({"amount": float})
    # The catalogue has no sensitive merchant, which leaves only single rows to be judged.
    bought = bought[bought["merchant_id"].map(named.outlet).isin(shops["merchant_id"])]
    pairs = pd.DataFrame(named.pairs(), columns=["merchant_id", "typed"])
    bought = bought.rename(columns={"merchant_id": "typed"}).merge(pairs, on="typed")
    sensitive = np.array(
        list(map(settings.marketing.is_sensitive, bought.to_dict("records"))), bool
    )
    sales = bought[bought["date"].isin(year) & (bought["amount"] > 0) & ~sensitive]
    visits = sales.groupby(["customer_id", "merchant_id"], as_index=False).agg(
        purchases=("amount", "count"), spend=("amount", "sum"), last_purchase=("date", "max")
    )

    segments = published.read(tables.CUSTOMER_SEGMENTS, customer_id=customer_id)
    nothing = pd.DataFrame(columns=["customer_id", "category", "campaign_id", "likelihood"])
    inputs = (
        pa.Table.from_pandas(frame) for frame in (profile, segments, nothing, visits, nothing)
    )
    _, who = next(targeting.shoppers(*inputs))
    what = targeting.arrays(LikelihoodModel(), published.night)
    failed = salience.failed_filters(who, what, targeting.parameters)[0]
    return {
        campaign: [name for bit, name in enumerate(salience.FILTERS) if bits >> bit & 1]
        for campaign, bits in zip(campaigns["campaign_id"], failed, strict=True)
    }
