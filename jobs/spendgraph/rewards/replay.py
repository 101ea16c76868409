"""One customer's rewards: which purchases earn one, and how much of it survives refunds. No Spark.

A reward that is posted stays with its purchase and its terms. Only a change to that purchase, or a
refund of it, changes the reward, and then by another entry.
"""

import hashlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from spendgraph.merchants.advertisers import Advertisers
from spendgraph.rewards.versions import Terms, Versions

type Day = date
Entry = dict[str, Any]
"""A row of reward_entries."""
ZERO = Decimal(0)
_PURCHASE = ("purchased_at", "purchased_on", "purchased_from", "purchase_amount", "transaction_id")


class Rules(NamedTuple):
    since: date
    refund_days: int
    decimals: int
    timezone: str
    advertisers: Advertisers = Advertisers()
    new_days: Container[date] = ()
    """Those with rows that are new since the last posting."""


class Acceptance(NamedTuple):
    timestamp: datetime
    date: date
    terms: Terms
    served: bool


@dataclass(eq=False)
class Transaction:
    merchant_id: str
    date: date
    timestamp: datetime
    amount: Decimal
    transaction_id: str | None = None
    original_transaction_id: str | None = None
    refunded: Decimal = ZERO
    refunded_on: Day | None = None
    refunded_by: frozenset[str] = frozenset()
    reward: Entry | None = field(default=None, repr=False)
    """The last entry of the reward that it holds."""
    is_posted: bool = False

    @property
    def left(self) -> Decimal:
        return self.amount - self.refunded

    def moment(self, timezone: str) -> datetime:
        """A row with only a date could be from any time that day, so it counts as its last."""
        local = self.timestamp.astimezone(zone := ZoneInfo(timezone))
        return datetime.combine(self.date, time.max, zone) if local.time() == time.min else local


COLUMNS = (
    "merchant_id",
    "date",
    "timestamp",
    "amount",
    "transaction_id",
    "original_transaction_id",
)


def acceptances(events: Iterable[dict[str, Any]], versions: Versions) -> list[Acceptance]:
    """One customer's first acceptance of each version of a campaign, earliest first."""
    first: dict[tuple[str, int], Acceptance] = {}
    for event in sorted(events, key=lambda event: (event["timestamp"], event["campaign_id"])):
        if terms := versions.binding(event["campaign_id"], event["date"]):
            drawn = event.get("first_served")
            served = bool(drawn and drawn < event["date"])
            found = Acceptance(event["timestamp"], event["date"], terms, served)
            first.setdefault((terms.campaign_id, terms.version), found)
    return list(first.values())


def rounded(amount: Decimal, decimals: int) -> Decimal:
    return amount.quantize(Decimal(10) ** -decimals, ROUND_HALF_UP)


def worth(amount: Decimal, terms: Terms, decimals: int) -> Decimal:
    """The reward on so much of a purchase.

    >>> from types import SimpleNamespace as Row
    >>> terms = Row(discount_type="percent", discount=10, min_amount=20, max_amount=None)
    >>> [str(worth(Decimal(amount), terms, 2)) for amount in ("19.99", "45.55")]
    ['0', '4.56']
    """
    if amount < (terms.min_amount or 0):
        return ZERO
    base = min(amount, terms.max_amount or amount)
    reward = (
        base * terms.discount / 100
        if terms.discount_type == "percent"
        else min(terms.discount, base)
    )
    return rounded(reward, decimals)


def obstacle(purchase: Transaction, offer: Acceptance, rules: Rules) -> str | None:
    """Why a purchase doesn't fit an accepted offer, whatever else the customer has bought."""
    terms = offer.terms
    if not rules.advertisers.covers(terms.merchant_id, purchase.merchant_id):
        return "another outlet"
    if purchase.date < terms.start_date or purchase.moment(rules.timezone) < offer.timestamp:
        return "too early"
    if purchase.date > terms.end_date:
        return "too late"
    return None if worth(purchase.amount, terms, rules.decimals) else "under the minimum"


def _is_same_seller(refund: Transaction, purchase: Transaction, rules: Rules) -> bool:
    """At the same brand. But a regrouping neither adds an old refund to a reward, nor drops one."""
    if refund.merchant_id == purchase.merchant_id or refund.merchant_id in purchase.refunded_by:
        return True
    brand, is_new = rules.advertisers.brand, refund.date in rules.new_days or not purchase.is_posted
    return is_new and brand(refund.merchant_id) == brand(purchase.merchant_id)


def refunded_purchase(
    refund: Transaction, earlier: list[Transaction], rules: Rules
) -> Transaction | None:
    """The purchase that a refund returns. `earlier` is in order of time."""
    recent = [
        p for p in reversed(earlier) if (refund.date - p.date).days <= rules.refund_days and p.left
    ]
    here, amount = [p for p in recent if _is_same_seller(refund, p, rules)], -refund.amount
    if original := refund.original_transaction_id:
        if named := [p for p in recent if p.transaction_id == original]:
            return named[0]
        here = [p for p in here if not p.transaction_id]  # any other is known not to be the one
    shared = [p for p in here if p.transaction_id and p.transaction_id == refund.transaction_id]
    exact = [p for p in here if p.amount == amount and not p.refunded]
    unrewarded, large_enough = (
        [p for p in exact if not p.reward],
        [p for p in here if p.left >= amount],
    )
    return next(iter(shared or unrewarded or exact or large_enough), None)


def standing(entries: Iterable[Entry]) -> list[Entry]:
    """The last entry of each reward."""
    ordered = sorted(
        (e for e in entries if e["reward_id"]), key=lambda e: (e["number"], e["reward_id"])
    )
    return list({entry["reward_id"]: entry for entry in ordered}.values())


def _likenesses(
    when: datetime, day: date, merchant: str, amount: Decimal, reference: str | None
) -> list[object]:
    """What a purchase may still share with its earlier self, from the surest sign to the least."""
    return [
        (when, merchant, amount, reference),
        reference and (reference, day),
        reference and (reference, merchant, amount),
        (when, amount),  # merchants were remapped
        (when, merchant),  # its amount was corrected
        (day, merchant, amount),  # its time was
    ]


def _attach(rewards: list[Entry], purchases: list[Transaction]) -> list[Entry]:
    """Give each reward to its purchase, as that now stands. Gives those whose purchase has gone."""
    # Among twins, refunds go to the last, so the least refunded reward takes the first.
    rewards = sorted(rewards, key=lambda e: (e["purchased_at"], e["refunded"], e["reward_id"]))
    now = [
        (p, _likenesses(p.timestamp, p.date, p.merchant_id, p.amount, p.transaction_id))
        for p in purchases
    ]
    was = {e["reward_id"]: _likenesses(*(e[column] for column in _PURCHASE)) for e in rewards}
    for sign in range(6):
        for entry in [entry for entry in rewards if was[entry["reward_id"]][sign]]:
            for purchase, signs in now:
                is_other = len({purchase.transaction_id, entry["transaction_id"]} - {None}) > 1
                if signs[sign] == was[entry["reward_id"]][sign] and not (
                    purchase.reward or is_other
                ):
                    purchase.reward, purchase.is_posted = entry, True
                    rewards.remove(entry)
                    break
    return rewards


@dataclass
class Books:
    """One customer's acceptances and transactions, and what has been posted for them."""

    customer_id: str
    offers: list[Acceptance]
    rows: list[dict[str, Any]]
    posted: list[Entry]
    versions: Versions
    rules: Rules

    def walk(self) -> tuple[list[Transaction], list[Entry]]:
        """The purchases, each with its refunds and its reward; and rewards with no purchase now.

        A purchase redeems one offer, the earliest accepted that it fits and that has a use left.
        One that is wholly refunded gives its use back, to purchases after the refund.
        """
        rules = self.rules
        rows = [Transaction(*(row[column] for column in COLUMNS)) for row in self.rows]
        rows.sort(
            key=lambda r: (
                r.moment(rules.timezone),
                -r.amount,
                r.transaction_id or "",
                r.merchant_id,
            )
        )
        purchases = [row for row in rows if row.amount > 0]
        refunded_by = {
            (entry["purchased_at"], entry["purchased_from"]): entry["refunded_by"]
            for entry in standing(self.posted)
            if entry["refunded"] and entry.get("refunded_by") is not None
        }
        for p in purchases:
            p.refunded_by = frozenset(refunded_by.get((p.timestamp, p.merchant_id), ()))
        live = [
            entry for entry in standing(self.posted) if entry["refunded"] < entry["purchase_amount"]
        ]
        orphans, earlier = _attach(live, purchases), []
        for row in rows:
            if row.amount > 0:
                earlier.append(row)
                for offer in self.offers:
                    if not (row.reward or obstacle(row, offer, rules)) and self._has_use(
                        offer, purchases
                    ):
                        row.reward = self._first_entry(row, offer, len(earlier))
            elif row.amount and (bought := refunded_purchase(row, earlier, rules)):
                bought.refunded += min(-row.amount, bought.left)
                bought.refunded_on = row.date
                bought.refunded_by |= {row.merchant_id}
        return purchases, orphans

    def _terms(self, entry: Entry) -> Terms:
        return self.versions.get(entry["campaign_id"], entry["version"])

    def _has_use(self, offer: Acceptance, purchases: list[Transaction]) -> bool:
        held = (self._terms(p.reward) for p in purchases if p.reward and p.left)
        used = sum(
            (t.campaign_id, t.began) == (offer.terms.campaign_id, offer.terms.began) for t in held
        )
        return used + 1 <= (offer.terms.max_per_customer or 1)

    def _first_entry(self, purchase: Transaction, offer: Acceptance, place: int) -> Entry:
        terms = offer.terms
        facts = (
            self.customer_id,
            terms.campaign_id,
            purchase.timestamp.timestamp(),
            place,
            len(self.posted),
        )
        reward_id = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
        reward = worth(purchase.amount, terms, self.rules.decimals)
        return {
            "entry_id": f"{reward_id}-1",
            "reward_id": reward_id,
            "number": 1,
            "customer_id": self.customer_id,
            "campaign_id": terms.campaign_id,
            "version": terms.version,
            "merchant_id": terms.merchant_id,
            "accepted_on": offer.date,
            "served": offer.served,
            "purchased_on": purchase.date,
            "date": purchase.date,
            "kind": "earned",
            "amount": reward,
            "reason": "purchase",
            **as_it_stands(purchase),
            "refunded": ZERO,
            "reward": reward,
        }

    def new_entries(self, night: date) -> list[Entry]:
        """What is due and isn't posted yet. So a retry finds nothing."""
        before = len(self.posted)
        # A reward that ends may free a use for an earlier purchase, which the next pass finds.
        while due := list(self._due(night)):
            self.posted = [*self.posted, *due]
        return self.posted[before:]

    def _due(self, night: date) -> Iterator[Entry]:
        purchases, orphans = self.walk()
        posted = {entry["reward_id"]: entry for entry in standing(self.posted)}
        ended = {(e["purchased_at"], e["purchase_amount"]) for e in posted.values()}
        for orphan in orphans:
            gone = {"purchase_amount": ZERO, "refunded": ZERO}
            yield _next(orphan, ZERO, night, "the purchase was reversed or withdrawn") | gone
        for purchase in purchases:
            if not (entry := purchase.reward):
                continue
            if entry["reward_id"] not in posted:
                is_known = not purchase.left and (purchase.timestamp, purchase.amount) in ended
                if purchase.date < self.rules.since or is_known:
                    continue
                yield entry
            if (purchase.amount, purchase.refunded) != (
                entry["purchase_amount"],
                entry["refunded"],
            ):
                yield self._revised(entry, purchase, night)

    def _revised(self, entry: Entry, purchase: Transaction, night: date) -> Entry:
        """The reward, worked out again on what is left of its purchase."""
        terms, decimals = self._terms(entry), self.rules.decimals
        reward = worth(purchase.left, terms, decimals)
        was = worth(entry["purchase_amount"] - entry["refunded"], terms, decimals)
        # An opening balance may have been earned on terms that were edited before versions began.
        if 0 < was < entry["reward"]:
            reward = rounded(reward * entry["reward"] / was, decimals)
        if purchase.refunded > entry["refunded"] and purchase.amount == entry["purchase_amount"]:
            revised = _next(
                entry, min(reward, entry["reward"]), purchase.refunded_on or night, "refund"
            )
        else:
            revised = _next(entry, reward, night, "the purchase or its refund was corrected")
        return revised | as_it_stands(purchase)


def as_it_stands(purchase: Transaction) -> Entry:
    return {
        "transaction_id": purchase.transaction_id,
        "purchased_at": purchase.timestamp,
        "purchased_from": purchase.merchant_id,
        "purchase_amount": purchase.amount,
        "refunded": purchase.refunded,
        "refunded_by": sorted(purchase.refunded_by),
    }


def _next(entry: Entry, reward: Decimal, day: date, reason: str) -> Entry:
    number, amount = entry["number"] + 1, reward - entry["reward"]
    return entry | {
        "entry_id": f"{entry['reward_id']}-{number}",
        "number": number,
        "date": day,
        "kind": "reversed" if amount < 0 else "adjusted",
        "amount": amount,
        "reason": reason,
        "reward": reward,
    }
