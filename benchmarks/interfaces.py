"""One ordinary night through each way of starting it: python -m benchmarks.interfaces [SIZE]

The night is that of benchmarks.night. The DAG runs under `airflow dags test`, from the environment
that `make test-all` installs, and its time includes Airflow's own start.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.night import NIGHT, friday, landed, linked, saturday
from benchmarks.release import ROOT


def main(name="paper"):
    folder = friday(landed(name), "ours", sys.executable)
    config, program = folder / "spendgraph.toml", ROOT / "benchmarks" / "nightly_jobs.py"
    airflow, submit = (
        ROOT / "dags" / "local-airflow.sh",
        Path(sys.executable).with_name("spark-submit"),
    )
    ours = {
        "SPENDGRAPH_CONFIG": config,
        "SPENDGRAPH_SUBMIT": program,
        "AIRFLOW_HOME": folder / "airflow",
    }
    env = os.environ | ours | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    commands = {
        "spark-submit": [submit, "--driver-memory", "6g", program, "run", "--date", str(NIGHT)],
        "DAG": [
            airflow,
            "dags",
            "test",
            "spendgraph_nightly",
            "-c",
            json.dumps({"date": str(NIGHT)}),
        ],
    }
    subprocess.run([airflow, "db", "migrate"], env=env, capture_output=True, check=True)
    print(f"spendgraph run: {saturday(folder)['seconds']:.1f} s")
    for way, words in commands.items():
        linked(folder / "friday", folder / "warehouse")
        started = time.perf_counter()
        said = subprocess.run(words, env=env, capture_output=True, text=True)
        assert f"Published {NIGHT}" in said.stdout + said.stderr, said
        print(f"{way}: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
