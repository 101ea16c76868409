"""The DAGs, under the real Airflow that `make test-all` installs in .venv-airflow."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from datetime import date, timedelta

import pandas as pd
import pytest

from docs.generate import JOBS
from project import QUICK, ROOT, TRANSACTIONS, Project, assert_same, free_port, running
from spendgraph.runtime.session import QUICK_JVM

AIRFLOW_PYTHON = ROOT / ".venv-airflow" / "bin" / "python"
SCRIPT = ROOT / "dags" / "local-airflow.sh"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not AIRFLOW_PYTHON.exists(), reason="run the tests with `make test-all`"),
]


def environment(project):
    project.configure(f'[spark]\nspark.driver.defaultJavaOptions = "{QUICK_JVM}"')
    ours = {"AIRFLOW_HOME": project.folder / "airflow", "SPENDGRAPH_CONFIG": project.config}
    ours |= {"AIRFLOW_PORT": free_port(), "SPENDGRAPH_RETRIES": 0}
    return os.environ | {name: str(value) for name, value in ours.items()}


def airflow(env, *words, succeeds=True):
    for _ in range(5):  # SQLite refuses a write that meets the scheduler's, and rolls it back
        done = subprocess.run([SCRIPT, *words], env=env, capture_output=True, text=True)
        if not (done.returncode and "database is locked" in done.stdout + done.stderr):
            break
    assert (done.returncode == 0) == succeeds, (done.stdout + done.stderr)[-6000:]
    return done.stdout + done.stderr


def oldest_airflow(folder):
    uv = ROOT / ".venv" / "bin" / "uv"
    subprocess.run([uv, "venv", "-q", "--python", ">=3.10,<3.13", folder], check=True)
    wanted = ["apache-airflow==3.0.6", "apache-airflow-providers-apache-spark"]
    subprocess.run([uv, "pip", "install", "-q", "--python", folder, *wanted], check=True)
    return folder / "bin" / "python"


@pytest.mark.parametrize("version", ["pinned", pytest.param("3.0", marks=pytest.mark.drill)])
def test_each_dag_is_one_guarded_task_and_every_start_gives_one_business_date(tmp_path, version):
    python = AIRFLOW_PYTHON if version == "pinned" else oldest_airflow(tmp_path / "env")
    command = [python, ROOT / "tests" / "dag_facts.py", ROOT / "dags"]
    ours = {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    facts = json.loads(subprocess.check_output(command, env=os.environ | ours).splitlines()[-1])
    assert not facts["errors"] and not facts["imported"]
    assert [[task["at_once"] for task in dag.values()] for dag in facts["dags"].values()] == [
        [1]
    ] * 4
    assert all(
        job.name in facts["monthly"] for job in JOBS if job.model and job.cadence == "monthly"
    )
    tasks = [task for dag in facts["dags"].values() for task in dag.values()]
    assert all(task["type"] == "SparkSubmitOperator" and task["guarded"] for task in tasks)
    assert "spendgraph.offers" in facts["dags"]["spendgraph_nightly"]["publish"]["assets"]
    config = f"--config {ROOT}/conf/local.toml"
    assert set(facts["runs"]) == {f"run --date 2024-03-05 {config}"}
    assert facts["backfill"] == f"backfill --from 2024-03-05 --to 2024-03-05 {config}"


@pytest.mark.parametrize("jars", ["cached", pytest.param("not yet", marks=pytest.mark.drill)])
def test_a_failed_task_ends_with_its_cause(tmp_path, jars):
    env = environment(Project(tmp_path, TRANSACTIONS))
    if jars == "not yet":
        env["XDG_CACHE_HOME"] = str(tmp_path)
    airflow(env, "db", "migrate")
    said = airflow(env, "dags", "test", "spendgraph_nightly", "2024-03-05", succeeds=False)
    assert "run --date 2024-03-05" in said
    assert "Cause: sources.transactions.path matches no file" in said


def query(project, sql):
    """Rows of Airflow's database; none while it is being made."""
    address = f"file:{project.folder}/airflow/airflow.db?mode=ro"
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(address, uri=True)) as database,
    ):
        return sorted(database.execute(sql))
    return []


@pytest.mark.drill
def test_the_scheduled_night_and_an_overlapping_backfill_equal_the_serial_result(landed, tmp_path):
    today, days = date.today(), 5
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
    raced(f"run --date {today - timedelta(3 + days)}")
    serial = raced.copy(tmp_path / "serial")

    env, first, last = environment(raced), today - timedelta(2 + days), today - timedelta(3)
    with running([SCRIPT, "serve"], env=env):
        deadline = time.monotonic() + 900
        while not query(raced, "SELECT 1 FROM serialized_dag WHERE dag_id = 'spendgraph_nightly'"):
            assert time.monotonic() < deadline
            time.sleep(2)
        airflow(env, "dags", "unpause", "spendgraph_nightly")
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
        finished = "SELECT run_type, state FROM dag_run WHERE state IN ('success', 'failed')"
        while len(runs := query(raced, finished)) < days + 1:
            assert time.monotonic() < deadline, runs
            time.sleep(2)
    assert runs == [("backfill", "success")] * days + [("scheduled", "success")]

    serial(f"run --date {raced.read('offers')['as_of'].max()}")
    serial(f"backfill --from {first} --to {last}")
    assert_same(raced.results(), serial.results())
