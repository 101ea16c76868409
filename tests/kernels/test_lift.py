from math import isfinite, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import binom, norm

from spendgraph.kernels.lift import Lift, critical_value, detectable_lift, measure_lift

# Treated, held out, purchase rate.
DESIGNS = [(90_000, 10_000, 0.02), (4_500, 500, 0.05), (900, 100, 0.3), (1_800, 200, 0.02)]


def trials(treated, held_out, rate, lift):
    rng = np.random.default_rng(0)
    counts = rng.binomial([treated, held_out], [rate * (1 + lift), rate], (500, 2))
    return [measure_lift(treated, buyers, held_out, other, 30) for buyers, other in counts.tolist()]


@pytest.mark.parametrize("nights", [1, 7, 30, 365])
def test_the_boundary_is_where_the_mixed_likelihood_ratio_reaches_40(nights):
    walk = critical_value(nights) * sqrt(nights)

    def weighted_ratio(drift):
        return np.exp(drift * walk - drift**2 * nights / 2) * norm.pdf(drift, scale=1 / sqrt(3))

    assert quad(weighted_ratio, -5, 7, points=[walk / (nights + 3)])[0] == pytest.approx(40)


@pytest.mark.parametrize("growth", [0, 1])
def test_a_random_walk_seldom_crosses_the_boundary(growth):
    """With growth 1, each night brings more variance than the last, as staggered entry does."""
    variances = np.arange(1, 61) ** growth
    walks = np.random.default_rng(0).normal(0, np.sqrt(variances), (20_000, 60)).cumsum(axis=1)
    bounds = np.sqrt(variances.cumsum()) * [critical_value(night) for night in range(1, 61)]
    assert 0.005 < (abs(walks) > bounds).any(axis=1).mean() < 0.025


def test_the_night_of_the_first_draw_counts_as_one():
    assert critical_value(0) == critical_value(1)


@pytest.mark.parametrize("design", DESIGNS)
def test_the_interval_covers_a_planted_effect(design):
    covered = [t.low <= 0.25 and (t.high is None or t.high >= 0.25) for t in trials(*design, 0.25)]
    assert np.mean(covered) >= 0.99


def test_a_handful_of_buyers_gets_no_verdict():
    assert measure_lift(900, 2, 100, 2, 6).verdict == "inconclusive"
    assert measure_lift(900, 0, 100, 19, 30).verdict == "inconclusive"
    assert measure_lift(900, 0, 100, 20, 30).verdict == "negative"


@pytest.mark.parametrize("held_out", [3, 8, 20, 50, 100])
def test_a_tiny_holdout_raises_no_more_false_alarms(held_out):
    treated, rate = 9 * held_out, 0.02
    false_alarms = sum(
        binom.pmf(buyers, treated, rate) * binom.pmf(others, held_out, rate)
        for buyers in range(min(treated, 40))
        for others in range(min(held_out, 10))
        if measure_lift(treated, buyers, held_out, others, 30).verdict != "inconclusive"
    )
    assert false_alarms < 0.002


def test_large_counts_agree_with_the_normal_approximation():
    result = measure_lift(900_000, 19_800, 100_000, 2_000, 30)
    error = 3.279 * sqrt(1 / 19_800 - 1 / 900_000 + 1 / 2_000 - 1 / 100_000)
    assert result.lift == pytest.approx(0.1)
    assert [result.low, result.high] == pytest.approx(1.1 * np.exp([-error, error]) - 1, abs=1e-3)
    assert result.verdict == "positive"


def test_zero_counts():
    for counts in [(0, 0, 0, 0), (50, 5, 0, 0), (0, 0, 50, 5), (50, 0, 50, 0)]:
        assert measure_lift(*counts, 30) == Lift(None, None, None, "inconclusive")
    only_treated = measure_lift(100, 30, 100, 0, 30)
    only_held_out = measure_lift(100, 0, 100, 30, 30)
    assert (only_treated.lift, only_treated.high, only_treated.verdict) == (None, None, "positive")
    assert (only_held_out.lift, only_held_out.low, only_held_out.verdict) == (-1, -1, "negative")


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 5) | st.integers(0, 10**7), min_size=4, max_size=4), st.integers(0, 999)
)
def test_results_are_finite_and_ordered(counts, nights):
    buyers, rest, others, other_rest = counts
    result = measure_lift(buyers + rest, buyers, others + other_rest, others, nights)
    known = [value for value in (-1, result.low, result.lift, result.high) if value is not None]
    assert all(map(isfinite, known))
    assert known == sorted(known)


def test_a_tenth_on_two_percent_needs_925_000_customers():
    assert detectable_lift(925_000, 0.1, 0.02, 30) == pytest.approx(0.1, abs=1e-4)
    found = [trial.verdict == "positive" for trial in trials(832_500, 92_500, 0.02, 0.1)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("design", [(0, 0.1, 0.1), (99, 0, 0.1), (99, 0.1, 0), (10, 0.1, 0.5)])
def test_no_lift_is_detectable(design):
    assert detectable_lift(*design, 30) is None
