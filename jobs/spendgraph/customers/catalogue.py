"""The merchants that marketing may know of."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.frames import to_pandas
from spendgraph.merchants.identity import identities, located, tally


def catalogue(
    sales: DataFrame, merchants: DataFrame, postal_codes: DataFrame, sensitive: DataFrame
) -> pd.DataFrame:
    """The merchants of these marketable sales, and those of the source that have none yet."""
    known = located(merchants.join(sensitive, "merchant_id", how="anti"), postal_codes)
    trading = identities(tally(sales, ["merchant_id"]), known, ["merchant_id"])
    columns = list(tables.MERCHANT_CATALOGUE.columns)
    waiting = known.withColumns({"purchases": F.lit(0)})
    rows = to_pandas(trading.unionByName(waiting, allowMissingColumns=True).select(columns))
    rows = rows.sort_values(["merchant_id", "purchases"]).drop_duplicates(
        "merchant_id", keep="last"
    )
    rows["online"] = rows["online"].eq(True)
    rows.loc[rows["online"], ["latitude", "longitude"]] = float("nan")
    return rows.reset_index(drop=True)
