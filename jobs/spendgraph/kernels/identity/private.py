"""Ids that only private purchases have shown: they follow marketing's brands, and move none."""

import numpy as np
import pandas as pd

from spendgraph.kernels.identity.columns import GIVEN
from spendgraph.kernels.identity.review import unused_id

_BY_THE_BANK = [*GIVEN, "list"]


def with_private(
    marketable: pd.DataFrame, everyone: pd.DataFrame, earlier: pd.DataFrame
) -> pd.DataFrame:
    """The `marketable` identities as they are, and the other ids of `everyone` fitted to them.

    Both are results of `identify`. `earlier` is the last result of this function.
    """
    own = marketable.set_index("merchant_id")
    is_private = ~everyone.merchant_id.isin(own.index)
    rows, shared = everyone[is_private].copy(), everyone[~is_private]
    if not rows.empty and not own.empty:
        _follow_brands(rows, shared, own)
        _follow_outlets(rows, shared, own)
    result = pd.concat([marketable.assign(marketable=True), rows.assign(marketable=False)])
    return _with_former_ids(result.reset_index(drop=True), earlier)


def _follow_brands(rows: pd.DataFrame, shared: pd.DataFrame, own: pd.DataFrame) -> None:
    """A group takes the brand of its surest marketable member, or else an id that is free."""
    members = own.loc[shared.merchant_id, ["brand_id", "brand", "confidence", "purchases"]]
    members["group"] = shared.brand_id.to_numpy()
    members["agrees"] = members.group == members.brand_id
    members["confidence"] = np.minimum(members.confidence, shared.confidence.to_numpy())
    order = ["agrees", "confidence", "purchases", "merchant_id"]
    leaders = members.sort_values(order, ascending=False).drop_duplicates("group")
    leaders = leaders.set_index("group")

    is_free = ~rows.brand_id.isin(rows.brand_id[rows.basis.isin(_BY_THE_BANK)])
    follows = is_free & rows.brand_id.isin(leaders.index)
    held = {*own.brand_id, *own.former_brand_ids.explode().dropna()}
    taken = held | set(rows.brand_id)
    clashing = sorted(set(rows.brand_id[is_free & ~follows]) & held)
    renamed = {brand_id: unused_id(brand_id, taken) for brand_id in clashing}
    renamed |= leaders.brand_id[rows.brand_id[follows].unique()].to_dict()

    doubts = leaders.confidence[~leaders.agrees].reindex(rows.brand_id.where(follows))
    rows["confidence"] = np.fmin(rows.confidence, doubts.to_numpy(float))
    rows["brand_id"] = rows.brand_id.map(renamed).astype("str").fillna(rows.brand_id)
    titles = own.drop_duplicates("brand_id").set_index("brand_id").brand
    rows["brand"] = rows.brand_id.map(titles).astype("str").fillna(rows.brand)


def _follow_outlets(rows: pd.DataFrame, shared: pd.DataFrame, own: pd.DataFrame) -> None:
    """An id joins the outlet of a marketable id that it was grouped with, if in the same brand."""
    members = shared.groupby("outlet_id").merchant_id.min()
    names_itself = rows.outlet_id.isin(own.index)
    anchors = own.reindex(rows.outlet_id.where(names_itself, rows.outlet_id.map(members)))
    joins = anchors.brand_id.to_numpy() == rows.brand_id.to_numpy()
    first = rows.groupby("outlet_id").merchant_id.transform("min")
    alone = rows.outlet_id.where(rows.outlet_id.isin(rows.merchant_id), first)
    rows["outlet_id"] = alone.where(~joins, anchors.outlet_id.to_numpy())


def _with_former_ids(rows: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """A campaign may name a brand that only private purchases had shown, and outlives its id."""
    alive = set(rows.brand_id)
    private = earlier[~earlier.marketable.astype(bool) & ~earlier.basis.isin(GIVEN)]
    had = private.set_index("merchant_id")
    former = rows.former_brand_ids.to_numpy(copy=True)
    for at in np.flatnonzero(~rows.marketable):
        former[at] = [brand_id for brand_id in former[at] if brand_id not in alive]
    moved = rows.merchant_id.map(had.brand_id).astype("str").dropna()
    moved = moved[moved != rows.brand_id[moved.index]]
    for at, old, older in zip(
        moved.index, moved, had.former_brand_ids[rows.merchant_id[moved.index]], strict=True
    ):
        former[at] = sorted({*former[at], old, *older} - alive)
    return rows.assign(former_brand_ids=former)
