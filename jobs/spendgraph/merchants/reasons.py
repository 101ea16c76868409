"""Why a forest scored a merchant as it did: what changes if a feature is made typical."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from spendgraph.kernels.forest import Forest

MAX_REASONS = 3
LEAST_EFFECT = 0.005


def effects(
    forest: Forest,
    rows: pd.DataFrame,
    typical: pd.Series,
    groups: Iterable[tuple[str, ...]],
    column: np.ndarray | int,
) -> np.ndarray:
    """Rows x groups: how far that column's chance falls with the group's features typical."""
    at = np.arange(len(rows))

    def chance(features: pd.DataFrame) -> np.ndarray:
        return forest.predict(features[forest.features].to_numpy())[at, column]

    made_typical = (rows.assign(**typical[list(group)]) for group in groups)
    return chance(rows)[:, None] - np.column_stack(list(map(chance, made_typical)))


def strongest(phrases: pd.DataFrame, weights: np.ndarray) -> list[list[str]]:
    """Each row's phrases that weigh most, heaviest first. A null phrase is never given."""
    weights = np.where(phrases.notna(), weights.round(9), 0)
    order = np.argsort(-weights, axis=1, kind="stable")[:, :MAX_REASONS]
    return [
        [texts[n] for n in chosen if weight[n] >= LEAST_EFFECT]
        for texts, weight, chosen in zip(phrases.to_numpy(), weights, order, strict=True)
    ]
