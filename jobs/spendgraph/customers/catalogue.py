"""The outlets that marketing may know of."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.merchants.trade import described, located


def catalogue(
    tallies: DataFrame,
    merchants: DataFrame,
    postal_codes: DataFrame,
    identities: DataFrame,
    *more: Column,
) -> DataFrame:
    """The outlets of these tallied marketable sales, and those of the source with none yet.

    `more` are other aggregates of an outlet's tallies.
    """
    known = located(merchants.drop("brand"), postal_codes)
    outlets = described(tallies, known, ["merchant_id"], *more, how="full")
    brands = identities.select("merchant_id", "marketable", *tables.BRAND)
    has_traded, is_online = F.col("purchases").isNotNull(), F.col("online").eqNullSafe(True)
    is_learnt = F.col("marketable") | has_traded
    return outlets.join(brands, "merchant_id", how="left").withColumns(
        {
            "purchases": F.zeroifnull("purchases"),
            "online": is_online,
            **{axis: F.when(~is_online, F.col(axis)) for axis in ("latitude", "longitude")},
            **{n: F.coalesce(F.when(is_learnt, F.col(n)), "merchant_id") for n in tables.BRAND},
        }
    )
