"""The released code, for comparisons and for tests of upgrades."""

import subprocess
import sys
from pathlib import Path

RELEASE = "5a06952"
"""The commit of 0.1.3."""
ROOT = Path(__file__).resolve().parent.parent


def released_python():
    """An interpreter with the release and its own pins. It needs git's history, and a Python 3.11
    to 3.14, which uv finds or fetches."""
    folder = ROOT / "build" / f"release-{RELEASE}"
    python, uv = folder / ".venv" / "bin" / "python", Path(sys.executable).with_name("uv")
    if not python.with_name("spendgraph").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for words in (
            ["venv", "--clear", "--python", ">=3.11,<3.15"],
            ["pip", "install", "--python", python, "-r", "requirements/base.txt", "-e", "."],
        ):
            subprocess.run([uv, "--quiet", *words], cwd=folder, check=True)
    return python
