"""One row for each id: the latest delivery wins."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F


def latest(rows: DataFrame, key: list[str]) -> DataFrame:
    """Adds `latest`. Between two rows of one file the later wins, unless only it gives consent."""
    consent = [F.asc_nulls_last("marketing_consent")] * ("marketing_consent" in rows.columns)
    # A table source has no row numbers, so its ties go by the rows' own values.
    values = F.xxhash64(*(name for name, kind in rows.dtypes if not kind.startswith("map")))
    order = [F.desc("delivered_at"), F.desc("file"), *consent, F.desc("row"), values]
    return rows.withColumn(
        "latest", F.row_number().over(Window.partitionBy(key).orderBy(order)) == 1
    )


def repeated_ids(rows: DataFrame) -> DataFrame:
    """Every row whose transaction_id is on another row too."""
    identified = rows.where(F.col("transaction_id").isNotNull())
    # Counting hashes is much cheaper than counting texts, and a collision only adds a suspect.
    hashed = F.xxhash64("transaction_id").alias("hashed")
    suspects = identified.groupBy(hashed).count().where("count > 1").select("hashed")
    return (
        identified.withColumn("hashed", hashed).join(suspects, "hashed", how="semi").drop("hashed")
    )
