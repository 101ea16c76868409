"""How much a campaign raised the purchase rate, against its holdout."""

from dataclasses import dataclass
from math import inf, log, sqrt
from typing import Literal

from scipy.special import bdtrc, ndtr, ndtri
lazy from scipy.optimize import brentq

FALSE_ALARMS = 0.05 / 2  # a campaign has two verdicts, on buyers and on spend, which share 5%
MIXTURE_NIGHTS = 3  # makes the boundary lowest on about the 30th night
MIN_BUYERS = 20  # in both groups together, for any verdict
POWER = 0.8

Verdict = Literal["positive", "negative", "inconclusive"]


@dataclass(frozen=True)
class Lift:
    """0.1 means a purchase rate 10% above the holdout's. None is undefined or unbounded."""

    lift: float | None
    low: float | None
    high: float | None
    verdict: Verdict


def critical_value(nights: int) -> float:
    """Standard errors on each side of a confidence sequence, `nights` after the first draw.

    Robbins's normal mixture: sqrt((1 + m / t) * log((1 + t / m) / alpha²)) on night t. It assumes
    a normal estimate whose variance grows in step with t; docs/methods/lift.md measures departures.

    >>> [round(critical_value(nights), 2) for nights in (1, 7, 30, 365)]
    [5.54, 3.5, 3.28, 3.51]
    """
    ratio = max(nights, 1) / MIXTURE_NIGHTS
    return sqrt((1 + 1 / ratio) * log((1 + ratio) / FALSE_ALARMS**2))


def detectable_errors(nights: int) -> float:
    """The effect, in standard errors, that is called positive on that night four times in five."""
    return critical_value(nights) + float(ndtri(POWER))


def verdict_of(low: float, high: float, buyers: int) -> Verdict:
    """The side of 0 on which the whole interval lies, once enough customers have bought."""
    if buyers < MIN_BUYERS or low <= 0 <= high:
        return "inconclusive"
    return "positive" if low > 0 else "negative"


def measure_lift(
    treated: int, treated_buyers: int, held_out: int, held_out_buyers: int, nights: int
) -> Lift:
    """The ratio of the two purchase rates, less 1, with an interval that can be read every night.

    Each group gets a mid-p binomial interval, and the two are joined by variance recovery
    (MOVER-R). Unlike the normal approximation, this holds when the holdout has few buyers or none.
    """
    if not (0 <= treated_buyers <= treated and 0 <= held_out_buyers <= held_out):
        raise ValueError("buyers must be between 0 and the size of their group")
    buyers = treated_buyers + held_out_buyers
    if treated == 0 or held_out == 0 or buyers == 0:
        return Lift(None, None, None, "inconclusive")

    tail = float(ndtr(-critical_value(nights)))
    offered, control = (treated_buyers, treated), (held_out_buyers, held_out)
    low = _lowest_ratio(*offered, *control, tail) - 1
    if held_out_buyers == 0:
        return Lift(None, low, None, verdict_of(low, inf, buyers))
    lift = treated_buyers * held_out / (held_out_buyers * treated) - 1
    high = 1 / _lowest_ratio(*control, *offered, tail) - 1
    return Lift(lift, low, high, verdict_of(low, high, buyers))


def detectable_lift(
    audience: int, holdout_share: float, base_rate: float, nights: int
) -> float | None:
    """The smallest lift that is called positive four times in five; None if there is none.

    (critical value + z_0.8) * sqrt((1 - p) / (p * n * h * (1 - h))), for base rate p and holdout
    share h, and at least the lift that brings enough buyers for a verdict.
    """
    if audience <= 0 or not 0 < holdout_share < 1 or not 0 < base_rate < 1:
        return None
    variance = (1 - base_rate) / (base_rate * audience * holdout_share * (1 - holdout_share))
    enough_buyers = (MIN_BUYERS / (audience * base_rate) - 1) / (1 - holdout_share)
    lift = max(detectable_errors(nights) * sqrt(variance), enough_buyers)
    return lift if base_rate * (1 + lift) <= 1 else None


def _lowest_ratio(buyers: int, size: int, other_buyers: int, other_size: int, tail: float) -> float:
    """The r below p / q at which (p - r q)² = (p - p_low)² + r² (q_high - q)²."""
    if buyers == 0:
        return 0.0
    p, q = buyers / size, other_buyers / other_size
    p_low = _lowest_rate(buyers, size, tail)
    q_high = 1 - _lowest_rate(other_size - other_buyers, other_size, tail)
    constant, square = p_low * (2 * p - p_low), q_high * (2 * q - q_high)
    return constant / (p * q + sqrt(max((p * q) ** 2 - constant * square, 0)))


def _lowest_rate(buyers: int, size: int, tail: float) -> float:
    """The rate at which P(more buyers) + P(as many) / 2 = tail."""
    if buyers == 0:
        return 0.0

    def excess(rate: float) -> float:
        return (bdtrc(buyers, size, rate) + bdtrc(buyers - 1, size, rate)) / 2 - tail

    return brentq(excess, 0, 1, xtol=1e-18)
