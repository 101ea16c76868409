"""Whose page is asked for: from a name or an id, as it was typed, to one advertiser."""

import re
from difflib import get_close_matches

from spendgraph import tables
from spendgraph.core.errors import UserError
from spendgraph.kernels.identity import CONFIDENT, find_brands
from spendgraph.merchants.advertisers import is_brand
from spendgraph.rewards.versions import Versions
from spendgraph.runtime.reader import Published

_SUGGESTED = 5


def find_advertiser(published: Published, versions: Versions, text: str) -> tuple[str, set[str]]:
    """Its name, and the ids that its campaigns bear. An id wins, then a name, then a spelling."""
    identities, text = published.identities, text.strip()
    listed = published.read(tables.MERCHANTS, ["merchant_id", "name"])
    outlets = dict(listed.dropna().to_numpy())
    brands = dict(identities[["brand_id", "brand"]].to_numpy())
    sure = identities[identities["confidence"] >= CONFIDENT]
    merged = identities[["brand_id", "former_brand_ids"]].explode("former_brand_ids")
    retired = merged[["former_brand_ids", "brand_id"]].dropna().to_numpy()
    current = dict(sure[["merchant_id", "outlet_id"]].to_numpy())
    current |= {old: heir for old, heir in retired if is_brand(old) and old not in brands}

    def now(advertiser: str) -> str:
        return current.get(advertiser, advertiser)

    ids: dict[str, set[str]] = {}
    names: dict[str, str] = {}
    for terms in versions:
        advertiser = now(terms.merchant_id)
        ids.setdefault(advertiser, set()).add(terms.merchant_id)
        known = outlets.get(advertiser) or outlets.get(terms.merchant_id) or brands.get(advertiser)
        names[advertiser] = known or terms.brand or advertiser

    key, (spelt, near) = _key(text), find_brands(text, identities)
    called = [*outlets.items(), *brands.items(), *((t.merchant_id, t.brand) for t in versions)]
    is_id = any(text in known for known in (current, ids, brands, {*listed["merchant_id"]}))
    meant = (
        ({now(text)} if is_id else set())
        or {now(advertiser) for advertiser, name in called if name and key and _key(name) == key}
        or ({now(spelt)} if spelt else set())
    )
    found = sorted(meant & ids.keys())
    if len(found) == 1:
        return names[found[0]], ids[found[0]]

    if found:
        fault, others = "is the name of several advertisers", found
    else:
        fault = f"has no campaign up to {published.night}" if meant else "is unknown or ambiguous"
        kin = identities[identities["brand_id"].isin([spelt, *meant])]["outlet_id"]
        parents = identities[identities["outlet_id"].isin(meant)]["brand_id"]
        alike = get_close_matches(key, [_key(name) for name in names.values()], _SUGGESTED)
        close = [advertiser for advertiser in sorted(ids) if _key(names[advertiser]) in alike]
        others = [i for i in dict.fromkeys([spelt, *parents, *kin, *near, *close]) if i in ids]
    hints = [f"{names[i]!r} ({i})" for i in (others or sorted(ids))[:_SUGGESTED]]
    hint = f"Did you mean {' or '.join(hints)}?" if others else f"Try {' or '.join(hints)}."
    raise UserError(f"{text!r} {fault}.\n{hint if hints else 'No advertiser has a campaign yet.'}")


def _key(name: str) -> str:
    return re.sub(r"^the\s|\W", "", name.casefold().strip())
