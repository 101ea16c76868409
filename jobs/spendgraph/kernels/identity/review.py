"""A review: all names are grouped afresh, and the groups take over the earlier ids."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from spendgraph.kernels.identity.behaviour import commonest, pooled
from spendgraph.kernels.identity.brands import (
    CONFIDENCE,
    follow_known,
    group_names,
)
from spendgraph.kernels.identity.columns import GIVEN
from spendgraph.kernels.identity.descriptors import brand_id_of, display_name
from spendgraph.kernels.identity.places import without_places


def names_of(rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's position in a table of names: stems that differ at most in their spaces."""
    codes, keys = pd.factorize(rows.stem.str.replace(" ", ""))
    names = pooled(rows, codes).assign(key=keys, descriptors=np.bincount(codes))
    names["stem"] = commonest(codes, rows.stem.to_numpy(), rows.purchases.to_numpy() + 0.01)
    names["legal"] = np.bincount(codes, rows.legal.to_numpy(bool)) > 0
    names["numbers"] = np.bincount(codes, rows.number.notna())
    return codes, names


def review_all(rows: pd.DataFrame, heirs: np.ndarray, known: Mapping[str, str]) -> None:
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
    grouped = group_names(names, shown["abbreviation"], renames)
    grouped = follow_known(names, grouped, known) if known else grouped.assign(known=None)
    placed = grouped.take(codes).set_index(named.index)

    free = placed.known.isna() & named.given.isna()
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
    stems = without_places(main.title.tolist(), main.text.tolist(), names)
    for group, title, text in zip(main.group.tolist(), stems, main.text.tolist(), strict=True):
        titles[group] = display_name(title, text)
        if group not in ids:
            plain = brand_id_of(titles[group])
            ids[group] = plain if plain in reserved else unused_id(plain, taken)
    placed["brand_id"] = placed.group.map(ids).where(
        placed.known.isna(), placed.known.map(brand_id_of, na_action="ignore")
    )
    placed["brand"] = placed.group.map(titles)
    placed["confidence"] = placed.basis.map(CONFIDENCE)
    placed["spelling"] = names.stem.groupby(grouped.spelling).transform("first").to_numpy()[codes]
    for column in ("brand_id", "brand", "basis", "confidence", "spelling"):
        rows[column] = placed[column].reindex(rows.index)


def unused_id(plain: str, taken: set[str]) -> str:
    brand_id, number = plain, 1
    while brand_id in taken:
        number += 1
        brand_id = f"{plain}-{number}"
    taken.add(brand_id)
    return brand_id


def former_ids(before: pd.DataFrame, after: pd.DataFrame) -> list[list[str]]:
    """For each row, the retired ids of the brands that it was in.

    Where the bank takes back its own word, the row never was in that brand. Giving a brand a new
    name is no such correction.
    """
    is_renamed = after.given.notna() & ~after.brand_id.isin(before.brand_id)
    corrected = after.changed & before.basis.isin(GIVEN) & ~is_renamed
    alive = {*after.brand_id, ""}
    had = zip(
        before.brand_id.fillna("").tolist(),
        before.former_brand_ids.tolist(),
        corrected,
        strict=True,
    )
    return [
        [] if is_corrected else sorted({*(retired if is_list_like(retired) else ()), old} - alive)
        for old, retired, is_corrected in had
    ]
