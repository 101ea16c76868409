"""Time one command, less Spark's start-up: python -m benchmarks.warm COMMAND... --config FILE

Start-up is Java, the session, a first Python worker, and a first write and read of a Delta table.
It uses only what every release has, so PYTHONPATH can choose which one runs.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from spendgraph.cli import main
from spendgraph.commands import build  # noqa: F401
from spendgraph.runtime import session
from spendgraph.settings import load

if __name__ == "__main__":
    spark = session.start(load(Path(sys.argv[-1])))
    with tempfile.TemporaryDirectory() as scratch:
        rows = spark.range(10, numPartitions=2).mapInArrow(lambda batches: batches, "id long")
        rows.write.format("delta").save(scratch)
        spark.read.format("delta").load(scratch).collect()
    started = time.perf_counter()
    code = main(sys.argv[1:])
    print(json.dumps({"seconds": time.perf_counter() - started}))
    sys.exit(code)
