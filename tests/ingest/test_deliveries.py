"""Deliveries over time: what is read again, what replaces what, and what is refused."""

import gzip
import os
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from project import TRANSACTIONS, Project
from spendgraph.ingest import batches
from spendgraph.runtime.reader import Published
from spendgraph.runtime.warehouse import Warehouse
from spendgraph.settings import load

INGEST = "run ingest --date 2024-03-31"
HEADER = "transaction_id,customer_id,merchant_id,timestamp,amount\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, TRANSACTIONS)


@pytest.fixture
def odd(tmp_path):
    """In a folder whose name looks like a pattern. Here Spark makes every commit."""
    return Project(tmp_path / "a bank [2024]", TRANSACTIONS)


def deliver(project, name, rows, hour):
    os.utime(project.write(f"landing/{name}", HEADER + rows), (hour * 3600, hour * 3600))


def amounts(project):
    ledger = project.read("deliveries").query("source == 'transactions'").sum()
    found = project.read("purchases")["amount"]
    assert (ledger["accepted"], ledger["accepted_amount"]) == (len(found), found.sum())
    return sorted(map(int, found))


def test_files_are_replaced_archived_and_counted_once(odd):
    project = odd
    deliver(project, "jan.csv", ",a,m,2024-01-13,1\n,a,m,2024-01-13,1\n", 1)
    deliver(project, "feb.csv", ",a,m,13/02/2024,2\n", 2)
    assert "3 read" in project(INGEST)
    assert " read" not in project(INGEST)

    deliver(project, "jan again.csv", ",a,m,2024-01-13,1\n,a,m,2024-01-13,1\n", 3)
    deliver(
        project, "feb.csv", ",a,m,01/03/2024,3\n", 4
    )  # ambiguous, but the source has shown its order
    said = project(INGEST)
    assert "jan again.csv is a copy of jan.csv" in said and "lacks 2024-02-13" in said
    assert amounts(project) == [1, 1, 2, 3]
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
    deliver(project, "a.csv", "t1,a,m,2024-01-31,10\n", 2)
    assert "0 accepted, 1 duplicate" in project(INGEST)
    assert amounts(project) == [3, 10]
    deliver(project, "a.csv", "t3,a,m,2024-01-31,20\n", 3)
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


def test_large_deliveries_are_read_by_executors_alike(odd, monkeypatch):
    project = odd
    monkeypatch.setattr(batches, "DRIVER_BYTES", 0)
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
    assert "cards@2024-03-29 has left the table" in project(INGEST)
    assert amounts(project) == [1, 2, 3, 4]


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


def test_a_day_is_appended_and_uploads_wait(project):
    deliver(project, "2024-01-13T04:00:00.csv", "t1,a,m,2024-01-13,1\n", 1)
    project(INGEST)
    (first,) = project.warehouse.glob("purchases/*/*.parquet")
    deliver(project, "b.csv", "t1,b,n,2024-01-14,2\n", 2)  # the ids restart each day
    project.config.write_text(project.config.read_text().replace("/*.csv", ""))
    for name in ("c.csv._COPYING_", "c.csv.part", "c.csv.md5"):
        deliver(project, name, "t2,a,m,2024-01-14,9\n", 3)
    project(INGEST)
    assert amounts(project) == [1, 2]
    assert any(first.name in uri for uri in DeltaTable(project.warehouse / "purchases").file_uris())


def test_a_name_that_is_reused_for_new_rows_needs_rolling(project):
    x, y, z = (f",a,m,2024-01-13,{amount}\n" for amount in (1, 2, 3))
    deliver(project, "today.csv", x + x + y, 1)
    project(INGEST)
    deliver(project, "today.csv", y + z, 2)
    assert "has 2 rows for 2024-01-13, where it had 3" in project.refuses("check")
    assert "sources.transactions.rolling" in project.refuses(INGEST)
    project.configure("rolling = true")
    assert "1 accepted, 1 duplicate" in project(INGEST)
    deliver(project, "today.csv", x + y + z + z, 3)
    project(INGEST)
    assert amounts(project) == [1, 1, 1, 2, 3, 3]


def test_two_rolling_sources_each_know_their_last_version(project):
    project.configure('rolling = true\n[sources.offer_events]\npath = "e.csv"\nrolling = true')

    def grow(days):
        deliver(project, "a.csv", "".join(f",a,m,2024-01-{day},{day}\n" for day in days), 1)
        events = "".join(f"a,k,impression,2024-01-{day}\n" for day in days)
        project.write("e.csv", "customer_id,campaign_id,type,timestamp\n" + events)

    for last in (13, 14, 15):
        grow(range(13, last + 1))
        project(INGEST)
    assert amounts(project) == [13, 14, 15] and len(project.read("offer_events")) == 3
    assert "Withdraw that one first" in project.refuses("withdraw transactions:a.csv")
    grow(range(13, 17))
    project.config.write_text('timezone = "Asia/Tokyo"\n' + project.config.read_text())
    assert "so have the settings" in project.refuses(INGEST)


def test_the_days_that_a_reused_name_has_brought_are_not_lost_by_a_slip(project):
    deliver(project, "a.csv", "".join(f",a,m,2024-01-{day},1\n" for day in range(10, 20)) * 2, 1)
    project(INGEST)
    deliver(project, "a.csv", ",a,m,2024-01-20T01:00Z,2\n", 2)
    project(INGEST)
    assert "10 earlier days" in project.refuses("withdraw a.csv")
    project.config.write_text('timezone = "America/Toronto"\n' + project.config.read_text())
    assert "1 rows for 2024-01-19, where it had 2" in project.refuses(INGEST)


def test_a_file_that_repeats_another_stops_the_run_until_one_is_withdrawn(project):
    rows = "".join(f",a,m,2024-01-13,{amount}\n" for amount in (1, 2, 3))
    deliver(project, "it's.csv", rows, 1)
    project(INGEST)
    deliver(project, "again.csv", rows.replace(",3\n", ",4\n"), 2)
    assert "again.csv repeats 2 rows of it's.csv" in project.refuses(INGEST)
    assert "No file" in project.refuses("withdraw nonesuch.csv")
    project(["withdraw", "landing/it's.csv"])
    project(INGEST)
    assert amounts(project) == [1, 2, 4]
    assert list(project.read("deliveries").query("withdrawn")["file"]) == ["it's.csv"]
    assert (
        "Withdrew landing/it's.csv"
        in project.read("runs").query("job == 'withdraw'")["message"].item()
    )


def test_equal_bytes_under_different_days_are_different_rows(tmp_path):
    project = Project(tmp_path, '[sources.transactions]\npath = "in"\ncolumns.timestamp = "day"\n')
    for day in (13, 14):
        project.write(f"in/day=2024-01-{day}/part-0.csv", "customer_id,merchant_id,amount\na,m,1\n")
    project(INGEST)
    assert amounts(project) == [1, 1]


def test_check_finds_a_lost_column_and_a_wrong_sign_and_writes_nothing(project):
    project.write("landing/1.csv", HEADER.replace("\n", ",status\n") + "t,a,m,2024-01-13,-1,ok\n")
    assert "sources.transactions.negative" in project.refuses("check")
    project.configure('negative = "purchase"')
    assert "median purchase: 1.00; refunds: 0.0%" in project("check")
    assert "78 days after" in project.refuses("check --date 2024-03-31")
    typo = project.write(
        "landing/typo.csv", HEADER.replace("\n", ",status\n") + "v,a,m,2124-01-13,-1,ok\n"
    )
    assert "in the future, perhaps by mistake: see typo.csv" in project("check")
    typo.unlink()
    assert not project.warehouse.exists()
    project(INGEST)
    project.write("landing/2.csv", HEADER.replace("\n", ",state\n") + "u,a,m,2024-01-14,-2,void\n")
    for command in ("check", INGEST):
        said = project.refuses(command)
        assert "2.csv has no status column" in said and "Headers not used: state" in said
    project.configure('columns.status = ["status", "state"]')
    project(INGEST)
    assert amounts(project) == [1]


def test_refusals_and_sensitive_merchants_outlive_the_files_that_drop_them(project):
    project.configure('[sources.customers]\npath = "c.csv"\n[sources.merchants]\npath = "m.csv"')
    project.write("landing/1.csv", HEADER.replace("\n", ",mcc\n") + ",a,casino,2024-01-13,1,7995\n")
    project.write("c.csv", "customer_id,marketing_consent\na,yes\nb,no\nc,no\nd,no\n")
    project.write("m.csv", "merchant_id,mcc\nshop,5411\nclinic,8011\n")
    project(INGEST)
    project.write("c.csv", "customer_id,marketing_consent\nc,\nd,yes\n")
    assert "customers has 2 rows, where it had 4" in project.refuses(INGEST)
    project.write("m.csv", "merchant_id,mcc\nshop,5411\n")
    deliver(project, "2.csv", ",a,casino,2024-01-14,1\n", 2)
    assert project(f"{INGEST} --accept-feed").count("Passed by --accept-feed") == 3
    consent = project.read("customers").set_index("customer_id")["marketing_consent"]
    assert consent.to_dict() == {"b": False, "c": False, "d": True}
    codes = project.read("merchants").set_index("merchant_id")["mcc"]
    assert codes.to_dict() == {"casino": "7995", "clinic": "8011", "shop": "5411"}


def test_an_erased_customer_is_excluded_and_does_not_make_the_file_look_short(project):
    project.configure('[sources.customers]\npath = "c.csv"\n[marketing]\nsensitive_categories = []')
    deliver(project, "a.csv", ",a,m,2024-01-13,1\n", 1)
    project.write("c.csv", "customer_id\na\nb\n")
    project(INGEST)
    listed = project.write("ids.txt", "Requests in May\n\nCustomer ID\n'a\n".encode("utf-16"))
    project(f"erase --customers-file {listed}")
    project.write("c.csv", "customer_id\nb\na\n")
    project(INGEST)
    assert list(project.read("customers")["customer_id"]) == ["b"]
    assert project.read("deliveries").set_index("file")["excluded"]["c.csv"] == 1


def test_one_new_row_does_not_turn_a_sheets_dates_round(project):
    project.configure('[sources.campaigns]\npath = "c.csv"')
    deliver(project, "a.csv", ",a,m,2024-01-13,1\n", 1)
    live = "k,m,02/01/2024,10/02/2024,percent,10,5\n"
    project.write("c.csv", CAMPAIGNS + live + "old,m,01/12/2023,31/12/2023,percent,10,5\n")
    project(INGEST)
    project.write("c.csv", CAMPAIGNS + live + "new,m,03/01/2024,03/15/2024,percent,10,5\n")
    assert "Campaign new (c.csv, row 3): end_date is not a date" in project(INGEST)
    assert (
        str(project.read("campaigns").set_index("campaign_id")["start_date"]["k"]) == "2024-01-02"
    )


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_commit_that_fails_halfway_is_undone(tmp_path, monkeypatch, scheme):
    project = Project(tmp_path)
    project.write("spendgraph.toml", f'warehouse = "{scheme}{project.warehouse}"\n{TRANSACTIONS}')
    save = Warehouse.save

    def die_at_the_end(self):
        if not self.ledger.unfinished and self.ledger.sources != before:
            raise KeyboardInterrupt
        save(self)

    for day in (13, 14):
        rows = f",a,m,2024-01-{day},0.00{day - 12},KWD\n"
        project.write(f"landing/{day}.csv", HEADER.replace("\n", ",currency\n") + rows)
        before = Published(load(project.config)).ledger.sources
        with monkeypatch.context() as patch:
            patch.setattr(Warehouse, "save", die_at_the_end)
            assert project._call(INGEST)[0] == 130
        project(INGEST)
    assert sorted(project.read("purchases")["amount"]) == [Decimal("0.001"), Decimal("0.002")]


def test_large_files_are_split_and_read_alike(spark, project, monkeypatch):
    monkeypatch.setattr(batches, "SPLIT_BYTES", 0)
    project.config.write_text(project.config.read_text().replace("/*.csv", ""))
    project.config.write_text('timezone = "Asia/Tokyo"\n' + project.config.read_text())
    project.configure('encoding = "cp1252"')
    times = pd.date_range("2024-01-13 01:00", periods=3000, freq="s")
    rows = pd.DataFrame({"merchant_id": "café", "timestamp": times, "amount": range(3000)})

    def of(customer):
        return rows.assign(customer_id=customer)

    text = (
        of("csv").astype({"amount": str}).replace({"amount": {"2500": "lots"}}).to_csv(index=False)
    )
    project.write("landing/at 04:00.csv", f"Title\n{text}".encode("cp1252"))
    project.write("landing/b.csv.gz", gzip.compress(of("gz").to_csv().encode("cp1252")))
    of("parquet").to_parquet(project.folder / "landing/c.parquet", row_group_size=500)
    pyarrow.orc.write_table(pa.table(of("orc")), project.folder / "landing/d.orc")
    instants = pa.table(of("int96").assign(timestamp=times - pd.Timedelta(hours=9)))
    pq.write_table(
        instants, project.folder / "landing/e.parquet", use_deprecated_int96_timestamps=True
    )
    spark.conf.set("spark.sql.files.maxPartitionBytes", "30k")
    try:
        project(INGEST)
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert list(project.read("quarantine")["row"]) == [2503]
    found = project.read("purchases")
    assert len(found) == 5 * 3000 - 1 and set(found["merchant_id"]) == {"café"}
    number = found["amount"].astype(int)
    assert list(found["timestamp"]) == list(times.tz_localize("Asia/Tokyo")[number])
    above = found["customer_id"].map({"csv": 3, "gz": 2}).fillna(1)
    assert (found["row"] == number + above).all()


@pytest.mark.parametrize(("name", "named"), [("a.xlsx", "over 64 MiB"), ("a.csv", "a.csv is not")])
def test_a_huge_file_that_cannot_be_read_is_refused_before_it_is_hashed(
    project, monkeypatch, name, named
):
    project.config.write_text(project.config.read_text().replace("/*.csv", ""))
    os.truncate(project.write(f"landing/{name}", ""), 2**31)
    monkeypatch.delattr(batches, "digests")
    assert named in project.refuses(INGEST)
