"""The paper's merchant and customer feature sets: a merchant's surroundings and its clientele."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.spatial import KDTree
from scipy.special import entr

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.frames import to_pandas
from spendgraph.kernels.geo import EARTH_RADIUS_KM, unit_vectors
from spendgraph.merchants.visits import customer_hash, distinct_visits

_SHOPS_AT_ONCE = 5_000  # in a city, each may have thousands of places near it
_LEVELS = ("age", "income")
_TRAITS = ("gender", "job_type", "education", "marital_status", "home_district", "work_district")


def surroundings(merchants: DataFrame, places: DataFrame, radius_km: float) -> DataFrame:
    """The number and category entropy of the places near each vertex `id` whose point is known."""
    sights = to_pandas(places.select("latitude", "longitude", "category"))
    points = unit_vectors(sights["latitude"], sights["longitude"])
    kernel = partial(_near, points, pd.factorize(sights["category"])[0], radius_km)
    located = merchants.select("id", "latitude", "longitude").dropna().where(F.lit(len(sights) > 0))
    return located.repartition("id").mapInArrow(
        kernel, "id int, places double, place_diversity double"
    )


def _near(
    points: np.ndarray, kinds: np.ndarray, radius_km: float, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    sights, chord = KDTree(points), 2 * np.sin(radius_km / EARTH_RADIUS_KM / 2)
    for shops in (part for batch in batches for part in pa.table(batch).to_batches(_SHOPS_AT_ONCE)):
        own = KDTree(unit_vectors(shops["latitude"], shops["longitude"]))
        near = own.sparse_distance_matrix(sights, chord, output_type="ndarray")
        mix = _mix(near["i"], kinds[near["j"]], len(shops))
        measures = (mix[name].astype(float) for name in ("total", "entropy"))
        yield pa.record_batch([shops["id"], *measures], ["id", "places", "place_diversity"])


def people(customers: DataFrame) -> DataFrame:
    return customers.select(customer_hash(), *_LEVELS, *_TRAITS)


def clienteles(blocks: Blocks) -> DataFrame:
    """tables.CUSTOMER_FEATURES for each vertex `id`, from blocks of sales and people."""
    columns = tables.MERCHANT_FEATURES.ddl(tables.CUSTOMER_FEATURES)
    return blocks.regroup(_clients).map(_describe, f"id int, {columns}")


def _clients(sales: pa.Table, people: pa.Table) -> Iterator[tuple[pa.Table, np.ndarray]]:
    customers, customer, merchant = distinct_visits(sales)
    person = pc.index_in(customers, people["customer"]).fill_null(-1).to_numpy()[customer]
    person, merchant = person[person >= 0], merchant[person >= 0]
    yield people.drop_columns("customer").take(person).append_column("id", [merchant]), merchant


def _describe(rows: pa.Table) -> Iterator[pa.Table]:
    clients = rows.to_pandas(strings_to_categorical=True)
    found = clients.groupby("id")[list(_LEVELS)].agg(["mean", "median"]).round(6)
    found.columns = found.columns.map("_".join)
    shop = np.searchsorted(found.index, clients["id"])
    for trait in _TRAITS:
        mix = _mix(shop, clients[trait].cat.codes.to_numpy(), len(found))
        known = mix["kinds"] > 0
        found[f"{trait}_entropy"] = np.where(known, mix["entropy"], np.nan)
        found[f"{trait}s"] = np.where(known, mix["kinds"], np.nan)
    yield pa.Table.from_pandas(found.reset_index())


def _mix(owner: np.ndarray, kind: np.ndarray, owners: int) -> dict[str, np.ndarray]:
    """For each owner, its things of a known kind: how many, of how many kinds, the entropy."""
    keys = owner.astype(np.int64) << 32 | kind
    keys, counts = np.unique(keys[kind >= 0], return_counts=True)
    owner = keys >> 32
    total = np.bincount(owner, counts, owners)
    entropy = np.bincount(owner, entr(counts / total[owner]), owners).round(12)
    return {"total": total, "kinds": np.bincount(owner, minlength=owners), "entropy": entropy}
