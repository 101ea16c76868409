"""NeuMF against Cornac's, on toronto: the same split, lists, widths, batches and optimiser.

    CORNAC_PYTHON=/path/to/python python -m benchmarks.neumf

That interpreter needs cornac==3.0.1 and tensorflow-cpu==2.22.1. Times include compilation and
drawing negatives, and leave out imports and evaluation.
"""

import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.recommender import public
from spendgraph.kernels.neumf import Network, held_out_ranks
from spendgraph.kernels.neumf_training import ADAM_RATE, epochs
from spendgraph.recommend.neural import Sample

FACTORS = 16
EPOCHS = 14
TOLERANCE = 0.02


def ours(sample: Sample, tested: np.ndarray, lists: np.ndarray) -> list[tuple[float, float]]:
    """Seconds of training so far, and HR@10, after each epoch."""
    fields, rng = sample.fields("none"), np.random.default_rng(0)
    start = Network.random(fields, FACTORS, FACTORS, rng)
    networks = epochs(start, fields, sample.visited, 4, "adam", rng)
    curve, seconds = [], 0.0
    for _ in range(EPOCHS):
        started = time.perf_counter()
        network = next(networks)
        seconds += time.perf_counter() - started
        ranks = held_out_ranks(network.scores(fields, tested, lists))
        curve.append((seconds, float(np.mean(ranks <= 10))))
    return curve


def cornac(sample: Sample, tested: np.ndarray, lists: np.ndarray) -> list[tuple[float, float]]:
    customers, merchants = sample.visited.nonzero()
    with TemporaryDirectory() as folder:
        split = Path(folder) / "split.npz"
        pairs = {"customers": customers, "merchants": merchants, "shape": sample.visited.shape}
        np.savez(split, **pairs, tested=tested, lists=lists)
        script = Path(__file__).with_name("cornac_neumf.py")
        command = [
            os.environ["CORNAC_PYTHON"],
            script,
            split,
            *map(str, (FACTORS, EPOCHS, ADAM_RATE)),
        ]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> None:
    visits = public("toronto").history("2019-06-30", "2019-06-30").visits
    split = Sample.of(visits, 0).leave_latest_out(2, 10_000, np.random.default_rng(0))
    curves = {"spendgraph": ours(*split), "Cornac": cornac(*split)}
    goal = max(hit_rate for _, hit_rate in curves["Cornac"]) - TOLERANCE
    for name, curve in curves.items():
        reached = next((f"{seconds:.1f} s" for seconds, rate in curve if rate >= goal), "never")
        rates = " ".join(f"{rate:.3f}" for _, rate in curve)
        print(f"{name:10} HR@10 by epoch {rates}; all {curve[-1][0]:.1f} s; {goal:.3f} {reached}")


if __name__ == "__main__":
    main()
