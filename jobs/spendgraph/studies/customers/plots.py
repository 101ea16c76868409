"""The targeting paper's Figures 2 to 6: how the simple models follow what customers did."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from spendgraph.kernels.rfm import PAPER_FEATURES

BANDS = 15
_AXES = ("Share of past months with a purchase", "Past purchases", "Past spend")


def figures(
    evaluated: pd.DataFrame, bought: np.ndarray, chances: pd.DataFrame
) -> dict[str, Figure]:
    """`chances` has a column for each model of evaluation.py, with a row for each of `judged`."""
    found = {}
    for name, label in zip(PAPER_FEATURES, _AXES, strict=True):
        models = chances.filter(items=["baseline", f"linear: {name}", f"logistic: {name}"])
        figure = _curves(banded(evaluated[name], models.assign(observed=bought)), label)
        figure.axes[0].set_xscale("linear" if name == PAPER_FEATURES[0] else "symlog")
        found[f"Chance of a purchase by {name}"] = figure
    multiple = chances[f"linear: {' + '.join(PAPER_FEATURES)}"]
    curves = banded(multiple, pd.DataFrame({"predicted": multiple, "observed": bought}))
    found["Multiple regression against what happened"] = _curves(curves, "Predicted chance")
    found["Errors of the multiple regression"] = errors = Figure((6, 4.5), layout="constrained")
    axes = errors.subplots()
    axes.hist(multiple - bought, np.linspace(-1, 1, 41).tolist())
    axes.set(xlabel="Predicted chance, less 1 for a purchase", ylabel="Customer-category pairs")
    return found


def banded(values: pd.Series, columns: pd.DataFrame) -> pd.DataFrame:
    """The columns' means in bands of equal size, by each band's mean value. Ties stay together."""
    band = np.floor(BANDS * (values.rank(method="min") - 1) / len(values))
    return columns.groupby(band).mean().set_axis(values.groupby(band).mean())


def _curves(means: pd.DataFrame, label: str) -> Figure:
    figure = Figure((6, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, curve in means.items():
        axes.plot(curve, marker=".", label=name, color="red" if name == "observed" else None)
    axes.set(xlabel=label, ylabel="Chance of a purchase in 30 days", ylim=(0, 1))
    axes.legend()
    return figure
