"""Placing every merchant id in a brand and an outlet, so that ids hold from night to night."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.kernels.identity import descriptors
from spendgraph.kernels.identity.behaviour import MINHASHES, successions, trades_of
from spendgraph.kernels.identity.columns import COLUMNS
from spendgraph.kernels.identity.descriptors import brand_id_of, key_of
from spendgraph.kernels.identity.outlets import place_outlets, store_numbers
from spendgraph.kernels.identity.review import GIVEN, adopt_ids, former_ids, place_new, review_all

CHUNK = 50_000
DATES = ["first_purchase", "last_purchase"]
PARSED = ["processor", "stem", "store", "legal"]


def identify(
    seen: pd.DataFrame,
    earlier: pd.DataFrame,
    *,
    as_of: date,
    review: bool,
    listed: Iterable[str] = (),
    stated: Mapping[str, str] = {},
    aliases: Mapping[str, str] = {},
    match_names: bool = True,
    map_chunks: Callable = map,
) -> pd.DataFrame:
    """One row for every merchant id in `seen` or `earlier`, with the columns of COLUMNS.

    `seen` has a row for each id in the purchases read up to `as_of`, and `earlier` is the last
    result. A review groups all ids afresh. Any other call places only those that are new or
    whose alias or stated brand has changed.
    """
    rows = _combine(seen, earlier, review)
    review = review or earlier.empty
    before = rows[["brand_id", "basis", "former_brand_ids"]].copy()
    given, source = _given_brands(rows.merchant_id, stated, aliases)
    given_id = given.map({name: brand_id_of(name) for name in given.dropna().unique()})
    changed = np.where(given.notna(), given_id != rows.brand_id, rows.basis.isin(GIVEN))
    due = rows.brand_id.isna().to_numpy() | changed | review | (not match_names)
    if due.sum() <= CHUNK:
        map_chunks = map
    # An id that leaves a brand by the bank's word takes nothing of that brand with it.
    rows.loc[changed, ["brand_id", "outlet_id"]] = None

    names = [*sorted(filter(None, listed)), *sorted(given.dropna().unique())]
    names = [name for name in names if not name.startswith("brand:")]
    known = {key: name for name in names if (key := key_of(name))}
    if match_names:
        _parse(rows, due, map_chunks)
        _keep_numbers_in_names(rows, due, known)
    else:
        rows[[*PARSED, "outlet_id"]] = None
    rows["number"] = store_numbers(rows)
    rows["given"] = given.notna()
    rows["spelling"] = rows.stem
    heirs = successions(rows[rows.stem.notna()]) if review else np.empty((0, 2), int)
    heirs = np.flatnonzero(rows.stem.notna())[heirs]
    if review and rows.stem.notna().any():
        review_all(rows, heirs, known, map_chunks)
    elif due.any():
        if fresh := set(given[changed & given.notna() & ~given_id.isin(before.brand_id)]):
            adopt_ids(rows, fresh)
        place_new(rows, due, known, map_chunks)

    opaque = due & rows.stem.isna()
    _set(
        rows,
        opaque,
        brand_id=rows.merchant_id,
        brand=rows.name.fillna(rows.merchant_id),
        basis="id",
        confidence=1.0,
    )
    _set(rows, given.notna(), brand_id=given_id, brand=given, basis=source, confidence=1.0)
    rows["brand"] = _titles(rows, names)
    place = rows.number.where(rows.number.notna() | rows.name.notna(), rows.spelling)
    rows["outlet_id"] = place_outlets(rows, place, heirs, ~due)
    rows["former_brand_ids"] = former_ids(before, rows.brand_id)
    return _finish(rows)


def _set(rows: pd.DataFrame, where: pd.Series, **values: pd.Series | str | float) -> None:
    for column, value in values.items():
        rows[column] = np.where(where, value, rows[column])


def _typed(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    frame = frame.reindex(columns=columns).reset_index(drop=True)
    for column in columns:
        if column in DATES:
            frame[column] = pd.to_datetime(frame[column]).astype("datetime64[s]")
        elif column in ("purchases", "mcc", "ticket", "confidence", *MINHASHES):
            frame[column] = pd.to_numeric(frame[column]).to_numpy(float, na_value=np.nan)
        else:
            frame[column] = frame[column].astype(object).to_numpy(object, na_value=None)
    return frame


def _combine(seen: pd.DataFrame, earlier: pd.DataFrame, review: bool) -> pd.DataFrame:
    """All ids, earliest first. Counts are replaced, never added, since days may be read twice."""
    measures = ["purchases", "mcc", "ticket"]
    seen = _typed(seen, ["merchant_id", "name", *measures, *DATES, *MINHASHES])
    earlier = _typed(earlier, list(COLUMNS))
    new = seen.merchant_id[~seen.merchant_id.isin(earlier.merchant_id)]
    ids = pd.Index(np.concatenate([earlier.merchant_id, new]))
    rows = earlier.reindex(range(len(ids))).assign(merchant_id=ids)
    rows[MINHASHES] = np.nan
    seen.index = ids.get_indexer(seen.merchant_id)
    old = rows.loc[seen.index]
    fresh = (seen.purchases > 0) & (review | ~(old.purchases > 0))
    for column in [*measures, *MINHASHES]:
        taken = seen[column].notna() & (fresh | old[column].isna())
        rows.loc[seen.index[taken], column] = seen[column][taken]
    rows.loc[seen.index, "name"] = seen.name.where(seen.name.notna(), old.name)
    rows.loc[seen.index, "first_purchase"] = np.fmin(seen.first_purchase, old.first_purchase)
    rows.loc[seen.index, "last_purchase"] = np.fmax(seen.last_purchase, old.last_purchase)
    rows["purchases"] = rows.purchases.fillna(0)
    rows["trade"] = trades_of(rows.mcc)
    keys = pa.table({"day": rows.first_purchase, "id": pa.array(ids, pa.string())})
    order = pc.sort_indices(keys, [("day", "ascending"), ("id", "ascending")])
    return rows.take(order.to_numpy()).reset_index(drop=True)


def _given_brands(
    ids: pd.Series, stated: Mapping[str, str], aliases: Mapping[str, str]
) -> tuple[pd.Series, pd.Series]:
    """The brand that the bank gives each id, or null, and whether by alias or by statement."""
    stated, aliases = (
        {i: b.strip() for i, b in m.items() if b and b.strip()} for m in (stated, aliases)
    )
    prefixes = {pattern[:-1]: brand for pattern, brand in aliases.items() if pattern.endswith("*")}
    lengths, starts = sorted(set(map(len, prefixes)), reverse=True), tuple(prefixes)

    def alias_of(merchant_id: str) -> str | None:
        if merchant_id in aliases or not merchant_id.startswith(starts):
            return aliases.get(merchant_id)
        return next(prefixes[merchant_id[:n]] for n in lengths if merchant_id[:n] in prefixes)

    alias = pd.Series([alias_of(i) for i in ids] if aliases else None, ids.index, object)
    own = pd.Series([stated.get(i) for i in ids] if stated else None, ids.index, object)
    return alias.where(alias.notna(), own), alias.notna().map({True: "alias", False: "stated"})


def _parse(rows: pd.DataFrame, due: np.ndarray, map_chunks: Callable) -> None:
    """Fill in the PARSED columns of the rows that are due. An opaque id gets no stem."""
    texts = rows.name.where(rows.name.notna(), rows.merchant_id)[due]
    starred = texts[texts.str.contains("*", regex=False)]
    processors = descriptors.learn_processors(zip(starred, rows.trade[starred.index], strict=True))
    processors |= descriptors.established(rows.processor, rows.stem)
    codes, distinct = pd.factorize(texts)
    chunks = [list(distinct[start : start + CHUNK]) for start in range(0, len(distinct), CHUNK)]
    parts = map_chunks(partial(descriptors.parse_all, processors=processors), chunks)
    parsed = pd.DataFrame([row for part in parts for row in part], columns=PARSED, dtype=object)
    parsed = parsed.take(codes).set_index(texts.index)
    keys = rows.name[due].isna() & texts.map(descriptors.is_key).astype(bool)
    # Few names start with a number. If most ids do, they are compound keys such as 367 DELI.
    unnamed = rows.merchant_id[rows.name.isna()]
    numbered = pc.match_substring_regex(pa.array(unnamed, pa.string()), r"^\d+\W").to_numpy(False)
    if numbered.sum() > max(len(unnamed) / 2, 5):
        keys |= texts.index.isin(unnamed.index[numbered])
    plain = parsed.stem[~keys & parsed.processor.isna()]
    names = {stem.replace(" ", "") for stem in {*plain, *rows.stem[~due].dropna()}}
    # SHOPPERSDRUGMART0949 looks like a serial number, unless its letters are a name elsewhere.
    keys &= ~(parsed.stem.isin(names) & (parsed.stem.map(len) > 5) & texts.map(str.isupper))
    # WAL*MART looks like a processor and its seller, unless the two make a name elsewhere.
    unproven = parsed[parsed.processor.notna() & ~parsed.processor.isin(processors)]
    for at, prefix, stem in zip(unproven.index, unproven.processor, unproven.stem, strict=True):
        if prefix + stem.partition(" ")[0] in names:
            parsed.loc[at, ["processor", "stem"]] = None, f"{prefix} {stem}"
    serial = parsed.stem.isin(descriptors.PLACEHOLDERS) | (parsed.stem == "")
    parsed[keys | serial] = None
    rows["legal"] = None
    rows.loc[due, PARSED] = parsed


def _keep_numbers_in_names(rows: pd.DataFrame, due: np.ndarray, known: Mapping[str, str]) -> None:
    """PIZZA 73 is no branch of PIZZA: a common word needs its number, as a known name may."""
    short = rows.loc[due & rows.store.notna(), ["stem", "store"]]
    short = short[short.store.map(len) <= 3]
    if short.empty:
        return
    inside = Counter(
        " ".join(stem.partition(" ")[2] for stem in rows.stem.dropna().unique()).split()
    )
    stores = rows.store[rows.stem.isin(set(short.stem))].groupby(rows.stem).nunique().to_dict()
    whole = [
        (inside[stem] >= 10 and stores[stem] < inside[stem] / 10 + 1)
        or stem.replace(" ", "") + store in known
        for stem, store in zip(short.stem, short.store, strict=True)
    ]
    rows.loc[short.index[whole], "stem"] = (short.stem + " " + short.store)[whole]
    rows.loc[short.index[whole], "store"] = None


def _titles(rows: pd.DataFrame, names: list[str]) -> np.ndarray:
    """One name for each brand: the bank's own spelling, or else that of its earliest row."""
    brands, ids = pd.factorize(rows.brand_id)
    order = np.lexsort((rows.given, brands))
    titles = rows.brand.to_numpy()[order[np.unique(brands[order], return_index=True)[1]]]
    spelt = {brand_id_of(name): name for name in names}
    return np.array([spelt.get(*each) for each in zip(ids, titles, strict=True)], object)[brands]


def _finish(rows: pd.DataFrame) -> pd.DataFrame:
    result = rows[list(COLUMNS)].astype({"purchases": "int64", "mcc": "Int32", "confidence": float})
    for column, (kind, _) in COLUMNS.items():
        if kind == "date":
            result[column] = result[column].to_numpy("datetime64[D]").astype(object)
        elif kind == "string":
            result[column] = result[column].astype(object).to_numpy(object, na_value=None)
    return result
