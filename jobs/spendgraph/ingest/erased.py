"""Keeping erased customers out. The key and the ids reach Python as data, never a query plan."""

import hashlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.core.errors import UserError
from spendgraph.ingest.parse_cell import read_id
from spendgraph.ingest.values import each_distinct
from spendgraph.runtime.ledger import Ledger
from spendgraph.settings import Settings

_REFERENCES = (
    "transaction_id",
    "original_transaction_id",
    "adjustment_id",
    "entry_id",
    "reward_id",
)


def keyed_hash(key: str, text: str) -> str:
    return hashlib.sha256(f"{key}{text}".encode()).hexdigest()


@dataclass(frozen=True)
class Erasures:
    key: str
    tokens: dict[str, str]
    """By the keyed hash of the customer_id."""

    def token(self, customer_id: str) -> str | None:
        hashes = (keyed_hash(self.key, text) for text in (customer_id, read_id(customer_id)))
        return next(filter(None, map(self.tokens.get, hashes)), None)

    def hide(self, rows: pa.Table, *, keep: bool, typed: pa.Array | None = None) -> pa.Table:
        """Rows of erased customers: kept under their tokens, or else dropped."""
        ids = rows["customer_id"].combine_chunks() if typed is None else typed
        (token,) = each_distinct(ids, self.token, pa.string())
        if not keep or token.null_count == len(token):
            return rows.filter(token.is_null())
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        columns["customer_id"] = pc.coalesce(token, columns["customer_id"])
        for name in columns.keys() & _REFERENCES:  # these may be made from the customer_id
            theirs = pc.if_else(token.is_valid(), columns[name].combine_chunks(), None)
            (hashed,) = each_distinct(theirs, lambda text: keyed_hash(self.key, text), pa.string())
            columns[name] = pc.coalesce(hashed, columns[name])
        if "stated_reason" in columns or "entry_id" in columns:  # an adjustment's may name them
            name = "reason" if "entry_id" in columns else "stated_reason"
            is_manual = columns["reward_id"].is_null() if "entry_id" in columns else True
            columns[name] = pc.if_else(
                pc.and_(token.is_valid(), is_manual), "erased", columns[name]
            )
        return pa.table(columns)


def read_key(settings: Settings, ledger: Ledger) -> str:
    """The key, which is made on first use. Once a customer is erased, it must stay the same."""
    file = Path(settings.key_file)
    if file.is_relative_to(settings.warehouse.removeprefix("file://").removeprefix("file:")):
        raise UserError(f"key_file is inside the warehouse ({file}). Keep it somewhere else.")
    if not file.exists() and not ledger.key_check:
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as new:
            new.write(secrets.token_hex(32))
    key = file.read_text().strip() if file.exists() else ""
    if ledger.key_check not in (None, keyed_hash(key, "")):
        raise UserError(
            f"{file} is {'not the key' if key else 'missing; it is the key'} that keeps erased "
            "customers out.\nRestore it, or point key_file to it."
        )
    return key


def erasures(settings: Settings, ledger: Ledger) -> Erasures | None:
    return Erasures(read_key(settings, ledger), ledger.erased) if ledger.erased else None
