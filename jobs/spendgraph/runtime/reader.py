"""Reading what is published, for people. A warehouse on the local disk needs no Spark."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property, reduce
from operator import and_
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from spendgraph import tables
from spendgraph.core.cadence import LONG_AGO
from spendgraph.core.declare import Table
from spendgraph.runtime import ledger
from spendgraph.settings import Settings, is_uri

if TYPE_CHECKING:
    from spendgraph.runtime.warehouse import Warehouse

_LOGS = (tables.RUNS, tables.REVISIONS, tables.MODELS, tables.MODEL_DECISIONS)
"""These are read as they stand, whatever the night."""


class Published:
    """One published night; by default the newest."""

    def __init__(self, settings: Settings, night: date | None = None) -> None:
        self.settings, self._asked = settings, night
        self._remote: Warehouse | None = None
        if is_uri(settings.warehouse):
            from spendgraph.runtime.warehouse import open_warehouse

            self._remote = open_warehouse(settings)
            self.ledger = self._remote.ledger
        else:
            saved = sorted(Path(settings.warehouse, ledger.FOLDER).glob("[0-9]*.json"))
            self.ledger = ledger.Ledger.parse(saved[-1].read_bytes()) if saved else ledger.Ledger()

    @cached_property
    def night(self) -> date:
        return self.ledger.published_night(self._asked)

    @cached_property
    def contents(self) -> pd.DataFrame:
        """version and table_as_of, by table name.

        The version is the newest published, which holds this night too and is never vacuumed.
        """
        night, rows = self.night, self._load(tables.PUBLISHED, None, None, {})
        newest = rows.groupby("table_name")["version"].max()
        newest.update(pd.Series(self.ledger.published_versions))  # a rebuilt table counts from 0
        tonight = rows[rows["as_of"] == night].set_index("table_name").sort_index()
        return tonight[["table_as_of"]].join(newest)

    def read(
        self, table: Table, columns: Sequence[str] | None = None, **among: Any
    ) -> pd.DataFrame:
        """The night's rows, where each keyword's column has that value, or one of that list.

        `as_of=None` gives the rows of every night.
        """
        every_night = among.get("as_of", ...) is None
        among = {name: v for name, v in among.items() if v is not None}
        among = {name: list(v) if isinstance(v, list | set) else [v] for name, v in among.items()}
        columns = list(columns or table.fields)
        if table in _LOGS:
            is_there = table.name in self.ledger.versions and all(among.values())
            return (
                self._load(table, None, columns, among)
                if is_there
                else pd.DataFrame(columns=columns)
            )
        if table.name not in self.contents.index or not all(among.values()):
            return pd.DataFrame(columns=columns)
        as_of, version = self.contents.loc[table.name]
        if table.cadence and not every_night:
            among = {"as_of": [as_of]} | among
        return self._load(table, int(version), columns, among)

    def versions(self) -> pd.DataFrame:
        """The versions of campaigns that the night knew, in order."""
        if tables.CAMPAIGN_VERSIONS.name not in self.ledger.published_versions:  # it is of format 1
            first = dict.fromkeys(("first_night", "binds_from", "began"), LONG_AGO)
            return self.read(tables.CAMPAIGNS).assign(
                version=1, holdout_seed=self.settings.seed, **first
            )
        rows = self._load(
            tables.CAMPAIGN_VERSIONS,
            self.ledger.published_versions[tables.CAMPAIGN_VERSIONS.name],
            list(tables.CAMPAIGN_VERSIONS.columns),
            {},
        )
        return rows[rows["first_night"] <= self.night].sort_values("version")

    @cached_property
    def identities(self) -> pd.DataFrame:
        return self.read(tables.MERCHANT_IDENTITIES)

    def _load(
        self, table: Table, version: int | None, columns: list[str] | None, among: dict[str, list]
    ) -> pd.DataFrame:
        path = f"{self.settings.warehouse}/{table.name}"
        if not self._remote:
            wanted = reduce(and_, (pc.field(n).isin(v) for n, v in among.items()), pc.scalar(True))
            files = DeltaTable(path, version).to_pyarrow_dataset()
            stored = [name for name in columns or files.schema.names if name in files.schema.names]
            return files.to_table(stored, wanted).to_pandas().reindex(columns=columns or stored)
        options = {} if version is None else {"versionAsOf": str(version)}
        rows = self._remote.spark.read.format("delta").options(**options).load(path)
        for name, values in among.items():
            if name == "customer_id":  # as data: a literal would be printed in Spark's event log
                rows = rows.join(
                    self._remote.spark.createDataFrame(pa.table({name: values})), name, "semi"
                )
            else:
                rows = rows.where(rows[name].isin(values))
        stored = [name for name in columns or rows.columns if name in rows.columns]
        return rows.select(stored).toArrow().to_pandas().reindex(columns=columns or stored)
