"""Scores from models that saw neither the merchant nor, where dates allow, the period."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from spendgraph.core.metrics import MIN_EVALUATED_ROWS
from spendgraph.credit.calibration import fit_sigmoid
from spendgraph.credit.candidates import Trainer
from spendgraph.credit.history import Decisions
from spendgraph.credit.mapping import Mapper, map_in_turn
from spendgraph.credit.metrics import measure
from spendgraph.credit.sampling import merchant_folds, merchants_by_outcome
from spendgraph.credit.settings import CreditSettings

BASELINE = "baseline"


@dataclass(frozen=True)
class Validation:
    """Held-out scores and probabilities for every row of the history, a column per candidate."""

    history: Decisions
    evaluated: np.ndarray
    scores: pd.DataFrame
    probabilities: pd.DataFrame

    @property
    def segment(self) -> str:
        return "cross-validated" if self.evaluated.all() else "later decisions"

    def figures(self) -> pd.DataFrame:
        """One row per candidate, the baseline last; one column per metric, on the judged rows."""
        evaluated = self.history[self.evaluated]
        figures = {
            name: measure(
                evaluated.defaulted, column.to_numpy(), evaluated.weights, evaluated.merchants
            )
            for name, column in self.probabilities[self.evaluated].items()
        }
        return pd.DataFrame.from_dict(figures, orient="index").rename_axis("candidate")


def validate(
    history: Decisions,
    trainers: dict[str, Trainer],
    settings: CreditSettings,
    seed: int,
    mapper: Mapper,
) -> Validation:
    """Score each fold of merchants by models trained on the other folds' earlier decisions.

    They learn only from outcomes that were known when the first judged decision was made. Those
    same rows' held-out scores calibrate them, so no later outcome shapes a probability.
    """
    later = later_decisions(history, settings.min_defaults)
    known = known_before(history, later)
    folds = _folds(history, known, np.random.default_rng(seed))
    tasks = [(name, held_out) for name in trainers for held_out in folds]
    results = mapper(partial(_score_fold, history, known, trainers, settings, seed), tasks)

    scores = {name: np.empty(len(history)) for name in trainers}
    for (name, held_out), result in zip(tasks, results, strict=True):
        scores[name][held_out] = result
    probabilities = {name: np.empty(len(history)) for name in trainers}
    for name, held_out in tasks:
        rows = ~held_out & known
        sigmoid = fit_sigmoid(scores[name][rows], history.defaulted[rows], history.weights[rows])
        probabilities[name][held_out] = sigmoid(scores[name][held_out])
    probabilities[BASELINE] = np.full(len(history), history[known].default_rate)
    evaluated = later if later.any() else ~later
    return Validation(history, evaluated, pd.DataFrame(scores), pd.DataFrame(probabilities))


def known_before(history: Decisions, later: np.ndarray) -> np.ndarray:
    """A mask of the outcomes that were known at the first of the later decisions."""
    return ~later & (history.known_on <= history.decided[later].min()) if later.any() else ~later


def later_decisions(history: Decisions, min_defaults: int) -> np.ndarray:
    """A mask of the last dates, with at least a quarter of the rows and at most half.

    It is the shortest such period with enough of each outcome in it and known before it, or else
    empty.
    """
    for first_date in np.unique(history.decided)[::-1]:
        later = history.decided >= first_date
        if later.mean() > 0.5:
            break
        if later.sum() >= max(len(history) / 4, MIN_EVALUATED_ROWS) and all(
            min(merchants_by_outcome(history.defaulted[side], history.merchants[side]))
            >= min_defaults
            for side in (later, known_before(history, later))
        ):
            return later
    return np.zeros(len(history), dtype=bool)


def _folds(history: Decisions, known: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Folds of merchants, balanced on the earlier rows, since those are what is trained on."""
    earlier = history[known]
    masks = merchant_folds(earlier.defaulted, earlier.merchants, rng)
    fold_of_merchant = rng.integers(len(masks), size=history.merchants.max() + 1)
    fold_of_merchant[earlier.merchants] = np.argmax(masks, axis=0)
    return [fold_of_merchant[history.merchants] == number for number in range(len(masks))]


def _score_fold(
    history: Decisions,
    known: np.ndarray,
    trainers: dict[str, Trainer],
    settings: CreditSettings,
    seed: int,
    task: tuple[str, np.ndarray],
) -> np.ndarray:
    name, held_out = task
    scorer = trainers[name](history[~held_out & known], settings, seed, map_in_turn)
    return scorer(history[held_out].features, map_in_turn)
