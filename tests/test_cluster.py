"""The built wheel, outside the checkout, on a standalone master with two workers and HDFS."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from project import ROOT, Project, assert_same, event_log, free_port, running
from spendgraph.runtime import jars
from spendgraph.runtime.session import QUICK_JVM

HDFS_JAR = ("org.apache.hadoop", "hadoop-client-minicluster", "3.5.0")
HDFS_SHA256 = "06772d24529e59939915979b3edba204d367750ef7dc5120411f35221dd4818c"
UV = Path(sys.executable).with_name("uv")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not UV.exists(), reason="run the tests with `make test-all`"),
]


def install(folder, what, pins=ROOT / "requirements" / "base.txt"):
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, folder], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", folder, "-c", pins, what], check=True)
    return folder


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A clean environment that holds the wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    leftovers = shutil.ignore_patterns(".*", "build", "spendgraph-demo", "*.egg-info")
    source = shutil.copytree(ROOT, folder / "source", ignore=leftovers)
    subprocess.run([UV, "build", "-q", "--wheel", "--out-dir", folder, source], check=True)
    shutil.rmtree(source)
    return install(folder / "env", next(folder.glob("*.whl")))


def await_port(port):
    for _ in range(240):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.5)
    raise TimeoutError(port)


class Cluster:
    def __init__(self, installed, folder, stack):
        self.spark_home = next(installed.glob("lib/*/site-packages/pyspark"))
        self.folder, self.stack = folder, stack
        self.env = {"PATH": os.environ["PATH"], "JAVA_HOME": os.environ.get("JAVA_HOME", "")}
        self.env |= {"SPARK_HOME": str(self.spark_home), "SPARK_LOCAL_IP": "127.0.0.1"}
        self.env |= {
            "PYSPARK_PYTHON": str(installed / "bin" / "python"),
            "JAVA_TOOL_OPTIONS": QUICK_JVM,
        }
        self.env |= {"SPENDGRAPH_JARS": str(Path(jars.paths()[0]).parent), "HOME": str(folder)}
        self._start_hdfs()
        port = free_port()
        self.master = f"spark://127.0.0.1:{port}"
        self._daemon("master.Master", "--port", port)
        await_port(port)
        options = ("--cores", 1, "--memory", "2g", "--work-dir", folder / "work", self.master)
        self.workers = [self._daemon("worker.Worker", *options) for _ in range(2)]

    def _serve(self, command):
        log = self.stack.enter_context((self.folder / "servers.log").open("a"))
        return self.stack.enter_context(running(command, log, env=self.env, cwd=self.folder))

    def _daemon(self, name, *options):
        program = [self.spark_home / "bin" / "spark-class", f"org.apache.spark.deploy.{name}"]
        return self._serve([*program, "--host", "127.0.0.1", "--webui-port", 0, *options])

    def _start_hdfs(self):
        port = free_port()
        self.hdfs = f"hdfs://127.0.0.1:{port}"
        site = {
            "fs.defaultFS": self.hdfs,
            "hadoop.tmp.dir": self.folder / "hdfs",
            "dfs.replication": 1,
        }
        listeners = ("namenode.http-", "datanode.", "datanode.http.", "datanode.ipc.")
        site |= {f"dfs.{listener}address": "127.0.0.1:0" for listener in listeners}
        properties = (
            f"<property><name>{k}</name><value>{v}</value></property>" for k, v in site.items()
        )
        (self.folder / "core-site.xml").write_text(
            f"<configuration>{''.join(properties)}</configuration>"
        )
        (self.folder / "hdfs-site.xml").write_text((self.folder / "core-site.xml").read_text())
        shipped = [
            j
            for j in (self.spark_home / "jars").iterdir()
            if j.name.startswith(("hadoop-client", "log4j", "slf4j", "jcl-", "commons-logging"))
        ]
        classpath = os.pathsep.join(
            map(str, [self.folder, jars.fetch(*HDFS_JAR, HDFS_SHA256), *shipped])
        )
        self.hadoop = [jars.java(), "-Xmx512m", "-cp", classpath]
        name_node = [*self.hadoop, "org.apache.hadoop.hdfs.server.namenode.NameNode"]
        subprocess.run([*name_node, "-format"], check=True, capture_output=True)
        self._serve(name_node)
        await_port(port)
        self._serve([*self.hadoop, "org.apache.hadoop.hdfs.server.datanode.DataNode"])
        while subprocess.run(
            [*self.hadoop, "org.apache.hadoop.fs.FsShell", "-put", "-f", ROOT / "LICENSE", "/"],
            capture_output=True,
        ).returncode:
            time.sleep(1)

    def fs(self, *words):
        subprocess.run(
            [*self.hadoop, "org.apache.hadoop.fs.FsShell", *words], check=True, capture_output=True
        )

    def submit(self, project, command):
        shutil.copy(ROOT / "jobs" / "submit.py", self.folder)
        options = [
            "--master",
            self.master,
            "--conf",
            "spark.driver.host=127.0.0.1",
            "--conf",
            "spark.ui.enabled=false",
            *(f"--conf={option}" for option in event_log(self.folder / "events")),
        ]
        words = [
            self.spark_home / "bin" / "spark-submit",
            *options,
            "submit.py",
            *project.arguments(command),
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(words, env=self.env, cwd=self.folder, **pipes)


@pytest.mark.parametrize(
    "job", ["merchant_features", pytest.param("publish", marks=pytest.mark.drill)]
)
def test_a_cluster_that_loses_a_worker_equals_the_local_run(installed, landed, tmp_path, job):
    project = landed.copy(tmp_path / "bank")
    with ExitStack() as stack:
        cluster = Cluster(installed, tmp_path, stack)
        cluster.fs("-put", project.folder / "landing", "/landing")
        shutil.rmtree(project.folder / "landing")
        settings = project.config.read_text().replace('"warehouse"', f'"{cluster.hdfs}/warehouse"')
        project.config.write_text(settings.replace('"landing/', f'"{cluster.hdfs}/landing/'))

        run, said = cluster.submit(project, f"run {job} --date 2026-05-31"), []
        for line in run.stdout:
            said.append(line)
            if line.startswith("merchant_features") and line.endswith("...\n"):
                # Frozen, it is still given a task, which it can never finish.
                os.killpg(cluster.workers[0].pid, signal.SIGSTOP)
                time.sleep(15)
                os.killpg(cluster.workers[0].pid, signal.SIGKILL)
        assert run.wait() == 0 and " failed; " not in "".join(said), "".join(said)
        (events,) = (tmp_path / "events").iterdir()
        assert '"Reason":"ExecutorLostFailure"' in events.read_text()
        if job == "publish":
            assert "Published: 2026-05-31" in cluster.submit(project, "status").communicate()[0]
        cluster.fs("-get", "/warehouse", project.warehouse)

    local = landed.copy(tmp_path / "local")
    local(f"run {job} --date 2026-05-31")
    assert len(local.read("merchant_edges"))
    assert_same(project.results(), local.results())


@pytest.mark.drill
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(installed, tmp_path, source):
    folder = installed if source == "wheel" else install(tmp_path / "env", f"git+{ROOT.as_uri()}")
    subprocess.run([folder / "bin" / "spendgraph", "demo"], cwd=tmp_path, check=True)
    night = Project(tmp_path / "spendgraph-demo").night()
    assert {*night["merchant_performance"]["model"], *night["purchase_likelihood"]["model"]} == {
        "forest"
    }
    assert (tmp_path / "spendgraph-demo" / "report.html").exists()


@pytest.mark.drill
@pytest.mark.parametrize("version", ["4.0.1", "4.1.1", "4.2.0"])
def test_an_older_spark_gives_equal_tables(landed, bank, tmp_path, version):
    """Before 4.2, Spark needs an older Java. OLDER_JAVA_HOME names one."""
    pins = (ROOT / "requirements" / "base.txt").read_text().splitlines()
    others = (line for line in pins if not line.startswith(("pyspark", "py4j", "delta-spark")))
    (tmp_path / "pins.txt").write_text(
        "\n".join([*others, f"pyspark=={version}", "delta-spark==4.4.1"])
    )
    folder, project = (
        install(tmp_path / "env", ROOT, tmp_path / "pins.txt"),
        landed.copy(tmp_path / "bank"),
    )
    clean = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SPARK", "PYSPARK"))
    }
    if version < "4.2":
        clean["JAVA_HOME"] = os.environ.get("OLDER_JAVA_HOME") or pytest.skip("no OLDER_JAVA_HOME")
    for command, expected in (
        ("check", f"Spark {version}"),
        ("run --date 2026-05-31", "Published"),
    ):
        said = subprocess.check_output(
            [folder / "bin" / "spendgraph", *project.arguments(command)], env=clean, text=True
        )
        assert expected in said and " failed; " not in said, said
    assert_same(project.results(), bank.results())
