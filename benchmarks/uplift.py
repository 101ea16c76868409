"""Uplift on real and simulated experiments: `python -m benchmarks.uplift [PART ...]`.

The parts are qini, gate, shapes, nulls and speed. Plain scikit-learn models give the rivals'
rankings and the expected outcome, so the model under test has no say in its own measure.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import RepeatedKFold

from spendgraph.campaigns import uplift

TRIALS = ("womens", "mens", "charity")
# The effect on the chance of buying, from the features and the chance without an offer.
SHAPES = {
    "none": lambda x, base: 0 * base,
    "constant": lambda x, base: 0.03 + 0 * base,
    "proportional": lambda x, base: 0.2 * base,
    "linear": lambda x, base: 0.06 * x[:, 1],
    "hump": lambda x, base: 0.08 * np.exp(-(((x[:, 0] - 0.5) / 0.2) ** 2)),
    "corner": lambda x, base: 0.15 * (x[:, 1] > 0.6) * (x[:, 3] < 0.4),
    "crossed": lambda x, base: 0.02 + 0.2 * (x[:, 1] - 0.5) * (x[:, 4] - 0.5),
    "harmful": lambda x, base: -0.3 * base * (x[:, 3] > 0.5),
}


def load(trial, folder=None):
    """Features, arm and outcome of `charity`, or of one hillstrom e-mail against none."""
    folder = folder or Path(os.environ["SPENDGRAPH_TEST_DATA"]) / "experiments"
    if trial == "charity":
        rows = pd.read_parquet(folder / "charity.parquet")
        features = rows.drop(columns=["treatment", "gave", "amount"])
        return features.to_numpy(float), rows.treatment.to_numpy(bool), rows.gave.to_numpy(float)
    rows = pd.read_parquet(folder / "hillstrom.parquet")
    rows = rows[rows.segment.isin([f"{trial.title()} E-Mail", "No E-Mail"])]
    features = rows[["recency", "history", "mens", "womens", "newbie", "zip_code", "channel"]]
    treated = (rows.segment != "No E-Mail").to_numpy()
    return pd.get_dummies(features).to_numpy(float), treated, rows.visit.to_numpy(float)


def simulate(shape, rows, seed):
    """Features, arm, outcome, the true effect and the true likelihood, with a 10% holdout."""
    random = np.random.default_rng(seed)
    x, treated = random.random((rows, 5)), random.random(rows) < 0.9
    base = 0.03 + 0.3 * x[:, 0] ** 2 + 0.05 * x[:, 2]
    effect = SHAPES[shape](x, base)
    bought = random.random(rows) < base + treated * effect
    x[random.random(x.shape) < 0.03] = np.nan
    return x, treated, 1.0 * bought, effect, base


def plain_model(x, y):
    trees = HistGradientBoostingRegressor(
        max_depth=3, max_iter=50, min_samples_leaf=100, early_stopping=False
    )
    return trees.fit(x, y)


def cross_validated(x, treated, y, seed=0):
    """Each ranking's Qini area over 3 x 5 folds, and the standard error of uplift's."""
    folds = []
    for train, test in RepeatedKFold(n_splits=5, n_repeats=3, random_state=seed).split(x):
        offered, held_out = train[treated[train]], train[~treated[train]]
        scores = {
            "uplift": uplift.fit(x[train], treated[train], y[train]).predict(x[test]),
            "response": plain_model(x[offered], y[offered]).predict(x[test]),
            "likelihood": plain_model(x[held_out], y[held_out]).predict(x[test]),
        }
        expected = (scores["response"] + scores["likelihood"]) / 2
        measured = {
            name: uplift.qini(score, treated[test], y[test], expected, treated.mean())
            for name, score in scores.items()
        }
        areas = {name: area for name, (area, _) in measured.items()}
        folds.append(areas | {"standard error": measured["uplift"][1] / np.sqrt(5)})
    return pd.DataFrame(folds).mean()


def gate_on_split(x, treated, y, seed):
    """A random third stands for the later rows, and the baseline is likelihood without an offer."""
    later = np.random.default_rng(seed).random(len(y)) < 1 / 3
    likelihood = plain_model(x[~later & ~treated], y[~later & ~treated]).predict(x)
    return uplift.gate(x, treated, y, likelihood, later, seed=seed)


def gate_on_simulation(shape, rows, seed):
    x, treated, y, _, base = simulate(shape, rows, seed)
    return uplift.gate(x, treated, y, base, np.arange(rows) >= rows * 2 / 3, propensity=0.9)


def qini():
    return pd.DataFrame({trial: cross_validated(*load(trial)) for trial in TRIALS})


def gate():
    def splits(*data):
        return pd.DataFrame([gate_on_split(*data, seed) for seed in range(20)]).mean()

    return pd.DataFrame({trial: splits(*load(trial)) for trial in TRIALS})


def shapes():
    """The share of the best possible Qini area that a ranking reaches, against the true effect."""
    results = []
    for shape in list(SHAPES)[2:]:
        fresh, _, _, effect, _ = simulate(shape, 20_000, seed=99)

        def area(score, effect=effect):
            return np.cov(pd.Series(score).rank(), effect)[0, 1]

        for rows in (2_000, 20_000, 100_000):
            for seed in range(3):
                x, treated, y, _, _ = simulate(shape, rows, seed)
                response = plain_model(x[treated], y[treated]).predict(fresh)
                scores = {
                    "uplift": uplift.fit(x, treated, y).predict(fresh),
                    "response": response,
                    "T-learner": response - plain_model(x[~treated], y[~treated]).predict(fresh),
                }
                shares = {name: area(score) / area(effect) for name, score in scores.items()}
                results.append({"shape": shape, "rows": rows} | shares)
    return pd.DataFrame(results).groupby(["shape", "rows"], sort=False).mean()


def nulls():
    """How many of 100 gates open, where there is nothing to find."""
    opened = {
        (shape, rows): sum(gate_on_simulation(shape, rows, seed).passed for seed in range(100))
        for shape in ("none", "constant")
        for rows in (1_500, 15_000)
    }
    return pd.Series(opened)


def speed():
    x, treated, y, _, _ = simulate("corner", 300_000, seed=0)
    uplift.fit(x[:2_000], treated[:2_000], y[:2_000])  # imports scikit-learn
    start = time.process_time()
    model = uplift.fit(x, treated, y)
    fitted = time.process_time()
    model.factor(x)
    each = (time.process_time() - fitted) / len(x) * 1e6
    return pd.Series({"fit, seconds": fitted - start, "factor, microseconds a row": each})


def main():
    parts = {part.__name__: part for part in (qini, gate, shapes, nulls, speed)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.uplift", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in chosen:
        print(f"{name}\n{parts[name]().round(2).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
