from math import isfinite, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spendgraph.kernels.incremental import (
    Effect,
    Trial,
    compare_groups,
    detectable_spend,
    holdout_needed,
    incremental,
    interval,
    pooled,
    residuals,
    verdict,
)


def without_past(treated, spend):
    spend = np.array(spend, dtype=float)
    zeros = np.zeros(len(spend))
    visits = (spend != 0).astype(int)
    return Trial(np.array(treated, bool), zeros + 30, spend, visits, *[zeros] * 4, zeros + np.nan)


def regulars(rng, size, holdout=0.1, ticket_spread=0.3):
    """Customers who keep their own rate of visits and their own ticket, with no effect."""
    rate, ticket = rng.gamma(0.5, 0.2, size), rng.lognormal(3, ticket_spread, size)
    days = rng.integers(1, 31, size)
    visits, recent = rng.poisson(rate * days), rng.poisson(rate * 90)
    year = recent + rng.poisson(rate * 275)
    return Trial(
        rng.random(size) >= holdout,
        days,
        visits * ticket * rng.lognormal(0, ticket_spread, size),
        visits,
        year * ticket,
        year,
        recent * ticket,
        recent,
        np.where(year > 0, np.minimum(rng.exponential(1 / rate), 364), np.nan),
    )


def multiplied(trial, factor):
    added = trial.treated * trial.spend * (factor - 1)
    return trial._replace(spend=trial.spend + added), added.sum()


def test_a_worked_example():
    effect = incremental(without_past([1, 1, 1, 0, 0], [10, 20, 30, 0, 10]), "spend", adjust=False)
    # The means are 20 and 5, and the variance of all five is 130.
    assert effect.total == pytest.approx(3 * 15)
    assert effect.variance == pytest.approx(9 * 130 * (1 / 3 + 1 / 2))
    assert effect.buyers == 4


def test_the_moments_are_those_of_random_splits():
    rng = np.random.default_rng(0)
    residual = rng.exponential(size=200)
    residual -= residual.mean()
    effects = [compare_groups(residual, rng.permutation(200) >= 20, 200) for _ in range(10_000)]
    totals = np.array([effect.total for effect in effects])
    assert min(effect.variance for effect in effects) == pytest.approx(totals.var(), rel=0.05)
    assert effects[0].third_moment == pytest.approx(np.mean(totals**3), rel=0.3)


def test_a_holdout_that_varies_more_gets_welchs_variance():
    effect = incremental(without_past([1] * 8 + [0] * 2, [5] * 8 + [0, 10]), "spend")
    assert effect.variance == pytest.approx(8**2 * 25 / 2)


@pytest.mark.parametrize("outcome", ["spend", "visits"])
def test_the_adjustment_agrees_with_least_squares_on_the_true_form(outcome):
    trial, _ = multiplied(regulars(np.random.default_rng(0), 20_000), 1.1)
    design = np.column_stack(
        [trial.treated, np.ones(20_000), trial.days * getattr(trial, f"{outcome}_before")]
    )
    coefficients, (squares,), *_ = np.linalg.lstsq(design, getattr(trial, outcome))
    shown = trial.treated.sum()
    error = shown * sqrt(squares / 20_000 * np.linalg.inv(design.T @ design)[0, 0])
    effect = incremental(trial, outcome)
    assert effect.total == pytest.approx(shown * coefficients[0], abs=error / 4)
    assert sqrt(effect.variance) == pytest.approx(error, rel=0.1)
    assert effect.variance < incremental(trial, outcome, adjust=False).variance / 2


def test_residuals_ignore_who_was_treated():
    trial = regulars(np.random.default_rng(0), 300)
    swapped = trial._replace(treated=~trial.treated)
    assert np.array_equal(residuals(trial, "spend"), residuals(swapped, "spend"))


def test_the_only_customer_with_a_past_does_not_explain_away_their_own_spend():
    trial = without_past(np.arange(50) < 40, [900] + [0] * 49)
    trial = trial._replace(spend_before=trial.spend * 12, visits_before=trial.visits * 12)
    assert incremental(trial, "spend").total == pytest.approx(900)


def test_one_huge_purchase_in_the_holdout_hides_no_effect():
    trial, truth = multiplied(regulars(np.random.default_rng(0), 20_000), 1.3)
    trial.spend[np.argmin(trial.treated)] = truth
    effect = incremental(trial, "spend")
    low, high = interval(effect, 30)
    assert 0 < low < truth < high < 2 * truth


def test_heavy_tails_are_covered_alone_and_pooled():
    rng = np.random.default_rng(0)
    cases = [multiplied(regulars(rng, 500, 0.5, ticket_spread=1.2), 1.5) for _ in range(400)]
    effects = [incremental(trial, "spend") for trial, _ in cases]
    truths = np.array([truth for _, truth in cases])
    low, high = np.array([interval(effect, 30) for effect in effects]).T
    assert np.mean((low <= truths) & (truths <= high)) >= 0.98
    low, high = interval(pooled(effects), 30)
    assert low < truths.sum() < high


def test_nightly_looks_at_a_small_holdout_seldom_raise_an_alarm():
    rng = np.random.default_rng(0)
    purchases = (rng.random((60, 400)) < 0.01) * rng.lognormal(3, 1.5, (60, 400))
    splits, alarms = rng.random((200, 400)) >= 0.1, set()
    for night, spend in enumerate(purchases.cumsum(axis=0), 1):
        residual = residuals(without_past(splits[0], spend), "spend")
        for number, treated in enumerate(splits):
            effect = compare_groups(residual, treated, np.count_nonzero(spend))
            if verdict(effect, night) != "inconclusive":
                alarms.add(number)
    assert len(alarms) <= 5


@pytest.mark.parametrize(
    ("treated", "spend"), [([], []), ([1, 1], [5, 5]), ([0, 0], [5, 5]), ([1, 0], [0, 0])]
)
def test_an_empty_group_or_no_buyer_has_no_effect(treated, spend):
    assert incremental(without_past(treated, spend), "spend") is None


AMOUNTS = st.just(0) | st.integers(-(10**4), 10**9)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(AMOUNTS, AMOUNTS), min_size=2, max_size=45))
def test_results_are_finite_and_ordered(customers):
    spend, before = np.array(customers, dtype=float).T
    trial = without_past(np.arange(len(spend)) > 0, spend)
    trial = trial._replace(visits=np.ones(len(spend)), spend_before=before, recent_spend=before)
    effect = incremental(trial, "spend")
    low, high = interval(effect, 1)
    assert all(map(isfinite, (*effect, low, high)))
    assert low <= effect.total <= high


def test_pooled_effects_add():
    both = pooled([Effect(1, 2, 3, 4, 5, 6), Effect(10, 20, 30, 40, 50, 60)])
    assert both == (11, 22, 33, 44, 55, 66, 2)
    assert verdict(pooled([]), 30) == "inconclusive"


def test_skew_widens_one_side():
    assert interval(Effect(0, 100, 0, 50), 30) == pytest.approx((-32.8, 32.8), abs=0.05)
    assert interval(Effect(0, 100, -1000, 50), 30) == pytest.approx((-32.8, 49.0), abs=0.05)


def test_four_campaigns_put_back_half_the_tail_and_keep_their_verdict():
    effect = Effect(40, 100, 0, 50, tail=10, tail_variance=600)
    assert interval(effect, 30) == pytest.approx((7.2, 72.8), abs=0.05)
    assert interval(effect._replace(campaigns=4), 30) == pytest.approx((7.2, 110.6), abs=0.05)


def test_a_verdict_needs_a_clear_interval_and_enough_buyers():
    assert verdict(Effect(33, 100, 0, 20), 30) == "positive"
    assert verdict(Effect(-33, 100, 0, 20), 30) == "negative"
    assert verdict(Effect(33, 100, 0, 20), 3) == "inconclusive"
    assert verdict(Effect(999, 100, 0, 19), 30) == "inconclusive"


def test_the_detectable_spend_is_found_four_times_in_five():
    rng = np.random.default_rng(0)
    treated, total = np.arange(3000) >= 300, detectable_spend(3000, 0.1, 25**2, 30)
    spends = rng.normal(100, 25, (500, 3000)) + treated * total / 2700
    effects = [incremental(without_past(treated, spend), "spend", False) for spend in spends]
    assert np.mean([verdict(e, 30) == "positive" for e in effects]) == pytest.approx(0.8, abs=0.05)


def test_the_holdout_needed_just_detects_the_increment():
    share = holdout_needed(50_000, 400, 1.0, 30)
    assert share < 0.5
    assert detectable_spend(50_000, share, 400, 30) == pytest.approx(50_000 * (1 - share))


def test_nothing_is_detectable():
    for design in [(0, 0.1, 4), (99, 0, 4), (99, 1, 4), (99, 0.1, 0), (99, 0.1, np.nan)]:
        assert detectable_spend(*design, 30) is None
    for design in [(0, 4, 1), (99, 0, 1), (99, 4, 0), (99, 4, -1), (99, 400, 1)]:
        assert holdout_needed(*design, 30) is None
