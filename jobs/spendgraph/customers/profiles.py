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
from spendgraph.core.cadence import DAY
from spendgraph.core.frames import local_frame, to_pandas, together, total
from spendgraph.core.models import Served, names_of
from spendgraph.customers.catalogue import catalogue
from spendgraph.customers.consent import allowed_outlets, consents
from spendgraph.customers.model import DEMOGRAPHICS, LikelihoodModel
from spendgraph.customers.packed import by_customer
from spendgraph.customers.segments import with_tiers
from spendgraph.kernels import habits
from spendgraph.kernels.drift import Reference
from spendgraph.kernels.groups import median_by
from spendgraph.merchants.trade import located
from spendgraph.settings import MarketingSettings

log = logging.getLogger(__name__)

_TALLIES = "seller long, count long, rows long, first date, last date"
_ROWS = (
    "customer_id string, category string, likelihood double, purchases long, spend double,"
    " median_amount double, shopping_latitude double, shopping_longitude double,"
    " home_latitude double, home_longitude double,"
    " tally array<long>"
)


def profiles(
    purchases: DataFrame,
    packed: DataFrame,
    sellers: DataFrame,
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
    spark, model = purchases.sparkSession, served.model if served else LikelihoodModel()
    traits = ("customer_id", "marketing_consent", "latitude", "longitude")
    people = located(customers, postal_codes).select(
        *traits, *(DEMOGRAPHICS if model.levels else ())
    )
    blocks, sellers = by_customer(purchases, packed, sellers, people=people)

    counted = blocks.cache().map(partial(_tallies, as_of, marketing), _TALLIES).groupBy("seller")
    sums = (F.sum(name).alias(name) for name in ("count", "rows"))
    tallies = counted.agg(*sums, F.min("first").alias("first"), F.max("last").alias("last"))
    tallies = tallies.join(sellers, "seller").localCheckpoint()
    allowed, outlets = allowed_outlets(tallies, merchants, identities, marketing)
    shops, outlet_of = together(
        lambda: catalogue(allowed, outlets, postal_codes, identities),
        lambda: to_pandas(allowed.where("rows > 0").select("seller", "merchant_id")),
    )
    if len(shops) and shops["category"].isna().all():
        log.info("No merchant has a category or an MCC, so there are no segments or likelihoods.")

    profiler = Profiler.of(shops, outlet_of, served, as_of, marketing, open_categories)
    rows = blocks.map(profiler, _ROWS).cache()
    pairs = rows.where(F.col("category").isNotNull())
    names = names_of(served) | {"model_as_of": served and served.as_of}
    return (
        pairs.withColumns({name: F.lit(value) for name, value in names.items()}),
        with_tiers(pairs.where(F.col("purchases") > 0), logarithms=tier_scale == "log"),
        rows.where(F.col("category").isNull() & F.col("tally").isNull()),
        local_frame(spark, shops, tables.MERCHANT_CATALOGUE.ddl(shops.columns)),
        served.drift(total(rows, "tally")) if served and served.reference else pd.DataFrame(),
    )


def days_ago(as_of: date) -> Column:
    return F.datediff(F.lit(as_of), "date").cast("smallint").alias("days_ago")


def _last_year(
    rows: pa.Table, people: pa.Table, as_of: date, marketing: MarketingSettings
) -> pa.Table:
    """With the id coded as `customer`, and whether each row is a consenting customer's `sale`."""
    rows = rows.filter(pc.field("date") > as_of - habits.HISTORY_DAYS * DAY).combine_chunks()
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
    """For a block of customers, this gives a row each, their categories' rows, and a tally."""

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
        shops: pd.DataFrame,
        outlet_of: pd.DataFrame,
        served: Served[LikelihoodModel] | None,
        as_of: date,
        marketing: MarketingSettings,
        open_categories: int,
    ) -> Profiler:
        category, names = pd.factorize(shops["category"], sort=True)
        trade = shops.groupby("category")["purchases"].sum().to_numpy()
        first = shops["first_purchase"].min()
        shop = pd.Index(shops["merchant_id"]).get_indexer(outlet_of["merchant_id"])
        return cls(
            served.model if served else LikelihoodModel(),
            served.reference if served else None,
            as_of,
            marketing,
            list(names),
            habits.commonest(trade, open_categories) & (trade > 0),
            1 if pd.isna(first) else (as_of - first.date()).days + 1,
            pa.array(outlet_of["seller"], pa.int64()),
            category[shop],
            shops[["latitude", "longitude"]].to_numpy(float)[shop],
        )

    def __call__(self, rows: pa.Table, people: pa.Table) -> Iterator[pa.Table]:
        rows = _last_year(rows, people, self.as_of, self.marketing)
        rows = rows.append_column("at", pc.index_in(rows["seller"], self.sellers))
        sales = rows.filter(pc.field("sale") & pc.field("at").is_valid())
        coded = sales["customer"].combine_chunks()
        ids, customer, seller = coded.dictionary, coded.indices.to_numpy(), sales["at"].to_numpy()
        yield self._whereabouts(ids, customer, seller, people)

        columns = (
            customer,
            self.category_of_seller[seller],
            (np.datetime64(self.as_of) - sales["date"].to_numpy()).astype(np.int16),
            np.rint(sales["thousandths"].to_numpy() / 1000 * 100).astype(np.int64),
        )
        history = habits.Purchases(*(column[columns[1] >= 0] for column in columns))
        popularity = np.array([self.model.popularity.get(name, 0) for name in self.categories])
        found = habits.habits(history, popularity, self.is_open, self.observed_days)
        traits = pd.DataFrame()
        if self.model.levels:
            traits = people.to_pandas().set_index("customer_id").reindex(ids.to_pylist())
        features = self.model.features(found, traits)
        likelihood = self.model.predict(features)
        if self.reference:
            yield pa.table(
                {"tally": [self.reference.tally(features | {"score": likelihood}).ravel()]}
            )
        row, pairs = found.row_of_purchase, len(found.customer)
        yield pa.table(
            {
                "customer_id": ids.take(found.customer),
                "category": pa.array(self.categories, pa.string()).take(found.category),
                "likelihood": likelihood,
                "purchases": np.bincount(row, minlength=pairs),
                "spend": np.bincount(row, history.cents, pairs) / 100,
                "median_amount": median_by(row, history.cents, pairs) / 100,
            }
        )

    def _whereabouts(
        self, ids: pa.Array, customer: np.ndarray, seller: np.ndarray, people: pa.Table
    ) -> pa.Table:
        """Of everyone who has a sale or consents: their home, and the middle of their shopping.

        The median resists a holiday abroad, where the mean would land in the sea.
        """
        placed = ~np.isnan(self.place_of_seller).any(axis=1)[seller]
        columns = {"customer_id": ids}
        for axis, name in enumerate(("shopping_latitude", "shopping_longitude")):
            steps = np.rint((self.place_of_seller[seller[placed], axis] + 180) * 1e8).astype(
                np.int64
            )
            columns[name] = pa.array(
                median_by(customer[placed], steps, len(ids)) / 1e8 - 180, from_pandas=True
            )
        shoppers = pa.table(columns).filter(np.bincount(customer, minlength=len(ids)) > 0)
        homes = people.filter(consents(people["customer_id"], people, self.marketing))
        homes = homes.select(["customer_id", "latitude", "longitude"])
        homes = homes.rename_columns(["customer_id", "home_latitude", "home_longitude"])
        return shoppers.join(homes, "customer_id", join_type="full outer", use_threads=False)
