"""Run in Airflow's environment: print the DAGs' shapes, and the arguments of some runs."""

import json
import runpy
import sys
from datetime import datetime
from types import SimpleNamespace

try:
    from airflow.dag_processing.dagbag import DagBag
except ImportError:  # Airflow 3.0
    from airflow.models import DagBag

bag = DagBag(sys.argv[1])
arguments = runpy.run_path(f"{sys.argv[1]}/spendgraph_dags.py")["arguments"]


def rendered(step, run_type, logical, after, started=None, **params):
    logical, after, started = (
        t and datetime.fromisoformat(t) for t in (logical, after, started or after)
    )
    run = SimpleNamespace(
        run_type=run_type, logical_date=logical, run_after=after, start_date=started
    )
    return " ".join(arguments(step, run, {"accept_feed": False} | params))


night, morning, later = "2024-03-05T04:00-05:00", "2024-03-06T04:00-05:00", "2024-04-01T09:00Z"
facts = {
    "errors": bag.import_errors,
    "imported": [name for name in ("pyspark", "spendgraph") if name in sys.modules],
    "dags": {
        name: {
            task.task_id: {
                "type": task.task_type,
                "at_once": task.max_active_tis_per_dag,
                "guarded": bool(
                    task.retries and task.execution_timeout and task.on_failure_callback
                ),
                "assets": [asset.name for asset in task.outlets],
            }
            for task in dag.tasks
        }
        for name, dag in bag.dags.items()
    },
    "runs": [
        rendered("publish", "scheduled", night, morning),
        rendered("publish", "scheduled", night, morning, later),
        rendered("publish", "manual", None, morning),
        rendered("publish", "manual", morning, morning),
        rendered("publish", "manual", "2024-03-05T00:00Z", "2024-03-05T00:00Z", later),
        rendered("publish", "manual", later, later, date="2024-03-05"),
    ],
    "monthly": rendered("monthly", "scheduled", morning, morning),
    "backfill": rendered("publish", "backfill", night, morning, later),
}
print(json.dumps(facts))
