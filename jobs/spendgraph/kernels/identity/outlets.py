"""Grouping a brand's merchant ids into outlets."""

import numpy as np
import pandas as pd

from spendgraph.kernels.identity.brands import components


def store_numbers(rows: pd.DataFrame) -> pd.Series:
    """Store numbers, less those of a name whose many long numbers are each used only once."""
    long = rows.loc[rows.store.notna(), ["stem", "store", "purchases"]]
    long = long[(long.store.str.len() >= 5) & (long.purchases > 0)]
    once = (long.purchases == 1).groupby(long.stem)
    orders = (once.transform("size") >= 10) & (once.transform("mean") >= 0.9)
    return rows.store.mask(orders.reindex(rows.index, fill_value=False))


def new_terminals(rows: pd.DataFrame) -> np.ndarray:
    """Pairs of positions in a brand whose ids each stopped just before the next one started."""
    brands = pd.factorize(rows.brand_id.where(rows.stem.notna(), rows.merchant_id))[0]
    spans = rows[["first_purchase", "last_purchase", "purchases", "trade", "number"]]
    spans = spans.assign(at=np.arange(len(rows)))
    previous = spans.groupby(brands).shift()
    follows = (
        (spans.first_purchase - previous.last_purchase).dt.days.between(1, 30)
        & (spans.trade == previous.trade)
        & (np.minimum(spans.purchases, previous.purchases) >= 3)
        & (spans.number.isna() | previous.number.isna())
    )
    in_turn = (follows | previous["at"].isna()).groupby(brands).transform("all")
    return np.column_stack([previous["at"], spans["at"]])[follows & in_turn].astype(int)


def place_outlets(
    rows: pd.DataFrame, place: pd.Series, heirs: np.ndarray, settled: np.ndarray
) -> np.ndarray:
    """Each row's outlet id. Rows come earliest first, and `place` is null for a lone outlet.

    Rows of one brand are one outlet if they have one place and trade, if one is the other's heir,
    or if they were one outlet before. Rows that are `settled` keep their outlet.
    """
    at = np.arange(len(rows))
    ids, brands = rows.merchant_id.to_numpy(), pd.factorize(rows.brand_id)[0]
    before = pd.Index(ids).get_indexer(rows.outlet_id)
    kept = (before >= 0) & (brands[before] == brands)
    links = [heirs[brands[heirs[:, 0]] == brands[heirs[:, 1]]]]
    # A store's pharmacy is not its grocery: marketing must never name the one for the other.
    trades = pd.factorize(rows.trade)[0]
    for shared, *also in ((pd.factorize(place)[0], trades), (before,)):
        first = pd.Series(at).groupby([brands, shared, *also]).transform("first").to_numpy()
        links.append(np.column_stack([at, first])[shared >= 0])
    outlets = components(len(rows), *links)
    order = np.lexsort((at, ~(kept & (before == at)), outlets))
    named_by = order[np.unique(outlets[order], return_index=True)[1]][outlets]
    return ids[np.where(settled & kept, before, named_by)]
