"""From merchant ids as they were typed to outlets, and to the advertisers that campaigns name."""

from collections.abc import Iterable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.core.frames import is_in, local_frame, to_pandas
from spendgraph.merchants.advertisers import COLUMNS, Advertisers


def at_outlets(rows: DataFrame, identities: DataFrame, *by: str) -> DataFrame:
    """The rows, with the outlet as their merchant_id. For many dates at once, go `by` as_of.

    >>> sales = spark.createDataFrame([("CAFE 2",), ("NEW",)], ["merchant_id"])
    >>> identities = spark.createDataFrame([("CAFE 2", "CAFE")], ["merchant_id", "outlet_id"])
    >>> sorted(row.merchant_id for row in at_outlets(sales, identities).collect())
    ['CAFE', 'NEW']
    """
    keys = [*by, "merchant_id"]
    moved = identities.where(F.col("outlet_id") != F.col("merchant_id")).select(*keys, "outlet_id")
    return (
        rows.join(F.broadcast(moved), keys, how="left")
        .withColumn("merchant_id", F.coalesce("outlet_id", "merchant_id"))
        .select(rows.columns)
    )


def one_per_outlet(rows: DataFrame, identities: DataFrame, *by: str) -> DataFrame:
    """Of the rows about an outlet's ids, that of the id which names it; else the first by id."""
    others = [name for name in rows.columns if name not in (*by, "merchant_id")]
    placed = at_outlets(rows.withColumn("typed", F.col("merchant_id")), identities, *by)
    order = F.struct(F.col("typed") != F.col("merchant_id"), "typed")
    chosen = placed.groupBy(*by, "merchant_id").agg(F.min_by(F.struct(*others), order).alias("row"))
    return chosen.select(*by, "merchant_id", "row.*")


def advertisers(ids: Iterable[str], identities: DataFrame) -> Advertisers:
    """Only the brands that these ids touch are brought to the driver."""
    names = sorted(set(ids))
    is_named = is_in("merchant_id", names) | is_in("brand_id", names)
    formerly = identities.withColumn("former", F.explode_outer("former_brand_ids"))
    touched = formerly.where(is_named | is_in("former", names)).select("brand_id")
    rows = identities.join(F.broadcast(touched), "brand_id", how="semi")
    return Advertisers(names, to_pandas(rows.select(*COLUMNS), dates_as_objects=True))


def near_advertisers(purchases: DataFrame, named: Advertisers) -> DataFrame:
    """The few purchases that say what was bought from them, and whether that is sensitive."""
    kin = local_frame(purchases.sparkSession, zip(named.kin()), "merchant_id string")
    theirs = purchases.join(F.broadcast(kin), "merchant_id", how="semi")
    return theirs.select("customer_id", "merchant_id", "date", "amount", "mcc", "category").cache()


def at_advertisers(purchases: DataFrame, named: Advertisers) -> DataFrame:
    """A purchase once for each advertiser that it was made at, with that as its merchant_id."""
    spark, columns = purchases.sparkSession, "advertiser string, merchant_id string"
    pairs = F.broadcast(local_frame(spark, named.pairs(), columns))
    rows = purchases.join(pairs, "merchant_id", how="inner").drop("merchant_id")
    return rows.withColumnRenamed("advertiser", "merchant_id")
