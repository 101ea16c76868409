"""What and where each merchant is."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

TRADE = ("mcc", "category")


def located(rows: DataFrame, postal_codes: DataFrame) -> DataFrame:
    """Fill missing coordinates from the postal code."""
    codes = postal_codes.toDF("postal_code", "code_latitude", "code_longitude")
    placed = F.col("latitude").isNotNull() & F.col("longitude").isNotNull()
    return (
        rows.join(codes, "postal_code", how="left")
        .withColumns(
            {
                axis: F.when(placed, F.col(axis)).otherwise(F.col(f"code_{axis}"))
                for axis in ("latitude", "longitude")
            }
        )
        .drop("code_latitude", "code_longitude")
    )


def tally(purchases: DataFrame, keys: list[str], *more: Column) -> DataFrame:
    """Sales by these keys, mcc and category: their number, and first and last dates."""
    sold_on = F.when(F.col("amount") > 0, F.col("date"))
    return purchases.groupBy(*keys, *TRADE).agg(
        F.count(sold_on).alias("rows"),
        F.min(sold_on).alias("first"),
        F.max(sold_on).alias("last"),
        *more,
    )


def described(
    tallies: DataFrame, merchants: DataFrame, keys: list[str], *more: Column, how: str = "left"
) -> DataFrame:
    """One row per key: its purchases, first and last dates, and the merchants source's columns.

    Its mcc and category are the source's, else the commonest among its sales, ties by name.
    `more` are other aggregates of its tallies. If `how` is "full", merchants with no sales stay.
    """
    # Spread by key once, so that the two windows and the last aggregate need no further shuffle.
    kinds = tallies.where(F.col("rows") > 0).repartition(*keys)

    def commonest(column: str) -> Column:
        ranked = F.struct((-F.col(f"{column}_rows")).alias("rank"), column)
        return F.min(F.when(F.col(column).isNotNull(), ranked))[column].alias(f"usual_{column}")

    totals = {f"{c}_rows": F.sum("rows").over(Window.partitionBy(*keys, c)) for c in TRADE}
    seen = (
        kinds.withColumns(totals)
        .groupBy(*keys)
        .agg(
            F.sum("rows").alias("purchases"),
            F.min("first").alias("first_purchase"),
            F.max("last").alias("last_purchase"),
            *map(commonest, TRADE),
            *more,
        )
    )
    return (
        seen.join(merchants, keys, how=how)
        .withColumns({column: F.coalesce(column, f"usual_{column}") for column in TRADE})
        .drop(*(f"usual_{column}" for column in TRADE))
    )
