"""Trains the networks of neumf.py. The only module that imports JAX and Optax."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.sparse import csr_array

from spendgraph.kernels.neumf import Fields, Head, Network, unvisited

BATCH_ROWS = 1_280  # 256 visits and four negatives for each
BUFFER_BATCHES = 64  # a fixed buffer, so that any number of rows shares one compilation
ADAM_RATE = 0.003
OPTIMISERS = {"adam": optax.adam(ADAM_RATE), "sgd": optax.sgd(0.01)}


class _State(NamedTuple):
    network: Network
    embedding_moments: Any
    head_moments: Any
    slots: jax.Array  # scratch: for each embedding row, one of its places in the batch


def epochs(
    network: Network,
    fields: Fields,
    visited: csr_array,
    negatives: int,
    optimiser: str,
    rng: np.random.Generator,
) -> Iterator[Network]:
    """The network after each further epoch of pointwise log loss, with negatives redrawn."""
    sizes = np.diff(visited.indptr)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    askers = np.repeat(owners[sizes[owners] < visited.shape[1]], negatives)
    customers = np.concatenate([owners, askers])
    batches = -(-len(customers) // BATCH_ROWS)

    start = OPTIMISERS[optimiser].init
    slots = jnp.zeros(len(network.embeddings), jnp.int32)
    on_device = jax.tree.map(jnp.array, network)
    state = _State(on_device, start(on_device.embeddings), start(on_device.head), slots)
    while True:
        merchants = np.concatenate([visited.indices, unvisited(visited, askers, rng)])
        order = rng.permutation(len(customers))
        for done in range(0, batches, BUFFER_BATCHES):
            # The last batch is topped up with rows from the start of the epoch.
            places = done * BATCH_ROWS + np.arange(BUFFER_BATCHES * BATCH_ROWS)
            rows = order[places % len(order)].reshape(BUFFER_BATCHES, BATCH_ROWS)
            buffer = (
                fields.customers[customers[rows]],
                fields.merchants[merchants[rows]],
                (rows < visited.nnz).astype(np.float32),
            )
            state = _train(state, buffer, min(BUFFER_BATCHES, batches - done), optimiser)
        yield jax.tree.map(np.array, state.network)


@partial(jax.jit, static_argnames="optimiser", donate_argnames="state")
def _train(state: _State, buffer: tuple[jax.Array, ...], batches: int, optimiser: str) -> _State:
    def step(batch: jax.Array, state: _State) -> _State:
        customers, merchants, visited = (column[batch] for column in buffer)
        return _step(state, customers, merchants, visited, OPTIMISERS[optimiser])

    return jax.lax.fori_loop(0, batches, step, state)


def _step(
    state: _State,
    customers: jax.Array,
    merchants: jax.Array,
    visited: jax.Array,
    optimiser: optax.GradientTransformation,
) -> _State:
    """One update of the head, and of the embedding rows (and their moments) in the batch."""
    embeddings, head = state.network
    rows = jnp.hstack([customers, merchants]).T.ravel()

    def loss(touched: jax.Array, head: Head) -> jax.Array:
        by_field = touched.reshape(-1, len(visited), touched.shape[1])
        split = customers.shape[1]
        logits = head.logits(by_field[:split].sum(axis=0), by_field[split:].sum(axis=0))
        return optax.sigmoid_binary_cross_entropy(logits, visited).mean()

    by_place, by_head = jax.grad(loss, argnums=(0, 1))(embeddings[rows], head)
    head_change, head_moments = optimiser.update(by_head, state.head_moments)

    # A row may appear many times in a batch. Its gradients are summed in one of its places.
    places = jnp.arange(len(rows))
    slots = state.slots.at[rows].set(places)
    slot = slots[rows]
    by_row = jax.ops.segment_sum(by_place, slot, len(rows))
    once = jnp.where(slot == places, rows, len(embeddings))  # out of range is dropped

    moments = jax.tree.map(
        lambda whole: whole[rows] if whole.ndim else whole, state.embedding_moments
    )
    change, moments = optimiser.update(by_row, moments)
    embedding_moments = jax.tree.map(
        lambda whole, part: whole.at[once].set(part, mode="drop") if whole.ndim else part,
        state.embedding_moments,
        moments,
    )
    embeddings = embeddings.at[once].add(change, mode="drop")
    network = Network(embeddings, optax.apply_updates(head, head_change))
    return _State(network, embedding_moments, head_moments, slots)
