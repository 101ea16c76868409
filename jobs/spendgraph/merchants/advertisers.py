"""What a campaign names: a brand, or one outlet. Money follows confident matches only. No Spark."""

from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from spendgraph.kernels.geo import unit_vectors
from spendgraph.kernels.identity import CONFIDENT

COLUMNS = [
    "merchant_id",
    "outlet_id",
    "brand_id",
    "confidence",
    "former_brand_ids",
    "purchases",
    "marketable",
    "moved_on",
]
"""Of merchant_identities."""


def is_brand(advertiser: str) -> bool:
    return advertiser.startswith("brand:")


def suggest(brand_ids: list[str], identities: pd.DataFrame) -> str:
    """A question that names these brands, and the ids by which a campaign can tell them apart."""
    rows = identities[identities["brand_id"].isin(brand_ids)]
    names = dict(zip(rows["brand_id"], rows["brand"], strict=True))
    listed = " or ".join(f"{names[brand_id]!r} ({brand_id})" for brand_id in brand_ids)
    return f" Did you mean {listed}?" if listed else ""


class Advertisers:
    """The merchant ids that each advertiser stands for.

    A retired brand keeps its own ids. It stands for the whole of the brand that it has joined only
    if it is most of it, so that no small advertiser comes to pay for a large one.
    """

    def __init__(self, ids: Iterable[str] = (), identities: pd.DataFrame | None = None) -> None:
        rows = pd.DataFrame(columns=COLUMNS) if identities is None else identities
        sure = rows[rows["confidence"] >= CONFIDENT]
        self._outlet = dict(zip(rows["merchant_id"], rows["outlet_id"], strict=True))
        self._brand = dict(zip(sure["merchant_id"], sure["brand_id"], strict=True))
        by_brand, by_outlet = (sure.groupby(key).indices for key in ("brand_id", "outlet_id"))
        former = sure["former_brand_ids"].reset_index(drop=True).explode()
        typed, weight = sure["merchant_id"].to_numpy(), sure["purchases"].to_numpy(float) + 1
        is_marketable = sure["marketable"].to_numpy(bool)

        def members(name: str) -> Any:
            if not is_brand(name):
                return by_outlet[self._outlet[name]] if name in self._brand else []
            if name in by_brand:
                return by_brand[name]
            own = former.index[former == name].to_numpy(int)
            heirs = [at for heir in set(sure["brand_id"].iloc[own]) for at in by_brand[heir]]
            counted = weight * is_marketable if is_marketable[heirs].any() else weight
            return heirs if 2 * counted[own].sum() > counted[heirs].sum() else own

        self.covered = {name: {name, *typed[members(name)]} for name in ids}
        self._brands, self._marketable = set(by_brand), set(typed[is_marketable])
        self._moved_on = sure.set_index("merchant_id")["moved_on"].dropna().to_dict()

    def covers(self, advertiser: str, merchant_id: str) -> bool:
        return merchant_id == advertiser or merchant_id in self.covered.get(advertiser, ())

    def may_have_grown(self, advertiser: str, since: date) -> bool:
        """Whether an older id may have come under it, on or after that date."""
        days = (self._moved_on.get(typed, date.min) for typed in self.covered.get(advertiser, ()))
        # An outlet's own id may be the newcomer, and a retired brand follows its heir's weight.
        is_unsettled = advertiser not in self._brands and len(self.covered.get(advertiser, ())) > 1
        return is_unsettled or any(day >= since for day in days)

    def brand(self, merchant_id: str) -> str:
        """Its brand_id if it surely belongs to one of these advertisers' brands, else the id."""
        return self._brand.get(merchant_id, merchant_id)

    def related(self) -> set[str]:
        """The advertisers' ids, and those of their brands' other outlets."""
        return {*self.covered, *self._brand}

    def kin(self) -> set[str]:
        """The same, with the less sure ones: all the ids that can make one of them sensitive."""
        return {*self.covered, *self._outlet}

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Each advertiser with each id that it stands for."""
        return ((name, typed) for name, own in self.covered.items() for typed in own)

    def outlet(self, merchant_id: str) -> str:
        return self._outlet.get(merchant_id, merchant_id)

    def outlets(self, advertiser: str) -> set[str]:
        """Those that marketing may know of."""
        return set(map(self.outlet, {advertiser, *self.covered[advertiser] & self._marketable}))

    def all_outlets(self) -> set[str]:
        return set().union(*map(self.outlets, self.covered))

    def facts(self, catalogue: pd.DataFrame) -> pd.DataFrame:
        """The `category`, `online` and `places` of each advertiser that the catalogue knows.

        A brand's category is the one with most of its purchases. It is online if most of them are.
        """
        shops, rows = catalogue.set_index("merchant_id").sort_index(), []
        shops["weight"] = shops["purchases"] + 1e-6  # one that is yet to open still counts
        for name in self.covered:
            if len(own := shops.loc[shops.index.intersection(sorted(self.outlets(name)))]):
                kinds = own.groupby("category")["weight"].sum().round(9)
                online = np.average(own["online"].eq(True), weights=own["weight"]) > 0.5
                points = own[["latitude", "longitude"]].astype(float).dropna().to_numpy()
                category = kinds.idxmax() if len(kinds) else None
                rows.append((name, category, online, unit_vectors(*points.T)))
        return pd.DataFrame(rows, columns=["merchant_id", "category", "online", "places"])
