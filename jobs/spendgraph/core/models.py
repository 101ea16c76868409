"""What a training job hands over, and what a scoring job is handed."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd

from spendgraph.kernels.drift import Reference


@dataclass(frozen=True)
class Trained[T]:
    method: str
    model: T
    reference: Reference | None = None
    """The inputs and the scores that it learnt from."""


@dataclass(frozen=True)
class Served[T]:
    id: str
    as_of: date
    method: str
    model: T
    reference: Reference | None

    def drift(self, counts: Any) -> pd.DataFrame:
        """Rows of model_drift, from the reference's tally of what it has scored."""
        if not self.reference or counts is None:
            return pd.DataFrame()
        return self.reference.compare(counts).assign(model_id=self.id)

    def drift_of(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The same, from the inputs and the scores themselves."""
        reference = self.reference
        return self.drift(reference and reference.tally(rows.reindex(columns=list(reference.bins))))


def names_of(served: Served | None) -> dict[str, str | None]:
    """The columns by which a scored row names its model."""
    if served:
        return {"model": served.method, "model_id": served.id}
    return {"model": "baseline", "model_id": None}
