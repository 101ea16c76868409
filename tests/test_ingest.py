"""Deliveries over time: what is read again, what replaces what, and what is refused."""

import os
from decimal import Decimal

import pandas as pd
import pytest
from deltalake import write_deltalake

from project import TRANSACTIONS, Project
from spendgraph.runtime import landing

INGEST = "run ingest --date 2024-03-31"
HEADER = "transaction_id,customer_id,merchant_id,timestamp,amount\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a bank [2024]", TRANSACTIONS)


def deliver(project, name, rows, hour):
    os.utime(project.write(f"landing/{name}", HEADER + rows), (hour * 3600, hour * 3600))


def amounts(project):
    ledger = project.read("deliveries").drop(columns=["source", "file"]).sum()
    found = project.read("purchases")["amount"]
    assert (ledger["accepted"], ledger["accepted_amount"]) == (len(found), found.sum())
    return sorted(map(int, found))


def test_files_are_replaced_archived_and_counted_once(project):
    deliver(project, "jan.csv", ",a,m,2024-01-13,1\n,a,m,2024-01-13,1\n", 1)
    deliver(project, "feb.csv", ",a,m,13/02/2024,2\n", 2)
    assert "3 read" in project(INGEST)
    assert " read" not in project(INGEST)

    deliver(project, "jan again.csv", ",a,m,2024-01-13,1\n,a,m,2024-01-13,1\n", 3)
    deliver(
        project, "feb.csv", ",a,m,01/03/2024,3\n", 4
    )  # ambiguous, but the source has shown its order
    (project.folder / "landing" / "jan.csv").unlink()
    assert "jan again.csv is a copy of jan.csv" in project(INGEST)
    assert amounts(project) == [1, 1, 3]
    assert str(project.read("purchases")["date"].max()) == "2024-03-01"
    assert project.read("deliveries").set_index("file")["duplicate"]["jan again.csv"] == 2


def test_a_source_that_changes_its_order_of_dates_is_no_longer_guessed_at(project):
    deliver(project, "jan.csv", ",a,m,13/01/2024,1\n", 1)
    project(INGEST)
    deliver(project, "feb.csv", "".join(f",a,m,02/{day}/2024,2\n" for day in range(10, 20)), 2)
    project(INGEST)
    assert sorted(day.month for day in project.read("purchases")["date"]) == [1, *[2] * 10]
    deliver(project, "mar.csv", ",a,m,03/01/2024,3\n", 3)
    assert "mar.csv, row 2: timestamp could have the day" in project.refuses(INGEST)


def test_the_latest_delivery_of_an_id_wins_until_it_is_withdrawn(project):
    deliver(project, "z.csv", "t1,a,m,2024-01-31,1\nt2,a,m,2024-01-31,2\nt2,a,m,2024-01-31,3\n", 1)
    project(INGEST)
    assert amounts(project) == [1, 3]
    deliver(project, "a.csv", "t1,a,m,2024-02-01,10\n", 2)
    assert "0 accepted, 1 duplicate" in project(INGEST)
    assert amounts(project) == [3, 10]
    deliver(project, "a.csv", "t3,a,m,2024-02-01,20\n", 3)
    project(INGEST)
    assert amounts(project) == [1, 3, 20]


def test_bad_rows_are_quarantined_by_position_and_too_many_stop_the_run(project):
    good = ",a,m,2024-01-13,1\n" * 200
    deliver(project, "jan.csv", good + ",secret,m,2024-01-13,lots\n", 1)
    project(INGEST)
    assert project.read("quarantine").values.tolist() == [
        ["transactions", "jan.csv", 202, "amount is not a number"]
    ]

    deliver(project, "feb.csv", ",a,m,2024-02-30,5\n,a,m,2024-02-13,5\n", 2)
    assert "timestamp is not a date (first: feb.csv, row 2)" in project.refuses(INGEST)
    assert len(amounts(project)) == 200
    assert "FAILED: ingest" in project("status")

    deliver(project, "jan.csv", good, 3)
    project(f"{INGEST} --accept-feed")
    assert list(project.read("quarantine")["file"]) == ["feb.csv"]
    assert "FAILED" not in project("status")


def test_large_deliveries_are_read_by_executors_alike(project, monkeypatch):
    monkeypatch.setattr(landing, "DRIVER_BYTES", 0)
    project.write("landing/a.csv", HEADER.encode() + b",a,caf\xe9,13.01.2024,1\n")
    assert "a.csv is not utf-8 text" in project.refuses(INGEST)
    project.write("landing/a.csv", HEADER + ',a,café,13.01.2024,"1.234,50"\n')
    project(INGEST)
    assert project.read("purchases")[["merchant_id", "amount"]].values.tolist() == [
        ["café", Decimal("1234.50")]
    ]


def test_a_table_source_is_reread_over_a_trailing_window(tmp_path):
    project = Project(tmp_path, '[sources.transactions]\npath = "cards"\nreread_days = 5\n')

    def hold(*rows):
        frame = pd.DataFrame(rows, columns=["timestamp", "amount"]).assign(
            customer_id="a", merchant_id="m"
        )
        write_deltalake(tmp_path / "cards", frame, mode="overwrite")

    hold(("2024-03-01", 1), ("2024-03-29", 2), ("2024-03-30", 3))
    project(INGEST)
    assert " read" not in project(INGEST)
    hold(("2024-03-01", 10), ("2024-03-30", 3), ("2024-03-30", 4))
    project(INGEST)
    assert amounts(project) == [1, 3, 4]


CAMPAIGNS = (
    "campaign_id,merchant_id,start_date,end_date,discount_type,discount,redemptions_target\n"
)


@pytest.mark.parametrize(
    ("settings", "files", "named"),
    [
        ("", {}, "sources.transactions.path matches no file"),
        ("", {"landing/a.csv": "customer_id,timestamp,amount\n"}, "no column for merchant_id"),
        ('[sources.merchants]\npath = "shops.csv"', None, "shops.csv"),
        ('[marketing]\nconsent = "assume"', None, "marketing.sensitive_categories"),
        (
            '[sources.campaigns]\npath = "c.csv"',
            {
                "landing/a.csv": HEADER,
                "c.csv": CAMPAIGNS + "spring,m,2024-05-01,2024-04-01,percent,5,9\n",
            },
            "Campaign spring (c.csv, row 2): end_date is before start_date",
        ),
    ],
)
def test_bad_input_is_named_before_any_table_changes(project, settings, files, named):
    project.configure(settings)
    for name, content in (
        {"landing/a.csv": HEADER + ",a,m,2024-01-13,1\n"} if files is None else files
    ).items():
        project.write(name, content)
    assert named in project.refuses("run --date 2024-03-31")
    assert not list(project.warehouse.glob("*/_delta_log"))
