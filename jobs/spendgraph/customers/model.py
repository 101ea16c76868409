"""The purchase-likelihood model, as it is stored and as it scores. No Spark."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from spendgraph.kernels.forest import Forest
from spendgraph.kernels.rfm import MONTH_DAYS, RfmFeatures

KNOTS = np.linspace(0, 1, 41) ** 2
"""The 30-day likelihoods at which a horizon's curve is kept."""
TRAITS = ("gender", "marital_status", "education", "job_type")
DEMOGRAPHICS = ("age", "income", *TRAITS)


class LikelihoodModel(BaseModel):
    forest: Forest | None = None
    """Without one, the baseline serves: the share of past months with a purchase."""
    popularity: dict[str, float] = {}
    """The share of shopping days that include each category."""
    levels: dict[str, list[str]] = {}
    """The values of each demographic trait, if the forest sees them."""
    curves: dict[int, list[float]] = {}
    """For each horizon in days, the likelihood at each of KNOTS."""

    @property
    def name(self) -> str:
        return "forest" if self.forest else "baseline"

    def features(self, rows: RfmFeatures, people: pd.DataFrame) -> dict[str, np.ndarray]:
        """The habits and, if asked for, the demographics; `people` is in customer number order."""
        if not self.levels:
            return rows.features
        coded = {name: people[name].fillna(-1).to_numpy(float) for name in ("age", "income")}
        coded |= {t: pd.Index(levels).get_indexer(people[t]) for t, levels in self.levels.items()}
        return rows.features | {name: values[rows.customer] for name, values in coded.items()}

    def predict(self, features: dict[str, np.ndarray] | pd.DataFrame) -> np.ndarray:
        """The chance of a purchase in the next 30 days."""
        if not self.forest:
            return np.asarray(features["months"])
        columns = [features[name] for name in self.forest.features]
        return self.forest.predict(np.stack(columns, axis=1, dtype=np.float32))[:, 0].clip(0, 1)

    def curve(self, days: int) -> np.ndarray:
        """The chance of a purchase within so many days, at each of KNOTS.

        Between learnt horizons it is interpolated on the logarithm of days; past the longest, it
        stays there. With none learnt, the days are taken to be independent.
        """
        if not self.curves:
            return 1 - (1 - KNOTS) ** (days / MONTH_DAYS)
        horizons = sorted(self.curves)
        by_knot = np.array([self.curves[horizon] for horizon in horizons]).T
        return np.array([np.interp(np.log(days), np.log(horizons), knot) for knot in by_knot])
