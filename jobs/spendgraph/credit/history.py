"""Past credit decisions, in a fixed order and of bounded size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spendgraph.core.errors import NotEnoughData
from spendgraph.credit.sampling import merchants_by_outcome, stratified_sample
from spendgraph.credit.settings import CreditSettings


@dataclass(frozen=True)
class Decisions:
    """One row per decision. `weights` is how many decisions each stands for after sampling."""

    features: pd.DataFrame
    defaulted: np.ndarray
    decided: np.ndarray
    known_on: np.ndarray
    """When its outcome was."""
    merchants: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.defaulted)

    def __getitem__(self, rows: np.ndarray) -> Decisions:
        return Decisions(
            self.features.iloc[rows],
            self.defaulted[rows],
            self.decided[rows],
            self.known_on[rows],
            self.merchants[rows],
            self.weights[rows],
        )

    @property
    def default_rate(self) -> float:
        return float(np.average(self.defaulted, weights=self.weights))


def arrange(
    features: pd.DataFrame,
    defaulted: pd.Series,
    decided: pd.Series,
    merchants: pd.Series,
    settings: CreditSettings,
    seed: int,
    known_on: pd.Series | None = None,
) -> Decisions:
    """The decisions with a known outcome, whatever order they came in. Rows match by position.

    Without `known_on`, each outcome counts as known on the day after its decision.
    """
    outcomes = defaulted.to_numpy(dtype=float, na_value=np.nan)
    dates = pd.to_datetime(decided).to_numpy(dtype="datetime64[D]")
    known = (
        dates + np.timedelta64(1, "D")
        if known_on is None
        else pd.to_datetime(known_on).to_numpy("datetime64[D]")
    )
    ids, _ = pd.factorize(merchants.astype(str), sort=True)
    order = np.lexsort((_fingerprints(features), outcomes, ids, dates))
    order = order[~np.isnan(outcomes[order]) & ~np.isnat(dates[order])]
    bad = outcomes[order] > 0

    kept = stratified_sample(bad, settings.max_training_rows, np.random.default_rng(seed))
    rows = order[kept]
    _require_both_outcomes(bad[kept], ids[rows], settings.min_defaults)
    weight_by_outcome = np.bincount(bad) / np.bincount(bad[kept])
    return Decisions(
        features.iloc[rows].reset_index(drop=True),
        bad[kept],
        dates[rows],
        known[rows],
        ids[rows],
        weight_by_outcome[bad[kept].astype(int)],
    )


def _require_both_outcomes(defaulted: np.ndarray, merchants: np.ndarray, needed: int) -> None:
    repaid, failed = merchants_by_outcome(defaulted, merchants)
    for count, outcome in ((failed, "defaulted"), (repaid, "repaid")):
        if count < needed:
            raise NotEnoughData(
                f"Credit scoring needs {needed} merchants that {outcome} (credit.min_defaults), "
                f"and the decisions whose horizon has passed hold {count}."
            )


def _fingerprints(features: pd.DataFrame) -> np.ndarray:
    """A hash of each row, to order two decisions on one merchant and one day."""
    if features.empty:
        return np.zeros(len(features))
    columns = sorted(features.columns, key=str)
    return pd.util.hash_pandas_object(features[columns], index=False).to_numpy()
