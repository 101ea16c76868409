"""Delta tables on the local disk, whose logs `deltalake` reads and writes.

Spark takes a second or more to open or commit to a table, and `deltalake` a hundredth of that. So
Spark only reads and writes the Parquet files. On any other file system, it does everything.
"""

import json
import re
import shutil
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import deltalake
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake.transaction import AddAction, RemoveAction
from pyspark.sql import DataFrame

from spendgraph.core.declare import Table
from spendgraph.core.frames import fitted
from spendgraph.runtime.session import TABLE_PROPERTIES

type Partitions = Callable[[date], bool]
"""Whether a value of the partition column is meant."""

STAGED = "_spendgraph/staged"


def is_local(warehouse: str) -> bool:
    """`deltalake` reaches none of Hadoop's file systems, and fails on a path with a bracket."""
    return bool(re.fullmatch(r"/[\w./-]+", warehouse, re.ASCII))


class Staged(NamedTuple):
    """Files that no reader sees yet, and the partitions that they are to replace."""

    folder: Path
    replacing: Partitions | None


class LocalTable:
    def __init__(self, warehouse: str, table: Table, schema: pa.Schema) -> None:
        self.root, self.table, self.schema = Path(warehouse).resolve(), table, schema
        self.folder = (self.root / table.name).resolve()

    def _open(self) -> deltalake.DeltaTable | None:
        exists = deltalake.DeltaTable.is_deltatable(str(self.folder))
        return deltalake.DeltaTable(self.folder) if exists else None

    def files(self, partitions: Partitions | None = None) -> list[Path] | None:
        """None if some tool has given the table a feature, such as deletion vectors."""
        stored = self._open()
        if not stored:
            return []
        if stored.protocol().min_reader_version > 1:
            return None
        files = sorted(map(Path, stored.file_uris()))
        if self.table.partition and not all("=" in file.parent.name for file in files):
            return None
        if not (partitions and self.table.partition):
            return files
        return [file for file in files if partitions(_partition_of(file))]

    def write(self, rows: pa.Table, replacing: str | None) -> int:
        """Commit rows that the driver holds, and give the new version."""
        schema, mode = self.schema, "append" if replacing is None else "overwrite"
        if stored := self._open():  # it refuses to reword a comment
            notes = {field.name: field.metadata for field in stored.schema().fields}
            schema = pa.schema(f.with_metadata(notes.get(f.name, f.metadata)) for f in schema)
        options: dict[str, Any] = {
            "mode": mode,
            "predicate": None if replacing == "true" else replacing,
        }
        deltalake.write_deltalake(
            self.folder,
            fitted(rows, schema),
            partition_by=self.table.partition,
            schema_mode="merge",
            configuration=TABLE_PROPERTIES,
            **options,
        )
        return self._committed()

    def stage(self, rows: DataFrame) -> Path:
        """Have Spark write the files to a folder, where no reader sees them."""
        folder = self.root / STAGED / uuid4().hex
        rows.write.parquet(f"file:{folder}", partitionBy=self.table.partition)
        return folder

    def staged_rows(self, folder: Path) -> ds.Dataset:
        partition = pa.schema(field for field in self.schema if field.name == self.table.partition)
        return ds.dataset(
            folder, self.schema, partitioning=ds.partitioning(partition, flavor="hive")
        )

    def commit(self, files: Staged) -> int:
        """Gives the new version."""
        (folder, replacing), stored = files, self._open()
        if not stored or set(self.schema.names) - {field.name for field in stored.schema().fields}:
            self.write(self.schema.empty_table(), None)
        now = int(1000 * time.time())
        actions: list[Any] = [
            RemoveAction(self._name(file), True, now, partition_values=self._values(file))
            for file in (replacing and self.files(replacing)) or []
        ]
        for staged in sorted(folder.rglob("*.parquet")):
            (file := self.folder / staged.relative_to(folder)).parent.mkdir(exist_ok=True)
            stats = json.dumps({"numRecords": pq.read_metadata(staged).num_rows})
            size = Path(shutil.move(staged, file)).stat().st_size
            actions.append(AddAction(self._name(file), size, self._values(file), now, True, stats))
        stored = deltalake.DeltaTable(self.folder)
        stored.create_write_transaction(actions, "append", stored.schema(), self.table.partition)
        shutil.rmtree(folder)
        return self._committed()

    def _name(self, file: Path) -> str:
        return str(file.relative_to(self.folder))

    def _values(self, file: Path) -> dict[str, str | None]:
        return {self.table.partition: str(_partition_of(file))} if self.table.partition else {}

    def _committed(self) -> int:
        # Hadoop would refuse a file that deltalake has rewritten, while its old checksum is there.
        (self.folder / "_delta_log" / "._last_checkpoint.crc").unlink(missing_ok=True)
        return self.version()

    def version(self) -> int:
        return deltalake.DeltaTable(self.folder).version()


def _partition_of(file: Path) -> date:
    return date.fromisoformat(file.parent.name.partition("=")[2])
