"""Frequency and spending tiers (Torrens and Tabakovic, section 3.2)."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph.core.frames import Blocks
from spendgraph.kernels.tiers import tier_floors

_FLOORS = "category string, frequency_floors array<double>, spending_floors array<double>"


def with_tiers(buyers: DataFrame, *, logarithms: bool) -> DataFrame:
    """Adds frequency and spending: 3-means among each category's buyers, ordered by centre."""
    measures = {
        "frequency": F.col("purchases").cast("double"),
        "spending": F.round(F.col("spend") / F.col("purchases"), 6),
    }

    def cluster(values: pa.Table) -> Iterator[pa.Table]:
        for category, group in values.to_pandas(strings_to_categorical=True).groupby(
            "category", observed=True
        ):
            floors = {
                f"{m}_floors": [tier_floors(group[m], logarithms=logarithms)]
                for m in ("frequency", "spending")
            }
            yield pa.table({"category": [category], **floors})

    def tier(name: str) -> Column:
        medium, high = (measures[name] >= F.col(f"{name}_floors")[n] for n in (0, 1))
        return F.when(high, "high").when(medium, "medium").otherwise("low")

    values = buyers.withColumns(measures).select("category", *measures)
    floors = Blocks.by("category", values=values).map(cluster, _FLOORS).cache()
    return buyers.join(F.broadcast(floors), "category", how="inner").withColumns(
        {name: tier(name) for name in measures}
    )
