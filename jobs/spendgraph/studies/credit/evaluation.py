"""The credit-risk paper's comparison, on the user's decisions."""

import numpy as np
import pandas as pd

from spendgraph.credit.calibration import grades
from spendgraph.credit.candidates import SERVABLE, Trainer
from spendgraph.credit.history import Decisions, arrange
from spendgraph.credit.mapping import Mapper, map_in_turn
from spendgraph.credit.metrics import deciles, stability_index
from spendgraph.credit.preparation import Numeric, describe
from spendgraph.credit.scorecard import choose
from spendgraph.credit.settings import CreditSettings
from spendgraph.credit.validation import Validation, validate
from spendgraph.studies.credit import rivals

COMPARED: dict[str, Trainer] = {
    **SERVABLE,
    "single SVM": rivals.train_single_svm,
    "majority voting": rivals.train_voting,
    "neural network": rivals.train_network,
    "fuzzy neural ensemble": rivals.train_fuzzy_networks,
}


def compare(
    features: pd.DataFrame,
    defaulted: pd.Series,
    decided: pd.Series,
    merchants: pd.Series,
    settings: CreditSettings,
    seed: int,
    mapper: Mapper = map_in_turn,
    known_on: pd.Series | None = None,
) -> dict[str, pd.DataFrame]:
    """Titled tables, on the folds that `fit_scorecard` uses. Stability needs two dates or more."""
    history = arrange(features, defaulted, decided, merchants, settings, seed, known_on)
    validation = validate(history, COMPARED, settings, seed, mapper)
    models = validation.figures().reset_index()
    models["sample_size"] = validation.evaluated.sum()
    models["serves"] = models.candidate == choose(validation, settings)
    tables = {
        f"Models ({validation.segment})": models,
        f"Calibration by grade ({validation.segment})": _calibration(validation, settings),
    }
    later = _second_half(history) if validation.evaluated.all() else validation.evaluated
    if later.any():
        periods = f"PSI, before and from {history.decided[later].min()}"
        tables[f"Stability of scores ({periods})"] = _score_stability(validation, later)
        tables[f"Stability of indicators ({periods})"] = _indicator_stability(history, later)
    return tables


def _calibration(validation: Validation, settings: CreditSettings) -> pd.DataFrame:
    """One row per candidate and grade: the default rate it predicted, and the one observed."""
    evaluated = validation.history[validation.evaluated]
    rows = []
    for name, column in validation.probabilities[validation.evaluated].items():
        probabilities = column.to_numpy()
        graded = grades(probabilities, settings.grade_bounds)
        for grade in np.unique(graded):
            members = graded == grade
            weights, defaulted = evaluated.weights[members], evaluated.defaulted[members]
            rows.append(
                {
                    "candidate": name,
                    "grade": str(grade),
                    "decisions": round(weights.sum()),
                    "defaults": round(weights @ defaulted),
                    "predicted_rate": np.average(probabilities[members], weights=weights),
                    "observed_rate": np.average(defaulted, weights=weights),
                }
            )
    return pd.DataFrame(rows)


def _second_half(history: Decisions) -> np.ndarray:
    """The split between dates that is nearest to even; empty if there is one date."""
    dates, counts = np.unique(history.decided, return_counts=True)
    return history.decided > dates[np.abs(counts.cumsum() - len(history) / 2).argmin()]


def _score_stability(validation: Validation, later: np.ndarray) -> pd.DataFrame:
    rows = [
        (name, stability_index(deciles(column.to_numpy()), later, validation.history.weights))
        for name, column in validation.probabilities.items()
    ]
    return pd.DataFrame(rows, columns=["candidate", "psi"])


def _indicator_stability(history: Decisions, later: np.ndarray) -> pd.DataFrame:
    """One row per indicator, the least stable first. Missing values have a bin of their own."""
    rows = []
    for indicator in describe(history.features, history.merchants):
        if isinstance(indicator, Numeric):
            bins = deciles(indicator.ranks(history.features))
        else:
            bins = indicator.codes(history.features)
        rows.append((str(indicator.name), stability_index(bins, later, history.weights)))
    table = pd.DataFrame(rows, columns=["indicator", "psi"]).round(9)
    return table.sort_values(["psi", "indicator"], ascending=[False, True], ignore_index=True)
