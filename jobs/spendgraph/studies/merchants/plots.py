"""The figures of `evaluate performance`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from spendgraph.studies.merchants.audits import MEASURES, MONTHS, monthly_series

COLOURS = {"poor": "#d55e00", "medium": "#999999", "well": "#0072b2"}


def pca(features: pd.DataFrame, labels: pd.Series) -> Figure:
    points = PCA(2, svd_solver="full").fit_transform(features)
    return _scatter(points, labels, "principal component")


def tsne(vectors: pd.DataFrame, labels: pd.Series, seed: int) -> Figure:
    model = TSNE(perplexity=min(30, len(vectors) / 4), max_iter=500, random_state=seed)
    return _scatter(model.fit_transform(vectors), labels, "t-SNE axis")


def _scatter(points: np.ndarray, labels: pd.Series, axis_name: str) -> Figure:
    figure = Figure((6, 4.5), layout="constrained")
    axes = figure.subplots()
    # One call, so that no label is painted over the others.
    axes.scatter(points[:, 0], points[:, 1], c=labels.map(COLOURS), s=8, alpha=0.7, linewidths=0)
    for label, colour in COLOURS.items():
        axes.scatter([], [], c=colour, label=label)
    axes.set(xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2")
    axes.legend()
    return figure


def importance(table: pd.DataFrame) -> Figure:
    top = table.head(25)[::-1]
    figure = Figure((7, 1 + 0.22 * len(top)), layout="constrained")
    axes = figure.subplots()
    axes.barh(top["feature"], top["accuracy lost"], xerr=top["standard error"])
    axes.set_xlabel("accuracy lost when shuffled, with its standard error")
    return figure


def correlations(matrix: pd.DataFrame) -> Figure:
    side = 3 + 0.18 * len(matrix)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1), label="Spearman", shrink=0.6)
    axes.set_xticks(range(len(matrix)), matrix.columns, rotation=90, fontsize=8)
    axes.set_yticks(range(len(matrix)), matrix.index, fontsize=8)
    return figure


def inequality(districts: pd.DataFrame) -> Figure:
    figure = Figure((6, 3), layout="constrained")
    axes = figure.subplots()
    axes.hist(districts["inequality"], bins=20, range=(0, 1))
    axes.set(xlabel="inequality of labels", ylabel="districts")
    return figure


def matched_slopes(groups: list[tuple[pd.Series, pd.Series]], monthly: pd.DataFrame) -> Figure:
    """One pair from each of the three largest matched groups, with least-squares lines."""
    largest = sorted(groups, key=lambda group: -len(group[0]) * len(group[1]))[:3]
    figure = Figure((1 + 3 * len(largest), 6), layout="constrained")
    grid = figure.subplots(len(MEASURES), len(largest), sharex=True, squeeze=False)
    for row, measure in zip(grid, MEASURES, strict=True):
        row[0].set_ylabel(measure)
        for axes, (well, poor) in zip(row, largest, strict=True):
            pair = monthly_series(monthly, pd.concat([well[:1], poor[:1]]), measure)
            for label, values in zip(("well", "poor"), pair.to_numpy(), strict=True):
                line = np.polyval(np.polyfit(MONTHS, values, 1), MONTHS)
                axes.plot(MONTHS, values, "o", markersize=3, color=COLOURS[label], label=label)
                axes.plot(MONTHS, line, color=COLOURS[label])
            axes.axvline(6.5, color="black", linewidth=0.5)
    grid[0, 0].legend()
    figure.supxlabel("month; the cut-off follows the sixth")
    return figure
