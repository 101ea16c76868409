"""The examples in the package's docstrings."""

import doctest
from importlib import import_module

import pytest

from project import ROOT

FILES = sorted(f for f in (ROOT / "jobs").glob("spendgraph/**/*.py") if ">>> " in f.read_text())


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}.{file.stem}")
def test_a_modules_examples_hold(file, spark):
    module = import_module(".".join(file.relative_to(ROOT / "jobs").with_suffix("").parts))
    failed, attempted = doctest.testmod(module, extraglobs={"spark": spark})
    assert attempted and not failed
