"""merchant_quarters: each outlet's trade in three months, from which its history is read."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.core.frames import revenue
from spendgraph.merchants.activity import KEY, months_ago
from spendgraph.merchants.outlets import at_outlets
from spendgraph.merchants.visits import customer_hash


def quarters(purchases: DataFrame, identities: DataFrame) -> DataFrame:
    amount, is_sale = F.col("amount"), F.col("amount") > 0
    by_customer = (
        at_outlets(purchases, identities, "as_of")
        .groupBy(*KEY, customer_hash())
        .agg(
            revenue().alias("net"),
            F.count_if(is_sale).alias("sales"),
            # Whole numbers add up exactly, in any order.
            F.sum(F.when(is_sale, F.rint(amount.cast("double") ** 2))).alias("squares"),
            revenue(F.when(months_ago() == 0, amount)).alias("lately"),
            F.bit_or(F.when(is_sale, (2 ** months_ago()).cast("int"))).alias("months"),
            F.max(F.when(is_sale, F.col("date"))).alias("last"),
        )
    )
    totals = by_customer.groupBy(KEY).agg(
        F.sum("net").alias("revenue"),
        F.sum("sales").alias("purchases"),
        F.count_if(F.col("sales") > 0).alias("customers"),
        F.max("net").alias("top_customer_revenue"),
        F.zeroifnull(F.sum("squares")).alias("squares"),
        F.zeroifnull(F.sum("lately")).alias("last_month_revenue"),
        F.zeroifnull(F.bit_count(F.bit_or("months"))).alias("active_months"),
        F.max("last").alias("last_purchase"),
    )
    return totals.cache()
