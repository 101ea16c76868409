"""Real public data, found through SPENDGRAPH_TEST_DATA."""

import os
from pathlib import Path

import pytest


def public_data(name):
    """The path of one public file. The test is skipped where the data is absent."""
    folder = os.environ.get("SPENDGRAPH_TEST_DATA")
    if not folder:
        pytest.skip("set SPENDGRAPH_TEST_DATA to the folder of public data (docs/contributing.md)")
    return Path(folder).resolve() / name
