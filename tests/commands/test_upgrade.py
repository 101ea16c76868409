"""A warehouse that 0.1.3 really wrote opens whole, even if its upgrade is killed halfway."""

import os
import signal
import subprocess
from decimal import Decimal

import pandas as pd
import pytest
from deltalake import DeltaTable

from benchmarks.release import released_python
from project import QUICK, ROOT, Project

pytestmark = pytest.mark.slow

SETTINGS = f"""
[sources]
transactions.path = "landing"
campaigns.path = "campaigns.csv"
offer_events.path = "events.csv"
[marketing]
consent = "assume"
[fees]
subscription = 100
{QUICK}
"""
HEADER = "transaction_id,customer_id,merchant_id,timestamp,amount,mcc\n"
SHEET = "campaign_id,merchant_id,start_date,end_date,discount_type,discount,redemptions_target\n"
NIGHTS = """
import sys
from pathlib import Path
from spendgraph import __version__
from spendgraph.cli import main

assert __version__ == "0.1.3"
assert not main(["run", "--date", "2024-01-31"])
Path("feb.csv").rename("landing/feb.csv")
Path("edited.csv").replace("campaigns.csv")
assert not main(["run", "--date", "2024-02-05"])
"""


def rows(*lines):
    return HEADER + "".join(f"{line},5411\n" for line in lines)


def stored(project):
    return {
        folder.parent.name: DeltaTable(folder.parent).to_pyarrow_dataset().to_table().to_pandas()
        for folder in project.warehouse.glob("*/_delta_log")
    }


def test_every_row_is_kept_and_nothing_is_paid_twice_or_taken_back(tmp_path, monkeypatch):
    project = Project(tmp_path, SETTINGS)
    project.write("campaigns.csv", SHEET + "k,shop,2024-01-01,2024-02-29,percent,10,5\n")
    project.write("edited.csv", SHEET + "k,shop,2024-01-01,2024-02-29,percent,5,5\n")
    accepted = "".join(f"{name},k,acceptance,2024-01-05\n" for name in ("a", "b", "'c", "d", "e"))
    project.write("events.csv", "customer_id,campaign_id,type,timestamp\n" + accepted)
    january = ["1,a,shop,2024-01-10,100", "2,b,shop,2024-01-31,200", "3,'c,shop,2024-01-12,300"]
    project.write(
        "landing/jan.csv", rows(*january, "4,z,cafe,2024-01-20,7", "4,z,cafe,2024-01-20,8")
    )
    project.write("feb.csv", rows("5,d,shop,2024-02-02,400", "6,b,shop,2024-02-05,-200"))
    own = {k: v for k, v in os.environ.items() if not k.startswith(("SPARK", "PYSPARK", "PYTHON"))}
    subprocess.run([released_python(), "-c", NIGHTS], cwd=tmp_path, env=own, check=True)
    before = stored(project)
    assert "Published: 2024-02-05" in project("status")
    assert "k, accepted 2024-01-05" in project("explain --customer a")
    project(f"report --out {tmp_path}/report.html")
    project("check")

    monkeypatch.setenv("KILL_AT", "statement_lines")
    killed = project.start("run ingest --date 2024-02-05", [str(ROOT / "tests" / "killed.py")])
    said = killed.communicate()[0]
    assert killed.returncode == -signal.SIGKILL, said
    (tmp_path / "landing/jan.csv").rename(tmp_path / "landing/archived.csv")
    assert " read" not in project("run ingest --date 2024-02-05")
    after = stored(project)
    for name in before.keys() - {"runs", "deliveries"}:
        old, new = (t[list(before[name])].map(str) for t in (before[name], after[name]))
        old, new = (sorted(t.replace("'c", "c").values.tolist()) for t in (old, new))
        assert old == new, name

    more = ["7,e,shop,2024-02-20,500", "8,c,shop,2024-02-29,600", "9,a,shop,2024-02-21,-50"]
    project.write("landing/more.csv", rows(*more, "4,z,cafe,2024-01-20,9"))
    project("run --date 2024-02-29")
    assert list(project.read("purchases").query("customer_id == 'z'")["amount"]) == [9]
    credited = project.read("customer_statements").groupby("customer_id")["total"].sum()
    # c keeps the 30 that the edit had cut to 15. a returns half, and keeps half.
    assert credited.to_dict() == {"a": 5, "b": 0, "c": 30, "d": 20, "e": 25}
    entries = project.read("reward_entries")
    pd.testing.assert_series_equal(
        entries.groupby("customer_id")["amount"].sum(), credited, check_names=False
    )
    charged, lines = project.read("merchant_statements"), project.read("statement_lines")
    assert charged["total"].sum() == lines["amount"].sum() == 200 + Decimal(80)
    assert project.read("deliveries").query("source == 'transactions'")["accepted"].sum() == len(
        project.read("purchases")
    )
