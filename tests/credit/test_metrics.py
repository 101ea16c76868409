import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score, roc_curve

from spendgraph.credit.calibration import fit_sigmoid, grades
from spendgraph.credit.metrics import auc_interval, deciles, measure, stability_index


def scored(rows):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=rows).round(1)
    return scores, rng.random(rows) < expit(1.5 * scores - 2)


def test_figures_match_scikit_learn():
    scores, defaulted = scored(500)
    probabilities, weights = expit(scores - 2), np.where(defaulted, 1.0, 3.0)
    figures = measure(defaulted, probabilities, weights, np.arange(500))
    false_alarms, hits, _ = roc_curve(defaulted, probabilities)
    base_rate = defaulted.sum() / weights.sum()
    assert figures["auc"] == pytest.approx(roc_auc_score(defaulted, probabilities))
    assert figures["ks"] == pytest.approx((hits - false_alarms).max())
    assert figures["brier"] == pytest.approx(
        brier_score_loss(defaulted, probabilities, sample_weight=weights)
    )
    assert figures["default_recall"] == np.mean(probabilities[defaulted] > base_rate)


def test_interval_matches_a_bootstrap():
    scores, defaulted = scored(600)
    draws = np.random.default_rng(1).integers(600, size=(400, 600))
    aucs = [roc_auc_score(defaulted[rows], scores[rows]) for rows in draws]
    expected = np.quantile(aucs, [0.025, 0.975])
    assert auc_interval(defaulted, scores, np.arange(600)) == pytest.approx(expected, abs=0.01)


def test_repeating_a_merchant_does_not_narrow_the_interval():
    scores, defaulted = scored(200)
    rows = np.repeat(np.arange(200), 5)
    once = auc_interval(defaulted, scores, np.arange(200))
    assert auc_interval(defaulted[rows], scores[rows], rows) == pytest.approx(once)


def test_stability_index_of_a_worked_example():
    bins, later = np.array([0, 0, 1, 1, 0, 1, 1, 1]), np.arange(8) >= 4
    expected = -0.25 * np.log(0.5) + 0.25 * np.log(1.5)
    assert stability_index(bins, later, np.ones(8)) == pytest.approx(expected)


def test_deciles_keep_missing_values_apart():
    assert deciles(np.append(np.arange(20.0), np.nan)).tolist() == [*np.arange(20) // 2, -1]


def test_sigmoid_recovers_the_truth_from_a_weighted_sample():
    scores, defaulted = scored(60_000)
    kept = defaulted | (np.arange(60_000) % 4 == 0)
    sigmoid = fit_sigmoid(scores[kept], defaulted[kept], np.where(defaulted[kept], 1.0, 4.0))
    assert (sigmoid.slope, sigmoid.intercept) == pytest.approx((1.5, -2), abs=0.05)


def test_a_backwards_score_gets_the_base_rate():
    scores, defaulted = scored(2000)
    sigmoid = fit_sigmoid(-scores, defaulted, np.ones(2000))
    assert sigmoid(scores) == pytest.approx(defaulted.mean(), abs=0.001)


def test_a_grade_begins_at_its_bound():
    assert grades(np.array([0, 0.099, 0.1, 0.5, 1]), (0.1, 0.5)).tolist() == list("AABCC")
