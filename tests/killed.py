"""Run a command, and kill Java and Python while $KILL_AT, a table, is being written."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from pyspark import SparkContext

from spendgraph.cli import main
from spendgraph.runtime.warehouse import Warehouse

write = Warehouse.write


def die():
    os.kill(SparkContext._gateway.proc.pid, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


def watch(folder, before):
    while set(folder.rglob("*.parquet")) <= before:
        time.sleep(0.002)
    die()


def doomed_write(self, table, rows, **options):
    if table.name != os.environ["KILL_AT"]:
        return write(self, table, rows, **options)
    folder = Path(self.settings.warehouse, table.name)
    threading.Thread(target=watch, args=(folder, set(folder.rglob("*.parquet")))).start()
    write(self, table, rows, **options)
    return die()  # it had no rows, so die between the commit and the ledger


Warehouse.write = doomed_write
main(sys.argv[1:])
