"""Who is moved by an offer, learned from randomised holdouts. Arrays in, arrays out: no Spark.

The effect is a share of the response among the treated, plus a correction that is fitted to a
doubly robust pseudo-outcome. The correction stays near zero until the data supports it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spendgraph.core.errors import NotEnoughData
from spendgraph.kernels.rule_regression import FOLDS, Rule, RuleSum, bin_edges, regress, to_bins

MIN_ARM_ROWS = 30
MIN_BUYERS = 10
PRIOR_SHARE, PRIOR_SHARE_SD = 0.2, 0.2  # of the response among the treated, that the offer caused
CORRECTION_DEGREES = 10  # of freedom, roughly: its noise is so many times the mean effect's
SIGNIFICANT_Z = 2.33  # one-sided, 1%


class GateResult(NamedTuple):
    """Qini areas on the later `rows`. `standard_error` is that of their difference."""

    passed: bool
    qini: float
    baseline_qini: float
    standard_error: float
    rows: int


@dataclass(frozen=True)
class UpliftModel:
    """Two sums of rules. The correction sees the response as a further, last column."""

    edges: list[list[float]]
    response_edges: list[float]
    response: list[Rule]
    correction: list[Rule]
    share: float
    quantiles: list[float]

    def predict(self, features: ArrayLike) -> np.ndarray:
        """Each row's estimated effect, in the outcome's unit."""
        return self._response_and_effect(features)[1]

    def factor(self, features: ArrayLike) -> np.ndarray:
        """The effect's quantile among the training rows. Ties take their middle rank."""
        effects, first, ties = np.unique(self.quantiles, return_index=True, return_counts=True)
        return np.interp(self.predict(features), effects, (first + ties / 2) / ties.sum())

    @cached_property
    def _sums(self) -> tuple[RuleSum, RuleSum]:
        return RuleSum(self.response), RuleSum(self.correction)

    def _response_and_effect(self, features: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        columns = _matrix(features).T
        if len(columns) != len(self.edges):
            raise ValueError(f"The model has {len(self.edges)} features, not {len(columns)}.")
        response, effect = np.empty((2, columns.shape[1]))
        for start in range(0, len(effect), 16_384):  # a block stays in the processor's cache
            rows = slice(start, start + 16_384)
            bins = list(map(to_bins, columns[:, rows], self.edges, strict=True))
            response[rows] = self._sums[0](bins)
            bins.append(to_bins(response[rows], self.response_edges))
            effect[rows] = self.share * response[rows] + self._sums[1](bins)
        return response, effect


def fit(
    features: ArrayLike,
    treated: ArrayLike,
    outcome: ArrayLike,
    *,
    propensity: ArrayLike | None = None,
    seed: int = 0,
) -> UpliftModel:
    """Learn the effect of treatment. `propensity` is each row's known chance of being treated.

    Rows with no outcome, or whose arm wasn't left to chance, are left out.
    """
    x = _matrix(features)
    usable, t, y, e = _experiment(treated, outcome, propensity)
    x, y = x[usable], _capped(y)
    unit = y.std()
    y = y / unit
    edges = [bin_edges(column) for column in x.T]
    bins = np.array(list(map(to_bins, x.T, edges, strict=True)))
    # Dealt in turn, so that every fold has its share of each arm and of its buyers.
    folds = np.empty(len(y), int)
    folds[np.lexsort((np.random.default_rng(seed).random(len(y)), y, t))] = (
        np.arange(len(y)) % FOLDS
    )

    response, with_offer = regress(bins, y, 1.0 * t, folds, seed, leaf_rows=50)
    _, without_offer = regress(bins, y, 1.0 * ~t, folds, seed, leaf_rows=50)
    psi = _pseudo_outcome(t, y, (1 - e) * with_offer + e * without_offer, e)
    precision = e * (1 - e)

    level, mean_effect = np.abs(y[t]).mean(), np.average(psi, weights=precision)
    variance = np.sum((precision * (psi - mean_effect)) ** 2) / precision.sum() ** 2 + 1e-12
    # The share is a posterior mean. A negative one reverses the ranking, so it takes clear harm.
    certainty = level**2 / variance + PRIOR_SHARE_SD**-2
    share = (mean_effect * level / variance + PRIOR_SHARE * PRIOR_SHARE_SD**-2) / certainty
    if mean_effect > -SIGNIFICANT_Z * np.sqrt(variance):
        share = max(share, certainty**-0.5)
    response_edges = bin_edges(with_offer * unit)
    bins = np.vstack([bins, to_bins(with_offer * unit, response_edges)])
    leaf_rows = int(50 / precision.mean())
    left = psi - share * with_offer
    offset = float(np.average(left, weights=precision))
    correction, _ = regress(bins, left - offset, precision, folds, seed, leaf_rows)
    # Signal over signal plus noise, if effects differ by about as much as a usual effect.
    signal = (level * max(abs(share), PRIOR_SHARE)) ** 2
    trust = float(signal / (signal + CORRECTION_DEGREES * variance))

    response = [(box, value * unit) for box, value in response]
    correction = [([], offset * unit)] + [(box, value * trust * unit) for box, value in correction]
    model = UpliftModel(edges, response_edges, response, correction, float(share), [])
    model.quantiles.extend(np.quantile(model.predict(x), np.linspace(0, 1, 501)).tolist())
    return model


def qini(
    score: ArrayLike,
    treated: ArrayLike,
    outcome: ArrayLike,
    expected: ArrayLike,
    propensity: ArrayLike,
) -> tuple[float, float]:
    """The mean of psi * (rank - 0.5), for each 1,000 rows, and its standard error.

    `expected` predicts the outcome without having seen it. A missing score ranks last.
    """
    t, y, m, e = (np.asarray(a, float) for a in (treated, outcome, expected, propensity))
    return _area(_pseudo_outcome(t, y, m, e), _centred_ranks(score))


def gate(
    features: ArrayLike,
    treated: ArrayLike,
    outcome: ArrayLike,
    baseline: ArrayLike,
    later: ArrayLike,
    *,
    propensity: ArrayLike | None = None,
    seed: int = 0,
) -> GateResult:
    """Fit on the earlier rows. Pass if, on the later ones, that beats `baseline` and chance."""
    x, late = _matrix(features), np.asarray(later, bool)
    t, y = np.asarray(treated), np.asarray(outcome)
    e = None if propensity is None else np.broadcast_to(propensity, t.shape)
    e_before, e_after = (None, None) if e is None else (e[~late], e[late])
    try:
        usable, t_after, y_after, chance = _experiment(t[late], y[late], e_after)
        model = fit(x[~late], t[~late], y[~late], propensity=e_before, seed=seed)
    except NotEnoughData:
        return GateResult(False, np.nan, np.nan, np.nan, int(late.sum()))
    response, effect = model._response_and_effect(x[late][usable])
    residual = _capped(y_after) - (response - chance * effect)
    psi = _pseudo_outcome(t_after, residual, 0.0, chance)
    ours, theirs = _centred_ranks(effect), _centred_ranks(np.asarray(baseline)[late][usable])

    def area_and_error(ranks: np.ndarray) -> tuple[float, float]:
        # A small holdout that happens to have few buyers understates the usual error. The error
        # over all possible draws of the holdout doesn't, so the larger of the two counts.
        area, error = _area(psi, ranks)
        redrawn = np.sqrt(np.sum((residual * ranks) ** 2 / (chance * (1 - chance)))) / len(psi)
        return area, max(error, 1000 * float(redrawn))

    (area, error), (gain, gain_error) = area_and_error(ours), area_and_error(ours - theirs)
    passed = area > SIGNIFICANT_Z * error and gain > SIGNIFICANT_Z * gain_error
    return GateResult(passed, area, _area(psi, theirs)[0], gain_error, len(psi))


def _matrix(features: ArrayLike) -> np.ndarray:
    matrix = np.asarray(features, float)
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _experiment(
    treated: ArrayLike, outcome: ArrayLike, propensity: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Which rows are usable, and their arm, outcome and propensity."""
    t, y = np.asarray(treated, float), np.asarray(outcome, float)
    e = np.broadcast_to(t.sum() / max(len(t), 1) if propensity is None else propensity, t.shape)
    if not (np.isin(t, (0, 1)).all() and ((e >= 0) & (e <= 1)).all()):
        raise ValueError("`treated` must be 0 or 1, and `propensity` from 0 to 1.")
    usable = np.isfinite(y) & (e > 0) & (e < 1)
    t, y = t[usable] == 1, y[usable]
    if min(t.sum(), (~t).sum()) < MIN_ARM_ROWS:
        raise NotEnoughData(
            f"Uplift needs {MIN_ARM_ROWS} randomised rows in each arm, "
            f"and has {t.sum()} treated and {(~t).sum()} held out."
        )
    if np.count_nonzero(y) < MIN_BUYERS or np.ptp(_capped(y)) == 0:
        raise NotEnoughData(f"Uplift needs {MIN_BUYERS} buyers, and outcomes that differ.")
    return usable, t, y, e[usable]


def _capped(outcome: np.ndarray) -> np.ndarray:
    """The largest 1% of non-zero amounts are capped, so that one buyer can't decide."""
    cap = np.quantile(np.abs(outcome[outcome != 0]), 0.99, method="lower")
    return np.clip(outcome, -cap, cap)


def _pseudo_outcome(t: np.ndarray, y: np.ndarray, m: Any, e: np.ndarray) -> np.ndarray:
    """Its expectation is the row's effect, whatever `m` is. A good `m` lowers its variance."""
    return (t - e) / (e * (1 - e)) * (y - m)


def _centred_ranks(score: ArrayLike) -> np.ndarray:
    values = np.asarray(score, float)
    values = np.where(np.isnan(values), -np.inf, values)
    _, group, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (ties.cumsum() - ties / 2)[group] / len(values) - 0.5


def _area(psi: np.ndarray, ranks: np.ndarray) -> tuple[float, float]:
    if len(psi) < 2:
        return np.nan, np.nan
    terms = 1000 * (psi - psi.mean()) * ranks  # the ranks sum to 0, so centring moves no mean
    return float(terms.mean()), float(terms.std(ddof=1) / np.sqrt(len(terms)))
