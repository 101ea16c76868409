"""Where the strongest merchants, their links and their names go in a picture."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

MERCHANTS, LINKS_EACH, LABELS, COLOURS = 200, 3, 12, 8
WIDTH, HEIGHT, MARGIN = 760, 470, 22
_LABEL_LETTERS, _LETTER_WIDTH, _LINE_HEIGHT = 24, 6.6, 16


@dataclass(frozen=True)
class Picture:
    nodes: list[dict]
    """name, category, customers, x, y, radius and colour; the strongest first."""
    links: list[tuple[int, int]]
    """Positions in nodes."""
    labels: list[tuple[str, float, float]]
    legend: dict[str, int]
    """The colour of each of the commonest categories, from 1. The rest have 0."""
    eligible: int
    size: tuple[int, int] = (WIDTH, HEIGHT)


def draw(merchants: pd.DataFrame, edges: pd.DataFrame, *, eligible: int) -> Picture:
    """`merchants` come strongest first, and `edges` join only them."""
    nodes = merchants.set_index("merchant_id")
    customers = nodes["customers"].astype(float).fillna(1).clip(lower=1).to_numpy()
    linked = _strongest_links(nodes.index, customers, edges)
    radius = 2.5 + 9 * np.sqrt(customers / customers.max())
    x, y = _apart(_layout(linked), radius).T
    commonest = nodes["category"].value_counts().sort_index().nlargest(COLOURS).index
    legend = {category: colour for colour, category in enumerate(commonest, 1)}
    colour = [legend.get(category, 0) for category in nodes["category"]]
    nodes = nodes.assign(x=x.round(1), y=y.round(1), radius=radius.round(1), colour=colour)
    links = [(one, other) for one, other in np.argwhere(np.triu(linked)).tolist()]
    return Picture(nodes.to_dict("records"), links, _labels(nodes), legend, eligible)


def _strongest_links(ids: pd.Index, customers: np.ndarray, edges: pd.DataFrame) -> np.ndarray:
    """Each merchant's best few by shared / sqrt(customers x customers), as a symmetric matrix.

    By the bare count, everyone's best would be the same few giants.
    """
    shared = np.zeros((len(ids), len(ids)))
    shared[ids.get_indexer(edges["src"]), ids.get_indexer(edges["dst"])] = edges["shared_customers"]
    overlap = (shared + shared.T) / np.sqrt(np.outer(customers, customers))
    rank = (-overlap.round(9)).argsort(kind="stable").argsort()
    best = (rank < LINKS_EACH) & (overlap > 0)
    return best | best.T


def _layout(linked: np.ndarray) -> np.ndarray:
    """t-SNE of the number of links between merchants, laid lengthwise to fill the frame."""
    size = np.array([WIDTH, HEIGHT])
    if len(linked) == 1:
        return size[None] / 2
    hops = shortest_path(linked, unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    layout = TSNE(perplexity=len(hops) / 6, metric="precomputed", init="random", random_state=0)
    with threadpool_limits(1):  # on a busy machine, its threads spend minutes waiting on each other
        points = PCA().fit_transform(layout.fit_transform(hops).astype(float))
    points -= points.min(axis=0)
    return MARGIN + points / points.max(axis=0).clip(1e-9) * (size - 2 * MARGIN)


def _apart(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Nudge overlapping discs off each other."""
    for _ in range(40):
        offsets = points[:, None] - points
        distances = np.linalg.norm(offsets, axis=2).clip(1e-9)
        overlaps = (radius[:, None] + radius + 2 - distances).clip(0)
        points = points + (offsets * (overlaps / distances)[..., None]).sum(axis=1) / 2
        points = points.clip(MARGIN, [WIDTH - MARGIN, HEIGHT - MARGIN])
    return points


def _labels(nodes: pd.DataFrame) -> list[tuple[str, float, float]]:
    """Names above the largest discs, less any that would run into a larger one's."""
    labels: list[tuple[str, float, float]] = []
    for name, x, y, radius in nodes.nlargest(LABELS, "radius")[["name", "x", "y", "radius"]].values:
        text = name if len(name) <= _LABEL_LETTERS else name[: _LABEL_LETTERS - 1] + "…"
        half = len(text) * _LETTER_WIDTH / 2
        x, y = min(max(x, half), WIDTH - half), max(y - radius - 4, _LINE_HEIGHT * 0.75)
        if all(
            abs(y - at_y) > _LINE_HEIGHT or abs(x - at_x) > half + len(other) * _LETTER_WIDTH / 2
            for other, at_x, at_y in labels
        ):
            labels.append((text, round(x, 1), round(y, 1)))
    return labels
