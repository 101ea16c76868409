import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

from spendgraph.core.errors import NotEnoughData
from spendgraph.credit.candidates import as_forest
from spendgraph.credit.history import arrange
from spendgraph.credit.mapping import map_in_turn
from spendgraph.credit.reasons import fit_points
from spendgraph.credit.scorecard import Scorecard, fit_scorecard
from spendgraph.credit.settings import CreditSettings
from spendgraph.credit.validation import later_decisions, validate
from spendgraph.kernels import archive
from spendgraph.studies.credit.correct_rates import correct_rates
from spendgraph.studies.credit.evaluation import compare

pytestmark = pytest.mark.filterwarnings("error")

QUICK = CreditSettings(members=3)


def loans(rows, seed=0, intercept=-2.2):
    """The four inputs of a scorecard, and each loan's true probability of default."""
    rng = np.random.default_rng(seed)
    debt, cash, noise = rng.normal(size=(3, rows))
    form = rng.choice(["company", "sole trader"], rows)
    truth = expit(intercept + 1.2 * debt - 0.8 * cash + 1.2 * (form == "sole trader"))
    features = pd.DataFrame(
        {
            "debt": np.exp(debt),
            "cash": cash,
            "legal form": form,
            "noise": np.where(rng.random(rows) < 0.1, np.nan, noise),
            "reference": [f"loan {row}" for row in range(rows)],
            "empty": None,
        }
    )
    decided = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    merchants = pd.Series(rng.integers(rows, size=rows)).astype(str)
    return (
        features,
        pd.Series(rng.random(rows) < truth),
        pd.Series(decided.date),
        merchants,
    ), truth


@pytest.fixture(scope="module")
def trained():
    return fit_scorecard(*loans(700)[0], QUICK, 0)


@pytest.fixture
def scorecard(trained):
    return trained[0]


@pytest.fixture
def metrics(trained):
    return trained[1]


def test_the_best_on_later_decisions_serves(metrics, scorecard):
    aucs = metrics.query("metric == 'auc'").set_index("candidate")
    assert list(aucs.index) == ["ensemble", "logistic", "boosting", "baseline"]
    assert list(aucs) == ["metric", "segment", "value", "baseline", "sample_size"]
    assert scorecard.name == aucs.value.idxmax()
    assert set(aucs.segment) == {"later decisions"}
    assert set(aucs.baseline) == {0.5}
    assert aucs.sample_size.between(200, 210).all()


@pytest.mark.parametrize("model", ["ensemble", "logistic", "boosting"])
def test_a_fixed_model_is_calibrated_to_the_true_rate_after_sampling(model):
    settings = CreditSettings(model=model, members=3, max_training_rows=1000)
    fitted, _ = fit_scorecard(*loans(8000, intercept=-4)[0], settings, 0)
    (features, *_), truth = loans(5000, seed=1, intercept=-4)
    probabilities = fitted.score(features).default_probability
    assert fitted.name == model
    assert probabilities.mean() == pytest.approx(truth.mean(), rel=0.15)
    for rows in np.split(np.argsort(probabilities.to_numpy()), 4):
        assert probabilities[rows].mean() == pytest.approx(truth[rows].mean(), rel=0.2, abs=0.005)


def test_reasons_name_what_raises_the_risk(scorecard):
    features = pd.DataFrame(
        {"debt": [30, 0.05], "cash": [-3, 3], "legal form": ["sole trader", "company"], "noise": 0},
        index=["risky", "sound"],
    )
    scores = scorecard.score(features)
    assert scores.grade.to_dict() == {"risky": "G", "sound": "A"}
    assert scores.reasons.to_dict() == {
        "risky": ["debt is very high", "cash is very low", "legal form is sole trader"],
        "sound": [],
    }


def test_reasons_follow_the_model_and_not_what_correlates_with_it():
    (features, *rest), _ = loans(300)
    audited = np.arange(300) % 3 == 0
    features = features.assign(audited=audited, twin=audited)
    history = arrange(features, *rest, QUICK, 0)
    points = fit_points(
        lambda rows: (rows.noise.isna() * 2.0 - rows.audited).to_numpy(), history, 0
    )
    merchant = features[:1].assign(audited=False, twin=False, noise=np.nan)
    assert points.reasons(merchant) == [["noise is missing", "audited is low"]]
    assert points.fidelity > 0.99


def test_scoring_tolerates_new_values_absent_columns_and_no_rows(scorecard):
    odd = pd.DataFrame({"legal form": ["trust", None], "debt": [np.inf, "n/a"], "new": 1})
    assert scorecard.score(odd).default_probability.between(0, 1, inclusive="neither").all()
    assert list(scorecard.score(odd[:0])) == ["default_probability", "grade", "reasons"]


def test_row_order_column_order_and_spread_change_nothing(metrics, scorecard):
    def pickled(function, items):
        return map_in_turn(*pickle.loads(pickle.dumps((function, items))))

    inputs, _ = loans(700)
    features, *rest = (part.sample(frac=1, random_state=1) for part in inputs)
    again, figures = pickle.loads(
        pickle.dumps(fit_scorecard(features.iloc[:, ::-1], *rest, QUICK, 0, pickled))
    )
    pd.testing.assert_frame_equal(figures, metrics, rtol=0, atol=1e-9)
    pd.testing.assert_frame_equal(
        again.score(features, pickled).sort_index(), scorecard.score(inputs[0]), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("columns", [["noise"], ["empty", "reference"], []])
def test_the_base_rate_serves_when_nothing_beats_it(columns):
    (features, defaulted, *rest), _ = loans(400)
    fitted, _ = fit_scorecard(features[columns], defaulted, *rest, QUICK, 0)
    scores = fitted.score(features)
    assert fitted.name == "baseline"
    assert scores.default_probability.to_numpy() == pytest.approx(defaulted.mean())
    assert not scores.reasons.map(len).any()


def test_the_base_rate_serves_on_fewer_than_200_rows():
    assert fit_scorecard(*loans(190)[0], QUICK, 0)[0].name == "baseline"


def test_copies_of_a_merchant_cannot_pass_for_skill():
    rng = np.random.default_rng(0)
    merchants = pd.Series(np.repeat(np.arange(120), 6))
    features = pd.DataFrame(rng.normal(size=(120, 5))[merchants])
    defaulted = pd.Series((rng.random(120) < 0.4)[merchants])
    decided = pd.Series(np.tile(pd.date_range("2022-01-01", periods=6), 120))
    assert fit_scorecard(features, defaulted, decided, merchants, QUICK, 0)[0].name == "baseline"


def test_later_outcomes_reach_no_validation_probability():
    def train_on_mean_debt_of_defaults(history, *_):
        centre = history.features.debt[history.defaulted].mean()
        return lambda features, _: -np.abs(features.debt.to_numpy() - centre)

    run = partial(validate, trainers={"probe": train_on_mean_debt_of_defaults}, settings=QUICK)
    history = arrange(*loans(1000)[0], QUICK, 0)
    before = run(history, seed=0, mapper=map_in_turn)
    history.defaulted[before.evaluated] ^= True
    after = run(history, seed=0, mapper=map_in_turn)
    assert history.decided[after.evaluated].min() > history.decided[~after.evaluated].max()
    pd.testing.assert_frame_equal(after.probabilities, before.probabilities)


def test_validation_learns_only_outcomes_that_were_known_when_the_judged_were_decided():
    inputs, _ = loans(2000)
    known_on, learnt = pd.to_datetime(inputs[2]) + pd.Timedelta(days=180), []

    def spy(history, *_):
        learnt.append(history.decided.max())
        return lambda features, _: features.debt.to_numpy()

    history = arrange(*inputs, QUICK, 0, known_on)
    found = validate(history, {"spy": spy}, QUICK, 0, map_in_turn)
    gap = history.decided[found.evaluated].min() - max(learnt)
    assert found.segment == "later decisions" and 180 <= gap.astype(int) < 185


def test_correct_rates_tell_training_rows_from_test_rows():
    def by_heart(history, *_):
        known = history.features.reference[history.defaulted]
        return lambda features, _: features.reference.isin(known).to_numpy() - 0.5

    history = arrange(*loans(500)[0], QUICK, 0)
    tables = correct_rates(history, QUICK, 0, trainers={"memory": by_heart})
    training, test, compared = tables.values()
    assert all("10 runs" in title for title in tables) and list(training["mean"]) == [1, 1, 1]
    assert list(test["mean"]) == pytest.approx([1, 0, 1 - history.default_rate], abs=0.005)
    assert compared.loc[0, ["training: bad", "test: bad"]].tolist() == [1, 0]


def test_one_date_cannot_be_split_in_time():
    (features, defaulted, decided, merchants), _ = loans(1000)
    history = arrange(features, defaulted, decided.map(lambda _: decided[0]), merchants, QUICK, 0)
    assert not later_decisions(history, 30).any()


@pytest.mark.parametrize(("rows", "defaults"), [(0, 0), (100, 0), (100, 7)])
def test_too_few_defaults_are_counted(rows, defaults):
    (features, _, decided, _), _ = loans(rows)
    ids = pd.Series(range(rows))
    with pytest.raises(NotEnoughData, match=f"needs 30 merchants that defaulted.* {defaults}\\."):
        fit_scorecard(features, ids < defaults, decided, ids, QUICK, 0)


def test_grade_bounds_must_rise():
    with pytest.raises(ValidationError, match="above the one before"):
        CreditSettings(grade_bounds=(0.2, 0.1))


def test_the_comparison_agrees_with_the_scorecard_and_sees_drift(metrics, scorecard):
    inputs, _ = loans(700)
    features, _, decided, _ = inputs
    models, calibration, score_psi, indicator_psi = compare(*inputs, QUICK, 0).values()
    models = models.set_index("candidate")
    served = metrics.query("metric == 'auc'").set_index("candidate").value
    assert models.index[models.serves].tolist() == [scorecard.name]
    assert models.auc[served.index].to_numpy() == pytest.approx(served.to_numpy())
    assert len(models) == 8
    assert (models.auc.drop("baseline") > 0.7).all()
    assert (calibration.groupby("candidate").decisions.sum() == models.sample_size.max()).all()
    assert max(score_psi.psi.max(), indicator_psi.psi.max()) < 0.2

    features.loc[decided > decided.sort_values().iloc[500], "cash"] -= 2
    _, _, score_psi, indicator_psi = compare(*inputs, QUICK, 0).values()
    assert indicator_psi.query("psi > 0.25").indicator.tolist() == ["cash"]
    assert score_psi.set_index("candidate").psi["logistic"] > 0.25


@pytest.mark.parametrize("model", ["ensemble", "logistic", "boosting"])
def test_a_stored_scorecard_gives_the_same_scores(model):
    inputs, _ = loans(700)
    fitted, _ = fit_scorecard(*inputs, CreditSettings(members=2, factors=3, model=model), 0)
    stored = archive.load(archive.dump(fitted), Scorecard)
    assert stored.name == model
    pd.testing.assert_frame_equal(stored.score(inputs[0]), fitted.score(inputs[0]), rtol=0)


def test_stored_boosted_trees_give_scikit_learns_log_odds():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((2000, 3)) < 0.2, np.nan, rng.normal(size=(2000, 3)))
    values = values.astype(np.float32)
    defaulted = np.isnan(values[:, 0]) ^ (values[:, 1] + rng.normal(size=2000) > 0)
    model = HistGradientBoostingClassifier(max_iter=20).fit(values[:1000], defaulted[:1000])
    twice = np.hstack([np.nan_to_num(values, nan=gap) for gap in (-np.inf, np.inf)])
    assert as_forest(model).predict(twice)[:, 0] == pytest.approx(model.decision_function(values))
