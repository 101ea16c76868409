"""The recommender's kernels against slow, obvious versions."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.sparse import csr_array
from scipy.special import log_softmax

from spendgraph.kernels import listwise, neighbours
from spendgraph.kernels.neumf import Fields, Network, held_out_ranks, ndcg, unvisited


def random_visits(seed, customers=30, merchants=20):
    dense = np.random.default_rng(seed).random((customers, merchants)) < 0.25
    sparse = csr_array(dense)
    return dense, sparse.indptr.astype(np.int64), sparse.indices.astype(np.int32)


def best(totals, width):
    order = [code for code in np.argsort(-totals, kind="stable") if totals[code] > 0][:width]
    return order + [-1] * (width - len(order))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("width", [3, 25])
def test_links_are_the_largest_entries_of_the_gram_matrix(seed, width):
    dense, starts, merchants = random_visits(seed)
    rng = np.random.default_rng(seed)
    weights, ages = dense * rng.integers(1, 4, dense.shape), rng.integers(0, 99, dense.shape)
    appeal = rng.integers(0, 3, 20).astype("f4")
    by_merchant = csr_array((np.arange(len(merchants)), merchants, starts), dense.shape).tocsc()
    targets, links = np.full((20, width), -1, "i4"), np.zeros((20, width, 2), "f4")
    neighbours.strongest_links(
        *(starts, merchants, weights[dense].astype("f4"), ages[dense].astype("i4")),
        *(by_merchant.data, by_merchant.indptr.astype("i8"), dense.nonzero()[0].astype("i4")),
        *(appeal, 14.0, targets, links),
    )

    gram = dense.T @ weights * (1 - np.eye(20))
    closeness = 1 / (1 + abs(ages[:, :, None] - ages[:, None]) / 14)
    together = np.einsum("ci,cj,cij->ij", dense, weights, closeness)
    assert targets.tolist() == [best(row * appeal, width) for row in gram]
    pairs = np.nonzero(targets >= 0)[0], targets[targets >= 0]
    assert links[targets >= 0] == pytest.approx(np.c_[gram[pairs], together[pairs]], rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_retrieval_is_the_top_of_the_dense_product(seed):
    dense, starts, merchants = random_visits(seed)
    rng = np.random.default_rng(seed)
    targets = np.array([rng.permutation(20)[:6] for _ in range(20)], "i4")
    links = rng.integers(1, 9, (20, 6, 2)).astype("f4")
    habit, fresh = dense * rng.random((2, *dense.shape), "f4")
    candidates, because = np.full((2, 30, 5), -1, "i4")
    evidence = np.zeros((30, 6, 5), "f4")
    neighbours.retrieve(
        starts, merchants, habit[dense], fresh[dense], targets, links, candidates, because, evidence
    )

    first, second = np.zeros((2, 20, 20))
    np.put_along_axis(first, targets, links[..., 0], axis=1)
    np.put_along_axis(second, targets, links[..., 1], axis=1)
    assert candidates.tolist() == [best(row, 5) for row in dense @ first * ~dense]
    sums = [dense @ first, habit @ first, fresh @ first, dense @ first**0.5, dense @ first**2]
    sums = np.array([*sums, habit @ second])
    for customer, place in np.argwhere(candidates >= 0):
        merchant = candidates[customer, place]
        assert evidence[customer, :, place] == pytest.approx(sums[:, customer, merchant], rel=1e-5)
        assert because[customer, place] == np.argmax(dense[customer] * first[:, merchant])


@pytest.mark.parametrize("seed", range(4))
def test_look_up_is_indexing(seed):
    dense, starts, columns = random_visits(seed, merchants=7)
    values, rows = dense * np.arange(1.0, 8), np.arange(30, dtype="i4")[::-1].copy()
    asked = np.tile(np.arange(7, dtype="i4"), (30, 1))
    assert (neighbours.look_up(starts, columns, values[dense], rows, asked) == values[rows]).all()


def test_resemblance_by_hand():
    nan = np.nan
    traits = np.array([[0, 0, 0, 7], [nan, nan, nan, nan], [3, 0, 0, 7], [nan] * 4], "f4")
    alike = np.zeros((1, 3, 2), "f4")
    known = np.array([0, 2]), np.array([0, 1], "i4"), np.array([0.8, 0.2], "f4")
    neighbours.resemblance(*known, np.array([[2, 3]], "i4"), traits, (1.0, 3.0), alike)
    assert alike[0] == pytest.approx(np.array([[0.8, 0], [0.8 / 100, 0], [0.8 / 4, 0]]))


def test_softmax_loss_and_gradient_match_numpy():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(5, 3, 6)).astype("f4"), rng.normal(size=(4, 5))
    sizes, targets = np.array([6, 2, 4, 6, 1]), np.zeros((5, 6), "f4")
    targets[:, 0], targets[0, 3] = 1, 0.5

    def slow(flat):
        rows, total = flat.reshape(weights.shape), 0
        for values, size, wanted in zip(features, sizes, targets, strict=True):
            units = rows[:, :3] @ values[:, :size] + rows[:, [3]]
            total -= wanted[:size] @ log_softmax(units[0] + rows[1:, 4] @ units[1:].clip(0))
        return total

    gradient = np.zeros(weights.shape)
    loss = listwise._softmax_loss(weights.astype("f4"), features, sizes, targets, gradient)
    assert loss == pytest.approx(slow(weights), rel=1e-5)
    assert gradient.ravel() == pytest.approx(approx_fprime(weights.ravel(), slow), abs=1e-3)


def test_ranker_learns_a_rule_that_no_line_can_express():
    features = np.random.default_rng(0).normal(50, 10, (1500, 2, 8)).astype("f4")
    features[:, 1] = 3  # a constant feature must do no harm
    right = abs(features[:, 0] - 50).argmax(axis=1)
    ranker = listwise.Ranker.fit(features[:1000], np.full(1000, 8), np.eye(8)[right[:1000]], 0)
    assert np.mean(ranker.scores(features[1000:]).argmax(axis=1) == right[1000:]) > 0.9


def test_negatives_are_uniform_over_the_unvisited():
    dense, *_ = random_visits(0, customers=6, merchants=8)
    customers = np.repeat(np.arange(6), 4000)
    drawn = np.zeros(dense.shape)
    np.add.at(
        drawn, (customers, unvisited(csr_array(dense), customers, np.random.default_rng(0))), 1
    )
    assert not drawn[dense].any()
    assert drawn / 4000 == pytest.approx(~dense / (~dense).sum(axis=1, keepdims=True), abs=0.03)


def test_ties_count_against_the_held_out_merchant():
    ranks = held_out_ranks(np.array([[2, 1, 0], [1, 1, 1], [np.nan, 0, 0]]))
    assert ranks.tolist() == [1, 3, 3]
    assert ndcg(ranks, 3) == pytest.approx((1 + 0.5 + 0.5) / 3)
    assert ndcg(ranks, 2) == pytest.approx(1 / 3)


def test_joined_network_starts_as_the_mean_of_its_halves():
    rng = np.random.default_rng(0)
    fields = Fields.of([np.arange(3), np.array([-1, 5, 5])], [np.arange(4)])
    assert fields.customers.tolist() == [[0, 3], [1, 4], [2, 4]]
    gmf, mlp = (Network.random(fields, *factors, rng) for factors in [(4, 0), (0, 4)])
    asked = fields, np.arange(3), np.tile(np.arange(4), (3, 1))
    mean = (gmf.scores(*asked) + mlp.scores(*asked)) / 2
    assert Network.joined(gmf, mlp).scores(*asked) == pytest.approx(mean, abs=1e-7)


def test_a_step_is_dense_adam_on_the_rows_touched_and_leaves_the_rest():
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    from spendgraph.kernels import neumf_training

    rng, adam = np.random.default_rng(0), optax.adam(0.01)
    start = Network.random(Fields.of([np.arange(4)], [np.arange(4)]), 2, 2, rng)
    customers, merchants = np.array([[0], [0], [1]]), np.array([[4], [5], [4]])
    visited = np.array([1, 0, 1], "f4")

    def loss(network):
        logits = network.head.logits(network.vectors(customers), network.vectors(merchants))
        return optax.sigmoid_binary_cross_entropy(logits, visited).mean()

    @jax.jit
    def dense_step(network, moments):
        change, moments = adam.update(jax.grad(loss)(network), moments)
        return optax.apply_updates(network, change), moments

    step = jax.jit(neumf_training._step, static_argnums=4)
    state = neumf_training._State(start, *map(adam.init, start), np.zeros(8, "i4"))
    dense = start, adam.init(start)
    for _ in range(3):
        state, dense = step(state, customers, merchants, visited, adam), dense_step(*dense)
    for ours, theirs in zip(*map(jax.tree.leaves, (state.network, dense[0])), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)

    # Dense Adam would carry these rows on by momentum.
    moved = step(state, customers + 2, merchants + 2, visited, adam).network.embeddings
    assert (moved != state.network.embeddings).any(axis=1).tolist() == [0, 0, 1, 1, 0, 0, 1, 1]
