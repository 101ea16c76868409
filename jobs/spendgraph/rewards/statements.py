"""Month-end statements: what merchants are charged, line by line, and customers are credited.

Rewards are sums of the entries posted in the month, so the two sides agree to the cent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.cadence import DAY, days_between, month_end
from spendgraph.core.declare import Progress
from spendgraph.core.frames import local_frame
from spendgraph.merchants.outlets import advertisers, at_advertisers
from spendgraph.rewards.entries import days_to_review, load, paid_from, since
from spendgraph.rewards.replay import rounded
from spendgraph.rewards.versions import Versions
from spendgraph.settings import FeeSettings, RewardSettings

Line = dict[str, Any]
Charges = Counter[tuple[str, str | None, str]]
"""Quantities by merchant, campaign and fee."""
_SUMS = {"rewards": "discounts", "corrections": "corrections", "adjustments": "corrections"}
"""The column of merchant_statements that each item adds to. The other items are fees."""


def unknown_merchants(
    ids: Iterable[str],
    purchases: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    as_of: date,
) -> set[str]:
    """Advertisers with no id in the merchants source, and no purchase in a year."""
    named = advertisers(ids, identities)
    unknown = set(named.covered)
    recent = (purchases.where(since(as_of - days * DAY)) for days in (7, 365))
    for rows in (merchants, *recent):
        if unknown:
            seen = at_advertisers(rows.select("merchant_id"), named).distinct()
            unknown -= {row.merchant_id for row in seen.collect()}
    return unknown


def statements(
    entries: DataFrame,
    events: DataFrame,
    versions: DataFrame,
    purchases: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    billed: DataFrame,
    *,
    as_of: date,
    progress: Progress,
    settings: RewardSettings,
    fees: FeeSettings,
) -> tuple[DataFrame, DataFrame, DataFrame]:
    """merchant_statements, statement_lines and customer_statements."""
    first = as_of.replace(day=1)
    item = (
        F.when(F.col("reward_id").isNull(), "adjustments")
        .when(F.col("purchased_on") >= first, "rewards")
        .otherwise("corrections")
    )
    has, had = F.col("reward") > 0, F.col("reward") > F.col("amount")
    entries = entries.withColumns(
        {"item": item, "redeemed": F.zeroifnull(has.cast("int") - had.cast("int"))}
    )
    sums = entries.groupBy("merchant_id", "campaign_id", "item").agg(
        F.count("*").alias("quantity"),
        F.sum("amount").alias("amount"),
        F.sum("redeemed").alias("redeemed"),
    )
    lines = [row.asDict() for row in sums.collect()]
    charges: Charges = Counter()
    for line in lines:
        charges[line["merchant_id"], line["campaign_id"], "redemption"] += line["redeemed"]

    fees_from = max(paid_from(settings, progress), progress.upgraded_on + DAY)
    known, days = load(versions), days_to_review(progress, ["offer_events"], first, as_of)
    appeared = {t.campaign_id for t in known if t.as_of >= first - DAY and t.end_date >= fees_from}
    due = known.only({*known.near(days, 0).by_campaign, *appeared})
    months: dict[str, list[date]] = {}
    if due.by_campaign and fees_from <= as_of:
        floor, named = max(due.first_day(), fees_from), {terms.merchant_id for terms in due}
        unknown = unknown_merchants(named, purchases, merchants, identities, as_of)
        is_fee = F.col("item").isin("impression", "subscription")
        earlier = billed.where((F.col("as_of") >= floor) & is_fee).collect()
        charges.update(_impressions(events.where(since(floor)), due, unknown, earlier))
        paid = {(line.merchant_id, month) for line in earlier for month in line.months or ()}
        for merchant, month in sorted(set(_active_months(due, fees_from, as_of)) - paid):
            if merchant not in unknown:
                charges[merchant, None, "subscription"] += 1
                months.setdefault(merchant, []).append(month)
    lines += _fee_lines(charges, months, fees, progress.decimals)

    def total(rows: F.Column) -> F.Column:
        return F.zeroifnull(F.sum(F.when(rows, F.col("amount"))))

    is_reward = F.col("item") == "rewards"
    customers = (
        entries.where(F.col("customer_id").isNotNull())
        .groupBy("customer_id")
        .agg(
            total(is_reward).alias("cashback"),
            total(~is_reward).alias("corrections"),
            F.sum("amount").alias("total"),
        )
    )
    charged, itemised = tables.MERCHANT_STATEMENTS, tables.STATEMENT_LINES
    return (
        local_frame(entries.sparkSession, _merchant_totals(lines), charged.ddl(charged.columns)),
        local_frame(entries.sparkSession, lines, itemised.ddl(itemised.columns)),
        customers.where("cashback != 0 OR corrections != 0").cache(),
    )


def _fee_lines(
    charges: Charges, months: dict[str, list[date]], fees: FeeSettings, decimals: int
) -> Iterator[Line]:
    for (merchant, campaign, fee), quantity in charges.items():
        amount = quantity * Decimal(str(getattr(fees, fee)))
        if quantity:
            yield {
                "merchant_id": merchant,
                "campaign_id": campaign,
                "item": fee,
                "quantity": quantity,
                "amount": rounded(amount, decimals),
                "months": None if campaign else months[merchant],
            }


def _active_months(due: Versions, fees_from: date, as_of: date) -> Iterator[tuple[str, date]]:
    """Each advertiser with the end of a month in which it had an active campaign.

    That is this month; but a campaign that has only now appeared covers its past months too.
    """
    first = as_of.replace(day=1)
    for terms in due:
        start = max(
            terms.start_date, fees_from, terms.binds_from if terms.as_of >= first - DAY else first
        )
        for day in days_between(start, min(terms.end_date, as_of)) * (terms.status == "active"):
            if due.binding(terms.campaign_id, day) is terms:
                yield terms.merchant_id, month_end(day)


def _impressions(events: DataFrame, due: Versions, unknown: set[str], earlier: list) -> Charges:
    """Those within each campaign's dates, less those billed before, so late ones count once."""
    launched = {t.campaign_id for t in due if t.status == "active" and t.merchant_id not in unknown}
    shown = events.where((F.col("type") == "impression") & F.col("campaign_id").isin(launched))
    counts: Charges = Counter()
    for campaign, day, count in shown.groupBy("campaign_id", "date").count().collect():
        terms = due.binding(campaign, day)
        if terms and terms.start_date <= day <= terms.end_date and terms.merchant_id not in unknown:
            counts[terms.merchant_id, campaign, "impression"] += count
    for line in earlier:
        if (
            line.item == "impression"
            and line.campaign_id in launched
            and line.merchant_id not in unknown
        ):
            counts[line.merchant_id, line.campaign_id, "impression"] -= line.quantity
    return counts


def _merchant_totals(lines: list[Line]) -> list[Line]:
    blank = dict.fromkeys(("discounts", "fees", "corrections", "total"), Decimal(0))
    totals: dict[str, Line] = defaultdict(lambda: blank | {"impressions": 0, "redemptions": 0})
    for line in lines:
        own = totals[line["merchant_id"]]
        own[_SUMS.get(line["item"], "fees")] += line["amount"]
        own["total"] += line["amount"]
        if line["item"] in ("impression", "redemption"):
            own[f"{line['item']}s"] += line["quantity"]
    return [{"merchant_id": merchant} | own for merchant, own in totals.items()]
