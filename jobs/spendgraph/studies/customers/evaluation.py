"""The likelihood tables of Torrens and Tabakovic (section 5.6), out of time."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spendgraph.core import metrics
from spendgraph.core.errors import NotEnoughData
from spendgraph.core.examples import Examples
from spendgraph.customers import likelihood
from spendgraph.customers.model import DEMOGRAPHICS, LikelihoodModel
from spendgraph.kernels.rfm import MONTH_DAYS, PAPER_FEATURES
from spendgraph.settings import LikelihoodSettings
from spendgraph.studies.customers import plots

THRESHOLDS = (0.5, 0.6, 0.7)
OURS = "forest: habits"


def compare(
    examples: Examples, settings: LikelihoodSettings, seed: int
) -> tuple[dict[str, pd.DataFrame], dict[str, Figure]]:
    """Every model learns from the earlier cut-offs, and is judged on the latest."""
    evaluated, earlier = likelihood.split(examples.index, settings, seed)
    if evaluated.empty:
        raise NotEnoughData(likelihood.SHORTAGE)
    evaluated, earlier = (examples.apply(rows, pd.DataFrame) for rows in (evaluated, earlier))
    bought = (evaluated["wait"] <= MONTH_DAYS).to_numpy()
    chances = pd.DataFrame(
        dict(_candidates(examples, earlier, evaluated, settings, seed)), evaluated.index
    ).clip(0, 1)
    models = pd.DataFrame({name: _figures(bought, chances[name].to_numpy()) for name in chances}).T
    models.insert(1, "gain", 1 - models["rmse"] / models["rmse"]["baseline"])

    errors = chances[["baseline", OURS]].sub(bought, axis=0) ** 2
    groups = errors.groupby(evaluated["category"], observed=True)
    categories = np.sqrt(groups.mean()).assign(
        buyers=pd.Series(bought, evaluated.index)
        .groupby(evaluated["category"], observed=True)
        .sum()
    )
    categories["gain"] = 1 - categories[OURS] / categories["baseline"].replace(0, np.nan)
    return {
        f"A purchase in the last {MONTH_DAYS} days, "
        f"for {len(evaluated):,} customer-category pairs": (
            models.rename_axis("model").reset_index()
        ),
        "RMSE by category": categories.nlargest(20, "buyers").reset_index(),
    }, plots.figures(evaluated, bought, chances)


def _candidates(
    examples: Examples,
    earlier: pd.DataFrame,
    evaluated: pd.DataFrame,
    settings: LikelihoodSettings,
    seed: int,
) -> Iterator[tuple[str, np.ndarray]]:
    yield "baseline", evaluated["months"].to_numpy(float)

    def scaled(rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        """As in the paper, the regressions take the logarithms of counts and amounts."""
        return (
            rows[names]
            .astype(float)
            .assign(**{n: np.log1p(rows[n]) for n in names if n in PAPER_FEATURES[1:]})
        )

    bought = earlier["wait"] <= MONTH_DAYS
    people = [name for name in DEMOGRAPHICS if name in earlier and earlier[name].nunique() > 1]
    variants = {" + ".join(v): list(v) for n in (1, 2, 3) for v in combinations(PAPER_FEATURES, n)}
    if people:
        variants["all three + demographics"] = [*PAPER_FEATURES, *people]
    for variant, names in variants.items():
        known, new = scaled(earlier, names), scaled(evaluated, names)
        yield f"linear: {variant}", LinearRegression().fit(known, bought).predict(new)
        if bought.nunique() == 2:
            logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(known, bought)
            yield f"logistic: {variant}", logistic.predict_proba(new)[:, 1]

    habits = likelihood.feature_names(earlier, settings.model_copy(update={"features": "habits"}))
    one_tree = settings.model_copy(
        update={"trees": 1}
    )  # Spark then neither bags nor hides features
    for label, names, options in (
        ("tree: all three", list(PAPER_FEATURES), one_tree),
        ("forest: all three", list(PAPER_FEATURES), settings),
        (OURS, [name for name in habits if name not in DEMOGRAPHICS], settings),
    ):
        for suffix, more in [("", []), *[(" + demographics", people)] * bool(people)]:
            forest = likelihood.fit(examples, earlier, names + more, options, seed)
            yield label + suffix, LikelihoodModel(forest=forest).predict(evaluated)


def _figures(bought: np.ndarray, chance: np.ndarray) -> dict[str, float]:
    figures = {"rmse": metrics.rmse(bought, chance)}
    for threshold in THRESHOLDS:
        said = chance >= threshold
        figures[f"precision@{threshold}"] = bought[said].mean() if said.any() else np.nan
        figures[f"recall@{threshold}"] = said[bought].mean() if bought.any() else np.nan
    return figures
