"""Giving brands their ids: all of them at a review, and only to new names on other nights."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from spendgraph.kernels.identity.behaviour import commonest, pooled
from spendgraph.kernels.identity.brands import (
    CONFIDENCE,
    components,
    follow_known,
    group_names,
    leading_keys,
)
from spendgraph.kernels.identity.columns import CONFIDENT
from spendgraph.kernels.identity.descriptors import brand_id_of, display_name, key_of
from spendgraph.kernels.identity.spelling import spelling_links, word_weights

BLOCK_LETTERS = 5
GIVEN = ["alias", "stated"]
PLACEMENT = ["brand_id", "brand", "basis", "confidence"]


class Placed(NamedTuple):
    brand_id: str
    brand: str
    basis: str
    confidence: float
    spelling: str


def names_of(rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's position in a table of names: stems that differ at most in their spaces."""
    codes, keys = pd.factorize(rows.stem.str.replace(" ", ""))
    names = pooled(rows, codes).assign(key=keys, descriptors=np.bincount(codes))
    names["stem"] = commonest(codes, rows.stem.to_numpy(), rows.purchases.to_numpy() + 0.01)
    names["legal"] = np.bincount(codes, rows.legal.to_numpy(bool)) > 0
    names["numbers"] = np.bincount(codes, rows.number.notna())
    return codes, names


def review_all(
    rows: pd.DataFrame, heirs: np.ndarray, known: Mapping[str, str], map_chunks: Callable
) -> None:
    """Group all rows that have a stem. A group keeps the id that most of its rows had."""
    named = rows[rows.stem.notna()]
    codes, names = names_of(named)
    # Behaviour varies from month to month, so what it once showed is remembered.
    at = pd.Series(codes, named.index)
    main = named.brand_id.map(at[named.basis == "name"].groupby(named.brand_id).first())
    shown = {
        basis: np.column_stack([at, main])[(named.basis == basis) & main.notna()].astype(int)
        for basis in ("abbreviation", "succession")
    }
    renames = np.concatenate([codes[named.index.searchsorted(heirs)], shown["succession"]])
    grouped = group_names(names, shown["abbreviation"], renames, map_chunks)
    grouped = follow_known(names, grouped, known) if known else grouped.assign(known=None)
    placed = grouped.take(codes).set_index(named.index)

    free = placed.known.isna() & ~named.given
    votes = pd.DataFrame(
        {"group": placed.group, "brand_id": named.brand_id, "purchases": named.purchases + 1}
    )
    votes = (
        votes[free & (named.basis != "id")]
        .groupby(["group", "brand_id"], sort=False)
        .purchases.sum()
    )
    reserved = {brand_id_of(name) for name in known.values()}
    taken = set(reserved)
    ids: dict[int, str] = {}
    for group, brand_id in votes.sort_values(ascending=False, kind="stable").index:
        if group not in ids and brand_id not in taken:
            ids[group] = brand_id
            taken.add(brand_id)
    main = placed.assign(text=named.name.fillna(named.merchant_id))[free]
    main = main.sort_values(
        "basis", key=lambda basis: basis != "name", kind="stable"
    ).drop_duplicates("group")
    titles = {}
    for group, title, text in zip(main.group, main.title, main.text, strict=True):
        titles[group] = display_name(title, text)
        if group not in ids:
            plain = brand_id_of(titles[group])
            ids[group] = plain if plain in reserved else _unused_id(plain, taken)
    placed["brand_id"] = placed.group.map(ids).where(
        placed.known.isna(), placed.known.map(brand_id_of, na_action="ignore")
    )
    placed["brand"] = placed.group.map(titles)
    placed["confidence"] = placed.basis.map(CONFIDENCE)
    placed["spelling"] = "name " + placed.spelling.astype(str)
    for column in ("brand_id", "brand", "basis", "confidence", "spelling"):
        rows[column] = placed[column].reindex(rows.index)


def place_new(
    rows: pd.DataFrame, due: np.ndarray, known: Mapping[str, str], map_chunks: Callable
) -> None:
    """Place each row that is due by the same stem, a like spelling or a chain's root, or alone."""
    inferred = rows.stem.notna() & ~rows.given
    new = rows[inferred & due]
    if new.empty:
        return
    codes, names = names_of(new)
    old = rows.loc[inferred & ~due, ["stem", "trade", *PLACEMENT]].drop_duplicates("stem")
    weights = word_weights([*old.stem, *names.stem])
    old["key"] = [stem.replace(" ", "") for stem in old.stem]
    starts = {key[:BLOCK_LETTERS] for key in names.key}
    old = old[np.array([key[:BLOCK_LETTERS] in starts for key in old.key], bool)]
    earliest = old.drop_duplicates("key").set_index("key")[[*PLACEMENT, "stem"]]
    placed = {key: Placed(*fields) for key, *fields in earliest.itertuples(name=None)}
    roots = _roots(rows[~due | rows.given], known, starts)

    unplaced = names[~names.key.isin(placed)]
    stems, keys, trades = (np.concatenate([old[c], unplaced[c]]) for c in ("stem", "key", "trade"))
    is_new = np.arange(len(stems)) >= len(old)
    spelling = components(len(stems), spelling_links(stems, trades, weights, map_chunks, is_new))
    leaders = np.unique(spelling, return_index=True)[1][spelling]
    texts = new.name.where(new.name.notna(), new.merchant_id).groupby(codes).first()
    taken = set(rows.brand_id)
    for name, leader in zip(unplaced.itertuples(), keys[leaders[is_new]], strict=True):
        root = next((key for key in leading_keys(name.stem) if key in roots), "")
        if root == name.key:
            found = roots[root][0]._replace(basis="name", confidence=1.0, spelling=name.stem)
        elif leader != name.key:
            confidence = min(placed[leader].confidence, CONFIDENCE["spelling"])
            found = placed[leader]._replace(basis="spelling", confidence=confidence)
        elif root and not abs(name.trade - roots[root][1]) > 0:
            found = roots[root][0]._replace(spelling=name.stem)
            if name.trade != roots[root][1] and not (found.basis == "list" and " " in found.brand):
                found = found._replace(basis="resemblance", confidence=CONFIDENCE["resemblance"])
        else:
            title = display_name(name.stem, texts[name.Index])
            found = Placed(_unused_id(brand_id_of(title), taken), title, "name", 1.0, name.stem)
        placed[name.key] = found
    result = pd.DataFrame([placed[key] for key in names.key]).take(codes).set_index(new.index)
    rows.loc[new.index, list(Placed._fields)] = result


def _roots(
    rows: pd.DataFrame, known: Mapping[str, str], starts: set[str]
) -> dict[str, tuple[Placed, float]]:
    """The names that a new branch may start with, each with its placement and its trade."""
    beginnings = {start[:length] for start in starts for length in range(1, BLOCK_LETTERS + 1)}
    found: dict[str, tuple[str, str, str]] = {}
    for basis in ("resemblance", "chain"):
        brands = rows.loc[rows.basis == basis, ["brand_id", "brand"]].drop_duplicates("brand_id")
        found |= {key_of(name): (i, name, basis) for i, name in brands.itertuples(index=False)}
    found |= {
        key: (brand_id_of(name), name, "list")
        for key, name in known.items()
        if key[:BLOCK_LETTERS] in beginnings
    }
    members = rows[rows.brand_id.isin({brand_id for brand_id, _, _ in found.values()})]
    trades = commonest(
        members.brand_id.to_numpy(), members.trade.to_numpy(), members.purchases.to_numpy() + 0.01
    ).to_dict()
    return {
        key: (Placed(brand_id, name, basis, CONFIDENCE[basis], key), trades.get(brand_id, np.nan))
        for key, (brand_id, name, basis) in found.items()
    }


def adopt_ids(rows: pd.DataFrame, names: Iterable[str]) -> None:
    """Give a brand the id of a name that the bank has just begun to use for it."""
    fresh = {key_of(name): brand_id_of(name) for name in sorted(names)}
    sure = rows[(rows.confidence >= CONFIDENT) & rows.stem.notna() & ~rows.basis.isin(GIVEN)]
    ids = pd.Series([fresh.get(stem.replace(" ", "")) for stem in sure.stem], sure.brand_id, object)
    ids = ids.dropna().groupby(level=0).first()
    renamed = rows.brand_id.isin(ids.index) & ~rows.basis.isin(GIVEN)
    rows.loc[renamed, "brand_id"] = rows.brand_id[renamed].map(ids)


def _unused_id(plain: str, taken: set[str]) -> str:
    brand_id, number = plain, 1
    while brand_id in taken:
        number += 1
        brand_id = f"{plain}-{number}"
    taken.add(brand_id)
    return brand_id


def former_ids(before: pd.DataFrame, brand_ids: pd.Series) -> list[list[str]]:
    """For each row, the retired ids of its brand: each follows most of the rows that had it."""
    moved = before.brand_id.notna() & (before.brand_id != brand_ids)
    heirs = commonest(
        before.brand_id[moved].to_numpy(), brand_ids[moved].to_numpy(), np.ones(moved.sum())
    )
    alive = set(brand_ids)
    former = defaultdict(set)
    heirs = {old: new for old, new in heirs.items() if old not in alive}
    for old, new in heirs.items():
        former[new].add(old)
    for old, retired in zip(before.brand_id, before.former_brand_ids, strict=True):
        if hasattr(retired, "__len__") and len(retired):
            former[heirs.get(old, old)].update(retired)
    lists = {brand_id: sorted(retired - alive) for brand_id, retired in former.items()}
    none: list[str] = []
    return [lists.get(brand_id, none) for brand_id in brand_ids]
