"""The monthly snapshot: merchant_edges and merchant_features."""

import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.frames import in_threads, local_frame, no_rows, to_pandas
from spendgraph.merchants import activity, context, network
from spendgraph.merchants.activity import KEY
from spendgraph.merchants.graph import merchant_graph, named_edges
from spendgraph.merchants.outlets import at_outlets, one_per_outlet
from spendgraph.merchants.trade import located
from spendgraph.merchants.visits import customer_counts
from spendgraph.settings import MerchantSettings

_VERTEX = ("id", *KEY, "kind", "area", "purchase_slope", "purchase_growth")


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

    The driver holds a few numbers for each outlet and place, and the edges that may lie on a
    shortest path.
    """
    spark = purchases.sparkSession
    purchases = at_outlets(purchases, identities, "as_of")
    dated = merchants.crossJoin(F.broadcast(identities.select("as_of").distinct()))
    known = located(one_per_outlet(dated, identities, "as_of"), postal_codes).join(
        districts.toDF("district", "district_population", "district_income"), "district", how="left"
    )
    numbers = {
        "id": F.row_number().over(Window.orderBy(*KEY)) - 1,
        "kind": _code(settings.diversity_by),
        "area": _code("district"),
    }
    eligible = activity.eligible_merchants(purchases, known, settings).withColumns(numbers)
    eligible = eligible.checkpoint()
    layout = to_pandas(eligible.select("id", "as_of", F.zeroifnull("area").alias("area")))
    if layout.empty:
        return no_rows(spark, tables.MERCHANT_FEATURES), no_rows(spark, tables.MERCHANT_EDGES)
    layout = layout.sort_values("id", ignore_index=True)
    layout["snapshot"] = pd.factorize(layout["as_of"])[0]

    sales = activity.sales_by_vertex(purchases, F.broadcast(eligible))
    blocks = Blocks.by("customer", sales=sales, people=context.people(customers)).cache()
    shops = activity.movement(
        eligible.join(customer_counts(blocks), "id", how="inner")
    ).checkpoint()
    graph, edges = merchant_graph(F.broadcast(shops.select(*_VERTEX)), layout, blocks, settings)

    def on_the_executors() -> DataFrame:
        rows = shops.join(network.neighbourhoods(graph), "id", how="left")
        rows = rows.join(context.clienteles(blocks), "id", how="left")
        near = context.surroundings(shops, places, settings.places_radius_km)
        return rows.join(near, "id", how="left").checkpoint()

    months = network.snapshot_slices(layout)
    centralities, rows = in_threads(
        lambda: network.centralities(graph.edges, edges, months, settings, seed), on_the_executors
    )
    names = shops.select(F.col("id").alias("first"), F.col("merchant_id").alias("component"))
    central = local_frame(
        spark, centralities.rename(columns={"component": "first"}).reset_index(names="id")
    )
    rows = rows.join(central.join(names, "first", how="inner"), "id", how="inner")
    return _with_lone_outlets(rows), named_edges(graph)


def _code(column: str) -> Column:
    """A number for each text, which is quicker to group hundreds of millions of edges by."""
    return F.when(F.col(column).isNotNull(), F.xxhash64(column))


def _with_lone_outlets(rows: DataFrame) -> DataFrame:
    """An outlet with no neighbours has zero diversity, unless its own kind or area is unknown."""
    is_alone = F.col("degree").isNull()
    diversities = {
        name: F.when(is_alone & F.col(own).isNotNull(), 0).otherwise(F.col(name))
        for name, own in (("category_diversity", "kind"), ("geographic_diversity", "area"))
    }
    return rows.withColumns(diversities).fillna(0, ["degree", "strength"])
