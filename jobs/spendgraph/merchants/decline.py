"""Whether an outlet's revenue will halve year on year: the cases, the signs and why. No Spark."""

from collections.abc import Set
from datetime import date

import numpy as np
import pandas as pd

from spendgraph.core.cadence import month_end

NEXT, NOW, BAR, YEAR_AGO = (-2, -1), (0, 1), (2, 3), (4, 5)
"""Quarter 0 ends at the cut-off, quarter 1 three months earlier, and quarter -1 three later."""
_SUMMED = ["revenue", "purchases", "customers", "squares", "last_month_revenue", "active_months"]
_GREATEST = ["top_customer_revenue", "last_purchase"]


def cases(
    quarters: pd.DataFrame, eligible: pd.Series, cutoff: date, known: Set[date]
) -> pd.DataFrame:
    """The figures of each outlet that can be scored at the cut-off, and whether it then `declined`.

    `quarters` is rows of merchant_quarters, whose history covers the `known` dates. The bar is the
    6 months a year before the next 6.
    """
    ids = pd.Index(sorted(set(eligible)), name="merchant_id")

    def over(numbers: tuple[int, ...]) -> pd.DataFrame:
        ends = {month_end(cutoff, 3 * n) for n in numbers}
        own = quarters[quarters["as_of"].isin(ends)]
        how = dict.fromkeys(_SUMMED, "sum") | dict.fromkeys(_GREATEST, "max")
        totals = own.groupby("merchant_id").agg(how).reindex(ids)
        return totals.fillna(dict.fromkeys(_SUMMED, 0)) if ends <= known else totals * np.nan

    last, now, bar, year_ago = over((0,)), over(NOW), over(BAR), over(YEAR_AGO)
    figures = pd.DataFrame(
        {
            **{name: now[name] for name in ("revenue", "purchases", "customers")},
            **{f"{name}_bar": bar[name] for name in ("revenue", "purchases", "customers")},
            **{f"{name}_year_ago": year_ago[name] for name in ("revenue", "customers")},
            **{f"{name}_quarter": last[name] for name in ("revenue", "purchases", "customers")},
            "revenue_month": last["last_month_revenue"],
            "top_customer": last["top_customer_revenue"] / last["revenue"].clip(lower=0.01),
            "top_customer_bar": bar["top_customer_revenue"] / bar["revenue"].clip(lower=0.01),
            "squares": now["squares"],
            "squares_bar": bar["squares"],
            "active_months": now["active_months"],
            "idle_days": cutoff.toordinal() - last["last_purchase"],
            "declined": np.sign((bar["revenue"] / 2 - over(NEXT)["revenue"]).round(6)).clip(
                lower=0
            ),
        }
    )
    return figures[(bar["revenue"] > 0) & (last["purchases"] > 0)].assign(cutoff=cutoff)


def _ratio(top: pd.Series, bottom: pd.Series, floor: pd.Series | float) -> pd.Series:
    """A logarithm that stays finite where either is nothing."""
    return np.log((top.clip(lower=0) + floor) / (bottom.clip(lower=0) + floor))


def signs(f: pd.DataFrame) -> pd.DataFrame:
    """The forest's features. They are ratios, so that one forest suits outlets of any size."""
    bar, floor = f["revenue_bar"], f["revenue_bar"] / 100
    ticket = (f["revenue"].clip(lower=0) + floor) / f["purchases"]
    return pd.DataFrame(
        {
            "half_year": _ratio(f["revenue"], bar, floor),
            "quarter": _ratio(2 * f["revenue_quarter"], bar, floor),
            "month": _ratio(6 * f["revenue_month"], bar, floor),
            "usual_level": _ratio(
                f["revenue"] + f["revenue_year_ago"].fillna(f["revenue"]), 2 * bar, floor
            ),
            "purchases_half_year": _ratio(f["purchases"], f["purchases_bar"], 1),
            "purchases_quarter": _ratio(2 * f["purchases_quarter"], f["purchases_bar"], 1),
            "quarter_at_usual_ticket": _ratio(2 * f["purchases_quarter"] * ticket, bar, floor),
            "customers_half_year": _ratio(f["customers"], f["customers_bar"], 1),
            "revenue_on_year": _ratio(f["revenue"], f["revenue_year_ago"], floor),
            "customers_on_year": _ratio(f["customers"], f["customers_year_ago"], 1),
            "top_customer": f["top_customer"].clip(upper=1),
            "top_customer_bar": f["top_customer_bar"].clip(upper=1),
            "large_purchases_bar": (f["squares_bar"] / bar**2).clip(upper=1),
            "large_purchases": (f["squares"] / (f["revenue"].abs() + floor) ** 2).clip(upper=1),
            "customers": np.log(f["customers"]),
            "active_months": f["active_months"],
            "idle_days": f["idle_days"],
            "missed_purchases": f["idle_days"] * (f["purchases"] + f["purchases_bar"]) / 365,
        }
    ).fillna(0)


def simple_rule(f: pd.DataFrame) -> np.ndarray:
    """From the last 6 months over the 6 before: an even chance where they are down to a quarter.

    >>> simple_rule(pd.DataFrame({"revenue": [100, 25], "revenue_bar": 100})).tolist()
    [0.2, 0.5]
    """
    return (1 / (1 + 4 * f["revenue"].clip(lower=0) / f["revenue_bar"])).to_numpy()


def warnings(f: pd.DataFrame) -> dict[tuple[str, ...], pd.Series]:
    """For each group of signs, what may be said against each outlet; null where nothing may."""

    def say(text: str, figure: pd.Series, holds: pd.Series) -> pd.Series:
        return figure[holds].map(text.format).reindex(f.index)

    def fall(text: str, now: pd.Series, then: pd.Series) -> pd.Series:
        lost = (1 - now / then.where(then > 0)).clip(upper=1)
        return say(text, lost, lost >= 0.1)

    bar, customers = f["revenue_bar"], f["customers_quarter"]
    large = (bar**2 / f["squares_bar"]).clip(lower=1)
    return {
        ("half_year", "usual_level"): fall(
            "revenue down {:.0%} on the 6 months before", f["revenue"], bar
        ),
        ("quarter", "month"): fall(
            "last quarter's revenue down {:.0%} on the quarters 6 to 12 months ago",
            2 * f["revenue_quarter"],
            bar,
        ),
        ("revenue_on_year",): fall(
            "revenue down {:.0%} on last year", f["revenue"], f["revenue_year_ago"]
        ),
        ("customers_on_year",): fall(
            "customers down {:.0%} on last year", f["customers"], f["customers_year_ago"]
        ),
        ("customers_half_year",): fall(
            "customers down {:.0%} on the 6 months before", f["customers"], f["customers_bar"]
        ),
        ("purchases_half_year", "purchases_quarter", "quarter_at_usual_ticket"): fall(
            "purchases down {:.0%} on the 6 months before", f["purchases"], f["purchases_bar"]
        ),
        ("top_customer",): say(
            "one customer is {:.0%} of last quarter's revenue",
            f["top_customer"].clip(upper=1),
            f["top_customer"] >= 0.4,
        ),
        ("large_purchases_bar", "top_customer_bar"): say(
            "last year's revenue for the coming months rests on about {:.0f} large purchases",
            large.clip(lower=2),
            large <= 7,
        ),
        ("idle_days", "missed_purchases"): say(
            "no sale for {:.0f} days", f["idle_days"], f["idle_days"] >= 14
        ),
        ("customers",): say(
            "only {:.0f} customers last quarter", customers, customers.between(2, 5)
        ),
    }
