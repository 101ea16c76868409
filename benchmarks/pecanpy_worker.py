"""Run by benchmarks.node2vec in PecanPy's own environment: FOLDER MODE SETTINGS_JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec
from pecanpy import pecanpy
from scipy.sparse import load_npz

THREADS = 2


def main() -> None:
    folder, mode, settings = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    weights = load_npz(folder / "weights.npz")
    ids = [str(vertex) for vertex in range(weights.shape[0])]
    graph = getattr(pecanpy, mode).from_mat(
        weights.toarray().astype(float), ids, p=settings["p"], q=settings["q"], random_state=0
    )

    # PecanPy compiles on every call. That time is measured apart and not counted against it.
    graph.simulate_walks(1, 2)
    start = time.perf_counter()
    graph.simulate_walks(1, 2)
    compiling = time.perf_counter() - start

    start = time.perf_counter()
    walks = graph.simulate_walks(settings["walks"], settings["walk_length"] - 1)
    model = Word2Vec(  # as in PecanPy's own embed()
        walks,
        vector_size=settings["dimensions"],
        window=settings["window"],
        sg=1,
        min_count=0,
        workers=THREADS,
        epochs=1,
    )
    seconds = time.perf_counter() - start - compiling
    np.savez(folder / "result.npz", vectors=model.wv[ids], seconds=seconds)


if __name__ == "__main__":
    main()
