"""Finding a brand from its name as a person types it."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz, process

from spendgraph.kernels.identity.chains import words_explained
from spendgraph.kernels.identity.columns import CONFIDENT
from spendgraph.kernels.identity.descriptors import brand_id_of, fold, stem_of

SHORTLIST = 200
MAX_NEAR_MISSES = 5


def find_brands(text: str, identities: pd.DataFrame) -> tuple[str | None, list[str]]:
    """The id of the one brand that the text plainly means, if any, and near misses, best first.

    A brand's id comes first, then its name, a retired id, and the name in one of its descriptors.
    """
    text = text.strip()
    typed = stem_of(text.removeprefix("brand:"))
    key, typed_id = typed.replace(" ", ""), brand_id_of(text)
    if identities.empty or not text:
        return None, []
    brands = identities[["brand_id", "brand", "former_brand_ids"]].drop_duplicates("brand_id")
    ids, names = brands.brand_id.to_numpy(), [fold(name) for name in brands.brand]
    shortlist = {
        ids[at]: stem_of(names[at])
        for scorer in (fuzz.ratio, fuzz.partial_ratio)
        for _, _, at in process.extract(typed, names, scorer=scorer, limit=SHORTLIST)
    }
    named = [i for i, stem in shortlist.items() if key and stem.replace(" ", "") == key]
    retired = zip(ids, brands.former_brand_ids, strict=True)
    meant = (
        list(ids[ids == text])
        or list(ids[ids == typed_id])
        or named
        or [i for i, old in retired if old is not None and (text in old or typed_id in old)]
        or _with_descriptor(key, identities)
    )
    found = meant[0] if len(meant) == 1 else None
    scores = {i: _closeness(typed, stem) for i, stem in shortlist.items()} | dict.fromkeys(
        meant, 101
    )
    near = identities[
        identities.brand_id.isin([i for i, s in scores.items() if s >= 75 and i != found])
    ]
    purchases = near.groupby("brand_id").purchases.sum()
    return found, sorted(purchases.index, key=lambda i: (-scores[i], -purchases[i]))[
        :MAX_NEAR_MISSES
    ]


def _with_descriptor(key: str, identities: pd.DataFrame) -> list[str]:
    keys = pc.replace_substring(pa.array(identities.stem, pa.string(), from_pandas=True), " ", "")
    same = identities[pc.equal(keys, key).fill_null(False).to_numpy(zero_copy_only=False)]
    return sorted(set(same.brand_id[same.confidence >= CONFIDENT]))


def _closeness(typed: str, stem: str) -> float:
    if not typed or not stem:
        return 0
    key, other = typed.replace(" ", ""), stem.replace(" ", "")
    contained = f" {typed} " in f" {stem} " or (len(key) > 3 and other.startswith(key))
    related = contained or typed.startswith(f"{stem} ") or words_explained(stem, typed)
    return max(fuzz.ratio(key, other), 90 if related else 0)
