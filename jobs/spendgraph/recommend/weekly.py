"""The weekly jobs: choose a model from a sample of customers, and score everyone with it."""

import logging
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.frames import no_rows, sample_by, to_pandas
from spendgraph.core.metrics import as_served
from spendgraph.core.models import Served, Trained
from spendgraph.customers.catalogue import catalogue
from spendgraph.customers.consent import consenting, marketable, marketable_outlets, sampled
from spendgraph.kernels.drift import Reference
from spendgraph.merchants.trade import located, tally
from spendgraph.recommend.history import days_before, labels
from spendgraph.recommend.outlets import Outlets, as_brands
from spendgraph.recommend.recommender import Recommender
from spendgraph.recommend.selection import MAX_EVALUATED_CUSTOMERS, PLACES, choose
from spendgraph.recommend.settings import RecommendSettings
from spendgraph.recommend.split import ndcg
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
    max_brands: int,
) -> tuple[DataFrame, DataFrame, DataFrame]:
    """The sales, outlets and customers that a recommender may see. A sale's merchant is a brand."""
    sales, outlets = marketable_outlets(purchases, customers, merchants, identities, marketing)
    shops = catalogue(tally(sales, ["merchant_id"]), outlets, postal_codes, identities)
    shops = shops.select(
        *(name for name in tables.MERCHANT_CATALOGUE.columns if name in shops.columns)
    ).checkpoint()
    trade = shops.groupBy("brand_id").agg(F.sum("purchases").alias("purchases"))
    busiest = trade.orderBy(F.desc("purchases"), "brand_id").limit(max_brands)
    shops = shops.join(F.broadcast(busiest), "brand_id", how="semi")
    brands = shops.select("merchant_id", "brand_id").toDF("outlet_id", "merchant_id")
    sales = sales.withColumnRenamed("merchant_id", "outlet_id").join(
        F.broadcast(brands), "outlet_id", how="inner"
    )
    people = located(consenting(customers, customers, marketing), postal_codes).select(*_TRAITS)
    return sales.select("customer_id", "merchant_id", "outlet_id", "date"), shops, people


def training_sample(
    sales: DataFrame, shops: DataFrame, people: DataFrame, as_of: date, limit: int, seed: int
) -> dict[str, DataFrame]:
    """The same three, for at most `limit` customers."""
    sales = sampled(sales.drop("outlet_id"), as_of, limit, seed)
    buyers = F.broadcast(sales.select("customer_id").distinct())
    return {
        "sales": sales,
        "shops": shops,
        "people": people.join(buyers, "customer_id", how="semi"),
    }


def by_brand(
    sales: pa.Table, shops: pa.Table, people: pa.Table
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """That sample as the models take it."""
    return (
        sales.to_pandas(date_as_object=False, strings_to_categorical=True),
        as_brands(shops.to_pandas(date_as_object=False)),
        people.to_pandas(),
    )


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
    seen = marketing_view(
        purchases, customers, merchants, identities, postal_codes, marketing, settings.max_brands
    )
    sample = training_sample(*seen, as_of, settings.max_training_customers, seed)
    learn = partial(_learn, as_of, settings, seed)
    if settings.try_neumf or settings.model == "neumf":  # only the driver need have JAX
        return learn(**{name: frame.toArrow() for name, frame in sample.items()})
    (result,) = Blocks.single(**sample).collect(learn)
    return result


def _learn(
    as_of: date, settings: RecommendSettings, seed: int, **sample: pa.Table
) -> tuple[Trained[Recommender], pd.DataFrame]:
    sales, shops, people = by_brand(**sample)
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
    max_brands: int,
) -> tuple[DataFrame, pd.DataFrame]:
    """recommendations and their drift."""
    spark = purchases.sparkSession
    if not served:
        log.info("Nothing is recommended, since no recommender serves.")
        return no_rows(spark, tables.RECOMMENDATIONS), pd.DataFrame()
    sales, shops, people = marketing_view(
        purchases, customers, merchants, identities, postal_codes, marketing, max_brands
    )
    # An older model may name brands that have since closed, merged or become sensitive.
    places = per_customer if served.as_of == as_of else 2 * per_customer + 10
    settings = served.model.settings.model_copy(update={"per_customer": places})
    served = replace(served, model=replace(served.model, as_of=as_of, settings=settings))
    shared = spark.sparkContext.broadcast(
        (served, Outlets.of(to_pandas(shops), as_of, trading_days))
    )

    def recommend(sales: pa.Table, people: pa.Table) -> dict[str, pa.Table]:
        bought = sales.to_pandas(date_as_object=False, strings_to_categorical=True)
        (own, outlets), traits = shared.value, people.to_pandas()
        lists = outlets.still_trading(own.model.recommend(bought, traits), per_customer)
        if lists.empty:
            return {}
        return {
            "lists": pa.Table.from_pandas(outlets.place(lists, bought, traits)),
            "tally": own.tally(_watched(lists, bought, as_of)),
        }

    blocks = Blocks.by("customer_id", sales=sales, people=people).transform(recommend).cache()
    lists = blocks.frame("lists", tables.RECOMMENDATIONS.ddl())
    return lists.withColumn("model_id", F.lit(served.id)), served.drift(blocks.total("tally"))


def follow_consent(
    lists: DataFrame, customers: DataFrame, *, marketing: MarketingSettings
) -> tuple[DataFrame, DataFrame]:
    """The lists are weekly, but a withdrawn consent ends one that same night.

    The list of a customer who has only left the source is set aside, and returns if they do.
    """
    kept = consenting(lists, customers, marketing)
    absent = lists.join(customers, "customer_id", how="anti")
    return kept, absent.join(kept, "customer_id", how="anti")


def served_metrics(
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
    listed = sample_by(
        "customer_id", scores.where(F.col("rank") <= PLACES), MAX_EVALUATED_CUSTOMERS, seed
    ).cache()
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

    def mean_ndcg(tried: np.ndarray, gain: np.ndarray) -> float:
        return float(ndcg(gain, tried, PLACES).mean())

    return as_served(rows, "tried", "gain", **{f"ndcg@{PLACES}": mean_ndcg})
