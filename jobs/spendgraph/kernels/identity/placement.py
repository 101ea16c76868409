"""Placing every merchant id in a brand and an outlet, so that ids hold from night to night."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.kernels.identity.behaviour import MINHASHES, successions, trades_of
from spendgraph.kernels.identity.columns import COLUMNS, GIVEN
from spendgraph.kernels.identity.descriptors import brand_id_of, key_of, stem_of
from spendgraph.kernels.identity.night import adopt_ids, place_new, related
from spendgraph.kernels.identity.outlets import new_terminals, place_outlets, store_numbers
from spendgraph.kernels.identity.reading import PARSED, read
from spendgraph.kernels.identity.review import former_ids, review_all
from spendgraph.kernels.identity.spelling import as_arrow

TEXTS = [
    "merchant_id",
    "name",
    "outlet_id",
    "brand_id",
    "brand",
    "basis",
    "stem",
    "store",
    "processor",
]
DATES = ["first_purchase", "last_purchase"]
MEASURES = ["purchases", "mcc", "ticket"]
PLACED = ["outlet_id", "brand_id", "brand", "basis", "confidence", "former_brand_ids"]


def identify(
    seen: pd.DataFrame,
    earlier: pd.DataFrame,
    *,
    review: bool,
    listed: Iterable[str] = (),
    stated: Mapping[str, str] = {},
    aliases: Mapping[str, str] = {},
    match_names: bool = True,
) -> pd.DataFrame:
    """One row for every merchant id in `seen` or `earlier`, with the columns of COLUMNS.

    `seen` has a row for each id in the purchases that were read, and `earlier` is the last
    result. A review groups all ids afresh. Any other call places only those that are new or
    whose alias or stated brand has changed.
    """
    review = review or earlier.empty
    rows = _combine(seen, earlier, review)
    rows["given"], source = _given_brands(rows.merchant_id, stated, aliases)
    is_given = rows.given.notna()
    ids = {name: brand_id_of(name) for name in rows.given[is_given].unique()}
    rows["given_id"] = rows.given.map(ids).astype(object)
    changed = np.where(is_given, rows.given_id != rows.brand_id, rows.basis.isin(GIVEN))
    due = rows.brand_id.isna().to_numpy() | changed | review | (not match_names)
    rows["due"], rows["changed"] = due, changed

    names = [*sorted(filter(None, listed)), *sorted(ids)]
    names = [name for name in names if not name.startswith("brand:")]
    known = {key: name for name in names if (key := key_of(name))}
    rows["legal"] = None
    if not match_names:
        rows[[*PARSED, "outlet_id"]] = None
    elif due.any():
        rows.loc[due, PARSED] = read(rows, due, known)

    touched = due
    if not review and due.any():
        stems = [*rows.stem[due].dropna(), *map(stem_of, rows.given[changed & is_given].unique())]
        brand_ids = [*rows.brand_id[changed].dropna(), *rows.given_id[due].dropna()]
        touched = due | related(rows, stems, brand_ids, known)
    if touched.any():
        part = _earliest_first(rows[touched])
        placed = _place(part.reset_index(drop=True), rows, review, known)
        placed["brand"] = _titles(placed, names)
        for column in PLACED:
            values = rows[column].to_numpy(copy=True)
            values[part.index] = placed[column]
            rows[column] = values
    rows.loc[is_given, "basis"] = source[is_given]
    return _finish(rows)


def _place(
    rows: pd.DataFrame,
    everyone: pd.DataFrame,
    review: bool,
    known: Mapping[str, str],
) -> pd.DataFrame:
    """Fill in the PLACED columns of whole brands, whose rows come earliest first."""
    before, due = rows[["brand_id", "basis", "former_brand_ids"]].copy(), rows.due.to_numpy()
    # An id that leaves a brand by the bank's word takes nothing of that brand with it.
    rows.loc[rows.changed, ["brand_id", "outlet_id"]] = None
    rows["number"], rows["spelling"] = store_numbers(rows), rows.stem
    has_stem, is_given = rows.stem.notna(), rows.given.notna()
    heirs = np.empty((0, 2), int)
    if not review:
        adopt_ids(
            rows, set(rows.given[rows.changed & is_given & ~rows.given_id.isin(before.brand_id)])
        )
        place_new(rows, due, everyone, known)
    elif has_stem.any():
        heirs = np.flatnonzero(has_stem)[successions(rows[has_stem])]
        review_all(rows, heirs, known)

    own_name = rows.name.where(rows.name.notna(), rows.merchant_id)
    _set(rows, due & ~has_stem, brand_id=rows.merchant_id, brand=own_name, basis="id", confidence=1)
    _set(rows, is_given, brand_id=rows.given_id, brand=rows.given, confidence=1)
    if review:
        heirs = np.concatenate([heirs, new_terminals(rows)])
    # An id with a name of its own stands for a terminal, so only a store number joins it to others.
    place = rows.number.where(rows.number.notna() | rows.name.notna(), rows.spelling)
    rows["outlet_id"] = place_outlets(rows, place, heirs, ~due)
    rows["former_brand_ids"] = former_ids(before, rows)
    return rows


def _set(rows: pd.DataFrame, where: pd.Series, **values: pd.Series | str | float) -> None:
    for column, value in values.items():
        rows[column] = np.where(where, value, rows[column])


def _typed(frame: pd.DataFrame, columns: list[str]) -> dict[str, np.ndarray]:
    """Writable arrays of dates, floats and objects, with nulls for a column that is missing."""
    arrays = {}
    for column in columns:
        values = frame.get(column, pd.Series(np.nan, frame.index))
        if column in DATES:
            arrays[column] = pd.to_datetime(values).to_numpy("datetime64[s]", copy=True)
        elif column in (*MEASURES, "confidence", *MINHASHES):
            arrays[column] = pd.to_numeric(values).to_numpy(float, True, np.nan)
        else:
            arrays[column] = values.astype(object).to_numpy(object, True, None)
    return arrays


def _combine(seen: pd.DataFrame, earlier: pd.DataFrame, review: bool) -> pd.DataFrame:
    """The earlier ids, then the new. Counts are replaced, not added, as days may be read twice."""
    hashes = MINHASHES * review
    news = _typed(seen, ["merchant_id", "name", *MEASURES, *DATES, *hashes])
    columns = _typed(earlier, [*COLUMNS, *hashes])
    at = pd.Index(columns["merchant_id"]).get_indexer(news["merchant_id"])
    new = np.flatnonzero(at < 0)
    new = new[pc.sort_indices(as_arrow(news["merchant_id"][new])).to_numpy()]
    at[new] = len(earlier) + np.arange(len(new))
    blank = _typed(pd.DataFrame(index=new), list(columns))
    columns = {name: np.concatenate([columns[name], blank[name]]) for name in columns}

    fresh = (news["purchases"] > 0) & (review | ~(columns["purchases"][at] > 0))
    for name, values in news.items():
        held = columns[name][at]
        if name in DATES:
            values = (np.fmin if name == "first_purchase" else np.fmax)(values, held)
        elif name in MEASURES:
            values = np.where(fresh | np.isnan(held), values, held)
        columns[name][at] = np.where(pd.isna(values), held, values)
    columns["purchases"] = np.nan_to_num(columns["purchases"])
    return pd.DataFrame(columns | {"trade": trades_of(columns["mcc"])}, copy=False)


def _earliest_first(rows: pd.DataFrame) -> pd.DataFrame:
    keys = pa.table({"day": rows.first_purchase, "id": as_arrow(rows.merchant_id)})
    return rows.take(pc.sort_indices(keys, [("day", "ascending"), ("id", "ascending")]).to_numpy())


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


def _titles(rows: pd.DataFrame, names: list[str]) -> np.ndarray:
    """One name for each brand: the bank's own spelling, or else that of its earliest row."""
    brands, ids = pd.factorize(rows.brand_id)
    order = np.lexsort((rows.given.notna(), brands))
    titles = rows.brand.to_numpy()[order[np.unique(brands[order], return_index=True)[1]]]
    spelt = {brand_id_of(name): name for name in names}
    return np.array(list(map(spelt.get, ids, titles, strict=True)), object)[brands]


def _finish(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {name: rows[name] for name in COLUMNS}
    columns |= {name: rows[name].to_numpy("datetime64[D]").astype(object) for name in DATES}
    columns |= {"purchases": rows.purchases.astype("int64"), "mcc": rows.mcc.astype("Int32")}
    return pd.DataFrame(columns, copy=False).astype(dict.fromkeys(TEXTS, "str"))
