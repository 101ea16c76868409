"""The advertiser's page: whose it is, what it shows, and what can't be worked out from it."""

import random
import re
from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from itertools import combinations

import pandas as pd
import pytest

from report.test_page import HOSTILE, NIGHT, Night, words
from spendgraph import cli, settings
from spendgraph import tables as t
from spendgraph.commands import inspect
from spendgraph.core.cadence import LONG_AGO, month_end
from spendgraph.core.errors import UserError
from spendgraph.report import advertiser
from spendgraph.report.advertiser import render
from spendgraph.report.disclosure import SEGMENTS, WITHHELD
from spendgraph.runtime.ledger import Ledger

pytestmark = pytest.mark.filterwarnings("error")

DEPOT, RIVAL = "brand:home-depot", "brand:lowes"
APRIL, MAY, JUNE = date(2026, 4, 15), date(2026, 5, 15), date(2026, 6, 5)
REWARD, FEES = Decimal(5), {"impression": Decimal("0.02"), "redemption": Decimal("0.25")}
LARGE = {"new": (500, 50, 40), "lapsed": (150, 20, 30), "existing": (250, 30, 120)}


def people(count, first=0):
    return [f"cardholder-{n}" for n in range(first, first + count)]


class Bank(Night):
    """Derives funnels, costs, pooled rows and statement lines from what customers did."""

    def __init__(self, word="plain"):
        super().__init__({}, Ledger())
        self.rows, self.lines = defaultdict(list), defaultdict(lambda: [0, Decimal(0)])
        for outlet, name, brand_id, brand, former in [
            ("M1", "Home Depot #7013", DEPOT, "Home Depot", ["brand:depot-direct"]),
            ("M2", "Home Depot #7020", DEPOT, "Home Depot", ["brand:depot-direct"]),
            ("M3", "Lowes", RIVAL, "Lowes", []),
            ("M4", f"Deli {word}", "M4", "M4", []),
            ("M5", "Corner Cafe", "M5", "M5", []),
            ("M6", "Corner Cafe", "M6", "M6", []),
        ]:
            self.add(t.MERCHANTS, merchant_id=outlet, name=name)
            ids = {"merchant_id": outlet, "outlet_id": outlet, "brand_id": brand_id}
            facts = {"brand": brand, "former_brand_ids": former, "confidence": 1.0, "purchases": 9}
            self.add(t.MERCHANT_IDENTITIES, **ids, **facts, marketable=True)

    def add(self, table, **row):
        self.rows[table.name].append(dict.fromkeys(table.fields) | {"as_of": NIGHT} | row)

    def own(self, table, name):
        return [row for row in self.rows[table.name] if row["campaign_id"] == name]

    def campaign(self, name, merchant=DEPOT, **terms):
        first = dict.fromkeys(("first_night", "binds_from", "began"), LONG_AGO)
        dates = {"start_date": date(2026, 4, 1), "end_date": date(2026, 6, 30)}
        offer = {"discount_type": "amount", "discount": REWARD, "status": "active", "holdout": 0.1}
        version = len(self.own(t.CAMPAIGN_VERSIONS, name)) + 1
        ids = {"campaign_id": name, "merchant_id": merchant, "version": version}
        self.add(t.CAMPAIGN_VERSIONS, **ids | first | dates | offer | terms)

    def ids(self, name):
        terms = self.own(t.CAMPAIGN_VERSIONS, name)[-1]
        return {key: terms[key] for key in ("campaign_id", "merchant_id", "version")}

    def bill(self, name, day, item, quantity, amount):
        line = self.lines[month_end(day), self.ids(name)["merchant_id"], name, item]
        line[:] = line[0] + quantity, line[1] + amount

    def see(self, name, day, customers):
        for customer in customers:
            event = {"customer_id": customer, "type": "impression", "date": day}
            self.add(t.OFFER_EVENTS, campaign_id=name, **event)
            self.bill(name, day, "impression", 1, FEES["impression"])

    def pay(self, name, day, customers, item="rewards"):
        """Corrections take back a reward of an earlier month."""
        sign = -1 if item == "corrections" else 1
        for customer in customers:
            entry = {"as_of": day, "customer_id": customer, "amount": sign * REWARD}
            if item != "adjustments":
                bought = day if sign > 0 else day - timedelta(30)
                entry |= {"reward_id": "r", "purchased_on": bought, "reward": REWARD * (sign > 0)}
                self.bill(name, day, "redemption", sign, sign * FEES["redemption"])
            self.add(t.REWARD_ENTRIES, **self.ids(name), **entry)
            self.bill(name, day, item, 1, sign * REWARD)

    def measure(self, name, split=LARGE, spend=3000.0, accepted=300, strays=0, **changes):
        ids = self.ids(name) | {"as_of": changes.pop("as_of", NIGHT)}
        billed = defaultdict(lambda: [0, 0])
        for (_, merchant, campaign, item), (quantity, amount) in self.lines.items():
            if (merchant, campaign) == (ids["merchant_id"], name) and item != "adjustments":
                billed[item] = [billed[item][0] + quantity, billed[item][1] + amount]
        cost = sum(amount for _, amount in billed.values())
        funnel = {f"{step}s": billed[step][0] for step in FEES} | {"acceptances": accepted}
        self.add(t.CAMPAIGN_SALIENCE, **ids, **funnel, spent=cost, reason="the bank's own words")
        treated, held_out, buyers = map(sum, zip(*split.values(), strict=True))
        row = {"treated": treated, "held_out": held_out, "held_out_acceptances": strays}
        row |= {"treated_buyers": buyers, "held_out_buyers": 0}
        for segment, counts in split.items():
            groups = (f"{segment}_{group}" for group in ("treated", "held_out", "buyers"))
            row |= dict(zip(groups, counts, strict=True))
            row |= estimate(f"{segment}_spend", 10.0 * counts[2]) if all(counts) else {}
        self.add(t.CAMPAIGN_LIFT, **ids | row | effects("campaign", spend, cost) | changes)

    def versions(self):
        return self.read(t.CAMPAIGN_VERSIONS, as_of=None)

    def publish(self):
        rows = defaultdict(list, {name: list(own) for name, own in self.rows.items()})
        rows["statement_lines"] += [
            dict(zip(t.STATEMENT_LINES.fields, (*key, *line, None), strict=True))
            for key, line in self.lines.items()
            if key[0] <= NIGHT
        ]
        tonight = [row for row in rows["campaign_lift"] if row["as_of"] == NIGHT]
        for merchant in {None, *(row["merchant_id"] for row in tonight)}:
            own = [r for r in tonight if merchant in (None, r["merchant_id"]) and r["held_out"]]
            sums = (sum(row[name] or 0 for row in own) for name in ("incremental_spend", "cost"))
            pool = effects("advertiser" if merchant else "programme", *sums)
            rows["campaign_lift"].append(pool | {"as_of": NIGHT, "merchant_id": merchant})
        self.frames = {name: pd.DataFrame(own) for name, own in rows.items() if own}
        return self


def estimate(name, value):
    return {name: value, f"{name}_low": value / 2, f"{name}_high": value * 1.5}


def effects(scope, spend, cost):
    row = {"scope": scope, "cost": cost, "spend_verdict": "positive"}
    row |= estimate("incremental_spend", spend) | estimate("incremental_visits", spend / 50)
    return row | (estimate("return_on_spend", spend / float(cost)) if cost else {})


def busy(bank, name, merchant=DEPOT, spend=3000.0, **terms):
    bank.campaign(name, merchant, **terms)
    for day, first, count in ((APRIL, 0, 60), (MAY, 100, 40), (JUNE, 200, 20)):
        bank.see(name, day, people(200))
        bank.pay(name, day, people(count, first))
    bank.measure(name, spend=spend, strays=12)


def small_bank(word="plain"):
    bank = Bank(word)
    rivals = {"competitors": "Lowes", "competitor_ids": [RIVAL], "changed_by": "a banker"}
    busy(bank, "K1", title=f"Spring {word}", brand="HD Canada", **rivals)
    busy(bank, f"K2 {word}", spend=1000.0, opportunity="win_back_lapsed", min_amount=Decimal(20))
    busy(bank, "THEIRS", RIVAL, spend=7777.0, title="Their sale")
    busy(bank, f"D {word}", "M4", title=word, loyalty=word)
    for outlet in ("M1", "M5", "M6"):
        bank.campaign(f"AT-{outlet}", outlet)
    subscription = {"item": "subscription", "quantity": 1, "amount": Decimal(99)}
    bank.add(t.STATEMENT_LINES, as_of=month_end(MAY), merchant_id=DEPOT, **subscription)
    return bank


def text_of(bank, name=DEPOT):
    return words(render(bank.publish(), name))


@pytest.fixture(scope="module")
def bank():
    return small_bank().publish()


@pytest.fixture(scope="module")
def page(bank):
    return render(bank, DEPOT)


@pytest.mark.parametrize(
    "shown",
    [
        "K1, K2 plain It brought you extra sales.",
        "Extra sales +4,000 +2,000 to +6,000 Extra visits +80 +40 to +120 Cost 1,284.00",
        "Cost 642.00 rewards and their fees Return on spend 4.67 2.34 to 7.01",
        "Lapsed customers none in the last 90 days 150 +300 +150 to +450",
        "Offer 5.00 back on purchases of 20.00 or more, once for each customer",
        "Audience Customers of selected other brands",
        "shown it 900 Impressions 600 Customers who accepted 300 Redemptions 120",
        "Customers held out 100 Held out, but accepted anyway 12",
        "Subscription 1 99.00 Rewards K1 200.00 Redemption fees K1 40 10.00",
        "200 4.00 Total 527.00 April 2026",
    ],
)
def test_figures(page, shown):
    assert shown in words(page)


def test_nothing_of_anyone_else_and_nothing_fetched(page):
    others = r"lowes|THEIRS|Their sale|7,777|AT-M|Deli|cardholder-|banker|own words|programme"
    assert not re.search(others, words(page), re.IGNORECASE)
    assert not re.search(r"\b(None|nan|NaN|NaT|inf)\b|cardholder-|lowes", page)
    assert not re.search(r'//|url\(|@import|src=|href="[^#]|<(script|link|img|iframe)', page)


def test_hostile_text_stays_text(bank):
    hostile = render(small_bank(HOSTILE).publish(), "M4")
    assert re.findall(r"<\w+", hostile) == re.findall(r"<\w+", render(bank, "M4"))
    assert f"Deli {HOSTILE}" in words(hostile)


@pytest.mark.parametrize(
    "name", ["the home depot ", "HomeDepot", "hd canada", "brand:depot-direct"]
)
def test_a_brand_by_any_name(bank, page, name):
    assert render(bank, name) == page


@pytest.mark.parametrize("name", ["M1", "home depot #7013"])
def test_an_outlet_is_not_its_brand(bank, name):
    text = words(render(bank, name))
    assert "AT-M1" in text
    assert "K1" not in text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Corner Cafe", r"several advertisers.\nDid you mean .*\(M5\) or .*\(M6\)\?$"),
        ("Lowez", r"unknown or ambiguous.\nDid you mean 'Lowes' \(brand:lowes\)\?$"),
        ("M2", r"no campaign up to 2026-06-09.\nDid you mean 'Home Depot'"),
        ("Home Depot #7020", "no campaign"),
        ("", r"unknown or ambiguous.\nTry "),
    ],
)
def test_a_name_that_is_no_one_advertisers(bank, name, message):
    with pytest.raises(UserError, match=message):
        render(bank, name)


def test_the_command_writes_a_page_or_nothing(bank, page, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "load", lambda path: None)
    monkeypatch.setattr(cli, "show_progress", lambda: None)
    monkeypatch.setattr(inspect, "Published", lambda settings, night: bank)
    out = tmp_path / "pages" / "depot.html"
    assert cli.main(["report", "--advertiser", "", "--out", str(out)]) == 1
    assert not out.parent.exists()
    assert cli.main(["report", "--advertiser", "Home Depot", "--out", str(out)]) == 0
    assert out.read_text(encoding="utf-8") == page


def test_an_old_campaign_of_a_retired_id_has_its_last_result():
    bank = Bank()
    bank.campaign("OLD", "brand:depot-direct", end_date=APRIL)
    bank.pay("OLD", APRIL, people(20))
    for day, spend in ((APRIL, 111.0), (MAY, 222.0), (NIGHT + timedelta(1), 333.0)):
        bank.measure("OLD", spend=spend, as_of=day)
    assert re.search("last measured on 15 May 2026 .* Extra sales [+]222 ", text_of(bank))


@pytest.mark.parametrize("reused", [False, True])
def test_an_id_that_changed_hands(reused):
    bank, handover = Bank(), date(2026, 5, 1)
    bank.campaign("K", RIVAL, title="Before")
    bank.pay("K", APRIL, people(77))
    bank.measure("K", spend=7777.0, as_of=APRIL)
    began = handover if reused else LONG_AGO
    bank.campaign("K", title="After", first_night=handover, binds_from=handover, began=began)
    bank.pay("K", MAY, people(20))
    bank.measure("K")
    ours, theirs = text_of(bank), text_of(bank, RIVAL)
    assert not re.search("Before|7,777|385.00|April 2026 Quantity", ours)
    assert not re.search("After|3,000|100.00|May 2026 Quantity", theirs)
    assert "Rewards K 100.00" in ours
    assert ("+3,000" in ours) == ("+7,777" in theirs) == reused


def test_a_mended_typing_error_is_no_change_of_hands():
    bank = Bank()
    bank.campaign("K", "brand:hmoe-depot")
    busy(bank, "K", first_night=date(2026, 4, 3), binds_from=date(2026, 4, 4))
    assert "+3,000" in text_of(bank)


def test_nothing_measurable_gives_the_reason():
    bank = Bank()
    bank.campaign("K")
    split = dict.fromkeys(SEGMENTS, (50, 0, 20))
    bank.measure("K", split, incremental_spend=None, reason="nobody was held out")
    assert "Nothing can be measured: nobody was held out." in text_of(bank)


def test_worked_example():
    """Three lapsed buyers, two holdouts who accepted, one refund, and a campaign of four fans."""
    bank = Bank()
    bank.campaign("BIG")
    bank.pay("BIG", APRIL, people(60))
    bank.pay("BIG", MAY, people(41, 100))
    bank.pay("BIG", MAY, people(1), "corrections")
    bank.measure("BIG", LARGE | {"lapsed": (150, 20, 3)}, strays=2)
    bank.campaign("FANS")
    bank.see("FANS", MAY, people(4) * 100)
    bank.pay("FANS", MAY, people(4) * 10)
    bank.measure("FANS", {"new": (0, 0, 0), "lapsed": (0, 0, 0), "existing": (40, 20, 4)}, 555.0)
    text = text_of(bank)
    for shown in [
        "BIG, FANS Results are withheld.",
        "Cost 525.00 rewards and their fees Return on spend 5.71",
        "year before withheld withheld Lapsed customers none in the last 90 days withheld withheld",
        "a more recent purchase 250 +1,200",
        "accepted anyway withheld",
        "Impressions withheld Customers who accepted 300 Redemptions withheld Cost withheld",
        "Rewards, with corrections BIG 200.00 Redemption fees BIG 40 10.00 Rewards FANS withheld"
        " Redemption fees FANS withheld Impression fees FANS withheld Total withheld",
        "Rewards BIG 300.00 Redemption fees BIG 60 15.00 Total 315.00",
    ]:
        assert shown in text
    assert "555" not in text


def test_a_few_unbilled_rewards_hide_the_smallest_month():
    bank = Bank()
    bank.campaign("K")
    for day, count in ((APRIL, 60), (MAY, 40), (JUNE, 1)):
        bank.pay("K", day, people(count))
    bank.measure("K")
    text = text_of(bank)
    assert "Cost 530.25" in text
    assert "May 2026 Quantity Amount Rewards K withheld Redemption fees K withheld" in text
    assert "April 2026 Quantity Amount Rewards K 300.00" in text


@pytest.mark.parametrize(("earlier", "line"), [(6, "withheld"), (10, "200.00")])
def test_rewards_from_before_the_books_began_are_in_the_cost_but_in_no_line(earlier, line):
    bank = Bank()
    bank.campaign("K")
    bank.pay("K", MAY, people(40))
    bank.measure("K")
    bank.rows["campaign_salience"][0] |= {"redemptions": 40 + earlier, "spent": Decimal(345)}
    assert "Cost withheld" in text_of(bank)  # nothing says whose they were
    for customer in people(40 + earlier):
        bank.add(t.REDEMPTIONS, campaign_id="K", customer_id=customer, date=MAY, reward=REWARD)
    assert re.search(f"Cost 345.00 .* Rewards K {line} ", text_of(bank))


def subsets(items):
    return (set(some) for size in range(len(items) + 1) for some in combinations(items, size))


def is_few(count):
    return 0 < count < 10


@pytest.mark.parametrize("seed", range(30))
def test_no_figure_or_difference_rests_on_few_customers(seed, monkeypatch):
    rng, bank, behind, splits = random.Random(seed), Bank(), defaultdict(set), {}

    def size():
        return rng.choice([0, 1, 9, 10, 11, 25, 25, 40, 40])

    for name in ("A", "B"):
        bank.campaign(name)
        for day in (APRIL, MAY, JUNE):
            viewers, buyers = people(size()), people(size(), 100 * day.month)
            bank.see(name, day, viewers * 3)
            bank.pay(name, day, buyers * 2)
            behind[name, "impression", month_end(day)] |= set(viewers)
            behind[name, "rewards", month_end(day)] |= set(buyers)
        refunded = sorted(behind[name, "rewards", month_end(APRIL)])[: size()]
        for item, customers in (("corrections", refunded), ("adjustments", people(size()))):
            bank.pay(name, MAY, customers, item)
            behind[name, item, month_end(MAY)] |= set(customers)
        splits[name] = {s: (10 * size() + size(), size(), size()) for s in SEGMENTS}
        bank.measure(name, splits[name], accepted=size(), strays=size())

    given = {}
    monkeypatch.setattr("jinja2.Template.render", lambda self, **values: given.update(values))
    advertiser.render(bank.publish(), DEPOT)

    def customers(name, items, months):
        return len(set().union(*(behind[name, item, m] for item in items for m in months)))

    months = {month_end(day) for day in (APRIL, MAY, JUNE)}
    paid, printed = ("rewards", "corrections"), defaultdict(set)
    for statement in given["statements"]:
        for line in statement["lines"]:
            name, item, month = line["campaign_id"], line["item"], statement["month"]
            items = paid if line["net"] or item == "redemption" else (item,)
            if line["amount"] == WITHHELD:
                assert (line["quantity"], statement["total"]) == (None, WITHHELD)
            else:
                assert customers(name, items, [month]) >= 10
                printed[name, paid if item in (*paid, "redemption") else items].add(month)

    for card in given["campaigns"]:
        name, funnel, trial = card["terms"].campaign_id, card["funnel"], card["trial"]
        for items, total in ((paid, "redemptions"), (("impression",), "impressions")):
            if {funnel[total], funnel["cost"], card["effects"]["payback"]} - {WITHHELD, None}:
                for taken in subsets(printed[name, items]):
                    assert not is_few(customers(name, items, months - taken))
        counts = [*funnel.values(), trial["treated"], trial["held_out"], trial["strays"]]
        assert not [n for n in counts if isinstance(n, int) and is_few(n)]
        shown = [segment["name"] for segment in trial["segments"] if segment["spend"] != WITHHELD]
        assert card["effects"]["spend"] != WITHHELD or not shown
        for taken in subsets(shown) if card["effects"]["spend"] != WITHHELD else ():
            for part in (taken, set(SEGMENTS) - taken):
                sums = map(sum, zip(*(splits[name][segment] for segment in part), strict=True))
                assert not any(map(is_few, sums))

    for pool in given["pools"]:
        for figure in ("spend", "visits", "cost", "payback"):
            parts = [card["effects"][figure] for card in given["campaigns"]]
            assert pool[figure] == WITHHELD or WITHHELD not in parts
