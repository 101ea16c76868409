"""What customers do when they see an offer. The product never learns this rule but from holdouts.

Regulars accept readily, and would have bought anyway. Those who shop in the trade elsewhere, within
reach of the advertiser, can be moved, if they care for deals. The rest are lost causes.
"""

import numpy as np
import pandas as pd
from numpy.random import Generator

from spendgraph.simulate.city import City
from spendgraph.simulate.shopping import EXPLORING, Market, amounts_in_cents, times_of_day

LOOKING = 0.3  # daily chance that a customer looks at their offers
CURIOUS = 0.03  # chance of accepting with no purchase in mind
REGULARS_ACCEPTING = 0.8  # chance of accepting, for one who is coming anyway
BUYING = 0.2  # daily chance that a moved customer makes the trip


def deal_proneness(city: City, rng: Generator) -> np.ndarray:
    """From 0 to 1, and a third on average. Nothing in a bank's files shows it."""
    return rng.beta(1, 2, len(city.customers))


def reactions(
    market: Market, outlets: np.ndarray, proneness: np.ndarray, rng: Generator, equal: bool = False
) -> pd.DataFrame:
    """One row per customer: what they would do on first seeing an offer from these outlets.

    `effect` is the chance of being `moved` to one extra purchase: proneness x reach x the chance of
    shopping in the trade this month x the share of that habit which goes elsewhere. With `equal`,
    everyone has the mean of that. The purchase is of `cents`, at `merchant`, `days_later` at
    `clock`. A customer who `accepts` and isn't moved shops as they would have done.
    """
    count, habit, nearness = len(proneness), market.habit(outlets), market.nearness_to(outlets)
    reach = np.sqrt(nearness.max(axis=1))  # for an offer, people go twice as far
    effect = proneness * reach * -np.expm1(-market.expected_visits) * (1 - habit)
    if equal:
        effect = np.full(count, effect.mean())
    is_coming = -np.expm1(-market.expected_visits * (1 - EXPLORING) * habit)
    moved = rng.random(count) < effect
    merchant = outlets[np.argmax(nearness / rng.exponential(size=nearness.shape), axis=1)]
    return pd.DataFrame(
        {
            "customer": np.arange(count),
            "effect": effect,
            "moved": moved,
            "accepts": moved | (rng.random(count) < CURIOUS + REGULARS_ACCEPTING * is_coming),
            "days_later": rng.geometric(BUYING, count),
            "clock": times_of_day(market.trade, count, rng),
            "merchant": merchant,
            "cents": amounts_in_cents(market.city, np.arange(count), merchant, rng),
        }
    )
