"""Customers' habits, and the card rows that they produce month by month.

A card row has customer and merchant (positions in the city's frames), timestamp and cents.
"""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from numpy.random import Generator

from spendgraph.kernels.geo import distance_km
from spendgraph.simulate.city import GROWTH_SPREAD, STYLES, City
from spendgraph.simulate.trades import TRADES, Trade

FAVOURITE_SHARES = (0.65, 0.23, 0.12)  # of a customer's habitual visits within one trade
EXPLORING = 0.3  # share of visits made to a freshly chosen merchant
ADOPTING = 0.15  # chance that such a merchant becomes a favourite
FROM_WORK = 0.3  # share of choices made near work, not near home
TASTE_SPREAD = 1.0
TASTE_PERSISTENCE = 0.97


def open_markets(city: City, rng: Generator) -> dict[int, Market]:
    """By position in TRADES."""
    return {trade: Market(city, TRADES[trade], rng) for trade in np.unique(city.merchants["trade"])}


def monthly_card_rows(
    city: City, markets: Collection[Market], months: pd.PeriodIndex, rows_per_year: int
) -> Iterator[pd.DataFrame]:
    """Each month's purchases and their refunds, which may be dated in the next month."""
    customers = city.customers
    all_visits = sum(market.trade.visits for market in markets)
    for number, month in enumerate(months):
        active = (customers["joins"] <= number) & (number < customers["lapses"])
        activity = (customers["activity"] * active).to_numpy()
        visits = activity * rows_per_year / 12 / all_visits / (activity.sum() or 1)
        yield pd.concat([market.month(number, month, visits) for market in markets])


def times_of_day(trade: Trade, count: int, rng: Generator) -> np.ndarray:
    """From 06:00, so that no time falls in the hour that daylight saving skips or repeats."""
    return (3600 * rng.triangular(6, trade.hour, 23.9, count)).astype("timedelta64[s]")


def amounts_in_cents(
    city: City, customer: np.ndarray, merchant: np.ndarray, rng: Generator
) -> np.ndarray:
    usual = city.merchants["ticket"].to_numpy()[merchant]
    usual = usual * city.customers["lavishness"].to_numpy()[customer]
    return np.ceil(100 * usual * rng.lognormal(0, 0.5, len(customer))).astype(np.int64)


class Market:
    """One trade's merchants, with each customer's taste for the trade and favourites in it."""

    def __init__(self, city: City, trade: Trade, rng: Generator) -> None:
        self.city, self.trade, self.rng = city, trade, rng
        self.outlets = np.flatnonzero(city.merchants["mcc"] == trade.mcc)
        outlets, districts = city.merchants.iloc[self.outlets], city.districts
        km = distance_km(
            districts[["latitude"]].to_numpy(),
            districts[["longitude"]].to_numpy(),
            outlets["latitude"].to_numpy(),
            outlets["longitude"].to_numpy(),
        )
        self.nearness = np.where(outlets["online"], 0.25, np.exp(-km / trade.reach_km))
        self.affinity = 0.35 ** np.abs(np.arange(STYLES)[:, None] - outlets["style"].to_numpy())

        count = len(city.customers)
        self.taste = rng.standard_normal(count, dtype=np.float32)
        slots = np.repeat(np.arange(count), len(FAVOURITE_SHARES))
        self.favourites = self._choose(slots, self._choice_table(0)).reshape(count, -1)
        self.expected_visits = np.zeros(count)  # of each customer, in the latest month

    def month(self, number: int, month: pd.Period, visits: np.ndarray) -> pd.DataFrame:
        """Move habits on by a month and return its rows. `visits` is per unit of Trade.visits."""
        rng, trade, table = self.rng, self.trade, self._choice_table(number)
        self._drift(number, table)
        season = 1 + trade.season * np.cos(2 * np.pi * (month.month - trade.peak_month) / 12)
        keenness = np.exp(TASTE_SPREAD * self.taste - TASTE_SPREAD**2 / 2)
        self.expected_visits = visits * trade.visits * season * keenness
        counts = rng.poisson(self.expected_visits)
        customer = np.repeat(np.arange(len(counts)), counts)

        slot = rng.choice(len(FAVOURITE_SHARES), len(customer), p=FAVOURITE_SHARES)
        outlet = self.favourites[customer, slot]
        chance = rng.random(len(customer))
        explores, adopts = chance < EXPLORING, chance < EXPLORING * ADOPTING
        outlet[explores] = self._choose(customer[explores], table)
        self.favourites[customer[adopts], -1] = outlet[adopts]

        merchant = self.outlets[outlet]
        purchases = pd.DataFrame(
            {
                "customer": customer,
                "merchant": merchant,
                "timestamp": self._timestamps(month, len(customer)),
                "cents": amounts_in_cents(self.city, customer, merchant, rng),
            }
        )
        return pd.concat([purchases, self._refunds(purchases)])

    def habit(self, merchants: np.ndarray) -> np.ndarray:
        """The share of each customer's habitual visits that goes to these merchants."""
        return np.isin(self.outlets, merchants)[self.favourites] @ FAVOURITE_SHARES

    def nearness_to(self, merchants: np.ndarray) -> np.ndarray:
        """Customers x merchants, from 0 to 1, over the trips from home and those from work."""
        nearness = self.nearness[:, np.searchsorted(self.outlets, merchants)]
        home, work = (nearness[self.city.customers[name]] for name in ("area", "work_area"))
        return (1 - FROM_WORK) * home + FROM_WORK * work

    def _drift(self, number: int, table: np.ndarray) -> None:
        """Tastes wander. Favourites are replaced: sooner if shrinking, at once if closed."""
        self.taste *= TASTE_PERSISTENCE
        self.taste += self.rng.normal(0, np.sqrt(1 - TASTE_PERSISTENCE**2), len(self.taste))
        leaving = 0.07 * np.exp(-0.7 * self.city.growth[number, self.outlets] / GROWTH_SPREAD)
        leaving[self.city.appeal[number, self.outlets] == 0] = 1
        customer, slot = np.nonzero(
            self.rng.random(self.favourites.shape) < leaving[self.favourites]
        )
        self.favourites[customer, slot] = self._choose(customer, table)

    def _choice_table(self, number: int) -> np.ndarray:
        """Cumulative choice probabilities per (district, style), laid end to end.

        Row r climbs from r to r + 1, so one sorted search draws for every customer at once.
        """
        weights = self.nearness[:, None] * (self.affinity * self.city.appeal[number, self.outlets])
        cumulative = weights.reshape(-1, len(self.outlets)).cumsum(axis=1)
        return (cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]).ravel()

    def _choose(self, customer: np.ndarray, table: np.ndarray) -> np.ndarray:
        """An outlet for each customer, by appeal, style, and nearness to home or to work."""
        home, work, style = (
            self.city.customers[name].to_numpy()[customer]
            for name in ("area", "work_area", "style")
        )
        row = np.where(self.rng.random(len(customer)) < FROM_WORK, work, home) * STYLES + style
        found = np.searchsorted(table, row + self.rng.random(len(customer)), side="right")
        return (found % len(self.outlets)).astype(np.int32)

    def _timestamps(self, month: pd.Period, count: int) -> np.ndarray:
        days = pd.date_range(month.start_time, periods=month.days_in_month, unit="s")
        weights = np.where(days.day_of_week >= 5, self.trade.weekend, 1.0)
        day = self.rng.choice(days.to_numpy(), count, p=weights / weights.sum())
        return day + times_of_day(self.trade, count, self.rng)

    def _refunds(self, purchases: pd.DataFrame) -> pd.DataFrame:
        returned = purchases[self.rng.random(len(purchases)) < self.trade.refunded]
        days_later = self.rng.integers(1, 21, len(returned)).astype("timedelta64[D]")
        share = self.rng.choice([1, 0.5], len(returned), p=[0.75, 0.25])
        return returned.assign(
            timestamp=returned["timestamp"] + days_later,
            cents=-np.ceil(returned["cents"] * share).astype(np.int64),
        )
