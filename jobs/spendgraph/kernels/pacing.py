"""A campaign's nightly quota of offers, so that it reaches its caps at the end and not before."""

from dataclasses import dataclass, replace
from math import ceil, floor, sqrt

import numpy as np

from spendgraph.kernels.response import FunnelHistory, Priors, Response, learn_response

__all__ = ["Forecast", "FunnelHistory", "Pace", "Priors", "Terms", "forecast", "pace"]

FRONT_LOADING = 1.2  # audiences tire, so run a little ahead of an even spread
NIGHT_SHARE = 0.5  # of what is left, the most that one night may take if response is high
RESERVE_ERRORS = 2.0  # standard errors of the commitment that are kept in reserve
ON_TRACK = 0.9  # of the redemptions due by now
SILENT_NIGHTS = 2  # with offers and no events, after which spend would go unseen
MISSED_EVENTS = 10  # fewer may be missing by chance
DEFAULT_PRIORS = Priors()


@dataclass(frozen=True)
class Terms:
    days_total: int  # end - start + 1
    days_gone: int  # as_of - start + 1, so 0 on the eve of launch; it goes on past the end
    redemptions_target: float
    audience_size: int  # less the holdout
    prior_reward: float  # the discount on the merchant's usual ticket
    max_impressions: float | None = None
    max_redemption_cost: float | None = None  # rewards and redemption fees
    max_total_cost: float | None = None  # those, and impression fees
    impression_fee: float = 0.0
    redemption_fee: float = 0.0
    feed_is_silent: bool = False  # no campaign at all has had an event lately


@dataclass(frozen=True)
class Pace:
    quota: int | None  # customers who may be offered the campaign tomorrow; None if uncapped
    spent: float  # rewards and fees known so far
    committed: float  # expected further cost of the offers already shown
    reason: str


@dataclass(frozen=True)
class Forecast:
    impressions: float
    acceptances: float
    redemptions: float
    cost: float
    limited_by: str | None  # the cap that is reached first


@dataclass(frozen=True)
class Cap:
    """A limit on impressions * per_impression + redemptions * per_redemption + rewards."""

    name: str
    limit: float
    per_impression: float
    per_redemption: float
    counts_rewards: bool

    def use(self, impressions: float, redemptions: float, rewards: float) -> float:
        fees = impressions * self.per_impression + redemptions * self.per_redemption
        return fees + rewards * self.counts_rewards


def pace(terms: Terms, history: FunnelHistory, priors: Priors = DEFAULT_PRIORS) -> Pace:
    """Tonight's quota, the money spent and committed, and how the campaign is doing."""
    response = learn_response(
        history, terms.days_total, terms.days_gone, terms.prior_reward, priors
    )
    quotas = {cap.name: _quota(cap, terms, response) for cap in _caps(terms)}
    tightest = min(quotas, key=quotas.__getitem__, default=None)
    quota = None if tightest is None else quotas[tightest]
    due, reason = response.likely.due, _reason(terms, history, response, priors, tightest, quota)
    if quota is not None and reason != "ended" and (terms.feed_is_silent or _is_silent(history)):
        quota, reason = (
            0,
            "on hold: offer_events has been silent for two nights on which offers went out",
        )
    return Pace(
        quota=quota,
        spent=_cost(terms, response.impressions, response.redemptions, response.rewards),
        committed=_cost(terms, response.impressions_due, due, due * response.reward),
        reason=reason,
    )


def _is_silent(history: FunnelHistory) -> bool:
    """Whether this campaign's own events have stopped, to judge by how many its offers brought."""
    offers = np.asarray(history.offers)
    events = [np.asarray(step) for step in (history.impressions, history.acceptances)]
    heard = max(np.flatnonzero(step).max(initial=-1) for step in events) + 1
    answered, unanswered = offers[:heard].sum(), offers[heard:]
    expected = answered and sum(step.sum() for step in events) / answered * unanswered.sum()
    return bool(np.count_nonzero(unanswered) >= SILENT_NIGHTS and expected >= MISSED_EVENTS)


def forecast(terms: Terms, priors: Priors = DEFAULT_PRIORS, offered_share: float = 1.0) -> Forecast:
    """The whole run at the prior rates, scaled down to the first cap that it would reach.

    Each night, `offered_share` of the customers who have not yet accepted get the offer.
    """
    response = learn_response(FunnelHistory(), terms.days_total, 0, terms.prior_reward, priors)
    views = offered_share * priors.impressions_per_offer
    declines = np.exp(-views * priors.acceptances_per_impression)
    accepting = terms.audience_size * (1 - declines) * declines ** np.arange(terms.days_total)
    acceptances, redemptions = float(accepting.sum()), float(accepting @ response.likely.shares)
    impressions = acceptances / priors.acceptances_per_impression
    totals = impressions, redemptions, redemptions * terms.prior_reward
    over = {
        cap.name: cap.limit / use for cap in _caps(terms) if (use := cap.use(*totals)) > cap.limit
    }
    scale = min(over.values(), default=1.0)
    return Forecast(
        scale * impressions,
        scale * acceptances,
        scale * redemptions,
        scale * _cost(terms, *totals),
        min(over, key=over.__getitem__, default=None),
    )


def _cost(terms: Terms, impressions: float, redemptions: float, rewards: float) -> float:
    return float(impressions * terms.impression_fee + redemptions * terms.redemption_fee + rewards)


def _caps(terms: Terms) -> list[Cap]:
    fee = terms.redemption_fee
    caps = []
    if terms.max_impressions is not None:
        caps.append(Cap("max_impressions", terms.max_impressions, 1, 0, False))
    if terms.max_redemption_cost is not None:
        caps.append(Cap("max_redemption_cost", terms.max_redemption_cost, 0, fee, True))
    if terms.max_total_cost is not None:
        caps.append(Cap("max_total_cost", terms.max_total_cost, terms.impression_fee, fee, True))
    return caps


def _room(cap: Cap, response: Response) -> float:
    """The cap, less what is spent, the high view of what is committed, and a reserve for chance."""
    due, reward = response.high.due, response.reward
    spent = cap.use(response.impressions, response.redemptions, response.rewards)
    committed = cap.use(response.impressions_due, due, due * reward)
    one_redemption = cap.use(0, 1, reward)
    reward_variance = cap.counts_rewards * max(response.reward_square - reward**2, 0)
    chance = due * (one_redemption**2 + reward_variance)
    doubt = cap.use(response.impressions_due, 0, 0) ** 2 / response.impressions_per_offer.events
    # Rewards come whole: there must be room for one more.
    return cap.limit - spent - committed - RESERVE_ERRORS * sqrt(chance + doubt) - one_redemption


def _quota(cap: Cap, terms: Terms, response: Response) -> int:
    """The room, spread as the same number of offers on each day left, within one night's share."""
    shares = response.likely.shares
    room = _room(cap, response)
    if room <= 0 or len(shares) == 0:
        return 0
    viewing, accepting = response.impressions_per_offer, response.acceptances_per_impression

    def use(impressions: float, redemptions: float) -> float:
        return cap.use(impressions, redemptions, redemptions * response.reward)

    every_day = viewing.mean * use(len(shares), accepting.mean * shares.sum())
    tomorrow_at_worst = viewing.high * use(1, accepting.high * response.high.shares[0])
    if every_day == 0:
        return terms.audience_size
    even = ceil(round(FRONT_LOADING * room / every_day, 6))
    safe = floor(round(NIGHT_SHARE * room / tomorrow_at_worst, 6))
    return min(even, safe, terms.audience_size)


def _reason(
    terms: Terms,
    history: FunnelHistory,
    response: Response,
    priors: Priors,
    tightest: str | None,
    quota: int | None,
) -> str:
    if terms.days_gone >= terms.days_total:
        return "ended"
    if terms.audience_size == 0:
        return "behind: small audience"
    if quota == 0:
        return f"on hold: {tightest} is spent or committed"
    if response.redemptions >= terms.redemptions_target:
        return "target reached"

    capped = quota is not None and quota < terms.audience_size - response.acceptances
    due_by_now = terms.redemptions_target * terms.days_gone / terms.days_total
    if response.redemptions + response.likely.due >= floor(ON_TRACK * due_by_now):
        return f"on track, paced by {tightest}" if capped else "on track"

    plan = forecast(replace(terms, prior_reward=response.reward), priors)
    if plan.redemptions < ON_TRACK * terms.redemptions_target:
        cause = f"{plan.limited_by} is too low" if plan.limited_by else "small audience"
        return f"behind: {cause}"
    # Each step of the funnel, over what the target needs at the prior rates.
    needed = plan.impressions * due_by_now / plan.redemptions
    steps = {
        "impressions": (response.impressions + response.impressions_due) / needed,
        "acceptances": response.acceptances_per_impression.mean / priors.acceptances_per_impression,
        "redemptions": response.redemptions_over_prior,
    }
    weakest = min(steps, key=steps.__getitem__)
    recent_offers = np.asarray(history.offers)[: terms.days_gone][-3:].max(initial=0)
    if weakest == "impressions" and capped and recent_offers >= 0.8 * (quota or 0):
        return f"behind: held back by {tightest}"
    return f"behind: few {weakest}"
