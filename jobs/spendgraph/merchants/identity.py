"""merchant_identities: the outlet and the brand of each merchant id, as they were known on a date.

Each date starts from the newest identities up to it, so ids hold from night to night. Spark sums up
each id's trade, and one executor then places the ids.
"""

from collections import defaultdict
from datetime import date
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import DAY, LONG_AGO, Cadence, month_end
from spendgraph.core.declare import Progress
from spendgraph.core.frames import local_frame
from spendgraph.customers.consent import is_sensitive, with_consent
from spendgraph.kernels.identity.behaviour import MINHASHES
from spendgraph.merchants.identity_snapshots import (
    RECENT_MONTHS,
    REMEMBERED_MONTHS,
    Step,
    snapshots,
)
from spendgraph.settings import IdentitySettings, MarketingSettings


def identities(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    aliases: DataFrame,
    brands: DataFrame,
    earlier: DataFrame,
    *,
    dates: dict[date, Progress],
    settings: IdentitySettings,
    marketing: MarketingSettings | None,
) -> DataFrame:
    """An ordinary night only places the ids that are new. A review also regroups the others.

    Without `marketing`, no purchase is marketable.
    """
    steps, calendar = _plan(
        dates, {row.as_of for row in earlier.select("as_of").distinct().collect()}
    )
    sensitive = private = is_sensitive(marketing) if marketing else F.lit(True)
    if marketing:
        purchases = with_consent(purchases, customers, marketing)
        private = sensitive | ~F.col("consents")
    purchases = purchases.withColumns({"sensitive": sensitive, "private": private})
    block = Blocks.single(
        trade=_trade_by_period(purchases, calendar, any(step.is_review for step in steps)),
        earlier=earlier,
        merchants=merchants.select("merchant_id", "name", "brand", sensitive.alias("sensitive")),
        aliases=aliases,
        brands=brands,
    )
    codes = [int(code) for code in marketing.sensitive["mcc"]] if marketing else []
    kernel = partial(snapshots, steps, codes, settings.match_names)
    return block.map(kernel, tables.MERCHANT_IDENTITIES.ddl()).cache()


def _plan(dates: dict[date, Progress], stored: set[date]) -> tuple[list[Step], dict[date, int]]:
    """A step for each date, and the period of each day that any of them reads.

    A period is the days that all the steps treat alike, so a backfill sums each day only once.
    """
    steps: list[Step] = []
    uses: dict[date, list[tuple[int, bool]]] = defaultdict(list)
    for day, start in _starts(sorted(dates), stored).items():
        is_review = _is_review(day, start, dates[day])
        for other, is_recent in _days_to_read(day, start, dates[day], is_review).items():
            uses[other].append((len(steps), is_recent))
        steps.append(Step(day, start, is_review, [], []))
    periods = {use: n for n, use in enumerate(dict.fromkeys(tuple(uses[d]) for d in sorted(uses)))}
    for use, period in periods.items():
        for at, is_recent in use:
            (steps[at].recent if is_recent else steps[at].older).append(period)
    return steps, {day: periods[tuple(use)] for day, use in uses.items()}


def _starts(dates: list[date], stored: set[date]) -> dict[date, date]:
    """The identities that each date starts from. A date that is rebuilt starts from its own."""
    return {
        day: max([LONG_AGO, *dates[:at], *(other for other in stored if other <= day)])
        for at, day in enumerate(dates)
    }


def _is_review(day: date, start: date, progress: Progress) -> bool:
    """Once a month, and whenever the settings or the list of brands have changed."""
    is_due = day == month_end(day) or start < Cadence.MONTHLY.as_of(day)
    return is_due or not progress.last_night or bool(progress.changed[tables.BRANDS.name])


def _days_to_read(day: date, start: date, progress: Progress, is_review: bool) -> dict[date, bool]:
    """Whether each is recent. A review reads all that are remembered.

    Any other step reads those since the identities that it starts from, and those that changed.
    """
    name, first = tables.PURCHASES.name, month_end(day, REMEMBERED_MONTHS) + DAY
    remembered = {other for other in progress.days[name] if first <= other <= day}
    if is_review:
        return {other: other > min(start, month_end(day, RECENT_MONTHS)) for other in remembered}
    return {other: True for other in remembered if other > start or other in progress.changed[name]}


def _trade_by_period(
    purchases: DataFrame, calendar: dict[date, int], with_customers: bool
) -> DataFrame:
    """Each id's trade in each period, private and not."""
    is_sale, hashes = F.col("amount") > 0, MINHASHES * with_customers
    rows = purchases.where(
        F.col("month").isin({day.replace(day=1) for day in calendar})
        & (F.col("date") >= min(calendar, default=date.max))
    ).join(
        F.broadcast(local_frame(purchases.sparkSession, calendar.items(), "date date, period int")),
        "date",
    )
    logarithm = F.rint(F.log(F.col("amount").cast("double")) * 1e6).cast("long")  # sums exactly
    customer = F.xxhash64("customer_id")
    spellings = rows.groupBy(
        "merchant_id", "period", "merchant_name", "mcc", "sensitive", "private"
    ).agg(
        F.count_if(is_sale).alias("purchases"),
        F.sum(F.when(is_sale, logarithm)).alias("logarithms"),
        F.min("date").alias("first_purchase"),
        F.max("date").alias("last_purchase"),
        *(F.min(F.xxhash64(customer, F.lit(n))).alias(name) for n, name in enumerate(hashes)),
    )

    def commonest(column: str) -> F.Column:
        return F.max(F.when(F.col(column).isNotNull(), F.struct("purchases", column)))[column]

    is_coded = F.col("mcc").isNotNull() | F.col("sensitive")
    trade = spellings.groupBy("merchant_id", "period", "private").agg(
        F.max(F.when(is_coded, F.struct("purchases", "sensitive"))).alias("usual"),
        commonest("merchant_name").alias("name"),
        F.max("purchases").alias("under_one_name"),
        F.min("merchant_name").alias("first_name"),
        F.max("merchant_name").alias("last_name"),
        commonest("mcc").try_cast("int").alias("mcc"),
        *(F.sum(name).alias(name) for name in ("purchases", "logarithms")),
        *(F.min(name).alias(name) for name in ("first_purchase", *hashes)),
        F.max("last_purchase").alias("last_purchase"),
    )
    usual = {"under_one_code": F.col("usual.purchases"), "sensitive": F.col("usual.sensitive")}
    return trade.withColumns(usual).drop("usual")
