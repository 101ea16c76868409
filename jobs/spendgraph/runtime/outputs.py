"""A job's rows on their way to a table: checked first, and committed once all its tables pass."""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from spendgraph.core.declare import Table
from spendgraph.core.frames import Rows
from spendgraph.runtime import checks
from spendgraph.runtime.local import Partitions, Staged
from spendgraph.runtime.warehouse import Warehouse

_ON_THE_DRIVER = 2_000_000
"""The keys of up to so many rows are checked there."""


class Replacing(NamedTuple):
    """The rows that a commit replaces, in two forms."""

    condition: str
    partitions: Partitions


class Output(NamedTuple):
    summary: dict[date, checks.Summary]
    commit: Callable[[], None]


def prepare(warehouse: Warehouse, table: Table, rows: Rows, replacing: Replacing | None) -> Output:
    """On the local disk the rows are computed once, and held to the rules as they are written.

    Elsewhere they are computed for the check, and again for the commit.
    """
    local = warehouse.local(table)
    write = partial(warehouse.write, table, replacing=replacing.condition if replacing else None)
    if isinstance(rows, pa.Table) or table.shared or not local or local.files() is None:
        return Output(checks.check(rows, table), partial(write, rows))
    with checks.guarding(rows, table) as guarded:
        folder = local.stage(warehouse.as_stored(table, guarded))
    staged = local.staged_rows(folder)
    written: Rows
    if staged.count_rows() <= _ON_THE_DRIVER:
        written = staged.to_table(checks.columns(table))
    else:
        written = warehouse.read_files(table, folder, list(map(Path, staged.files)))
    files = Staged(folder, replacing.partitions if replacing else None)
    return Output(checks.check(written, table), partial(write, files))
