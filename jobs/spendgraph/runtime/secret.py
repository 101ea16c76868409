"""The key behind erasures and pseudonyms. It is kept outside the warehouse."""

import hashlib
import os
import secrets
from pathlib import Path

from spendgraph.errors import UserError
from spendgraph.ingest.erased import Erasures
from spendgraph.runtime.ledger import Ledger
from spendgraph.settings import Settings


def keyed_hash(key: str, text: str) -> str:
    return hashlib.sha256(f"{key}{text}".encode()).hexdigest()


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
