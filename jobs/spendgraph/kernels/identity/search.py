"""Finding a brand from its name as a person types it."""

import pandas as pd
from rapidfuzz import fuzz, process

from spendgraph.kernels.identity.columns import CONFIDENT
from spendgraph.kernels.identity.descriptors import brand_id_of, stem_of

MAX_NEAR_MISSES = 5


def find_brands(text: str, identities: pd.DataFrame) -> tuple[str | None, list[str]]:
    """The brand id that the text plainly means, if there is one, and near misses, best first."""
    brands = identities.drop_duplicates("brand_id")
    key = stem_of(text.removeprefix("brand:")).replace(" ", "")
    ids = brands.brand_id
    stems = identities.stem.fillna("").str.replace(" ", "")
    meant = (
        list(ids[ids == text])
        or list(ids[ids == brand_id_of(text)])
        or [i for i, f in zip(ids, brands.former_brand_ids, strict=True) if text in list(f)]
        or list(identities.brand_id[(stems == key) & (identities.confidence >= CONFIDENT)].unique())
    )
    found = meant[0] if len(meant) == 1 else None
    close = process.extract(
        text.lower(), list(brands.brand.str.lower()), scorer=fuzz.WRatio, score_cutoff=80
    )
    near = dict.fromkeys([*meant, *(ids.iloc[at] for _, _, at in close)])
    return found, [i for i in near if i != found][:MAX_NEAR_MISSES]
