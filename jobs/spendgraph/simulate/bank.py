"""Write a simulated bank's landing files, and the settings that read them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from spendgraph.core.errors import UserError
from spendgraph.simulate.city import City, build_city
from spendgraph.simulate.descriptors import typed_ids
from spendgraph.simulate.feed import deliveries
from spendgraph.simulate.lending import credit_history
from spendgraph.simulate.marketing import Marketing, plan_marketing
from spendgraph.simulate.shopping import Market, monthly_card_rows, open_markets


@dataclass(frozen=True)
class Size:
    customers: int
    merchants: int
    rows_per_year: int
    months: int
    campaigns: int


@dataclass(frozen=True)
class Bank:
    """What the simulator knows, as of the last month."""

    landing: Path
    city: City
    markets: dict[int, Market]
    ids: pd.DataFrame
    marketing: Marketing


SIZES = {
    "demo": Size(1_500, 460, 120_000, months=30, campaigns=10),
    "paper": Size(62_000, 4_500, 2_500_000, months=24, campaigns=40),
    "bank": Size(1_000_000, 50_000, 50_000_000, months=18, campaigns=200),
}
LAST_DAY = date(2026, 5, 31)  # a Sunday and a month end, so every cadence is due
ROW_GROUP = 1_000_000
HEADER = "# A simulated bank, written by `spendgraph simulate`."

LOCATION = ["postal_code", "latitude", "longitude"]
MERCHANT_COLUMNS = ["merchant_id", "name", "mcc", "district", *LOCATION, "online"]
CUSTOMER_COLUMNS = [
    *("customer_id", "marketing_consent", "age", "gender", "marital_status", "education"),
    *("job_type", "income", "home_district", "work_district", *LOCATION),
]


def write_bank(
    out: Path, size: Size, seed: int = 0, progress: Callable[[str], None] = lambda message: None
) -> pd.DataFrame:
    """Write every source under out/landing, and out/spendgraph.toml.

    Card rows are made and written a month at a time. An earlier simulation in `out` is replaced.
    Returns what the files leave out: each merchant_id's true outlet_id and brand (see `typed_ids`).
    """
    return simulate_bank(out, size, seed, progress).ids


def simulate_bank(
    out: Path, size: Size, seed: int = 0, progress: Callable[[str], None] = lambda message: None
) -> Bank:
    """As `write_bank`, for a caller that goes on with the simulation."""
    if min(vars(size).values()) < 1 or seed < 0:
        raise UserError("A simulated bank needs at least one of everything, and a seed from 0 up.")
    landing = _prepare(out)
    rng = np.random.default_rng(seed)
    months = pd.period_range(end=LAST_DAY, periods=size.months, freq="M")
    progress(f"Building a city of {size.customers:,} customers and {size.merchants:,} merchants")
    city = build_city(size.customers, size.merchants, size.months, rng)
    marketing = plan_marketing(city, size.campaigns, LAST_DAY, rng)
    indicators, outcomes = credit_history(city, months, rng)
    ids = typed_ids(city, months, marketing.campaigns["merchant_id"].dropna(), *rng.spawn(1))
    listed = ids[ids["listed"]]
    merchants = city.merchants.iloc[listed["merchant"]].set_index(listed.index)
    sheets = {
        "merchants": merchants.assign(merchant_id=listed["merchant_id"])[MERCHANT_COLUMNS],
        "customers": city.customers[CUSTOMER_COLUMNS],
        "districts": city.districts[["district", "population", "household_income"]],
        "places": city.places[["latitude", "longitude", "category"]],
        "postal_codes": city.postal_codes[LOCATION],
        "campaigns": marketing.campaigns,
        "credit_outcomes": outcomes,
        "credit_indicators": indicators,
    }
    (out / "spendgraph.toml").write_text(_settings(size, list(sheets)), encoding="utf-8")
    for name, sheet in sheets.items():
        spelled = {
            column: np.where(sheet[column], "true", "false")
            for column in sheet.select_dtypes(bool).columns
        }
        sheet.assign(**spelled).to_csv(landing / f"{name}.csv", index=False)
    write_offer_events(landing, city, marketing.campaigns, marketing.events)

    markets = open_markets(city, rng)
    rows = monthly_card_rows(city, markets.values(), months, size.rows_per_year)
    # The feed holds a row back until it is due, so later purchases can join the first month's.
    rows = chain([pd.concat([next(rows), marketing.purchases])], rows)
    for name, table in deliveries(city, ids, months, rows, LAST_DAY, rng):
        path = landing / "transactions" / f"{name}.parquet"
        pq.write_table(table, path, row_group_size=ROW_GROUP)
        progress(f"Wrote {path.name}: {len(table):,} transactions")
    return Bank(landing, city, markets, ids, marketing)


def _prepare(out: Path) -> Path:
    """Make the landing folder, without ever overwriting a real bank's files."""
    settings, landing = out / "spendgraph.toml", out / "landing"
    try:
        simulated = settings.is_file() and settings.read_bytes().startswith(HEADER.encode())
        if not simulated and (settings.exists() or any(landing.rglob("*.*"))):
            raise UserError(f"{out} holds files that are not simulated. Choose another folder.")
        (landing / "transactions").mkdir(parents=True, exist_ok=True)
        for earlier in landing.glob("transactions/????-??*.parquet"):
            earlier.unlink()
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}.") from error
    return landing


def write_offer_events(
    landing: Path, city: City, campaigns: pd.DataFrame, events: pd.DataFrame
) -> None:
    table = pa.table(
        {
            "customer_id": pa.array(city.customers["customer_id"].to_numpy(), pa.string()).take(
                events["customer"].values
            ),
            "campaign_id": pa.array(campaigns["campaign_id"], pa.string()).take(
                events["campaign"].values
            ),
            "type": pa.array(["impression", "acceptance"]).take(events["accepted"].to_numpy(int)),
            "timestamp": pa.array(events["timestamp"]).cast(pa.timestamp("us")),
        }
    )
    pq.write_table(table, landing / "offer_events.parquet", row_group_size=ROW_GROUP)


def _settings(size: Size, sheets: list[str]) -> str:
    paths = {"transactions": "transactions/*.parquet", "offer_events": "offer_events.parquet"}
    paths |= {name: f"{name}.csv" for name in sheets}
    sections = [f'{HEADER}\nwarehouse = "warehouse"\ntimezone = "America/Toronto"']
    sections += [f'[sources.{name}]\npath = "landing/{path}"' for name, path in paths.items()]
    if size.rows_per_year / 12 / size.merchants < 40:  # too thin for the default of 10
        sections.append("[merchants]\nmin_purchases_per_month = 3")
    return "\n\n".join(sections) + "\n"
