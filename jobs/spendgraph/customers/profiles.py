"""Tonight's picture of each customer: segments, purchase likelihood and whereabouts."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import PARCELS, parcels
from spendgraph.core.models import Served, names_of
from spendgraph.customers.catalogue import catalogue
from spendgraph.customers.consent import allowed_outlets, consents
from spendgraph.customers.model import DEMOGRAPHICS, LikelihoodModel
from spendgraph.customers.packed import Year, cents_of, within_the_year
from spendgraph.customers.segments import floors_by_category, segments
from spendgraph.kernels import rfm
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.groups import median_by
from spendgraph.merchants.trade import located
from spendgraph.settings import MarketingSettings

log = logging.getLogger(__name__)

_TALLIES = "seller long, count long, rows long, first date, last date"
_LIKELIHOODS = ["customer_id", "category", "likelihood"]


def profiles(
    year: Year,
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
) -> tuple[DataFrame, DataFrame, DataFrame, DataFrame, DataFrame, pd.DataFrame]:
    """Likelihoods, segments and profiles; the same three packed; the catalogue; and drift."""
    traits = ["customer_id", "marketing_consent", "latitude", "longitude"]
    traits += DEMOGRAPHICS if served and served.model.levels else ()
    blocks, sellers = year.by_customer(people=located(customers, postal_codes).select(traits))

    counted = blocks.cache().map(partial(_tallies, as_of, marketing), _TALLIES).groupBy("seller")
    sums = (F.sum(name).alias(name) for name in ("count", "rows"))
    tallies = counted.agg(*sums, F.min("first").alias("first"), F.max("last").alias("last"))
    tallies = tallies.join(sellers, "seller", how="inner").withColumn("typed", F.col("merchant_id"))
    shops = catalogue(
        *allowed_outlets(tallies.checkpoint(), merchants, identities, marketing),
        postal_codes,
        identities,
        F.array_sort(F.collect_set("typed")).alias("merchant_ids"),
        F.collect_list("seller").alias("sellers"),
    ).checkpoint()

    profiler = Profiler.of(shops, served, as_of, marketing, open_categories)
    scored = blocks.transform(profiler, with_buckets=True).cache()
    floors = floors_by_category(scored, len(profiler.categories), logarithms=tier_scale == "log")
    pairs = scored.only("pairs")
    names = names_of(served) | {"model_as_of": served and served.as_of}
    likelihoods = pairs.frame("pairs", tables.PURCHASE_LIKELIHOOD.ddl(_LIKELIHOODS))
    packed = scored.only("profiles", "pairs").map(partial(_packed, floors), PARCELS)
    return (
        likelihoods.withColumns({name: F.lit(value) for name, value in names.items()}),
        pairs.map(lambda pairs: [segments(floors, pairs)], tables.CUSTOMER_SEGMENTS.ddl()),
        scored.frame("profiles", tables.CUSTOMER_PROFILES.ddl()),
        packed.withColumn("buckets", F.lit(blocks.buckets)),
        shops,
        served.drift(scored.total("tally")) if served and served.reference else pd.DataFrame(),
    )


def _packed(floors: np.ndarray, profiles: pa.Table, pairs: pa.Table) -> Iterator[pa.Table]:
    yield parcels("profiles", profiles, compression="zstd")
    yield parcels("segments", segments(floors, pairs), compression="zstd")
    yield parcels("likelihoods", pairs.select([*_LIKELIHOODS, "bucket"]), compression="zstd")


def days_ago(as_of: date) -> Column:
    return F.datediff(F.lit(as_of), "date").cast("smallint").alias("days_ago")


def _last_year(
    rows: pa.Table, people: pa.Table, as_of: date, marketing: MarketingSettings
) -> pa.Table:
    """With the id coded as `customer`, and whether each row is a consenting customer's `sale`."""
    rows = within_the_year(rows, as_of)
    coded = rows["customer_id"].combine_chunks().dictionary_encode()
    agrees = consents(coded.dictionary, people, marketing)[coded.indices.to_numpy()]
    is_sale = agrees & (rows["thousandths"].to_numpy() > 0)
    return (
        rows.drop_columns("customer_id")
        .append_column("customer", coded)
        .append_column("sale", [is_sale])
    )


def _tallies(
    as_of: date, marketing: MarketingSettings, rows: pa.Table, people: pa.Table
) -> Iterator[pa.Table]:
    """For each seller: the `count` of all its rows, and the number and the span of its sales."""
    rows = _last_year(rows, people, as_of, marketing)
    days = pa.table({"seller": rows["seller"], "day": pc.if_else(rows["sale"], rows["date"], None)})
    figures = [([], "count_all"), ("day", "count"), ("day", "min"), ("day", "max")]
    found = days.group_by("seller", use_threads=False).aggregate(figures)
    yield found.rename_columns(
        {"count_all": "count", "day_count": "rows", "day_min": "first", "day_max": "last"}
    )


@dataclass(frozen=True)
class Profiler:
    """For a block of customers: their `profiles`, `pairs` with categories, and drift's `tally`."""

    model: LikelihoodModel
    reference: Reference | None
    as_of: date
    marketing: MarketingSettings
    categories: list[str]
    is_open: np.ndarray
    observed_days: int
    sellers: pa.Array
    """Those that marketing may see. The next two are in their order."""
    category_of_seller: np.ndarray
    place_of_seller: np.ndarray

    @classmethod
    def of(
        cls,
        catalogue: DataFrame,
        served: Served[LikelihoodModel] | None,
        as_of: date,
        marketing: MarketingSettings,
        open_categories: int,
    ) -> Profiler:
        """The driver holds each outlet's category and place, as numbers."""
        facts = ("category", "latitude", "longitude", "purchases", "first_purchase")
        outlets = catalogue.select(*facts, "sellers").toArrow().combine_chunks()
        shops = outlets.select(facts).to_pandas(date_as_object=False)
        category, names = pd.factorize(shops["category"], sort=True)
        if len(shops) and names.empty:
            log.info(
                "No merchant has a category or an MCC, so there are no segments or likelihoods."
            )
        trade = shops.groupby("category")["purchases"].sum().to_numpy()
        first = shops["first_purchase"].min()
        shop = pc.list_parent_indices(outlets["sellers"]).to_numpy()
        return cls(
            served.model if served else LikelihoodModel(),
            served.reference if served else None,
            as_of,
            marketing,
            list(names),
            rfm.commonest(trade, open_categories) & (trade > 0),
            1 if pd.isna(first) else (as_of - first.date()).days + 1,
            pc.list_flatten(outlets["sellers"]).combine_chunks(),
            category[shop],
            shops[["latitude", "longitude"]].to_numpy(float)[shop],
        )

    def __call__(self, rows: pa.Table, people: pa.Table) -> dict[str, pa.Table]:
        rows = _last_year(rows, people, self.as_of, self.marketing)
        rows = rows.append_column("at", pc.index_in(rows["seller"], self.sellers))
        sales = rows.filter(pc.field("sale") & pc.field("at").is_valid())
        coded = sales["customer"].combine_chunks()
        ids, customer, seller = coded.dictionary, coded.indices.to_numpy(), sales["at"].to_numpy()
        bucket = np.zeros(len(ids), np.int32)
        bucket[customer] = sales["bucket"].to_numpy()
        shoppers = pa.table({"customer_id": ids, "bucket": bucket})

        columns = (
            customer,
            self.category_of_seller[seller],
            (np.datetime64(self.as_of) - sales["date"].to_numpy()).astype(np.int16),
            cents_of(sales),
        )
        history = rfm.Purchases(*(column[columns[1] >= 0] for column in columns))
        popularity = np.array([self.model.popularity.get(name, 0) for name in self.categories])
        found = rfm.rfm_features(history, popularity, self.is_open, self.observed_days)
        traits = pd.DataFrame()
        if self.model.levels:
            traits = people.to_pandas().set_index("customer_id").reindex(ids.to_pylist())
        features = self.model.features(found, traits)
        likelihood = self.model.predict(features)
        watched = features | {"score": likelihood}
        tally = self.reference.tally(watched) if self.reference else np.zeros(0)
        row, size = found.row_of_purchase, len(found.customer)
        pairs = {
            "customer_id": ids.take(found.customer),
            "category": pa.array(self.categories, pa.string()).take(found.category),
            "category_code": found.category.astype(np.int32),
            "likelihood": likelihood,
            "purchases": np.bincount(row, minlength=size),
            "spend": np.bincount(row, history.cents, size) / 100,
            "median_amount": median_by(row, history.cents, size) / 100,
            "bucket": bucket[found.customer],
        }
        return {
            "profiles": self._whereabouts(shoppers, customer, seller, people),
            "pairs": pa.table(pairs),
            "tally": pa.table({"count": np.ravel(tally)}),
        }

    def _whereabouts(
        self, shoppers: pa.Table, customer: np.ndarray, seller: np.ndarray, people: pa.Table
    ) -> pa.Table:
        """Of everyone who has a sale or consents: their home, and the middle of their shopping.

        The median resists a holiday abroad, where the mean would land in the sea.
        """
        placed = ~np.isnan(self.place_of_seller).any(axis=1)[seller]
        for axis, name in enumerate(("shopping_latitude", "shopping_longitude")):
            steps = np.rint((self.place_of_seller[seller[placed], axis] + 180) * 1e8)
            middle = median_by(customer[placed], steps.astype(np.int64), len(shoppers))
            shoppers = shoppers.append_column(name, pa.array(middle / 1e8 - 180, from_pandas=True))
        shoppers = shoppers.filter(np.bincount(customer, minlength=len(shoppers)) > 0)
        keys = ["customer_id", "bucket"]
        homes = people.filter(consents(people["customer_id"], people, self.marketing))
        homes = homes.select([*keys, "latitude", "longitude"])
        homes = homes.rename_columns([*keys, "home_latitude", "home_longitude"])
        return shoppers.join(homes, keys, join_type="full outer", use_threads=False)
