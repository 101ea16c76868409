"""The weekly job: choose a model on the driver, and score everyone on the executors."""

from collections.abc import Iterator
from datetime import date

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.customers.catalogue import catalogue
from spendgraph.customers.consent import consenting, marketable_outlets, sampled
from spendgraph.frames import Blocks, local_frame, to_pandas, together
from spendgraph.merchants.trade import located
from spendgraph.metrics import METRICS
from spendgraph.recommend.outlets import Outlets, as_brands
from spendgraph.recommend.selection import choose
from spendgraph.recommend.settings import RecommendSettings
from spendgraph.settings import MarketingSettings

_TRAITS = ("customer_id", "gender", "age", "home_district", "latitude", "longitude")


def marketing_view(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    postal_codes: DataFrame,
    marketing: MarketingSettings,
) -> tuple[DataFrame, pd.DataFrame, DataFrame]:
    """The sales, outlets and customers that a recommender may see. A sale's merchant is a brand."""
    sales, outlets = marketable_outlets(purchases, customers, merchants, identities, marketing)
    shops = catalogue(sales, outlets, postal_codes, identities)
    brands = local_frame(sales.sparkSession, shops, "merchant_id string, brand_id string")
    sales = sales.withColumnRenamed("merchant_id", "outlet_id").join(
        F.broadcast(brands.toDF("outlet_id", "merchant_id")), "outlet_id", how="inner"
    )
    people = located(consenting(customers, customers, marketing), postal_codes).select(*_TRAITS)
    return sales.select("customer_id", "merchant_id", "outlet_id", "date"), shops, people


def training_sample(
    sales: DataFrame, shops: pd.DataFrame, people: DataFrame, as_of: date, limit: int, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The same three in one process, by brand, for at most `limit` customers."""
    sales, shops = sales.drop("outlet_id"), as_brands(shops)
    chosen = to_pandas(sampled(sales, as_of, limit, seed), strings_to_categorical=True)
    ids = local_frame(sales.sparkSession, zip(chosen["customer_id"].unique()), "customer_id string")
    return chosen, shops, to_pandas(people.join(F.broadcast(ids), "customer_id", how="semi"))


def recommendations(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    postal_codes: DataFrame,
    *,
    as_of: date,
    marketing: MarketingSettings,
    settings: RecommendSettings,
    seed: int,
) -> tuple[DataFrame, DataFrame]:
    """recommendations, and the metrics of the time split that chose their model."""
    spark = purchases.sparkSession
    sales, shops, people = marketing_view(
        purchases, customers, merchants, identities, postal_codes, marketing
    )
    sample = training_sample(sales, shops, people, as_of, settings.max_training_customers, seed)
    blocks = Blocks.by("customer_id", sales=sales, people=people)
    (recommender, metrics), _ = together(
        lambda: choose(*sample, as_of, settings, seed), blocks.load
    )
    shared = spark.sparkContext.broadcast(
        (recommender, Outlets.of(shops, as_of, settings.trading_days))
    )

    def recommend(sales: pa.Table, people: pa.Table) -> Iterator[pa.Table]:
        bought = sales.to_pandas(date_as_object=False, strings_to_categorical=True)
        (model, outlets), traits = shared.value, people.to_pandas()
        if len(lists := model.recommend(bought, traits)):
            yield pa.Table.from_pandas(outlets.place(lists, bought, traits))

    columns = tables.RECOMMENDATIONS.ddl(tables.RECOMMENDATIONS.columns)
    return blocks.map(recommend, columns).cache(), local_frame(spark, metrics, METRICS)
