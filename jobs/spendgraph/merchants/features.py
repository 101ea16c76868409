"""The monthly snapshot: merchant_edges and merchant_features."""

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.frames import Blocks, local_frame, no_rows, to_pandas, together
from spendgraph.merchants import activity, context, network
from spendgraph.merchants.activity import KEY
from spendgraph.merchants.graph import merchant_graph, named_edges
from spendgraph.merchants.outlets import at_outlets, one_per_outlet
from spendgraph.merchants.trade import located
from spendgraph.merchants.visits import custom
from spendgraph.settings import MerchantSettings

_VERTICES = (
    "id int, as_of date, merchant_id string, kind int, area int,"
    " purchase_slope double, purchase_growth double"
)


def snapshots(
    purchases: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    customers: DataFrame,
    districts: DataFrame,
    places: DataFrame,
    postal_codes: DataFrame,
    *,
    settings: MerchantSettings,
    seed: int,
) -> tuple[DataFrame, DataFrame]:
    """Features and edges of the eligible outlets, from two periods of purchases.

    The driver holds the merchants, the places, and the edges that may lie on a shortest path.
    """
    spark = purchases.sparkSession
    purchases = at_outlets(purchases, identities, "as_of")
    dated = merchants.crossJoin(F.broadcast(identities.select("as_of").distinct()))
    known = located(one_per_outlet(dated, identities, "as_of"), postal_codes).join(
        districts.toDF("district", "district_population", "district_income"), "district", how="left"
    )
    found = activity.eligible_merchants(purchases, known, settings).toArrow()
    if not found:
        return no_rows(spark, tables.MERCHANT_FEATURES), no_rows(spark, tables.MERCHANT_EDGES)

    found = found.sort_by([(name, "ascending") for name in KEY])
    eligible = spark.createDataFrame(found.append_column("id", [np.arange(len(found), dtype="i4")]))
    sales = activity.sales_by_vertex(purchases, F.broadcast(eligible))
    blocks = Blocks.by("customer", sales=sales, people=context.people(customers)).cache()
    moving = activity.movement(eligible.join(custom(blocks), "id", how="inner"))
    shops = to_pandas(moving, dates_as_objects=True).sort_values("id", ignore_index=True)
    shops["snapshot"], shops["kind"], shops["area"] = (
        pd.factorize(shops[c], sort=True)[0] for c in ("as_of", settings.diversity_by, "district")
    )
    vertices = F.broadcast(local_frame(spark, shops, _VERTICES))
    graph, edges = merchant_graph(vertices, shops, blocks, settings)

    def on_the_executors() -> pd.DataFrame:
        frames = network.neighbourhoods(graph), context.clienteles(blocks)
        return pd.concat((to_pandas(frame).set_index("id") for frame in frames), axis="columns")

    months = network.snapshot_slices(shops)
    measures = together(
        lambda: network.centralities(graph.edges, edges, months, settings, seed), on_the_executors
    )
    surroundings = context.surroundings(shops, to_pandas(places), settings.places_radius_km)
    shops = shops.join([*measures, surroundings])
    shops["component"] = shops["merchant_id"].to_numpy()[shops["component"].astype(int)]
    alone = shops["degree"].isna()
    shops.loc[alone, ["degree", "strength"]] = 0
    shops.loc[alone & (shops["kind"] >= 0), "category_diversity"] = 0
    shops.loc[alone & (shops["area"] >= 0), "geographic_diversity"] = 0
    return local_frame(spark, shops, tables.MERCHANT_FEATURES.ddl()), named_edges(graph)
