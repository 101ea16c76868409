"""Which figures an advertiser may see.

No figure may rest on 1 to 9 customers, whether it is printed or is left over when printed parts are
taken from a printed total. So a small part takes the next smallest with it (complementary
suppression), or its total is withheld.
"""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from spendgraph.report.page import Row

MIN_CUSTOMERS = 10
WITHHELD = "withheld"
"""Stands in for a figure. None means that there is no figure."""

SEGMENTS = ("new", "lapsed", "existing")


def is_few(*counts: int | None) -> bool:
    return any(0 < (count or 0) < MIN_CUSTOMERS for count in counts)


def customers_rewarded(entries: pd.DataFrame) -> tuple[int, int]:
    """The customers behind the entries' net amount, and behind their net count of redemptions."""
    net = entries.groupby("customer_id")[["amount", "redeemed"]].sum().astype(float).round(4)
    return int((net["amount"] != 0).sum()), int((net["redeemed"] != 0).sum())


def many_rewarded(entries: pd.DataFrame) -> bool:
    paid, redeemed = customers_rewarded(entries)
    return paid >= MIN_CUSTOMERS and not is_few(redeemed)


def many_viewers(impressions: pd.DataFrame, quantity: int) -> bool:
    """Whether any `quantity` of these impressions must be of enough customers.

    A line leaves out the impressions that arrived after its statement, and doesn't say which.
    """
    each = impressions["customer_id"].value_counts()
    return len(each) >= MIN_CUSTOMERS and each.iloc[: MIN_CUSTOMERS - 1].sum() < quantity


def shown_parts(sizes: dict[Any, Any], leaves_few: Callable[[list], bool]) -> list:
    """The parts, less the smallest, until what they leave of their total isn't of few customers."""
    shown = sorted(sizes, key=lambda part: (-sizes[part], part))
    while shown and leaves_few(shown):
        shown.pop()
    return shown


def _estimate(row: Row, name: str, allowed: bool) -> Any:
    if not allowed:
        return WITHHELD
    return None if row[name] is None else (row[name], row[f"{name}_low"], row[f"{name}_high"])


def shown_effects(row: Row, measured: bool, cost: Any) -> Row:
    """The return and the spend together give the cost away, so the return needs both."""
    return {
        "spend": _estimate(row, "incremental_spend", measured),
        "visits": _estimate(row, "incremental_visits", measured),
        "cost": cost,
        "payback": _estimate(row, "return_on_spend", measured and cost != WITHHELD),
        "verdict": row["spend_verdict"] if measured else WITHHELD,
        "reason": row["reason"] if measured else None,
    }


def shown_segments(row: Row) -> Iterator[Row]:
    def has_few(names: list[str]) -> bool:
        groups = ("treated", "held_out", "buyers")
        return is_few(*(sum(row[f"{name}_{group}"] or 0 for name in names) for group in groups))

    present = [name for name in SEGMENTS if row[f"{name}_treated"] or row[f"{name}_held_out"]]
    shown = shown_parts(
        {name: row[f"{name}_buyers"] for name in present if not has_few([name])},
        lambda shown: has_few([name for name in present if name not in shown]),
    )
    for name in present:
        yield {
            "name": name,
            "treated": row[f"{name}_treated"] if name in shown else WITHHELD,
            "spend": _estimate(row, f"{name}_spend", name in shown),
        }
