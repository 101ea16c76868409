"""A folder with a settings file, driven as a user would: by the command line and `deltalake`."""

import contextlib
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
from deltalake import DeltaTable

from spendgraph import tables
from spendgraph.cli import main

ROOT = Path(__file__).resolve().parent.parent
TRANSACTIONS = '[sources.transactions]\npath = "landing/*.csv"\n'
# Small models, for tests that are about something else.
QUICK = """
[likelihood]
trees = 4
max_depth = 4
[recommend]
model = "popularity"
"""


class Project:
    def __init__(self, folder, settings=None):
        self.folder = Path(folder)
        self.config, self.warehouse = self.folder / "spendgraph.toml", self.folder / "warehouse"
        if settings is not None:
            self.write("spendgraph.toml", f'warehouse = "warehouse"\n{settings}')

    def write(self, name, content):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            (content.to_parquet if file.suffix == ".parquet" else content.to_csv)(file, index=False)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def configure(self, more):
        self.config.write_text(f"{self.config.read_text()}\n{more}")

    def copy(self, folder, warehouse=True):
        ignore = None if warehouse else shutil.ignore_patterns("warehouse")
        return Project(shutil.copytree(self.folder, folder, ignore=ignore, dirs_exist_ok=True))

    def arguments(self, command):
        words = command.split() if isinstance(command, str) else command
        return [*words, "--config", str(self.config)]

    def _call(self, command):
        said, complained = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(complained):
            code = main(self.arguments(command))
        return code, said.getvalue(), complained.getvalue()

    def __call__(self, command):
        """Run a command that must succeed, with no training that failed, and give its output."""
        code, said, complained = self._call(command)
        assert code == 0, said + complained
        assert " failed; " not in said, said
        return said

    def refuses(self, command):
        """Run a command that must fail with one or two plain lines, and give them."""
        code, said, complained = self._call(command)
        assert code == 1, said
        assert len(complained.splitlines()) <= 2 and "DEBUG" not in complained, complained
        return complained

    def start(self, command, program=("-m", "spendgraph")):
        """Run a command in a process of its own."""
        words = [sys.executable, *program, *self.arguments(command)]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def read(self, name, as_of=None, version=None):
        rows = (
            DeltaTable(self.warehouse / name, version).to_pyarrow_dataset().to_table().to_pandas()
        )
        if as_of:
            rows = rows[rows["as_of"].astype(str) == str(as_of)]
        key = [*["as_of"] * ("as_of" in rows), *tables.ALL[name].key]
        if not tables.ALL[name].key:
            key = [c for c, column in tables.ALL[name].fields.items() if "<" not in column.type]
        return rows.sort_values(key, ignore_index=True)

    def night(self):
        """The newest published night, read as docs/reading.md says."""
        published = self.read("published")
        return {
            row.table_name: self.read(
                row.table_name, tables.ALL[row.table_name].cadence and row.table_as_of, row.version
            )
            for row in published[published["as_of"] == published["as_of"].max()].itertuples()
        }

    def results(self):
        """Every date of every table that a job writes."""
        names = sorted(folder.name for folder in self.warehouse.iterdir())
        dated = [n for n in names if n in tables.ALL and tables.ALL[n].cadence and n != "published"]
        return {name: self.read(name) for name in dated if name != "packed_profiles"}


def assert_same(found, expected, names=None):
    assert names or found.keys() == expected.keys()
    for name in names or expected:
        pd.testing.assert_frame_equal(found[name], expected[name], rtol=0, atol=1e-9, obj=name)


def event_log(folder):
    """Spark's options for an event log that is one plain file."""
    folder.mkdir(exist_ok=True)
    options = {
        "enabled": "true",
        "dir": folder.as_uri(),
        "compress": "false",
        "rolling.enabled": "false",
    }
    return [f"spark.eventLog.{name}={value}" for name, value in options.items()]


def traces(folder, text):
    """Files that hold the text in their name or, once decompressed, their content."""
    for file in folder.rglob("*"):
        content = file.read_bytes() if file.is_file() else b""
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            content += repr(pq.ParquetFile(file).read().to_pydict()).encode()
        if text.encode() in content or text in file.name:
            yield file


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def running(command, log=subprocess.DEVNULL, **options):
    """A server, which is stopped at the end with all that it started."""
    words = list(map(str, command))
    process = subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True, **options)
    try:
        yield process
    finally:
        for how, patience in ((signal.SIGTERM, 20), (signal.SIGKILL, None)):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, how)
                process.wait(patience)
