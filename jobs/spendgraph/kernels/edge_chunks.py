"""Steps over a graph that comes in chunks of edges, whose results combine in any order.

A chunk is three rows of whole numbers: src, dst and weight. `Detours` finds, for any edge, a real
path between its ends: to the nearest hub, from hub to hub, and on. An edge that is longer than
that lies on no shortest path.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path

type Length = Literal["inverse", "weight", "hops"]

HUBS = 1024
_ROUNDED_UP = 1 + 1e-6  # so that a distance in 32 bits is never less than its path's length


def times(chunk: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The chunk's part of the weights times a vector. Parts add up."""
    src, dst, weight = chunk
    size = len(vector)
    return np.bincount(src, weight * vector[dst], size) + np.bincount(
        dst, weight * vector[src], size
    )


def lengths(weight: np.ndarray, length: Length) -> np.ndarray:
    return weight.astype(float) ** {"inverse": -1, "weight": 1, "hops": 0}[length]


def _labels(distance: np.ndarray, hub: np.ndarray) -> np.ndarray:
    """A distance and its hub in one number, which sorts as the distance does."""
    return (distance * _ROUNDED_UP).astype(np.float32).view(np.int32).astype(np.int64) << 32 | hub


def _parts(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distance = (labels >> 32).astype(np.int32).view(np.float32).astype(float)
    return distance, labels.astype(np.int32)


def hub_labels(strength: np.ndarray) -> np.ndarray:
    """The strongest vertices are the hubs, and no other has reached one yet."""
    hubs = np.argsort(-strength, kind="stable")[:HUBS]
    distance, hub = np.full(len(strength), np.inf), np.zeros(len(strength), int)
    distance[hubs], hub[hubs] = 0, np.arange(len(hubs))
    return _labels(distance, hub)


def nearer_hubs(chunk: np.ndarray, labels: np.ndarray, length: Length) -> np.ndarray:
    """A round of Bellman-Ford from all hubs at once. Of the parts, the least label wins."""
    (distance, hub), nearer, step = _parts(labels), labels.copy(), lengths(chunk[2], length)
    for tail, head in (chunk[:2], chunk[1::-1]):
        at = np.flatnonzero(distance[tail] + step < distance[head])
        np.minimum.at(nearer, head[at], _labels(distance[tail[at]] + step[at], hub[tail[at]]))
    return nearer


def hub_links(chunk: np.ndarray, labels: np.ndarray, length: Length) -> np.ndarray:
    """Hubs x hubs: the shortest way between two over one of these edges. The least part wins."""
    (distance, hub), (src, dst, weight) = _parts(labels), chunk
    links = np.full(HUBS * HUBS, np.inf)
    ways = distance[src] + lengths(weight, length) + distance[dst]
    np.minimum.at(links, hub[src] * HUBS + hub[dst], ways)
    return links.reshape(HUBS, HUBS)


class Detours(NamedTuple):
    labels: np.ndarray
    between_hubs: np.ndarray
    length: Length

    @classmethod
    def of(cls, labels: np.ndarray, links: np.ndarray, length: Length) -> Detours:
        return cls(labels, shortest_path(links, "FW", directed=False), length)

    def may_be_shortest(self, chunk: np.ndarray) -> np.ndarray:
        """The chunk, less the edges that a strictly shorter path avoids."""
        (distance, hub), (src, dst, weight) = _parts(self.labels), chunk
        detour = distance[src] + self.between_hubs[hub[src], hub[dst]] + distance[dst]
        return chunk[:, lengths(weight, self.length) <= detour * _ROUNDED_UP]
