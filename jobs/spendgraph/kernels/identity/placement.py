"""Placing every merchant id in a brand and an outlet."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date

import pandas as pd

from spendgraph.kernels.identity.columns import COLUMNS
from spendgraph.kernels.identity.descriptors import brand_id_of, is_key, learn_processors, parse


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
    """One row for every merchant id in `seen` or `earlier`, with the columns of COLUMNS."""
    frames = [f.reindex(columns=list(COLUMNS)).astype(object) for f in (seen, earlier)]
    both = pd.concat(frames).sort_values("first_purchase")
    rows = pd.concat(frames).drop_duplicates("merchant_id").set_index("merchant_id", drop=False)
    rows["first_purchase"] = (
        both.drop_duplicates("merchant_id").set_index("merchant_id").first_purchase
    )
    rows = rows.reset_index(drop=True).sort_values(["first_purchase", "merchant_id"])
    texts = rows.name.fillna(rows.merchant_id)
    processors = learn_processors((t, float("nan")) for t in texts if "*" in t)
    patterns = sorted((p for p in aliases if p.endswith("*")), key=len, reverse=True)
    outlets: dict[tuple, str] = {}
    placed = []
    for merchant_id, text, named in zip(rows.merchant_id, texts, rows.name.notna(), strict=True):
        processor, stem, store, _ = parse(text, processors)
        opaque = not match_names or not stem or (not named and is_key(text))
        alias = aliases.get(merchant_id) or next(
            (aliases[p] for p in patterns if merchant_id.startswith(p[:-1])), None
        )
        given = alias or stated.get(merchant_id)
        brand = given or (text if opaque else stem.title())
        brand_id = merchant_id if opaque and not given else brand_id_of(brand)
        basis = "alias" if alias else "stated" if given else "id" if opaque else "name"
        key = (merchant_id,) if opaque or (named and not store) else (brand_id, store or stem)
        placed.append(
            (outlets.setdefault(key, merchant_id), brand_id, brand, basis, stem, store, processor)
        )
    fields = ["outlet_id", "brand_id", "brand", "basis", "stem", "store", "processor"]
    rows[fields] = pd.DataFrame(placed, columns=fields, index=rows.index)
    rows["confidence"] = 1.0
    rows["former_brand_ids"] = [[] for _ in placed]
    rows = rows.astype(object).where(rows.notna(), None)
    rows["purchases"] = [p or 0 for p in rows.purchases]
    kinds = {"purchases": "int64", "mcc": "Int32", "ticket": "float64", "confidence": "float64"}
    return rows.astype(kinds).sort_values("merchant_id", ignore_index=True)
