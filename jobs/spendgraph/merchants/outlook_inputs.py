"""What the outlook's forest sees of each outlet, and the labelled examples that it learns from."""

import logging
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.examples import Examples
from spendgraph.merchants.activity import KEY, PERIOD_MONTHS
from spendgraph.merchants.peer_features import PEER_FEATURES, peer_features
from spendgraph.settings import PerformanceSettings

log = logging.getLogger(__name__)

FEATURE_SETS = {
    "merchant": ["mcc", *tables.SETTING_FEATURES],
    "revenue": list(tables.REVENUE_FEATURES),
    "customer": list(tables.CUSTOMER_FEATURES),
    "network": list(tables.NETWORK_FEATURES),
    "movement": list(tables.MOVEMENT_FEATURES),
}
UNKNOWN = -1e9  # below every real value, so that a tree can split it off
_COMMON_MCCS = 12
_UNKNOWN_NUMBERS = {n: UNKNOWN for names in FEATURE_SETS.values() for n in names if n != "mcc"}


def labelled_snapshots(features: DataFrame, labels: DataFrame) -> DataFrame:
    """Each snapshot's features, with the label that became known 6 months on, if it has."""
    snapshot = F.last_day(F.add_months("as_of", -PERIOD_MONTHS)).alias("as_of")
    return features.join(labels.select(snapshot, "merchant_id", "label"), KEY, how="left")


def in_order(snapshots: pa.Table) -> pd.DataFrame:
    """One row for each date and outlet, in that order."""
    rows = snapshots.to_pandas().astype({"revenue": float})
    return rows.drop_duplicates(KEY).sort_values(KEY, ignore_index=True)


def examples(features: DataFrame, labels: DataFrame) -> Examples:
    """The labelled snapshots, with their peer features.

    An outlet's snapshots go to the block of each group of peers that it has been in. A block thus
    has whole groups, with their pasts.
    """
    groups = features.select("merchant_id", F.col("peers").alias("group")).distinct()
    snapshots = labelled_snapshots(features, labels).join(groups, "merchant_id", how="inner")

    def compared(snapshots: pa.Table) -> pd.DataFrame:
        rows = in_order(snapshots)
        rows = rows.join(peer_features(rows))
        rows["example"] = rows["as_of"].map(str) + " " + rows["merchant_id"]
        return rows[rows["peers"].isin(snapshots["group"].unique().to_pylist())]

    indexed = [*KEY, "label", "category", "mcc", "degree"]
    return Examples.of(Blocks.by("group", snapshots=snapshots), compared, indexed)


def available_sets(filled: Collection[str], wanted: Collection[str]) -> dict[str, list[str]]:
    """The wanted feature sets, less the columns that no source has filled."""
    sets = {
        name: [column for column in columns if column in filled]
        for name, columns in FEATURE_SETS.items()
        if name in wanted
    }
    if len(filled) and (absent := [name for name, columns in sets.items() if not columns]):
        log.info("The %s features are left out: their source is absent.", " and ".join(absent))
    return {name: columns for name, columns in sets.items() if columns}


def feature_names(found: Examples, settings: PerformanceSettings) -> list[str]:
    names = [c for own in available_sets(found.columns, settings.features).values() for c in own]
    if "mcc" in names:
        names.remove("mcc")
        common = found.index["mcc"].value_counts().sort_index().nlargest(_COMMON_MCCS).index
        names += [f"mcc_{code}" for code in common]
    if "movement" in settings.features:
        names += [name for name in PEER_FEATURES if name in found.columns]
    if "node2vec" in settings.features:
        names += [f"node2vec_{n}" for n in range(settings.node2vec.dimensions)]
    return names


def feature_matrix(rows: pd.DataFrame, names: list[str], vectors: np.ndarray) -> pd.DataFrame:
    """The named features, from snapshots with their peer features, and their node2vec vectors."""
    # Early snapshots lack a past that today's have, so what is unknown counts as no movement.
    own = rows.fillna(dict.fromkeys(FEATURE_SETS["movement"], 0)).fillna(_UNKNOWN_NUMBERS)
    codes = {name: rows["mcc"] == name[4:] for name in names if name.startswith("mcc_")}
    parts = [own, pd.DataFrame(codes), pd.DataFrame(vectors).add_prefix("node2vec_")]
    return pd.concat(parts, axis="columns").reindex(columns=names).fillna(0).astype(np.float32)
