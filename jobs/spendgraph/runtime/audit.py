"""What decided a published night: its settings and code, beside its tables' versions."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

from spendgraph.settings import Settings

_SECRET = r"(?i)secret|passw|pwd|token|credential|key|sas|auth"


def settings_without_secrets(settings: Settings) -> str:
    """All of them, defaults included, as JSON."""
    values = settings.model_dump(mode="json")
    values["spark"] = {
        name: "(hidden)" if re.search(_SECRET, f"{name} {value}") else value
        for name, value in values["spark"].items()
    }
    # An address may hold a password before its host, or a signature in its query.
    text = re.sub(r'(://)[^/"@]*:[^"@]*@', r"\1(hidden)@", json.dumps(values, sort_keys=True))
    return re.sub(r'(://[^"?]*\?)[^"]*=[^"]*', r"\1(hidden)", text)


@cache
def code_digest() -> str:
    """SHA-256 of the package's source, which tells apart two builds with one version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
