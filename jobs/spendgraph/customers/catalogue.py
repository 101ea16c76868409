"""The outlets that marketing may know of."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.frames import to_pandas
from spendgraph.merchants.trade import described, located


def catalogue(
    tallies: DataFrame, merchants: DataFrame, postal_codes: DataFrame, identities: DataFrame
) -> pd.DataFrame:
    """The outlets of these tallied marketable sales, and those of the source with none yet."""
    known = located(merchants.drop("brand"), postal_codes)
    trading = described(tallies, known, ["merchant_id"])
    columns = list(tables.MERCHANT_CATALOGUE.columns)
    waiting = known.withColumns({"purchases": F.lit(0)})
    brands = identities.select("merchant_id", "marketable", *tables.BRAND)
    outlets = trading.unionByName(waiting, allowMissingColumns=True)
    is_learnt = F.col("marketable") | (F.col("purchases") > 0)
    learnt = {name: F.when(is_learnt, F.col(name)) for name in tables.BRAND}
    rows = to_pandas(
        outlets.join(brands, "merchant_id", how="left").withColumns(learnt).select(columns)
    )
    rows = rows.fillna(dict.fromkeys(tables.BRAND, rows["merchant_id"]))
    rows = rows.sort_values(["merchant_id", "purchases"]).drop_duplicates(
        "merchant_id", keep="last"
    )
    rows["online"] = rows["online"].eq(True)
    rows.loc[rows["online"], ["latitude", "longitude"]] = float("nan")
    return rows.reset_index(drop=True)
