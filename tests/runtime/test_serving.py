"""Which model serves, on a ledger alone; and the copy in MLflow. No Spark."""

import json
from datetime import date

import pytest

from spendgraph.core.errors import UserError
from spendgraph.core.metrics import metric_rows
from spendgraph.runtime.ledger import Ledger, StoredModel
from spendgraph.runtime.serving import NONE_APPROVED, Serving
from spendgraph.runtime.tracking import log_training
from spendgraph.settings import ModelSettings

MONTHS = {"march": date(2024, 3, 31), "april": date(2024, 4, 30), "may": date(2024, 5, 31)}
TONIGHT = date(2024, 6, 10)


def serving(*decisions, approval=()):
    models = {
        n: StoredModel(kind="credit", as_of=d, method="", digest="") for n, d in MONTHS.items()
    }
    found = Serving(Ledger(models=models, last_run=TONIGHT), approval)
    for decision in decisions:
        found.ledger.decisions.append(found.decide(*decision.split()))
    return found


@pytest.mark.parametrize(
    ("decisions", "approval", "serves", "awaits"),
    [
        ([], [], "may", None),
        (["march pinned"], [], "march", None),
        (["march pinned", "april pinned", "april unpinned"], [], "may", None),
        ([], ["credit"], None, "may"),
        (["april approved", "march approved"], ["credit"], "april", "may"),
        (["may approved", "march approved", "march pinned"], ["credit"], "march", None),
    ],
)
def test_what_serves_and_what_waits(decisions, approval, serves, awaits):
    found = serving(*decisions, approval=approval)
    assert (found.choose("credit", TONIGHT), found.awaiting("credit")) == (serves, awaits)


def test_a_past_night_keeps_its_own_model_and_never_gets_a_later_one():
    found = serving("may pinned")
    found.ledger.served["credit"] = {date(2024, 6, 1): "march"}
    assert found.choose("credit", date(2024, 6, 1), is_past=True) == "march"
    assert found.choose("credit", date(2024, 5, 2), is_past=True) == "april"
    assert found.choose("credit", date(2024, 5, 2)) == "april"
    assert serving("march pinned").choose("credit", date(2024, 6, 2), is_past=True) == "may"


def test_an_approval_does_not_reach_back_to_a_night_that_had_no_model():
    found = serving("march approved", approval=["credit"])
    found.ledger.served["credit"] = {MONTHS["march"]: NONE_APPROVED}
    assert found.choose("credit", MONTHS["march"], is_past=True) is None


def test_an_unreadable_model_gives_way_to_the_one_before():
    found = serving("april pinned")
    found.ledger.models["april"].fault = "It has gone."
    assert found.choose("credit", TONIGHT) == "march"


@pytest.mark.parametrize(
    ("decision", "said"),
    [
        ("june pinned", "no model june"),
        ("may pinned", "not approved"),
        ("may unpinned", "not pinned"),
    ],
)
def test_a_decision_that_makes_no_sense_is_refused(decision, said):
    with pytest.raises(UserError, match=said):
        serving(decision, approval=["credit"])


def test_a_training_is_logged_in_mlflow_and_its_failure_stops_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = {"model_id": "credit-2024-05-31", "settings": json.dumps({"credit": {"members": 10}})}
    metrics = metric_rows([("graph", "ndcg@10", "all", 0.25, 0.2, 900)])
    log_training(ModelSettings(mlflow_uri="nonsense://x"), row, metrics, b"zip")
    log_training(
        ModelSettings(mlflow_uri=(uri := f"sqlite:///{tmp_path}/runs.db")), row, metrics, b"zip"
    )

    from mlflow import MlflowClient

    client = MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("spendgraph").experiment_id])
    assert (run.info.run_name, run.info.status) == ("credit-2024-05-31", "FINISHED")
    assert (run.data.params, run.data.metrics) == (
        {"credit.members": "10"},
        {"graph/ndcg_10/all": 0.25},
    )
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == [
        "credit-2024-05-31.zip"
    ]
