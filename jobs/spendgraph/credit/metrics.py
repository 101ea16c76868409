"""How well default probabilities rank, how well they are calibrated, and how far they drift."""

import numpy as np
from scipy.stats import ks_2samp, norm, rankdata

from spendgraph.core.metrics import auc
from spendgraph.kernels import drift


def auc_interval(
    defaulted: np.ndarray, scores: np.ndarray, merchants: np.ndarray
) -> tuple[float, float]:
    """DeLong's 95% interval, with each merchant, not each row, as one independent draw."""
    placements = _placements(defaulted, scores)
    area = placements[defaulted].mean()
    influence = (placements - area) / np.where(defaulted, defaulted.sum(), (~defaulted).sum())
    by_merchant = np.bincount(np.unique(merchants, return_inverse=True)[1], influence)
    margin = norm.ppf(0.975) * np.linalg.norm(by_merchant)
    return max(float(area - margin), 0.0), min(float(area + margin), 1.0)


def measure(
    defaulted: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, merchants: np.ndarray
) -> dict[str, float]:
    """The headline figures. For recall, a row is flagged if it is riskier than the base rate.

    Weights are equal within an outcome, so only the Brier score and the base rate need them.
    """
    probabilities = probabilities.round(9)
    low, high = auc_interval(defaulted, probabilities, merchants)
    flagged = probabilities > round(np.average(defaulted, weights=weights), 9)
    separation = ks_2samp(probabilities[defaulted], probabilities[~defaulted], method="asymp")
    return {
        "auc": auc(defaulted, probabilities),
        "auc_low": low,
        "auc_high": high,
        "ks": float(separation.statistic),
        "brier": float(np.average((probabilities - defaulted) ** 2, weights=weights)),
        "default_recall": float(flagged[defaulted].mean()),
        "false_alarm_rate": float(flagged[~defaulted].mean()),
    }


def deciles(values: np.ndarray) -> np.ndarray:
    """Each value's tenth of the whole, from 0 to 9; -1 if it is missing. Ties stay together."""
    ranks = rankdata(values.round(9), nan_policy="omit") - 0.5
    return np.nan_to_num(10 * ranks // np.isfinite(ranks).sum(), nan=-1).astype(int)


def stability_index(bins: np.ndarray, later: np.ndarray, weights: np.ndarray) -> float:
    """The PSI of the later rows' bins against the earlier rows'."""
    _, bins = np.unique(bins, return_inverse=True)
    counts = [np.bincount(bins[rows], weights[rows], bins.max() + 1) for rows in (~later, later)]
    return float(drift.stability_index(*counts))


def _placements(defaulted: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each row, the share of the other outcome's rows against which it is ranked rightly."""
    others_below = rankdata(scores.round(9))
    for outcome in (defaulted, ~defaulted):
        others_below[outcome] -= rankdata(scores[outcome].round(9))
    return np.where(
        defaulted, others_below / (~defaulted).sum(), 1 - others_below / defaulted.sum()
    )
