"""Stems that are one name misspelt, abbreviated or cut short."""

from collections.abc import Collection, Iterable, Mapping
from math import log

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

NEIGHBOURS = 4
SAME = 0.9
CLOSE = 0.75
# Words in a few dozen names say little about which of them are rare.
MIN_VOCABULARY = 300


def as_arrow(texts: Collection[str | None]) -> pa.Array:
    array = pa.array(texts, pa.large_string(), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def is_in(texts: pa.Array, wanted: Collection[str]) -> np.ndarray:
    return pc.is_in(texts, as_arrow(wanted), skip_nulls=True).to_numpy(zero_copy_only=False)


def word_counts(
    stems: pa.Array, wanted: Collection[str], skip_first: bool = False
) -> dict[str, int]:
    """How often the stems hold each wanted word that they hold at all."""
    words = pc.list_slice(pc.ascii_split_whitespace(stems.drop_null()), int(skip_first)).flatten()
    counts = words.filter(is_in(words, wanted)).value_counts()
    return dict(zip(*(column.to_pylist() for column in counts.flatten()), strict=True))


def word_weights(stems: Iterable[str], all_stems: pa.Array) -> dict[str, float]:
    """The squared inverse frequency of each word of the stems, so that rare words decide."""
    counts = word_counts(all_stems, " ".join(stems).split())
    total = max(len(all_stems), MIN_VOCABULARY)
    weights = {count: log(1 + total / (count + 2)) ** 2 for count in set(counts.values())}
    return {word: weights[count] for word, count in counts.items()}


def abbreviates(short: str, word: str) -> bool:
    """Whether `short` is the start of `word`, or its consonants: mktp, cdn, amzn."""
    if not 3 <= len(short) < len(word) or short[0] != word[0] or not word.isalpha():
        return False
    if word.startswith(short):
        return True
    letters = iter(word)
    return set(short[-2:]).isdisjoint("aeiou") and all(letter in letters for letter in short)


def similarity(one: str, other: str, weights: Mapping[str, float]) -> float:
    """The weighted share of two stems' words that have a counterpart in the other stem."""
    left, right = one.split(), other.split()
    short, long = sorted(("".join(left), "".join(right)), key=len)
    if len(short) >= 18 and long.startswith(short):
        return SAME
    total = sum(weights[word] for word in left + right)
    matched = 0.0
    for word in list(left):
        if word in right:
            matched += 2 * weights[word]
            left.remove(word)
            right.remove(word)
    for word in list(left):
        for twin in right:
            if _misspelt(word, twin) or abbreviates(word, twin) or abbreviates(twin, word):
                # A misspelling is rare, but says no more than the word that it stands for.
                total -= abs(weights[word] - weights[twin])
                matched += 1.7 * min(weights[word], weights[twin])
                left.remove(word)
                right.remove(twin)
                break
    if left and right:
        # Each has a word of its own, as in Hotel Rio Verde and Hotel Rio Branco.
        total += min(sum(weights[word] for word in words) for words in (left, right))
    return matched / total


def spelling_links(
    stems: np.ndarray,
    trades: np.ndarray,
    weights: Mapping[str, float],
    among: np.ndarray | None = None,
) -> np.ndarray:
    """Pairs of positions of stems that are one name; with `among`, only pairs that touch it."""
    pairs = _neighbours(stems, trades, weights, among)
    rough = process.cpdist(*stems[pairs.T], scorer=fuzz.token_set_ratio, score_cutoff=75)
    pairs = pairs[rough > 0]
    scores = np.array([similarity(one, other, weights) for one, other in stems[pairs].tolist()])
    # A loose match counts only if it is the shorter stem's best, so that a short name doesn't
    # join all the businesses that contain it.
    best = np.zeros(len(stems))
    np.maximum.at(best, pairs.ravel(), scores.repeat(2))
    lengths = np.fromiter(map(len, stems), int, len(stems))
    shorter = np.where(lengths[pairs[:, 0]] < lengths[pairs[:, 1]], pairs[:, 0], pairs[:, 1])
    return pairs[(scores >= SAME) | ((scores >= CLOSE) & (scores == best[shorter]))]


def _misspelt(one: str, other: str) -> bool:
    shorter = min(len(one), len(other))
    allowed = (shorter >= 5) + (shorter >= 9) if one.isalpha() else 0
    return OSA.distance(one, other, score_cutoff=allowed) <= allowed


def _neighbours(
    stems: np.ndarray, trades: np.ndarray, weights: Mapping[str, float], among: np.ndarray | None
) -> np.ndarray:
    """Pairs not of different trades that sort close forwards, backwards or by rarest word."""
    orders = (
        [stem.replace(" ", "") for stem in stems],
        [stem[::-1] for stem in stems],
        [" ".join(sorted(stem.split(), key=weights.__getitem__, reverse=True)) for stem in stems],
    )
    codes = []
    for keys in orders:
        order = pc.sort_indices(as_arrow(keys)).to_numpy().astype(int)
        for step in range(1, NEIGHBOURS + 1):
            one, other = order[:-step], order[step:]
            wanted = ~(np.abs(trades[one] - trades[other]) > 0)
            if among is not None:
                wanted &= among[one] | among[other]
            codes.append((np.minimum(one, other) * len(stems) + np.maximum(one, other))[wanted])
    return np.column_stack(np.divmod(np.unique(np.concatenate(codes)), max(len(stems), 1)))
