"""Performance labels (Bahrami et al., Eqs. 4-11)."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from spendgraph.merchants.activity import KEY

MEASURES = ("revenue", "purchases", "customers")


def performance_labels(before: DataFrame, after: DataFrame) -> DataFrame:
    """One row per merchant of `before`, by how it grew in `after`, the next period's purchases.

    A merchant that has vanished changes by -100%. The paper drops it, and so drops the failures.
    """
    is_sale = F.col("amount") > 0
    outcomes = after.groupBy(*KEY).agg(
        F.sum("amount").alias("next_revenue"),
        F.count_if(is_sale).alias("next_purchases"),
        F.count_distinct(F.when(is_sale, F.col("customer_id"))).alias("next_customers"),
    )
    changes = {
        f"{measure}_change": (F.zeroifnull(f"next_{measure}") - F.col(measure)).cast("double")
        / F.col(measure).cast("double")
        for measure in MEASURES
    }
    return labelled(before.join(outcomes, KEY, how="left").withColumns(changes))


def labelled(changes: DataFrame) -> DataFrame:
    """Well if all three changes are at least the peers' medians, poor if none is, else medium."""
    peers = Window.partitionBy("as_of", "peers")
    points = sum(
        (
            (F.col(f"{measure}_change") >= F.median(f"{measure}_change").over(peers)).cast("int")
            for measure in MEASURES
        ),
        F.lit(0),
    )
    return changes.withColumn(
        "label", F.when(points == 3, "well").when(points == 0, "poor").otherwise("medium")
    )
