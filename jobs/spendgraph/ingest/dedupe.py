"""One row for each id: the latest delivery wins."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from spendgraph.frames import Blocks
from spendgraph.kernels.groups import repeated


def latest(rows: DataFrame, key: list[str]) -> DataFrame:
    """Adds `latest`. Between two rows of one file the later wins, unless only it gives consent."""
    consent = [F.asc_nulls_last("marketing_consent")] * ("marketing_consent" in rows.columns)
    # A table source has no row numbers, so its ties go by the rows' own values.
    values = F.xxhash64(*(name for name, kind in rows.dtypes if not kind.startswith("map")))
    order = [F.desc("delivered_at"), F.desc("file"), *consent, F.desc("row"), values]
    return rows.withColumn(
        "latest", F.row_number().over(Window.partitionBy(key).orderBy(order)) == 1
    )


def repeated_ids(new: DataFrame, held: DataFrame, listed: DataFrame, few: bool) -> DataFrame | None:
    """The new and held rows whose transaction_id is on another, or in `listed`, if there are any.

    No two held rows share one. So when the new are `few`, the held need only be looked up in them.
    """
    # Sorting hashes is much cheaper than counting texts, and a collision only adds a suspect.
    new, held, listed = (
        rows.where(F.col("transaction_id").isNotNull()).withColumn(
            "hashed", F.xxhash64("transaction_id")
        )
        for rows in (new, held, listed)
    )
    arriving, stored = new.select("hashed"), held.select("hashed")
    if few:
        stored = stored.join(F.broadcast(arriving.cache()), "hashed", how="semi")
    ids = arriving.union(stored).union(listed.select("hashed").distinct())
    suspects = Blocks.by("hashed", ids=ids).map(_suspects, "hashed long").cache()
    if not suspects.count():
        return None
    return new.unionByName(held).join(suspects, "hashed", how="semi").drop("hashed")


def _suspects(ids: pa.Table) -> Iterator[pa.Table]:
    yield pa.table({"hashed": repeated(ids["hashed"].to_numpy())})
