"""The Spark session, whether spendgraph starts Java or spark-submit already has."""

import os
import subprocess
import sys
from importlib.resources import files

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from spendgraph.errors import UserError
from spendgraph.runtime import jars
from spendgraph.settings import Settings

DEFAULTS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.maxResultSize": "4g",
    # Spark 4.2.0 can give wrong results with this on.
    "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.sql.execution.arrow.localRelationThreshold": "64k",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # Shuffles start wide and are merged by size, so one setting suits a sample and a bank.
    "spark.sql.shuffle.partitions": "256",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "32m",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
    "spark.sql.autoBroadcastJoinThreshold": "32m",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    # File statistics would keep customer ids in the log after an erasure.
    "spark.databricks.delta.properties.defaults.dataSkippingNumIndexedCols": "0",
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    "spark.databricks.delta.writeChecksumFile.enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "4",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    "spark.executorEnv.OMP_NUM_THREADS": "1",
}
LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
}
JVM = {"spark.driver.memory": "3g", "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC"}


def start(settings: Settings) -> SparkSession:
    """spark-submit's own options win over [spark], which wins over the defaults."""
    spark = SparkSession.getActiveSession() or _create(settings.spark)
    spark.conf.set("spark.sql.session.timeZone", settings.timezone)
    return spark


def _create(chosen: dict[str, str]) -> SparkSession:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not submitted:
        _launch_java(JVM | chosen)
    SparkContext._ensure_initialized()
    given = dict(SparkConf().getAll())
    if given.get("spark.master") == "local[*]":  # what spark-submit says when told nothing
        del given["spark.master"]
    options = {"spark.master": "local[*]", "spark.app.name": "spendgraph"} | chosen | given
    local = options["spark.master"].startswith("local")
    options = DEFAULTS | (LOCAL if local else {}) | options
    if local or not submitted:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if "delta-spark" not in options.get("spark.jars", ""):
        options["spark.jars"] = ",".join(filter(None, [options.get("spark.jars"), *_load_jars()]))
    spark = SparkSession.builder.config(map=dict(options)).getOrCreate()
    if submitted:
        spark.sparkContext.setLogLevel(options.get("spark.log.level", "OFF"))
    return spark


def _launch_java(options: dict[str, str]) -> None:
    """Start Java with its chatter discarded, unless spark.log.level asks for it."""
    java = jars.java()
    os.environ.setdefault("SPARK_HOME", str(files("pyspark")))
    if options.get("spark.master", "local").startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    quiet = {} if "spark.log.level" in options else {"stderr": subprocess.DEVNULL}
    try:
        gateway = launch_gateway(SparkConf().setAll(list(options.items())), quiet)
    except PySparkRuntimeError:
        raise UserError(
            f"Spark didn't start with {java}. It needs Java 17 or 21, and valid [spark] settings."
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
