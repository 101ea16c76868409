"""Performance labels (Bahrami et al., Eqs. 4-11)."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from spendgraph.core.blocks import Blocks
from spendgraph.core.frames import cents, revenue
from spendgraph.merchants.activity import KEY
from spendgraph.merchants.outlets import at_outlets
from spendgraph.merchants.visits import customer_counts, customer_hash

MEASURES = ("revenue", "purchases", "customers")


def performance_labels(
    before: DataFrame, after: DataFrame, identities: DataFrame, identities_before: DataFrame
) -> DataFrame:
    """One row per merchant of `before`, by how it grew in `after`, the next period's purchases.

    A merchant that has vanished changes by -100%. The paper drops it, and so drops the failures.
    Each outlet is judged on the ids that it had then, and on those that are new since.
    """
    after = at_outlets(after, identities.join(identities_before, KEY, how="anti"), "as_of")
    after = at_outlets(after, identities_before, "as_of")
    is_sale, number = F.col("amount") > 0, F.xxhash64(*KEY).alias("id")
    totals = after.groupBy(number).agg(
        revenue().alias("next_revenue"), F.count_if(is_sale).alias("next_purchases")
    )
    sales = after.where(is_sale).select(customer_hash(), number, cents())
    buyers = customer_counts(Blocks.by("customer", sales=sales))
    outcomes = totals.join(
        buyers.select("id", F.col("customers").alias("next_customers")), "id", how="left"
    )
    changes = {
        f"{measure}_change": (F.zeroifnull(f"next_{measure}") - F.col(measure)).cast("double")
        / F.col(measure).cast("double")
        for measure in MEASURES
    }
    grown = before.withColumn("id", number).join(outcomes, "id", how="left")
    return labelled(grown.withColumns(changes)).cache()


def labelled(changes: DataFrame) -> DataFrame:
    """Well if all three changes are at least the peers' medians, poor if none is, else medium.

    >>> rows = [(0, "cafes", n, n, n) for n in (-0.5, 0.5)]
    >>> names = ["as_of", "peers", *(f"{measure}_change" for measure in MEASURES)]
    >>> [row.label for row in labelled(spark.createDataFrame(rows, names)).sort(names).collect()]
    ['poor', 'well']
    """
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
