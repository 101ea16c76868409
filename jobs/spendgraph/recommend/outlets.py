"""Models rank brands. This says what a brand is to them, and which of its outlets to suggest."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from spendgraph.kernels.geo import unit_vectors
from spendgraph.recommend.history import days_before

_POINT = ["latitude", "longitude"]


def _busiest_first(outlets: pd.DataFrame) -> pd.DataFrame:
    return outlets.sort_values(["purchases", "merchant_id"], ascending=[False, True])


def as_brands(outlets: pd.DataFrame) -> pd.DataFrame:
    """The catalogue with a row for each brand. A chain in several districts has no one place."""
    ordered = _busiest_first(outlets)
    by_brand = ordered.groupby("brand_id")
    brands = ordered.drop_duplicates("brand_id").set_index("brand_id").sort_index()
    brands = brands.assign(
        purchases=by_brand["purchases"].sum(),
        first_purchase=by_brand["first_purchase"].min(),
        last_purchase=by_brand["last_purchase"].max(),
        merchant_id=brands.index,
    )
    districts = by_brand["district"].nunique()
    is_scattered = (districts > 1) | ((districts == 0) & (by_brand["latitude"].nunique() > 1))
    brands.loc[is_scattered, ["district", *_POINT]] = np.nan
    return brands.reset_index(drop=True)


@dataclass(frozen=True)
class Outlets:
    """The catalogue by outlet; and those that are trading, the busiest first."""

    known: pd.DataFrame
    trading: pd.DataFrame

    @classmethod
    def of(cls, catalogue: pd.DataFrame, as_of: date, trading_days: int) -> Outlets:
        outlets = _busiest_first(catalogue)
        idle = days_before(as_of, outlets["last_purchase"])
        return cls(outlets.set_index("merchant_id"), outlets[(idle >= 0) & (idle < trading_days)])

    def still_trading(self, lists: pd.DataFrame, places: int) -> pd.DataFrame:
        """The first places of each list, among the brands that have an outlet to suggest."""
        lists = lists[lists["merchant_id"].isin(self.trading["brand_id"])]
        lists = lists.assign(rank=lists.groupby("customer_id").cumcount() + 1)
        return lists[lists["rank"] <= places].reset_index(drop=True)

    def place(
        self, lists: pd.DataFrame, bought: pd.DataFrame, people: pd.DataFrame
    ) -> pd.DataFrame:
        """Lists of brands, with the best outlet as merchant_id, and the customer's own `because`.

        The best is the nearest, else the busiest in their home district, else the busiest.
        """
        lists = lists.rename(columns={"merchant_id": "brand_id"})
        busiest = self.trading.drop_duplicates("brand_id").set_index("brand_id")
        people = people.set_index("customer_id").reindex(lists["customer_id"].unique())
        local = self.trading.dropna(subset="district").drop_duplicates(["brand_id", "district"])
        at_home = local.set_index(["brand_id", "district"])["merchant_id"].reindex(
            [lists["brand_id"], lists["customer_id"].map(people["home_district"])]
        )
        visits = bought.groupby(["customer_id", "merchant_id", "outlet_id"], observed=True).size()
        visits = visits.reset_index(name="visits").astype(dict.fromkeys(visits.index.names, str))
        ordered = visits.sort_values(["visits", "outlet_id"], ascending=[False, True])
        favourite = ordered.groupby(["customer_id", "merchant_id"])["outlet_id"].first()
        return lists.assign(
            merchant_id=self._nearest(lists, visits, people)
            .fillna(at_home.set_axis(lists.index).astype("string"))
            .fillna(lists["brand_id"].map(busiest["merchant_id"]).astype("string")),
            brand=lists["brand_id"].map(busiest["brand"]),
            because=favourite.reindex([lists["customer_id"], lists["because"]]).to_numpy(),
        )

    def _nearest(
        self, lists: pd.DataFrame, visits: pd.DataFrame, people: pd.DataFrame
    ) -> pd.Series:
        """To home or, where that is unknown, to the middle of the outlets that they use."""
        used = self.known[_POINT].reindex(visits["outlet_id"]).set_axis(visits["customer_id"])
        points = people[_POINT].dropna().combine_first(used.groupby("customer_id").median())
        points = points.reindex(lists["customer_id"]).to_numpy(float)
        placed = self.trading.dropna(subset=_POINT)
        chains = placed[placed.duplicated("brand_id", keep=False)].groupby("brand_id")
        nearest = np.full(len(lists), None, object)
        asked = lists["brand_id"].where(~np.isnan(points).any(axis=1))
        asked = asked.where(asked.isin(chains.indices))
        for brand, rows in lists.groupby(asked).indices.items():
            outlets = chains.get_group(brand)
            tree = KDTree(unit_vectors(*outlets[_POINT].to_numpy(float).T))
            nearest[rows] = outlets["merchant_id"].iloc[
                tree.query(unit_vectors(*points[rows].T))[1]
            ]
        return pd.Series(nearest, lists.index, "string")
