"""The nightly match of customers to campaigns: campaign_salience and customer_salience."""

import logging
from dataclasses import replace
from datetime import date
from functools import partial, reduce

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.campaigns import matching, progress
from spendgraph.campaigns.audiences import Targeting, businesses
from spendgraph.campaigns.matching import Matcher
from spendgraph.campaigns.uplift import UpliftModel
from spendgraph.core.cadence import DAY, LONG_AGO
from spendgraph.core.frames import Blocks, cents, is_in, local_frame, no_rows, to_pandas
from spendgraph.core.models import Served
from spendgraph.customers.consent import marketable
from spendgraph.customers.model import LikelihoodModel
from spendgraph.kernels.pacing import Priors
from spendgraph.merchants.outlets import advertisers, at_advertisers, near_advertisers
from spendgraph.rewards.entries import since
from spendgraph.settings import FeeSettings, MarketingSettings, OfferSettings

log = logging.getLogger(__name__)

REPORTED_DAYS = 90
"""A campaign stays in the nightly tables for so long after its end."""


def salience(
    versions: DataFrame,
    catalogue: DataFrame,
    profiles: DataFrame,
    segments: DataFrame,
    likelihoods: DataFrame,
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    events: DataFrame,
    offer_counts: DataFrame,
    redemptions: DataFrame,
    likelihood: Served[LikelihoodModel] | None,
    uplift: Served[UpliftModel | None] | None,
    *,
    as_of: date,
    marketing: MarketingSettings,
    settings: OfferSettings,
    priors: Priors,
    fees: FeeSettings,
    refund_days: int,
    seed: int,
) -> tuple[DataFrame, DataFrame]:
    """customer_salience and campaign_salience. Customers x campaigns exists only block by block."""
    spark = versions.sparkSession
    listed, visits = with_merchants(
        reported(versions, as_of, min(refund_days, REPORTED_DAYS)),
        catalogue,
        purchases,
        customers,
        merchants,
        identities,
        marketing,
    )
    if listed.empty:
        return no_rows(spark, tables.CUSTOMER_SALIENCE), no_rows(spark, tables.CAMPAIGN_SALIENCE)
    events = events.where(since(listed["start_date"].min() - 31 * DAY))
    is_silent = progress.is_silent(offer_counts, events)
    began = dict(zip(listed["campaign_id"], listed["began"], strict=True))
    events, redemptions = (
        rows.where(this_use(began, F.col("date"))) for rows in (events, redemptions)
    )
    offer_counts = offer_counts.where(this_use(began, F.date_add("as_of", 1)))
    blocks = customer_blocks(listed, profiles, segments, likelihoods, visits, events)
    listed = with_audiences(Targeting(listed, settings, seed), blocks, as_of)

    funnels = progress.histories(listed, offer_counts, events, redemptions, as_of)
    standings = [
        progress.standing(
            row,
            replace(progress.terms(row, as_of, settings.holdout, fees), feed_is_silent=is_silent),
            funnels[row["campaign_id"]],
            priors,
            as_of,
        )
        for _, row in listed.iterrows()
    ]
    listed = listed.drop(columns="status").join(pd.DataFrame(standings))
    for row in listed[listed["status"] == "unknown_merchant"].itertuples():
        log.warning(
            "Campaign %s is left out: %s (%s).", row.campaign_id, row.reason, row.merchant_id
        )

    live = listed[listed["status"].isin(["active", "capped"])].reset_index(drop=True)
    scores = no_rows(spark, tables.CUSTOMER_SALIENCE)
    if len(live):
        uplift = uplift if uplift and uplift.model and settings.uplift_weight else None
        model = likelihood.model if likelihood else LikelihoodModel()
        matcher = Matcher(
            Targeting(live, settings, seed), model, as_of, uplift.model if uplift else None
        )
        ids = {"model_id": likelihood and likelihood.id, "uplift_model_id": uplift and uplift.id}
        scores = scored(matcher, blocks).withColumns(
            {n: F.lit(i).cast("string") for n, i in ids.items()}
        )
    return scores, local_frame(spark, listed, tables.CAMPAIGN_SALIENCE.ddl(listed.columns))


def reported(versions: DataFrame, as_of: date, days: int = REPORTED_DAYS) -> DataFrame:
    """The newest version of each campaign, until so many days after its end."""
    newest = versions.groupBy("campaign_id").agg(F.max_by(F.struct("*"), "version").alias("terms"))
    recent = newest.select("terms.*").where(F.col("end_date") >= as_of - days * DAY)
    return recent.drop("as_of")


def this_use(began: dict[str, date], day: Column) -> Column:
    """Where a campaign's id has been reused, false for the rows of its earlier uses."""
    earlier = (
        (F.col("campaign_id") == name) & (day < first)
        for name, first in began.items()
        if first > LONG_AGO
    )
    return ~reduce(Column.__or__, earlier, F.lit(False))


def with_merchants(
    campaigns: DataFrame,
    catalogue: DataFrame,
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    marketing: MarketingSettings,
) -> tuple[pd.DataFrame, DataFrame]:
    """The campaigns with their advertisers' facts; and customers' visits to those and rivals."""
    listed = to_pandas(campaigns.drop("extras"), dates_as_objects=True)
    named = advertisers(businesses(listed), identities)
    sales = marketable(
        near_advertisers(purchases, named), customers, merchants, identities, marketing
    )
    outlets = local_frame(sales.sparkSession, zip(named.all_outlets()), "merchant_id string")
    shops = named.facts(to_pandas(catalogue.join(F.broadcast(outlets), "merchant_id", how="semi")))
    listed = listed.merge(shops.assign(is_known=True), on="merchant_id", how="left")
    theirs = (
        at_advertisers(sales, named).select("customer_id", "merchant_id", "date", cents()).cache()
    )
    visits = (
        theirs.groupBy("customer_id", "merchant_id")
        .agg(
            F.count("*").alias("purchases"),
            (F.sum("cents") / 100).alias("spend"),
            F.max("date").alias("last_purchase"),
        )
        .cache()
    )
    tops = visits.groupBy("merchant_id").agg(
        F.max("purchases").alias("top_purchases"), F.max("spend").alias("top_spend")
    )
    medians = theirs.groupBy("merchant_id").agg(
        (F.median("cents") / 100).alias("median_amount"),
        F.mean((F.col("cents") / 100) ** 2).alias("mean_square"),
    )
    facts = to_pandas(tops.join(medians, "merchant_id", how="inner"))
    listed = listed.assign(is_known=listed["is_known"].eq(True)).merge(
        facts, on="merchant_id", how="left"
    )
    return listed.sort_values("campaign_id", ignore_index=True), visits


def customer_blocks(
    campaigns: pd.DataFrame,
    profiles: DataFrame,
    segments: DataFrame,
    likelihoods: DataFrame,
    visits: DataFrame,
    events: DataFrame,
) -> Blocks:
    relevant = is_in("category", campaigns["category"].dropna())
    return Blocks.by(
        "customer_id",
        profiles=profiles.drop("as_of"),
        segments=segments.where(relevant).drop("as_of"),
        likelihoods=likelihoods.where(relevant).select("customer_id", "category", "likelihood"),
        visits=visits,
        acceptances=events.where(F.col("type") == "acceptance").select(
            "customer_id", "campaign_id"
        ),
    ).cache()


def with_audiences(targeting: Targeting, blocks: Blocks, as_of: date) -> pd.DataFrame:
    """The campaigns, with audience_size and that audience's past `visits` to the merchant."""
    counts = blocks.map(Matcher(targeting, LikelihoodModel(), as_of).audiences, matching.AUDIENCES)
    totals = (
        to_pandas(counts).groupby("campaign").sum().reindex(targeting.campaigns.index, fill_value=0)
    )
    known = targeting.campaigns["is_known"]
    return targeting.campaigns.assign(
        audience_size=totals["members"] * known, visits=totals["visits"]
    )


def scored(matcher: Matcher, blocks: Blocks) -> DataFrame:
    """A campaign with a quota is servable to that many customers, so no night can pass it."""
    live = matcher.targeting.campaigns
    quotas = (
        live["quota"]
        .astype(float)
        .where(lambda quota: quota < live["audience_size"], np.inf)
        .to_numpy()
    )
    cutoffs = np.where(quotas == 0, 0, np.inf)
    if ((quotas > 0) & (quotas < np.inf)).any():
        claims = blocks.map(partial(matcher.claims, quotas), matching.CLAIMS)
        place = F.row_number().over(Window.partitionBy("campaign").orderBy("priority"))
        first_refused = F.col("place") == F.lit(quotas.tolist())[F.col("campaign")] + 1
        for row in claims.withColumn("place", place).where(first_refused).collect():
            cutoffs[row.campaign] = min(cutoffs[row.campaign], row.priority)
    return blocks.map(
        partial(matcher.scores, cutoffs),
        tables.CUSTOMER_SALIENCE.ddl(tables.CUSTOMER_SALIENCE.columns),
    )
