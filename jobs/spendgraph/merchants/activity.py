"""Each eligible merchant's trade in the period, and how it is moving."""

from functools import reduce
from operator import add

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spendgraph import mcc
from spendgraph.merchants.identity import identities
from spendgraph.settings import MerchantSettings

PERIOD_MONTHS = 6
KEY = ["as_of", "merchant_id"]


def months_ago() -> Column:
    return (F.year("as_of") - F.year("date")) * 12 + F.month("as_of") - F.month("date")


def in_period() -> Column:
    return months_ago() < PERIOD_MONTHS


def baskets(purchases: DataFrame) -> DataFrame:
    """One row per snapshot, merchant and customer, over this period and the one before."""
    now = in_period()
    return (
        purchases.where(F.col("amount") > 0)
        .groupBy(*KEY, "customer_id")
        .agg(
            F.count_if(now).alias("purchases"),
            F.count_if(~now).alias("purchases_before"),
            F.sum(F.when(now, F.col("amount"))).alias("sales"),
        )
    )


def eligible_merchants(
    purchases: DataFrame, baskets: DataFrame, merchants: DataFrame, settings: MerchantSettings
) -> DataFrame:
    """One row per snapshot and eligible merchant. Only the period itself decides who is."""
    sales = purchases.where(in_period() & (F.col("amount") > 0))
    is_discretionary = ~F.coalesce(
        F.col("mcc").isin(mcc.expand(settings.excluded_mccs)), F.lit(False)
    )
    eligible = (
        identities(sales, merchants, KEY)
        .where(F.col("purchases") >= settings.min_purchases_per_month * PERIOD_MONTHS)
        .where(is_discretionary)
        .join(_trade(purchases), KEY, how="inner")
        .where(F.col("revenue") > 0)
    )
    if settings.min_mcc_share:
        eligible = _keep(eligible, _count("mcc") > settings.min_mcc_share * _count())
    if settings.min_district_merchants > 1:
        eligible = _keep(eligible, _count("district") >= settings.min_district_merchants)
    return _movement(
        _with_peers(eligible.join(_custom(baskets), KEY, how="inner"), settings.min_peers)
    )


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


def _trade(purchases: DataFrame) -> DataFrame:
    """Totals of the period, with `sales_N` and `purchases_N` for the month N months ago."""
    amount, month = F.col("amount"), F.col("month_ago")
    monthly = purchases.groupBy(
        *KEY, F.least(months_ago(), F.lit(PERIOD_MONTHS)).alias("month_ago")
    ).agg(
        F.sum(amount).alias("net"),
        F.sum(F.when(amount > 0, amount)).alias("sales"),
        F.count_if(amount > 0).alias("count"),
        F.max(amount).alias("largest"),
    )

    def of_month(column: str, ago: int) -> Column:
        return F.coalesce(F.sum(F.when(month == ago, F.col(column))).cast("double"), F.lit(0.0))

    # The last of these "months" is the whole period before.
    return monthly.groupBy(*KEY).agg(
        F.sum(F.when(month < PERIOD_MONTHS, F.col("net"))).alias("revenue"),
        F.max(F.when(month < PERIOD_MONTHS, F.col("largest"))).cast("double").alias("largest"),
        *(of_month("sales", ago).alias(f"sales_{ago}") for ago in range(PERIOD_MONTHS + 1)),
        *(of_month("count", ago).alias(f"purchases_{ago}") for ago in range(PERIOD_MONTHS + 1)),
    )


def _custom(baskets: DataFrame) -> DataFrame:
    now, before = F.col("purchases") > 0, F.col("purchases_before") > 0
    sales = F.col("sales").cast("decimal(18,2)")
    return baskets.groupBy(*KEY).agg(
        F.count_if(now).alias("customers"),
        F.count_if(before).alias("customers_before"),
        F.count_if(now & before).alias("returning"),
        F.count_if(F.col("purchases") == 1).alias("one_offs"),
        F.sum(sales * sales).cast("double").alias("squared_sales"),
    )


def _movement(merchants: DataFrame) -> DataFrame:
    """tables.MOVEMENT_FEATURES, but for those of the neighbours."""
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
                "concentration": F.col("squared_sales") / total_sales**2,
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
