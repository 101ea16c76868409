"""Merchants' quarterly accounts, and loans whose fate depends on them and on the real trend."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from spendgraph.simulate.city import GROWTH_SPREAD, MONTHS_AHEAD, City

HORIZON_MONTHS = MONTHS_AHEAD
LOANS_PER_QUARTER = 0.25  # per trading merchant


def credit_history(
    city: City, months: pd.PeriodIndex, rng: Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """credit_indicators and credit_outcomes. A loan is decided within 90 days of the accounts."""
    count, end = len(city.merchants), months[-1].end_time
    legal_form = rng.choice(["sole_trader", "partnership", "company"], count, p=[0.35, 0.15, 0.5])
    years_before = np.where(city.appeal[0] > 0, rng.gamma(2, 4, count), 0)
    traits = rng.standard_normal((3, count))
    indicators, outcomes = [], []
    for number in range(0, len(months), 3):
        traits = 0.9 * traits + np.sqrt(1 - 0.9**2) * rng.standard_normal(traits.shape)
        debt, cash, margin = traits
        trading = city.appeal[number] > 0
        filed = months[number].end_time.normalize()
        accounts = pd.DataFrame(
            {
                "merchant_id": city.merchants["merchant_id"],
                "date": filed,
                "debt_to_assets": expit(0.7 * debt),
                "current_ratio": np.exp(0.3 + 0.4 * cash),
                "net_margin": np.where(
                    rng.random(count) < 0.05, np.nan, 0.06 + 0.04 * margin + city.growth[number] / 4
                ),
                "late_payments": rng.poisson(np.exp(0.5 * (debt - cash) - 0.5)),
                "years_trading": years_before + (city.appeal[: number + 1] > 0).sum(axis=0) / 12,
                "legal_form": legal_form,
            }
        )
        indicators.append(accounts[trading].round(dict.fromkeys(accounts.select_dtypes(float), 3)))

        ahead = slice(number, number + 1 + HORIZON_MONTHS)
        trend = city.growth[ahead].mean(axis=0) / GROWTH_SPREAD
        closes = (city.appeal[ahead] == 0).any(axis=0)
        risk = -3.0 + 0.9 * debt - 0.7 * cash - 0.4 * margin + 0.4 * np.maximum(debt - cash - 1, 0)
        risk += 0.4 * (legal_form == "sole_trader") - 0.9 * trend + 3 * closes
        wait_days = rng.integers(1, 89, count)
        decided = filed + pd.to_timedelta(wait_days, "D")
        fails_on = decided + pd.to_timedelta(rng.integers(30, 30 * HORIZON_MONTHS, count), "D")
        loans = pd.DataFrame(
            {
                "merchant_id": city.merchants["merchant_id"],
                "date": decided,
                # A recent loan that will fail later still looks sound.
                "defaulted": (rng.random(count) < expit(risk)) & (fails_on <= end),
                "horizon_months": HORIZON_MONTHS,
            }
        )
        still_trading = trading & (city.appeal[number + 1 + wait_days // 30, np.arange(count)] > 0)
        applies = rng.random(count) < LOANS_PER_QUARTER
        outcomes.append(loans[still_trading & applies & (decided <= end)])
    return pd.concat(indicators), pd.concat(outcomes)
