"""The spend and visits that a campaign caused, against its holdout. See docs/methods/lift.md."""

from math import sqrt
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from spendgraph.kernels.lift import Verdict, critical_value, detectable_errors, verdict_of

FOLDS = 5
MAX_CAPPED = 5
BUYERS_PER_CAPPED = 20
IDLE_SCALE_DAYS = 30

Outcome = Literal["spend", "visits"]


class Trial(NamedTuple):
    """One entry per drawn customer, in a fixed order that doesn't depend on `treated`."""

    treated: np.ndarray
    days: np.ndarray  # observed since the customer's own first draw
    spend: np.ndarray  # at the advertiser in those days, net of refunds
    visits: np.ndarray
    spend_before: np.ndarray  # in the 365 days before the first draw
    visits_before: np.ndarray
    recent_spend: np.ndarray  # in the last 90 of those
    recent_visits: np.ndarray
    idle_days: np.ndarray  # from the last purchase to the first draw; NaN if none in the year


class Effect(NamedTuple):
    """An increment, summed over the treated. Every field adds across independent holdouts."""

    total: float
    variance: float
    third_moment: float  # of the error in `total`
    buyers: int  # in both groups
    tail: float = 0.0  # what capping took from `total`
    tail_variance: float = 0.0  # and from `variance`
    campaigns: int = 1


def incremental(trial: Trial, outcome: Outcome, adjust: bool = True) -> Effect | None:
    """What the offer added to the outcome. None if a group is empty or nobody bought."""
    treated, buyers = np.asarray(trial.treated, dtype=bool), int(np.count_nonzero(trial.visits))
    if treated.all() or not treated.any() or buyers == 0:
        return None
    residual, uncapped = _capped_and_uncapped(trial, outcome, adjust)
    effect, whole = (compare_groups(each, treated, buyers) for each in (residual, uncapped))
    return effect._replace(
        tail=whole.total - effect.total, tail_variance=max(whole.variance - effect.variance, 0.0)
    )


def compare_groups(residual: np.ndarray, treated: np.ndarray, buyers: int) -> Effect:
    """The number treated, times the gap between the groups' means of a centred residual."""
    control = residual[~treated]
    size, held_out = len(residual), len(control)
    shown = size - held_out
    squares, control_squares, control_sum = residual @ residual, control @ control, control.sum()
    shown_mean, control_mean = -control_sum / shown, control_sum / held_out
    # A small holdout often lacks the big spenders, so its own variance is too low. The variance
    # over all splits of these customers isn't; Welch's is larger if the offer evens spend out.
    over_splits = squares / (size - 1) * (1 / shown + 1 / held_out)
    welch = ((squares - control_squares) / shown - shown_mean**2) / shown
    welch += (control_squares / held_out - control_mean**2) / held_out
    third_moment = (residual**2 @ residual) / size * (1 / shown**2 - 1 / held_out**2)
    return Effect(
        total=float(shown * (shown_mean - control_mean)),
        variance=float(shown**2 * max(over_splits, welch)),
        third_moment=float(shown**3 * third_moment),
        buyers=buyers,
    )


def residuals(trial: Trial, outcome: Outcome, adjust: bool = True) -> np.ndarray:
    """Each outcome less what the past predicts, capped and centred. `treated` is never read."""
    return _capped_and_uncapped(trial, outcome, adjust)[0]


def pooled(effects: list[Effect]) -> Effect:
    """The effect of several campaigns together."""
    if not effects:
        return Effect(0.0, 0.0, 0.0, 0)
    return Effect(*map(sum, zip(*effects, strict=True)))


def interval(effect: Effect, nights: int) -> tuple[float, float]:
    """Tonight's bounds of the confidence sequence for the total.

    A few big spenders in a small holdout pull the total far down, and seldom as far up. The
    Cornish-Fisher term for that skew widens the one side, and never narrows the other.

    Over k campaigns, capping's bias grows as k and the error as sqrt(k). So the interval stretches
    to cover the total with 1 - 1 / sqrt(k) of the tail put back, unless that would undo a verdict.
    """
    critical = critical_value(nights)
    margin = critical * sqrt(effect.variance)
    skew = (critical**2 - 1) / 6 * effect.third_moment / effect.variance if margin else 0.0
    low, high = effect.total - margin - max(skew, 0), effect.total + margin - min(skew, 0)

    share = 1 - 1 / sqrt(effect.campaigns)
    restored = effect.total + share * effect.tail
    reach = critical * sqrt(effect.variance + share * effect.tail_variance)
    return (
        low if low > 0 else min(low, restored - reach),
        high if high < 0 else max(high, restored + reach),
    )


def verdict(effect: Effect, nights: int) -> Verdict:
    return verdict_of(*interval(effect, nights), effect.buyers)


def detectable_spend(
    audience: int, holdout_share: float, spend_variance: float, nights: int
) -> float | None:
    """The smallest total that is called positive on the last night four times in five.

    (critical value + z_0.8) * sqrt(v * n * (1 - h) / h), for a variance v per customer.
    """
    if audience <= 0 or not 0 < holdout_share < 1 or not spend_variance > 0:
        return None
    variance = spend_variance * audience * (1 - holdout_share) / holdout_share
    return detectable_errors(nights) * sqrt(variance)


def holdout_needed(
    audience: int, spend_variance: float, spend_per_treated: float, nights: int
) -> float | None:
    """The smallest holdout share that detects this increment; None if even a half doesn't.

    It solves h * (1 - h) = (critical value + z_0.8)² * v / (n * increment²).
    """
    if audience <= 0 or not spend_variance > 0 or not spend_per_treated > 0:
        return None
    product = detectable_errors(nights) ** 2 * spend_variance / (audience * spend_per_treated**2)
    return 2 * product / (1 + sqrt(1 - 4 * product)) if product <= 0.25 else None


def _capped_and_uncapped(trial: Trial, outcome: Outcome, adjust: bool) -> tuple[np.ndarray, ...]:
    """The adjustment is dropped where it would raise the variance."""
    observed = np.asarray(getattr(trial, outcome), dtype=float)
    capped = min(MAX_CAPPED, int(np.count_nonzero(trial.visits)) // BUYERS_PER_CAPPED)
    choices = [observed, observed - _predicted(trial, observed)] if adjust else [observed]
    centred = (each - each.mean() for each in choices)
    pairs = ((_winsorised(each, capped), each) for each in centred)
    return min(pairs, key=lambda pair: pair[0] @ pair[0])


def _predicted(trial: Trial, observed: np.ndarray) -> np.ndarray:
    """Days observed, times a daily rate that is linear in the past, with no negative coefficient.

    Each fold is predicted from the others, so a customer's own response is never explained away.
    """
    idle = np.nan_to_num(np.asarray(trial.idle_days, dtype=float), nan=np.inf)
    past = [trial.spend_before, trial.recent_spend, trial.visits_before, trial.recent_visits]
    features = np.array([np.ones(len(idle)), np.exp(-idle / IDLE_SCALE_DAYS), *past], dtype=float)
    np.maximum(features, 0, out=features)
    features *= np.asarray(trial.days, dtype=float)
    means = features.mean(axis=1, keepdims=True)
    features /= np.where(means > 0, means, 1)

    folds = [slice(fold, None, FOLDS) for fold in range(FOLDS)]
    grams, moments = np.empty((FOLDS, len(means), len(means))), np.empty((FOLDS, len(means)))
    blocks = [np.ascontiguousarray(features[:, fold]) for fold in folds]
    for number, (fold, block) in enumerate(zip(folds, blocks, strict=True)):
        # Variance grows with the mean, so big customers weigh less, as in a Poisson regression.
        weighted = block / np.maximum(block.sum(axis=0), 1e-9)
        grams[number], moments[number] = weighted @ block.T, weighted @ observed[fold]
    # One customer's worth of ridge keeps empty and repeated features solvable.
    gram, moment = grams.sum(axis=0) + np.eye(len(features)) / len(features), moments.sum(axis=0)
    predicted = np.empty(len(observed))
    for fold, block, own_gram, own_moment in zip(folds, blocks, grams, moments, strict=True):
        root = np.linalg.cholesky(gram - own_gram)
        coefficients, _ = nnls(root.T, np.linalg.solve(root, moment - own_moment))
        predicted[fold] = coefficients @ block
    return predicted


def _winsorised(values: np.ndarray, count: int) -> np.ndarray:
    """The `count` values furthest from 0 are pulled in to the next furthest, then all centred."""
    cap = np.partition(np.abs(values), -count - 1)[-count - 1]
    clipped = np.clip(values, -cap, cap)
    return clipped - clipped.mean()
