"""A city's districts, merchants and customers, with the hidden traits that drive their purchases.

Frames refer to each other by row position. Months are counted from the start of the history.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

from spendgraph.simulate.brands import with_brands
from spendgraph.simulate.trades import TRADES

CENTRE = (45.35, -75.72)
KM_PER_DEGREE = (111.2, 78.1)
POSTAL_CODES_PER_DISTRICT = 8
STYLES = 5  # a customer is drawn to merchants of their own style
MONTHS_AHEAD = 6  # fortunes run past the history, because a loan's fate depends on them
GROWTH_SPREAD = 0.06  # standard deviation of a merchant's monthly growth

PLACE_STARTS = (
    "Alder Amber Ash Birch Bramble Cedar Clover Copper Elm Fern Flint Hazel Heron Juniper Lark "
    "Linden Maple Marl Otter Pine Quill Rowan Sorrel Thistle Willow Wren"
)
PLACE_ENDS = "bank brook bury combe croft dale field ford gate haven hill holm mere side wick wood"
PLACE_NAMES = [start + end for start in PLACE_STARTS.split() for end in PLACE_ENDS.split()]
DISTRICTS_PER_TOWN = 4


@dataclass(frozen=True)
class City:
    districts: pd.DataFrame
    postal_codes: pd.DataFrame
    places: pd.DataFrame
    customers: pd.DataFrame
    merchants: pd.DataFrame
    growth: np.ndarray  # months x merchants: the trend in log appeal
    appeal: np.ndarray  # months x merchants: 0 while not trading


def build_city(customers: int, merchants: int, months: int, rng: Generator) -> City:
    districts = _districts(int(np.clip(0.7 * merchants**0.5, 3, 100)), rng)
    (naming_rng,) = rng.spawn(1)  # a stream apart, so that names have no effect on purchases
    districts["town"] = naming_rng.permutation(PLACE_NAMES)[districts.index // DISTRICTS_PER_TOWN]
    postal_codes = _postal_codes(districts, rng)
    growth, appeal = _fortunes(merchants, months + MONTHS_AHEAD, rng)
    places = _addresses(2 * merchants, districts["bustle"], postal_codes, rng)
    places["category"] = rng.choice(
        ["school", "park", "transit", "office", "hotel", "museum", "gym"], len(places)
    )
    return City(
        districts,
        postal_codes,
        places,
        _customers(customers, months, districts, postal_codes, rng),
        with_brands(_merchants(merchants, districts, postal_codes, rng), naming_rng),
        growth,
        appeal,
    )


def _labels(prefix: str, count: int, digits: int) -> list[str]:
    return [f"{prefix}{number:0{digits}}" for number in range(1, count + 1)]


def _shares(weights: pd.Series | list[float]) -> np.ndarray:
    return np.asarray(weights) / np.sum(weights)


def _scatter(around: pd.DataFrame, spread_km: float, rng: Generator) -> pd.DataFrame:
    offsets = rng.normal(0, spread_km, (len(around), 2)) / KM_PER_DEGREE
    moved = around.reset_index(drop=True)
    moved[["latitude", "longitude"]] = (moved[["latitude", "longitude"]] + offsets).round(5)
    return moved


def _districts(count: int, rng: Generator) -> pd.DataFrame:
    """Districts on a sunflower spiral, about 3 km apart, busiest in the middle."""
    rank = np.arange(count)
    radius_km, angle = 1.8 * np.sqrt(rank), rank * np.pi * (3 - np.sqrt(5))
    return pd.DataFrame(
        {
            "district": _labels("D", count, 3),
            "latitude": CENTRE[0] + radius_km * np.sin(angle) / KM_PER_DEGREE[0],
            "longitude": CENTRE[1] + radius_km * np.cos(angle) / KM_PER_DEGREE[1],
            "population": rng.lognormal(np.log(40_000), 0.4, count).astype(int),
            "household_income": rng.lognormal(np.log(75_000), 0.3, count).round(-2).astype(int),
            "bustle": rng.lognormal(0, 0.3, count) / (1 + radius_km / 3),
        }
    )


def _postal_codes(districts: pd.DataFrame, rng: Generator) -> pd.DataFrame:
    area = np.repeat(districts.index, POSTAL_CODES_PER_DISTRICT)
    codes = _scatter(districts.loc[area, ["district", "latitude", "longitude"]], 0.8, rng)
    return codes.assign(area=area, postal_code=_labels("P", len(codes), 4))


def _addresses(
    count: int, district_weights: pd.Series, postal_codes: pd.DataFrame, rng: Generator
) -> pd.DataFrame:
    weights = _shares(district_weights[postal_codes["area"]])
    return _scatter(postal_codes.iloc[rng.choice(len(weights), count, p=weights)], 0.2, rng)


def _customers(
    count: int, months: int, districts: pd.DataFrame, postal_codes: pd.DataFrame, rng: Generator
) -> pd.DataFrame:
    homes = _addresses(count, districts["population"], postal_codes, rng)
    age = (18 + 67 * rng.beta(1.8, 2.8, count)).astype(int)
    job_type = rng.choice(["private", "public", "self_employed"], count, p=[0.6, 0.25, 0.15])
    job_type = np.select([age < 23, age > 65], ["student", "retired"], job_type)
    works = age <= 65
    work_area = rng.choice(len(districts), count, p=_shares(districts["bustle"]))
    wealth = districts["household_income"].to_numpy()[homes["area"]] / 75_000
    wealth *= rng.lognormal(0, 0.35, count)
    joins = np.where(rng.random(count) < 0.15, rng.integers(0, months, count), 0)
    return homes.rename(columns={"district": "home_district"}).assign(
        customer_id=_labels("C", count, 7),
        marketing_consent=rng.random(count) < 0.85,
        age=age,
        gender=rng.choice(["F", "M"], count),
        marital_status=np.where(rng.random(count) < (age - 18) / 45, "married", "single"),
        education=rng.choice(["secondary", "college", "university"], count),
        job_type=job_type,
        income=(55_000 * wealth).round(-2).astype(int),
        work_district=np.where(works, districts["district"].to_numpy()[work_area], np.array(None)),
        work_area=np.where(works, work_area, homes["area"]),
        style=np.clip((age - 18) / 55 * STYLES + rng.normal(0, 1, count), 0, STYLES - 1).astype(
            int
        ),
        activity=rng.lognormal(0, 0.7, count) * wealth**0.3,
        lavishness=rng.lognormal(0, 0.25, count) * wealth**0.4,
        joins=joins,
        lapses=joins + rng.geometric(0.004, count),
    )


def _merchants(
    count: int, districts: pd.DataFrame, postal_codes: pd.DataFrame, rng: Generator
) -> pd.DataFrame:
    trades = pd.DataFrame(TRADES)
    trade = rng.choice(len(trades), count, p=_shares(trades["outlets"]))
    trade[: len(trades)] = trades.index[:count]  # even a tiny city has every trade
    traits = trades.iloc[trade].reset_index(drop=True)
    online = rng.random(count) < traits["online"]
    premises = _addresses(count, districts["bustle"], postal_codes, rng).mask(online, axis=0)
    return premises.assign(
        merchant_id=_labels("M", count, 5),
        street=rng.choice(PLACE_NAMES, count),
        mcc=traits["mcc"],
        online=online,
        trade=trade,
        style=rng.integers(0, STYLES, count),
        ticket=traits["ticket"] * rng.lognormal(0, 0.3, count),
    )


def _fortunes(merchants: int, months: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Growth persists from month to month, and a shrinking merchant is likelier to close."""
    persistence = 0.93
    growth = rng.normal(0, GROWTH_SPREAD, (months, merchants))
    level = np.zeros_like(growth)
    level[0] = rng.normal(0, 0.5, merchants)
    for month in range(1, months):
        growth[month] *= np.sqrt(1 - persistence**2)
        growth[month] += persistence * growth[month - 1]
        level[month] = 0.97 * level[month - 1] + growth[month]

    opens = np.where(rng.random(merchants) < 0.12, rng.integers(0, months, merchants), 0)
    age = np.arange(months)[:, None] - opens
    fails = (age > 2) & (rng.random(growth.shape) < 0.002 * np.exp(-1.2 * growth / GROWTH_SPREAD))
    trading = (age >= 0) & (fails.cumsum(axis=0) == 0)
    trading[:, : len(TRADES)] = True  # so that no trade dies out
    return growth, trading * np.exp(level) * rng.lognormal(0, 0.55, merchants)
