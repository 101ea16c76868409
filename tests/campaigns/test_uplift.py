"""The uplift model, against planted effects, sums worked by hand and real experiments."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.uplift import cross_validated, gate_on_split, load
from public_data import public_data
from spendgraph.campaigns.uplift import UpliftModel, fit, gate, qini
from spendgraph.core.errors import NotEnoughData
from spendgraph.kernels import archive


def trial(rows, effect, *, propensity=0.5, seed=0):
    """The chance of buying rises with the first feature, and the offer adds `effect(x)`."""
    random = np.random.default_rng(seed)
    x, treated = random.random((rows, 3)), random.random(rows) < propensity
    return x, treated, random.random(rows) < 0.1 + 0.5 * x[:, 0] + treated * effect(x)


def middling(x):
    return 0.3 * (abs(x[:, 0] - 0.5) < 0.2)


@pytest.fixture(scope="module")
def fitted():
    x, treated, bought = trial(12_000, middling)
    return fit(x, treated, bought), x


def test_neither_sure_things_nor_lost_causes_are_moved(fitted):
    effects = fitted[0].predict([[0.1, 0.5, 0.5], [0.5, 0.5, 0.5], [0.9, 0.5, 0.5]])
    assert effects == pytest.approx([0, 0.3, 0], abs=0.07)


def test_the_factor_is_the_quantile_among_training_rows(fitted):
    model, x = fitted
    effects = model.predict(x)
    below = [(effects < effect).mean() + (effects == effect).mean() / 2 for effect in effects[:200]]
    assert model.factor(x[:200]) == pytest.approx(below, abs=0.01)
    odd = model.factor([[np.nan] * 3, [np.inf] * 3, [-1e300] * 3])
    assert ((odd >= 0) & (odd <= 1)).all()
    assert model.factor(np.empty((0, 3))).shape == (0,)
    with pytest.raises(ValueError, match="3 features, not 2"):
        model.factor(x[:, :2])


def test_a_stored_model_scores_alike_in_any_batch(fitted):
    model, x = fitted
    stored = archive.load(archive.dump(model), UpliftModel)
    assert np.array_equal(stored.factor(np.vstack([x, x]))[len(x) :], model.factor(x))


def test_a_fit_repeats_and_ignores_units():
    x, treated, bought = trial(2_000, middling)
    model = fit(x, treated, bought)
    assert archive.dump(fit(x, 1 * treated, 1.0 * bought)) == archive.dump(model)
    stretched = np.exp(40 * x)
    in_cents = fit(stretched, treated, 128 * bought).predict(stretched)
    assert in_cents == pytest.approx(128 * model.predict(x))


def test_an_interaction_with_missingness_is_found_in_heavy_tailed_spend():
    random = np.random.default_rng(0)
    x, treated = random.random((12_000, 3)), random.random(12_000) < 0.5
    moved = (x[:, 0] < 0.5) & (x[:, 1] > 0.5)
    spend = (random.random(12_000) < 0.2 + 0.5 * moved * treated) * random.lognormal(3, 1, 12_000)
    spend[:2] = 1e9, np.nan
    x[x[:, 0] < 0.5, 0], x[:, 2] = np.nan, 7
    effects = fit(x, treated, spend).predict(x)
    assert effects[moved].mean() == pytest.approx(0.5 * np.exp(3.5), rel=0.25)
    assert abs(effects[~moved].mean()) < 2


def test_campaigns_with_different_holdouts_show_no_false_effect():
    random = np.random.default_rng(0)
    campaign = random.integers(3, size=9_000)
    propensity = np.array([0.5, 0.9, 1])[campaign]
    treated = random.random(9_000) < propensity
    bought = random.random(9_000) < np.array([0.1, 0.7, 0.9])[campaign]
    x = random.random((9_000, 1))
    assert bought[treated].mean() - bought[~treated].mean() > 0.3
    assert abs(fit(x, treated, bought, propensity=propensity).predict(x).mean()) < 0.06


def test_a_small_trial_ranks_by_response():
    agreements = []
    for seed in range(5):
        x, treated, bought = trial(600, lambda x: 0.05, propensity=0.9, seed=seed)
        agreements.append(np.corrcoef(fit(x, treated, bought).predict(x), x[:, 0])[0, 1])
    assert np.median(agreements) > 0.8


def test_features_that_say_nothing_give_a_middling_factor():
    x, treated, bought = trial(300, middling)
    x[:, :2], x[:, 2] = 1, np.nan
    assert fit(x, treated, bought).factor(x) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("treated", "outcome"),
    [
        ([], []),
        ([0, 1] * 5, [0, 0, 1, 1, 1] * 2),
        ([1] * 400, [0, 1] * 200),
        ([0, 1] * 200, [0] * 400),
        ([0, 1] * 200, [1] * 400),
        ([0, 1] * 200, [np.nan] * 400),
    ],
    ids=["empty", "tiny", "one arm", "no buyer", "all buy", "no outcome"],
)
def test_too_little_data_is_refused_and_shuts_the_gate(treated, outcome):
    rows = np.arange(len(treated))
    with pytest.raises(NotEnoughData):
        fit(rows[:, None], treated, outcome)
    judgement = gate(rows[:, None], treated, outcome, rows, rows >= len(rows) / 2)
    assert not judgement.passed and np.isnan(judgement.qini)


def test_qini_by_hand():
    # psi is 1.5, 0.5, -0.5 and -1.5; the centred ranks are 3/8, 1/8, -1/8 and -3/8.
    rest = [1, 0, 1, 0], [1, 0, 0, 1], 0.25, 0.5
    assert qini([4, 3, 2, np.nan], *rest) == pytest.approx((312.5, 250 / np.sqrt(3)))
    assert qini([1, 2, 3, 4], *rest)[0] == pytest.approx(-312.5)
    assert qini([1, 1, 1, 1], *rest) == (0, 0)


def test_qini_finds_the_true_area_and_its_own_spread():
    measured = []
    for seed in range(300):
        x, treated, bought = trial(2_000, lambda x: 0.24 * x[:, 1], propensity=0.9, seed=seed)
        measured.append(qini(x[:, 1], treated, bought, 0.3, 0.9))
    areas, errors = np.transpose(measured)
    assert areas.mean() == pytest.approx(240 / 12, abs=2)
    assert errors.mean() == pytest.approx(areas.std(), rel=0.12)


@pytest.mark.parametrize(
    ("effect", "baseline", "passed"),
    [
        (middling, lambda x: x[:, 0], True),
        (middling, middling, False),
        (lambda x: 0, lambda x: x[:, 0], False),
        (lambda x: 0.2, lambda x: x[:, 0], False),
    ],
    ids=["better", "no better", "no effect", "the same effect for all"],
)
def test_the_gate(effect, baseline, passed):
    x, treated, bought = trial(8_000, effect)
    judgement = gate(x, treated, bought, baseline(x), np.arange(8_000) >= 5_000, propensity=0.5)
    assert (judgement.passed, judgement.rows) == (passed, 3_000)


def test_beating_a_ranking_that_is_worse_than_chance_is_not_enough():
    x, treated, bought = trial(8_000, lambda x: 0.4 * x[:, 1])
    judgement = gate(x[:, 2:], treated, bought, -x[:, 1], np.arange(8_000) >= 2_000)
    assert judgement.qini - judgement.baseline_qini > 3 * judgement.standard_error
    assert not judgement.passed


def test_importing_is_cheap():
    heavy = "{'pyspark', 'sklearn', 'scipy'} & set(sys.modules)"
    program = f"import sys, spendgraph.campaigns.uplift; sys.exit(bool({heavy}))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(("email", "least"), [("womens", 6.5), ("mens", 2.7)])
def test_hillstrom(email, least):
    assert cross_validated(*load(email, public_data("experiments")))["uplift"] >= least


@pytest.mark.slow
def test_the_gate_keeps_uplift_out_of_charity():
    donors = load("charity", public_data("experiments"))
    assert not any(gate_on_split(*donors, seed).passed for seed in range(3))


def test_a_reward_is_priced_at_the_share_of_buyers_whom_offers_moved():
    from spendgraph.campaigns.uplift_training import net_of_rewards

    treated = np.arange(100) < 80  # 32 of 80 buy, and 2 of 20: three in four were moved
    bought = (np.arange(100) < 32) | (np.arange(100) >= 98)
    net = net_of_rewards(bought, treated, np.full(100, 0.8))
    assert net[[0, 50, 90, 99]] == pytest.approx([0.25, 0, 0, 1])
