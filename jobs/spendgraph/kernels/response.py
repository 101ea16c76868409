"""How customers respond to one campaign: its own record, shrunk towards priors.

The funnel is offer -> impression -> acceptance -> redemption. Day 0 is the campaign's first.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

PRIOR_EVENTS = 2.0  # a prior weighs as much as this many observed events
SHAPE_EVENTS = 10.0  # and the prior shape of the delay to purchase, this many in each age band
HALF_LIFE_DAYS = 5.0  # audiences tire, so older days count for less
AGE_BANDS = (1, 2, 4, 7, 11, 16, 23, 32, 46, 64)  # days since acceptance


@dataclass(frozen=True)
class Priors:
    """What is assumed until a campaign's own data says otherwise."""

    impressions_per_offer: float = 0.3
    acceptances_per_impression: float = 0.04
    redemptions_per_acceptance: float = 0.35
    days_to_redeem: float = 7.0  # the mean, among those who do
    late_days: int = 3  # purchases of the last so many days may not have arrived


@dataclass(frozen=True)
class History:
    """What is known of a campaign. A missing day counts as 0."""

    # One value a day.
    offers: ArrayLike = ()  # on the day they were to be shown
    impressions: ArrayLike = ()
    acceptances: ArrayLike = ()  # each customer's first
    # One value a redemption.
    accepted_on: ArrayLike = ()
    purchased_on: ArrayLike = ()
    rewards: ArrayLike = ()


@dataclass(frozen=True)
class Rate:
    mean: float
    events: float  # behind it, the prior's included

    @property
    def high(self) -> float:
        """Two standard errors up."""
        return self.mean * (1 + 2 / self.events**0.5)


@dataclass(frozen=True)
class Response:
    impressions_per_offer: Rate
    acceptances_per_impression: Rate
    redemptions_over_prior: Rate
    reward: Rate
    reward_square: float  # the mean of a reward's square
    redeemed_share: np.ndarray  # by day of acceptance: the share who redeem before the end
    impressions: float
    acceptances: float
    redemptions: int
    rewards: float
    impressions_due: float  # made but not yet reported
    redemptions_due: float  # from offers already shown, purchases in transit included


def learn_response(
    history: History, days_total: int, days_gone: int, prior_reward: float, priors: Priors
) -> Response:
    """Estimate each step of the funnel, and what is still to come from the offers already made."""
    days = max(days_gone, 1)
    offers, impressions, acceptances = (
        _daily(counts, days)
        for counts in (history.offers, history.impressions, history.acceptances)
    )
    # Without recorded offers, a day's impressions say nothing about what one offer brings.
    viewing = _recent_rate(impressions * (offers > 0), offers, priors.impressions_per_offer)
    accepting = _recent_rate(acceptances, impressions, priors.acceptances_per_impression)

    # The last day's events may still be on their way.
    impressions_due = max(offers[-1] * viewing.mean - impressions[-1], 0)
    cohorts = _daily(acceptances, days_total)
    if days <= days_total:
        cohorts[days - 1] += impressions_due * accepting.mean

    purchased_on = np.clip(np.asarray(history.purchased_on, int), 0, days_total - 1)
    accepted_on = np.clip(np.asarray(history.accepted_on, int), 0, purchased_on)
    cohorts = np.maximum(cohorts, np.bincount(accepted_on, minlength=days_total))
    settled_days = int(np.clip(days_gone - priors.late_days, 0, days_total))
    settled = purchased_on < settled_days
    waiting = cohorts - np.bincount(accepted_on[settled], minlength=days_total)
    survival, redeeming = _survival(
        cohorts, accepted_on[settled], purchased_on[settled], settled_days, priors
    )
    day = np.arange(days_total)
    at_end, so_far = survival[days_total - day], survival[np.maximum(settled_days - day, 0)]
    unsettled = waiting @ (1 - at_end / so_far)

    rewards = np.sort(np.asarray(history.rewards, float))  # sorted: sums ignore the row order
    weight = len(rewards) + PRIOR_EVENTS
    return Response(
        impressions_per_offer=viewing,
        acceptances_per_impression=accepting,
        redemptions_over_prior=redeeming,
        reward=Rate((rewards.sum() + PRIOR_EVENTS * prior_reward) / weight, weight),
        reward_square=(rewards @ rewards + PRIOR_EVENTS * 2 * prior_reward**2) / weight,
        redeemed_share=1 - at_end,
        impressions=impressions.sum(),
        acceptances=acceptances.sum(),
        redemptions=len(rewards),
        rewards=rewards.sum(),
        impressions_due=impressions_due,
        redemptions_due=max(unsettled - np.count_nonzero(~settled), 0),
    )


def _daily(counts: ArrayLike, days: int) -> np.ndarray:
    known = np.asarray(counts, float)[:days]
    return np.pad(known, (0, days - len(known)))


def _recent_rate(events: np.ndarray, trials: np.ndarray, prior: float) -> Rate:
    """Gamma-Poisson mean. The last day may be partly reported, so it can only raise the rate."""
    # Only days with trials age the record, so a pause forgets nothing.
    age = np.cumsum(trials[::-1] > 0)[::-1]
    weights = 0.5 ** (age / HALF_LIFE_DAYS)
    rates = []
    for days in (slice(-1), slice(None)):
        seen = weights[days] @ events[days] + PRIOR_EVENTS
        rates.append(Rate(seen / (weights[days] @ trials[days] + PRIOR_EVENTS / prior), seen))
    return max(rates, key=lambda rate: rate.mean)


def _survival(
    cohorts: np.ndarray,
    accepted_on: np.ndarray,
    purchased_on: np.ndarray,
    settled_days: int,
    priors: Priors,
) -> tuple[np.ndarray, Rate]:
    """The share of acceptances unredeemed after 0, 1, ... days, and the hazard over the prior's.

    A life table: an acceptance is at risk from its day until it is redeemed or the settled days
    end. The prior hazard is scaled by observed / expected overall, then within each age band.
    """
    days = len(cohorts)
    age = np.arange(days)
    # Lomax delays: habitual customers keep redeeming long after an exponential tail has died.
    unredeemed = (1 + np.arange(days + 1) / priors.days_to_redeem) ** -2.0
    hazard = -np.diff(np.log1p(-priors.redemptions_per_acceptance * (1 - unredeemed)))

    def at_most(ages: np.ndarray) -> np.ndarray:
        return np.bincount(ages, minlength=days + 1).cumsum()[:days]

    delays = purchased_on - accepted_on
    old_enough = _daily(cohorts[:settled_days].cumsum()[::-1], days)
    at_risk = old_enough - at_most(delays + 1) + at_most(settled_days - accepted_on)
    band = np.digitize(age, AGE_BANDS)
    expected = np.bincount(band, at_risk * hazard)
    observed = np.bincount(band[delays], minlength=len(expected))

    events = observed.sum() + PRIOR_EVENTS
    overall = events / (expected.sum() + PRIOR_EVENTS)
    by_band = (observed + SHAPE_EVENTS) / (overall * expected + SHAPE_EVENTS)
    hazard = np.minimum(hazard * overall * by_band[band], 0.99)
    survival = np.maximum(np.cumprod(np.r_[1, 1 - hazard]), 1e-12)
    return survival, Rate(overall, events)
