from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spendgraph.kernels.sugeno import fuzzy_density, solve_lambda, sugeno_integral, vagueness


def integral(beliefs, densities):
    return sugeno_integral(np.array([beliefs], dtype=float), np.array(densities, dtype=float))[0]


@pytest.mark.parametrize(
    ("densities", "expected"),
    [
        # For two members, λ = (1 - g₁ - g₂) / (g₁ g₂).
        ([0.2, 0.3], 25 / 3),
        ([0.8, 0.5], -0.75),
        ([1e-6, 1e-6], (1 - 2e-6) / 1e-12),
        # Here Eq. 4 is 0.006 λ² + 0.11 λ - 0.4 = 0.
        ([0.1, 0.3, 0.2], (-0.11 + np.sqrt(0.11**2 + 4 * 0.006 * 0.4)) / 0.012),
        ([0.1, 0.2, 0.7], 0),
        ([1.0, 0.4], -1),
        ([0.9] * 100, -1),
    ],
)
def test_lambda_of_worked_examples(densities, expected):
    assert solve_lambda(np.array(densities)) == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize(
    ("beliefs", "densities", "expected"),
    [
        # λ = 0: the measures are 0.2, 0.5, 1, and the minima 0.2, 0.5, 0.1.
        ([0.9, 0.6, 0.1], [0.2, 0.3, 0.5], 0.5),
        # λ = -1: the measures are 0.5, 0.75, 1, and the minima 0.5, 0.75, 0.3.
        ([0.3, 0.9, 0.8], [1.0, 0.5, 0.5], 0.75),
        # λ = 3.10910: the measures are 0.3, 0.4 + 0.03 λ, 1.
        ([0.6, 0.7, 0.1], [0.1, 0.3, 0.2], 0.493273),
        # One member, or none with a say: the whole set still has measure 1.
        ([0.8], [0.3], 0.8),
        ([0.8, 0.4], [0, 0], 0.4),
    ],
)
def test_integral_of_worked_examples(beliefs, densities, expected):
    assert integral(beliefs, densities) == pytest.approx(expected, abs=1e-6)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0.01, 1)), min_size=2, max_size=6))
def test_integral_is_the_best_minimum_over_all_subsets(members):
    beliefs, densities = np.transpose(members)
    lam = solve_lambda(densities)

    def measure(subset):
        if abs(lam) < 1e-9:
            return densities[subset].sum()
        return (np.prod(1 + lam * densities[subset]) - 1) / lam

    everyone = range(len(members))
    subsets = [list(subset) for size in everyone for subset in combinations(everyone, size + 1)]
    assert measure(subsets[-1]) == pytest.approx(1, abs=1e-6)
    expected = max(min(beliefs[subset].min(), measure(subset)) for subset in subsets)
    assert integral(beliefs, densities) == pytest.approx(expected, abs=1e-6)


def test_vagueness_runs_from_zero_to_one():
    assert vagueness(np.array([0.0, 1.0])) == 0
    assert vagueness(np.array([0.5, 0.5])) == pytest.approx(1)


def test_density_is_recall_discounted_by_vagueness():
    beliefs, in_class = np.array([1, 0.75, 0.25, 0]), np.array([True, True, True, False])
    assert fuzzy_density(beliefs, in_class) == pytest.approx(2 / 3 * np.exp(-0.811278 / 2))
