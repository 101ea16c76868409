"""Campaigns under way, what customers have done with their offers, and the purchases it led to."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from spendgraph.kernels.geo import distance_km
from spendgraph.simulate.city import MONTHS_AHEAD, City
from spendgraph.simulate.shopping import amounts_in_cents, times_of_day
from spendgraph.simulate.trades import EVERYDAY, TRADES

AUDIENCES: tuple[dict[str, Any], ...] = (
    {"opportunity": "win_new_customers"},
    {"opportunity": "increase_loyalty", "max_distance_km": 8},
    {"opportunity": "keep_customers"},
    {"opportunity": "increase_frequency"},
    {"opportunity": "increase_spending"},
    {"loyalty": "competitors", "frequency": "high"},
    {"loyalty": "non_customers"},
    {"max_distance_km": 5, "spending": "medium"},
    {"loyalty": "shared"},
    {"loyalty": "loyal"},
    {"frequency": "low", "spending": "high"},
    {"frequency": "medium", "spending": "low"},
    {},
)
CAPS = (
    ("max_redemption_cost",),
    ("max_impressions",),
    (),
    ("max_total_cost",),
    ("max_impressions", "max_redemption_cost", "max_total_cost"),
    (),
)
COLUMNS = (
    *("campaign_id", "merchant_id", "brand", "start_date", "end_date", "status", "holdout"),
    *("discount_type", "discount", "min_amount", "max_amount", "redemptions_target"),
    *("opportunity", "loyalty", "frequency", "spending", "max_distance_km"),
    *("max_impressions", "max_redemption_cost", "max_total_cost"),
    *("title", "title_fr", "description", "banner", "link"),
)
BRAND_CAMPAIGNS = (1, 5)  # positions of the campaigns that name a chain, where the city has one
DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Marketing:
    campaigns: pd.DataFrame
    events: pd.DataFrame  # customer and campaign (positions), accepted, timestamp
    purchases: pd.DataFrame  # card rows that only happen because of an offer


def plan_marketing(city: City, count: int, last_day: date, rng: Generator) -> Marketing:
    """`count` campaigns. Of three or more, the last has ended and the one before is paused."""
    today = np.datetime64(last_day, "s") + DAY
    sheet, events, purchases = [], [], []
    (outlet_rng,) = rng.spawn(1)
    for number, outlets in enumerate(_advertisers(city, count, rng)):
        ended, paused = (count >= 3 and number == count - back for back in (1, 2))
        start = today - rng.integers(49 if ended else 15, 71) * DAY
        stop = today + (-10 if ended else rng.integers(14, 57)) * DAY
        shown_until = today - 7 * DAY if paused else min(stop, today)
        seen = _responses(city, outlets, start, shown_until, rng)
        bought = _purchases(city, outlets, seen[seen["accepted"]], rng, outlet_rng)
        offer, reward = _offer(city.merchants.iloc[outlets], number, rng)

        # Targets and caps are set around what the whole run would reach at the pace so far.
        whole_run = (stop - start) / (shown_until - start)
        redemptions = max(len(bought), 5) * whole_run
        budget = redemptions * reward * rng.uniform(1.6, 2.4)
        caps = {
            "max_impressions": _round_up(len(seen) * whole_run * rng.uniform(1.1, 1.6), 100),
            "max_redemption_cost": _round_up(budget, 50),
            "max_total_cost": _round_up(1.2 * budget, 50),
        }
        sheet.append(
            {
                "campaign_id": f"K{number + 1:03}",
                "start_date": start.item().date(),
                "end_date": (stop - DAY).item().date(),
                "status": "paused" if paused else "active",
                "holdout": (0.1, 0.2, 0.1, None)[number % 4],
                "redemptions_target": _round_up(redemptions * rng.uniform(0.9, 1.7), 5),
                **offer,
                **AUDIENCES[number % len(AUDIENCES)],
                **{cap: caps[cap] for cap in CAPS[number % len(CAPS)]},
            }
        )
        events.append(seen.assign(campaign=number))
        purchases.append(bought[bought["timestamp"] < stop])
    return Marketing(
        pd.DataFrame(sheet, columns=COLUMNS).convert_dtypes(),
        pd.concat(events).sort_values("timestamp", kind="stable"),
        pd.concat(purchases),
    )


def _round_up(value: float, step: int) -> int:
    return step * (int(value // step) + 1)


def _advertisers(city: City, count: int, rng: Generator) -> list[np.ndarray]:
    """Each campaign's outlets: one, or all the open ones of a chain that has no other campaign.

    They are busy everyday merchants of long standing, so that every audience has members.
    """
    trade = city.merchants["trade"].to_numpy()
    appeal = city.appeal[:-MONTHS_AHEAD]
    recent = appeal[-12:].mean(axis=0)
    visits = np.array([kind.visits for kind in TRADES])[trade]
    custom = np.sqrt(visits) * recent / np.bincount(trade, recent)[trade]
    suitable = np.flatnonzero((trade < len(EVERYDAY)) & appeal.all(axis=0))
    busiest = suitable[np.argsort(-custom[suitable], kind="stable")[: 2 * count]]
    advertisers = list(np.resize(rng.permutation(busiest), (count, 1)))

    brand = city.merchants["brand"]
    free = ~brand.isin(brand.iloc[np.concatenate(advertisers)]) & appeal[-3:].all(axis=0)
    outlets = pd.Series(custom)[free].groupby(brand)
    chains = outlets.sum()[outlets.size() > 1].sort_values(ascending=False, kind="stable")
    for number, chain in zip(BRAND_CAMPAIGNS, chains.index, strict=False):
        if number < count:
            advertisers[number] = outlets.groups[chain].to_numpy()
    return advertisers


def _offer(outlets: pd.DataFrame, number: int, rng: Generator) -> tuple[dict[str, Any], float]:
    """The offer's columns, and its usual reward."""
    first, ticket = outlets.iloc[0], outlets["ticket"].mean()
    target, name = ("brand", first["brand"]) if len(outlets) > 1 else ("merchant_id", first["name"])
    if number % 3 == 1:
        reward = discount = _round_up(0.15 * ticket, 1)
        minimum = _round_up(0.6 * ticket, 5)
        terms = {"discount_type": "amount", "min_amount": minimum}
        english, french, condition = f"${discount}", f"{discount} $", f"of ${minimum} or more"
    else:
        discount = int(rng.choice([5, 10, 15, 20]))
        reward, maximum = ticket * discount / 100, _round_up(3 * ticket, 10)
        terms = {"discount_type": "percent", "max_amount": maximum}
        english, french, condition = f"{discount}%", f"{discount} %", f"of up to ${maximum}"
    return terms | {
        target: first[target],
        "discount": discount,
        "title": f"{english} back at {name}",
        "title_fr": f"{french} de remise chez {name}",
        "description": f"Accept, then pay by card: {english} back on one purchase {condition}.",
        "banner": f"https://example.com/banners/{number + 1}.png",
        "link": f"https://example.com/offers/{number + 1}",
    }, reward


def _distances_km(city: City, customer: np.ndarray, outlets: np.ndarray) -> np.ndarray:
    """Customers x outlets, from home. An online shop is at no distance."""
    homes = city.customers[["latitude", "longitude"]].to_numpy()[customer]
    shops = city.merchants[["latitude", "longitude"]].to_numpy()[outlets]
    return np.nan_to_num(distance_km(homes[:, :1], homes[:, 1:], shops[:, 0], shops[:, 1]))


def _responses(
    city: City, outlets: np.ndarray, start: np.datetime64, stop: np.datetime64, rng: Generator
) -> pd.DataFrame:
    """Impressions among consenting customers, mostly nearby; some end in an acceptance."""
    customers = city.customers
    last_month = len(city.appeal) - MONTHS_AHEAD - 1
    present = (customers["joins"] <= max(last_month - 3, 0)) & (customers["lapses"] > last_month)
    reachable = np.flatnonzero(customers["marketing_consent"] & present)
    pool = rng.choice(reachable, min(len(reachable), 25_000), replace=False)
    km = _distances_km(city, pool, outlets).min(axis=1)
    reached = pool[np.argsort(rng.gumbel(size=len(pool)) - km / 4)[::-1]]
    reached = reached[: int(len(pool) * rng.uniform(0.25, 0.5))]

    customer = np.repeat(reached, rng.geometric(0.4, len(reached)))
    day = start + rng.integers(0, (stop - start) // DAY, len(customer)) * DAY
    clock = rng.integers(7 * 3600, 23 * 3600, len(customer)).astype("timedelta64[s]")
    shown = pd.DataFrame({"customer": customer, "accepted": False, "timestamp": day + clock})
    last_look = shown.sort_values("timestamp", kind="stable").drop_duplicates(
        "customer", keep="last"
    )
    taken = last_look[rng.random(len(last_look)) < rng.uniform(0.1, 0.25)]
    pause = rng.integers(5, 600, len(taken)).astype("timedelta64[s]")
    return pd.concat([shown, taken.assign(accepted=True, timestamp=taken["timestamp"] + pause)])


def _purchases(
    city: City,
    outlets: np.ndarray,
    acceptances: pd.DataFrame,
    rng: Generator,
    outlet_rng: Generator,
) -> pd.DataFrame:
    """Some of those who accept go on to buy, at any of the outlets but mostly at a near one."""
    buyers = acceptances[rng.random(len(acceptances)) < rng.uniform(0.25, 0.45)]
    customer = buyers["customer"].to_numpy()
    trade = TRADES[city.merchants["trade"].iloc[outlets[0]]]
    km = _distances_km(city, customer, outlets)
    merchants = outlets[np.argmax(outlet_rng.gumbel(size=km.shape) - km / trade.reach_km, axis=1)]
    day = buyers["timestamp"].dt.floor("D").to_numpy() + rng.geometric(0.2, len(buyers)) * DAY
    return pd.DataFrame(
        {
            "customer": customer,
            "merchant": merchants,
            "timestamp": day + times_of_day(trade, len(buyers), rng),
            "cents": amounts_in_cents(city, customer, merchants, rng),
        }
    )
