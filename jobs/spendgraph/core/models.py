"""What a training job hands over, and what a scoring job is handed."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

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
        """Rows of model_drift, from the `tally` of what it has scored."""
        if not self.reference or counts is None:
            return pd.DataFrame()
        return self.reference.compare(counts).assign(model_id=self.id)

    def drift_of(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The same, from the inputs and the scores themselves."""
        return self.drift(self.tally(rows)["count"].to_numpy())

    def tally(self, rows: pd.DataFrame) -> pa.Table:
        """Of the inputs and the scores of a block. The blocks' tallies add up to `counts`."""
        reference = self.reference
        counts: Any = (
            reference.tally(rows.reindex(columns=list(reference.bins))) if reference else []
        )
        return pa.table({"count": np.ravel(counts)})


def names_of(served: Served | None) -> dict[str, str | None]:
    """The columns by which a scored row names its model."""
    if served:
        return {"model": served.method, "model_id": served.id}
    return {"model": "baseline", "model_id": None}
