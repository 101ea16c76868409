"""One advertiser's campaigns, results and statements, as a page that the bank can send to it.

It holds nothing of another merchant, and the template sees only what disclosure.py has passed.
"""

from collections.abc import Iterator
from datetime import date
from typing import Any

import pandas as pd

from spendgraph import tables
from spendgraph.core.cadence import month_end
from spendgraph.core.declare import Table
from spendgraph.ingest.sources import LAPSED_DAYS, lapsed_days
from spendgraph.report.advertiser_search import find_advertiser
from spendgraph.report.disclosure import (
    MIN_CUSTOMERS,
    WITHHELD,
    customers_rewarded,
    is_few,
    many_rewarded,
    many_viewers,
    shown_effects,
    shown_parts,
    shown_segments,
)
from spendgraph.report.page import Row, records, template
from spendgraph.rewards.versions import Terms, Versions
from spendgraph.runtime.reader import Published

_ITEMS = ("subscription", "rewards", "corrections", "adjustments", "redemption", "impression")


def render(published: Published, name: str) -> str:
    versions = Versions(records(published.versions()))
    title, ids = find_advertiser(published, versions, name)
    own = versions.only({terms.campaign_id for terms in versions if terms.merchant_id in ids})
    lines = _to_date(published, tables.STATEMENT_LINES, merchant_id=ids)
    lines = lines[(lines["amount"] != 0) | (lines["item"] == "rewards")]
    campaigns, billed = [], _subscriptions(lines)
    for campaign_id in sorted({*own.by_campaign, *lines["campaign_id"].dropna()}):
        campaign = Campaign(published, versions, campaign_id, ids)
        campaigns += campaign.cards()
        billed += campaign.lines(lines[lines["campaign_id"] == campaign_id])
    campaigns.sort(key=lambda card: card["terms"].end_date, reverse=True)
    decimals = published.ledger.decimals
    return template("advertiser.html").render(
        name=title,
        night=published.night,
        cents=f",.{2 if decimals is None else decimals}f",
        floor=MIN_CUSTOMERS,
        campaigns=campaigns,
        pools=list(_pools(published, ids, campaigns)),
        statements=_statements(billed),
    )


def _to_date(
    published: Published, table: Table, columns: list[str] | None = None, **among: Any
) -> pd.DataFrame:
    rows = published.read(table, columns, as_of=None, **among)
    return rows[rows["as_of"] <= published.night].sort_values("as_of")


def _with_unposted(entries: pd.DataFrame, redemptions: pd.DataFrame) -> pd.DataFrame:
    """Rewards before rewards.since count towards a campaign's cost, but have no entry or month."""
    if redemptions.empty:
        return entries
    reward, sums = redemptions["reward"].astype(float), ["amount", "redeemed"]
    earned = redemptions.assign(amount=reward, redeemed=(reward > 0).astype(int))
    every, posted = (
        rows.groupby("customer_id")[sums].sum() for rows in (earned, entries[entries["counted"]])
    )
    unposted = every.sub(posted, fill_value=0).reset_index().assign(counted=True)
    return pd.concat([entries, unposted], ignore_index=True)


class Campaign:
    """One campaign id, as far as it has been this advertiser's.

    An id can be used again, and each use has its own `began`. Only the advertiser's last use gets
    results, since a statement line doesn't tell uses apart.
    """

    def __init__(self, published: Published, versions: Versions, name: str, ids: set[str]) -> None:
        self.name, self.ids, self.night = name, ids, published.night
        every = versions.by_campaign.get(name, [])
        self.uses = list({t.began: t for t in every if t.merchant_id in ids}.values())

        entries = _to_date(published, tables.REWARD_ENTRIES, campaign_id=name)
        reward, amount = (entries[column].astype(float) for column in ("reward", "amount"))
        entries = entries.assign(
            amount=amount,
            redeemed=(reward > 0).astype(int) - (reward > amount).astype(int),
            month=entries["as_of"].map(month_end),
        )
        is_own, is_manual = entries["merchant_id"].isin(ids), entries["reward_id"].isna()
        self.rewards, self.adjustments = entries[is_own & ~is_manual], entries[is_own & is_manual]

        columns = ["customer_id", "type", "date"]
        events = published.read(tables.OFFER_EVENTS, columns, campaign_id=name)
        events = events[events["date"] <= self.night]
        binding = {day: versions.binding(name, day) for day in set(events["date"])}
        ours = {day: t for day, t in binding.items() if t and t.merchant_id in ids}
        billable = {d: month_end(d) for d, t in ours.items() if t.start_date <= d <= t.end_date}
        seen = events[(events["type"] == "impression") & events["date"].isin(list(ours))]
        self.impressions = seen.assign(month=seen["date"].map(billable))

        self.standing: Row | None = None
        self.lift: Row | None = None
        if not self.uses:
            return
        began = self.uses[-1].began
        use = [terms for terms in every if terms.began == began]
        foreign = [terms.version for terms in use if terms.merchant_id not in ids]
        if (
            entries["version"].isin(foreign).any()
            or any(terms and terms.version in foreign for terms in binding.values())
            or len(
                _to_date(
                    published, tables.CAMPAIGN_DRAWS, ["as_of"], campaign_id=name, version=foreign
                )
            )
        ):
            return  # it changed hands while it ran, so its figures are partly another's
        first = use[0].first_night if use[0] is not every[0] else date.min
        after = min((t.first_night for t in every if t.began > began), default=date.max)

        def last(table: Table) -> Row | None:
            rows = _to_date(published, table, campaign_id=name)
            is_use = (rows["as_of"] >= first) & (rows["as_of"] < after)
            return next(iter(records(rows[is_use & rows["merchant_id"].isin(ids)].tail(1))), None)

        self.standing = last(tables.CAMPAIGN_SALIENCE)
        if self.standing:
            as_of, lift = self.standing["as_of"], last(tables.CAMPAIGN_LIFT)
            self.lift = lift if lift and lift["as_of"] == as_of else None
            is_use = self.rewards["version"].isin([terms.version for terms in use])
            self.rewards = self.rewards.assign(counted=is_use & (self.rewards["as_of"] <= as_of))
            view = published.read(tables.REDEMPTIONS, as_of=as_of, campaign_id=name)
            self.rewards = _with_unposted(self.rewards, view[view["date"] >= began])
            days = self.impressions["date"]
            self.impressions = self.impressions.assign(counted=(days >= began) & (days <= as_of))

    def cards(self) -> list[Row]:
        cards = [self._card(terms) for terms in self.uses]
        if self.standing:
            cards[-1] |= self._figures(self.standing)
        return cards

    def _card(self, terms: Terms) -> Row:
        status = "running" if terms.status == "active" else terms.status
        if not terms.start_date <= self.night < terms.end_date:
            status = "ended" if terms.end_date <= self.night else "not started"
        lapsed = lapsed_days(vars(terms))
        return dict.fromkeys(("as_of", "funnel", "trial", "effects")) | {
            "terms": terms,
            "status": status,
            "for_lapsed": lapsed,
            "lapsed_days": lapsed or LAPSED_DAYS,
        }

    def _figures(self, standing: Row) -> Row:
        seen, accepted, redeemed = (
            standing[step] or 0 for step in ("impressions", "acceptances", "redemptions")
        )
        rewards, views = (rows[rows["counted"]] for rows in (self.rewards, self.impressions))
        has_viewers = not seen or many_viewers(views, seen)
        is_explained = rewards["redeemed"].sum() == redeemed
        has_rewarded = is_explained and (
            many_rewarded(rewards) or not any(customers_rewarded(rewards))
        )
        lift = self.lift or dict.fromkeys(tables.LIFT_COUNTS, 0)
        treated, held_out, strays = lift["treated"], lift["held_out"], lift["held_out_acceptances"]
        # Each step of a funnel is a part of the step before, and the rest are customers too.
        has_takers = not is_few(accepted, treated - accepted, seen - accepted, accepted - redeemed)
        cost = standing["spent"] if has_viewers and has_rewarded else WITHHELD
        figures = {
            "as_of": standing["as_of"],
            "funnel": {
                "impressions": seen if has_viewers else WITHHELD,
                "acceptances": accepted if has_takers else WITHHELD,
                "redemptions": redeemed if has_rewarded else WITHHELD,
                "cost": cost,
            },
        }
        if not self.lift:
            return figures
        measured = not is_few(treated, held_out, lift["treated_buyers"] + lift["held_out_buyers"])
        has_strays = not is_few(held_out, strays, held_out - strays, strays and accepted - strays)
        return figures | {
            "effects": shown_effects(lift, measured, cost),
            "trial": {
                "treated": WITHHELD if is_few(treated) else treated,
                "held_out": WITHHELD if is_few(held_out) else held_out,
                "strays": strays if has_strays else WITHHELD,
                "segments": list(shown_segments(lift)) if measured else [],
            },
        }

    def lines(self, stated: pd.DataFrame) -> Iterator[Row]:
        """A month's rewards, corrections and redemption fees stand or fall together.

        With a fixed discount, any two of them give the third.
        """
        sums = stated.groupby(["as_of", "item"], as_index=False)[["quantity", "amount"]].sum()
        rewarded, viewed = self._reward_months(sums), self._impression_months(sums)
        for month, rows in sums.groupby("as_of"):
            lines = {line["item"]: line for line in records(rows)}
            entries = self.rewards[self.rewards["month"] == month]
            is_new = entries["purchased_on"] >= month.replace(day=1)
            apart = many_rewarded(entries[is_new]) and many_rewarded(entries[~is_new])
            if not apart and "rewards" in lines and "corrections" in lines:
                lines["rewards"]["amount"] += lines.pop("corrections")["amount"]
                lines["rewards"]["net"] = True
            adjusted = self.adjustments[self.adjustments["month"] == month]
            allowed = {
                "impression": month in viewed,
                "adjustments": customers_rewarded(adjusted)[0] >= MIN_CUSTOMERS,
            }
            for item, line in lines.items():
                shown = allowed.get(item, month in rewarded)
                is_fee = item in ("impression", "redemption")
                yield {
                    "as_of": month,
                    "campaign_id": self.name,
                    "item": item,
                    "net": "net" in line,
                    "quantity": line["quantity"] if shown and is_fee else None,
                    "amount": line["amount"] if shown else WITHHELD,
                }

    def _reward_months(self, sums: pd.DataFrame) -> set[date]:
        """The months whose rewards can be shown beside the campaign's cost and redemptions."""
        rows, billed = self.rewards, sums[sums["item"].isin(["rewards", "corrections"])]["as_of"]
        stated = rows[rows["month"].isin(billed)]
        sizes = {month: len(own) for month, own in stated.groupby("month") if many_rewarded(own)}
        if not self.standing:
            return set(sizes)

        def leaves_few(shown: list[date]) -> bool:
            sign = rows["counted"].astype(int) - rows["month"].isin(shown).astype(int)
            left = rows.assign(amount=rows["amount"] * sign, redeemed=rows["redeemed"] * sign)
            return is_few(
                *customers_rewarded(left), *customers_rewarded(rows[rows["month"].isin(shown)])
            )

        counted = set(rows[rows["counted"]]["month"])
        parts = {month: size for month, size in sizes.items() if month in counted}
        return {*shown_parts(parts, leaves_few), *(sizes.keys() - counted)}

    def _impression_months(self, sums: pd.DataFrame) -> set[date]:
        """The months whose impression fees can be shown beside the campaign's impressions."""
        rows, fees = self.impressions, sums[sums["item"] == "impression"]
        sizes = {
            month: quantity
            for month, quantity in zip(fees["as_of"], fees["quantity"], strict=True)
            if many_viewers(rows[rows["month"] == month], quantity)
        }
        if not self.standing:
            return set(sizes)
        total, rows = self.standing["impressions"] or 0, rows[rows["counted"]]

        def leaves_few(shown: list[date]) -> bool:
            left = total - sum(sizes[month] for month in shown)
            return bool(left) and not many_viewers(rows[~rows["month"].isin(shown)], left)

        counted = set(rows["month"])
        parts = {month: size for month, size in sizes.items() if month in counted}
        return {*shown_parts(parts, leaves_few), *(sizes.keys() - counted)}


def _pools(published: Published, ids: set[str], campaigns: list[Row]) -> Iterator[Row]:
    """Each pooled row of several campaigns; a merged brand has one for each of its ids.

    A customer can be in several campaigns, so small ones needn't add up to enough customers. A
    pooled figure is therefore shown only if every one of its parts is.
    """
    tonight = published.read(tables.CAMPAIGN_LIFT)
    rows = records(tonight[tonight["merchant_id"].isin(ids)].sort_values("merchant_id"))
    shown = {c["terms"].campaign_id: c["effects"] for c in campaigns if c["effects"]}
    for pool in (row for row in rows if row["scope"] == "advertiser"):
        members = sorted(
            row["campaign_id"]
            for row in rows
            if (row["scope"], row["merchant_id"]) == ("campaign", pool["merchant_id"])
            and row["treated"]
            and row["held_out"]
        )
        if len(members) > 1:
            measured, costed = (
                all(name in shown and shown[name][figure] != WITHHELD for name in members)
                for figure in ("spend", "cost")
            )
            cost = pool["cost"] if costed else WITHHELD
            yield shown_effects(pool, measured, cost) | {"members": members}


def _subscriptions(lines: pd.DataFrame) -> list[Row]:
    """They rest on no customer."""
    own = records(lines[lines["item"] == "subscription"])
    return [line | {"campaign_id": "", "net": False} for line in own]


def _statements(lines: list[Row]) -> list[Row]:
    """The newest first. A total would give a withheld line away."""
    statements = []
    for month in sorted({line["as_of"] for line in lines}, reverse=True):
        own = [line for line in lines if line["as_of"] == month]
        own.sort(key=lambda line: (line["campaign_id"], _ITEMS.index(line["item"])))
        amounts = [line["amount"] for line in own]
        total = WITHHELD if WITHHELD in amounts else sum(amounts)
        statements.append({"month": month, "lines": own, "total": total})
    return statements
