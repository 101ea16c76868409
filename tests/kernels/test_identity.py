"""Merchant identity: worked examples, properties on invented descriptors, and public data."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from benchmarks.identity import b_cubed, simulated_descriptors
from public_data import public_data
from spendgraph.core import mcc
from spendgraph.kernels.identity import (
    COLUMNS,
    CONFIDENT,
    brand_id_of,
    find_brands,
    identify,
    with_private,
)

DAY = date(2024, 6, 30)
NOTHING = pd.DataFrame()
DEPOTS = ["THE HOME DEPOT #7013", "THE HOME DEPOT #7135", "HOME DEPOT 7013 TORONTO ON"]


def place(seen, earlier=NOTHING, review=True, **options):
    """The identities, indexed by merchant id, of a frame or of a list of bare ids."""
    if isinstance(seen, list):
        seen = pd.DataFrame({"merchant_id": seen, "name": None})
    result = identify(seen, earlier, review=review, **options)
    assert list(result.columns) == list(COLUMNS)
    assert result.merchant_id.is_unique
    result = result.set_index(result.merchant_id.to_numpy()).sort_index()
    assert (result.brand_id[result.outlet_id].to_numpy() == result.brand_id).all()
    assert (result.outlet_id[result.outlet_id].to_numpy() == result.outlet_id).all()
    assert (result.groupby("brand_id").brand.nunique() == 1).all()
    return result


def merchant(merchant_id, code=5812, ticket=20.0, customers=range(40), days=(0, 180), name=None):
    first, last = (date(2024, 1, 1) + timedelta(day) for day in days)
    hashes = np.random.default_rng(0).integers(-(2**63), 2**63, (1000, 8))[list(customers)]
    return {
        "merchant_id": merchant_id, "name": name, "mcc": code, "ticket": ticket, "purchases": 60,
        "first_purchase": first, "last_purchase": last,
    } | {f"minhash_{at}": least for at, least in enumerate(hashes.min(axis=0))}  # fmt: skip


def groups(identities, by="brand_id"):
    return {frozenset(ids) for _, ids in identities.groupby(by).merchant_id}


def sets(*lists):
    return set(map(frozenset, lists))


@pytest.mark.parametrize(
    ("typed", "brand_id"),
    [
        ("The Home-Depot!", "brand:home-depot"),
        ("brand:home-depot", "brand:home-depot"),
        ("TIM HORTON\u2019S", "brand:tim-hortons"),
        ("Café Größe", "brand:cafe-grosse"),
        ("H & M", "brand:hm"),
        ("The", "brand:the"),
        ("Магнит", "brand:магнит"),
        ("किराना", "brand:किराना"),
    ],
)
def test_brand_ids_ignore_case_accents_and_punctuation(typed, brand_id):
    assert brand_id_of(typed) == brand_id


def test_store_numbers_keep_outlets_apart_and_order_numbers_do_not():
    orders = ["ZORBA.COM*MB1X29K", "ZORBA.COM*7HH2Q1Z", "WWW.ZORBA.COM 88123456789"]
    cafes = ["SQ *BLUE HERON COFFEE ROAS", "BLUE HERON COFFEE ROASTERS LTD"]
    found = place(DEPOTS + orders + cafes)
    assert groups(found) == sets(DEPOTS, orders, cafes)
    assert groups(found, "outlet_id") == sets(DEPOTS[::2], DEPOTS[1:2], orders, cafes)
    assert found.loc[DEPOTS[0], ["brand_id", "brand"]].tolist() == [
        "brand:home-depot",
        "Home Depot",
    ]
    assert (found.confidence >= CONFIDENT).all()


@pytest.mark.parametrize("sellers", [2, 3, 5])
@pytest.mark.parametrize("prefix", ["SQ *", "PAYFAST *"])
def test_a_processor_is_not_the_brand_of_its_sellers(prefix, sellers):
    names = ["ANNAS FLOWERS", "BOLT CYCLES", "CRUMB BAKERY", "DUNE BOOKS", "ELM DENTAL"][:sellers]
    assert place([prefix + name for name in names]).brand_id.nunique() == sellers


def test_opaque_ids_are_their_own_outlets_and_brands():
    ids = ["m1", "m2", "shop", "shop2", "cafe", "a", "M00396", "M00397", "100234", "100235"]
    ids += [
        "0b7e6c1a-52f1-4a0e-9d55-3c1f6f0e8a11",
        "12|DRUG GM",
        "13|DRUG GM",
        "Store 1",
        "Store 2",
    ]
    found = place(ids)
    assert (found.brand_id == found.merchant_id).all()
    assert (found.outlet_id == found.merchant_id).all()
    assert (found.confidence == 1).all()


def test_ids_that_mostly_start_with_a_number_are_compound_keys():
    ids = [
        f"{store} {aisle}" for store in (31, 32, 367) for aisle in ("MEAT", "MEAT-PCKGD", "DELI")
    ]
    assert place(ids).brand_id[ids].tolist() == ids


def test_named_ids_are_one_outlet_only_with_one_store_number():
    names = ["Zorba Grill", "Zorba Grill", "Zorba Grill #4", "ZORBA GRILL 004"]
    found = place(pd.DataFrame({"merchant_id": list("abcd"), "name": names}))
    assert set(found.brand_id) == {"brand:zorba-grill"}
    assert groups(found, "outlet_id") == sets("a", "b", "cd")


def test_the_trade_tells_branches_from_namesakes():
    hotels = [f"KESTREL {town}" for town in ("HOTEL LEEDS", "HOTEL YORK", "BATH", "HULL")]
    seen = [merchant(name, 7011) for name in hotels] + [merchant("KESTREL PLUMBING", 1711)]
    assert groups(place(pd.DataFrame(seen))) == sets(hotels, ["KESTREL PLUMBING"])


def test_money_does_not_follow_a_shared_first_word_alone():
    found = place(["KESTREL LEEDS", "KESTREL YORK", "KESTREL BATH"])
    assert found.brand_id.nunique() == 1
    assert (found.confidence >= CONFIDENT).sum() == 1


@pytest.mark.parametrize(
    ("code", "customers", "brands"),
    [(5942, range(50), 1), (5942, range(500, 550), 2), (5812, range(50), 2)],
)
def test_an_abbreviation_needs_the_same_trade_and_customers(code, customers, brands):
    seen = [merchant("BRDWY MKTP", 5942), merchant("BROADWAY.COM", code, customers=customers)]
    found = place(pd.DataFrame(seen))
    assert found.brand_id.nunique() == brands
    seen[1] = merchant("BROADWAY.COM", code, customers=range(600, 650))
    assert groups(place(pd.DataFrame(seen), found)) == groups(found)


@pytest.mark.parametrize(
    ("change", "outlet"),
    [
        ({}, "LUIGIS PLACE"),
        ({"days": (50, 180)}, "TRATTORIA ROMA"),
        ({"customers": range(500, 540)}, "TRATTORIA ROMA"),
        ({"ticket": 90.0}, "TRATTORIA ROMA"),
    ],
)
def test_a_renamed_shop_stays_one_outlet(change, outlet):
    others = [merchant(f"m{n}", customers=[n]) for n in range(20)]
    heir = merchant("TRATTORIA ROMA", **{"days": (92, 180)} | change)
    found = place(pd.DataFrame([merchant("LUIGIS PLACE", days=(0, 90)), heir, *others]))
    assert found.outlet_id["TRATTORIA ROMA"] == outlet
    assert place(pd.DataFrame([heir, *others]), found).outlet_id["TRATTORIA ROMA"] == outlet


@pytest.mark.parametrize("review", [False, True])
def test_aliases_beat_stated_brands_and_can_be_taken_back(review):
    ids = [*DEPOTS, "THE HOME DEPOT #9", "m1"]
    aliases = {"THE*": "Short", "THE HOME DEPOT #7*": "Long", DEPOTS[0]: "Exact"}
    stated = {DEPOTS[0]: "Stated", "m1": "The Home Depot"}
    inferred = place(ids)
    given = place([], inferred, review, aliases=aliases, stated=stated)
    brands = ["exact", "long", "home-depot", "short", "home-depot"]
    assert given.brand_id[ids].tolist() == [f"brand:{brand}" for brand in brands]
    assert (given.confidence == 1).all()
    reverted = place([], given, review)
    assert reverted.brand_id.to_dict() == inferred.brand_id.to_dict()
    assert groups(reverted, "outlet_id") == groups(inferred, "outlet_id")


@pytest.mark.parametrize("review", [False, True])
def test_a_brand_takes_the_id_of_the_banks_name_for_it(review):
    earlier = place(["WAL-MART #1", "WAL-MART #2", "m1"])
    found = place([], earlier, review, aliases={"m1": "Walmart"})
    assert set(found.brand_id) == {"brand:walmart"}
    assert found.former_brand_ids[["m1", "WAL-MART #1"]].tolist() == [["m1"], ["brand:wal-mart"]]
    assert find_brands("brand:wal-mart", found)[0] == "brand:walmart"


@pytest.mark.parametrize("review", [False, True])
@pytest.mark.parametrize(("word", "former"), [("Walmart", []), ("Zenith", ["brand:acme"])])
def test_a_corrected_alias_leaves_no_heir_but_a_new_name_does(review, word, former):
    earlier = place(["WALMART #1", "WALMART #2", "m1"], aliases={"m1": "Acme"})
    found = place([], earlier, review, aliases={"m1": word})
    assert found.former_brand_ids[["m1", "WALMART #1"]].tolist() == [former, []]


def test_an_alias_may_name_a_brand_by_its_id():
    found = place([*DEPOTS, "m1"], aliases={"m1": "brand:home-depot"})
    assert set(zip(found.brand_id, found.brand, strict=True)) == {
        ("brand:home-depot", "Home Depot")
    }


def test_nothing_is_inferred_without_match_names():
    found = place([*DEPOTS, "m1"], place(DEPOTS), False, match_names=False, stated={"m1": "Zorba"})
    assert found.brand_id[[*DEPOTS, "m1"]].tolist() == [*DEPOTS, "brand:zorba"]
    assert (found.outlet_id == found.merchant_id).all()


def test_listed_names_gather_their_descriptors():
    ids = ["ZORBA EATS LEEDS", "ZORBA TRIP", "CDN TIRE STORE #1", "FOREVER 21"]
    found = place(ids, listed=["Zorba", "Zorba Eats", "Canadian Tire", "Forever 21"])
    assert found.brand[ids].tolist() == ["Zorba Eats", "Zorba", "Canadian Tire", "Forever 21"]


def test_a_night_places_new_branches_and_spellings():
    hotels = [f"KESTREL INN {town}" for town in ("LEEDS", "YORK", "BATH")]
    earlier = place(
        pd.DataFrame(merchant(name, 7011) for name in [*hotels, "BLUE HERON COFFEE ROASTERS"])
    )
    new = {"KESTREL INN HULL": 7011, "KESTREL INN TYRES": 5532, "SQ *BLUE HERON COFFEE ROAS": 7011}
    found = place(pd.DataFrame(merchant(*each) for each in new.items()), earlier, review=False)
    brands = ["Kestrel Inn", "Kestrel Inn Tyres", "Blue Heron Coffee Roasters"]
    assert found.brand[list(new)].tolist() == brands
    assert found.outlet_id["SQ *BLUE HERON COFFEE ROAS"] == "BLUE HERON COFFEE ROASTERS"


def test_a_new_terminal_is_the_same_outlet_unless_both_trade_at_once():
    old = merchant("m1", name="ZORBA GRILL", days=(0, 90))
    for start, outlet in ((95, "m1"), (60, "m2")):
        new = merchant("m2", name="SQ *ZORBA GRILL", days=(start, 180), customers=[999])
        assert place(pd.DataFrame([old, new])).outlet_id["m2"] == outlet


def test_towns_are_left_out_of_names_and_cut_names_are_found():
    shops = {"ANNAS FLOWERS": 5992, "BOLT CYCLES": 5940, "CRUMB BAKERY": 5462, "DUNE BOOKS": 5942}
    seen = [merchant(f"{shop} HALIFAX", code) for shop, code in shops.items()]
    seen += [merchant("ELMWOOD DENTAL CARE HAL"), merchant("SQ *FOXGLOVE GARDEN SUP")]
    found = place(pd.DataFrame(seen))
    assert {*map(str.title, shops), "Elmwood Dental Care"} < set(found.brand)
    assert find_brands("Foxglove Garden Supplies", found)[0] == "brand:foxglove-garden-sup"
    assert find_brands("Dune Books Outlet", found) == (None, ["brand:dune-books"])


def test_finding_brands():
    named = pd.DataFrame({"merchant_id": ["m1", "m2", "m3"], "name": ["Zorba", "Twin", "Twin"]})
    found = place([*DEPOTS, "TIM HORTONS #1", "HOME HARDWARE", "M00396"])
    for text in ("Home Depot", " the home depot", "HomeDepot", "brand:home-depot"):
        assert find_brands(text, found)[0] == "brand:home-depot"
    assert find_brands("Tim Horton's", found) == ("brand:tim-hortons", [])
    assert find_brands("M00396", found)[0] == "M00396"
    assert find_brands("Home Dpot", found) == (None, ["brand:home-depot"])
    assert find_brands("Home", found) == (None, ["brand:home-depot", "brand:home-hardware"])
    assert find_brands("Zebra Crossing", found) == find_brands("", found) == (None, [])
    assert find_brands("zorba", place(named, match_names=False)) == ("m1", [])
    assert find_brands("twin", place(named, match_names=False)) == (None, ["m2", "m3"])
    assert find_brands("zorba", place([])) == (None, [])


@pytest.mark.parametrize("review", [False, True])
def test_odd_names_break_nothing(review):
    letters = list("ab İß*#.-'09 ²٣星巴克कि\u0301\x00\n🙂")
    rng = np.random.default_rng(0)
    names = ["", " ", "*", "#1", "THE", "SQ *", "x" * 10**6, "A B " * 10**5, "ZORBA " + "9" * 9000]
    names += ["".join(rng.choice(letters, rng.integers(1, 25))) for _ in range(1500)]
    names += ["星巴克 #12", "星巴克 #13"]
    seen = pd.DataFrame({"merchant_id": [f"m{n}" for n in range(len(names))], "name": names})
    found = place(seen, place(DEPOTS), review, listed=names[:50])
    assert found.brand_id[seen.merchant_id[-2:]].tolist() == ["brand:星巴克"] * 2
    assert found.brand_id["m0"] == "m0"
    place(sorted(set(names)), found, review)
    for name in names[:30]:
        find_brands(name, found)


@pytest.mark.parametrize("seed", range(2))
def test_row_order_and_repeats_change_nothing(seed):
    seen = simulated_descriptors(1500, seed)
    found = place(seen)
    pd.testing.assert_frame_equal(place(seen.sample(frac=1, random_state=seed)), found)
    for review in (False, True):
        pd.testing.assert_frame_equal(
            place(seen, found.sample(frac=1, random_state=seed), review), found
        )


@pytest.mark.parametrize("seed", range(2))
def test_nights_keep_ids_and_end_as_accurate_as_one_call(seed):
    seen = simulated_descriptors(2000, seed).sort_values("first_purchase")
    found = place(seen[:1000])
    for start in range(1000, 2000, 250):
        earlier, found = found, place(seen[start - 50 : start + 250], found, review=False)
        held = ["brand_id", "outlet_id", "purchases"]
        pd.testing.assert_frame_equal(found.loc[earlier.index, held], earlier[held])
    bulk, nightly, reviewed = (
        b_cubed(each.brand_id[seen.merchant_id], seen.label)["f1"]
        for each in (place(seen), found, place(seen, found))
    )
    assert bulk > 0.9
    assert nightly > bulk - 0.03
    assert reviewed > bulk - 0.005


def test_b_cubed_on_a_worked_example():
    scores = b_cubed(list("aaab"), list("xxyy"))
    assert (scores["precision"], scores["recall"]) == pytest.approx((2 / 3, 3 / 4))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "f1"), [("suppliers", 0.87), ("hotels_and_cars", 0.82)])
def test_accuracy_on_public_names(name, f1):
    labelled = pd.read_parquet(public_data(f"identity/{name}.parquet"))
    found = place(labelled.descriptor.tolist())
    scores = b_cubed(found.brand_id[labelled.descriptor], labelled.label)
    print(name, scores)
    assert scores["f1"] >= f1
    assert scores["precision"] >= 0.92


@pytest.fixture(scope="module")
def toronto():
    rows = pd.read_parquet(public_data("toronto/transactions.parquet")).query("amount > 0")
    hashes = {
        f"minhash_{n}": pd.util.hash_array(f"{n}/" + rows.cost_centre.to_numpy(object)).view(
            "int64"
        )
        for n in range(8)
    }
    code = pd.to_numeric(rows.merchant_type).astype(float)
    return rows.assign(
        merchant_id=rows.merchant, day=pd.to_datetime(rows.transaction_date), mcc=code, **hashes
    )


def seen_in(purchases):
    seen = purchases.groupby("merchant_id").agg(
        ticket=("amount", "median"),
        purchases=("amount", "size"),
        first_purchase=("day", "min"),
        last_purchase=("day", "max"),
        **{f"minhash_{n}": (f"minhash_{n}", "min") for n in range(8)},
    )
    codes = purchases.value_counts(["merchant_id", "mcc"]).reset_index()
    return seen.join(codes.groupby("merchant_id").mcc.first()).reset_index().assign(name=None)


# Model-labelled, by reading the descriptors that hold any part of each name.
TORONTO_BRANDS = {
    "Amazon": r"^(?!AMAZON INDOOR).*(?:AMAZON|AMZN)|^AMZ\b",
    "Home Depot": r"HOME ?DEPOT",
    "Canadian Tire": r"CDN TIRE|CANADIAN ?TIRE",
    "Tim Hortons": r"TIM HORTON",
}


def check_toronto(purchases, found):
    placed = purchases.join(found[["brand_id", "confidence"]], on="merchant_id")
    category = {
        int(code): name
        for name, codes in mcc.CATEGORIES.items()
        for code in mcc.expand(codes.split())
    }
    shares = placed.mcc.map(category).groupby(placed.brand_id).value_counts(normalize=True)
    spans = (shares >= 0.05).groupby("brand_id").sum()
    mixed = placed.amount[placed.brand_id.map(spans) >= 5].sum() / placed.amount.sum()
    print(
        f"{found.brand_id.nunique()} brands, {found.outlet_id.nunique()} outlets, {mixed:.2%} mixed"
    )
    assert mixed < 0.02
    for name, pattern in TORONTO_BRANDS.items():
        truly = placed.merchant_id.str.contains(pattern)
        covered = (placed.brand_id == find_brands(name, found)[0]) & (
            placed.confidence >= CONFIDENT
        )
        print(name, truly.sum(), covered[truly].mean(), truly[covered].mean())
        assert covered[truly].mean() >= 0.9
        assert truly[covered].mean() >= 0.98


@pytest.mark.slow
def test_toronto_in_one_call(toronto):
    check_toronto(toronto, place(seen_in(toronto)))


@pytest.mark.drill
def test_toronto_month_by_month(toronto):
    found, changed = NOTHING, []
    for end in pd.date_range("2016-06-30", "2019-12-31", freq="ME"):
        earlier, so_far = found, toronto[toronto.day <= end]
        if len(earlier):
            found = place(seen_in(so_far[so_far.day > end - pd.offsets.MonthEnd()]), found, False)
        found = place(seen_in(so_far[so_far.day > end - pd.offsets.MonthEnd(6)]), found)
        if len(earlier):
            changed.append((found.brand_id[earlier.index] != earlier.brand_id).mean())
    print(f"changed brand: {np.mean(changed):.2%} on average, {max(changed):.2%} at most")
    assert max(changed) < 0.01
    check_toronto(toronto, found)
    bulk = place(seen_in(toronto))
    agreement = b_cubed(found.brand_id, bulk.brand_id[found.index])
    print("against one call:", agreement)
    assert agreement["f1"] > 0.98


def with_private_ids(seen, private, earlier=None, review=True):
    """The two passes of the job, on a frame of all ids and a mask of the private ones."""
    if earlier is None:
        earlier = pd.DataFrame(columns=[*COLUMNS, "marketable"]).astype({"marketable": bool})
    found = identify(seen[~private], earlier[earlier.marketable], review=review)
    rest = earlier[~earlier.merchant_id.isin(found.merchant_id)]
    both = pd.concat([found, rest], ignore_index=True)
    result = with_private(found, identify(seen, both, review=review), earlier)
    result = result.set_index(result.merchant_id.to_numpy())
    assert (result.brand_id[result.outlet_id].to_numpy() == result.brand_id).all()
    assert (result.outlet_id[result.outlet_id].to_numpy() == result.outlet_id).all()
    return result


def test_a_private_descriptor_joins_a_brand_and_its_outlet_but_renames_neither():
    seen = pd.DataFrame(
        [merchant(DEPOTS[0], days=(50, 180)), merchant(DEPOTS[2]), merchant("QUIET CHEMIST", 5912)]
    )
    found = with_private_ids(seen, seen.index > 0)
    assert found.outlet_id[DEPOTS[2]] == DEPOTS[0]  # although it is the earlier of the two
    assert list(found.brand_id) == ["brand:home-depot"] * 2 + ["brand:quiet-chemist"]
    assert list(found.marketable) == [True, False, False]
    assert groups(with_private_ids(seen, seen.index > 1)) == groups(found)


def test_a_private_brand_that_becomes_marketable_hands_on_its_id():
    seen = pd.DataFrame([merchant(f"MISTY LANTERN {town}") for town in ("OSLO", "BERN", "LYON")])
    before = with_private_ids(seen, seen.index >= 0)
    assert set(before.brand_id) == {"brand:misty-lantern"}
    after = with_private_ids(seen, seen.index > 0, before)
    assert set(after.brand_id) == {"brand:misty-lantern-oslo"}
    assert after.former_brand_ids.tolist() == [["brand:misty-lantern"]] * 3


@pytest.mark.parametrize("seed", range(3))
def test_private_descriptors_are_placed_as_well_as_any(seed):
    seen, rng = simulated_descriptors(3000, seed), np.random.default_rng(seed)
    private = rng.random(len(seen)) < 0.4
    early = rng.random(len(seen)) < 0.8
    found = with_private_ids(seen[early], private[early])
    private &= rng.random(len(seen)) < 0.9
    for review in (False, True):
        found = with_private_ids(seen, private, found, review)
    alone, together = (rows.brand_id[seen.merchant_id] for rows in (found, place(seen)))
    assert b_cubed(alone.to_numpy(), together.to_numpy())["f1"] > 0.97
