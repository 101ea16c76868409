"""From a campaign's drawn customers to its row of campaign_lift, and the pooled rows. No Spark."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from spendgraph import tables
from spendgraph.kernels.incremental import Effect, Trial, incremental, interval, pooled, verdict
from spendgraph.kernels.lift import MIN_BUYERS, measure_lift

Row = dict[str, Any]


@dataclass
class Measures:
    """Of one campaign, under the names of campaign_lift's columns."""

    nights: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    effects: dict[str, Effect] = field(default_factory=dict)

    @property
    def is_trial(self) -> bool:
        return bool(self.counts["treated"] and self.counts["held_out"])


def measure(customers: pd.DataFrame) -> Measures:
    """`customers` has the fields of a Trial, but `held_out`; and `lapsed_days` and `accepted`."""
    given = {name: customers[name].to_numpy(float) for name in Trial._fields if name != "treated"}
    held_out, idle = customers["held_out"].to_numpy(bool), given.pop("idle_days")
    trial = Trial(
        treated=~held_out, idle_days=idle, **{name: np.nan_to_num(given[name]) for name in given}
    )
    bought, has_lapsed = trial.visits > 0, idle >= customers["lapsed_days"].to_numpy()
    counts = {
        "treated": ~held_out,
        "treated_buyers": ~held_out & bought,
        "held_out": held_out,
        "held_out_buyers": held_out & bought,
        "held_out_acceptances": held_out & customers["accepted"].eq(True).to_numpy(),
    }
    effects = {
        "incremental_spend": incremental(trial, "spend"),
        "incremental_visits": incremental(trial, "visits"),
    }
    is_new = np.isnan(idle)
    for name, own in {
        "new": is_new,
        "lapsed": has_lapsed,
        "existing": ~is_new & ~has_lapsed,
    }.items():
        counts |= {f"{name}_treated": own & ~held_out, f"{name}_held_out": own & held_out}
        counts[f"{name}_buyers"] = own & bought
        effects[f"{name}_spend"] = incremental(Trial(*(column[own] for column in trial)), "spend")
    return Measures(
        int(trial.days.max()),
        Counter({name: int(members.sum()) for name, members in counts.items()}),
        {name: effect for name, effect in effects.items() if effect},
    )


def rows(campaigns: list[Row], measured: dict[str, Measures]) -> Iterator[Row]:
    """One for each campaign, one for each advertiser, and one for the programme.

    A campaign with no holdout says nothing of its effect, so the pooled rows leave out its cost.
    """
    pools: dict[tuple[str, str | None], list[tuple[Measures, Decimal]]] = defaultdict(list)
    for campaign in sorted(campaigns, key=lambda campaign: campaign["campaign_id"]):
        own, cost = measured.get(campaign["campaign_id"], Measures()), campaign["spent"]
        groups = ("treated", "treated_buyers", "held_out", "held_out_buyers")
        buyers = measure_lift(*[*(own.counts[name] for name in groups), max(own.nights, 1)])
        yield _row(own, cost) | {
            "scope": "campaign",
            "campaign_id": campaign["campaign_id"],
            "merchant_id": campaign["merchant_id"],
            "lift": buyers.lift,
            "lift_low": buyers.low,
            "lift_high": buyers.high,
            "verdict": buyers.verdict,
        }
        for pool in (("advertiser", campaign["merchant_id"]), ("programme", None)):
            pools[pool] += [(own, cost)] * own.is_trial
    for (scope, advertiser), members in pools.items():
        together = _pooled([own for own, _ in members])
        row = _row(together, sum((cost for _, cost in members), Decimal(0)))
        if not members:
            row["reason"] = "no campaign has both shown and held-out customers yet"
        yield row | {"scope": scope, "merchant_id": advertiser}


def _pooled(parts: list[Measures]) -> Measures:
    names = sorted({name for part in parts for name in part.effects})
    return Measures(
        max((part.nights for part in parts), default=0),
        sum((part.counts for part in parts), Counter()),
        {name: pooled([p.effects[name] for p in parts if name in p.effects]) for name in names},
    )


def _row(own: Measures, cost: Decimal) -> Row:
    row: Row = {name: own.counts[name] for name in tables.LIFT_COUNTS}
    row |= {"cost": cost, "spend_verdict": "inconclusive", "reason": _why_unmeasured(own, cost)}
    for name, effect in own.effects.items():
        low, high = interval(effect, own.nights)
        row |= {name: effect.total, f"{name}_low": low, f"{name}_high": high}
    if spend := own.effects.get("incremental_spend"):
        row["spend_verdict"] = verdict(spend, own.nights)
        for end in ("", "_low", "_high") * (cost > 0):
            row[f"return_on_spend{end}"] = row[f"incremental_spend{end}"] / float(cost)
    return row


def _why_unmeasured(own: Measures, cost: Decimal) -> str | None:
    counts = own.counts
    buyers = counts["treated_buyers"] + counts["held_out_buyers"]
    gaps = {
        "nobody has been drawn yet": not counts["treated"] + counts["held_out"],
        "nobody was held out": not counts["held_out"],
        "nobody was shown it": not counts["treated"],
        "nobody has bought yet": not buyers,
        "too few customers to compare": "incremental_spend" not in own.effects,
        f"a verdict needs {MIN_BUYERS} buyers": buyers < MIN_BUYERS,
        "it has cost nothing yet": cost <= 0,
    }
    return next((reason for reason, holds in gaps.items() if holds), None)
