"""A campaign's audience, cost and detectable lift and return, before it is launched."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from spendgraph.campaigns import progress, salience
from spendgraph.campaigns.audiences import Targeting
from spendgraph.campaigns.customers import customer_blocks, with_advertisers
from spendgraph.core.errors import UserError
from spendgraph.kernels.incremental import detectable_spend, holdout_needed
from spendgraph.kernels.lift import detectable_lift
from spendgraph.kernels.pacing import Priors, forecast
from spendgraph.kernels.rfm import HISTORY_DAYS
from spendgraph.settings import Settings

_RETURNS = (1, 3, 10)


def preview(
    campaign: DataFrame, inputs: dict[str, Any], as_of: date, settings: Settings
) -> Iterator[str]:
    """`inputs` are the salience job's arguments."""
    listed, ids = with_advertisers(campaign, inputs["catalogue"], inputs["identities"])
    no_events = inputs["funnel"].events.limit(0)
    blocks = customer_blocks(
        listed, ids, inputs["year"], inputs["scores"], no_events, as_of, settings.marketing
    )
    row = salience.with_audiences(
        Targeting(listed, settings.offers, settings.seed), blocks, as_of
    ).iloc[0]
    if not row["is_known"]:
        raise UserError(
            f"Its merchant, {row['merchant_id']}, has no purchases that marketing may see."
        )

    terms = progress.terms(row, as_of, settings.offers.holdout, settings.fees)
    expected, audience = (
        forecast(terms, Priors(**settings.pacing.model_dump())),
        int(row["audience_size"]),
    )
    held_out = audience - terms.audience_size
    yield f"Campaign {row['campaign_id']}, {terms.days_total} days, on the customers of {as_of}:"
    yield f"  Audience: {audience:,} customers, of whom about {held_out:,} are held out."
    yield (
        f"  Expected, if offered to all of them each night at the [pacing] rates: "
        f"{expected.impressions:,.0f} impressions, {expected.acceptances:,.0f} acceptances and "
        f"{expected.redemptions:,.0f} redemptions (target {terms.redemptions_target:,.0f})."
    )
    yield f"  Expected cost: {expected.cost:,.2f}" + (
        f", limited by {expected.limited_by}." if expected.limited_by else "."
    )
    # Past visits, spread evenly, give the most who would have come anyway in that many days.
    base_rate = float(
        1 - np.exp(-row["visits"] / max(audience, 1) * terms.days_total / HISTORY_DAYS)
    )
    lift = detectable_lift(audience, held_out / max(audience, 1), base_rate, terms.days_total)
    if lift is None:
        yield "  Detectable lift: none. The holdout is too small, or too few of it buy there."
    else:
        yield f"  Detectable lift: {lift:.0%} or more, on a purchase rate of {base_rate:.1%}."
    coming = max(row["visits"] * terms.days_total / HISTORY_DAYS, expected.redemptions)
    if audience and expected.cost > 0 and row["mean_square"] > 0:
        variance = coming / audience * row["mean_square"]  # as if visits came at random
        yield from _returns(audience, held_out, variance, expected.cost, terms.days_total)


def _returns(
    audience: int, held_out: int, variance: float, cost: float, days: int
) -> Iterator[str]:
    spend = detectable_spend(audience, held_out / audience, variance, days)
    if spend is None:
        yield "  Detectable return: none, without a holdout."
    else:
        yield f"  Detectable return: {spend / cost:,.1f} times its cost, or {spend:,.0f} in sales."
    for wanted in _RETURNS:
        share = holdout_needed(audience, variance, wanted * cost / (audience - held_out), days)
        needed = f"hold out {np.ceil(100 * share):.0f}%" if share else "no holdout is large enough"
        yield f"    To detect a return of {wanted}: {needed}."
