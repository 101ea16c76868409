import numpy as np
import pytest
from scipy.sparse import block_diag, csr_array
from scipy.stats import ortho_group
from sklearn.metrics import roc_auc_score

from spendgraph.core.errors import UserError
from spendgraph.kernels.node2vec import align, node2vec
from spendgraph.kernels.walks import alias_tables, random_walks

SETTINGS = {"dimensions": 16, "p": 1.3, "q": 1.2, "walks": 10, "walk_length": 40, "window": 5}
KITE = np.array(
    [[0, 3, 1, 0, 0], [3, 0, 2, 5, 0], [1, 2, 0, 1, 0], [0, 5, 1, 0, 4], [0, 0, 0, 4, 0]]
)


def communities(seed=0):
    group = np.arange(300) // 50
    together = group[:, None] == group
    chance = np.where(together, 0.3, 0.01)
    upper = np.triu(np.random.default_rng(seed).random(chance.shape) < chance, 1).astype(int)
    return csr_array(upper + upper.T), together


@pytest.mark.parametrize(("p", "q"), [(1.3, 1.2), (0.25, 4), (4, 0.25), (1, 1)])
def test_walks_follow_the_exact_second_order_probabilities(p, q):
    paths = random_walks(csr_array(KITE), p=p, q=q, walks=2000, walk_length=50, seed=0)
    seen = np.zeros((5, 5, 5))
    np.add.at(seen, (paths[:, :-2], paths[:, 1:-1], paths[:, 2:]), 1)
    assert seen[KITE == 0].sum() == 0
    for previous, current in np.argwhere(KITE):
        bias = np.where(KITE[previous] > 0, 1, 1 / q)
        bias[previous] = 1 / p
        exact = KITE[current] * bias / (KITE[current] @ bias)
        steps = seen[previous, current].sum()
        four_sigma = 4 * np.sqrt(exact * (1 - exact) / steps)
        assert (np.abs(seen[previous, current] / steps - exact) <= four_sigma).all()


@pytest.mark.parametrize("seed", range(10))
def test_alias_tables_hold_the_weights(seed):
    weights = np.random.default_rng(seed).zipf(1.5, 40).astype(np.float32)
    keep, alias = alias_tables(np.array([0, 40]), np.arange(40, dtype=np.int32), weights.copy())
    keep = np.minimum(keep, 1)
    chance = (keep + np.bincount(alias, 1 - keep, minlength=40)) / 40
    np.testing.assert_allclose(chance, weights / weights.sum(), rtol=1e-4)


@pytest.mark.parametrize("large_above", [10, 10_000])
def test_vectors_recover_planted_communities(monkeypatch, large_above):
    monkeypatch.setattr("spendgraph.kernels.node2vec.LARGE_GRAPH_VERTICES", large_above)
    weights, together = communities()
    vectors = node2vec(weights, **SETTINGS, seed=0)
    assert roc_auc_score(together.ravel(), np.corrcoef(vectors).ravel()) > 0.99


def test_only_the_seed_changes_the_vectors():
    weights, _ = communities()
    backwards = weights[:, ::-1]
    unsorted = csr_array((backwards.data, 299 - backwards.indices, backwards.indptr))
    vectors = node2vec(weights, **SETTINGS, seed=0)
    np.testing.assert_array_equal(vectors, node2vec(unsorted, **SETTINGS, seed=0))
    assert not np.allclose(vectors, node2vec(weights, **SETTINGS, seed=1))


def test_isolated_vertices_are_zero():
    weights = csr_array(block_diag([KITE, csr_array((2, 2), dtype=int)]))
    vectors = node2vec(weights, **SETTINGS, seed=0)
    assert np.isfinite(vectors).all()
    assert vectors.any(axis=1).tolist() == [True] * 5 + [False] * 2


@pytest.mark.parametrize("n", [0, 3])
def test_no_edges(n):
    np.testing.assert_array_equal(
        node2vec(csr_array((n, n)), **SETTINGS, seed=0), np.zeros((n, 16))
    )


def test_bad_settings_are_refused():
    with pytest.raises(UserError, match="positive"):
        node2vec(csr_array(KITE), **SETTINGS | {"q": 0}, seed=0)


def test_align_undoes_a_rotation_for_new_rows_too():
    truth = np.random.default_rng(0).normal(size=(30, 4))
    reference = np.where(np.arange(30)[:, None] < 10, truth, np.nan)
    rotated = truth @ ortho_group.rvs(4, random_state=0)
    np.testing.assert_allclose(align(rotated, reference), truth)
    np.testing.assert_array_equal(align(rotated, np.full((30, 4), np.nan)), rotated)


def test_aligned_fits_put_a_vertex_in_the_same_place():
    first = node2vec(communities(0)[0], **SETTINGS, seed=0)
    second = node2vec(communities(1)[0], **SETTINGS, seed=1)
    assert np.linalg.norm(align(second, first) - first) < np.linalg.norm(second - first) / 2
