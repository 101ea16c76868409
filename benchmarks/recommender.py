"""NDCG@10 of the served recommender against implicit's ALS and NeuMF, on two public time splits.

    python -m benchmarks.recommender          accuracy; needs `implicit` and the `neural` extra
    python -m benchmarks.recommender BANK     CPU time and memory on a simulated bank's folder

Every rival's settings are chosen on the three months before the cut. The served model gets its
defaults, but may recommend any merchant of the year, as the rivals may.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from benchmarks.accuracy import project, read, run
from spendgraph.recommend.history import PurchaseHistory
from spendgraph.recommend.neural import Sample, Trainer
from spendgraph.recommend.selection import choose, training_history
from spendgraph.recommend.settings import RecommendSettings
from spendgraph.recommend.split import TimeSplit
from spendgraph.studies.recommend.evaluation import rank_by_factors

SETTINGS = RecommendSettings(trading_days=365)
YEAR = pd.Timedelta(days=365)
# The cut for tuning, the last day of training, and the last day of the test.
SPLITS = {
    "foursquare": ("2012-07-31", "2012-10-31", "2013-02-28"),
    "toronto": ("2019-03-31", "2019-06-30", "2019-09-30"),
}
MERCHANT_COLUMNS = ["merchant_id", "category", "district", "latitude", "longitude", "online"]
CUSTOMER_COLUMNS = ["customer_id", "gender", "age", "home_district", "latitude", "longitude"]
SEEDS = range(3)


@dataclass
class Data:
    purchases: pd.DataFrame
    merchants: pd.DataFrame
    customers: pd.DataFrame

    def between(self, cut: str, end: str) -> tuple[pd.DataFrame, ...]:
        """The three frames, with purchases from a year before the cut up to end."""
        dates = self.purchases["date"]
        inside = (dates > pd.Timestamp(cut) - YEAR) & (dates <= end)
        return self.purchases[inside], self.merchants, self.customers

    def history(self, cut: str, end: str) -> PurchaseHistory:
        return training_history(*self.between(cut, end), pd.Timestamp(end).date())

    def split(self, cut: str, end: str) -> TimeSplit:
        days = (pd.Timestamp(end) - pd.Timestamp(cut)).days
        return TimeSplit.of(self.history(cut, end), days, 365, len(self.customers), seed=0)


def public(name: str, brands: bool = False) -> Data:
    folder = Path(os.environ["SPENDGRAPH_TEST_DATA"]) / name
    rows = pd.read_parquet(folder / "transactions.parquet").query("amount > 0")
    if name == "toronto":
        names = {"cost_centre": "customer_id", "merchant": "merchant_id"}
        rows = rows.rename(columns=names | {"transaction_date": "timestamp"})
        rows = by_brand(rows, SPLITS[name][1]) if brands else rows
        merchants = rows.groupby("merchant_id", as_index=False).agg(
            category=("merchant_type", "first")
        )
    else:
        merchants = pd.read_parquet(folder / "merchants.parquet")
    return _data(rows, merchants, rows[["customer_id"]].dropna().drop_duplicates())


def by_brand(rows: pd.DataFrame, cut: str) -> pd.DataFrame:
    """Brands as the product knew them at the cut, with later descriptors placed among them."""
    folder, (*_, end) = project("toronto"), SPLITS["toronto"]
    for night in (cut, end):
        run(folder, "merchant_identities", night)
    later, then = (
        read(folder, "merchant_identities", night).set_index("merchant_id")["brand_id"]
        for night in (end, cut)
    )
    brands = rows["merchant_id"].map(then).fillna(rows["merchant_id"].map(later))
    return rows.assign(merchant_id=brands.fillna(rows["merchant_id"]))


def _data(rows: pd.DataFrame, merchants: pd.DataFrame, customers: pd.DataFrame) -> Data:
    dates = pd.to_datetime(rows["timestamp"]).dt.tz_localize(None).dt.normalize()
    return Data(
        rows[["customer_id", "merchant_id"]].assign(date=dates),
        merchants.reindex(columns=MERCHANT_COLUMNS).assign(last_purchase=pd.NaT),
        customers.reindex(columns=CUSTOMER_COLUMNS),
    )


def ndcg(split: TimeSplit, merchants: np.ndarray) -> float:
    return split.quality(merchants).query("metric == 'ndcg@10' and segment == 'all'").value.item()


def served(data: Data, cut: str, split: TimeSplit, seed: int, model: str = "best") -> float:
    """Through the public interface, which is given nothing after the cut."""
    purchases, merchants, customers = data.between(cut, cut)
    settings = SETTINGS.model_copy(update={"model": model})
    recommender, _ = choose(
        purchases, merchants, customers, pd.Timestamp(cut).date(), settings, seed
    )
    lists = recommender.recommend(purchases, customers)
    lists["code"] = split.earlier.catalogue.ids.get_indexer(lists["merchant_id"])
    ranked = lists.pivot(index="customer_id", columns="rank", values="code")
    return ndcg(split, ranked.loc[split.earlier.customer_ids[split.customers]].to_numpy())


def als(split: TimeSplit, seed: int, counts: str = "raw", **settings: float) -> float:
    from implicit.als import AlternatingLeastSquares

    def factorise(purchases):
        matrix = csr_matrix(purchases, dtype=np.float32)
        matrix.indices, matrix.indptr = matrix.indices.astype("i4"), matrix.indptr.astype("i4")
        if counts == "log":
            matrix.data = 1 + np.log(matrix.data)
        model = AlternatingLeastSquares(**settings, random_state=seed, num_threads=1)
        model.fit(matrix, show_progress=False)
        return model.user_factors, model.item_factors

    return ndcg(split, rank_by_factors(split, factorise))


def neumf(split: TimeSplit, seed: int, **settings: object) -> float:
    """Each customer's own embedding against the whole catalogue, with no retrieval."""
    visits = split.earlier.visits
    active, merchants = np.flatnonzero(visits.merchants_known), np.flatnonzero(split.allowed)
    sample = Sample(visits.where(split.allowed[visits.merchant]).of_customers(active), merchants)
    trainer = Trainer(sample, RecommendSettings(**settings), seed)
    evaluated = np.searchsorted(active, split.customers)
    everything = np.tile(np.arange(len(merchants)), (len(evaluated), 1))
    scores = trainer.neumf().scores(trainer.fields, evaluated, everything)
    scores[sample.visited[evaluated].nonzero()] = -np.inf
    return ndcg(split, merchants[np.argsort(-scores, axis=1)[:, :10]])


def grid(**choices: tuple) -> list[dict]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


RIVALS: dict[str, tuple[Callable[..., float], list[dict]]] = {
    "ALS, library defaults": (als, [{}]),
    "ALS, tuned": (
        als,
        grid(
            counts=("raw", "log"),
            factors=(32, 128),
            regularization=(30, 100, 300),
            alpha=(3, 10, 30, 100),
        ),
    ),
    "NeuMF, tuned": (
        neumf,
        grid(neumf_information=("none", "store"), neumf_factors=(8, 32)),
    ),
}


def accuracy(name: str) -> None:
    data, (tuning_cut, cut, end) = public(name, brands=True), SPLITS[name]
    earlier, split = data.split(tuning_cut, cut), data.split(cut, end)
    ours = [served(data, cut, split, seed) for seed in SEEDS]
    print(f"{name}: NDCG@10 of {len(split.customers):,} customers, mean of {len(SEEDS)} seeds")
    print(f"  {'served':22} {np.mean(ours):.4f}  ({min(ours):.4f} to {max(ours):.4f})")
    print(f"  {'local popularity':22} {served(data, cut, split, 0, 'popularity'):.4f}")
    for rival, (measure, choices) in RIVALS.items():
        best = choices[np.argmax([measure(earlier, 0, **settings) for settings in choices])]
        theirs = np.mean([measure(split, seed, **best) for seed in SEEDS])
        print(f"  {rival:22} {theirs:.4f}  served is {np.mean(ours) / theirs:.2f}x  {best}")


def speed(bank: Path, block_customers: int = 50_000) -> None:
    """Trains, then scores everyone a block at a time, on one core and with no Spark."""
    files = sorted((bank / "landing" / "transactions").glob("*.parquet"))
    ids = ["customer_id", "merchant_id"]
    rows = pd.read_parquet(files, columns=[*ids, "timestamp"], read_dictionary=ids)
    merchants = pd.read_csv(bank / "landing" / "merchants.csv").rename(columns={"mcc": "category"})
    data = _data(rows, merchants, pd.read_csv(bank / "landing" / "customers.csv"))
    as_of = data.purchases["date"].max()
    purchases, merchants, customers = data.between(as_of, as_of)

    started = time.process_time()
    recommender, metrics = choose(
        purchases, merchants, customers, as_of.date(), RecommendSettings(), seed=0
    )
    print(f"chose {recommender.name} in {time.process_time() - started:.1f} CPU s")
    print(metrics.query("segment == 'all'").to_string(index=False))
    seconds = 0.0
    for start in range(0, len(customers), block_customers):
        block = customers[start : start + block_customers]
        own = purchases[purchases["customer_id"].isin(block["customer_id"])]
        started = time.process_time()
        recommender.recommend(own, block)
        seconds += time.process_time() - started
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"scored {len(customers):,} customers in {seconds:.1f} CPU s; peak {peak_gb:.1f} GB")


if __name__ == "__main__":
    for argument in sys.argv[1:] or SPLITS:
        accuracy(argument) if argument in SPLITS else speed(Path(argument))
