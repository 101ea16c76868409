"""Measures, and rows of model_metrics, that the models share."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
lazy from sklearn.metrics import roc_auc_score

lazy from spendgraph.kernels.forest import Forest

MIN_EVALUATED_ROWS = 200
"""A model serves only if it beats its baseline on this many later rows."""

METRICS = ["candidate", "metric", "segment", "value", "baseline", "sample_size"]


def metric_rows(rows: Iterable[tuple] = ()) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=METRICS).astype({"value": float, "baseline": float})


def as_served(
    rows: pd.DataFrame, outcome: str, score: str | list[str], **measures: Callable[..., float]
) -> pd.DataFrame:
    """Rows of metrics for each model_id, from columns of its scores and of their outcomes."""
    return metric_rows(
        (
            model_id,
            name,
            "served",
            measure(own[outcome].to_numpy(), own[score].to_numpy()),
            None,
            len(own),
        )
        for model_id, own in rows.groupby("model_id")
        for name, measure in measures.items()
    )


def auc(happened: np.ndarray, chance: np.ndarray) -> float:
    """The area under the ROC curve; 0.5 where it always or never happened."""
    return (
        float(roc_auc_score(happened, chance.round(9)))
        if 0 < happened.sum() < len(happened)
        else 0.5
    )


def rmse(happened: np.ndarray, chance: np.ndarray) -> float:
    return float(np.sqrt(np.mean((happened - chance) ** 2)))


def calibration(candidate: str, happened: np.ndarray, chance: np.ndarray) -> list[tuple]:
    """For each tenth of the scale, how often it happened, beside the mean prediction."""
    band = np.minimum(chance * 10, 9).astype(int)
    return [
        (
            *(candidate, "calibration", f"{n / 10:.1f}-{(n + 1) / 10:.1f}"),
            *(happened[band == n].mean(), chance[band == n].mean(), int((band == n).sum())),
        )
        for n in np.unique(band)
    ]


def calibration_error(happened: np.ndarray, chance: np.ndarray) -> float:
    """The mean gap between those two, weighted by rows."""
    bands = calibration("", happened, chance)
    return sum(abs(seen - said) * rows for *_, seen, said, rows in bands) / max(len(chance), 1)


def importances(forest: Forest, rows: int) -> list[tuple]:
    pairs = zip(forest.features, forest.importances, strict=True)
    return [("forest", "importance", name, share, None, rows) for name, share in pairs]
