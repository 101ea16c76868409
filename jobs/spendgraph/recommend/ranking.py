"""What every model returns."""

from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    """Customers x places, best first. merchants is padded with -1; because is -1 for none."""

    merchants: np.ndarray
    scores: np.ndarray
    because: np.ndarray

    @classmethod
    def empty(cls, customers: int, places: int) -> Ranking:
        nobody = np.full((customers, places), -1, np.int32)
        return cls(nobody, np.zeros(nobody.shape), nobody.copy())

    def best(self, places: int) -> Ranking:
        """The places of highest score, given scores in [0, 1]. Rounds, then breaks ties by id."""
        millionths = np.rint(self.scores * 1e6).astype(np.int64)
        keys = np.where(self.merchants < 0, 1 << 32, self.merchants - (millionths << 32))
        kept = np.arange(len(keys))[:, None], np.argsort(keys, axis=1)[:, :places]
        return Ranking(self.merchants[kept], millionths[kept] / 1e6, self.because[kept])
