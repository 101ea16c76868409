from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest

from spendgraph.campaigns.login import draw_offers
from spendgraph.kernels import gram, rfm, salience
from spendgraph.kernels.draw import draw
from spendgraph.kernels.geo import distance_km, unit_vectors
from spendgraph.kernels.groups import median_by
from spendgraph.kernels.hashing import hash_ids, uniform
from spendgraph.kernels.tiers import tier_floors

SEEDS = range(12)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("merchants", [15, 2000])
def test_shared_customers_equal_counted_pairs(seed, merchants, monkeypatch):
    monkeypatch.setattr(gram, "_EDGES_PER_CHUNK", 10)
    rng = np.random.default_rng(seed)
    customer, merchant = rng.integers(0, 30, seed * 20), rng.integers(0, 15, seed * 20)
    baskets = [sorted(set(merchant[customer == c])) for c in range(30)]
    expected = Counter(
        pair for basket in baskets if len(basket) <= 6 for pair in combinations(basket, 2)
    )
    visited = np.array([shop for basket in baskets for shop in basket], np.int32)
    later, size = gram.later_visits(np.repeat(range(30), list(map(len, baskets))))
    for group in range(3):
        part = gram.part_for((visited % 3 == group) & (size <= 6), visited, later)
        chunks = gram.shared_customers(*part, rng.permutation(merchants))
        assert sorted(edge for chunk in chunks for edge in zip(*chunk, strict=True)) == sorted(
            (*pair, shared) for pair, shared in expected.items() if pair[0] % 3 == group
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_tiers_are_the_best_of_all_cuts(seed):
    values = np.random.default_rng(seed).lognormal(2, 1, 40).round() + 1

    def scatter(floors):
        tier = np.digitize(values, floors)
        return sum(np.log(values[tier == n]).var() * (tier == n).sum() for n in range(3))

    best = min(map(scatter, combinations(np.unique(values)[1:], 2)))
    assert scatter(tier_floors(values, logarithms=True)) == pytest.approx(best)


def test_tiers_of_few_values():
    assert tier_floors(np.array([2.0, 2.0]), logarithms=True) == (2, np.inf)
    assert tier_floors(np.array([1.0, 9.0]), logarithms=True) == (9, 9)


@pytest.mark.parametrize("seed", SEEDS)
def test_medians(seed):
    rng = np.random.default_rng(seed)
    group, values = rng.integers(0, 9, 25), rng.integers(0, 10**9, 25)
    expected = [np.median(values[group == g]) if g in group else np.nan for g in range(10)]
    np.testing.assert_array_equal(median_by(group, values, 10), expected)


def test_habits_of_a_worked_customer():
    rows = [(0, 1, 0, 1000), (0, 1, 0, 500), (0, 1, 29, 500), (0, 1, 65, 1000), (1, 2, 100, 100)]
    history = rfm.Purchases(*np.array(rows).T)
    found = rfm.rfm_features(
        history, np.full(3, 0.3), np.array([True, False, False]), observed_days=120
    )
    assert list(zip(found.customer, found.category, strict=True)) == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 2),
    ]
    assert list(found.features["months"]) == [0, 2 / 4, 0, 1 / 4]
    assert (found.features["purchases"][1], found.features["spend"][1]) == (1, 7.5)
    weights = 0.5 ** (np.arange(120) / 30)
    assert found.features["rate_30"][1] == pytest.approx(
        30 * weights[[0, 29, 65]].sum() / weights.sum(), rel=1e-5
    )

    earlier = rfm.rfm_features(
        history.as_of(30), np.full(3, 0.3), np.zeros(3, bool), observed_days=90
    )
    assert list(earlier.features["idle_days"]) == [35, 70]
    assert list(rfm.days_to_next(history, 30, earlier, 3)) == [1, np.inf]


def test_hashes_are_uniform_independent_and_fixed_for_good():
    customers, campaigns = hash_ids([f"c{n}" for n in range(40_000)]), hash_ids(["a", "b"])
    chances = [
        uniform(customers, campaign, purpose) for campaign in campaigns for purpose in ("x", "y")
    ]
    assert np.abs(np.corrcoef(chances) - np.eye(4)).max() < 0.02
    assert np.abs(np.histogram(chances[0], 10, (0, 1))[0] / 4000 - 1).max() < 0.06
    # A change here would move customers into and out of every running holdout.
    assert uniform(customers[:1], campaigns[0], "holdout", 0)[0] == pytest.approx(0.212009002)


def row(campaign, salience, merchant=None, servable=True):
    return {
        "customer_id": "c",
        "campaign_id": campaign,
        "merchant_id": merchant or campaign,
        "salience": salience,
        "servable": servable,
    }


def test_draw_frequencies_match_the_weights():
    rows = [row("a", 0.6), row("b", 0.29), row("c", 0.1), row("d", -0.4)]
    weights, trials = {"a": 0.6, "b": 0.29, "c": 0.1, "d": 0.01}, 6000
    seen = Counter(
        tuple(r["campaign_id"] for r in draw_offers(rows, 2, str(n))) for n in range(trials)
    )
    for first, second in permutations(weights, 2):
        chance = weights[first] * weights[second] / (1 - weights[first])
        assert abs(seen[first, second] / trials - chance) < 4 * np.sqrt(chance / trials)


def test_the_login_draw_keeps_the_rules():
    rows = [row("a", 0.9, "m"), row("b", 0.9, "m"), row("c", 0.9, servable=False), row("d", 0.1)]
    for nonce in map(str, range(50)):
        drawn = draw_offers(rows, 5, nonce)
        assert sorted(r["merchant_id"] for r in drawn) == ["d", "m"]
        assert drawn == draw_offers(rows[::-1], 5, nonce)
    assert draw_offers([], 5, "n") == []


def test_a_holdout_is_recorded_only_where_it_would_have_been_shown():
    held_out = np.array([False, True, False, True, True])
    merchant, everyone = np.array([0, 1, 2, 0, 3]), np.ones(5, bool)
    rank = draw(np.zeros(5, np.int32), merchant, np.array([1.0, 3, 4, 2, 5]), everyone, held_out, 2)
    assert list(rank) == [1, 2, 2, 0, 0]


@pytest.mark.parametrize("outlets", [1, 2, 8, 9, 300])
def test_the_nearest_outlet_is_the_nearest_of_all(outlets):
    rng = np.random.default_rng(outlets)
    homes, shops = (rng.uniform([-60, -180], [70, 180], (n, 2)) for n in (200, outlets + 1))
    shops[1:] = shops[1:][np.argsort(shops[1:, 0])]  # the first is another campaign's
    people, places = unit_vectors(*homes.T), unit_vectors(*shops.T)
    found = [salience._distance_km(people, person, places, 1, outlets + 1) for person in range(200)]
    assert found == pytest.approx([distance_km(*home, *shops[1:].T).min() for home in homes])
