"""How much a campaign raised the purchase rate, against its holdout."""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

from scipy.optimize import brentq
from scipy.special import bdtrc, ndtri

TAIL = 0.025  # each side of a 95% interval
POWER = 0.8

Verdict = Literal["positive", "negative", "inconclusive"]


@dataclass(frozen=True)
class Lift:
    """0.1 means a purchase rate 10% above the holdout's. None is undefined or unbounded."""

    lift: float | None
    low: float | None
    high: float | None
    verdict: Verdict


def measure_lift(treated: int, treated_buyers: int, held_out: int, held_out_buyers: int) -> Lift:
    """The ratio of the two purchase rates, less 1, with a 95% interval.

    Each group gets a mid-p binomial interval, and the two are joined by variance recovery
    (MOVER-R). Unlike the normal approximation, this holds when the holdout has few buyers or none.
    """
    if not (0 <= treated_buyers <= treated and 0 <= held_out_buyers <= held_out):
        raise ValueError("buyers must be between 0 and the size of their group")
    if treated == 0 or held_out == 0 or treated_buyers + held_out_buyers == 0:
        return Lift(None, None, None, "inconclusive")

    offered, control = (treated_buyers, treated), (held_out_buyers, held_out)
    low = _lowest_ratio(*offered, *control) - 1
    if held_out_buyers == 0:
        return Lift(None, low, None, "positive" if low > 0 else "inconclusive")
    lift = treated_buyers * held_out / (held_out_buyers * treated) - 1
    high = 1 / _lowest_ratio(*control, *offered) - 1
    verdict: Verdict = "positive" if low > 0 else "negative" if high < 0 else "inconclusive"
    return Lift(lift, low, high, verdict)


def detectable_lift(audience: int, holdout_share: float, base_rate: float) -> float | None:
    """The smallest lift that is called positive four times in five; None if there is none.

    (z_0.975 + z_0.8) * sqrt((1 - p) / (p * n * h * (1 - h))), for base rate p and holdout share h.
    """
    if audience <= 0 or not 0 < holdout_share < 1 or not 0 < base_rate < 1:
        return None
    variance = (1 - base_rate) / (base_rate * audience * holdout_share * (1 - holdout_share))
    lift = float(ndtri(1 - TAIL) + ndtri(POWER)) * sqrt(variance)
    return lift if base_rate * (1 + lift) <= 1 else None


def _lowest_ratio(buyers: int, size: int, other_buyers: int, other_size: int) -> float:
    """The r below p / q at which (p - r q)² = (p - p_low)² + r² (q_high - q)²."""
    if buyers == 0:
        return 0.0
    p, q = buyers / size, other_buyers / other_size
    p_low = _lowest_rate(buyers, size)
    q_high = 1 - _lowest_rate(other_size - other_buyers, other_size)
    constant, square = p_low * (2 * p - p_low), q_high * (2 * q - q_high)
    return constant / (p * q + sqrt(max((p * q) ** 2 - constant * square, 0)))


def _lowest_rate(buyers: int, size: int) -> float:
    """The rate at which P(more buyers) + P(as many) / 2 = TAIL."""
    if buyers == 0:
        return 0.0

    def excess(rate: float) -> float:
        return (bdtrc(buyers, size, rate) + bdtrc(buyers - 1, size, rate)) / 2 - TAIL

    return brentq(excess, 0, 1, xtol=1e-18)
