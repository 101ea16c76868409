"""The monthly snapshot: merchant_edges and merchant_features."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.frames import local_frame, no_rows, to_pandas
from spendgraph.merchants import activity, context, network
from spendgraph.merchants.activity import KEY
from spendgraph.merchants.graph import merchant_graph, named_edges
from spendgraph.merchants.identity import located
from spendgraph.settings import MerchantSettings

_VERTICES = (
    "id int, as_of date, merchant_id string, kind int, area int,"
    " purchase_slope double, purchase_growth double"
)


def snapshots(
    purchases: DataFrame,
    merchants: DataFrame,
    customers: DataFrame,
    districts: DataFrame,
    places: DataFrame,
    postal_codes: DataFrame,
    *,
    settings: MerchantSettings,
    seed: int,
) -> tuple[DataFrame, DataFrame]:
    """Features and edges of the eligible merchants, from two periods of purchases.

    The driver holds the merchants, the places and the graph's weights.
    """
    spark = purchases.sparkSession
    baskets = activity.baskets(purchases).cache()
    known = located(merchants, postal_codes).join(
        districts.toDF("district", "district_population", "district_income"), "district", how="left"
    )
    eligible = activity.eligible_merchants(purchases, baskets, known, settings)
    shops = to_pandas(eligible, dates_as_objects=True).sort_values(KEY, ignore_index=True)
    if shops.empty:
        return no_rows(spark, tables.MERCHANT_FEATURES), no_rows(spark, tables.MERCHANT_EDGES)

    shops["id"] = shops.index
    shops["kind"], shops["area"] = (
        pd.factorize(shops[c], sort=True)[0] for c in (settings.diversity_by, "district")
    )
    vertices = F.broadcast(local_frame(spark, shops, _VERTICES))
    regulars = baskets.where(F.col("purchases") > 0).join(
        vertices.select("id", *KEY), KEY, how="inner"
    )
    graph = merchant_graph(vertices, len(shops), regulars, settings)

    weights = network.adjacency(graph.edges, len(shops))
    shops = shops.join(
        [
            to_pandas(network.neighbourhoods(graph)).set_index("id"),
            network.centralities(spark, weights, network.snapshot_slices(shops), settings, seed),
            context.surroundings(shops, to_pandas(places), settings.places_radius_km),
            to_pandas(context.clienteles(regulars, customers)).set_index("id"),
        ]
    )
    shops["component"] = shops["merchant_id"].to_numpy()[shops["component"].astype(int)]
    alone = shops["degree"].isna()
    shops.loc[alone, ["degree", "strength"]] = 0
    shops.loc[alone & (shops["kind"] >= 0), "category_diversity"] = 0
    shops.loc[alone & (shops["area"] >= 0), "geographic_diversity"] = 0
    return local_frame(spark, shops, tables.MERCHANT_FEATURES.ddl()), named_edges(graph)
