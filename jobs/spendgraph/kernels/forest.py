"""A trained random forest as plain arrays, to store as data and score beside its features."""

import numpy as np
from numba import njit
from pydantic import BaseModel


class Forest(BaseModel):
    """Nodes of all the trees. A leaf is its own child, so every walk takes `depth` steps."""

    features: list[str]
    importances: list[float]
    depth: int
    roots: list[int]
    feature: list[int]
    threshold: list[float]
    children: list[tuple[int, int]]
    """Up to the threshold, and above it."""
    value: list[list[float]]

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """The mean of the leaves that each row reaches, one column for each class."""
        return _predict(
            np.ascontiguousarray(rows, np.float32),
            np.array(self.roots, np.uint32),
            np.array(self.feature, np.uint32),
            np.array(self.threshold),
            np.array(self.children, np.uint32),
            np.array(self.value),
            self.depth,
        )


@njit(cache=True, nogil=True)
def _predict(
    rows: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    children: np.ndarray,
    value: np.ndarray,
    depth: int,
) -> np.ndarray:
    total = np.zeros((len(rows), value.shape[1]))
    at = np.empty(64, np.uint32)  # many rows descend together, so that their loads overlap
    for start in range(0, len(rows), len(at)):
        batch = rows[start : start + len(at)]
        for root in roots:
            at[:] = root
            for _ in range(depth):
                for n in range(len(batch)):
                    node = at[n]
                    at[n] = children[node, np.uint32(batch[n, feature[node]] > threshold[node])]
            for n in range(len(batch)):
                for column in range(value.shape[1]):
                    total[start + n, column] += value[at[n], column]
    return total / len(roots)
