"""The nightly match of customers to campaigns: campaign_salience and customer_salience."""

import logging
from dataclasses import replace
from datetime import date
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.campaigns import matching, progress
from spendgraph.campaigns.audiences import Targeting
from spendgraph.campaigns.customers import (
    MATCHED,
    Scores,
    advertisers_amounts,
    customer_blocks,
    with_advertisers,
)
from spendgraph.campaigns.matching import Matcher
from spendgraph.campaigns.uplift import UpliftModel
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import DAY, LONG_AGO
from spendgraph.core.frames import in_threads, local_frame, no_rows, to_pandas
from spendgraph.core.models import Served
from spendgraph.customers.model import LikelihoodModel
from spendgraph.customers.packed import Year
from spendgraph.kernels.pacing import Priors
from spendgraph.rewards.entries import since
from spendgraph.settings import FeeSettings, MarketingSettings, OfferSettings

log = logging.getLogger(__name__)

REPORTED_DAYS = 90
"""A campaign stays in the nightly tables for so long after its end."""


class Funnel(NamedTuple):
    """What has come of the campaigns so far."""

    events: DataFrame
    offer_counts: DataFrame
    redemptions: DataFrame


def salience(
    versions: DataFrame,
    catalogue: DataFrame,
    identities: DataFrame,
    year: Year,
    scores: Scores,
    funnel: Funnel,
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
    current = reported(versions, as_of, min(refund_days, REPORTED_DAYS))
    listed, ids = with_advertisers(current, catalogue, identities)
    if listed.empty:
        return no_rows(spark, tables.CUSTOMER_SALIENCE), no_rows(spark, tables.CAMPAIGN_SALIENCE)
    began = dict(zip(listed["campaign_id"], listed["began"], strict=True))
    all_events = funnel.events.where(since(listed["start_date"].min() - 31 * DAY))
    events, redemptions = (
        rows.where(this_use(began, F.col("date"))) for rows in (all_events, funnel.redemptions)
    )
    offer_counts = funnel.offer_counts.where(this_use(began, F.date_add("as_of", 1)))
    blocks, is_silent, funnels = in_threads(
        lambda: customer_blocks(listed, ids, year, scores, events, as_of, marketing),
        lambda: progress.is_silent(funnel.offer_counts, all_events),
        lambda: progress.histories(listed, offer_counts, events, redemptions, as_of),
    )
    listed = with_audiences(Targeting(listed, settings, seed), blocks, as_of)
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
    matches = no_rows(spark, tables.CUSTOMER_SALIENCE)
    if len(live):
        uplift = uplift if uplift and uplift.model and settings.uplift_weight else None
        model = likelihood.model if likelihood else LikelihoodModel()
        matcher = Matcher(
            Targeting(live, settings, seed), model, as_of, uplift.model if uplift else None
        )
        models = {"model_id": likelihood and likelihood.id, "uplift_model_id": uplift and uplift.id}
        matches = scored(matcher, blocks).withColumns(
            {n: F.lit(i).cast("string") for n, i in models.items()}
        )
    return matches, local_frame(spark, listed, tables.CAMPAIGN_SALIENCE.ddl(listed.columns))


def reported(versions: DataFrame, as_of: date, days: int = REPORTED_DAYS) -> DataFrame:
    """The newest version of each campaign, until so many days after its end.

    `earliest_start` is that of any version, since an edit may move the start.
    """
    newest = versions.groupBy("campaign_id").agg(
        F.max_by(F.struct("*"), "version").alias("terms"),
        F.min("start_date").alias("earliest_start"),
    )
    recent = newest.select("terms.*", "earliest_start")
    return recent.where(F.col("end_date") >= as_of - days * DAY).drop("as_of")


def this_use(began: dict[str, date], day: Column) -> Column:
    """Where a campaign's id has been reused, false for the rows of its earlier uses."""
    earlier = (
        (F.col("campaign_id") == name) & (day < first)
        for name, first in began.items()
        if first > LONG_AGO
    )
    return ~reduce(Column.__or__, earlier, F.lit(False))


def with_audiences(targeting: Targeting, blocks: Blocks, as_of: date) -> pd.DataFrame:
    """The campaigns, with their advertisers' amounts, audience_size and its past `visits`."""
    campaigns, matcher = targeting.campaigns, Matcher(targeting, LikelihoodModel(), as_of)
    counts = to_pandas(blocks.only(*MATCHED).map(matcher.audiences, matching.AUDIENCES))
    totals = counts.groupby("campaign").sum().reindex(campaigns.index, fill_value=0)
    sized = campaigns.assign(
        audience_size=totals["members"] * campaigns["is_known"], visits=totals["visits"]
    )
    return sized.merge(advertisers_amounts(blocks), on="merchant_id", how="left")


def scored(matcher: Matcher, blocks: Blocks) -> DataFrame:
    """A campaign with a quota is servable to that many customers, so no night can pass it."""
    live, blocks = matcher.targeting.campaigns, blocks.only(*MATCHED)
    quotas = (
        live["quota"]
        .astype(float)
        .where(lambda quota: quota < live["audience_size"], np.inf)
        .to_numpy()
    )
    cutoffs = np.where(quotas == 0, 0, np.inf)
    if ((quotas > 0) & (quotas < np.inf)).any():
        claims = blocks.regroup(
            lambda **tables: (
                (rows, rows["campaign"].to_numpy()) for rows in matcher.claims(quotas, **tables)
            )
        )
        for refused in claims.collect(partial(_first_refused, quotas)):
            cutoffs = np.minimum(cutoffs, refused)
    return blocks.map(
        partial(matcher.scores, cutoffs),
        tables.CUSTOMER_SALIENCE.ddl(tables.CUSTOMER_SALIENCE.columns),
    )


def _first_refused(quotas: np.ndarray, rows: pa.Table) -> np.ndarray:
    """For each campaign, the priority of the best claim that its quota has no room for."""
    refused = np.full(len(quotas), np.inf)
    for campaign, priorities in rows.to_pandas().groupby("campaign")["priority"]:
        if len(priorities) > (quota := int(quotas[campaign])):
            refused[campaign] = np.partition(priorities, quota)[quota]
    return refused
