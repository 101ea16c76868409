"""The served credit model: chosen on validation, calibrated, graded and explained."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from spendgraph.core.metrics import METRICS, MIN_EVALUATED_ROWS
from spendgraph.credit.calibration import Sigmoid, fit_sigmoid, grades
from spendgraph.credit.candidates import SERVABLE, Boosted, Logistic, Scorer
from spendgraph.credit.ensemble import Integral
from spendgraph.credit.history import arrange
from spendgraph.credit.mapping import Mapper, map_in_turn
from spendgraph.credit.reasons import Points, fit_points
from spendgraph.credit.settings import CreditSettings
from spendgraph.credit.validation import BASELINE, Validation, validate


@dataclass(frozen=True)
class Scorecard:
    """`name` is ensemble, logistic, boosting or baseline, which has no scorer."""

    name: str
    scorer: Integral | Logistic | Boosted | Scorer | None
    sigmoid: Sigmoid
    points: Points
    grade_bounds: tuple[float, ...]

    def score(self, features: pd.DataFrame, mapper: Mapper = map_in_turn) -> pd.DataFrame:
        """default_probability, grade and reasons for each row, under the same index."""
        scores = (
            self.scorer(features, mapper)
            if self.scorer and len(features)
            else np.zeros(len(features))
        )
        probabilities = self.sigmoid(scores)
        return pd.DataFrame(
            {
                "default_probability": probabilities,
                "grade": grades(probabilities, self.grade_bounds),
                "reasons": pd.Series(self.points.reasons(features), dtype=object).to_numpy(),
            },
            index=features.index,
        )


def fit_scorecard(
    features: pd.DataFrame,
    defaulted: pd.Series,
    decided: pd.Series,
    merchants: pd.Series,
    settings: CreditSettings,
    seed: int,
    mapper: Mapper = map_in_turn,
    known_on: pd.Series | None = None,
) -> tuple[Scorecard, pd.DataFrame]:
    """Validate the candidates on one row per past decision, and refit the winner on them all.

    The winner is calibrated on its held-out scores, weighted to the true default rate. Beside it
    come the metrics of each candidate.
    """
    history = arrange(features, defaulted, decided, merchants, settings, seed, known_on)
    validation = validate(history, SERVABLE, settings, seed, mapper)
    name = choose(validation, settings)
    metrics = _metric_rows(validation)
    if name == BASELINE:
        base_rate = Sigmoid(0, logit(history.default_rate))
        no_points = Points([], np.empty(0), fidelity=1)
        return Scorecard(name, None, base_rate, no_points, settings.grade_bounds), metrics

    scorer = SERVABLE[name](history, settings, seed, mapper)
    sigmoid = fit_sigmoid(validation.scores[name].to_numpy(), history.defaulted, history.weights)
    points = fit_points(lambda probes: sigmoid.slope * scorer(probes, map_in_turn), history, seed)
    metrics.loc[len(metrics)] = [name, "reasons_r2", "training", points.fidelity, 0.0, len(history)]
    return Scorecard(name, scorer, sigmoid, points, settings.grade_bounds), metrics


def choose(validation: Validation, settings: CreditSettings) -> str:
    """The allowed candidate with the best AUC, among those that beat the base rate.

    To beat it takes a lower Brier score and an AUC interval above 0.5, on at least 200 rows.
    """
    figures = validation.figures().round(9)
    allowed = figures.loc[list(SERVABLE) if settings.model == "best" else [settings.model]]
    better = allowed[(allowed.brier < figures.brier[BASELINE]) & (allowed.auc_low > 0.5)]
    if better.empty or validation.evaluated.sum() < MIN_EVALUATED_ROWS:
        return BASELINE
    return str(better.auc.idxmax())


def _metric_rows(validation: Validation) -> pd.DataFrame:
    figures = validation.figures()
    rows = figures.reset_index().melt("candidate", var_name="metric")
    return rows.assign(
        segment=validation.segment,
        baseline=rows.metric.map(figures.loc[BASELINE]),
        sample_size=validation.evaluated.sum(),
    )[METRICS]
