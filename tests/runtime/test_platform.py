"""A bank's own platform: its Spark, its defaults, its readers, its logs and its containers."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyspark
import pytest
from deltalake import DeltaTable
from pyspark.sql import functions as F

from project import QUICK, ROOT, TRANSACTIONS, Project, event_log, traces
from spendgraph import tables
from spendgraph.core import mcc
from spendgraph.core.errors import UserError
from spendgraph.core.frames import arrow_table, as_frame, local_frame, no_rows
from spendgraph.customers.consent import marketable
from spendgraph.runtime import jars, lease, session
from spendgraph.runtime.files import Files
from spendgraph.runtime.warehouse import open_warehouse
from spendgraph.settings import MarketingSettings, load

ROWS = "customer_id,merchant_id,timestamp,amount,mcc\n"
SUBMIT = Path(pyspark.__file__).parent / "bin" / "spark-submit"
DAY_SECONDS = 86_400


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, TRANSACTIONS)
    project.write("landing/a.csv", ROWS + "a,m,2024-01-13,1,5411\n")
    return project


def age(table, days):
    """Make every commit and file of a table so much older."""
    for checksum in list(table.rglob(".*.crc")):
        checksum.unlink()
    for file in table.rglob("*"):
        if file.suffix == ".json":
            actions = [json.loads(line) for line in file.read_text().splitlines()]
            for body in (body for action in actions for body in action.values()):
                for stamp in {"timestamp", "deletionTimestamp", "modificationTime"} & body.keys():
                    body[stamp] -= days * DAY_SECONDS * 1000
            file.write_text("\n".join(map(json.dumps, actions)) + "\n")
        os.utime(file, (file.stat().st_mtime - days * DAY_SECONDS,) * 2)


@pytest.mark.slow
def test_old_published_versions_are_read_and_vacuum_days_decides_what_goes(spark, project):
    project.configure("[upkeep]\nvacuum_days = 30")
    folder = project.warehouse / "purchases"

    def after(days, command):
        age(folder, days)
        spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
        project(command)

    def published_amounts():
        version = int(project.read("published").set_index("table_name")["version"]["purchases"])
        strict = "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration"
        spark.conf.unset(strict)  # as in the bank's own session
        rows = spark.read.format("delta").option("versionAsOf", version).load(str(folder)).collect()
        assert [row.amount for row in rows] == list(
            project.read("purchases", version=version)["amount"]
        )
        return [row.amount for row in rows]

    project("run --date 2024-01-13")
    (first,) = folder.glob("month*/*.parquet")
    project.write("landing/a.csv", ROWS + "a,m,2024-01-13,20,5411\n")
    after(40, "run ingest --date 2024-01-13")
    assert published_amounts() == [1]
    with pytest.MonkeyPatch.context() as patch:  # the other tables only take time
        vacuum = type(open_warehouse(load(project.config))).vacuum
        patch.setattr(
            "spendgraph.runtime.warehouse.Warehouse.vacuum",
            lambda self, names, days: vacuum(self, {"purchases"} & {*names}, days),
        )
        after(10, "run upkeep --date 2024-01-13")
        assert published_amounts() == [1]
        project("run --date 2024-01-13")
        project("run upkeep --date 2024-01-13")
        assert first.exists() and published_amounts() == [20]
        after(25, "run upkeep --date 2024-01-13")
    assert not first.exists() and published_amounts() == [20]


def test_spark_and_deltalake_take_turns_at_one_table_past_their_checkpoints(spark, project):
    warehouse, table = open_warehouse(load(project.config)), tables.QUARANTINE
    with warehouse.writing():
        for number in range(25):
            rows = arrow_table([("transactions", "a.csv", number, "bad")], table.ddl())
            by_spark = number in (0, 10, 24)
            warehouse.write(
                table,
                as_frame(spark, rows) if by_spark else rows,
                replacing=f"row = {number}" if by_spark else None,
            )
    assert len(list(project.warehouse.glob("quarantine/_delta_log/*.checkpoint.parquet"))) >= 2
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    by_spark = spark.read.format("delta").load(warehouse.path(table.name))
    assert (
        by_spark.count() == warehouse.read(table).count() == len(project.read("quarantine")) == 25
    )


def test_a_session_that_was_running_gets_our_settings(spark, project):
    for name in [*session.REQUIRED, "spark.sql.shuffle.partitions"]:
        spark.conf.unset(name) if "catalog" not in name else None
    project.config.write_text(
        project.config.read_text().replace('"warehouse"', f'"file://{project.warehouse}"')
    )
    project.write("landing/a.csv", ROWS + "zelda,m,2024-01-13,1,5411\n")
    project("run ingest --date 2024-01-13")
    project("erase --customer zelda")
    assert not list(traces(project.warehouse, "zelda"))
    assert all(spark.conf.get(name) == value for name, value in session.REQUIRED.items())
    assert spark.conf.get("spark.sql.shuffle.partitions") == "256"


@pytest.mark.parametrize("version", ["3.5.1", "4.0.0", "4.2.1", "4.3.1"])
def test_another_spark_is_refused(version):
    with pytest.raises(UserError, match=f"4.0.1 to 4.2.0 or 4.3.0, and this is {version}"):
        jars.for_spark(version)


def test_a_live_writer_in_another_container_with_our_host_name_is_waited_for(spark, tmp_path):
    claim = tmp_path / f"{socket.gethostname()}@4194000@elsewhere-1"
    claim.touch()
    threading.Timer(1, claim.unlink).start()
    started = time.monotonic()
    with lease.Lease(Files(spark), str(tmp_path)) as held:
        assert time.monotonic() - started >= 0.9 and not held.took_over


@pytest.mark.parametrize(
    ("replacing", "refusal"), [(None, "lost its lease"), ("row >= 0", "METADATA_CHANGED")]
)
def test_a_writer_that_stalls_in_a_commit_cannot_finish_it_or_vacuum(
    spark, project, replacing, refusal
):
    project("run ingest --date 2024-01-13")
    stalled, rival = (open_warehouse(load(project.config)) for _ in range(2))
    begun, woken = project.folder / "begun", project.folder / "woken"

    def stall(batches):
        begun.touch()
        while not woken.exists():
            time.sleep(0.05)
        yield from batches

    def take_over():
        try:
            while not begun.exists():
                time.sleep(0.05)
            stalled._lease._released.set()
            os.utime(next(project.warehouse.glob("_spendgraph/lease/*")), (0, 0))
            with rival.writing():
                pass
        finally:
            woken.touch()

    threading.Thread(target=take_over, daemon=True).start()
    with stalled.writing():
        rows = stalled.read(tables.PURCHASES).localCheckpoint()
        with pytest.raises(Exception, match=refusal):
            stalled.write(
                tables.PURCHASES, rows.mapInArrow(stall, rows.schema), replacing=replacing
            )
        with pytest.raises(UserError, match="lost its lease"):
            stalled.vacuum(["purchases"], 0)
    assert DeltaTable(project.warehouse / "purchases").to_pyarrow_dataset().count_rows() == 1


def test_a_merchant_that_is_usually_sensitive_is_so_in_every_row(spark):
    codes = {"pharmacy": ["5912", "5912", "5411", None], "grocer": ["5411", "5411", "5912"]}
    missed = (5967, 8699, 5723, 7297, 7322, 5933, 7261, 6532, 6538, 9399)
    codes |= {str(code): [str(code)] for code in missed}
    rows = [("a", shop, code, None) for shop, own in codes.items() for code in own]
    sales = local_frame(
        spark, rows, "customer_id string, merchant_id string, mcc string, category string"
    )
    nobody = (
        no_rows(spark, table)
        for table in (tables.CUSTOMERS, tables.MERCHANTS, tables.MERCHANT_IDENTITIES)
    )
    seen = marketable(
        sales.withColumn("amount", F.lit(1)), *nobody, MarketingSettings(consent="assume")
    )
    assert [(row.merchant_id, row.mcc) for row in seen.collect()] == [("grocer", "5411")] * 2
    assert [mcc.categories({})[code] for code in (5262, 5715, 5712)] == [
        "retail",
        "wholesale",
        "home",
    ]


def own_process(command, **variables):
    env = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable} | variables
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout + done.stderr


@pytest.mark.drill
def test_neither_an_erased_id_nor_the_key_reaches_the_event_log(project):
    project.configure(f'[marketing]\nconsent = "assume"\n{QUICK}')
    project.write("landing/a.csv", ROWS + "zelda,m,2024-01-13,1,5411\nb,m,2024-01-13,1,5411\n")
    project("run --date 2024-01-13")
    options = [
        f"spark.driver.defaultJavaOptions={session.QUICK_JVM}",
        *event_log(project.folder / "events"),
    ]
    submit = [SUBMIT, *(f"--conf={option}" for option in options), ROOT / "jobs" / "submit.py"]
    said = own_process([*submit, *project.arguments("erase --customer zelda")])
    project.write("landing/b.csv", ROWS + "zelda,m,2024-01-14,2,5411\nb,m,2024-01-14,2,5411\n")
    said += own_process([*submit, *project.arguments("run --date 2024-01-14")])
    assert len(list(traces(project.folder / "events", "SparkListenerSQLExecutionStart"))) == 2
    for secret in ("zelda", (project.folder / "spendgraph.key").read_text()):
        assert secret not in said
        assert not [*traces(project.folder / "events", secret), *traces(project.warehouse, secret)]


SHOW = """
import json, sys
from pathlib import Path
from spendgraph.core.frames import map_on_executors
from spendgraph.runtime import session
from spendgraph.settings import load

spark = session.start(load(Path(sys.argv[1])))
print("sizes", map_on_executors(spark, len, [bytes(3_000_000), bytes(5_000_000)]))
print("options", json.dumps(dict(spark.sparkContext.getConf().getAll())))
"""


@pytest.mark.drill
@pytest.mark.parametrize("how", ["by hand", "submitted"])
def test_settings_win_over_the_clusters_defaults_and_large_tasks_reach_executors(project, how):
    project.write(
        "conf/spark-defaults.conf",
        "spark.sql.shuffle.partitions 7\nspark.sql.extensions=org.example.Audit\n"
        "spark.driver.extraJavaOptions -XX:+UseG1GC\nspark.rpc.message.maxSize 1\n"
        "spark.sql.ui.explainMode cost\n"
        "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled true\n"
        "spark.master local-cluster[1,1,1024]\n",
    )
    project.configure('[spark]\n"spark.sql.shuffle.partitions" = 9')
    program = sys.executable if how == "by hand" else SUBMIT
    home = {"SPARK_HOME": str(SUBMIT.parents[1]), "SPARK_SCALA_VERSION": "2.13"}
    said = own_process(
        [program, project.write("show.py", SHOW), project.config],
        SPARK_CONF_DIR=str(project.folder / "conf"),
        **home,
    )
    options = json.loads(said.partition("options ")[2].splitlines()[0])
    assert "sizes [3000000, 5000000]" in said and options["spark.master"].startswith(
        "local-cluster"
    )
    assert (options["spark.sql.shuffle.partitions"], options["spark.sql.ui.explainMode"]) == (
        "9",
        "cost",
    )
    assert options["spark.sql.extensions"] == f"org.example.Audit,{session.EXTENSION}"
    assert options.items() >= session.REQUIRED.items()
