"""The notebooks run, and so does the code in the manual."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from examples import complete_journey
from project import ROOT, Project
from public_data import public_data


@pytest.mark.drill
@pytest.mark.parametrize("file", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda f: f.stem)
def test_the_notebook_runs(file, bank, monkeypatch):
    if "SPENDGRAPH_TEST_DATA" in file.read_text():
        monkeypatch.setenv("SPENDGRAPH_TEST_DATA", str(public_data("")))
    monkeypatch.setenv("SPENDGRAPH_CONFIG", str(bank.config))
    notebook = NotebookClient(nbformat.read(file, as_version=4), timeout=600).execute()
    assert notebook.cells[-1].outputs


def test_the_manual_reads_offers_with_deltalake(bank):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reading.md").read_text(), re.S)
    names = {}
    exec(code.replace("spendgraph-demo/warehouse", str(bank.warehouse)), names)
    assert len(names["offers"]) == len(bank.read("offers")) > 0


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


@pytest.mark.drill
def test_the_complete_journey_example(tmp_path):
    complete_journey.write(tmp_path)
    project = Project(tmp_path)
    project("run --date 2017-12-31")
    night = project.night()
    assert set(night["purchase_likelihood"]["model"]) == {"forest"}
    assert set(night["offers"]["campaign_id"]) == {"deli", "produce", "meat"}
    assert len(night["merchant_labels"]) and len(night["recommendations"])
