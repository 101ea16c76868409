"""The paper's merchant and customer feature sets: a merchant's surroundings and its clientele."""

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.sparse import coo_array
from scipy.spatial import KDTree
from scipy.special import entr

from spendgraph.kernels.geo import EARTH_RADIUS_KM, unit_vectors
from spendgraph.merchants.network import entropy

_LEVELS = ("age", "income")
_TRAITS = ("gender", "job_type", "education", "marital_status", "home_district", "work_district")


def surroundings(merchants: pd.DataFrame, places: pd.DataFrame, radius_km: float) -> pd.DataFrame:
    """The number and category entropy of the places near each merchant; NaN where unknown."""
    found = pd.DataFrame(np.nan, merchants.index, ["places", "place_diversity"])
    located = merchants.dropna(subset=["latitude", "longitude"])
    if len(located) and len(places):
        shops, sights = (
            KDTree(unit_vectors(p["latitude"], p["longitude"])) for p in (located, places)
        )
        chord = 2 * np.sin(radius_km / EARTH_RADIUS_KM / 2)
        near = shops.sparse_distance_matrix(sights, chord, output_type="ndarray")
        kind, kinds = pd.factorize(places["category"], sort=True)
        shape = len(located), len(kinds)
        counts = coo_array((np.ones(len(near)), (near["i"], kind[near["j"]])), shape).tocsr()
        total = counts.sum(axis=1)
        counts.data = entr(counts.data / np.repeat(total, np.diff(counts.indptr)))
        found.loc[located.index] = np.column_stack([total, counts.sum(axis=1)])
    return found


def clienteles(baskets: DataFrame, customers: DataFrame) -> DataFrame:
    """tables.CUSTOMER_FEATURES, from one row for each vertex `id` and customer_id."""
    people = (
        baskets.select("id", "customer_id")
        .join(customers.select("customer_id", *_LEVELS, *_TRAITS), "customer_id", how="inner")
        .drop("customer_id")
    )
    levels = people.groupBy("id").agg(
        *(F.round(F.mean(level), 6).alias(f"{level}_mean") for level in _LEVELS),
        *(F.median(level).alias(f"{level}_median") for level in _LEVELS),
    )
    tallies = (
        people.unpivot("id", list(_TRAITS), "trait", "value")
        .where(F.col("value").isNotNull())
        .groupBy("id", "trait", "value")
        .count()
    )

    def of(trait: str) -> F.Column:
        return F.when(F.col("trait") == trait, F.col("count"))

    mixes = tallies.groupBy("id").agg(
        *(entropy(of(trait)).alias(f"{trait}_entropy") for trait in _TRAITS),
        *(
            F.nullifzero(F.count(of(f"{at}_district"))).alias(f"{at}_districts")
            for at in ("home", "work")
        ),
    )
    return levels.join(mixes, "id", how="left")
