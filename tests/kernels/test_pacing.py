from dataclasses import replace
from math import isfinite

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pacing import paced, paper, random_world, run
from spendgraph.kernels.pacing import FunnelHistory, Priors, Terms, forecast, pace

TERMS = Terms(
    days_total=60, days_gone=30, redemptions_target=2000, audience_size=50_000, prior_reward=10
)


def steady(offers=10_000, impressions=3000, acceptances=120, redemptions=40, days=30):
    """The same every day. Redemptions of 10 each come two days after acceptance."""
    accepted_on = np.repeat(np.arange(days - 2), redemptions)
    daily = (np.full(days, count) for count in (offers, impressions, acceptances))
    return FunnelHistory(*daily, accepted_on, accepted_on + 2, np.full(len(accepted_on), 10.0))


def test_closed_loop_keeps_to_the_caps_where_the_paper_does_not():
    worlds = [random_world(seed, most_rewards=600) for seed in range(40)]
    ours, theirs = (np.array([run(w, policy)[0] for w in worlds]) for policy in (paced, paper))
    assert np.quantile(ours, 0.95) <= 1.02
    assert np.median(ours[theirs >= 1]) >= 0.9
    assert np.quantile(theirs, 0.95) > 2


def test_spend_counts_rewards_and_fees_and_no_cap_means_no_quota():
    result = pace(replace(TERMS, impression_fee=0.01, redemption_fee=0.5), steady())
    assert result.spent == pytest.approx(90_000 * 0.01 + 28 * 40 * 10.5)
    assert result.quota is None


def test_commitment_is_what_accepted_offers_go_on_to_cost():
    rng = np.random.default_rng(0)
    accepted_on = np.repeat(np.arange(40), 300)  # three in ten of 1,000 a day
    purchased_on = accepted_on + rng.gamma(2, 3, len(accepted_on)).astype(int)
    rewards = rng.exponential(10, len(accepted_on))
    known = purchased_on + rng.integers(1, 4, len(accepted_on)) < 40
    history = FunnelHistory(
        (), (), np.full(40, 1000), accepted_on[known], purchased_on[known], rewards[known]
    )
    result = pace(replace(TERMS, days_gone=40), history)
    assert result.committed == pytest.approx(rewards[~known & (purchased_on < 60)].sum(), rel=0.1)


def test_a_rush_of_early_redemptions_leaves_the_other_acceptances_committed():
    def committed(acceptances, redemptions):
        early = np.zeros(redemptions, int), np.ones(redemptions, int), np.full(redemptions, 10.0)
        history = FunnelHistory((), (), [acceptances, 0], *early)
        return pace(replace(TERMS, days_gone=2), history).committed

    # By the priors, those who waited 2 days redeem in the other 58 with this chance.
    to_come = 0.35 * (1 + np.array([2, 60]) / 7) ** -2
    chance = (to_come[0] - to_come[1]) / (0.65 + to_come[0])
    assert committed(26, 13) == pytest.approx(13 * chance * 10)


def test_nothing_is_committed_once_the_last_purchase_has_arrived():
    terms, history = replace(TERMS, days_total=30, max_total_cost=1e6), steady()
    result = pace(replace(terms, days_gone=33), history)
    assert (result.quota, result.committed, result.reason) == (0, 0, "ended")


def test_the_quota_spreads_what_is_left_at_the_learned_rate():
    terms = replace(TERMS, max_impressions=90_000 + 30 * 2000)
    quota = pace(terms, steady(offers=1500)).quota  # each offer is seen twice
    assert quota == pytest.approx(1.2 * 2000 / 2, rel=0.01)


def test_events_without_recorded_offers_are_spent_but_teach_no_rate():
    terms = replace(TERMS, max_impressions=90_000 + 30 * 2000)
    assert pace(terms, steady(offers=0)).quota == pytest.approx(1.2 * 2000 / 0.3, rel=0.01)


def test_events_that_lag_a_day_change_little():
    terms, whole = replace(TERMS, max_impressions=100_000, impression_fee=1), steady()
    lagging = replace(whole, impressions=whole.impressions[:-1], acceptances=whole.acceptances[:-1])
    now, later = pace(terms, lagging), pace(terms, whole)
    assert now.spent + now.committed == pytest.approx(later.spent + later.committed, rel=1e-3)
    assert now.quota == pytest.approx(later.quota, rel=0.03)


@pytest.mark.parametrize("days", [1, 2, 30])
def test_the_first_night_cannot_exhaust_a_cap_at_twice_every_prior(days):
    terms = Terms(days, 0, 500, 10**7, prior_reward=10, max_redemption_cost=5000)
    assert 0 < pace(terms, FunnelHistory()).quota * 0.6 * 0.08 * 0.7 * 10 < 5000


@pytest.mark.parametrize(
    ("changes", "history", "reason"),
    [
        ({}, steady(), "on track"),
        ({"max_total_cost": 25_000}, steady(), "on track, paced by max_total_cost"),
        ({"redemptions_target": 1000}, steady(), "target reached"),
        ({"max_impressions": 90_000}, steady(), "on hold: max_impressions is spent or committed"),
        ({}, steady(10_000, 300, 12, 4), "behind: few impressions"),
        ({}, steady(10_000, 3000, 12, 4), "behind: few acceptances"),
        ({}, steady(redemptions=4), "behind: few redemptions"),
        ({"audience_size": 1000}, steady(1000, 300, 12, 4), "behind: small audience"),
        ({"max_total_cost": 3000}, steady(1000, 300, 12, 4), "behind: max_total_cost is too low"),
        ({"max_total_cost": 19_000}, steady(50_000, 300, 12, 4), "behind: few impressions"),
        (
            {"max_total_cost": 19_000, "audience_size": 10**6},
            replace(steady(4000, 1200, 48, 16), rewards=np.full(448, 25)),
            "behind: max_total_cost is too low",
        ),
        (
            {"max_impressions": 170_000},
            FunnelHistory([0] * 29 + [20_000], [0] * 29 + [6000], [0] * 29 + [240]),
            "behind: held back by max_impressions",
        ),
    ],
)
def test_reasons(changes, history, reason):
    assert pace(replace(TERMS, **changes), history).reason == reason


def test_forecast_agrees_with_customers_who_follow_the_priors():
    rng, size = np.random.default_rng(0), 200_000
    accepted_on = rng.exponential(1 / (0.3 * 0.04), size).astype(int)
    purchased_on = accepted_on + (7 * rng.pareto(2, size)).astype(int)
    redemptions = np.sum((purchased_on < 60) & (rng.random(size) < 0.35))
    expected = forecast(replace(TERMS, audience_size=size, redemption_fee=1))
    assert expected.acceptances == pytest.approx(np.sum(accepted_on < 60), rel=0.01)
    assert expected.cost == pytest.approx(11 * redemptions, rel=0.02)
    assert expected.limited_by is None


def test_forecast_stops_at_the_first_cap():
    expected = forecast(replace(TERMS, max_redemption_cost=900, max_impressions=100_000))
    assert (expected.cost, expected.redemptions) == pytest.approx((900, 90))
    assert expected.limited_by == "max_redemption_cost"


counts = st.lists(st.integers(0, 3) | st.integers(0, 10**6), max_size=12)
caps = st.none() | st.integers(0, 10**6)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.builds(
        Terms,
        st.integers(1, 10),
        st.integers(-2, 15),
        st.integers(0, 99),
        st.integers(0, 999),
        st.sampled_from([0, 5.0]),
        caps,
        caps,
        caps,
    ),
    st.tuples(counts, counts, counts),
    st.lists(st.tuples(st.integers(-2, 12), st.integers(0, 12), st.integers(0, 50)), max_size=9),
    st.integers(0, 4),
)
def test_any_feed_gives_a_sound_answer_whatever_its_order(terms, daily, redemptions, late_days):
    result, reordered = (
        pace(terms, FunnelHistory(*daily, *zip(*rows, strict=True)), Priors(late_days=late_days))
        for rows in (redemptions, redemptions[::-1])
    )
    assert result == reordered
    assert isfinite(result.committed) and result.committed >= 0
    assert result.quota is None or 0 <= result.quota <= terms.audience_size
    if terms.max_total_cost is not None and result.spent + result.committed >= terms.max_total_cost:
        assert result.quota == 0


def test_a_capped_campaign_holds_when_its_events_fall_silent():
    terms = Terms(60, 12, 400, 100_000, 5.0, max_redemption_cost=2000)

    def quota(days_heard, **more):
        history = FunnelHistory([1000] * 12, [300] * days_heard, [12] * days_heard)
        return pace(replace(terms, **more), history).quota

    assert quota(11) > 0 and quota(10) == quota(12, feed_is_silent=True) == 0
    assert quota(10, max_redemption_cost=None) is None
