"""Why a merchant scores badly: an additive table of points, fitted to mimic the served model.

Probing the model once per indicator would multiply the cost of scoring by their number.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from spendgraph.credit.history import Decisions
from spendgraph.credit.preparation import Numeric, Text, describe

MAX_REASONS = 4
# In log-odds: a reason raises the odds of default by at least about a tenth.
MIN_POINTS = 0.1
PROBES = 5000
MIN_PROBES = 25
RANK_EDGES = (0.1, 0.3, 0.7, 0.9)
RANK_WORDS = ("very low", "low", "mid-range", "high", "very high", "missing")


@dataclass(frozen=True)
class Points:
    """Log-odds of default above the portfolio's mean, for each band of each indicator.

    `fidelity` is the share of the model's variance that they explain, on held-out probes.
    """

    indicators: list[Numeric | Text]
    points: np.ndarray
    fidelity: float

    def reasons(self, features: pd.DataFrame) -> list[list[str]]:
        """Per row, the bands that add most to its risk, worst first; ties go by name."""
        bands = _bands(self.indicators, features)
        worst = np.argsort(-self.points[bands], axis=1, kind="stable")[:, :MAX_REASONS]
        phrases = [phrase for indicator in self.indicators for phrase in _phrases(indicator)]
        return [
            [phrases[band] for band in row if self.points[band] >= MIN_POINTS]
            for row in np.take_along_axis(bands, worst, axis=1)
        ]


def fit_points(
    log_odds: Callable[[pd.DataFrame], np.ndarray], history: Decisions, seed: int
) -> Points:
    """Regress the model's log-odds on the bands of its indicators."""
    indicators = describe(history.features, history.merchants)
    probes = _probes(history, np.random.default_rng(seed))
    bands = _bands(indicators, probes)
    band_counts = [len(_phrases(indicator)) for indicator in indicators]
    design = np.zeros((PROBES, sum(band_counts)))
    np.put_along_axis(design, bands, 1, axis=1)
    target, fitted = log_odds(probes), PROBES * 9 // 10
    ridge = Ridge(alpha=10).fit(design[:fitted], target[:fitted])
    mean_points = np.repeat(ridge.coef_[bands].mean(axis=0), band_counts)
    # A band with few probes mostly reflects whatever else those rows held.
    points = np.where(design.sum(axis=0) >= MIN_PROBES, ridge.coef_ - mean_points, 0).round(6)
    return Points(indicators, points, float(ridge.score(design[fitted:], target[fitted:])))


def _probes(history: Decisions, rng: np.random.Generator) -> pd.DataFrame:
    """Real rows, with a third of their values swapped for other rows'.

    Without the swaps an indicator would be blamed for whatever it is correlated with.
    """
    shares = history.weights / history.weights.sum()
    rows = rng.choice(len(history), PROBES, p=shares)
    probes = {}
    for name in sorted(history.features.columns, key=str):
        sources = np.where(rng.random(PROBES) < 1 / 3, rng.permutation(rows), rows)
        probes[name] = history.features[name].array.take(sources)
    return pd.DataFrame(probes)


def _bands(indicators: list[Numeric | Text], features: pd.DataFrame) -> np.ndarray:
    """Rows x indicators: each value's band, numbered across all indicators as the phrases are."""
    bands = np.empty((len(features), len(indicators)), dtype=np.int32)
    first = 0
    for column, indicator in enumerate(indicators):
        if isinstance(indicator, Numeric):
            band = _rank_bands(indicator, indicator.ranks(features))
        else:
            band = indicator.codes(features) + 1
        bands[:, column] = first + band
        first += len(_phrases(indicator))
    return bands


def _rank_bands(indicator: Numeric, ranks: np.ndarray) -> np.ndarray:
    bands = np.digitize(ranks, RANK_EDGES)
    # However common it is, the least value of a flag or a count is low, and the greatest high.
    middle = bands == RANK_WORDS.index("mid-range")
    bands[middle & (ranks == indicator.knot_ranks[0])] -= 1
    bands[middle & (ranks == indicator.knot_ranks[-1])] += 1
    return np.where(np.isnan(ranks), RANK_WORDS.index("missing"), bands)


def _phrases(indicator: Numeric | Text) -> list[str]:
    if isinstance(indicator, Numeric):
        return [f"{indicator.name} is {word}" for word in RANK_WORDS]
    words = ["unusual", *(level[:40] or "missing" for level in indicator.levels)]
    return [f"{indicator.name} is {word}" for word in words]
