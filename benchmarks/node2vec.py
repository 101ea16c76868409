"""node2vec beside PecanPy: python -m benchmarks.node2vec

PecanPy needs NumPy 1, so PECANPY_PYTHON names the interpreter of an environment that has it.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from scipy.sparse import coo_array, csr_array, save_npz, triu
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.merchant_graphs import simulated_graph
from spendgraph.kernels.node2vec import node2vec

PAPER = {"dimensions": 128, "p": 1.3, "q": 1.2, "walks": 10, "walk_length": 80, "window": 10}
# The third mode, PreComp, stores the sum of squared degrees: gigabytes on a co-customer graph.
MODES = ["DenseOTF", "SparseOTF"]


def hold_out(weights: csr_array, count: int = 20_000) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """The graph less some edges; those edges with as many unlinked pairs; and which is which."""
    rng = np.random.default_rng(0)
    edges = triu(weights, format="coo")
    hidden = rng.permutation(edges.nnz) < min(count, edges.nnz // 10)
    ends = np.column_stack(edges.coords)
    rest = coo_array((edges.data[~hidden], tuple(ends[~hidden].T)), shape=weights.shape)
    unlinked = np.argwhere(np.triu(weights.toarray() == 0, 1))
    pairs = np.vstack([ends[hidden], rng.choice(unlinked, hidden.sum(), replace=False)])
    return csr_array(rest + rest.T), pairs, np.arange(len(pairs)) < hidden.sum()


def link_auc(vectors: np.ndarray, pairs: np.ndarray, linked: np.ndarray) -> float:
    """Grover and Leskovec's test: logistic regression on the product of a pair's vectors."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    products = vectors[pairs[:, 0]] * vectors[pairs[:, 1]]
    return float(cross_val_score(model, products, linked, scoring="roc_auc").mean())


def ours(weights: csr_array) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    return node2vec(weights, **PAPER, seed=0), time.perf_counter() - start


def by_pecanpy(weights: csr_array, mode: str) -> tuple[np.ndarray, float]:
    worker = Path(__file__).with_name("pecanpy_worker.py")
    with tempfile.TemporaryDirectory() as folder:
        save_npz(Path(folder, "weights.npz"), weights)
        # -P keeps this folder's modules from shadowing PecanPy's imports.
        command = [os.environ["PECANPY_PYTHON"], "-P", worker, folder, mode, json.dumps(PAPER)]
        subprocess.run(command, check=True)
        with np.load(Path(folder, "result.npz")) as result:
            return result["vectors"], float(result["seconds"])


def compare(weights: csr_array, repeats: int = 1) -> dict:
    """Median seconds and held-out link AUC of each, and PecanPy's best time over ours."""
    known, pairs, linked = hold_out(weights)
    ours(known[:50][:, :50])  # compile
    runs = {"ours": [ours(known) for _ in range(repeats)]}
    runs |= {mode: [by_pecanpy(known, mode) for _ in range(repeats)] for mode in MODES}
    seconds = {name: median(taken for _, taken in results) for name, results in runs.items()}
    auc = {name: link_auc(results[0][0], pairs, linked) for name, results in runs.items()}
    fastest = min(MODES, key=seconds.get)
    assert auc["ours"] >= auc[fastest] - 0.01, auc
    return {"seconds": seconds, "ratio": seconds[fastest] / seconds["ours"], "link_auc": auc}


def main() -> None:
    weights = simulated_graph("paper")
    chosen = np.sort(np.random.default_rng(0).choice(weights.shape[0], 2000, replace=False))
    print(json.dumps(compare(weights[chosen][:, chosen]), indent=2))


if __name__ == "__main__":
    main()
