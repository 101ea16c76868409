"""Random numbers that are functions of ids, which no row order or partitioning can change."""

import hashlib
from collections.abc import Sequence

import numpy as np
from pandas.util import hash_array


def hash_ids(ids: Sequence[str] | np.ndarray) -> np.ndarray:
    """64 bits for each id: SipHash under a fixed key."""
    return hash_array(np.asarray(ids, object), hash_key="spendgraph-ids-1", categorize=False)


def uniform(first: np.ndarray, second: np.ndarray | np.uint64, *purpose: object) -> np.ndarray:
    """A number strictly between 0 and 1 for each pair of hashes, independent for each purpose."""
    digest = hashlib.sha256("|".join(map(str, purpose)).encode()).digest()
    bits = first ^ _mix(np.atleast_1d(second) ^ np.uint64(int.from_bytes(digest[:8])))
    return ((_mix(bits) >> np.uint64(12)) + 0.5) / 2.0**52


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
