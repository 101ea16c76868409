"""An ordinary night: new descriptors join the brands that there are, and nothing else moves."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.kernels.identity.behaviour import commonest
from spendgraph.kernels.identity.brands import CONFIDENCE, components, leading_keys
from spendgraph.kernels.identity.columns import CONFIDENT, GIVEN
from spendgraph.kernels.identity.descriptors import brand_id_of, display_name, key_of
from spendgraph.kernels.identity.review import names_of, unused_id
from spendgraph.kernels.identity.spelling import as_arrow, is_in, spelling_links, word_weights

BLOCK_LETTERS = 7
PLACEMENT = ["brand_id", "brand", "basis", "confidence"]


class Placed(NamedTuple):
    brand_id: str
    brand: str
    basis: str
    confidence: float
    spelling: str


def related(
    rows: pd.DataFrame, stems: list[str], brand_ids: list[str], known: Mapping[str, str]
) -> np.ndarray:
    """The rows of these brands, and of those with a stem that starts as one of these does."""
    theirs, wanted = as_arrow(rows.stem), as_arrow(stems)
    alike = is_in(_start(theirs), _start(wanted)) | is_in(_first_word(theirs), _first_word(wanted))
    listed = [brand_id_of(known[k]) for stem in stems for k in leading_keys(stem) if k in known]
    return is_in(as_arrow(rows.brand_id), [*rows.brand_id[alike], *brand_ids, *listed])


def _start(stems: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(pc.replace_substring(stems, " ", ""), 0, BLOCK_LETTERS)


def _first_word(stems: pa.Array) -> pa.Array:
    return pc.list_element(pc.split_pattern(stems, " ", max_splits=1), 0)


def place_new(
    rows: pd.DataFrame,
    due: np.ndarray,
    everyone: pd.DataFrame,
    known: Mapping[str, str],
) -> None:
    """Place each row that is due by the same stem, a like spelling or a chain's root, or alone.

    `rows` holds the related ones too. `everyone` tells which words are rare and which ids taken.
    """
    inferred = rows.stem.notna() & rows.given.isna()
    new = rows[inferred & due]
    if new.empty:
        return
    codes, names = names_of(new)
    old = rows.loc[inferred & ~due, ["stem", "trade", *PLACEMENT]].drop_duplicates("stem")
    old["key"] = [stem.replace(" ", "") for stem in old.stem]
    earliest = old.drop_duplicates("key").set_index("key")[[*PLACEMENT, "stem"]]
    placed = {key: Placed(*fields) for key, *fields in earliest.itertuples(name=None)}
    roots = _roots(rows[~due], known, names.stem)

    unplaced = names[~names.key.isin(placed)]
    stems, keys, trades = (np.concatenate([old[c], unplaced[c]]) for c in ("stem", "key", "trade"))
    weights = word_weights(stems, as_arrow(everyone.stem).unique())
    is_new = np.arange(len(stems)) >= len(old)
    spelling = components(len(stems), spelling_links(stems, trades, weights, is_new))
    leaders = np.unique(spelling, return_index=True)[1][spelling]
    texts = new.name.where(new.name.notna(), new.merchant_id).groupby(codes).first()
    taken = {*everyone.brand_id.tolist(), *rows.brand_id.tolist()}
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
            found = Placed(unused_id(brand_id_of(title), taken), title, "name", 1.0, name.stem)
        placed[name.key] = found
    result = pd.DataFrame([placed[key] for key in names.key]).take(codes).set_index(new.index)
    rows.loc[new.index, list(Placed._fields)] = result


def _roots(
    rows: pd.DataFrame, known: Mapping[str, str], stems: Iterable[str]
) -> dict[str, tuple[Placed, float]]:
    """The names that a new branch may start with, each with its placement and its trade."""
    wanted = {key for stem in stems for key in leading_keys(stem)}
    found: dict[str, tuple[str, str, str]] = {}
    for basis in ("resemblance", "chain"):
        brands = rows.loc[rows.basis == basis, ["brand_id", "brand"]].drop_duplicates("brand_id")
        found |= {key_of(name): (i, name, basis) for i, name in brands.itertuples(index=False)}
    found |= {key: (brand_id_of(known[key]), known[key], "list") for key in wanted if key in known}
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
