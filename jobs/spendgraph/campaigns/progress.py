"""How each campaign stands: the rows of campaign_salience (section 4.2 of the paper, and caps)."""

from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.core.cadence import DAY
from spendgraph.core.frames import is_in, to_pandas
from spendgraph.kernels.pacing import SILENT_NIGHTS, FunnelHistory, Priors, Terms, pace
from spendgraph.settings import FeeSettings

_FUNNEL = ("offers", "impressions", "acceptances")
_REASONS = {
    "paused": "paused: accepted offers are still honoured",
    "withdrawn": "missing from the source: accepted offers are still honoured",
    "scheduled": "not started",
    "unknown_merchant": "its merchant has no purchases that marketing may see",
}


def acceptances(events: DataFrame) -> DataFrame:
    """One row per customer and campaign, at the first acceptance."""
    accepted = events.where(F.col("type") == "acceptance").groupBy("customer_id", "campaign_id")
    return accepted.agg(F.min("timestamp").alias("accepted_at"), F.min("date").alias("accepted_on"))


def is_silent(counts: DataFrame, events: DataFrame) -> bool:
    """Whether no campaign has had an event since the last two nights of offers began to show."""
    nights = counts.select("as_of").distinct().orderBy(F.desc("as_of")).take(SILENT_NIGHTS)
    return len(nights) == SILENT_NIGHTS and events.where(F.col("date") > nights[-1].as_of).isEmpty()


def histories(
    campaigns: pd.DataFrame,
    counts: DataFrame,
    events: DataFrame,
    redemptions: DataFrame,
    as_of: date,
) -> dict[str, FunnelHistory]:
    """Each campaign's funnel by day. The driver holds one row for each distinct redemption."""

    def daily(rows: DataFrame, day: F.Column, step: str, weight: F.Column) -> DataFrame:
        return rows.select(
            "campaign_id", day.alias("date"), F.lit(step).alias("step"), weight.alias("n")
        )

    steps = (
        daily(counts, F.date_add("as_of", 1), "offers", F.col("offers"))
        .union(
            daily(
                events.where(F.col("type") == "impression"), F.col("date"), "impressions", F.lit(1)
            )
        )
        .union(daily(acceptances(events), F.col("accepted_on"), "acceptances", F.lit(1)))
    )
    listed = is_in("campaign_id", campaigns["campaign_id"])
    days = to_pandas(
        steps.where(listed).groupBy("campaign_id", "date", "step").agg(F.sum("n").alias("n"))
    )
    paid = redemptions.where(listed & (F.col("reward") > 0))
    rewards = to_pandas(
        paid.select("campaign_id", "accepted_on", "date", F.col("reward").cast("double"))
    )
    rewards = rewards.sort_values(list(rewards.columns))
    found = {}
    for campaign_id, start in zip(campaigns["campaign_id"], campaigns["start_date"], strict=True):
        length = max((as_of - start).days + 1, 0)
        mine, won = (
            days[days["campaign_id"] == campaign_id],
            rewards[rewards["campaign_id"] == campaign_id],
        )

        def day(dates: pd.Series, start: date = start) -> np.ndarray:
            return (dates - pd.Timestamp(start)).dt.days.clip(lower=0).to_numpy(int)

        funnel = {
            step: np.bincount(day(mine["date"]), mine["n"] * (mine["step"] == step), length)
            for step in _FUNNEL
        }
        found[campaign_id] = FunnelHistory(
            **funnel,
            accepted_on=day(won["accepted_on"]),
            purchased_on=day(won["date"]),
            rewards=won["reward"].to_numpy(),
        )
    return found


def terms(campaign: pd.Series, as_of: date, holdout: float, fees: FeeSettings) -> Terms:
    def number(name: str) -> float | None:
        return None if pd.isna(campaign[name]) else float(campaign[name])

    discount = float(campaign["discount"])
    ticket = max(number("median_amount") or 50, number("min_amount") or 0)
    ticket = min(ticket, number("max_amount") or ticket)
    share = number("holdout")
    return Terms(
        days_total=(campaign["end_date"] - campaign["start_date"]).days + 1,
        days_gone=max((as_of - campaign["start_date"]).days + 1, 0),
        redemptions_target=campaign["redemptions_target"],
        audience_size=int(
            np.ceil(campaign["audience_size"] * (1 - (holdout if share is None else share)))
        ),
        prior_reward=ticket * discount / 100
        if campaign["discount_type"] == "percent"
        else discount,
        max_impressions=number("max_impressions"),
        max_redemption_cost=number("max_redemption_cost"),
        max_total_cost=number("max_total_cost"),
        impression_fee=fees.impression,
        redemption_fee=fees.redemption,
    )


def standing(
    campaign: pd.Series, agreed: Terms, history: FunnelHistory, priors: Priors, as_of: date
) -> dict[str, Any]:
    """The columns of campaign_salience that follow from its terms and its funnel."""
    paced, today = pace(agreed, history, priors), as_of + DAY
    status = campaign["status"]
    if today > campaign["end_date"]:
        status = "ended"
    elif not campaign["is_known"] and status == "active":
        status = "unknown_merchant"
    elif today < campaign["start_date"] and status == "active":
        status = "scheduled"
    elif paced.quota == 0 and agreed.audience_size and status == "active":
        status = "capped"
    running = campaign["start_date"] <= today <= campaign["end_date"]
    time_ratio = agreed.days_gone / agreed.days_total if running else np.nan
    redemptions = np.size(history.rewards)
    accomplishment_ratio = redemptions / agreed.redemptions_target
    return {
        "status": status,
        "time_ratio": time_ratio,
        "accomplishment_ratio": accomplishment_ratio,
        "salience": time_ratio - accomplishment_ratio,
        **{step: int(np.sum(getattr(history, step))) for step in _FUNNEL},
        "redemptions": redemptions,
        "spent": Decimal(f"{paced.spent:.2f}"),
        "committed": Decimal(f"{paced.committed:.2f}"),
        "quota": paced.quota,
        "reason": _REASONS.get(status, paced.reason),
    }
