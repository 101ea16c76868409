"""Closed loop: the product's pacing steers campaigns through a world that it doesn't know.

    python -m benchmarks.pacing [--campaigns 200] [--seed 0]

The world is simulated customer by customer, and shares no formula with the estimator.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from spendgraph.kernels.pacing import FunnelHistory, Priors, Terms, pace

PRIORS = Priors()
NEVER = 10_000
Policy = Callable[[Terms, FunnelHistory], int | None]


@dataclass(frozen=True)
class World:
    terms: Terms
    seed: int
    views: float  # a day, for the average customer
    accepts: float  # a view, at first sight
    redeems: float
    delay_days: float
    delay_shape: float
    deadline_rush: float  # share of those who would be too late who buy in the last days instead
    fatigue: float  # interest kept after each view
    reward: float
    reward_spread: float
    rivalry: float  # other campaigns' total salience
    event_lag_days: int


def random_world(seed: int, most_rewards: int = 2000) -> World:
    """Each of the three response rates is half or twice its prior, independently."""
    rng = np.random.default_rng(seed)
    days, rewards = int(rng.integers(14, 91)), int(rng.integers(500, most_rewards + 1))
    views, accepts, redeems = rng.choice([0.5, 2], 3) * [
        PRIORS.impressions_per_offer,
        PRIORS.acceptances_per_impression,
        PRIORS.redemptions_per_acceptance,
    ]
    reward, impression_fee, redemption_fee = rng.uniform(2, 20), 0.01, 0.25
    impressions = rewards / (PRIORS.acceptances_per_impression * PRIORS.redemptions_per_acceptance)
    caps = {
        "max_impressions": round(impressions),
        "max_redemption_cost": rewards * (reward + redemption_fee),
        "max_total_cost": rewards * (reward + redemption_fee) + impressions * impression_fee,
    }
    chosen = [*([name] for name in caps), list(caps)][seed % 4]
    terms = Terms(
        days_total=days,
        days_gone=0,
        redemptions_target=rewards,
        audience_size=int(rewards * np.exp(rng.uniform(np.log(15), np.log(150)))),
        prior_reward=reward * rng.uniform(0.7, 1.4),
        impression_fee=impression_fee,
        redemption_fee=redemption_fee,
        **{name: caps[name] for name in chosen},
    )
    return World(
        terms,
        seed,
        views,
        accepts,
        redeems,
        delay_days=rng.uniform(2, 14),
        delay_shape=rng.uniform(0.6, 2.5),
        deadline_rush=rng.uniform(0, 0.2),
        fatigue=rng.uniform(0.85, 1),
        reward=reward,
        reward_spread=rng.choice([0, 0.5, 0.8]),
        rivalry=rng.uniform(1, 4),
        event_lag_days=int(rng.integers(2)),
    )


def run(world: World, policy: Policy) -> tuple[float, float]:
    """Play one campaign. Returns the share used of its most used cap, and of its days."""
    rng, terms = np.random.default_rng([world.seed, 1]), world.terms
    size, days = terms.audience_size, terms.days_total
    views = world.views * rng.gamma(1.5, 1 / 1.5, size)
    keenness = rng.gamma(2, 1 / 2, size)
    # Customers are numbered best first, and a quota keeps the best: a small one responds better.
    user_salience = np.sort(rng.beta(2, 4, size))[::-1]
    interest = world.accepts * keenness * user_salience / user_salience.mean()
    delay = rng.gamma(world.delay_shape, world.delay_days / world.delay_shape, size).astype(int)
    redeems, rushes = rng.random(size) < world.redeems, rng.random(size) < world.deadline_rush
    rewards = world.reward * rng.lognormal(-(world.reward_spread**2) / 2, world.reward_spread, size)
    late_days = rng.integers(1, 4, size)
    traffic = np.resize(rng.uniform(0.75, 1.25, 7), days) * rng.lognormal(0, 0.1, days)
    skipped = rng.random(days) < 0.03

    accepted_on, purchased_on = np.full(size, NEVER), np.full(size, NEVER)
    offers, impressions, acceptances = np.zeros((3, days), int)
    offered = np.array([], int)
    for day in range(days):
        if not skipped[day]:  # otherwise the app goes on showing the last published offers
            reported = max(day - world.event_lag_days, 0)
            known = np.flatnonzero((purchased_on + late_days < day) & (accepted_on < reported))
            history = FunnelHistory(
                offers[:day],
                impressions[:reported],
                acceptances[:reported],
                accepted_on[known],
                purchased_on[known],
                rewards[known],
            )
            quota = policy(replace(terms, days_gone=day), history)
            urgency = day / days - len(known) / terms.redemptions_target
            salience = np.maximum(0.7 * user_salience + 0.3 * urgency, 0.01)
            drawn = rng.random(size) < 1 - (world.rivalry / (world.rivalry + salience)) ** 5
            offered = np.flatnonzero(drawn & (accepted_on >= reported))[:quota]
            offers[day] = len(offered)

        seen = rng.poisson(views[offered] * traffic[day])
        tempted = rng.random(len(offered)) < -np.expm1(-seen * interest[offered])
        takers = offered[tempted & (accepted_on[offered] == NEVER)]
        interest[offered] *= world.fatigue**seen
        impressions[day], acceptances[day], accepted_on[takers] = seen.sum(), len(takers), day
        buyers = takers[redeems[takers]]
        buyers = buyers[(day + delay[buyers] < days) | rushes[buyers]]
        purchased_on[buyers] = np.minimum(day + delay[buyers], days - 1)
    return cap_used(terms, impressions.sum(), rewards[purchased_on < NEVER]), np.mean(
        impressions > 0
    )


def cap_used(terms: Terms, impressions: int, rewards: np.ndarray) -> float:
    redemption_cost = rewards.sum() + len(rewards) * terms.redemption_fee
    uses = [
        (impressions, terms.max_impressions),
        (redemption_cost, terms.max_redemption_cost),
        (redemption_cost + impressions * terms.impression_fee, terms.max_total_cost),
    ]
    return max(used / cap for used, cap in uses if cap is not None)


def paced(terms: Terms, history: FunnelHistory) -> int | None:
    return pace(terms, history).quota


def stop_when_spent(terms: Terms, history: FunnelHistory) -> int | None:
    used = cap_used(terms, np.sum(history.impressions), np.asarray(history.rewards))
    return 0 if used >= 1 else None


def paper(terms: Terms, history: FunnelHistory) -> None:
    """Salience alone: the paper defines the caps and never applies them."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    worlds = [random_world(args.seed * args.campaigns + n) for n in range(args.campaigns)]
    policies = {"spendgraph": paced, "stop when spent": stop_when_spent, "paper (no caps)": paper}
    results = {
        name: np.array([run(w, policy) for w in worlds]) for name, policy in policies.items()
    }
    demand = results["paper (no caps)"][:, 0] >= 1
    print(f"{len(worlds)} campaigns; demand allows {demand.sum()} to reach a cap. Among those:\n")
    print("| Method | Overspend, p95 | Worst | Delivery, median | p10 | Days on offer, mean |")
    print("|---|---|---|---|---|---|")
    for name, result in results.items():
        used, days = result[demand].T
        over, delivery = np.maximum(used - 1, 0), np.minimum(used, 1)
        figures = *np.quantile(over, [0.95, 1]), *np.quantile(delivery, [0.5, 0.1]), days.mean()
        print(f"| {name} | " + " | ".join(f"{figure:.1%}" for figure in figures) + " |")


if __name__ == "__main__":
    main()
