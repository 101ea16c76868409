"""Finding a brand from its name as a person types it."""

from itertools import accumulate

import pandas as pd
import pyarrow.compute as pc
from rapidfuzz import fuzz, process

from spendgraph.kernels.identity.chains import words_explained
from spendgraph.kernels.identity.columns import CONFIDENT
from spendgraph.kernels.identity.descriptors import brand_id_of, fold, stem_of
from spendgraph.kernels.identity.spelling import abbreviates, as_arrow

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
    brands = identities[["brand_id", "brand"]].drop_duplicates("brand_id")
    ids, names = brands.brand_id.to_numpy(), list(map(fold, brands.brand.tolist()))
    alike = {at: name for at, name in enumerate(names) if name[:2] == typed[:2] or typed in name}
    closest = process.extract(typed, names, scorer=fuzz.ratio, limit=SHORTLIST)
    closest += process.extract(typed, alike, scorer=fuzz.partial_ratio, limit=SHORTLIST)
    shortlist = {ids[at]: stem_of(names[at]) for _, _, at in closest}
    named = [i for i, stem in shortlist.items() if key and stem.replace(" ", "") == key]
    meant = (
        list(ids[ids == text])
        or list(ids[ids == typed_id])
        or named
        or _heirs({text, typed_id}, identities)
        or _with_descriptor(key, identities)
        or _with_short_form(typed, identities[identities.brand_id.isin(shortlist)])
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


def _heirs(retired: set[str], identities: pd.DataFrame) -> list[str]:
    former = identities.set_index("brand_id").former_brand_ids.explode()
    return sorted(set(former.index[former.isin(retired)]))


def _with_descriptor(key: str, identities: pd.DataFrame) -> list[str]:
    keys = pc.replace_substring(as_arrow(identities.stem), " ", "")
    same = identities[pc.equal(keys, key).fill_null(False).to_numpy(zero_copy_only=False)]
    return sorted(set(same.brand_id[same.confidence >= CONFIDENT]))


def _with_short_form(typed: str, candidates: pd.DataFrame) -> list[str]:
    """Brands that a till has written so, but cut in the middle of a word or abbreviated."""
    words, key = typed.split(), typed.replace(" ", "")
    whole_words = set(accumulate(words))

    def is_short_form(stem: str) -> bool:
        short, start = stem.split(), stem.replace(" ", "")
        if len(start) >= 10 and key.startswith(start) and start not in whole_words:
            return True
        if len(short) != len(words) or set(short).isdisjoint(words):
            return False
        return all(a == b or abbreviates(a, b) for a, b in zip(short, words, strict=True))

    sure = candidates[candidates.stem.notna() & (candidates.confidence >= CONFIDENT)]
    forms = {*zip(sure.brand_id, sure.stem, strict=True)}
    forms |= {(i, stem_of(name)) for i, name in set(zip(sure.brand_id, sure.brand, strict=True))}
    return sorted({brand_id for brand_id, stem in forms if is_short_form(stem)})


def _closeness(typed: str, stem: str) -> float:
    if not typed or not stem:
        return 0
    key, other = typed.replace(" ", ""), stem.replace(" ", "")
    contained = f" {typed} " in f" {stem} " or (len(key) > 3 and other.startswith(key))
    related = contained or typed.startswith(f"{stem} ") or words_explained(stem, typed)
    return max(fuzz.ratio(key, other), 90 if related else 0)
