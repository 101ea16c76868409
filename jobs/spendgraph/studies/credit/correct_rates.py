"""The credit paper's Tables 3 to 5: correct rates on training and test rows, over ten runs."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.utils.class_weight import compute_sample_weight

from spendgraph.credit.calibration import fit_sigmoid
from spendgraph.credit.candidates import Trainer
from spendgraph.credit.history import Decisions
from spendgraph.credit.mapping import Mapper, map_in_turn
from spendgraph.credit.sampling import merchant_folds
from spendgraph.credit.settings import CreditSettings
from spendgraph.studies.credit.evaluation import COMPARED

PAPERS_MODELS = {
    name: fit for name, fit in COMPARED.items() if name not in ("logistic", "boosting")
}


def correct_rates(
    history: Decisions,
    settings: CreditSettings,
    seed: int,
    mapper: Mapper = map_in_turn,
    trainers: dict[str, Trainer] = PAPERS_MODELS,
) -> dict[str, pd.DataFrame]:
    """The first model's mean rates by outcome, and then every model's.

    As in the paper, runs ignore time: each tests a fifth of the merchants, dealt twice over.
    """
    rng = np.random.default_rng(seed)
    runs = [
        fold for _ in range(2) for fold in merchant_folds(history.defaulted, history.merchants, rng)
    ]
    tasks = [(name, tested) for name in trainers for tested in runs]
    results = mapper(partial(_run, history, trainers, settings, seed), tasks)
    rates = pd.DataFrame([row for rows in results for row in rows])
    means = rates.groupby(["rows", "model", "outcome"], sort=False)["correct"].agg(["mean", "std"])
    first, title = next(iter(trainers)), f"the mean of {len(runs)} runs"
    compared = means["mean"].unstack(["rows", "outcome"]).reindex(list(trainers))
    compared.columns = [": ".join(names) for names in compared.columns]
    tables = {
        f"Correct rate of the {first} on {part} rows, {title}": means.loc[part].loc[first]
        for part in ("training", "test")
    } | {f"Correct rates of each model, {title}": compared}
    return {name: table.reset_index() for name, table in tables.items()}


def _run(
    history: Decisions,
    trainers: dict[str, Trainer],
    settings: CreditSettings,
    seed: int,
    task: tuple[str, np.ndarray],
) -> list[dict]:
    """Each model's scores are cut where its training rows, with outcomes weighed alike, say so."""
    name, tested = task
    learnt, bad = history[~tested], history.defaulted
    scores = trainers[name](learnt, settings, seed, map_in_turn)(history.features, map_in_turn)
    alike = compute_sample_weight("balanced", learnt.defaulted)
    correct = (fit_sigmoid(scores[~tested], learnt.defaulted, alike)(scores) > 0.5) == bad
    return [
        {"model": name, "rows": part, "outcome": outcome}
        | {"correct": np.average(correct[rows & kind], weights=history.weights[rows & kind])}
        for part, rows in (("training", ~tested), ("test", tested))
        for outcome, kind in (("good", ~bad), ("bad", bad), ("all", bad | ~bad))
    ]
