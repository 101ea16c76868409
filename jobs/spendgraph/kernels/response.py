"""How customers respond to one campaign: its own record, shrunk towards priors.

The funnel is offer -> impression -> acceptance -> redemption. Day 0 is the campaign's first.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

PRIOR_EVENTS = 2.0  # a prior weighs as much as this many observed events
HALF_LIFE_DAYS = 5.0  # audiences tire, so older days count for less
AGE_BANDS = (1, 2, 4, 7, 11, 16, 23, 32, 46, 64)  # days since acceptance
RISING_DAYS = 14  # the daily chance of redeeming may keep rising for this long after acceptance
DEADLINE_DAYS = 3  # the end date may pull this many days of later purchases forward


@dataclass(frozen=True)
class Priors:
    """What is assumed until a campaign's own data says otherwise."""

    impressions_per_offer: float = 0.3
    acceptances_per_impression: float = 0.04
    redemptions_per_acceptance: float = 0.35
    days_to_redeem: float = 7.0  # the mean, among those who do
    late_days: int = 3  # purchases of the last so many days may not have arrived


@dataclass(frozen=True)
class FunnelHistory:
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
class Outlook:
    """Redemptions to come, under one view of how long customers take."""

    due: float  # from offers already shown, purchases in transit included
    shares: np.ndarray  # for each day left: the share of its acceptances redeemed by the end


@dataclass(frozen=True)
class Response:
    impressions_per_offer: Rate
    acceptances_per_impression: Rate
    redemptions_over_prior: float
    reward: float
    reward_square: float  # the mean of a reward's square
    impressions: float
    acceptances: float
    redemptions: int
    rewards: float
    impressions_due: float  # made but not yet reported
    likely: Outlook
    high: Outlook


def learn_response(
    history: FunnelHistory, days_total: int, days_gone: int, prior_reward: float, priors: Priors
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
    still_open = cohorts - np.bincount(accepted_on, minlength=days_total)
    at_risk, redeemed = _life_table(
        cohorts, accepted_on[settled], purchased_on[settled], settled_days
    )
    prior_hazard = _prior_hazard(days_total, priors)

    def outlook(hazard: np.ndarray, extra_days: int) -> Outlook:
        hazard = np.pad(hazard, (0, extra_days), mode="edge")
        exposure = np.r_[0, np.cumsum(-np.log1p(-np.minimum(hazard, 0.99)))]
        day = np.arange(days_total)
        at_end = exposure[len(hazard) - day]

        def share_after(days: int) -> np.ndarray:
            return -np.expm1(exposure[np.maximum(days - day, 0)] - at_end)

        due = waiting @ share_after(settled_days) - np.count_nonzero(~settled)
        # However many have redeemed lately, the others still have the days that are left.
        at_least = still_open @ share_after(min(days_gone, days_total))
        return Outlook(max(due, at_least), -np.expm1(-at_end[max(days_gone, 0) :]))

    likely, high = _hazards(at_risk, redeemed, prior_hazard)
    rewards = np.sort(np.asarray(history.rewards, float))  # sorted: sums ignore the row order
    weight = len(rewards) + PRIOR_EVENTS
    return Response(
        impressions_per_offer=viewing,
        acceptances_per_impression=accepting,
        redemptions_over_prior=(redeemed.sum() + PRIOR_EVENTS)
        / (at_risk @ prior_hazard + PRIOR_EVENTS),
        reward=(rewards.sum() + PRIOR_EVENTS * prior_reward) / weight,
        reward_square=(rewards @ rewards + PRIOR_EVENTS * 2 * prior_reward**2) / weight,
        impressions=impressions.sum(),
        acceptances=acceptances.sum(),
        redemptions=len(rewards),
        rewards=rewards.sum(),
        impressions_due=impressions_due,
        likely=outlook(likely, 0),
        high=outlook(high, DEADLINE_DAYS),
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


def _life_table(
    cohorts: np.ndarray, accepted_on: np.ndarray, purchased_on: np.ndarray, settled_days: int
) -> tuple[np.ndarray, np.ndarray]:
    """By days since acceptance: how many were seen waiting at that age, and how many redeemed."""
    days = len(cohorts)

    def count(ages: np.ndarray) -> np.ndarray:
        return np.bincount(ages, minlength=days)[:days]

    delays = purchased_on - accepted_on
    old_enough = _daily(cohorts[:settled_days].cumsum()[::-1], days)
    redeemed_earlier = np.cumsum(count(delays + 1) - count(settled_days - accepted_on))
    return old_enough - redeemed_earlier, count(delays)


def _prior_hazard(days: int, priors: Priors) -> np.ndarray:
    """Daily chance of redeeming, by age. Delays are Lomax: regulars go on redeeming for months."""
    to_come = (1 + np.arange(days + 1) / priors.days_to_redeem) ** -2.0
    waiting = 1 - priors.redemptions_per_acceptance * (1 - to_come)
    return 1 - waiting[1:] / waiting[:-1]


def _hazards(
    at_risk: np.ndarray, redeemed: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likely and the high daily chance of redeeming, by age.

    Each age band is shrunk towards the one before. Where no acceptance is old enough to tell, the
    likely chance falls away as the prior does. The high one does not: a quiet first week may mean
    that customers are slow, not that they are few.
    """
    likely, high = np.zeros((2, len(prior)))
    over_prior, level = 1.0, 0.0
    for ages in np.split(np.arange(len(prior)), [age for age in AGE_BANDS if age < len(prior)]):
        events = redeemed[ages].sum() + PRIOR_EVENTS
        over_prior = events / (at_risk[ages] @ prior[ages] + PRIOR_EVENTS / over_prior)
        likely[ages] = over_prior * prior[ages]
        guess = max(level * (1.5 if ages[0] < RISING_DAYS else 1), prior[ages].mean())
        level = events / (at_risk[ages].sum() + PRIOR_EVENTS / guess)
        high[ages] = np.maximum(level * (1 + 1 / events**0.5), likely[ages])
    return likely, high
