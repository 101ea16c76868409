"""Why one customer did or didn't get cashback: each acceptance, and each purchase near it."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any
from zoneinfo import ZoneInfo

from spendgraph import tables
from spendgraph.core.cadence import DAY, days_between
from spendgraph.core.declare import Table
from spendgraph.merchants.advertisers import Advertisers
from spendgraph.rewards import replay
from spendgraph.rewards.replay import Acceptance, Books, Rules, Transaction
from spendgraph.rewards.versions import Terms, Versions
from spendgraph.runtime.reader import Published

_NEAR = 30 * DAY
_OTHER_OUTLETS = 5
_CORRECTION = ", and this is not known to be of that brand"


def explain_rewards(published: Published, customer_id: str) -> Iterator[str]:
    night, settings, ledger = published.night, published.settings, published.ledger

    def rows(table: Table, dated: str, **among: Any) -> list[dict]:
        found = published.read(table, customer_id=customer_id, **among)
        found = found[found[dated] <= night]
        return found.astype(object).where(found.notna(), None).to_dict("records")

    events = rows(tables.OFFER_EVENTS, "date", type="acceptance")
    entries = rows(tables.REWARD_ENTRIES, "as_of", as_of=None)
    if not events and not entries:
        yield "Rewards: none, since this customer has accepted no offer."
        return
    stored = published.versions()
    versions = Versions(stored.astype(object).where(stored.notna(), None).to_dict("records"))
    offers = replay.acceptances(events, versions)
    since = settings.rewards.since or (ledger.first_night or night).replace(day=1)
    named = Advertisers((offer.terms.merchant_id for offer in offers), published.identities)
    rules = Rules(
        since, settings.rewards.refund_days, ledger.decimals or 0, settings.timezone, named
    )
    reach = max(rules.refund_days * DAY, _NEAR)
    days = {
        day
        for o in offers
        for day in days_between(o.terms.start_date - reach, min(o.terms.end_date + reach, night))
    }
    bought = rows(tables.PURCHASES, "date", month={day.replace(day=1) for day in days})
    purchases, _ = Books(customer_id, offers, bought, entries, versions, rules).walk()
    private = {row["merchant_id"] for row in bought if settings.marketing.is_sensitive(row)}

    total = sum(entry["amount"] for entry in entries)
    yield f"Rewards up to {night}: {total:,.{rules.decimals}f} in all."
    posted = {entry["reward_id"] for entry in entries}
    for offer in offers:
        yield from _explain_offer(offer, purchases, private, posted, rules)
    for name in sorted({event["campaign_id"] for event in events} - versions.by_campaign.keys()):
        yield f"  {name} was accepted, but is not a known campaign. It is honoured if it appears."
    yield from ["  Entries:"] * bool(entries)
    for entry in sorted(entries, key=lambda entry: (entry["as_of"], entry["entry_id"])):
        line = "    posted {as_of}, {campaign_id}: {amount:+,} {kind} ({reason}, {date})"
        yield line.format(**entry)


def _explain_offer(
    offer: Acceptance, purchases: list[Transaction], private: set[str], posted: set, rules: Rules
) -> Iterator[str]:
    """With a few purchases elsewhere, by likeness of name: one may be at another outlet."""
    terms, when = offer.terms, offer.timestamp.astimezone(ZoneInfo(rules.timezone))
    accepted = f"{terms.campaign_id}, accepted {when:%F %R}, version {terms.version}"
    yield f"  {accepted}: {_describe(terms)}"

    def likeness(purchase: Transaction) -> float:
        return SequenceMatcher(None, purchase.merchant_id.lower(), _name(terms).lower()).ratio()

    near = [p for p in purchases if terms.start_date - _NEAR <= p.date <= terms.end_date + _NEAR]
    covers = rules.advertisers.covers
    here = [p for p in near if covers(terms.merchant_id, p.merchant_id) or _is_of(p, terms)]
    during = [p for p in near if offer.date <= p.date <= terms.end_date and p not in here]
    others = sorted((p for p in during if p.merchant_id not in private), key=likeness)
    for p in sorted(here + others[-_OTHER_OUTLETS:], key=lambda p: p.timestamp):
        yield f"    {p.date}, {p.amount:,} at {p.merchant_id}: {_verdict(p, offer, rules, posted)}."
    if not here:
        yield f"    There is no purchase at {_name(terms)} near those dates."


def _name(terms: Terms) -> str:
    return str(terms.brand or terms.merchant_id)


def _is_of(purchase: Transaction, terms: Terms) -> bool:
    return bool(purchase.reward and purchase.reward["campaign_id"] == terms.campaign_id)


def _describe(terms: Terms) -> str:
    unit = "%" if terms.discount_type == "percent" else ""
    parts = [
        f"{terms.discount.normalize():f}{unit} back at {_name(terms)}",
        f"{terms.start_date} to {terms.end_date}",
    ]
    parts += [f"minimum {terms.min_amount}"] * bool(terms.min_amount)
    parts += [f"on up to {terms.max_amount}"] * bool(terms.max_amount)
    uses = terms.max_per_customer or 1
    return ", ".join([*parts, f"{uses:g} times." if uses > 1 else "once."])


def _verdict(purchase: Transaction, offer: Acceptance, rules: Rules, posted: set) -> str:
    terms, reward = offer.terms, purchase.reward
    refund = f"; {purchase.refunded:,} was refunded on {purchase.refunded_on}" * bool(
        purchase.refunded
    )
    if reward and _is_of(purchase, terms):
        if not purchase.left:
            return f"nothing, as it was refunded in full on {purchase.refunded_on}"
        if reward["reward_id"] in posted:
            return f"earned {reward['reward']:,}{refund}"
        if purchase.date < rules.since:
            return f"it used the offer, but nothing before {rules.since} is paid here"
        return "it fits the offer, and the next run posts its reward"
    figures: dict[str, str] = {
        "another outlet": f"the offer is for {_name(terms)}" + _CORRECTION * bool(terms.brand),
        "too early": "before the start"
        if purchase.date < terms.start_date
        else "before the acceptance",
        "too late": f"the offer ended on {terms.end_date}",
        "under the minimum": f"the minimum is {terms.min_amount}",
    }
    if why := replay.obstacle(purchase, offer, rules):
        return f"nothing, {why} ({figures[why]})"
    if reward:
        return f"nothing, as it redeemed {reward['campaign_id']} instead"
    return f"nothing, as the offer was used already{refund}"
