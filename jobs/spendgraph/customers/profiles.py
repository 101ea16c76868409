"""Tonight's picture of each customer: segments, purchase likelihood and whereabouts."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.customers.catalogue import catalogue
from spendgraph.customers.consent import consenting, marketable_outlets
from spendgraph.customers.model import DEMOGRAPHICS, LikelihoodModel
from spendgraph.customers.segments import with_tiers
from spendgraph.frames import Blocks, cents, local_frame, total
from spendgraph.kernels import habits
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.groups import median_by
from spendgraph.merchants.trade import located
from spendgraph.models import Served, names_of
from spendgraph.settings import MarketingSettings

log = logging.getLogger(__name__)

_ROWS = (
    "customer_id string, category string, likelihood double, purchases long, spend double,"
    " median_amount double, shopping_latitude double, shopping_longitude double,"
    " tally array<long>"
)


def profiles(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    postal_codes: DataFrame,
    served: Served[LikelihoodModel] | None,
    *,
    as_of: date,
    marketing: MarketingSettings,
    open_categories: int,
    tier_scale: str,
) -> tuple[DataFrame, DataFrame, DataFrame, DataFrame, pd.DataFrame]:
    """purchase_likelihood, customer_segments, customer_profiles, merchant_catalogue and drift."""
    spark = purchases.sparkSession
    sales, outlets = marketable_outlets(purchases, customers, merchants, identities, marketing)
    shops = catalogue(sales, outlets, postal_codes, identities)
    model = served.model if served else LikelihoodModel()
    if len(shops) and shops["category"].isna().all():
        log.info("No merchant has a category or an MCC, so there are no segments or likelihoods.")

    numbers = local_frame(spark, shops.assign(shop=shops.index), "merchant_id string, shop int")
    numbered = sales.join(F.broadcast(numbers), "merchant_id", how="inner")
    frames = {"sales": numbered.select("customer_id", "shop", days_ago(as_of), cents())}
    if model.levels:
        frames["people"] = customers.select("customer_id", *DEMOGRAPHICS)
    profiler = Profiler.of(
        shops, model, served.reference if served else None, as_of, open_categories
    )
    rows = Blocks.by("customer_id", **frames).map(profiler, _ROWS).cache()

    pairs = rows.where(F.col("category").isNotNull())
    homes = located(consenting(customers, customers, marketing), postal_codes).select(
        "customer_id",
        F.col("latitude").alias("home_latitude"),
        F.col("longitude").alias("home_longitude"),
    )
    people = rows.where(F.col("category").isNull() & F.col("tally").isNull())
    names = names_of(served) | {"model_as_of": served and served.as_of}
    return (
        pairs.withColumns({name: F.lit(value) for name, value in names.items()}),
        with_tiers(pairs.where(F.col("purchases") > 0), logarithms=tier_scale == "log"),
        people.join(homes, "customer_id", how="full").cache(),
        local_frame(spark, shops, tables.MERCHANT_CATALOGUE.ddl(shops.columns)),
        served.drift(total(rows, "tally")) if served and served.reference else pd.DataFrame(),
    )


def days_ago(as_of: date) -> Column:
    return F.datediff(F.lit(as_of), "date").cast("smallint").alias("days_ago")


@dataclass(frozen=True)
class Profiler:
    """For a block of customers, this gives a row each, their categories' rows, and a tally."""

    model: LikelihoodModel
    reference: Reference | None
    categories: list[str]
    is_open: np.ndarray
    observed_days: int
    category_of_shop: np.ndarray
    place_of_shop: np.ndarray

    @classmethod
    def of(
        cls,
        shops: pd.DataFrame,
        model: LikelihoodModel,
        reference: Reference | None,
        as_of: date,
        open_categories: int,
    ) -> Profiler:
        category, names = pd.factorize(shops["category"], sort=True)
        trade = shops.groupby("category")["purchases"].sum().to_numpy()
        first = shops["first_purchase"].min()
        return cls(
            model,
            reference,
            list(names),
            habits.commonest(trade, open_categories) & (trade > 0),
            1 if pd.isna(first) else (as_of - first.date()).days + 1,
            category,
            shops[["latitude", "longitude"]].to_numpy(float),
        )

    def __call__(self, sales: pa.Table, people: pa.Table | None = None) -> Iterator[pa.Table]:
        coded = sales["customer_id"].combine_chunks().dictionary_encode()
        ids, customer, shop = coded.dictionary, coded.indices.to_numpy(), sales["shop"].to_numpy()
        yield self._whereabouts(ids, customer, shop)

        columns = (
            customer,
            self.category_of_shop[shop],
            *(sales[c].to_numpy() for c in ("days_ago", "cents")),
        )
        history = habits.Purchases(*(column[columns[1] >= 0] for column in columns))
        popularity = np.array([self.model.popularity.get(name, 0) for name in self.categories])
        found = habits.habits(history, popularity, self.is_open, self.observed_days)
        traits = pd.DataFrame()
        if people is not None:
            traits = people.to_pandas().set_index("customer_id").reindex(ids.to_pylist())
        features = self.model.features(found, traits)
        likelihood = self.model.predict(features)
        if self.reference:
            yield pa.table(
                {"tally": [self.reference.tally(features | {"score": likelihood}).ravel()]}
            )
        row, rows = found.row_of_purchase, len(found.customer)
        yield pa.table(
            {
                "customer_id": ids.take(found.customer),
                "category": pa.array(self.categories, pa.string()).take(found.category),
                "likelihood": likelihood,
                "purchases": np.bincount(row, minlength=rows),
                "spend": np.bincount(row, history.cents, rows) / 100,
                "median_amount": median_by(row, history.cents, rows) / 100,
            }
        )

    def _whereabouts(self, ids: pa.Array, customer: np.ndarray, shop: np.ndarray) -> pa.Table:
        """The median resists a holiday abroad, where the mean would land in the sea."""
        placed = ~np.isnan(self.place_of_shop).any(axis=1)[shop]
        columns = {"customer_id": ids}
        for axis, name in enumerate(("shopping_latitude", "shopping_longitude")):
            steps = np.rint((self.place_of_shop[shop[placed], axis] + 180) * 1e8).astype(np.int64)
            columns[name] = pa.array(
                median_by(customer[placed], steps, len(ids)) / 1e8 - 180, from_pandas=True
            )
        return pa.table(columns)
