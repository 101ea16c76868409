"""Cornac's side of benchmarks.neumf, run in its environment: SPLIT.npz FACTORS EPOCHS RATE.

Prints the seconds spent training and HR@10 after each epoch, as JSON.
"""

import json
import sys
import time

import numpy as np
import tensorflow  # noqa: F401  (Cornac would import it inside the timed fit)
from cornac.data import Dataset
from cornac.models import NeuMF

split, factors, epochs = np.load(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
customers, merchants = ({code: code for code in range(size)} for size in split["shape"])
pairs = split["customers"], split["merchants"], np.ones(len(split["customers"]))
training = Dataset(len(customers), len(merchants), customers, merchants, pairs, seed=0)
lists = split["lists"]
asked = [np.repeat(split["tested"], lists.shape[1]).astype("i4"), lists.ravel().astype("i4")]
curve = []


class Watched(NeuMF):
    """The hook for early stopping is the only one that runs after each epoch."""

    def early_stop(self, *_):
        global started
        seconds = time.perf_counter() - started
        scores = np.asarray(self.model(asked)).reshape(lists.shape)
        ranks = 1 + (scores[:, 1:] >= scores[:, :1]).sum(axis=1)
        curve.append((seconds, float(np.mean(ranks <= 10))))
        started = time.perf_counter() - seconds
        return False


layers = [factors * times for times in (8, 4, 2, 1)]
model = Watched(
    num_factors=factors,
    layers=layers,
    num_epochs=epochs,
    lr=float(sys.argv[4]),
    early_stopping={},
    verbose=False,
    seed=0,
)

started = time.perf_counter()
model.fit(training)
print(json.dumps(curve))
