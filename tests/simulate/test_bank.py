import tomllib
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spendgraph.campaigns.results import measure
from spendgraph.commands.demo import describe_return
from spendgraph.core.errors import UserError
from spendgraph.kernels.geo import distance_km
from spendgraph.kernels.incremental import interval
from spendgraph.simulate import response, trial
from spendgraph.simulate.bank import LAST_DAY, SIZES, Size, simulate_bank, write_bank
from spendgraph.simulate.city import build_city
from spendgraph.simulate.trades import EVERYDAY

TINY = Size(customers=300, merchants=80, rows_per_year=20_000, months=8, campaigns=4)
END = pd.Timestamp(LAST_DAY)
EVERYDAY_MCCS = [trade.mcc for trade in EVERYDAY]


def sheet(bank, name, **options):
    return pd.read_csv(bank / "landing" / f"{name}.csv", dtype={"mcc": str}, **options)


def contents(bank):
    return {path.relative_to(bank): path.read_bytes() for path in bank.rglob("*.*")}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    out = tmp_path_factory.mktemp("bank")
    return out, write_bank(out, SIZES["demo"])


@pytest.fixture(scope="module")
def bank(simulated):
    return simulated[0]


@pytest.fixture(scope="module")
def truth(simulated):
    return simulated[1].set_index("merchant_id")


@pytest.fixture(scope="module")
def rows(bank, truth):
    files = sorted(bank.glob("landing/transactions/*.parquet"), key=lambda path: path.stem)
    rows = pd.concat([pd.read_parquet(f).assign(file=f.stem) for f in files], ignore_index=True)
    return rows.astype({"amount": float}).join(truth[["outlet_id", "brand"]], on="merchant_id")


@pytest.fixture(scope="module")
def purchases(rows):
    return rows[rows.amount > 0].dropna()


def test_settings_name_every_source(bank):
    sources = tomllib.loads((bank / "spendgraph.toml").read_text())["sources"]
    assert len(sources) == 10
    assert all(any(bank.glob(source["path"])) for source in sources.values())


def test_files_are_monthly_then_daily_and_in_time_order(bank, rows):
    daily = [str(LAST_DAY - timedelta(days)) for days in range(13, -1, -1)]
    assert list(rows.file.unique()[29:]) == ["2026-05", *daily]
    assert rows.groupby("file").timestamp.is_monotonic_increasing.all()
    assert rows.transaction_id.is_unique
    assert len(rows) == pytest.approx(300_000, rel=0.1)
    schema = pq.read_schema(bank / "landing/transactions/2026-05-31.parquet")
    assert schema.field("amount").type == pa.decimal128(18, 2)
    assert schema.field("timestamp").type == pa.timestamp("us")


def test_some_rows_are_late_a_few_are_bad_and_none_is_early(rows):
    daily = rows[rows.file.str.len() == 10]
    days_late = (pd.to_datetime(daily.file) - daily.timestamp.dt.normalize()).dt.days
    assert days_late.min() == 0
    assert 0.01 < (days_late > 0).mean() < 0.05
    assert 0 < rows.isna().any(axis=1).mean() < 0.0005


def test_refunds_follow_a_purchase_at_least_as_large(rows, purchases):
    refunds = rows[rows.amount < 0].dropna()
    pairs = refunds.merge(purchases, on=["customer_id", "outlet_id"], suffixes=("", "_paid"))
    covered = pairs[(pairs.timestamp_paid < pairs.timestamp) & (pairs.amount_paid >= -pairs.amount)]
    assert len(refunds) > 1000
    assert covered.transaction_id.nunique() > 0.995 * len(refunds)  # a purchase may be a bad row


def test_customers_shop_near_home_and_come_back(bank, purchases):
    home = sheet(bank, "customers", index_col=0).loc[purchases.customer_id]
    shop = sheet(bank, "merchants", index_col=0).loc[purchases.outlet_id]
    home, shop = (frame[["latitude", "longitude"]].to_numpy() for frame in (home, shop))
    by_chance = distance_km(*home.T, *np.random.default_rng(0).permutation(shop).T)
    assert np.nanmean(distance_km(*home.T, *shop.T)) < 0.8 * np.nanmean(by_chance)
    assert purchases.duplicated(["customer_id", "merchant_id"]).mean() > 0.6


def test_merchants_open_close_and_keep_their_trend(purchases):
    everyday = purchases[purchases.mcc.isin(EVERYDAY_MCCS)]
    halves = pd.crosstab(everyday.outlet_id, (END - everyday.timestamp).dt.days // 182)
    assert (halves[0] >= 3 * 6).sum() >= 300
    assert (halves[0] == 0).sum() >= 10
    assert (halves[4] == 0).sum() >= 10
    assert halves[0].nlargest(len(halves) // 5).sum() > 0.45 * halves[0].sum()
    steady = np.log(halves[(halves[[0, 1, 2]] >= 20).all(axis=1)][[0, 1, 2]])
    assert (steady[0] - steady[1]).corr(steady[1] - steady[2]) > 0.2


def test_campaigns_are_live_but_for_one_ended_and_one_paused(bank, purchases):
    campaigns = sheet(bank, "campaigns", parse_dates=["start_date", "end_date"])
    assert (campaigns.end_date < END).sum() == (campaigns.status == "paused").sum() == 1
    assert (END - campaigns.start_date).dt.days.between(14, 70).all()
    trading = purchases[(purchases.file >= "2026-05") & purchases.mcc.isin(EVERYDAY_MCCS)]
    assert (campaigns.merchant_id.isin(trading.merchant_id) ^ campaigns.brand.notna()).all()
    assert campaigns.brand.isin(trading.brand).sum() == 2


@pytest.mark.parametrize("target", ["merchant_id", "brand"])
def test_consenting_customers_see_accept_and_then_buy(bank, purchases, target):
    events = pd.read_parquet(bank / "landing/offer_events.parquet")
    consent = sheet(bank, "customers", index_col=0).marketing_consent
    assert consent.mean() == pytest.approx(0.85, abs=0.03)
    assert consent[events.customer_id].all()
    assert events.timestamp.max().date() == LAST_DAY
    assert (events.groupby(["customer_id", "campaign_id"]).type.first() == "impression").all()
    accepted = events[events.type == "acceptance"].merge(sheet(bank, "campaigns"))
    accepted = accepted.dropna(subset=target)
    pairs = accepted.merge(purchases, on=["customer_id", target], suffixes=("", "_paid"))
    redeemed = pairs[pairs.timestamp_paid > pairs.timestamp]
    assert 0.2 < redeemed.groupby(["customer_id", "campaign_id"]).ngroups / len(accepted) < 0.6
    assert (redeemed.groupby("campaign_id").outlet_id.nunique() > 1).all() == (target == "brand")


def test_chains_keep_to_a_trade_and_the_files_do_not_name_them(bank, truth, purchases):
    outlets = truth.groupby("brand").outlet_id.nunique()
    assert 0.25 < outlets[outlets > 1].sum() / outlets.sum() < 0.5
    assert outlets.max() >= 8
    assert (purchases.groupby("brand").mcc.nunique() == 1).all()
    assert "brand" not in sheet(bank, "merchants")


def test_no_two_brands_share_a_stem_even_in_a_large_city():
    merchants = build_city(1, SIZES["bank"].merchants, 1, np.random.default_rng(0)).merchants
    assert (merchants.groupby("brand").brand.transform("size") == merchants.chain_size).all()
    starts = merchants.brand.drop_duplicates().str.removeprefix("The ").str[:12]
    assert starts.duplicated().mean() < 0.01


def test_descriptors_are_messy_but_tell_outlets_apart(purchases):
    names = purchases.drop_duplicates("merchant_name")
    assert names.merchant_name.str.fullmatch(r"[A-Z0-9 #*&']{4,25}").all()
    assert (purchases.groupby("merchant_name").outlet_id.nunique() == 1).all()
    assert names.groupby("merchant_id").size().max() > 100  # order numbers
    assert names[names.merchant_name.str.startswith("SQ *")].brand.nunique() > 10
    assert names.merchant_name.str.contains(r" #\d+").sum() > 20


def test_a_renamed_outlet_goes_on_under_a_new_id(bank, truth, rows):
    new = truth.dropna(subset="since")
    old = truth.loc[new.outlet_id]
    assert 5 <= len(new) <= 30
    assert (new.descriptor.to_numpy() != old.descriptor.to_numpy()).all()
    assert not new.outlet_id.isin(sheet(bank, "campaigns").merchant_id).any()
    assert 0 < new.index.isin(sheet(bank, "merchants").merchant_id).mean() < 1
    theirs = rows.merge(new[["outlet_id", "since"]])
    assert ((theirs.timestamp >= theirs.since) == theirs.merchant_id.isin(new.index)).all()
    assert (theirs.groupby("outlet_id").merchant_id.nunique() == 2).all()


def test_enough_loans_mature_and_debt_predicts_default(bank):
    loans, accounts = (
        sheet(bank, name, parse_dates=["date"]).sort_values("date")
        for name in ("credit_outcomes", "credit_indicators")
    )
    assert loans.date.max() <= END
    matured = loans[loans.date <= END - pd.DateOffset(months=6)]
    matured = pd.merge_asof(matured, accounts, on="date", by="merchant_id")
    assert len(matured) >= 300
    assert matured.defaulted.sum() >= 40
    assert matured.debt_to_assets.corr(matured.defaulted) > 0.15


def test_a_seed_fixes_every_byte_and_a_rerun_leaves_nothing_behind(tmp_path):
    write_bank(tmp_path / "a", TINY, seed=1)
    write_bank(tmp_path / "b", Size(300, 80, 20_000, 10, 4), seed=2)
    assert sheet(tmp_path / "a", "customers").age.ne(sheet(tmp_path / "b", "customers").age).any()
    write_bank(tmp_path / "b", TINY, seed=1)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("size", [Size(1, 1, 1, 1, 1), Size(20, 5, 500, 2, 12)])
def test_the_smallest_banks(tmp_path, size):
    write_bank(tmp_path, size)
    assert len(sheet(tmp_path, "campaigns")) == size.campaigns


def test_real_files_are_never_overwritten(tmp_path):
    (tmp_path / "spendgraph.toml").write_text('warehouse = "ours"')
    with pytest.raises(UserError, match="not simulated"):
        write_bank(tmp_path, TINY)


@pytest.fixture(scope="module")
def demo_bank(tmp_path_factory):
    return simulate_bank(tmp_path_factory.mktemp("trial"), SIZES["demo"])


def test_regulars_accept_but_it_is_others_who_are_moved(demo_bank):
    rng, market = np.random.default_rng(0), demo_bank.markets[0]
    outlets, proneness = market.outlets[:12], response.deal_proneness(demo_bank.city, rng)
    people = response.reactions(market, outlets, proneness, rng)
    habit, shops = market.habit(outlets), market.expected_visits > 1
    regulars, rivals = people[shops & (habit > 0.6)], people[shops & (habit == 0)]
    assert regulars.accepts.mean() > 2 * rivals.accepts.mean()
    assert rivals.effect.mean() > 2 * regulars.effect.mean()
    assert rivals.effect.mean() > 5 * people.effect[market.expected_visits < 0.1].mean()
    assert people.accepts[people.moved].all() and people.merchant.isin(outlets).all()
    equal = response.reactions(market, outlets, proneness, rng, equal=True)
    assert np.allclose(equal.effect, people.effect.mean())


def test_the_demo_campaign_moves_only_those_shown_and_is_measurable(demo_bank):
    out, customers = demo_bank.landing.parent, demo_bank.city.customers
    consenting = customers.customer_id[customers.marketing_consent]
    shown, before = consenting[::2], sheet(out, "campaigns")
    trial.launch(demo_bank)
    assert list(sheet(out, "campaigns").campaign_id) == [trial.CAMPAIGN_ID]
    caused, written = trial.finish(demo_bank, shown), contents(out)
    assert trial.finish(demo_bank, shown) == caused and contents(out) == written
    pd.testing.assert_frame_equal(sheet(out, "campaigns")[:-1], before)

    events = pd.read_parquet(out / "landing/offer_events.parquet")
    events = events[events.campaign_id == trial.CAMPAIGN_ID]
    assert events.customer_id.isin(shown).all()
    assert events.timestamp.dt.date.between(trial.START, trial.END).all()
    files = sorted(out.glob("landing/transactions/*.parquet"))
    assert all(pq.read_schema(file) == pq.read_schema(files[0]) for file in files)
    rows = pd.concat(pd.read_parquet(file).assign(file=file.stem) for file in files)
    assert rows.transaction_id.is_unique
    rows = rows.merge(demo_bank.ids.iloc[trial.advertiser(demo_bank)]).astype({"amount": float})
    extra = rows[rows.file.str.endswith(trial.CAMPAIGN_ID)]
    accepted = events[events.type == "acceptance"].set_index("customer_id").timestamp
    assert extra.amount.sum() == pytest.approx(caused)
    assert (extra.timestamp > extra.customer_id.map(accepted)).all()

    during = rows[rows.timestamp.dt.date.between(trial.START, trial.END)]
    drawn = during.groupby("customer_id").amount.agg(spend="sum", visits="size").reindex(consenting)
    past = ("spend_before", "visits_before", "recent_spend", "recent_visits", "idle_days")
    drawn = drawn.assign(held_out=~drawn.index.isin(shown), days=25, lapsed_days=90, accepted=False)
    measured = measure(drawn.assign(**dict.fromkeys(past, np.nan)))
    low, high = interval(measured.effects["incremental_spend"], measured.nights)
    assert 0 < low < caused < high


def test_the_demo_states_a_return_or_why_there_is_none():
    ends = {"return_on_spend": 4.5, "return_on_spend_low": 2, "return_on_spend_high": 7}
    row = pd.Series({"campaign_id": "K", "cost": Decimal(100), "reason": "nobody came", **ends})
    assert all(said in describe_return(row, 480) for said in ("4.50", "2.00 to 7.00", "4.80"))
    row["return_on_spend"] = None
    assert describe_return(row, 480).endswith("nobody came.")
