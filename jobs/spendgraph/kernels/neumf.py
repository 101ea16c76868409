"""GMF, MLP and NeuMF (He et al., 2017) as one network. Scoring needs only NumPy."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

Array = Any  # NumPy's or JAX's


class Head(NamedTuple):
    """The dense part. GMF has no layers."""

    layers: tuple[tuple[Array, Array], ...]
    output: Array
    bias: Array

    def logits(self, customers: Array, merchants: Array) -> Array:
        """One logit per pair of latent vectors. GMF reads their first columns, MLP the rest."""
        factors = len(self.output) - (len(self.layers[-1][1]) if self.layers else 0)
        product = customers[..., :factors] * merchants[..., :factors]
        logits = product @ self.output[:factors] + self.bias
        if not self.layers:
            return logits
        (first, bias), *deeper = self.layers
        # Halving the first layer equals joining its inputs, and lets the two broadcast.
        half = len(first) // 2
        hidden = customers[..., factors:] @ first[:half] + merchants[..., factors:] @ first[half:]
        hidden = hidden + bias
        for weights, bias in deeper:
            hidden = (hidden * (hidden > 0)) @ weights + bias
        return logits + (hidden * (hidden > 0)) @ self.output[factors:]


class Fields(NamedTuple):
    """Rows of the embedding table, one column per field. A latent vector is their sum."""

    customers: np.ndarray
    merchants: np.ndarray

    @classmethod
    def of(cls, customers: list[np.ndarray], merchants: list[np.ndarray]) -> Fields:
        """Gives each distinct value of each field its own row; unknown is one such value."""
        columns, rows = [], 0
        for field in customers + merchants:
            values, places = np.unique(field, return_inverse=True)
            columns.append((rows + places).astype(np.int32))
            rows += len(values)
        split = len(customers)
        return cls(np.column_stack(columns[:split]), np.column_stack(columns[split:]))


class Network(NamedTuple):
    embeddings: Array
    head: Head

    @classmethod
    def random(
        cls, fields: Fields, gmf_factors: int, mlp_factors: int, rng: np.random.Generator
    ) -> Network:
        """NeuMF, or GMF or MLP where the other has 0 factors. The MLP halves three times."""

        def lecun(inputs: int, *outputs: int) -> np.ndarray:
            return (rng.uniform(-1, 1, (inputs, *outputs)) * (3 / inputs) ** 0.5).astype("f4")

        widths = [mlp_factors * times for times in (4, 2, 1) if mlp_factors]
        layers = tuple((lecun(2 * width, width), np.zeros(width, "f4")) for width in widths)
        shape = fields.merchants.max() + 1, gmf_factors + 4 * mlp_factors
        head = Head(layers, lecun(gmf_factors + mlp_factors), np.zeros((), "f4"))
        return cls(rng.normal(0, 0.01, shape).astype("f4"), head)

    @classmethod
    def joined(cls, gmf: Network, mlp: Network) -> Network:
        """NeuMF whose logit is the mean of the two."""
        output = np.concatenate([gmf.head.output, mlp.head.output]) / 2
        head = Head(mlp.head.layers, output, (gmf.head.bias + mlp.head.bias) / 2)
        return cls(np.hstack([gmf.embeddings, mlp.embeddings]), head)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.embeddings[rows].sum(axis=-2)

    def scores(self, fields: Fields, customers: np.ndarray, merchants: np.ndarray) -> np.ndarray:
        """The logits of a row of merchants for each customer."""
        catalogue = self.vectors(fields.merchants)
        scores = np.empty(merchants.shape, np.float32)
        for rows in np.array_split(np.arange(len(customers)), merchants.size // 20_000 + 1):
            asking = self.vectors(fields.customers[customers[rows]])[:, None]
            scores[rows] = self.head.logits(asking, catalogue[merchants[rows]])
        return scores


def unvisited(visited: csr_array, customers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of customers, a uniform draw from the merchants that they have not visited.

    Each must have one. Column indices must be sorted within rows.
    """
    width, sizes = visited.shape[1], np.diff(visited.indptr)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    gaps_before = visited.indices - (np.arange(visited.nnz) - visited.indptr[owners])
    # The n-th unvisited merchant is n plus the visited ones that have at most n gaps before them.
    nth = rng.integers(width - sizes[customers])
    passed = np.searchsorted(
        owners * width + gaps_before, customers * np.int64(width) + nth, "right"
    )
    return nth + passed - visited.indptr[customers]


def held_out_ranks(scores: np.ndarray) -> np.ndarray:
    """The rank of column 0 in each row, from 1. Ties, and scores that are NaN, count against."""
    return 1 + (~(scores[:, 1:] < scores[:, :1])).sum(axis=1)


def ndcg(ranks: np.ndarray, k: int) -> float:
    return float(np.mean((ranks <= k) / np.log2(ranks + 1)))
