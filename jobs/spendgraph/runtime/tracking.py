"""A copy of each training in MLflow. The warehouse stays the record."""

import json
import logging
import os
import re
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from spendgraph.core.errors import plain_cause
from spendgraph.settings import ModelSettings

log = logging.getLogger(__name__)

EXPERIMENT = "spendgraph"


def log_training(
    settings: ModelSettings, row: dict[str, Any], metrics: pd.DataFrame, content: bytes
) -> None:
    """`row` is the model's in `models`. A tracking server that fails stops no night."""
    uri = settings.mlflow_uri or os.environ.get("MLFLOW_TRACKING_URI")
    if uri and not find_spec("mlflow"):
        log.warning("Logging to MLflow needs the extra: pip install 'spendgraph[mlflow]'.")
    elif uri:
        try:
            _log(uri, row, metrics, content)
        except Exception as error:
            cause = re.sub(r"://[^/@\s]*@", "://(hidden)@", plain_cause(error))
            log.warning("%s is stored, but MLflow has not logged it. %s", row["model_id"], cause)


def _log(uri: str, row: dict[str, Any], metrics: pd.DataFrame, content: bytes) -> None:
    # By default MLflow reports its use to its makers, and waits minutes for a server that is down.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(uri)
    known = client.get_experiment_by_name(EXPERIMENT)
    experiment = known.experiment_id if known else client.create_experiment(EXPERIMENT)
    tags = {name: str(value) for name, value in row.items() if name not in ("settings", "metrics")}
    run = client.create_run(experiment, run_name=row["model_id"], tags=tags).info.run_id

    settings = pd.json_normalize(json.loads(row["settings"])).iloc[0]
    figures, now = metrics.dropna(subset="value"), int(1000 * time.time())
    names = figures["candidate"] + "/" + figures["metric"] + "/" + figures["segment"]
    names = [re.sub(r"[^\w/ -]", "_", name)[:250] for name in names]
    client.log_batch(
        run,
        metrics=[Metric(*pair, now, 0) for pair in zip(names, figures["value"], strict=True)],
        params=[Param(name, str(value)) for name, value in settings.items()],
    )
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, f"{row['model_id']}.zip")).write_bytes(content)
        client.log_artifact(run, str(file))
    client.set_terminated(run)
