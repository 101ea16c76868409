"""Co-customer graphs for the merchant benchmarks, built without Spark."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from spendgraph.simulate.bank import SIZES, write_bank


def co_customer_graph(rows: pd.DataFrame, min_purchases: int) -> tuple[csr_array, pd.DataFrame]:
    """Shared-customer counts, and each vertex's merchant_id, revenue and customers."""
    purchases = rows[rows["amount"] > 0].dropna(subset=["customer_id", "merchant_id"])
    by_merchant = purchases.groupby("merchant_id")["customer_id"]
    merchants = by_merchant.agg(purchases="size", customers="nunique")
    merchants["revenue"] = rows.groupby("merchant_id")["amount"].sum()
    merchants = merchants[(merchants["purchases"] >= min_purchases) & (merchants["revenue"] > 0)]

    vertex = merchants.index.get_indexer(purchases["merchant_id"]).astype(np.int32)
    customer = pd.factorize(purchases["customer_id"])[0].astype(np.int32)
    eligible = vertex >= 0
    visits = csr_array((np.ones(eligible.sum(), np.int32), (customer[eligible], vertex[eligible])))
    visits.data[:] = 1
    visits = visits[np.diff(visits.indptr) <= 500]
    weights = csr_array(visits.T @ visits)
    weights.setdiag(0)
    weights.eliminate_zeros()
    weights.sort_indices()
    return weights, merchants.reset_index()


def simulated_graph(size: str = "paper") -> csr_array:
    """Six months of a simulated bank, at merchants with 60 purchases or more."""
    with tempfile.TemporaryDirectory() as folder:
        write_bank(Path(folder), replace(SIZES[size], months=6))
        rows = pd.read_parquet(
            Path(folder, "landing", "transactions"),
            columns=["customer_id", "merchant_id", "amount"],
            dtype_backend="pyarrow",
        )
    return co_customer_graph(rows.astype({"amount": "float64[pyarrow]"}), min_purchases=60)[0]


def toronto_graph(path: Path) -> tuple[csr_array, pd.DataFrame]:
    """The six months to 2019-06-30, at merchants with 12 purchases or more."""
    names = {"cost_centre": "customer_id", "merchant": "merchant_id"}
    rows = pd.read_parquet(path).rename(columns=names)
    in_period = pd.to_datetime(rows["transaction_date"]).between("2019-01-01", "2019-06-30")
    return co_customer_graph(rows[in_period], min_purchases=12)
