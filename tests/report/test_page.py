"""The HTML report, from a stand-in for a published night."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from html import unescape
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from spendgraph import tables as t
from spendgraph.report import network
from spendgraph.report.page import render
from spendgraph.runtime.ledger import Build, Failure, Ledger, StoredModel
from spendgraph.settings import ModelSettings

pytestmark = pytest.mark.filterwarnings("error")

NIGHT, SUNDAY, MONTH_END = date(2026, 6, 9), date(2026, 6, 7), date(2026, 5, 31)
EARLY, LATE = (datetime(2026, 6, 10, hour, tzinfo=UTC) for hour in (1, 2))
HOSTILE = "\"'><script>x</script>{{ 7 * 7 }}"


class Night:
    """Answers as Published does, and notes what it was asked."""

    night = NIGHT

    def __init__(self, frames, ledger):
        self.frames, self.ledger, self.asked = frames, ledger, {}
        self.settings = SimpleNamespace(
            offers=SimpleNamespace(uplift_weight=1), models=ModelSettings()
        )
        self.contents = pd.DataFrame({"table_as_of": NIGHT}, index=list(frames))

    def read(self, table, columns=None, **among):
        self.asked[table.name] = among
        rows = self.frames.get(table.name, pd.DataFrame(columns=list(table.fields)))
        if table.cadence:
            among = {"as_of": self.night} | among
        for name, value in among.items():
            if value is None:
                continue
            rows = rows[rows[name].isin(value if isinstance(value, list | set) else [value])]
        return rows.reindex(columns=list(columns or table.fields)).reset_index(drop=True)

    @property
    def identities(self):
        return self.read(t.MERCHANT_IDENTITIES)


def returned(ratio):
    return Decimal(200), 200 * ratio, ratio, ratio - 1, ratio + 2, "positive"


def small_bank(word="plain"):
    """`word` stands wherever the data has free text."""
    frames = {}

    def add(table, columns, *rows):
        blank = dict.fromkeys(table.fields) | {"as_of": NIGHT}
        filled = [blank | dict(zip(columns.split(), row, strict=True)) for row in rows]
        frames[table.name] = pd.DataFrame(filled)

    add(t.MERCHANTS, "merchant_id name", ("M1", f"Deli {word}"), ("M2", "Garage"), ("M3", None))
    add(
        t.MERCHANT_FEATURES,
        "merchant_id category customers strength",
        *[("M1", word, 90, 50), ("M2", "fuel", 40, 45), ("M3", None, 10, 15)],
    )
    add(t.MERCHANT_EDGES, "src dst shared_customers", ("M1", "M2", 40), ("M1", "M3", 10))
    add(
        t.MERCHANT_PERFORMANCE,
        "merchant_id p_poor p_well predicted model",
        *[("M1", 0.1, 0.71, "well", "forest"), ("M3", 0.64, 0.2, "poor", "forest")],
    )
    add(
        t.MERCHANT_WATCHLIST,
        "merchant_id p_decline rank reasons change first_listed model",
        ("M2", 0.62, 1, np.array(["no sale for 40 days", word]), 0.12, date(2026, 4, 30), "forest"),
        ("M1", 0.1, 2, np.array([]), None, None, "forest"),
    )
    add(
        t.MERCHANT_CREDIT,
        "merchant_id default_probability grade reasons model",
        ("M1", 0.02, "B", np.array([]), "ensemble"),
        ("M2", 0.315, "G", np.array(["debt is high", word]), "ensemble"),
    )
    add(
        t.CAMPAIGNS,
        "campaign_id title redemptions_target max_total_cost",
        ("K1", f"Lunch {word}", 50.0, Decimal(1000)),
    )
    add(
        t.CAMPAIGN_SALIENCE,
        "campaign_id merchant_id status time_ratio accomplishment_ratio impressions acceptances"
        " redemptions spent committed reason",
        ("K1", "M2", "active", 0.6, 0.2, 1200, 80, 10, Decimal("250.50"), Decimal(100), "behind"),
    )
    add(
        t.CAMPAIGN_LIFT,
        "campaign_id treated held_out lift lift_low lift_high verdict scope merchant_id cost"
        " incremental_spend return_on_spend return_on_spend_low return_on_spend_high spend_verdict",
        ("K1", 900, 100, 0.25, -0.1, 0.8, "inconclusive", "campaign", "M2", *returned(3.5)),
        (None, 900, 100, None, None, None, None, "advertiser", "M2", *returned(7.5)),
        (None, 900, 100, None, None, None, None, "programme", None, *returned(2.5)),
    )
    add(
        t.MODEL_METRICS,
        "as_of model candidate metric segment value baseline sample_size",
        (MONTH_END, "performance", "forest", "auc", "all", 0.693, 0.51, 374),
        (MONTH_END, "performance", "forest", "calibration", "0.2-0.3", 0.2, 0.25, 85),
        (MONTH_END, "performance", "forest", "importance", word, 0.4, None, 900),
        (MONTH_END, "performance", "performance", "auc", "served", 0.58, None, 350),
        (MONTH_END, "credit", "ensemble", "auc", "cross-validated", 0.812, 0.5, 640),
        (MONTH_END, "credit", "ensemble", "psi", "debt", 0.02, None, 640),
        (SUNDAY, "recommender", "graph", "ndcg@10", "all", 0.147, 0.106, 1110),
        (MONTH_END, "uplift", "uplift", "qini", "all", 4.25, 1.5, 2400),
    )
    add(
        t.DELIVERIES,
        "source file rows accepted duplicate excluded quarantined amount accepted_amount",
        ("transactions", "a", 1000, 990, 5, 3, 2, Decimal("10.10"), Decimal("9.10")),
        ("transactions", "b", 500, 499, 0, 0, 1, Decimal("5.20"), Decimal("5.00")),
    )
    add(t.QUARANTINE, "source reason", *[("transactions", r) for r in ("no date", word, "no date")])
    add(
        t.RUNS,
        "as_of job status started_at seconds rows message",
        (NIGHT, "offers", "succeeded", LATE, 12.34, 77, word),
        (NIGHT, "offers", "failed", EARLY, 1.0, 0, "mended since"),
        (date(2026, 6, 8), "salience", "succeeded", LATE, 1.0, 0, "another night"),
    )
    served = {
        "performance": (MONTH_END, "forest"),
        "credit": (MONTH_END, "ensemble"),
        "recommender": (SUNDAY, "graph"),
        "uplift": (MONTH_END, "uplift"),
    }
    trainings = frames[t.MODEL_METRICS.name].query("segment != 'served'").drop(columns="as_of")
    add(
        t.MODELS,
        "model_id method metrics",
        *(
            (kind, method, trainings[trainings["model"] == kind].to_json(orient="records"))
            for kind, (_, method) in served.items()
        ),
    )
    add(
        t.MODEL_DRIFT,
        "as_of model model_id feature psi status",
        (MONTH_END, "performance", "performance", word, 0.41, "drifted"),
        (MONTH_END, "credit", "credit", "debt", 0.02, "stable"),
    )
    credit = frames[t.MERCHANT_CREDIT.name]
    frames[t.MERCHANT_CREDIT.name] = pd.concat([credit, credit.assign(as_of=MONTH_END, grade="B")])
    ledger = Ledger(
        models={
            kind: StoredModel(kind=kind, as_of=day, method=method, digest="")
            for kind, (day, method) in served.items()
        },
        served={kind: {day: kind} for kind, (day, _) in served.items()},
        failures={"statements": Failure(as_of=NIGHT, at=LATE, message=word)},
        stale=[date(2026, 6, 1), date(2026, 6, 2)],
    )
    return Night(frames, ledger)


def words(page):
    return " ".join(unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", page)).split())


@pytest.fixture(scope="module")
def page():
    return render(small_bank())


@pytest.mark.parametrize(
    "shown",
    [
        "statements failed for 2026-06-09. plain",
        "spendgraph backfill --from 2026-06-01 --to 2026-06-02",
        "transactions amounts 2 1,500 15.30 1,489 14.10 5",
        "no date transactions 2 plain transactions 1",
        "Seconds offers plain 77 12.3 Why",
        "Campaigns running 1 of 1; 1 behind",
        "10 of 50 redemptions behind 1,200 impressions 80 accepted 10 redeemed",
        "250.50 spent 100.00 committed cap: 1,000.00",
        "+25% inconclusive \N{MINUS SIGN}10% to +80% 900 shown, 100 held out",
        "100 held out 3.50 positive 2.50 to 5.50 Models",
        "return on spend: 2.50 positive 1.50 to 4.50, from 500 of incremental spend",
        "Uplift uplift serves As of 2026-05-31",
        "Qini area 1.500 4.250 2,400",
        "Growth outlook forest serves As of 2026-05-31",
        "AUC 0.510 0.693 374",
        "drifted plain (PSI 0.41). decayed As served, performance had AUC 0.580 on 350 outcomes,"
        " against 0.693 in validation.",
        "no drift Its inputs",
        "1 worse, 0 better and 1 the same. From, to B G B 1 1 G",
        "AUC cross-validated 0.500 0.812 640 More figures",
        "NDCG@10 0.106 0.147 1,110",
        "Predicted 25.0%, observed 20.0%, in 85 rows",
        "Most important features plain 40.0%",
        "Garage: fuel, 40 customers M3: no category",
        "Garage M2 62% +12 points; listed Apr 2026: no sale for 40 days; plain Growth outlook",
        "no warning of decline or default. Likely to outgrow peers Chance Deli plain M1 71%",
        "Likely to trail peers Chance M3 64%",
        "Garage M2 debt is high; plain G 31.5% Deli plain M1 B 2.0%",
    ],
)
def test_figures(page, shown):
    assert shown in words(page)


def test_bars_are_to_scale(page):
    assert '<i style="width:20.0%"></i><u style="left:60.0%">' in page
    assert 'left:30.0%;right:calc(100% - 60.0%)"></i><u style="left:33.3%">' in page


def test_hostile_text_stays_text(page):
    hostile = render(small_bank(HOSTILE))
    assert re.findall(r"<\w+", hostile) == re.findall(r"<\w+", page)
    assert f"Deli {HOSTILE}" in words(hostile)


def test_brands_count_their_outlets_and_descriptors():
    bank, columns = small_bank(), ["merchant_id", "outlet_id", "brand_id", "brand", "purchases"]
    rows = [("a1", "a1", "a", HOSTILE, 1), ("a2", "a1", "a", HOSTILE, 1), ("b", "b", "b", "Bee", 9)]
    bank.frames["merchant_identities"] = pd.DataFrame(rows, columns=columns).assign(as_of=NIGHT)
    text = words(render(bank))
    assert "3 descriptors make 2 outlets and 2 brands" in text
    assert f"Bee 1 1 {HOSTILE} 1 2" in text


def test_nothing_is_fetched(page):
    assert not re.search(r'//|url\(|@import|src=|href="[^#]|<(script|link|img|iframe)', page)


def test_reads_no_customers_and_few_edges():
    bank = small_bank()
    bank.frames["merchant_features"] = pd.DataFrame(
        {"merchant_id": f"M{n}", "category": "fuel", "customers": 5, "strength": n, "as_of": NIGHT}
        for n in range(5000)
    )
    assert len(render(bank)) < 100_000
    strongest = {f"M{n}" for n in range(4800, 5000)}
    assert bank.asked["merchant_edges"] == {"src": strongest, "dst": strongest}
    assert not [name for name in bank.asked if "customer_id" in t.ALL[name].fields]


def test_an_empty_night():
    text = words(render(Night({}, Ledger())))
    for absent in ("campaign is", "merchant network", "delivery", "run is", "merchant to list"):
        assert f"No {absent}" in text
    assert text.count("Not trained.") == 6


@pytest.mark.parametrize("name", sorted(small_bank().frames.keys() - {"models"}))
@pytest.mark.parametrize("left", ["absent", None, np.nan])
def test_any_table_may_be_absent_or_null(name, left):
    bank = small_bank()
    rows = bank.frames.pop(name)
    if left != "absent":
        never_null = {"as_of", "job", "source", "shared_customers", *t.ALL[name].key}
        bank.frames[name] = rows.assign(**dict.fromkeys(set(rows) - never_null, left))
    page = render(bank)
    assert "</html>" in page
    assert not re.search(r"\b(None|nan|NaN|NaT|inf)\b", page)


def test_a_baseline_puts_no_merchant_on_a_list():
    bank = small_bank()
    for name in ("merchant_performance", "merchant_credit"):
        bank.frames[name]["model"] = "baseline"
        bank.ledger.models[name.removeprefix("merchant_")].method = "baseline"
    text = words(render(bank))
    assert text.count("it singles out no merchant") == text.count("the baseline serves") == 2
    assert "AUC 0.510 0.693" in text


@pytest.mark.parametrize(("stored", "weight"), [("baseline", 1), ("uplift", 0)])
def test_uplift_that_lost_or_is_off_is_said_not_to_serve(stored, weight):
    bank = small_bank()
    bank.ledger.models["uplift"].method = stored
    bank.settings.offers.uplift_weight = weight
    text = words(render(bank))
    assert "Uplift the baseline serves" in text
    assert "Uplift is not used" in text


def test_a_return_that_is_not_measurable_gives_its_reason():
    bank = small_bank()
    bank.frames["campaign_lift"][["return_on_spend", "reason"]] = [np.nan, "nobody was held out"]
    text = words(render(bank))
    assert "100 held out Nobody was held out" in text
    assert "is not measurable: nobody was held out." in text
    assert "redemptions behind" in text


def test_a_night_of_the_last_release():
    bank = small_bank()
    old = ["as_of", "campaign_id", "treated", "held_out", "lift", "lift_low", "lift_high"]
    bank.frames["campaign_lift"] = bank.frames["campaign_lift"][[*old, "verdict"]].head(1)
    bank.ledger.served = {}
    build = Build(tick=1, settings="", models=["forest"])
    bank.ledger.builds["merchant_performance"] = {MONTH_END: build}
    text = words(render(bank))
    assert "Growth outlook forest serves" in text and "AUC 0.510 0.693 374" in text
    assert "+80% 900 shown, 100 held out Not measured" in text
    assert "programme" not in text


def test_lift_with_no_upper_end():
    bank = small_bank()
    bank.frames["campaign_lift"][["lift", "lift_low", "lift_high"]] = [np.nan, 0.3, np.nan]
    assert "+30% or more" in words(render(bank))


def test_row_order_changes_nothing(page):
    bank = small_bank()
    bank.frames = {name: rows[::-1] for name, rows in bank.frames.items()}
    assert render(bank) == page


@pytest.mark.parametrize("count", [1, 2, 24])
def test_picture_keeps_communities_apart_and_discs_in_frame(count):
    merchants = pd.DataFrame({"merchant_id": range(count)}).assign(
        name="Shop", category="fuel", customers=50
    )
    pairs = [(a, b, 9) for a, b in combinations(range(count), 2) if a % 2 == b % 2]
    edges = pd.DataFrame(pairs, columns=["src", "dst", "shared_customers"])
    picture = network.draw(merchants, edges, eligible=count)
    points = np.array([(node["x"], node["y"]) for node in picture.nodes])
    assert ((points > 0) & (points < picture.size)).all()
    assert len(picture.links) <= network.LINKS_EACH * count
    if pairs:
        distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * count)
        assert (distances.argmin(axis=1) % 2 == np.arange(count) % 2).all()
