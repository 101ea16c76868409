"""Frequency and spending tiers (Torrens and Tabakovic, section 3.2).

Kernels here take `pairs`: a row for each customer and category, with its purchases and spend.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.core.blocks import Blocks
from spendgraph.ingest.sources import TIERS
from spendgraph.kernels.tiers import tier_floors

_MEASURES = ("frequency", "spending")


def floors_by_category(blocks: Blocks, categories: int, *, logarithms: bool) -> np.ndarray:
    """Categories x measures x 2: where the medium and the high tier start, by 3-means."""
    floors = np.full((categories, len(_MEASURES), 2), np.inf)
    by_category = blocks.only("pairs").regroup(_by_category)
    for found in by_category.collect(partial(_cluster, logarithms)):
        for category, own in found.items():
            floors[category] = own
    return floors


def segments(floors: np.ndarray, pairs: pa.Table) -> pa.Table:
    """The pairs that have a purchase, with their frequency and spending tiers."""
    buyers = _buyers(pairs)
    own = floors[buyers["category_code"].to_numpy()]
    for n, (name, values) in enumerate(_measures(buyers).items()):
        tier = (values[:, None] >= own[:, n]).sum(axis=1)
        buyers = buyers.append_column(name, pa.array(TIERS).take(tier))
    return buyers.drop_columns(["category_code", "likelihood"])


def _buyers(pairs: pa.Table) -> pa.Table:
    return pairs.filter(pc.field("purchases") > 0)


def _measures(buyers: pa.Table) -> dict[str, np.ndarray]:
    purchases = buyers["purchases"].to_numpy().astype(float)
    return {"frequency": purchases, "spending": (buyers["spend"].to_numpy() / purchases).round(6)}


def _by_category(pairs: pa.Table) -> Iterator[tuple[pa.Table, np.ndarray]]:
    buyers = _buyers(pairs.select(["category_code", "purchases", "spend"]))
    category = buyers["category_code"].to_numpy()
    yield pa.table({"category": category, **_measures(buyers)}), category


def _cluster(logarithms: bool, rows: pa.Table) -> dict[int, list[tuple[float, float]]]:
    return {
        category: [tier_floors(buyers[name], logarithms=logarithms) for name in _MEASURES]
        for category, buyers in rows.to_pandas().groupby("category")
    }
