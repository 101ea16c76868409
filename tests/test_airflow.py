"""The DAGs, under the real Airflow that `make test` installs in .venv-airflow."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import date, timedelta

import pandas as pd
import pytest

from docs.generate import JOBS
from project import QUICK, ROOT, Project, assert_same, free_port, running
from spendgraph.runtime.session import QUICK_JVM

AIRFLOW_PYTHON = ROOT / ".venv-airflow" / "bin" / "python"
SCRIPT = ROOT / "dags" / "local-airflow.sh"
pytestmark = pytest.mark.skipif(
    not AIRFLOW_PYTHON.exists(), reason="run the tests with `make test`"
)


def environment(project):
    project.configure(f'[spark]\nspark.driver.defaultJavaOptions = "{QUICK_JVM}"')
    ours = {"AIRFLOW_HOME": project.folder / "airflow", "SPENDGRAPH_CONFIG": project.config}
    ours |= {"AIRFLOW_PORT": free_port(), "SPENDGRAPH_RETRIES": 0}
    return os.environ | {name: str(value) for name, value in ours.items()}


def airflow(env, *words, succeeds=True):
    done = subprocess.run([SCRIPT, *words], env=env, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, (done.stdout + done.stderr)[-6000:]
    return done.stdout + done.stderr


def test_every_job_is_a_guarded_task_and_every_start_gives_one_business_date(tmp_path):
    command = [AIRFLOW_PYTHON, ROOT / "tests" / "dag_facts.py", ROOT / "dags"]
    said = subprocess.check_output(command, env=os.environ | {"AIRFLOW_HOME": str(tmp_path)})
    facts = json.loads(said.splitlines()[-1])
    assert not facts["errors"] and not facts["imported"]
    for job in JOBS:
        assert facts["dags"][f"spendgraph_{job.cadence}"][job.name]["after"]
    tasks = [task for dag in facts["dags"].values() for task in dag.values()]
    assert all(task["type"] == "SparkSubmitOperator" and task["guarded"] for task in tasks)
    assert "spendgraph.offers" in facts["dags"]["spendgraph_nightly"]["publish"]["assets"]
    config = f"--config {ROOT}/conf/local.toml"
    assert set(facts["runs"]) == {f"run offers --date 2024-03-05 {config}"}
    assert facts["backfill"] == f"backfill --from 2024-03-05 --to 2024-03-05 {config}"


def test_the_nightly_dag_runs_its_real_tasks(friday, saturday, tmp_path):
    bank = friday.copy(tmp_path)
    env = environment(bank)
    airflow(env, "db", "migrate")
    airflow(env, "dags", "test", "spendgraph_nightly", "2026-05-30")
    assert_same(bank.results(), saturday.results())
    assert bank.night().keys() == saturday.night().keys()

    (bank.folder / "landing" / "customers.csv").unlink()
    said = airflow(env, "dags", "test", "spendgraph_nightly", "2026-05-31", succeeds=False)
    assert "Cause: sources.customers.path matches no file" in said


def finished_runs(home):
    with closing(sqlite3.connect(home / "airflow.db", timeout=60)) as database:
        query = "SELECT run_type, state FROM dag_run WHERE state IN ('success', 'failed')"
        return sorted(database.execute(query))


@pytest.mark.parametrize("days", [pytest.param(5, marks=pytest.mark.drill)])
def test_a_backfill_that_overlaps_the_night_equals_the_serial_result(landed, tmp_path, days):
    today = date.today()
    rows = pd.read_parquet(landed.folder / "landing" / "transactions").dropna()
    rows["timestamp"] += pd.Timestamp(today) - rows["timestamp"].max().normalize()
    campaign = {
        "campaign_id": "k",
        "merchant_id": pd.read_csv(landed.folder / "landing/campaigns.csv")["merchant_id"][0],
    }
    campaign |= {"start_date": today - timedelta(20), "end_date": today + timedelta(20)}
    campaign |= {"discount_type": "amount", "discount": 5, "redemptions_target": 50}
    sources = '[sources]\ntransactions.path = "cards.parquet"\ncampaigns.path = "campaigns.csv"\n'
    raced = Project(tmp_path / "raced", f'{sources}[marketing]\nconsent = "assume"\n{QUICK}')
    raced.write("cards.parquet", rows)
    raced.write("campaigns.csv", pd.DataFrame([campaign]))
    serial = raced.copy(tmp_path / "serial")

    env, first, last = environment(raced), today - timedelta(2 + days), today - timedelta(3)
    with running([SCRIPT, "serve"], env=env):
        deadline = time.monotonic() + 1500
        while (
            "spendgraph_nightly"
            not in subprocess.run(
                [SCRIPT, "dags", "unpause", "spendgraph_nightly"],
                env=env,
                capture_output=True,
                text=True,
            ).stdout.partition("is_paused")[2]
        ):
            assert time.monotonic() < deadline
            time.sleep(5)
        dates = ["--from-date", str(first), "--to-date", f"{last}T12:00"]
        airflow(
            env,
            "backfill",
            "create",
            "--dag-id",
            "spendgraph_nightly",
            "--max-active-runs",
            "2",
            *dates,
        )
        while len(runs := finished_runs(raced.folder / "airflow")) < days + 1:
            assert time.monotonic() < deadline, runs
            time.sleep(5)
    assert runs == [("backfill", "success")] * days + [("scheduled", "success")]

    serial(f"run --date {raced.read('offers')['as_of'].max()}")
    serial(f"backfill --from {first} --to {last}")
    assert_same(raced.results(), serial.results())
