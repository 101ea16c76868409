import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

from public_data import public_data
from spendgraph.core.errors import NotEnoughData, UserError
from spendgraph.credit.ensemble import FuzzyIntegralEnsemble, draw_bags
from spendgraph.credit.preparation import Preparation
from spendgraph.credit.sampling import merchant_folds
from spendgraph.credit.svm import Svm

pytestmark = pytest.mark.filterwarnings("error")


def ring(rows=400):
    """Defaults lie far from the centre, where no line can find them."""
    points = np.random.default_rng(0).normal(size=(rows, 2))
    return points, np.linalg.norm(points, axis=1) > 1.7


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"kernel": "polynomial", "scaling": "standard"},
        {"scaling": "standard", "members": 3, "bag_rows": 70},
        {"members": 1},
    ],
)
def test_it_learns_a_curved_boundary_inside_scikit_learn(parameters):
    ensemble = FuzzyIntegralEnsemble(**parameters)
    assert cross_val_score(ensemble, *ring(), cv=2, scoring="roc_auc").min() > 0.95


def test_it_predicts_the_labels_it_was_given():
    points, defaulted = ring()
    labels = np.where(defaulted, "written off", "repaid")
    ensemble = FuzzyIntegralEnsemble().fit(points, labels)
    assert np.mean(ensemble.predict(points) == labels) > 0.9
    assert ensemble.predict_proba(points).sum(axis=1) == pytest.approx(1)
    with pytest.raises(NotFittedError):
        clone(ensemble).predict(points)


def test_members_train_and_score_through_the_mapper():
    batches = []

    def backwards_and_pickled(function, items):
        batches.append(len(items))
        function, items = pickle.loads(pickle.dumps((function, items)))
        return [pickle.loads(pickle.dumps(function(item))) for item in items[::-1]][::-1]

    points, defaulted = ring()
    ensemble = FuzzyIntegralEnsemble(members=4)
    expected = clone(ensemble).fit(points, defaulted).predict_proba(points)
    ensemble.fit(points, defaulted, mapper=backwards_and_pickled)
    assert np.array_equal(ensemble.predict_proba(points, backwards_and_pickled), expected)
    assert batches == [3, 4, 4]


@pytest.mark.parametrize(("kernel", "theirs"), [("rbf", "rbf"), ("polynomial", "poly")])
def test_an_svm_matches_libsvm_with_defaults_weighted_up(kernel, theirs):
    points, defaulted = ring(700)
    weights = {False: 350 / (~defaulted).sum(), True: 350 / defaulted.sum()}
    expected = SVC(kernel=theirs, gamma=0.3, coef0=1, C=2, class_weight=weights)
    margins = Svm(kernel, 0.3, 2).fit(points, defaulted).decision_function(points)
    assert margins == pytest.approx(
        expected.fit(points, defaulted).decision_function(points), abs=0.02
    )


@pytest.mark.parametrize("seed", range(10))
def test_folds_and_bags_keep_merchants_whole_and_hold_both_outcomes(seed):
    rng = np.random.default_rng(seed)
    merchants = rng.integers(rng.integers(15, 400), size=1000)
    defaulted = rng.random(1000) < rng.choice([0.02, 0.3, 0.95])
    folds = merchant_folds(defaulted, merchants, rng)
    bags = draw_bags(defaulted, merchants, 12, 100, rng)
    assert (np.sum(folds, axis=0) == 1).all()
    assert {len(bag) for bag, _ in bags} == {100}
    for inside, outside in [*bags, *((~fold, fold) for fold in folds)]:
        assert not set(merchants[inside]) & set(merchants[outside])
        assert set(defaulted[inside]) == set(defaulted[outside]) == {False, True}


def test_outliers_are_clipped_where_training_put_the_limit():
    values = np.append(np.linspace(-1, 1, 99), 50)
    preparation = Preparation("standard", clip_deviations=2)
    preparation.fit_transform(pd.DataFrame({"x": values}), np.arange(100))
    clipped = values.clip(max=values.mean() + 2 * values.std())
    limit = (clipped.max() - clipped.mean()) / clipped.std()
    matrix = preparation.transform(pd.DataFrame({"x": [50, 1e9, np.inf]}))
    assert matrix[:, 0] == pytest.approx(limit, abs=1e-3)


def test_factor_analysis_finds_the_common_factor():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(500, 1))
    features = pd.DataFrame(factor + 0.5 * rng.normal(size=(500, 8)))
    (found,) = Preparation("standard", factors=1).fit_transform(features, np.arange(500)).T
    assert abs(np.corrcoef(found, factor[:, 0])[0, 1]) > 0.97


def test_only_columns_that_can_teach_something_are_kept():
    merchants = np.arange(100) // 10
    features = pd.DataFrame(
        {
            "null": None,
            "constant": 7.0,
            "same text": "a",
            "infinite": np.inf,
            "reference": [f"merchant {merchant}" for merchant in merchants],
            "decimal": [Decimal(row) for row in range(100)],
            "flag": [True, False, None, True] * 25,
            "huge": [1e308, -1e308, np.inf, 0] * 25,
            "mcc": ["0742", "5411"] * 50,
            "nullable": pd.array([1, None] * 50, dtype="Int64"),
        }
    )
    preparation = Preparation(clip_deviations=3)
    assert np.isfinite(preparation.fit_transform(features, merchants)).all()
    assert {kept.name: type(kept).__name__ for kept in preparation.indicators_} == {
        **dict.fromkeys(["decimal", "flag", "huge", "nullable"], "Numeric"),
        "mcc": "Text",
    }


def test_unusable_outcomes_are_refused():
    points, _ = ring(30)
    with pytest.raises(NotEnoughData, match="2 merchants with each outcome"):
        FuzzyIntegralEnsemble().fit(points, np.arange(30) == 0)
    with pytest.raises(UserError, match="two outcomes"):
        FuzzyIntegralEnsemble().fit(points, np.arange(30) % 3)


def test_two_merchants_of_each_outcome_are_enough():
    points = np.array([[0.0], [0.1], [1.0], [1.1]])
    ensemble = FuzzyIntegralEnsemble().fit(points, [0, 0, 1, 1])
    assert ensemble.predict(points).tolist() == [0, 0, 1, 1]


def test_auc_on_german_loans():
    loans = pd.read_csv(public_data("credit/german.csv"))
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    aucs = cross_val_score(
        FuzzyIntegralEnsemble(), loans.drop(columns="bad"), loans.bad, cv=folds, scoring="roc_auc"
    )
    assert aucs.mean() >= 0.78
