"""What each source must and may contain, and what makes a row bad."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from spendgraph import tables
from spendgraph.core.declare import Table

# Each opportunity is a filter on one column. win_new_customers also means never at the merchant.
OPPORTUNITIES = {
    "increase_loyalty": ("loyalty", ("shared", "competitors")),
    "win_new_customers": ("loyalty", ("competitors",)),
    "increase_frequency": ("frequency", ("low", "medium")),
    "increase_spending": ("spending", ("low",)),
    "keep_customers": ("loyalty", ("loyal",)),
    "win_back_lapsed": ("lapsed_days", ()),
}
LAPSED_DAYS = 90
"""Where a campaign states none."""
LOYALTIES = ("loyal", "shared", "competitors", "non_customers")
TIERS = ("low", "medium", "high")

# The kinds that are a choice of words, and other spellings of those words.
CHOICES = {
    "event": ("impression", "acceptance"),
    "direction": ("debit", "credit"),
    "discount_type": ("percent", "amount"),
    "campaign_status": ("active", "paused"),
    "opportunities": tuple(OPPORTUNITIES),
    "loyalties": LOYALTIES,
    "tiers": TIERS,
}
TIMES = ("time", "day")
NUMERIC = ("money", "number", "discount", "share", "indicator")
SEVERAL = ("opportunities", "loyalties", "tiers")
SPELLINGS = {
    "percent": ("%", "percentage", "pct"),
    "amount": ("fixed", "absolute", "fixed_amount"),
    "acceptance": ("accept", "accepted"),
    "debit": ("d", "dr", "db", "dbit", "purchase", "sale"),
    "credit": ("c", "cr", "crdt", "refund", "return"),
    "active": ("live", "running"),
    "paused": ("pause", "inactive", "draft", "stopped", "cancelled"),
    "competitors": ("competitor", "competitors_customers"),
    "non_customers": ("non_customer",),
}
STATUSES = {
    "settled": "settled posted cleared booked captured completed complete approved success"
    " successful ok paid purchase sale debit",
    "refund": "refund refunded return returned credit chargeback",
    "reversed": "reversed reversal void voided cancelled canceled",
    "excluded": "authorised authorized authorisation authorization auth pending hold declined"
    " decline denied rejected failed expired",
}
STAND_INS = {"timestamp": ("year", "month", "day"), "amount": ("debit", "credit")}
"""Columns of transactions that together replace a required one."""
WATCHED = ("status", "mcc", "currency", "transaction_id", "marketing_consent")
"""Optional columns whose loss would change results without making any row bad."""


@dataclass(frozen=True)
class Contract:
    """A source's columns, each with the kind of value that ingest/values.py reads it as."""

    table: Table
    required: dict[str, str]
    optional: dict[str, str] = field(default_factory=dict)
    extras: str | None = None
    """A pattern of further headers to keep."""
    faults: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    """Reasons for quarantine, each with the test that finds it in a pandas frame of rows."""

    @property
    def kinds(self) -> dict[str, str]:
        return self.required | self.optional

    def kind(self, column: str) -> str:
        further = "indicator" if self.table is tables.CREDIT_INDICATORS else "text"
        return self.kinds.get(column, further)

    @property
    def dated(self) -> bool:
        return self.table.partition is not None


def _texts(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "text")


POINT = {"latitude": "degrees", "longitude": "degrees"}
OFF_THE_GLOBE = {
    "coordinates are out of range": lambda r: (r.latitude.abs() > 90) | (r.longitude.abs() > 180)
}
CAPS = ["max_impressions", "max_redemption_cost", "max_total_cost"]


def is_capped(campaigns: Any) -> Any:
    return campaigns[CAPS].notna().any(axis=1)


def audience_classes(campaign: Any, column: str) -> set[str] | None:
    """The classes of loyalty, frequency or spending that pass a campaign's filters; None is all."""

    def listed(name: str) -> list[str]:
        return campaign[name].split(",") if isinstance(campaign[name], str) else []

    filters = [
        words for on, words in map(OPPORTUNITIES.__getitem__, listed("opportunity")) if on == column
    ]
    sets = [set(words) for words in (*filters, listed(column)) if words]
    return set.intersection(*sets) if sets else None


def lapsed_days(campaign: Any) -> float:
    """How long its audience must have stayed away; 0 if it isn't for lapsed customers."""
    if (stated := campaign.get("lapsed_days") or 0) > 0:
        return stated
    return LAPSED_DAYS * ("win_back_lapsed" in str(campaign["opportunity"]))


def _excludes_everyone(campaign: Any) -> bool:
    loyalty, *tiers = (audience_classes(campaign, c) for c in ("loyalty", "frequency", "spending"))
    if loyalty == {"non_customers"}:
        return any(tiers) or bool(lapsed_days(campaign)) or set() in tiers
    is_new = "win_new_customers" in str(campaign["opportunity"])
    return set() in (loyalty, *tiers) or (is_new and bool(lapsed_days(campaign)))


SOURCES = {
    "transactions": Contract(
        tables.PURCHASES,
        {"customer_id": "id", "merchant_id": "id", "timestamp": "time", "amount": "money"},
        {"transaction_id": "reference", "original_transaction_id": "reference", "mcc": "mcc"}
        | {"debit": "money", "credit": "money", "direction": "direction"}
        | _texts("category", "merchant_name", "currency", "status", "time", "year", "month", "day"),
    ),
    "merchants": Contract(
        tables.MERCHANTS,
        {"merchant_id": "id"},
        {"mcc": "mcc", "postal_code": "postal_code", "online": "flag", **POINT}
        | _texts("name", "category", "district", "brand"),
        faults=OFF_THE_GLOBE,
    ),
    "merchant_aliases": Contract(
        tables.MERCHANT_ALIASES,
        {"merchant_id": "id", "brand": "text"},
        faults={"a lone * would take in every merchant": lambda r: r.merchant_id == "*"},
    ),
    "brands": Contract(tables.BRANDS, {"name": "text"}),
    "customers": Contract(
        tables.CUSTOMERS,
        {"customer_id": "id"},
        {"marketing_consent": "flag", "age": "number", "income": "number"}
        | {"postal_code": "postal_code", **POINT}
        | _texts("gender", "marital_status", "education", "job_type")
        | _texts("home_district", "work_district"),
        faults=OFF_THE_GLOBE,
    ),
    "districts": Contract(
        tables.DISTRICTS,
        {"district": "text"},
        {"population": "number", "household_income": "number"},
    ),
    "places": Contract(tables.PLACES, {**POINT, "category": "text"}, faults=OFF_THE_GLOBE),
    "postal_codes": Contract(
        tables.POSTAL_CODES, {"postal_code": "postal_code", **POINT}, faults=OFF_THE_GLOBE
    ),
    "campaigns": Contract(
        tables.CAMPAIGNS,
        {"campaign_id": "id", "start_date": "day", "end_date": "day"}
        | {"discount_type": "discount_type", "discount": "discount"}
        | {"redemptions_target": "number"},
        {"merchant_id": "id", "brand": "text", "lapsed_days": "number", "competitors": "text"}
        | {"opportunity": "opportunities", "loyalty": "loyalties"}
        | {"frequency": "tiers", "spending": "tiers", "max_distance_km": "number"}
        | {"min_amount": "money", "max_amount": "money", "max_per_customer": "number"}
        | {"max_impressions": "number", "max_redemption_cost": "money", "max_total_cost": "money"}
        | {"holdout": "share", "status": "campaign_status"}
        | _texts("title", "description", "banner", "link", "changed_by"),
        extras=r"(title|description)_\w+",
        faults={
            "it needs a brand or a merchant_id": lambda r: r.brand.isna() & r.merchant_id.isna(),
            "end_date is before start_date": lambda r: r.end_date < r.start_date,
            "discount must be above 0": lambda r: r.discount <= 0,
            "a percent discount can't be above 100": (
                lambda r: (r.discount_type == "percent") & (r.discount > 100)
            ),
            "a discount of over 50% needs a cap, such as max_total_cost": (
                lambda r: (r.discount_type == "percent") & (r.discount > 50) & ~is_capped(r)
            ),
            "a percent discount below 1 is ambiguous; write it with a % sign": (
                lambda r: (r.discount_type == "percent") & (r.discount < 1) & ~r.percent_sign
            ),
            "discount has a % sign, but discount_type is amount": (
                lambda r: (r.discount_type == "amount") & r.percent_sign
            ),
            "redemptions_target must be above 0": lambda r: r.redemptions_target <= 0,
            "min_amount is above max_amount": lambda r: r.min_amount > r.max_amount,
            "max_amount, max_distance_km and max_per_customer must be above 0": (
                lambda r: r[["max_amount", "max_distance_km", "max_per_customer"]].min(axis=1) <= 0
            ),
            "lapsed_days must be from 1 to 364, since marketing sees one year": (
                lambda r: (r.lapsed_days < 1) | (r.lapsed_days > 364)
            ),
            "a cap is negative": lambda r: r[CAPS].min(axis=1) < 0,
            "a capped campaign gives one reward per customer": (
                lambda r: is_capped(r) & (r.max_per_customer > 1)
            ),
            "holdout must be a share below 1, like 0.1 or 10%": (
                lambda r: (r.holdout < 0) | (r.holdout >= 1)
            ),
            "its audience filters contradict each other": (
                lambda r: [_excludes_everyone(row) for _, row in r.iterrows()]
            ),
            "campaign_id is on more than one row": lambda r: r.campaign_id.duplicated(keep=False),
        },
    ),
    "offer_events": Contract(
        tables.OFFER_EVENTS,
        {"customer_id": "id", "campaign_id": "id", "type": "event", "timestamp": "time"},
        _texts("time"),
    ),
    "adjustments": Contract(
        tables.ADJUSTMENTS,
        {"adjustment_id": "id", "customer_id": "id", "campaign_id": "id"}
        | {"date": "day", "amount": "money", "reason": "text"},
        faults={
            "amount is 0": lambda r: r.amount == 0,
            "adjustment_id is on more than one row": lambda r: r.adjustment_id.duplicated(
                keep=False
            ),
        },
    ),
    "credit_outcomes": Contract(
        tables.CREDIT_OUTCOMES,
        {"merchant_id": "id", "date": "day", "defaulted": "flag"},
        {"horizon_months": "number"},
        faults={
            "horizon_months must be from 1 to 600": lambda r: (
                (r.horizon_months < 1) | (r.horizon_months > 600)
            )
        },
    ),
    "credit_indicators": Contract(
        tables.CREDIT_INDICATORS, {"merchant_id": "id", "date": "day"}, extras=r".+"
    ),
}
