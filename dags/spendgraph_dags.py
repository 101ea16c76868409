"""spendgraph's DAGs: one task each, since every task starts Spark and looks for new files.

manifest.json, which `make docs` generates, lists their jobs.

SPENDGRAPH_CONFIG names the settings file. SPENDGRAPH_SUBMIT names submit.py, where this folder has
been copied away from the repository. The Spark connection is spark_default.
"""

import json
import logging
import os
import re
import tomllib
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Asset, Param
from airflow.timetables.interval import CronDataIntervalTimetable
from airflow.timetables.trigger import CronTriggerTimetable

HERE = Path(__file__).resolve().parent
MANIFEST = json.loads((HERE / "manifest.json").read_text())
SUBMIT = os.environ.get("SPENDGRAPH_SUBMIT", str(HERE.parent / "jobs" / "submit.py"))
CONFIG = Path(os.environ.get("SPENDGRAPH_CONFIG", HERE.parent / "conf" / "local.toml")).resolve()
SETTINGS = tomllib.loads(CONFIG.read_text("utf-8-sig"))
ZONE = ZoneInfo(SETTINGS.get("timezone", "UTC"))

# Training goes first. The night builds whatever it finds missing, so no DAG waits for another.
SCHEDULES = {
    "nightly": (CronDataIntervalTimetable("0 4 * * *", ZONE.key), timedelta(hours=6)),
    "weekly": (CronTriggerTimetable("30 3 * * MON", timezone=ZONE.key), timedelta(hours=6)),
    "monthly": (CronTriggerTimetable("0 3 1 * *", timezone=ZONE.key), timedelta(hours=12)),
}
ACCEPT_FEED = Param(False, type="boolean", description="Pass a feed that looks wrong")


def business_date(run, params) -> date:
    """The date parameter, else the logical date, but never a day that hadn't ended at the start."""
    if params.get("date"):
        return date.fromisoformat(params["date"])
    yesterday = run.run_after.astimezone(ZONE).date() - timedelta(days=1)
    if not run.logical_date:
        return yesterday
    if run.run_type != "manual":
        return min(run.logical_date.astimezone(ZONE).date(), yesterday)
    # A date typed with no time arrives as midnight UTC, and means that date in any zone.
    typed = run.logical_date.astimezone(UTC).time() == time()
    day = run.logical_date.astimezone(UTC if typed else ZONE).date()
    return min(day, run.start_date.astimezone(ZONE).date() - timedelta(days=1))


def arguments(step, run, params) -> list[str]:
    flags = ["--accept-feed"] * params["accept_feed"]
    common = ["--config", str(CONFIG), *flags]
    if step == "backfill":
        dates = ["--from", params["first"], "--to", params["last"]]
        return ["backfill", *dates, *common, *(params["jobs"] or [])]
    day = str(business_date(run, params))
    jobs = MANIFEST.get(step, [])  # none, for the night, which builds whatever is due
    if run.run_type == "backfill":  # which never issues offers
        return ["backfill", *jobs, "--from", day, "--to", day, *common]
    return ["run", *jobs, "--date", day, *common]


def log_cause(context) -> None:
    """End the task's log with spendgraph's own line, rather than with a traceback."""
    error = str(context.get("exception"))
    said = re.findall(r"spendgraph: (.+(?:\n[A-Z].+)?)", error)
    logging.getLogger("airflow.task").error("Cause: %s", said[-1] if said else error[:500])


def dotted(table, prefix="") -> dict[str, str]:
    flat = {}
    for key, value in table.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        flat |= (
            dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: text}
        )
    return flat


def submit(step: str, **options) -> SparkSubmitOperator:
    conf = MANIFEST["jvm"] | dotted(SETTINGS.get("spark", {}))
    conf.pop("spark.master", None)  # the connection says where
    return SparkSubmitOperator(
        task_id=step,
        name=f"spendgraph {step}",
        application=SUBMIT,
        application_args=f"{{{{ arguments('{step}', dag_run, params) }}}}",
        conf=conf,
        # A warehouse has one writer. Unlike max_active_runs, this also binds a backfill's runs.
        max_active_tis_per_dag=1,
        **options,
    )


def pipeline(name: str, schedule, timeout: timedelta, params: dict[str, Param]) -> DAG:
    return DAG(
        f"spendgraph_{name}",
        schedule=schedule,
        start_date=datetime(2000, 1, 1, tzinfo=ZONE),
        catchup=False,
        max_active_runs=1,
        params=params | {"accept_feed": ACCEPT_FEED},
        user_defined_macros={"arguments": arguments},
        render_template_as_native_obj=True,
        tags={"spendgraph"},
        default_args={
            "retries": int(os.environ.get("SPENDGRAPH_RETRIES", 2)),
            "retry_delay": timedelta(minutes=10),
            "execution_timeout": timeout,
            "on_retry_callback": log_cause,
            "on_failure_callback": log_cause,
        },
    )


assets = [Asset(f"spendgraph.{table}") for table in MANIFEST["tables"]]
for cadence, (schedule, timeout) in SCHEDULES.items():
    day = Param(None, type=["null", "string"], format="date", description="Business date")
    with pipeline(cadence, schedule, timeout, {"date": day}):
        if cadence == "nightly":
            submit("publish", outlets=assets)
        else:
            submit(cadence)

dates = {end: Param(type="string", format="date") for end in ("first", "last")}
only = {"jobs": Param(None, type=["null", "array"], description="Only these, and their dependants")}
with pipeline("backfill", None, timedelta(days=2), dates | only):
    submit("backfill", outlets=assets)
