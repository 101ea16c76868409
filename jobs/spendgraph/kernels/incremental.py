"""The spend and visits that a campaign caused, against its holdout. See docs/methods/lift.md."""

from math import sqrt
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import nnls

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


def incremental(trial: Trial, outcome: Outcome, adjust: bool = True) -> Effect | None:
    """The number treated, times the gap between the two groups' mean residuals.

    None if a group is empty or nobody bought.
    """
    treated = np.asarray(trial.treated, dtype=bool)
    size, shown, buyers = len(treated), int(treated.sum()), int(np.count_nonzero(trial.visits))
    held_out = size - shown
    if shown == 0 or held_out == 0 or buyers == 0:
        return None

    residual = residuals(trial, outcome, adjust)
    offered, control = residual[treated], residual[~treated]
    # A small holdout often lacks the big spenders, so its own variance is too low. The variance
    # over all splits of these customers isn't; Welch's is larger if the offer evens spend out.
    over_splits = residual.var(ddof=1) * (1 / shown + 1 / held_out)
    welch = offered.var() / shown + control.var() / held_out
    third_moment = (residual**2 @ residual) / size * (1 / shown**2 - 1 / held_out**2)
    return Effect(
        total=float(shown * (offered.mean() - control.mean())),
        variance=float(shown**2 * max(over_splits, welch)),
        third_moment=float(shown**3 * third_moment),
        buyers=buyers,
    )


def residuals(trial: Trial, outcome: Outcome, adjust: bool = True) -> np.ndarray:
    """Each outcome less what the past predicts, capped and centred. `treated` is never read."""
    observed = np.asarray(getattr(trial, outcome), dtype=float)
    capped = min(MAX_CAPPED, int(np.count_nonzero(trial.visits)) // BUYERS_PER_CAPPED)
    plain = _winsorised(observed - observed.mean(), capped)
    if not adjust:
        return plain
    unexplained = observed - _predicted(trial, observed)
    adjusted = _winsorised(unexplained - unexplained.mean(), capped)
    return adjusted if adjusted @ adjusted < plain @ plain else plain


def pooled(effects: list[Effect]) -> Effect:
    """The effect of several campaigns together."""
    return Effect(
        total=sum((effect.total for effect in effects), 0.0),
        variance=sum((effect.variance for effect in effects), 0.0),
        third_moment=sum((effect.third_moment for effect in effects), 0.0),
        buyers=sum(effect.buyers for effect in effects),
    )


def interval(effect: Effect, nights: int) -> tuple[float, float]:
    """Tonight's bounds of the confidence sequence for the total.

    A few big spenders in a small holdout pull the total far down, and seldom as far up. The
    Cornish-Fisher term for that skew widens the one side, and never narrows the other.
    """
    critical = critical_value(nights)
    margin = critical * sqrt(effect.variance)
    skew = (critical**2 - 1) / 6 * effect.third_moment / effect.variance if margin else 0.0
    return effect.total - margin - max(skew, 0), effect.total + margin - min(skew, 0)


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
    # Variance grows with the mean, so big customers weigh less, as in a Poisson regression.
    weighted = features / np.maximum(features.sum(axis=0), 1e-9)

    folds = [slice(fold, None, FOLDS) for fold in range(FOLDS)]
    grams = np.array([weighted[:, fold] @ features[:, fold].T for fold in folds])
    moments = np.array([weighted[:, fold] @ observed[fold] for fold in folds])
    # One customer's worth of ridge keeps empty and repeated features solvable.
    gram, moment = grams.sum(axis=0) + np.eye(len(features)) / len(features), moments.sum(axis=0)
    predicted = np.empty(len(observed))
    for fold, own_gram, own_moment in zip(folds, grams, moments, strict=True):
        root = np.linalg.cholesky(gram - own_gram)
        coefficients, _ = nnls(root.T, np.linalg.solve(root, moment - own_moment))
        predicted[fold] = coefficients @ features[:, fold]
    return predicted


def _winsorised(values: np.ndarray, count: int) -> np.ndarray:
    """The `count` values furthest from 0 are pulled in to the next furthest, then all centred."""
    cap = np.partition(np.abs(values), -count - 1)[-count - 1]
    clipped = np.clip(values, -cap, cap)
    return clipped - clipped.mean()
