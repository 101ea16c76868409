"""Closed loop: the sales that capped campaigns cause, with uplift and with the paper's salience.

    python -m benchmarks.closed_loop [--seeds 3] [--customers 20000] [--every 4]

All of it is simulated. The product's profiles, pacing, matching and uplift training run without
Spark, and customers respond by simulate/response.py, which the product doesn't know.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from spendgraph.campaigns import progress, uplift_training
from spendgraph.campaigns.audiences import Targeting
from spendgraph.campaigns.matching import Matcher
from spendgraph.campaigns.uplift import UpliftModel
from spendgraph.core.cadence import DAY
from spendgraph.customers.model import LikelihoodModel
from spendgraph.customers.profiles import Profiler
from spendgraph.ingest.sources import OPPORTUNITIES, TIERS
from spendgraph.kernels.geo import unit_vectors
from spendgraph.kernels.pacing import FunnelHistory, Priors
from spendgraph.kernels.salience import FACTORS
from spendgraph.kernels.tiers import tier_floors
from spendgraph.settings import FeeSettings, OfferSettings
from spendgraph.simulate import response
from spendgraph.simulate.bank import LAST_DAY
from spendgraph.simulate.city import City, build_city
from spendgraph.simulate.shopping import monthly_card_rows, open_markets
from spendgraph.simulate.trades import EVERYDAY, TRADES

HISTORY_MONTHS, LEARNING_MONTHS, JUDGED_MONTHS = 12, 3, 2
MERCHANTS, PURCHASES_A_YEAR = 1_000, 80
AUDIENCES = [*OPPORTUNITIES, *[None] * len(OPPORTUNITIES)]  # a month's campaigns; None is everyone
DAYS, DISCOUNT = 28, 10
BUDGET_SHARE = 0.25  # of what it would cost to show the offer to its whole audience
RULES = {"unequal": False, "the same for everyone": True}
PAPER, DEFAULT = OfferSettings(uplift_weight=0), OfferSettings()
NEVER = 10_000


@dataclass(frozen=True)
class Month:
    """All that is settled before any offer is drawn, so every policy meets the same chances."""

    eve: date
    campaigns: pd.DataFrame
    tables: dict[str, pa.Table]  # what Matcher reads, but the acceptances
    looks: np.ndarray  # days x customers
    usual_sales: np.ndarray  # days x campaigns x customers
    reactions: dict[str, np.ndarray]  # each campaigns x customers


@dataclass(frozen=True)
class Outcome:
    sales: np.ndarray  # that each campaign caused
    costs: np.ndarray
    draws: pd.DataFrame


def simulate(customers: int, seed: int) -> Iterator[dict[str, Month]]:
    """Each month of campaigns, under each of RULES."""
    rng = np.random.default_rng(seed)
    months = pd.period_range(
        end=LAST_DAY, periods=HISTORY_MONTHS + LEARNING_MONTHS + JUDGED_MONTHS, freq="M"
    )
    city = build_city(customers, MERCHANTS, len(months), rng)
    markets, proneness = open_markets(city, rng), response.deal_proneness(city, rng)
    is_everyday = city.merchants["trade"].to_numpy() < len(EVERYDAY)
    brand, brands = pd.factorize(city.merchants["brand"])
    history: list[pd.DataFrame] = []
    card_rows = monthly_card_rows(city, markets.values(), months, PURCHASES_A_YEAR * customers)
    for number, (month, rows) in enumerate(zip(months, card_rows, strict=True)):
        rows = rows[(rows["cents"] > 0) & is_everyday[rows["merchant"]]]
        history.append(rows := rows.assign(brand=brand[rows["merchant"]]))
        if number < HISTORY_MONTHS:
            continue
        year, eve = pd.concat(history[-HISTORY_MONTHS - 1 : -1]), month.start_time.date() - DAY
        is_open = city.appeal[number] > 0
        busiest = year["brand"][is_open[year["merchant"]]].value_counts().index[:60]
        chosen = rng.choice(busiest, len(AUDIENCES), replace=False)
        outlets = [np.flatnonzero((brand == own) & is_open) for own in chosen]
        theirs = year[year["brand"].isin(chosen)]
        theirs = theirs.assign(merchant_id=brands[theirs["brand"]], amount=theirs["cents"] / 100)
        tables, visits = profiles(city, year, eve), visits_of(city, theirs)
        tables["visits"] = pa.Table.from_pandas(visits)
        campaigns = sheet(city, outlets, theirs, visits, eve, seed)

        usual_sales = np.zeros((DAYS, len(chosen), customers), np.float32)
        day, campaign = rows["timestamp"].dt.day - 1, pd.Index(chosen).get_indexer(rows["brand"])
        counted = (day < DAYS) & (campaign >= 0)
        cells = day[counted], campaign[counted], rows["customer"][counted]
        np.add.at(usual_sales, cells, rows["cents"][counted] / 100)
        looks = rng.random((DAYS, customers)) < response.LOOKING
        by_rule = {}
        for rule, equal in RULES.items():
            lots: Generator = np.random.default_rng([seed, number])
            people = [
                response.reactions(
                    markets[city.merchants["trade"][own[0]]], own, proneness, lots, equal
                )
                for own in outlets
            ]
            reactions = {name: np.array([own[name] for own in people]) for name in people[0]}
            by_rule[rule] = with_caps(Month(eve, campaigns, tables, looks, usual_sales, reactions))
        yield by_rule


def profiles(city: City, year: pd.DataFrame, eve: date) -> dict[str, pa.Table]:
    """The product's profiles, segments and baseline likelihoods, from a year of purchases."""
    shops = city.merchants.assign(
        category=city.merchants["mcc"],
        purchases=np.bincount(year["merchant"], minlength=len(city.merchants)),
        first_purchase=year["timestamp"].min(),
    )
    sales = {
        "customer_id": pa.array(city.customers["customer_id"], pa.string()).take(
            year["customer"].to_numpy()
        ),
        "shop": year["merchant"],
        "days_ago": (pd.Timestamp(eve) - year["timestamp"].dt.normalize()).dt.days.astype("int16"),
        "cents": year["cents"],
    }
    places, pairs = Profiler.of(shops, LikelihoodModel(), eve, len(TRADES))(pa.table(sales))
    segments = pairs.to_pandas().query("purchases > 0")
    measures = {
        "frequency": segments["purchases"],
        "spending": segments["spend"] / segments["purchases"],
    }
    for name, values in measures.items():
        tier = (
            values.round(2)
            .groupby(segments["category"])
            .transform(
                lambda own: np.searchsorted(
                    tier_floors(own.to_numpy(), logarithms=True), own, "right"
                )
            )
        )
        segments[name] = np.array(TIERS)[tier.astype(int)]
    homes = city.customers.set_index("customer_id")[["latitude", "longitude"]].add_prefix("home_")
    people = homes.join(places.to_pandas().set_index("customer_id")).reset_index()
    people = pa.Table.from_pandas(people)
    return {
        "profiles": people.set_column(0, "customer_id", people["customer_id"].cast(pa.string())),
        "segments": pa.Table.from_pandas(segments),
        "likelihoods": pairs,
    }


def visits_of(city: City, purchases: pd.DataFrame) -> pd.DataFrame:
    visits = purchases.groupby(["customer", "merchant_id"], as_index=False).agg(
        purchases=("amount", "size"), spend=("amount", "sum"), last_purchase=("timestamp", "max")
    )
    return visits.assign(
        customer_id=city.customers["customer_id"].to_numpy()[visits["customer"]],
        last_purchase=visits["last_purchase"].dt.date,
    )


def sheet(
    city: City,
    outlets: list[np.ndarray],
    purchases: pd.DataFrame,
    visits: pd.DataFrame,
    eve: date,
    seed: int,
) -> pd.DataFrame:
    """The month's campaigns with their advertisers' facts, as the salience job lists them."""
    rows = []
    for number, (own, opportunity) in enumerate(zip(outlets, AUDIENCES, strict=True)):
        shops = city.merchants.iloc[own]
        brand, places = shops["brand"].iloc[0], shops[["latitude", "longitude"]].dropna()
        customers = visits[visits["merchant_id"] == brand]
        rows.append(
            {
                "campaign_id": f"{eve:%y%m}-{number:02}",
                "merchant_id": brand,
                "opportunity": opportunity,
                "category": shops["mcc"].iloc[0],
                "online": shops["online"].all(),
                "places": unit_vectors(*places.to_numpy().T),
                "top_purchases": customers["purchases"].max(),
                "top_spend": customers["spend"].max(),
                "median_amount": purchases["amount"][purchases["merchant_id"] == brand].median(),
            }
        )
    unset = "loyalty frequency spending min_amount max_amount max_impressions max_total_cost"
    return pd.DataFrame(rows).assign(
        **dict.fromkeys(unset.split()),
        start_date=eve + DAY,
        end_date=eve + DAYS * DAY,
        status="active",
        version=1,
        discount_type="percent",
        discount=DISCOUNT,
        is_known=True,
        salience=0.0,
        holdout=DEFAULT.holdout,
        holdout_seed=seed,
    )


def with_caps(month: Month) -> Month:
    """Each campaign's budget and target are BUDGET_SHARE of what its whole audience would take."""
    nobody = np.zeros(month.usual_sales.shape[1:], bool)
    everyone = month.campaigns.assign(quota=None, audience_size=0)
    _, campaign, customer = scored(month, everyone, nobody, PAPER, None, month.eve)
    visits = month.usual_sales > 0
    usual = np.take_along_axis(month.usual_sales, visits.argmax(axis=0)[None], axis=0)[0]
    would = month.reactions
    amounts = np.where(would["moved"], would["cents"] / 100, usual * would["accepts"])[
        campaign, customer
    ]

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(campaign, values, len(everyone))

    campaigns = month.campaigns.assign(
        audience_size=total(np.ones(len(campaign))),
        max_redemption_cost=BUDGET_SHARE * total(amounts) * DISCOUNT / 100,
        redemptions_target=np.maximum(BUDGET_SHARE * total(amounts > 0), 1),
    )
    return Month(**vars(month) | {"campaigns": campaigns})


def scored(
    month: Month,
    campaigns: pd.DataFrame,
    accepted: np.ndarray,
    settings: OfferSettings,
    model: UpliftModel | None,
    as_of: date,
) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """customer_salience, as campaigns.salience.scored makes it; and its rows' positions."""
    names = pa.array(campaigns["campaign_id"], pa.string())
    ids = month.tables["profiles"]["customer_id"].combine_chunks()
    campaign, customer = np.nonzero(accepted)
    acceptances = pa.table({"campaign_id": names.take(campaign), "customer_id": ids.take(customer)})
    tables = month.tables | {"acceptances": acceptances}
    matcher = Matcher(Targeting(campaigns, settings, 0), LikelihoodModel(), as_of, model)
    quotas = campaigns["quota"].to_numpy(float, na_value=np.inf)
    quotas = np.where(quotas < campaigns["audience_size"], quotas, np.inf)
    cutoffs = np.where(quotas == 0, 0, np.inf)
    if ((quotas > 0) & (quotas < np.inf)).any():
        claims = pa.concat_tables(matcher.claims(quotas, **tables)).to_pandas()
        for number, priority in claims.groupby("campaign")["priority"]:
            if len(priority) > quotas[number]:
                first_refused = np.sort(priority)[int(quotas[number])]
                cutoffs[number] = min(cutoffs[number], first_refused)
    rows = pa.concat_tables(matcher.scores(cutoffs, **tables))
    positions = (
        pc.index_in(rows[column].cast(pa.string()), known).to_numpy()
        for column, known in (("campaign_id", names), ("customer_id", ids))
    )
    return rows, next(positions), next(positions)


def run(month: Month, settings: OfferSettings, model: UpliftModel | None, every: int) -> Outcome:
    """A month of campaigns, day by day. Offers are drawn every so many nights, and stand."""
    would, shape = month.reactions, month.usual_sales.shape[1:]
    offered, drawn, seen = np.zeros((3, *shape), bool)
    accepted_on, redeemed_on, last_bought_on = np.full((3, *shape), NEVER)
    last_bought_on[:] = -1
    rewards, caused = np.zeros(shape), np.zeros(shape[0])
    funnel, draws = np.zeros((3, DAYS, shape[0])), []

    def standing(number: int, day: int) -> dict:
        campaign, as_of = month.campaigns.iloc[number], month.eve + day * DAY
        won = redeemed_on[number] < NEVER
        redemptions = (values[number, won] for values in (accepted_on, redeemed_on, rewards))
        history = FunnelHistory(*funnel[:, :day, number], *redemptions)
        terms = progress.terms(campaign, as_of, settings.holdout, FeeSettings())
        return progress.standing(campaign, terms, history, Priors(late_days=0), as_of)

    for day in range(DAYS):
        if day % every == 0:
            standings = pd.DataFrame([standing(number, day) for number in range(shape[0])])
            live = month.campaigns.assign(salience=standings["salience"], quota=standings["quota"])
            rows, campaign, customer = scored(
                month, live, accepted_on < NEVER, settings, model, month.eve + day * DAY
            )
            is_drawn = rows["draw"].is_valid().to_numpy()
            first = is_drawn & ~drawn[campaign, customer]
            record = rows.select([*FACTORS, "user_salience", "held_out"]).filter(first).to_pandas()
            draws.append(record.assign(campaign=campaign[first], customer=customer[first], day=day))
            drawn[campaign, customer] |= is_drawn
            offered[:] = False
            offered[campaign, customer] = is_drawn & ~rows["held_out"].to_numpy()

        offered &= accepted_on == NEVER
        shown = offered & month.looks[day]
        accepting = shown & ~seen & would["accepts"]
        seen |= shown
        funnel[:, day] = offered.sum(axis=1), shown.sum(axis=1), accepting.sum(axis=1)
        accepted_on[accepting] = day
        extra = (would["moved"] & (accepted_on + would["days_later"] == day)) * would["cents"] / 100
        sales = month.usual_sales[day] + extra
        redeeming = (sales > 0) & (accepted_on < day) & (redeemed_on == NEVER)
        redeemed_on[redeeming], rewards[redeeming] = day, sales[redeeming] * DISCOUNT / 100
        last_bought_on[sales > 0] = day
        caused += extra.sum(axis=1)

    trials = pd.concat(own.sample(frac=1, random_state=0) for own in draws)
    bought = last_bought_on[trials["campaign"], trials["customer"]] >= trials["day"]
    return Outcome(
        caused, rewards.sum(axis=1), trials.assign(bought=bought, holdout=settings.holdout)
    )


def compare(months: list[Month], seed: int, every: int) -> dict[str, float]:
    """Learn under the paper's salience, then run the judged months under each policy."""
    draws = [run(month, PAPER, None, every).draws for month in months[:LEARNING_MONTHS]]
    totals = []
    for month in months[LEARNING_MONTHS:]:
        model, _ = uplift_training.learn(pd.concat(draws).tail(uplift_training.MAX_ROWS), seed)
        paper = run(month, PAPER, None, every)
        ours = run(month, DEFAULT, model, every) if model else paper
        draws.append(ours.draws)
        totals.append(
            {
                "gate opened": model is not None,
                "budget": month.campaigns["max_redemption_cost"].sum(),
                "paper's cost": paper.costs.sum(),
                "default's cost": ours.costs.sum(),
                "paper's sales": paper.sales.sum(),
                "default's sales": ours.sales.sum(),
            }
        )
    found = pd.DataFrame(totals).sum().to_dict()
    paper, ours = (found[f"{who} sales"] / found[f"{who} cost"] for who in ("paper's", "default's"))
    return found | {"ratio": ours / paper, "ceiling": 100 / DISCOUNT / paper}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--customers", type=int, default=20_000)
    parser.add_argument("--every", type=int, default=4, help="nights from one draw to the next")
    options = parser.parse_args()
    results = {}
    for seed in range(options.seeds):
        months = list(simulate(options.customers, seed))
        for rule in RULES:
            results[rule, seed] = compare([month[rule] for month in months], seed, options.every)
    table = (
        pd.DataFrame(results).T.rename_axis(["effect", "seed"]).sort_index(ascending=[False, True])
    )
    print(
        table.to_string(
            float_format="{:,.0f}".format,
            formatters=dict.fromkeys(("ratio", "ceiling"), "{:.2f}".format),
        )
    )
    print("\nSimulated incremental sales for each unit of reward, the default's over the paper's:")
    for rule in RULES:
        ratio, opened = table["ratio"][rule], table["gate opened"][rule].sum()
        print(
            f"Effect {rule}: {ratio.mean():.2f}x ({ratio.min():.2f} to {ratio.max():.2f})."
            f" The gate opened in {opened:.0f} of {JUDGED_MONTHS * options.seeds} months."
        )


if __name__ == "__main__":
    main()
