"""Scoring with a model that awaits approval, beside the one that serves."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.declare import Job, Model


def shadow(model: Model, jobs: list[Job]) -> Job:
    """The job that scores with this model, but writing only shadow_scores."""
    (job,) = (job for job in jobs if model.scores in job.writes)
    (keyword,) = (keyword for keyword, used in job.uses.items() if used is model)
    fixed = job.function.func, job.writes.index(model.scores), model.score, keyword
    return replace(
        job,
        name=f"{model.name}_shadow",
        function=partial(_scores, *fixed, **job.function.keywords),
        uses={keyword: model} | job.uses,
        writes=(tables.SHADOW_SCORES,),
        optional=True,
        shadow=True,
        amendment=None,
    )


def _scores(
    function: Callable, position: int, score: str, keyword: str, *, as_of: date, **inputs: Any
) -> DataFrame:
    rows = function(**inputs, as_of=as_of)[position]
    absent = tables.SHADOW_SCORES.columns.keys() - rows.columns
    own = {"score": F.col(score), "model_id": F.lit(inputs[keyword].id)}
    return rows.withColumns(dict.fromkeys(absent, F.lit(None).cast("string")) | own)
