"""The monthly snapshot: merchant_edges and merchant_features."""

from graphframes import GraphFrame
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.frames import local_frame, no_rows, to_pandas
from spendgraph.merchants import activity, context, network
from spendgraph.merchants.activity import KEY
from spendgraph.merchants.graph import merchant_graph, named_edges
from spendgraph.merchants.identity import located
from spendgraph.settings import MerchantSettings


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
    eligible = activity.eligible_merchants(
        purchases, baskets, located(merchants, postal_codes), settings
    )
    shops = to_pandas(eligible, dates_as_objects=True).sort_values(KEY, ignore_index=True)
    if shops.empty:
        return no_rows(spark, tables.MERCHANT_FEATURES), no_rows(spark, tables.MERCHANT_EDGES)

    shops["id"] = shops.index
    sent = "purchase_slope double, purchase_growth double, district string, mcc string, category string"
    vertices = local_frame(spark, shops, f"id int, as_of date, merchant_id string, {sent}")
    current = baskets.where(F.col("purchases") > 0)
    graph = merchant_graph(vertices, len(shops), current, settings)

    weights = network.adjacency(graph.edges, len(shops))
    months = network.snapshot_slices(shops)
    shops = shops.join(network.centralities(spark, weights, months, settings, seed))
    shops["component"] = shops["merchant_id"].to_numpy()[shops["component"]]
    shops = shops.join(context.surroundings(shops, to_pandas(places), settings.places_radius_km))

    types = tables.MERCHANT_FEATURES.ddl(shops.columns)
    features = _with_neighbours(local_frame(spark, shops, f"id int, {types}"), graph, settings)
    regulars = current.join(F.broadcast(vertices.select(KEY)), KEY, how="semi")
    areas = districts.toDF("district", "district_population", "district_income")
    return (
        features.join(context.clienteles(regulars, customers), KEY, how="left").join(
            areas, "district", how="left"
        ),
        named_edges(graph),
    )


def _with_neighbours(shops: DataFrame, graph: GraphFrame, settings: MerchantSettings) -> DataFrame:
    shops = shops.join(network.neighbourhoods(graph), "id", how="left").fillna(
        0, ["degree", "strength"]
    )
    attributes = {"geographic_diversity": "district", "category_diversity": settings.diversity_by}
    for name, attribute in attributes.items():
        alone = F.when((F.col("degree") == 0) & F.col(attribute).isNotNull(), 0.0)
        shops = shops.join(network.diversity(graph, attribute, name), "id", how="left")
        shops = shops.withColumn(name, F.coalesce(name, alone))
    return shops
