"""The released code, for comparisons and for tests of upgrades."""

import os
import subprocess
from pathlib import Path

RELEASE = "5a06952"
"""The commit of 0.1.3."""
ROOT = Path(__file__).resolve().parent.parent


def released_environment():
    """Variables under which `import spendgraph` finds the release. It needs git's history."""
    folder = ROOT / "build" / f"release-{RELEASE}"
    if not (folder / "jobs").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", RELEASE, "jobs"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return os.environ | {"PYTHONPATH": str(folder / "jobs")}
