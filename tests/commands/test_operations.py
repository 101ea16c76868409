"""What happens at 3 a.m.: late rows, failures, kills, rivals, erasure and upkeep."""

import json
import os
import re
import signal
import time

import pandas as pd
import pytest
from deltalake import DeltaTable

from docs.generate import JOBS
from project import ROOT, TRANSACTIONS, Project, assert_same, traces
from spendgraph import tables
from spendgraph.runtime import lease
from spendgraph.runtime.files import Files
from spendgraph.runtime.warehouse import Warehouse

RECORDS = [name for name, table in tables.ALL.items() if table.record and table.cadence]
SATURDAY, SUNDAY = "run --date 2026-05-30", "run --date 2026-05-31"
ROWS = "customer_id,merchant_id,timestamp,amount\n"


def fail_writing(monkeypatch, name):
    write = Warehouse.write

    def failing(self, table, rows, **options):
        if table.name == name:
            raise OSError("disk full")
        write(self, table, rows, **options)

    monkeypatch.setattr(Warehouse, "write", failing)


@pytest.mark.slow
def test_a_late_row_is_named_and_a_backfill_resumes_and_restates_it(
    saturday, tmp_path, monkeypatch
):
    bank, before = saturday.copy(tmp_path), saturday.results()
    habit = before["customer_segments"].iloc[0]
    shop = before["merchant_catalogue"].query("category == @habit.category").iloc[0]
    late = {"customer_id": habit["customer_id"], "merchant_id": shop["merchant_id"], "amount": 9}
    late |= {
        "transaction_id": "late",
        "mcc": saturday.read("merchants").set_index("merchant_id")["mcc"][shop["merchant_id"]],
    }
    bank.write(
        "landing/transactions/late.parquet", pd.DataFrame([late | {"timestamp": "2026-05-29"}])
    )
    bank("run ingest --date 2026-05-30")
    assert "would change: 2026-05-29 to 2026-05-30" in bank("status")

    backfill = "backfill --from 2026-05-29 --to 2026-05-29"
    assert "salience: 2026-05-29 to 2026-05-30" in bank(f"{backfill} --dry-run")
    with monkeypatch.context() as patch:
        fail_writing(patch, "campaign_salience")
        assert "disk full" in bank._call(backfill)[2]
    assert_same(bank.night(), saturday.night())
    said = bank(backfill)
    assert "Resuming" in said and "profiles" not in said and "would change" not in bank("status")

    after = bank.results()
    assert_same(after, before, RECORDS)
    gained = (
        after["customer_segments"]
        .merge(before["customer_segments"], on=["as_of", "customer_id", "category"])
        .query("purchases_x > purchases_y")
    )
    hers = gained[gained["customer_id"] == habit["customer_id"]]
    assert set(hers["as_of"].astype(str)) == {"2026-05-29", "2026-05-30"}
    assert (gained["as_of"].astype(str) == "2026-05-30").sum() == 1
    assert_same(
        bank.night(),
        {"customer_segments": bank.read("customer_segments", "2026-05-30")},
        ["customer_segments"],
    )


@pytest.mark.slow
def test_offers_are_written_once_and_withdrawn_consent_ends_them(saturday, tmp_path, monkeypatch):
    bank, offers = saturday.copy(tmp_path), saturday.read("offers")
    leaver = offers["customer_id"].iloc[-1]
    customers = pd.read_csv(bank.folder / "landing/customers.csv", dtype=str)
    customers.loc[customers["customer_id"] == leaver, "marketing_consent"] = "No"
    bank.write("landing/customers.csv", customers)
    campaigns = pd.read_csv(bank.folder / "landing/campaigns.csv", dtype=str)
    mangled = offers["campaign_id"].iloc[-1]
    campaigns.loc[campaigns["campaign_id"] == mangled, "end_date"] = "soon"
    paused = min(set(offers["campaign_id"]) - {mangled})
    campaigns.loc[campaigns["campaign_id"] == paused, "status"] = "paused"
    bank.write("landing/campaigns.csv", campaigns)

    said = bank(SATURDAY)
    assert "--reissue" in said and f"Campaign {mangled} " in said
    pd.testing.assert_frame_equal(bank.read("offers"), offers)
    assert leaver not in set(bank.night()["recommendations"]["customer_id"])
    assert "only the newest" in bank.refuses("run --date 2026-05-29 --reissue")

    with monkeypatch.context() as patch:
        fail_writing(patch, "published")
        assert "disk full" in bank._call(f"{SATURDAY} --reissue")[2]
    pd.testing.assert_frame_equal(bank.read("offers"), offers)

    bank(f"{SATURDAY} --reissue")
    night = bank.night()
    assert len(night["offers"]) and leaver not in set(night["offers"]["customer_id"])
    offered = set(night["offers"]["campaign_id"])
    assert mangled in offered and paused not in offered  # the last good version goes on
    pd.testing.assert_frame_equal(
        bank.read("offers", "2026-05-29"), saturday.read("offers", "2026-05-29")
    )


@pytest.mark.drill
def test_a_list_returns_with_its_customer(saturday, tmp_path):
    bank, lists = saturday.copy(tmp_path), saturday.night()["recommendations"]
    bank.config.write_text(
        re.sub(r"\[sources.(campaigns|offer_events)\]\n.*", "", bank.config.read_text())
    )
    whole = (bank.folder / "landing/customers.csv").read_text()
    bank.write("landing/customers.csv", "\n".join(whole.splitlines()[:200]))
    bank(f"{SATURDAY} --accept-feed")
    assert 0 < len(bank.night()["recommendations"]) < len(lists)
    bank.write("landing/customers.csv", whole)
    bank(SATURDAY)
    pd.testing.assert_frame_equal(bank.night()["recommendations"], lists)


@pytest.mark.slow
def test_a_failed_night_leaves_no_record_and_failed_training_stops_nothing(
    friday, tmp_path, monkeypatch
):
    bank = friday.copy(tmp_path)
    bank("run offers --date 2026-05-30")  # and then nobody published it
    fail_writing(monkeypatch, "likelihood_models")
    fail_writing(monkeypatch, "merchant_features")
    code, said, _ = bank._call(SUNDAY)
    assert code == 0 and "likelihood_model failed" in said
    assert set(bank.read("offers")["as_of"].astype(str)) == {"2026-05-29", "2026-05-31"}
    assert set(bank.night()["purchase_likelihood"]["model_as_of"].astype(str)) == {"2026-04-30"}
    assert all(
        f"FAILED: {job} for" in bank("status") for job in ("likelihood_model", "merchant_features")
    )
    for name in ("merchant_features", "merchant_performance"):
        pd.testing.assert_frame_equal(bank.night()[name], friday.night()[name])


def test_a_graph_that_keeps_killing_the_run_is_left_out(tmp_path):
    project = Project(tmp_path, TRANSACTIONS)
    project.write("landing/a.csv", ROWS + "a,m,2024-01-31,1\n")
    project("run ingest --date 2024-01-31")
    ledger = max((project.warehouse / "_spendgraph" / "ledger").glob("*.json"))
    begun = {"begun": {"merchant_features 2024-01-31": 2}}
    ledger.write_text(json.dumps(json.loads(ledger.read_text()) | begun))
    code, said, _ = project._call("run --date 2024-01-31")
    assert code == 0 and "killed twice" in said and "Published" in said
    project("run merchant_features --date 2024-01-31")
    assert "FAILED" not in project("status")


def kill_while_writing(bank, table, command, monkeypatch):
    monkeypatch.setenv("KILL_AT", table)
    process = bank.start(command, [str(ROOT / "tests" / "killed.py")])
    said = process.communicate()[0]
    assert process.returncode == -signal.SIGKILL, said


@pytest.mark.drill
def test_a_killed_run_leaves_the_last_night_whole(friday, saturday, tmp_path, monkeypatch):
    bank = friday.copy(tmp_path)
    bank("run salience --date 2026-05-30")
    kill_while_writing(bank, "campaign_draws", SATURDAY, monkeypatch)
    assert_same(bank.night(), friday.night())
    assert "Waiting" not in bank(SATURDAY)
    assert_same(bank.results(), saturday.results())


@pytest.mark.drill
def test_killed_at_each_job(friday, tmp_path, monkeypatch):
    bank, undisturbed = friday.copy(tmp_path / "killed"), friday.copy(tmp_path / "undisturbed")
    undisturbed(SUNDAY)
    in_order = [JOBS[0], *sorted(JOBS[1:], key=lambda job: not job.final)]  # then the books
    own = ([t for t in job.writes if not t.shared] for job in in_order)
    last_tables = [written[-1].name for written in own if written]
    for table in ("purchases", *last_tables[:5], "models", *last_tables[5:]):
        kill_while_writing(bank, table, SUNDAY, monkeypatch)
        assert_same(bank.night(), friday.night())
    expected = undisturbed.night()
    timeless = expected.keys() - {"delivery_log"}  # it has clock times

    # The last commit takes milliseconds, so it may beat the kill. Either night must then be whole.
    kill_while_writing(bank, "published", SUNDAY, monkeypatch)
    if len(bank.read("published", "2026-05-31")):
        assert_same(bank.night(), expected, timeless)
    else:
        assert_same(bank.night(), friday.night())
    bank(SUNDAY)
    assert_same(bank.night(), expected, timeless)
    assert_same(bank.results(), undisturbed.results())


def together(project, *commands):
    processes = [project.start(command) for command in commands]
    said = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(commands), said
    return "".join(said)


@pytest.mark.slow
def test_two_runs_on_an_empty_warehouse_take_turns(tmp_path):
    project = Project(tmp_path, TRANSACTIONS)
    project.write("landing/a.csv", ROWS + "a,m,2024-01-13,1\n" * 3)
    assert "Waiting for process" in together(project, *["run ingest --date 2024-01-14"] * 2)
    assert len(project.read("purchases")) == 3
    assert sorted(project.read("runs")["rows"]) == [0, 3]


@pytest.mark.drill
def test_two_whole_runs_together_equal_one_after_the_other(landed, bank, tmp_path):
    raced = landed.copy(tmp_path)
    together(raced, SUNDAY, SUNDAY)
    assert_same(raced.results(), bank.results())


def test_a_lease_from_a_dead_machine_expires_and_its_holder_may_not_write(spark, tmp_path):
    files = Files(spark)
    with lease.Lease(files, str(tmp_path)) as stalled:
        stalled._released.set()
        (claim,) = tmp_path.iterdir()
        os.utime(claim, (time.time() - lease.EXPIRY_SECONDS - 1,) * 2)
        with lease.Lease(files, str(tmp_path)), pytest.raises(Exception, match="another took over"):
            stalled.check()


def test_a_missing_feed_blocks_publication_until_it_is_accepted(tmp_path):
    project = Project(tmp_path, TRANSACTIONS)
    days = {**dict.fromkeys(range(1, 23), 600), 23: 290}
    project.write(
        "landing/a.csv", ROWS + "".join(f"a,m,2024-01-{d},1\n" * n for d, n in days.items())
    )
    project("run --date 2024-01-22")
    said = project.refuses("run --date 2024-01-23")
    assert all(
        part in said for part in ("290", "600", "spendgraph run --date 2024-01-23", "--accept-feed")
    )
    assert str(project.read("published")["as_of"].max()) == "2024-01-22"
    assert "MISSING: 2024-01-23 has 290" in project("status")
    assert "335 days after the last transaction" in project.refuses("run --date 2024-12-23")
    project("run --date 2024-01-23 --accept-feed")
    project("run --date 2024-01-23")
    assert project.read("runs")["message"].str.contains("Passed by --accept-feed").sum() == 1
    assert "MISSING" not in project("status")
    assert "no job nonesuch" in project.refuses("run nonesuch --date 2024-01-23")


@pytest.mark.slow
def test_an_erased_customer_leaves_no_trace_and_stays_out(bank, tmp_path):
    bank, before = bank.copy(tmp_path), bank.night()
    gone = min(
        set(before["customer_statements"]["customer_id"]) & set(before["offers"]["customer_id"])
    )
    assert list(traces(bank.warehouse, gone))
    bank(f"erase --customers-file {bank.write('ids.csv', f'Customer ID{chr(10)}{gone},')}")
    assert not list(traces(bank.warehouse, gone))

    for file in bank.folder.glob("landing/transactions/2026-05*.parquet"):
        bank.write(file, pd.read_parquet(file))
    bank.write("landing/customers.csv", (bank.folder / "landing/customers.csv").read_text() + "\n")
    bank("backfill profiles redemptions --from 2026-05-31 --to 2026-05-31")
    assert not list(traces(bank.warehouse, gone))
    after = bank.night()
    assert len(after["purchases"]) == len(before["purchases"])
    assert (
        after["customer_statements"]["total"].sum() == before["merchant_statements"]["total"].sum()
    )
    owed = after["reward_entries"].groupby("customer_id")["amount"].sum()
    assert (
        owed[owed > 0].to_dict()
        == after["customer_statements"].set_index("customer_id")["total"].to_dict()
    )
    assert not after["purchase_likelihood"]["customer_id"].str.startswith(tables.TOKEN_PREFIX).any()

    (bank.folder / "spendgraph.key").unlink()
    assert "keeps erased customers out" in bank.refuses(SUNDAY)


@pytest.mark.drill
def test_upkeep_expires_scores_compacts_and_vacuums_but_keeps_records(saturday, tmp_path):
    bank = saturday.copy(tmp_path)
    bank.configure("[upkeep]\nkeep_days = 1")
    orphan = bank.write("warehouse/offers/as_of=2026-05-29/left-by-a-crash.parquet", b"")
    os.utime(orphan, (0, 0))
    bank("run upkeep --date 2026-05-30")
    assert set(bank.read("customer_salience")["as_of"].astype(str)) == {"2026-05-30"}
    assert_same(
        bank.results(), saturday.results(), [*RECORDS, "campaign_salience", "recommendations"]
    )
    assert_same(bank.night(), saturday.night())
    assert not orphan.exists() and len(DeltaTable(bank.warehouse / "runs").file_uris()) == 2


def test_a_newer_format_is_refused(bank, tmp_path):
    bank = bank.copy(tmp_path)
    ledger = max((bank.warehouse / "_spendgraph" / "ledger").glob("*.json"))
    ledger.write_text(json.dumps(json.loads(ledger.read_text()) | {"format": 99}))
    assert all("format 99" in bank.refuses(command) for command in (SUNDAY, "status"))
