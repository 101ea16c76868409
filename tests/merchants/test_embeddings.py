"""Vectors from the stored edges of several snapshots."""

from datetime import date
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from spendgraph import tables
from spendgraph.core.errors import UserError
from spendgraph.core.frames import local_frame
from spendgraph.merchants import embeddings
from spendgraph.settings import Node2vecSettings

CLIQUES = {date(2024, 1, 31): ("bcdefg", "hijklm"), date(2024, 4, 30): ("abcdef", "hijklmn")}
VERTICES = pd.DataFrame(
    [
        (as_of, merchant, len(clique) - 1, side)
        for as_of, cliques in CLIQUES.items()
        for side, clique in enumerate(cliques)
        for merchant in clique
    ],
    columns=["as_of", "merchant_id", "degree", "side"],
)


def test_a_later_snapshot_lies_on_the_axes_of_the_earlier(spark):
    rows = [
        {"as_of": as_of, "src": src, "dst": dst, "shared_customers": 1}
        for as_of, cliques in CLIQUES.items()
        for clique in cliques
        for src, dst in combinations(clique, 2)
    ]
    edges = local_frame(spark, rows, tables.MERCHANT_EDGES.ddl())
    vectors = embeddings.aligned_vectors(VERTICES, edges, Node2vecSettings(dimensions=8), seed=0)
    distances = np.linalg.norm(vectors[12:, None] - vectors[:12], axis=2)
    assert list(VERTICES["side"][distances.argmin(axis=1)]) == list(VERTICES["side"][12:])


def test_too_many_edges_are_refused_before_any_is_read(monkeypatch):
    monkeypatch.setattr(embeddings, "MAX_EDGES", 65)
    with pytest.raises(UserError, match="have 66 edges"):
        embeddings.aligned_vectors(VERTICES, None, Node2vecSettings(), seed=0)
