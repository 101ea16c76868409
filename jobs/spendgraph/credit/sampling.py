"""Folds and stratified samples, as row positions."""

import numpy as np

FOLDS = 5


def merchants_by_outcome(defaulted: np.ndarray, merchants: np.ndarray) -> tuple[int, int]:
    """How many merchants have a repayment, and how many a default."""
    return len(np.unique(merchants[~defaulted])), len(np.unique(merchants[defaulted]))


def merchant_folds(
    defaulted: np.ndarray, merchants: np.ndarray, rng: np.random.Generator, folds: int = FOLDS
) -> list[np.ndarray]:
    """One mask of held-out rows per fold. A merchant's rows stay together.

    Merchants are dealt like cards, in order of their share of defaults, so every fold gets both
    outcomes. There are fewer folds if an outcome has too few merchants for that.
    """
    folds = min(folds, *merchants_by_outcome(defaulted, merchants))
    _, merchant = np.unique(merchants, return_inverse=True)
    default_share = np.bincount(merchant, defaulted) / np.bincount(merchant)
    deck = np.lexsort((rng.random(len(default_share)), default_share))
    fold = np.argsort(deck)[merchant] % folds
    return [fold == number for number in range(folds)]


def stratified_sample(
    defaulted: np.ndarray, limit: int, rng: np.random.Generator, *, replace: bool = False
) -> np.ndarray:
    """At most `limit` rows. The commoner outcome is thinned first, until the two are level."""
    rare, common = sorted((np.flatnonzero(defaulted), np.flatnonzero(~defaulted)), key=len)
    rare = rng.choice(rare, min(len(rare), limit // 2), replace=replace)
    common = rng.choice(common, min(len(common), limit - len(rare)), replace=replace)
    return np.sort(np.concatenate([rare, common]))
