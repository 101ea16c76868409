"""Credit accuracy on public data: `python -m benchmarks.credit polish_firms|german`.

Each of ten stratified folds is scored by models that were tuned, chosen and calibrated on the
other nine. `--compare` prints the tables of `evaluate credit` instead.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from spendgraph.credit.ensemble import FuzzyIntegralEnsemble
from spendgraph.credit.scorecard import fit_scorecard
from spendgraph.credit.settings import CreditSettings
from spendgraph.studies.credit.evaluation import compare

SPLITS = 10
# The library's defaults, and a slower, smaller learner. The better mean is the one to match.
LIGHTGBM = {
    "lightgbm": {},
    "lightgbm_slow": {
        "n_estimators": 400,
        "learning_rate": 0.03,
        "num_leaves": 15,
        "colsample_bytree": 0.5,
    },
}


def load(name: str) -> tuple[pd.DataFrame, pd.Series]:
    folder = Path(os.environ["SPENDGRAPH_TEST_DATA"]) / "credit"
    if name == "german":
        loans = pd.read_csv(folder / "german.csv")
        return loans.drop(columns="bad"), loans.bad > 0
    firms = pd.read_parquet(folder / "polish_firms.parquet")
    return firms.drop(columns="bankruptcy"), firms.bankruptcy > 0


def as_decisions(features: pd.DataFrame, defaulted: pd.Series) -> tuple:
    """Neither data set has dates or ids: each row is its own merchant, decided on one day."""
    decided = pd.Series(pd.Timestamp("2020-01-01"), index=features.index)
    return features, defaulted, decided, features.index.to_series(), CreditSettings()


def measure_split(features: pd.DataFrame, defaulted: pd.Series, split: int, seed: int) -> dict:
    folds = StratifiedKFold(SPLITS, shuffle=True, random_state=seed).split(features, defaulted)
    train, test = list(folds)[split]
    known, outcomes, unseen = features.iloc[train], defaulted.iloc[train], features.iloc[test]
    scorecard, _ = fit_scorecard(*as_decisions(known, outcomes), seed)
    ensemble = FuzzyIntegralEnsemble(random_state=seed).fit(known, outcomes)
    scores = {
        "ensemble": ensemble.predict_proba(unseen)[:, 1],
        "served": scorecard.score(unseen).default_probability,
    }
    matrix = pd.get_dummies(features).to_numpy(dtype=np.float64)
    for name, parameters in LIGHTGBM.items():
        rival = LGBMClassifier(**parameters, random_state=seed, n_jobs=1, verbose=-1)
        scores[name] = rival.fit(matrix[train], outcomes).booster_.predict(matrix[test])
    truth = defaulted.iloc[test]
    return {
        "serves": scorecard.name,
        **{f"{name}_auc": roc_auc_score(truth, score) for name, score in scores.items()},
        "served_brier": brier_score_loss(truth, scores["served"]),
        "lightgbm_slow_brier": brier_score_loss(truth, scores["lightgbm_slow"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["polish_firms", "german"])
    parser.add_argument("--splits", type=int, nargs="+", default=range(SPLITS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compare", action="store_true")
    arguments = parser.parse_args()
    features, defaulted = load(arguments.data)
    if arguments.compare:
        for title, table in compare(*as_decisions(features, defaulted), arguments.seed).items():
            print(title, table.round(3).to_string(index=False), sep="\n", end="\n\n")
        return
    results = pd.DataFrame(
        [measure_split(features, defaulted, split, arguments.seed) for split in arguments.splits],
        index=arguments.splits,
    )
    print(results.round(4).to_string(), end="\n\n")
    print(results.drop(columns="serves").agg(["mean", "std"]).round(4).to_string())


if __name__ == "__main__":
    main()
