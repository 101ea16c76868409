"""The Spark session, whether spendgraph starts Java or spark-submit already has."""

import glob
import hashlib
import os
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from spendgraph.core.errors import UserError
from spendgraph.runtime import jars
from spendgraph.settings import MOST_VACUUM_DAYS, Settings, is_uri

TABLE_PROPERTIES = {
    # File statistics would keep customer ids in the log after an erasure.
    "delta.dataSkippingNumIndexedCols": "0",
    "delta.checkpointInterval": "10",  # Spark's default, which deltalake then follows too
    # Spark refuses to read any version that is older than these, even one that is published.
    # They keep no data: upkeep.vacuum_days says when replaced files go.
    "delta.deletedFileRetentionDuration": f"interval {MOST_VACUUM_DAYS} days",
    "delta.logRetentionDuration": f"interval {MOST_VACUUM_DAYS} days",
}
EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
REQUIRED = {
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # Spark 4.2.0 can give wrong results with this on.
    "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    "spark.databricks.delta.vacuum.retentionWindowIgnore.enabled": "false",
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    "spark.databricks.delta.properties.defaults.enableDeletionVectors": "false",
    **{
        name.replace("delta.", "spark.databricks.delta.properties.defaults."): value
        for name, value in TABLE_PROPERTIES.items()
    },
}
"""Results or privacy depend on these, so nothing overrides them."""
DEFAULTS = {
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.maxResultSize": "4g",
    # Over TCP, Java and a Python worker that both send megabytes can wait on each other for ever.
    "spark.python.unix.domain.socket.enabled": "true",
    "spark.python.unix.domain.socket.dir": "/tmp",  # a socket's path must be short
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    # Under any lower limit, Spark sizes the batch after each row, and sends ten times as slowly.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.execution.arrow.localRelationThreshold": "64k",
    "spark.sql.maxConcurrentOutputFileWriters": "16",  # else rows are first sorted by partition
    # Shuffles start wide and are merged by size, so one setting suits a sample and a bank.
    "spark.sql.shuffle.partitions": "256",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "32m",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
    "spark.sql.autoBroadcastJoinThreshold": "32m",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.buffer.pageSize": "4m",  # each small join and aggregate would otherwise clear 64 MB
    "spark.databricks.delta.writeChecksumFile.enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.databricks.delta.delta.log.cacheSize": "64",  # each table that it keeps holds megabytes
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "4",
    # A night is hundreds of small queries: spare them needless planning and compiling.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "3000",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    # Python's workers keep the memory that they free, rather than ask for it again for each batch.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(2**25),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(2**28),
    "spark.executorEnv.OMP_NUM_THREADS": "1",
}
LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.python.factory.idleWorkerMaxPoolSize": str(os.cpu_count()),
    **{
        f"spark.{kept}": "20"
        for kept in ("ui.retainedJobs", "ui.retainedStages", "sql.ui.retainedExecutions")
    },
    "spark.sql.maxPlanStringLength": "1000",
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
}
JVM = {"spark.driver.memory": "6g"}

# Where spendgraph starts Java itself, on one machine. Huge pages exist only on Linux.
_COLLECTOR = "-XX:+UseParallelGC"
_CLASS_ROOM = "-XX:MetaspaceSize=512m"  # else loading Spark's classes sets off full collections
_LARGE_JVM = f"{_COLLECTOR} -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages"
# On a small job, Java's optimising compiler takes more time than it gives back.
QUICK_JVM = f"{_COLLECTOR} -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
SMALL = {
    "spark.driver.defaultJavaOptions": QUICK_JVM,
    "spark.driver.memory": "3g",
}
_SMALL_BYTES = 20 * 2**20


def start(settings: Settings) -> SparkSession:
    """Options come from spark-submit, else [spark], else spark-defaults.conf, else DEFAULTS."""
    spark = SparkSession.getActiveSession() or _create(settings)
    jars.for_spark(spark.version)
    if EXTENSION not in (spark.conf.get("spark.sql.extensions", None) or ""):
        raise UserError(
            "This Spark session was started without Delta Lake."
            "\nStop it, and let spendgraph start one: spendgraph.runtime.session.start(settings)."
        )
    # A session that was running already, as in a notebook, takes all that can still be set.
    unset = {
        k: v for k, v in (DEFAULTS | settings.spark).items() if spark.conf.get(k, None) is None
    }
    for name, value in (
        unset | REQUIRED | {"spark.sql.session.timeZone": settings.timezone}
    ).items():
        if name.startswith("spark.databricks.") or spark.conf.isModifiable(name):
            spark.conf.set(name, value)
    return spark


def grow_with_cluster(spark: SparkSession) -> None:
    """Let a shuffle have two tasks for each core, unless the user has asked for few."""
    name, wanted = "spark.sql.shuffle.partitions", 2 * spark.sparkContext.defaultParallelism
    if int(DEFAULTS[name]) <= int(spark.conf.get(name) or 0) < wanted:
        spark.conf.set(name, wanted)


def cluster_defaults() -> dict[str, str]:
    """What spark-defaults.conf says. Under spark-submit, Spark mixes it with the user's options."""
    home = os.environ.get("SPARK_HOME") or str(files("pyspark"))
    file = Path(os.environ.get("SPARK_CONF_DIR") or f"{home}/conf", "spark-defaults.conf")
    lines = file.read_text("utf-8", "replace").replace("\\\n", "") if file.exists() else ""
    return dict(re.findall(r"(?m)^[ \t]*(spark\.[^\s=:]+)[ \t=:]+(.*?)\s*$", lines))


def _is_small(settings: Settings) -> bool:
    """Whether the transactions, delivered and stored, are a few megabytes on the local disk."""
    delivered = settings.sources["transactions"].path
    if not delivered or is_uri(delivered) or is_uri(settings.warehouse):
        return False
    stored = f"{glob.escape(settings.warehouse)}/purchases/*/*"
    patterns = (delivered, f"{delivered}/**", stored)
    found = (file for pattern in patterns for file in glob.iglob(pattern, recursive=True))
    return sum(map(os.path.getsize, filter(os.path.isfile, found))) < _SMALL_BYTES


def _java_options(settings: Settings, cluster: dict[str, str]) -> dict[str, str]:
    """Java refuses to start with two collectors, so ours gives way to any that is named."""
    options = JVM | {"spark.driver.defaultJavaOptions": _LARGE_JVM}
    options |= SMALL if _is_small(settings) else {}
    options["spark.driver.defaultJavaOptions"] = " ".join(
        [options.get("spark.driver.defaultJavaOptions", ""), _CLASS_ROOM, *_class_archive()]
    )
    if "spark.driver.defaultJavaOptions" in cluster:
        del options["spark.driver.defaultJavaOptions"]
    elif any(
        re.search(r"-XX:\+Use\w+GC", text)
        for text in (*cluster.values(), *settings.spark.values(), *os.environ.values())
    ):
        options["spark.driver.defaultJavaOptions"] = options[
            "spark.driver.defaultJavaOptions"
        ].replace(_COLLECTOR, "")
    return options


def _class_archive() -> list[str]:
    """Java's first run leaves the classes that it loaded in the cache, ready for later runs."""
    name = hashlib.sha256(f"{jars.java()} {files('pyspark')}".encode()).hexdigest()[:16]
    archive = jars.cache() / f"classes-{name}.jsa"
    if not (os.access(archive.parent, os.W_OK) and re.fullmatch(r"[\w./-]+", str(archive))):
        return []
    return [
        *("-XX:+IgnoreUnrecognizedVMOptions", "-XX:+AutoCreateSharedArchive"),
        *("-XX:+VerifySharedSpaces", f"-XX:SharedArchiveFile={archive}"),
    ]


def _create(settings: Settings) -> SparkSession:
    submitted, cluster = "PYSPARK_GATEWAY_PORT" in os.environ, cluster_defaults()
    if not submitted:
        master = {name: value for name, value in cluster.items() if name == "spark.master"}
        _launch_java(master | _java_options(settings, cluster) | settings.spark)
    SparkContext._ensure_initialized()
    given = dict(SparkConf().getAll())
    if given.get("spark.master") == "local[*]":  # what spark-submit says when told nothing
        del given["spark.master"]
    typed = {name: value for name, value in given.items() if value != cluster.get(name)}
    options = (
        {"spark.master": "local[*]", "spark.app.name": "spendgraph"}
        | given
        | settings.spark
        | typed
    )
    local = options["spark.master"].startswith("local")
    options = DEFAULTS | (LOCAL if local else {}) | options | REQUIRED
    if local or not submitted:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)

    def add(name: str, *ours: str, between: str = ",") -> None:
        listed = (cluster.get(name), settings.spark.get(name), options.get(name), *ours)
        items = (
            item
            for text in listed
            if text
            for item in (text.split(",") if between == "," else [text])
        )
        options[name] = between.join(dict.fromkeys(items))

    add("spark.sql.extensions", EXTENSION)
    # The event log lists the command line, which may name a customer to erase or explain.
    add(
        "spark.redaction.regex",
        r"(?i)secret|password|token|access[.]?key|sun\.java\.command",
        between="|",
    )
    if "delta-spark" not in options.get("spark.jars", ""):
        options["spark.jars"] = ",".join(filter(None, [options.get("spark.jars"), *_load_jars()]))
    spark = SparkSession.builder.config(map=dict(options)).getOrCreate()
    if submitted:
        spark.sparkContext.setLogLevel(options.get("spark.log.level", "OFF"))
    return spark


def _launch_java(options: dict[str, str]) -> None:
    """Start Java with its chatter discarded, unless spark.log.level asks for it."""
    java = jars.java()
    jars.for_spark(pyspark.__version__)
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")  # else each of Java's threads hoards memory
    os.environ.setdefault("SPARK_HOME", str(files("pyspark")))
    if options.get("spark.master", "local").startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    streams = () if "spark.log.level" in options else ("stdout", "stderr")
    quiet = dict.fromkeys(streams, subprocess.DEVNULL)
    try:
        gateway = launch_gateway(SparkConf().setAll(list(options.items())), quiet)
    except PySparkRuntimeError:
        raise UserError(
            f"Spark didn't start with {java}. It needs {jars.JAVA}, and valid [spark] settings."
            '\nTo see why, put "spark.log.level" = "WARN" under [spark].'
        ) from None
    SparkContext._ensure_initialized(gateway=gateway)


def _load_jars() -> list[str]:
    """Add the jars to the running driver, so that spark-submit needs no --jars."""
    jvm = SparkContext._jvm
    assert jvm is not None
    loader = jvm.Thread.currentThread().getContextClassLoader()
    paths = jars.paths()
    for path in paths:
        loader.addURL(jvm.java.io.File(path).toURI().toURL())
    return paths
