"""Indicators of any kind to a numeric matrix. All is learned from the training rows alone."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.decomposition import FactorAnalysis

NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean"}
# Ranks with unit variance span this much. A gap, or a change of text value, is set as far away.
SPAN = np.sqrt(12)
MAX_LEVELS = 30
# Rarer values teach nothing. This is also what removes ids and free text.
MIN_MERCHANTS_PER_LEVEL = 5
# Products of multiples of this step add up exactly, so the number of BLAS threads on the machine
# that trains a model cannot change it.
STEP = 2.0**-12


@dataclass(frozen=True)
class Numeric:
    """A numeric indicator, as it was in training."""

    name: Hashable
    low: float
    high: float
    mean: float
    deviation: float
    knots: np.ndarray
    knot_ranks: np.ndarray
    has_gaps: bool

    def read(self, features: pd.DataFrame) -> np.ndarray:
        return _numbers(_column(features, self.name))

    def ranks(self, features: pd.DataFrame) -> np.ndarray:
        """The share of training values below each value, counting ties as half; NaN if missing."""
        values = self.read(features)
        return np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.knot_ranks))

    def encode(self, features: pd.DataFrame, scaling: str) -> np.ndarray:
        """The value on a unit scale (0 if missing), and a flag if training had gaps."""
        if scaling == "ranks":
            scaled = (self.ranks(features) - 0.5) * SPAN
        else:
            scaled = (self.read(features).clip(self.low, self.high) - self.mean) / self.deviation
        flags = [np.isnan(scaled) * SPAN] if self.has_gaps else []
        return np.column_stack([np.nan_to_num(scaled), *flags])


@dataclass(frozen=True)
class Text:
    """A text indicator and its common values. The empty string stands for a missing one."""

    name: Hashable
    levels: list[str]

    def codes(self, features: pd.DataFrame) -> np.ndarray:
        """Each value's position in `levels`; -1 if it is rare or new."""
        return pd.Index(self.levels).get_indexer(_texts(_column(features, self.name)))

    def encode(self, features: pd.DataFrame, scaling: str) -> np.ndarray:
        """One flag per level."""
        flags = self.codes(features)[:, None] == np.arange(len(self.levels))
        return flags * SPAN / np.sqrt(2)


def describe(
    features: pd.DataFrame, merchants: np.ndarray, clip_deviations: float = 0
) -> list[Numeric | Text]:
    """The indicators that vary, in order of name."""
    indicators = [
        _numeric(name, _numbers(column), clip_deviations)
        if infer_dtype(column, skipna=True) in NUMERIC_KINDS
        else _text(name, _texts(column), merchants)
        for name, column in sorted(features.items(), key=lambda item: str(item[0]))
    ]
    return [indicator for indicator in indicators if indicator]


@dataclass
class Preparation:
    """Clip, scale, fill and flag the indicators; then, if asked, reduce them to factors."""

    scaling: str = "ranks"
    clip_deviations: float = 0
    factors: int = 0
    indicators_: list[Numeric | Text] = field(default_factory=list)
    centre_: np.ndarray | None = None
    loadings_: np.ndarray | None = None

    def fit_transform(self, features: pd.DataFrame, merchants: np.ndarray) -> np.ndarray:
        self.indicators_, self.loadings_ = describe(features, merchants, self.clip_deviations), None
        matrix = self.transform(features)
        if not 0 < self.factors < min(matrix.shape):
            return matrix
        # The tolerance is on a log-likelihood summed over rows.
        analysis = FactorAnalysis(self.factors, tol=0.01 * len(matrix), svd_method="lapack")
        self.centre_ = analysis.fit(matrix).mean_
        self.loadings_ = analysis.transform(np.eye(matrix.shape[1]) + self.centre_)
        return self.transform(features)

    def transform(self, features: pd.DataFrame) -> np.ndarray:
        """One finite row per row. An absent column counts as missing."""
        blocks = [indicator.encode(features, self.scaling) for indicator in self.indicators_]
        matrix = np.hstack(blocks) if blocks else np.zeros((len(features), 1))
        if self.loadings_ is not None and self.centre_ is not None:
            matrix = (matrix - self.centre_) @ self.loadings_
        return np.round(matrix / STEP) * STEP


def _numeric(name: Hashable, values: np.ndarray, clip_deviations: float) -> Numeric | None:
    known, finite = values[~np.isnan(values)], values[np.isfinite(values)]
    if not len(finite):
        return None
    # Squares of anything larger would overflow.
    finite = finite.clip(-1e100, 1e100)
    low, high = finite.min(), finite.max()
    if clip_deviations:
        reach = clip_deviations * finite.std()
        low, high = np.clip([finite.mean() - reach, finite.mean() + reach], low, high)
    clipped = np.sort(known.clip(low, high))
    has_gaps = len(known) < len(values)
    if low == high and not has_gaps:
        return None
    knots = np.unique(clipped[np.linspace(0, len(clipped) - 1, 1001).astype(int)])
    below, up_to = clipped.searchsorted(knots, "left"), clipped.searchsorted(knots, "right")
    knot_ranks = (below + up_to) / (2 * len(clipped))
    deviation = (clipped - low).std() or 1.0
    return Numeric(name, low, high, clipped.mean(), deviation, knots, knot_ranks, has_gaps)


def _text(name: Hashable, values: np.ndarray, merchants: np.ndarray) -> Text | None:
    support = pd.Series(merchants).groupby(values).nunique()
    common = support[support >= MIN_MERCHANTS_PER_LEVEL].nlargest(MAX_LEVELS)
    return Text(name, sorted(common.index)) if len(common) and len(support) > 1 else None


def _column(features: pd.DataFrame, name: Hashable) -> pd.Series:
    return features[name] if name in features else pd.Series(np.nan, index=features.index)


def _numbers(column: pd.Series) -> np.ndarray:
    return pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)


def _texts(column: pd.Series) -> np.ndarray:
    return column.astype("string").fillna("").to_numpy(dtype=object)
