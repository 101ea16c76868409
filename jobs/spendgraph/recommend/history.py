"""Purchases, merchants and customers as arrays. Codes follow the order of ids; -1 is unknown."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from spendgraph.kernels.geo import EARTH_RADIUS_KM

AGE_BANDS = [20, 30, 40, 50, 60, 70]
GRID_KM = 5  # stands in for the district of a merchant that has only coordinates
MIN_CUSTOMERS = 2  # one customer's merchant says nothing about another's taste


@dataclass(frozen=True)
class Catalogue:
    """One entry per merchant, and the labels that customers are coded against."""

    ids: pd.Index
    category: np.ndarray
    area: np.ndarray
    position_km: np.ndarray
    online: np.ndarray
    areas: pd.Index
    genders: pd.Index

    @classmethod
    def of(cls, merchants: pd.DataFrame, customers: pd.DataFrame) -> Catalogue:
        ids = labels(merchants["merchant_id"])
        merchants = _aligned(merchants, "merchant_id", ids)
        online = merchants["online"].astype("boolean").to_numpy(bool, na_value=False)
        position_km = _positions_km(merchants)
        position_km[online] = np.nan  # a head office is not where people shop
        area = merchants["district"].astype(object).mask(online)
        gridded = area.isna().to_numpy() & ~np.isnan(position_km[:, 0])
        cells = position_km[gridded] // GRID_KM
        area.loc[ids[gridded]] = [str(cell) for cell in cells.tolist()]
        areas = labels(area, customers["home_district"])
        category = codes(merchants["category"], labels(merchants["category"]))
        genders = labels(customers["gender"])
        return cls(ids, category, codes(area, areas), position_km, online, areas, genders)

    def nearest_area(self, position_km: np.ndarray) -> np.ndarray:
        """The area of the merchant closest to each position."""
        area = np.full(len(position_km), -1)
        located = np.flatnonzero(~np.isnan(self.position_km[:, 0]))
        asked = ~np.isnan(position_km[:, 0])
        if len(located) and asked.any():
            _, nearest = KDTree(self.position_km[located]).query(position_km[asked])
            area[asked] = self.area[located[nearest]]
        return area


@dataclass(frozen=True)
class Visits:
    """One entry per customer and merchant, sorted by both. Ages are in days."""

    catalogue: Catalogue
    people: np.ndarray  # a record per customer: area, home_km, gender, age_band
    starts: np.ndarray  # customer c owns entries starts[c]:starts[c + 1]
    merchant: np.ndarray
    purchases: np.ndarray
    days: np.ndarray
    first_age: np.ndarray
    last_age: np.ndarray

    @cached_property
    def merchants_known(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def customer(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.people), dtype=np.int32), self.merchants_known)

    def matrix(self, values: np.ndarray) -> csr_array:
        """Customers x merchants, holding one value per entry."""
        shape = len(self.people), len(self.catalogue.ids)
        return csr_array((values, self.merchant, self.starts), shape=shape)

    def per_merchant(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum of values, or the number of customers, at each merchant."""
        return np.bincount(self.merchant, values, minlength=len(self.catalogue.ids))

    def trading(self, days: int) -> np.ndarray:
        """Whether each merchant sold within the last days."""
        return self.per_merchant(self.last_age < days) > 0

    def established(self) -> np.ndarray:
        """Whether each merchant has enough customers to learn from."""
        return self.per_merchant() >= MIN_CUSTOMERS

    def of_customers(self, customers: np.ndarray) -> Visits:
        """Only these customers, numbered from 0 in the order given."""
        sizes = self.merchants_known[customers]
        starts = np.append(0, sizes.cumsum())
        entries = np.arange(starts[-1]) + np.repeat(self.starts[customers] - starts[:-1], sizes)
        return self._select(self.people[customers], starts, entries)

    def where(self, keep: np.ndarray) -> Visits:
        """Only the entries marked, for the same customers."""
        return self._select(self.people, np.append(0, keep.cumsum())[self.starts], keep)

    def _select(self, people: np.ndarray, starts: np.ndarray, entries: np.ndarray) -> Visits:
        columns = self.merchant, self.purchases, self.days, self.first_age, self.last_age
        return Visits(self.catalogue, people, starts, *(column[entries] for column in columns))


@dataclass(frozen=True)
class PurchaseHistory:
    """One entry per purchase, sorted by customer, merchant and age in days."""

    catalogue: Catalogue
    customer_ids: pd.Index
    people: np.ndarray
    customer: np.ndarray
    merchant: np.ndarray
    age: np.ndarray

    @classmethod
    def of(
        cls,
        purchases: pd.DataFrame,
        customers: pd.DataFrame,
        customer_ids: pd.Index,
        catalogue: Catalogue,
        as_of: date,
    ) -> PurchaseHistory:
        """These customers' purchases up to as_of, at merchants of the catalogue."""
        customer = codes(purchases["customer_id"], customer_ids)
        merchant = codes(purchases["merchant_id"], catalogue.ids)
        age = days_before(as_of, purchases["date"])
        keep = (customer >= 0) & (merchant >= 0) & (age >= 0)
        # Sorting one packed key is many times faster than sorting by three columns.
        shape = len(customer_ids) + 1, len(catalogue.ids) + 1, int(age.max(initial=0)) + 1
        keys = np.sort(np.ravel_multi_index((customer[keep], merchant[keep], age[keep]), shape))
        columns = (column.astype(np.int32) for column in np.unravel_index(keys, shape))
        people = _people(_aligned(customers, "customer_id", customer_ids), catalogue)
        return cls(catalogue, customer_ids, people, *columns)

    def rewound(self, days: int) -> PurchaseHistory:
        """The history as it stood that many days earlier."""
        old = self.age >= days
        return replace(
            self, customer=self.customer[old], merchant=self.merchant[old], age=self.age[old] - days
        )

    @cached_property
    def visits(self) -> Visits:
        opens = (np.diff(self.customer, prepend=-1) | np.diff(self.merchant, prepend=-1)) != 0
        latest = np.flatnonzero(opens)
        purchases = np.diff(latest, append=len(opens)).astype(np.int32)
        days = np.add.reduceat(opens | (np.diff(self.age, prepend=-1) != 0), latest, dtype=np.int32)
        customer, merchant = self.customer[latest], self.merchant[latest]
        return Visits(
            self.catalogue,
            _with_shopping_area(self.people, customer, self.catalogue.area[merchant], days),
            np.searchsorted(customer, np.arange(len(self.people) + 1)),
            merchant,
            purchases,
            days,
            first_age=self.age[latest + purchases - 1],
            last_age=self.age[latest],
        )


def labels(*columns: pd.Series) -> pd.Index:
    """The distinct values of the columns, as sorted text."""
    distinct = {
        str(value) for column in columns for value in column.drop_duplicates().dropna().tolist()
    }
    return pd.Index(sorted(distinct), dtype=object)


def codes(column: pd.Series, known: pd.Index) -> np.ndarray:
    """The place of each value among the known labels."""
    places, values = pd.factorize(column)
    return np.append(known.get_indexer(values.astype(str)), -1).astype(np.int32)[places]


def days_before(as_of: date, dates: pd.Series) -> np.ndarray:
    """Whole days from each date to as_of. Negative for a later date or none."""
    days = pd.to_datetime(dates, cache=False).to_numpy().astype("datetime64[D]")
    return (np.datetime64(as_of, "D") - days).astype(np.int64)


def _aligned(frame: pd.DataFrame, key: str, ids: pd.Index) -> pd.DataFrame:
    return frame.set_index(frame[key].astype(str)).reindex(ids)


def _numbers(column: pd.Series) -> np.ndarray:
    return pd.to_numeric(column).to_numpy(float, na_value=np.nan)


def _positions_km(places: pd.DataFrame) -> np.ndarray:
    """Points in space, so that a distance needs no trigonometry. All NaN where unknown."""
    phi, lam = np.radians(_numbers(places["latitude"])), np.radians(_numbers(places["longitude"]))
    unit = np.column_stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])
    unit[np.isnan(lam)] = np.nan
    return (EARTH_RADIUS_KM * unit).astype(np.float32)


def _people(customers: pd.DataFrame, catalogue: Catalogue) -> np.ndarray:
    fields = [("area", "i4"), ("home_km", "f4", 3), ("gender", "i4"), ("age_band", "i4")]
    people = np.empty(len(customers), np.dtype(fields))
    people["home_km"] = _positions_km(customers)
    people["area"] = codes(customers["home_district"], catalogue.areas)
    unplaced = people["area"] < 0
    people["area"][unplaced] = catalogue.nearest_area(people["home_km"][unplaced])
    people["gender"] = codes(customers["gender"], catalogue.genders)
    age = _numbers(customers["age"])
    people["age_band"] = np.where(np.isnan(age), -1, np.digitize(age, AGE_BANDS))
    return people


def _with_shopping_area(
    people: np.ndarray, customer: np.ndarray, area: np.ndarray, days: np.ndarray
) -> np.ndarray:
    """Those with no known home get the area of the merchant that they visit on most days."""
    useful = (area >= 0) & (people["area"] < 0)[customer]
    favourite = np.full(len(people), -1)
    np.maximum.at(favourite, customer[useful], days[useful].astype(np.int64) << 32 | area[useful])
    people = people.copy()
    people["area"][favourite >= 0] = favourite[favourite >= 0] & 0xFFFFFFFF
    return people
