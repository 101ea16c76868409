"""The declarations, the settings and the layers. No Spark is started."""

import ast
import subprocess
import sys
from datetime import date

import pytest

from docs.generate import JOBS, generated
from project import ROOT, TRANSACTIONS, Project
from spendgraph import tables
from spendgraph.core.cadence import Cadence, describe_dates, month_end
from spendgraph.ingest.sources import SOURCES
from spendgraph.settings import load

PACKAGE = ROOT / "jobs" / "spendgraph"
DOMAINS = {
    "rewards",
    "ingest",
    "merchants",
    "credit",
    "customers",
    "campaigns",
    "recommend",
    "simulate",
}
ABOVE_DOMAINS = {"cli", "commands", "report", "pipeline", "runtime", "studies"}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + name.name).split(".") for name in node.names)


@pytest.mark.parametrize(
    "file", sorted(PACKAGE.glob("**/*.py")), ids=lambda file: str(file.relative_to(PACKAGE))
)
def test_imports_run_one_way(file):
    layer, found = file.relative_to(PACKAGE).parts[0].removesuffix(".py"), list(imports(file))
    ours = {parts[1] for parts in found if parts[0] == "spendgraph"}
    if layer == "kernels":
        assert ours <= {"kernels", "core"} and "pyspark" not in {parts[0] for parts in found}
        assert all(parts[2] == "errors" for parts in found if parts[:2] == ["spendgraph", "core"])
    elif layer == "core":
        assert ours <= {"core", "kernels", "tables"}
    elif layer == "ingest":  # it reads files and commits, through the runtime
        assert not ours & ABOVE_DOMAINS - {"runtime"}
    elif layer == "runtime":
        assert ours <= {"runtime", "core", "kernels", "tables", "settings", "__version__"}
    elif layer in ("tables", "settings", "pipeline", "__init__"):
        assert not ours & ABOVE_DOMAINS
    elif layer == "studies":
        assert not ours & ABOVE_DOMAINS - {"studies"}
    elif layer in ("cli", "__main__"):
        assert ours <= {"cli", "core", "settings", "__version__"}
    elif layer in DOMAINS:
        assert not ours & ABOVE_DOMAINS
    else:
        assert "cli" not in ours and (layer == "commands" or not ours & {"commands", "pipeline"})


@pytest.mark.parametrize(
    "module", ["cli", "settings", "campaigns.login", "report.status", "report.explain"]
)
def test_what_must_be_quick_imports_no_spark(module):
    program = f"import sys, spendgraph.{module}; sys.exit('pyspark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_generated_files_are_current():
    stale = [file.name for file, text in generated().items() if file.read_text() != text]
    assert not stale, "run `make docs`"


def test_jobs_are_listed_after_what_they_read():
    written = {contract.table for contract in SOURCES.values()}
    for job in JOBS:
        assert all(r.table in written or r.table.record or r.own for r in job.reads.values())
        written |= set(job.writes)


def test_no_job_may_see_past_its_date():
    night = date(2024, 2, 29)
    reads = [read for job in JOBS for read in job.reads.values() if read.table.partition]
    assert all(
        read.spans(night) and max(last for _, last in read.spans(night)) <= night for read in reads
    )
    assert tables.PURCHASES.trailing(months=6).spans(night) == [(date(2023, 9, 1), night)]
    assert tables.PURCHASES.trailing(days=365).spans(night) == [(date(2023, 3, 2), night)]


def test_the_calendar():
    assert [str(cadence.as_of(date(2024, 3, 2))) for cadence in Cadence] == [
        "2024-03-02",
        "2024-02-25",
        "2024-02-29",
    ]
    assert {cadence.as_of(date(2024, 3, 31)) for cadence in Cadence} == {date(2024, 3, 31)}
    assert month_end(date(2024, 1, 15), 1) == date(2023, 12, 31)
    assert (
        describe_dates([date(2024, 1, day) for day in (1, 2, 3, 5)])
        == "2024-01-01 to 2024-01-03, 2024-01-05"
    )


@pytest.mark.parametrize("file", sorted((ROOT / "conf").glob("*.toml")), ids=lambda file: file.name)
def test_the_shipped_settings_load(file):
    assert "transactions" in load(file).sources


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (
            TRANSACTIONS + "[merchants]\nmin_purchase_per_month = 2",
            "did you mean min_purchases_per_month?",
        ),
        (
            TRANSACTIONS + 'encodng = "x"',
            "unknown setting sources.transactions.encodng; did you mean encoding?",
        ),
        (TRANSACTIONS + 'columns = { customer = "x" }', "did you mean customer_id?"),
        (TRANSACTIONS + '[sources.campaign]\npath = "x"', "did you mean campaigns?"),
        ('timezone = "Toronto"\n' + TRANSACTIONS, "timezone: not a time zone"),
        (TRANSACTIONS + "[offers]\nholdout = 10", "offers.holdout"),
        ("", "sources is required"),
        ("[sources", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, named):
    assert named in Project(tmp_path, settings).refuses("check")


def test_dates_that_make_no_sense_are_refused(tmp_path):
    project = Project(tmp_path, TRANSACTIONS)
    assert "hasn't come yet" in project.refuses("run --date 2190-01-01")
    assert "is after" in project.refuses("backfill --from 2024-02-01 --to 2024-01-01")
    assert "Nothing is published" in project.refuses("explain --customer a")
