"""The weekly jobs: choose a model on the driver, and score everyone on the executors."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.frames import Blocks, local_frame, no_rows, to_pandas, total
from spendgraph.core.metrics import as_served
from spendgraph.core.models import Served, Trained
from spendgraph.customers.catalogue import catalogue
from spendgraph.customers.consent import chosen, consenting, marketable, marketable_outlets, sampled
from spendgraph.kernels.drift import Reference
from spendgraph.merchants.trade import located, tally
from spendgraph.recommend.history import days_before, labels
from spendgraph.recommend.outlets import Outlets, as_brands
from spendgraph.recommend.recommender import Recommender
from spendgraph.recommend.selection import MAX_JUDGED_CUSTOMERS, PLACES, choose
from spendgraph.recommend.settings import RecommendSettings
from spendgraph.settings import MarketingSettings

log = logging.getLogger(__name__)

_WATCHED_CUSTOMERS = 5_000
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
    shops = catalogue(tally(sales, ["merchant_id"]), outlets, postal_codes, identities)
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
    bought = to_pandas(sampled(sales, as_of, limit, seed), strings_to_categorical=True)
    ids = local_frame(sales.sparkSession, zip(bought["customer_id"].unique()), "customer_id string")
    return bought, shops, to_pandas(people.join(F.broadcast(ids), "customer_id", how="semi"))


def train(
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
) -> tuple[Trained[Recommender], pd.DataFrame]:
    """The model, and the metrics of the time split that chose it."""
    seen = marketing_view(purchases, customers, merchants, identities, postal_codes, marketing)
    sales, shops, people = training_sample(*seen, as_of, settings.max_training_customers, seed)
    recommender, metrics = choose(sales, shops, people, as_of, settings, seed)
    ids = pd.Series(labels(sales["customer_id"], people["customer_id"]))
    ids = ids.sample(min(len(ids), _WATCHED_CUSTOMERS), random_state=seed)
    sales, people = (rows[rows["customer_id"].isin(ids)] for rows in (sales, people))
    reference = Reference.of(_watched(recommender.recommend(sales, people), sales, as_of))
    return Trained(recommender.name, recommender, reference), metrics


def _watched(lists: pd.DataFrame, bought: pd.DataFrame, as_of: date) -> pd.DataFrame:
    """For each customer with purchases and a list: its best score, and what that was made from."""
    best = lists.groupby("customer_id")["score"].max()
    own = bought.groupby("customer_id", observed=True)
    habits = own.agg(
        purchases=("date", "size"), brands=("merchant_id", "nunique"), last=("date", "max")
    )
    habits["idle_days"] = days_before(as_of, habits.pop("last"))
    return habits.set_axis(habits.index.astype(str)).join(best, how="inner")


def recommendations(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    postal_codes: DataFrame,
    served: Served[Recommender] | None,
    *,
    as_of: date,
    marketing: MarketingSettings,
    per_customer: int,
    trading_days: int,
) -> tuple[DataFrame, pd.DataFrame]:
    """recommendations and their drift."""
    spark = purchases.sparkSession
    if not served:
        log.info("Nothing is recommended, since no recommender serves.")
        return no_rows(spark, tables.RECOMMENDATIONS), pd.DataFrame()
    sales, shops, people = marketing_view(
        purchases, customers, merchants, identities, postal_codes, marketing
    )
    # An older model may name brands that have since closed, merged or become sensitive.
    places = per_customer if served.as_of == as_of else 2 * per_customer + 10
    settings = served.model.settings.model_copy(update={"per_customer": places})
    recommender, reference = replace(served.model, as_of=as_of, settings=settings), served.reference
    shared = spark.sparkContext.broadcast((recommender, Outlets.of(shops, as_of, trading_days)))

    def recommend(sales: pa.Table, people: pa.Table) -> Iterator[pa.Table]:
        bought = sales.to_pandas(date_as_object=False, strings_to_categorical=True)
        (model, outlets), traits = shared.value, people.to_pandas()
        lists = outlets.still_trading(model.recommend(bought, traits), per_customer)
        if len(lists):
            yield pa.Table.from_pandas(outlets.place(lists, bought, traits))
            if reference:
                yield pa.table({"tally": [reference.tally(_watched(lists, bought, as_of)).ravel()]})

    columns = tables.RECOMMENDATIONS.ddl(tables.RECOMMENDATIONS.columns)
    blocks = Blocks.by("customer_id", sales=sales, people=people)
    rows = blocks.map(recommend, f"{columns}, tally array<long>").cache()
    lists = rows.where(F.col("tally").isNull()).withColumn("model_id", F.lit(served.id))
    return lists, served.drift(total(rows, "tally"))


def judge(
    scores: DataFrame,
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    marketing: MarketingSettings,
    seed: int,
) -> pd.DataFrame:
    """The NDCG@10 of an earlier week's lists, among those who have since tried a new brand."""
    listed = chosen(scores.where(F.col("rank") <= PLACES), MAX_JUDGED_CUSTOMERS, seed).cache()
    sales = marketable(purchases, customers, merchants, identities, marketing)
    theirs = sales.join(
        F.broadcast(listed.select("customer_id", "as_of").distinct()), "customer_id"
    )
    brands = identities.select("merchant_id", "brand_id")
    tried = (
        theirs.join(F.broadcast(brands), "merchant_id")
        .groupBy("customer_id", "brand_id")
        .agg((F.min("date") > F.max("as_of")).alias("hit"))
        .where("hit")
    )
    lists = to_pandas(listed.drop("brand_id").join(F.broadcast(brands), "merchant_id", how="left"))
    firsts = to_pandas(tried)
    lists = lists.merge(firsts, how="left", on=["customer_id", "brand_id"])
    lists["gain"] = lists["hit"].notna() / np.log2(lists["rank"] + 1)
    gains = lists.groupby(["model_id", "customer_id"], as_index=False)["gain"].sum()
    rows = gains.join(
        firsts.groupby("customer_id").size().rename("tried"), "customer_id", how="inner"
    )

    def ndcg(tried: np.ndarray, gain: np.ndarray) -> float:
        ideal = np.cumsum(1 / np.log2(np.arange(PLACES) + 2))
        return float(np.mean(gain / ideal[np.minimum(tried, PLACES) - 1]))

    return as_served(rows, "tried", "gain", **{f"ndcg@{PLACES}": ndcg})
