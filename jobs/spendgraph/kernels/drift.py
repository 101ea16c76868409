"""How far a model's inputs and scores have moved: the population stability index (PSI)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import chdtri

BINS = 11
"""Ten for values, and the last for those that are missing, or are rare words."""
WATCH, DRIFTED = 0.1, 0.25
FALSE_ALARMS = 0.001
"""The chance that sampling alone gives an unchanged input a status other than stable."""
MIN_PERIOD_ROWS = 30


@dataclass(frozen=True)
class Reference:
    """What a model learnt from, as counts. It holds no row."""

    bins: dict[str, np.ndarray | list[str]]
    """For each feature, the edges of its deciles or its commonest words."""
    counts: np.ndarray
    """Periods x features x BINS. The first period is all the rows together."""

    @classmethod
    def of(cls, rows: pd.DataFrame, periods: Any = None) -> Reference:
        """`periods` labels each row, where they come from several dates."""
        blank = cls({name: _bins(column) for name, column in rows.items()}, np.empty(0))
        parts = [] if periods is None else [part for _, part in rows.groupby(np.asarray(periods))]
        parts = [rows, *(part for part in parts if len(part) >= MIN_PERIOD_ROWS)]
        return cls(blank.bins, np.array([blank.tally(part) for part in parts]))

    def tally(self, rows: Any) -> np.ndarray:
        """Features x BINS, from columns by name. The tallies of separate rows add up."""
        return np.array([_tally(rows[name], bins) for name, bins in self.bins.items()])

    def compare(self, counts: np.ndarray) -> pd.DataFrame:
        """feature, psi and status.

        An input that moves with the seasons has not drifted, so the status goes by the period
        that is most like the present.
        """
        counts = np.reshape(counts, self.counts.shape[1:])
        if not counts.any():
            return pd.DataFrame(columns=["feature", "psi", "status"])
        psi = stability_index(self.counts, counts)
        freedom = np.maximum(np.count_nonzero(self.counts + counts, axis=-1) - 1, 1)
        noise = chdtri(freedom, FALSE_ALARMS) * (1 / self.counts.sum(-1) + 1 / counts.sum(-1))
        least = np.where(psi > noise, psi, 0).min(axis=0).round(9)
        status = np.array(["stable", "watch", "drifted"])[np.digitize(least, [WATCH, DRIFTED])]
        return pd.DataFrame({"feature": list(self.bins), "psi": psi[0], "status": status})


def stability_index(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Σ (q - p) ln(q / p) over the last axis. An empty bin counts as half a row.

    >>> float(stability_index(np.array([500, 500]), np.array([750, 250])).round(3))
    0.275
    """
    filled = (np.maximum(n, np.where(before + after > 0, 0.5, 1e-12)) for n in (before, after))
    p, q = (n / n.sum(-1, keepdims=True) for n in filled)
    return ((q - p) * np.log(q / p)).sum(-1)


def _bins(column: pd.Series) -> np.ndarray | list[str]:
    if not is_numeric_dtype(column):
        counts = column.dropna().astype(str).value_counts().sort_index()
        return list(counts[counts >= 5].nlargest(BINS - 1).index)
    values = _numbers(column)
    finite = np.sort(values[np.isfinite(values)])
    if not len(finite):
        return finite
    edges = finite[np.arange(1, BINS - 1) * len(finite) // (BINS - 1)]
    # A value that fills several deciles, such as 0, gets a bin to itself.
    repeated = edges[1:][edges[1:] == edges[:-1]]
    return np.unique([*edges, *np.nextafter(repeated, np.float32(-np.inf))])


def _numbers(column: Any) -> np.ndarray:
    if not isinstance(column, np.ndarray):
        column = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return column.astype(np.float32)


def _tally(column: Any, bins: np.ndarray | list[str]) -> np.ndarray:
    if isinstance(bins, list):
        return np.bincount(pd.Index(bins).get_indexer(column.astype("str")) % BINS, minlength=BINS)
    values = _numbers(column)
    known = len(values) - np.count_nonzero(np.isnan(values))
    above = [known, *(np.count_nonzero(values > edge) for edge in bins)]
    return np.array([*-np.diff([*above, *[0] * (BINS - len(above))]), len(values) - known])
