from math import isfinite, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from spendgraph.kernels.lift import Lift, detectable_lift, measure_lift

# Treated, held out, purchase rate.
DESIGNS = [(90_000, 10_000, 0.02), (4_500, 500, 0.05), (900, 100, 0.3), (1_800, 200, 0.02)]


def trials(treated, held_out, rate, lift):
    rng = np.random.default_rng(0)
    counts = rng.binomial([treated, held_out], [rate * (1 + lift), rate], (1000, 2))
    return [measure_lift(treated, buyers, held_out, others) for buyers, others in counts.tolist()]


@pytest.mark.parametrize("design", DESIGNS)
def test_no_effect_is_called_significant_one_time_in_twenty(design):
    assert 30 <= sum(trial.verdict != "inconclusive" for trial in trials(*design, 0)) <= 70


@pytest.mark.parametrize("design", DESIGNS)
def test_the_interval_covers_a_planted_effect(design):
    covered = [t.low <= 0.25 and (t.high is None or t.high >= 0.25) for t in trials(*design, 0.25)]
    assert 930 <= sum(covered) <= 970


@pytest.mark.parametrize("held_out", [3, 8, 20, 50, 100])
def test_a_tiny_holdout_raises_no_more_false_alarms(held_out):
    treated, rate = 9 * held_out, 0.02
    false_alarms = sum(
        binom.pmf(buyers, treated, rate) * binom.pmf(others, held_out, rate)
        for buyers in range(min(treated, 40))
        for others in range(min(held_out, 10))
        if measure_lift(treated, buyers, held_out, others).verdict != "inconclusive"
    )
    assert false_alarms < 0.06


def test_large_counts_agree_with_the_normal_approximation():
    result = measure_lift(900_000, 19_800, 100_000, 2_000)
    error = 1.96 * sqrt(1 / 19_800 - 1 / 900_000 + 1 / 2_000 - 1 / 100_000)
    assert result.lift == pytest.approx(0.1)
    assert [result.low, result.high] == pytest.approx(1.1 * np.exp([-error, error]) - 1, abs=5e-4)
    assert result.verdict == "positive"


def test_zero_counts():
    for counts in [(0, 0, 0, 0), (50, 5, 0, 0), (0, 0, 50, 5), (50, 0, 50, 0)]:
        assert measure_lift(*counts) == Lift(None, None, None, "inconclusive")
    only_treated, only_held_out = measure_lift(100, 30, 100, 0), measure_lift(100, 0, 100, 30)
    assert (only_treated.lift, only_treated.high, only_treated.verdict) == (None, None, "positive")
    assert (only_held_out.lift, only_held_out.low, only_held_out.verdict) == (-1, -1, "negative")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 5) | st.integers(0, 10**7), min_size=4, max_size=4))
def test_results_are_finite_and_ordered(counts):
    buyers, rest, others, other_rest = counts
    result = measure_lift(buyers + rest, buyers, others + other_rest, others)
    known = [value for value in (-1, result.low, result.lift, result.high) if value is not None]
    assert all(map(isfinite, known))
    assert known == sorted(known)


def test_a_tenth_on_two_percent_needs_427_000_customers():
    assert detectable_lift(427_000, 0.1, 0.02) == pytest.approx(0.1, abs=1e-4)
    found = [trial.verdict == "positive" for trial in trials(384_300, 42_700, 0.02, 0.1)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("design", [(0, 0.1, 0.1), (99, 0, 0.1), (99, 0.1, 0), (10, 0.1, 0.5)])
def test_no_lift_is_detectable(design):
    assert detectable_lift(*design) is None
