"""Each eligible merchant's trade in the period, and how it is moving."""

from functools import reduce
from operator import add

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spendgraph.core import mcc
from spendgraph.core.frames import cents, revenue
from spendgraph.merchants.trade import described, tally
from spendgraph.merchants.visits import customer_hash
from spendgraph.settings import MerchantSettings

PERIOD_MONTHS = 6
KEY = ["as_of", "merchant_id"]
MAX_TRAINING_OUTLETS = 25_000
"""The outlook and the watchlist learn from a sample of so many, where there are more."""


def months_ago() -> Column:
    return (F.year("as_of") - F.year("date")) * 12 + F.month("as_of") - F.month("date")


def eligible_merchants(
    purchases: DataFrame, merchants: DataFrame, settings: MerchantSettings
) -> DataFrame:
    """One row per snapshot and eligible merchant. Only the period itself decides who is."""
    # The last of these "months" is the whole period before.
    aged = purchases.withColumn("month_ago", F.least(months_ago(), F.lit(PERIOD_MONTHS)))
    monthly = tally(
        aged,
        [*KEY, "month_ago"],
        revenue().alias("net"),
        F.sum(F.greatest(cents(), F.lit(0))).alias("sales"),
        F.max(cents()).alias("largest"),
    ).cache()
    is_discretionary = ~F.coalesce(
        F.col("mcc").isin(mcc.expand(settings.excluded_mccs)), F.lit(False)
    )
    eligible = (
        described(monthly.where(F.col("month_ago") < PERIOD_MONTHS), merchants, KEY)
        .where(F.col("purchases") >= settings.min_purchases_per_month * PERIOD_MONTHS)
        .where(is_discretionary)
        .join(_trade(monthly), KEY, how="inner")
        .where(F.col("revenue") > 0)
    )
    if settings.min_mcc_share:
        eligible = _keep(eligible, _count("mcc") > settings.min_mcc_share * _count())
    if settings.min_district_merchants > 1:
        eligible = _keep(eligible, _count("district") >= settings.min_district_merchants)
    return _with_peers(eligible, settings.min_peers)


def sales_by_vertex(purchases: DataFrame, vertices: DataFrame) -> DataFrame:
    """The `sales` of visits.py."""
    now = F.when(months_ago() < PERIOD_MONTHS, cents()).otherwise(0)
    sales = purchases.where(F.col("amount") > 0).join(vertices.select("id", *KEY), KEY, how="inner")
    return sales.select(customer_hash(), "id", now.alias("cents"))


def _count(*columns: str, where: Column | None = None) -> Column:
    group = Window.partitionBy("as_of", *columns)
    return (F.count("*") if where is None else F.count_if(where)).over(group)


def _keep(rows: DataFrame, condition: Column) -> DataFrame:
    return rows.withColumn("kept", condition).where("kept").drop("kept")


def _with_peers(merchants: DataFrame, min_peers: int) -> DataFrame:
    """Its MCC if that is large enough, else the rest of its category, else all that remain."""
    by_mcc = F.when(_count("mcc") >= min_peers, F.concat(F.lit("mcc "), "mcc"))
    rest = _count("category", where=F.col("peers").isNull())
    by_category = F.when(rest >= min_peers, F.concat(F.lit("category "), "category"))
    return (
        merchants.repartition("as_of")
        .withColumn("peers", by_mcc)
        .withColumn("peers", F.coalesce("peers", by_category, F.lit("others")))
    )


def _trade(monthly: DataFrame) -> DataFrame:
    """Totals of the period, with `sales_N` and `purchases_N` for the month N months ago."""
    month, ages = F.col("month_ago"), range(PERIOD_MONTHS + 1)

    def of_month(column: str, ago: int) -> Column:
        return F.zeroifnull(F.sum(F.when(month == ago, F.col(column)))).cast("double")

    return monthly.groupBy(*KEY).agg(
        F.sum(F.when(month < PERIOD_MONTHS, F.col("net"))).cast("decimal(18,3)").alias("revenue"),
        (F.max(F.when(month < PERIOD_MONTHS, F.col("largest"))) / 100).alias("largest"),
        *((of_month("sales", ago) / 100).alias(f"sales_{ago}") for ago in ages),
        *(of_month("rows", ago).alias(f"purchases_{ago}") for ago in ages),
    )


def movement(merchants: DataFrame) -> DataFrame:
    """tables.MOVEMENT_FEATURES, but for the neighbours', from trade and customer counts."""
    sales, counts = (
        [F.col(f"{name}_{ago}") for ago in range(PERIOD_MONTHS)] for name in ("sales", "purchases")
    )
    total_sales, idle_days = reduce(add, sales), F.datediff("as_of", "last_purchase")

    def slope(months: list[Column]) -> Column:
        times = [(PERIOD_MONTHS - 1) / 2 - ago for ago in range(PERIOD_MONTHS)]
        moment = reduce(add, (month * time for month, time in zip(months, times, strict=True)))
        return moment / sum(time**2 for time in times) / reduce(add, months)

    # With no history before the period, growth is unknown rather than infinite.
    has_before = F.max("customers_before").over(Window.partitionBy("as_of")) > 0
    totals = {
        "revenue_growth": (total_sales, F.col(f"sales_{PERIOD_MONTHS}")),
        "purchase_growth": (F.col("purchases"), F.col(f"purchases_{PERIOD_MONTHS}")),
        "customer_growth": (F.col("customers"), F.col("customers_before")),
    }
    growths = {
        n: F.when(has_before, F.log1p(now) - F.log1p(then)) for n, (now, then) in totals.items()
    }
    peers = Window.partitionBy("as_of", "peers")
    revenue_gap, purchase_gap, customer_gap = (F.col(f"{name}_gap") for name in growths)
    gaps = {
        "growth_gap": revenue_gap + purchase_gap + customer_gap,
        "ticket_growth_gap": revenue_gap - purchase_gap,
        "visit_growth_gap": purchase_gap - customer_gap,
    }
    return (
        merchants.withColumns(
            {
                "last_month_share": counts[0] / F.col("purchases"),
                "purchase_slope": slope(counts),
                "revenue_slope": slope(sales),
                "peak_month_share": F.greatest(*sales) / total_sales,
                "active_months": reduce(add, ((count > 0).cast("double") for count in counts)),
                "idle_days": idle_days,
                "missed_purchases": idle_days * F.col("purchases") / (PERIOD_MONTHS * 30),
                "purchases_per_customer": F.col("purchases") / F.col("customers"),
                "top_purchase_share": F.col("largest") / total_sales,
                "concentration": F.round(F.col("squared_sales") / total_sales**2, 12),
                "one_off_share": F.col("one_offs") / F.col("customers"),
                "new_customer_share": F.when(
                    has_before, 1 - F.col("returning") / F.col("customers")
                ),
                "retention": F.try_divide("returning", "customers_before"),
                "season": F.month("as_of"),
                **growths,
            }
        )
        .withColumns({f"{name}_gap": F.col(name) - F.median(name).over(peers) for name in growths})
        .withColumns(gaps)
    )
