"""Files as people really save them. No Spark."""

# ruff: noqa: E501

import gzip
import io
import json
import lzma
import uuid
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feeds import read_files
from public_data import public_data
from spendgraph.core.errors import UserError
from spendgraph.ingest import parse_cell
from spendgraph.ingest.validate import shortfall
from spendgraph.settings import FeedSettings, Settings, Source, load

HEADER = "customer_id,merchant_id,timestamp,amount,mcc\n"
CLEAN = HEADER + "007,Café,2024-03-13 23:30:00,1234.50,742\n008,B,2024-03-02,-5,5411\n"


def read(content, file="a.csv", name="transactions", feed=None, **options):
    source = Source(path=file, **options)
    sources = dict.fromkeys(
        (name, "transactions", "offer_events"), source if not options else Source(path="p")
    )
    config = Settings(
        warehouse="w", timezone="America/Toronto", sources=sources | {name: source}, feed=feed or {}
    )
    files = content if isinstance(content, dict) else {file: content}
    return read_files(files, name, config)


def workbook(rows, formats=()):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    for cell, number_format in formats:
        sheet[cell].number_format = number_format
    book.save(saved)
    return saved.getvalue()


def parquet():
    times = pd.to_datetime(["2024-03-13 23:30", "2024-03-02 00:00"])
    rows = {"Customer ID": ["007", "008"], "merchant_id": ["Café", "B"], "timestamp": times}
    return pd.DataFrame(rows | {"amount": [1234.5, -5], "mcc": [742.0, 5411.0]}).to_parquet()


def zipped(**members):
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return saved.getvalue()


FORMS = {
    "bom.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titled.csv": "Card report, March\n\n" + CLEAN.replace("\n008", "\n,,,,\n\n008") + ",,,1229.50,\nTotal,,,1229.50,\n",
    "joined.csv": CLEAN.replace("\n008", f"\n{HEADER}008"),
    "european.csv": " MCC ; Amount ;TIMESTAMP;Merchant-ID;CustomerID\n0742;1.234,50 €;13.03.2024 23:30;Café;007\n5411;5,00-;2.3.24;B;008\n",
    "american.tsv": HEADER.replace(",", "\t") + "007\tCafé\t3/13/2024 11:30 PM\t$1,234.50\t742.0\n008\tB\tMar 2nd, 2024\t($5.00)\t5411\n",
    "zoned.csv": CLEAN.replace("2024-03-13 23:30:00", "2024-03-14T03:30:00Z").replace("2024-03-02", "2024-03-02T06:00:00+0100"),
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.jsonl": '{"customer_id": "007", "merchant_id": "Café", "timestamp": "2024-03-13T23:30:00", "amount": 1234.5, "mcc": 742}\n'
    '{"mcc": "5411", "customer_id": "008", "merchant_id": "B", "timestamp": "20240302", "amount": -5}\n',
    "a.xlsx": workbook(
        [["March"], HEADER.strip().split(","), [7, "Café", datetime(2024, 3, 13, 23, 30), 1234.5, 742], ["008", "B", date(2024, 3, 2), -5, 5411]],
        [("A3", "000")],
    ),
    "a.parquet": parquet(),
    "a.parquet.gzip": parquet(),
    "utf16.csv": CLEAN.encode("utf-16"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "a.csv.xz": lzma.compress(CLEAN.encode()),
    "a.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "parts.zip": zipped(a=CLEAN.split("008")[0], b=HEADER + "008" + CLEAN.split("008")[1]),
    "marked.csv": CLEAN.replace("007", '="007"').replace("008", "'008").replace("Café", "Cafe\u0301\u200b").replace("-5", "5.00 Cr"),
    "french.csv": CLEAN.replace("2024-03-13 23:30:00", "13 mars 2024 23h30").replace("2024-03-02", "02MAR2024:00:00:00"),
    "compact.csv": CLEAN.replace("2024-03-13 23:30:00", "20240313233000").replace("2024-03-02", "1709355600000"),
    "closed.csv": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n") + "TRAILER,2,\n",
    "memo.csv": CLEAN.replace("mcc", "mcc,memo").replace(",742", ',742,"two\nlines, ""quoted"""'),
    "wrapped.json": json.dumps({"count": 2, "rows": pd.read_csv(io.StringIO(CLEAN), dtype=str).to_dict("records")}, indent=1),
}  # fmt: skip


@pytest.mark.parametrize("file", FORMS)
def test_every_form_reads_as_the_clean_one(file):
    rows = read(FORMS[file], file)
    assert "quarantined" not in set(rows["outcome"])
    assert rows.query("outcome == 'accepted'")[
        ["customer_id", "merchant_id", "amount", "mcc", "date"]
    ].values.tolist() == [
        ["007", "Café", 1234.5, "0742", date(2024, 3, 13)],
        ["008", "B", -5, "5411", date(2024, 3, 2)],
    ]
    assert list(rows["timestamp"].dropna().astype(str)) == [
        "2024-03-14 03:30:00+00:00",
        "2024-03-02 05:00:00+00:00",
    ]


@pytest.mark.parametrize(
    ("file", "options", "headers", "rows", "net"),
    [
        ("toronto-2017-07", {}, ["Cost Center / WBS Element / Order", "Merchant Name", "Transaction Date", "Transaction Amt."], 745, 216237.29),
        ("toronto-2011-12", {}, ["Cost Centre / WBS Element", "Merchant Name", "Transaction Date", "Transaction Amt."], 701, 172503.22),
        ("brazil-2021-10", {"encoding": "latin-1"}, ["CPF PORTADOR", "CNPJ OU CPF FAVORECIDO", "DATA TRANSAÇÃO", "VALOR TRANSAÇÃO"], 900, 314933.32),
    ],
)  # fmt: skip
def test_published_exports(file, options, headers, rows, net):
    columns = dict(zip(("customer_id", "merchant_id", "timestamp", "amount"), headers, strict=True))
    found = read(public_data(f"exports/{file}.csv").read_bytes(), columns=columns, **options)
    accepted = found[found["outcome"] == "accepted"]
    assert (len(accepted), round(accepted["amount"].sum(), 2)) == (rows, net)
    assert set(found.query("outcome == 'quarantined'")["reason"]) <= {"customer_id is missing"}


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (HEADER + "a,m,01/02/2024,1,\n", "sources.transactions.date_format"),
        (HEADER + "a,m,2024-02-01,1.234,\n", "sources.transactions.decimal"),
        (CLEAN.encode("cp1252"), "a.csv is not utf-8 text.\nSet sources.transactions.encoding"),
        (
            CLEAN.replace("\n008", "\nMerchant ID,Customer ID,Timestamp,Amount,MCC\n008"),
            "second, different header at row 3",
        ),
        (HEADER.replace("mcc", "DR/CR") + "a,m,2024-02-01,1,CR\n", "If it means direction"),
        (HEADER.replace("mcc", "Debit/Credit") + "a,m,2024-02-01,1,Credit\n", "means direction"),
        (HEADER + "a,m,24/03/13,1,\n", "two-digit years"),
        (parquet(), "or format, if it is not text"),
        (HEADER + "a,m,2024-02-01,$1,\na,m,2024-02-01,€1,\n", "mix currencies"),
        (
            HEADER.replace("mcc", "currency") + "a,m,2024-02-01,1,CAD\na,m,2024-02-01,1,usd\n",
            "(CAD, USD)",
        ),
        (HEADER.replace("mcc", "Amount"), "two columns"),
        (HEADER + "4111 1111 1111 1111,m,2024-02-01,1,\n", "card numbers"),
        ("4111111111111111,m,2024-02-01,1\n", "no column for customer_id"),
    ],
)
def test_what_is_ambiguous_or_unsafe_is_named(content, named):
    with pytest.raises(UserError) as refusal:
        read(content)
    assert named in str(refusal.value) and "1111" not in str(refusal.value)


def test_settings_settle_the_doubt():
    rows = read(HEADER + "a,m,01/02/24 10:00,1.234,\n", date_format="dd/MM/yyyy", decimal=",")
    assert (rows["date"][0], rows["amount"][0]) == (date(2024, 2, 1), 1234)
    assert read(HEADER + "a,m,240201,1,\n", date_format="yyMMdd")["date"][0] == date(2024, 2, 1)


def march(spelling, amount, days=range(1, 32)):
    return HEADER + "".join(f'a,m,{date(2024, 3, day):{spelling}},"{amount}",\n' for day in days)


def test_a_file_saved_the_other_way_round_is_read_as_it_is_written():
    files = {f"{n}.csv": march("%m/%d/%Y", "1,234.50") for n in range(3)}
    files["other.csv"] = march("%d/%m/%Y", "1.234,50")
    rows = read(files)
    assert list(rows["date"]) == [date(2024, 3, day) for day in range(1, 32)] * 4
    assert set(rows["amount"]) == {1234.5}
    with pytest.raises(UserError, match=r"early\.csv, row 2: timestamp could have the day"):
        read(files | {"early.csv": march("%d/%m/%Y", "5", days=[1, 2])})


def test_a_slip_does_not_turn_a_file_round():
    slipped = march("%m/%d/%Y", "5", days=[1, 2]) + "a,m,13/03/2024,5,\n"
    rows = read({"a.csv": march("%m/%d/%Y", "5"), "b.csv": slipped}).tail(3)
    assert list(rows["date"]) == [date(2024, 3, 1), date(2024, 3, 2), None]


def test_a_stray_byte_in_a_column_nobody_maps_is_harmless():
    assert len(read(HEADER.replace("mcc", "note").encode() + b"a,m,2024-02-01,1,Joe\x92s\n")) == 1


def test_each_row_has_an_outcome():
    rows = read(
        "customer_id,merchant_id,timestamp,amount,status,currency\n"
        "a,m,2024-03-10 02:30:00,1,Settled,CAD\n"  # an hour that the clocks skip
        "a,m,2024-02-01,1,DECLINED,CAD\n"
        "a,m,2024-02-01,1,authorized,CAD\n"
        "a,m,2024-02-01,1,,USD\n"
        "a,m,2024-02-01,1,odd,CAD\n"
        "a,m,2024-02-01,1,234.00,settled,CAD\n"
        "1.23457E+15,m,2024-02-01,1,,CAD\n"
        "a,,2024-02-01,1\n"
        'a,"Joe,2024-02-01,1,,CAD\n'
        "a,m,2024-02-01,1,,CAD\n",
        feed={"currency": "cad"},
    )
    assert list(rows["row"]) == list(range(2, 12))
    assert list(rows["outcome"]) == [
        "accepted",
        *["excluded"] * 3,
        *["quarantined"] * 5,
        "accepted",
    ]


CAMPAIGN = {
    "Campaign ID": "c",
    "Merchant ID": "m",
    "Start Date": "1 June 2024",
    "End Date": "30/06/2024",
}
CAMPAIGN |= {"Discount Type": "Percentage", "Discount": 0.1, "Redemptions Target": 100}


def test_a_campaign_as_a_marketer_types_it():
    typed = CAMPAIGN | {
        "Opportunity": "Win new customers",
        "Frequency": "Low or Medium",
        "Holdout": "5%",
    }
    typed |= {"Max Total Cost": "$1,500.00", "Title (FR)": "Été", "Owner": "Sam"}
    row = read(
        workbook([list(typed), list(typed.values())], [("F2", "0%")]), "c.xlsx", "campaigns"
    ).iloc[0]
    wanted = [
        "outcome",
        "discount",
        "opportunity",
        "frequency",
        "holdout",
        "max_total_cost",
        "extras",
    ]
    assert list(row[wanted]) == [
        "accepted",
        10,
        "win_new_customers",
        "low,medium",
        0.05,
        1500,
        [("title_fr", "Été")],
    ]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"Discount": 0.1}, "ambiguous"),
        ({"Discount": 120}, "above 100"),
        ({"Opportunity": "keep_customers", "Loyalty": "competitors"}, "contradict"),
        ({"Opportunity": "world domination"}, "opportunity is not one of"),
        ({"Discount": 60}, "over 50% needs a cap"),
        ({"Holdout": 10}, "holdout must be a share"),
    ],
)
def test_an_impossible_campaign_has_a_reason(change, reason):
    sheet = pd.DataFrame([CAMPAIGN | {"Discount": 5} | change]).to_csv(index=False)
    assert reason in read(sheet, name="campaigns")["reason"][0]


def test_a_column_of_numbers_must_be_understood():
    sheet = pd.DataFrame([CAMPAIGN | {"Discount": 5, "Budget": "$2,000"}]).to_csv()
    with pytest.raises(
        UserError, match=r"'Budget', that is not understood.\nIf it means max_total_cost"
    ):
        read(sheet, name="campaigns")
    assert list(read(sheet, name="campaigns", ignore_columns=["budget"])["outcome"]) == ["accepted"]


def test_a_misspelt_cap_is_not_ignored():
    with pytest.raises(UserError, match="If it means max_total_cost"):
        read(pd.DataFrame([CAMPAIGN | {"max_total_cots": 5}]).to_csv(), name="campaigns")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(-(10**11), 10**11), st.dates(date(2000, 1, 1), date(2060, 1, 1)))
def test_the_true_reading_is_always_among_the_two(cents, day):
    point = f"{cents / 100:,.2f}"
    assert parse_cell.read_number("money", point)[0] == cents / 100
    assert parse_cell.read_number("money", point.translate({44: ".", 46: ","}))[1] == cents / 100
    seconds = pd.Timestamp(day).timestamp()
    assert parse_cell.read_day(f"{day:%m/%d/%y}")[0] == seconds
    assert parse_cell.read_day(f"{day:%d-%m-%Y}")[1] == seconds
    assert parse_cell.read_day(f"{day:%a, %d %B %Y}") == (seconds, seconds)


@pytest.mark.parametrize(
    ("usual", "today", "expected"),
    [(1000, 0, 1000), (1000, 510, 1000), (1000, 800, None), (400, 0, None)],
)
def test_a_missing_or_half_sized_day(usual, today, expected):
    daily = {
        day: usual * (day.weekday() < 5) for day in pd.date_range("2024-01-01", "2024-03-12").date
    }
    assert (
        shortfall(daily | {date(2024, 3, 13): today}, date(2024, 3, 13), FeedSettings()) == expected
    )
    assert shortfall(daily, date(2024, 3, 16), FeedSettings()) is None  # Saturdays are always empty


@pytest.mark.parametrize(
    "case", sorted(Path(__file__).parent.glob("cases/*")), ids=lambda c: c.name
)
def test_a_card_feed_is_read_right_or_its_fault_is_named(case):
    wanted, config = (
        json.loads((case / "expected.json").read_text()),
        load(case / "spendgraph.toml"),
    )
    files = {
        str(f.relative_to(case)): f.read_bytes()
        for f in case.glob("landing/**/*")
        if f.is_file() and f.stat().st_size
    }
    if wanted["outcome"] != "read":
        with pytest.raises(UserError, match=wanted["message_has"]):
            read_files(files, "transactions", config, strict=True)
        return
    found = read_files(files, "transactions", config, strict=True).query("outcome == 'accepted'")
    expected = pd.read_csv(case / "expected.csv", dtype=str).astype({"amount": float})
    expected["timestamp"] = pd.to_datetime(expected["timestamp"]).dt.tz_localize(config.timezone)
    assert sorted(found[list(expected)].values.tolist()) == sorted(expected.values.tolist())
    if terms := wanted.get("campaigns"):
        sheet = read_files({"c.xlsx": (case / "campaigns.xlsx").read_bytes()}, "campaigns", config)
        assert list(sheet["campaign_id"]) == list(terms)
        for column, value in terms["K001"].items():
            assert set(sheet[column]) == {float(value)}


@pytest.mark.parametrize(
    ("text", "options", "local"),
    [
        ("02/03/24 8:15 PM", {"date_format": "dd/MM/yy"}, "2024-03-02 20:15"),
        ("24/03/02 20:15", {"date_format": "yy/MM/dd"}, "2024-03-02 20:15"),
        ("02032024 201500", {"date_format": "ddMMyyyy"}, "2024-03-02 20:15"),
        ("02.03.2024 20.15.00", {"date_format": "dd.MM.yyyy HH.mm.ss"}, "2024-03-02 20:15"),
        ("020320242015", {"date_format": "ddMMyyyyHHmm"}, "2024-03-02 20:15"),
        ("2024-02-03", {"date_format": "yyyy-dd-MM"}, "2024-03-02"),
        ("13/03/99", {}, "1999-03-13"),
        ("2 de marzo de 2024", {}, "2024-03-02"),
        ("2024-03-02 17:15 PST", {}, "2024-03-02 20:15"),
        ("2024-03-03 01:15", {"timezone": "UTC"}, "2024-03-02 20:15"),
        ("45353.84375", {}, "2024-03-02 20:15"),
        ("2024-03-02 17:15 America/Vancouver", {}, "2024-03-02 20:15"),
        ("Sat Mar 2 20:15:00 EST 2024", {}, "2024-03-02 20:15"),
        ("'2 FEVRIER 2024\u00a08 PM", {}, "2024-02-02 20:00"),
        ("240302201500", {"date_format": "yyMMdd"}, "2024-03-02 20:15"),
        ("20324", {"date_format": "ddMMyy"}, "2024-03-02"),
        ("1122024", {"date_format": "MMddyyyy"}, "2024-01-12"),
    ],
)
def test_times(text, options, local):
    found = read(HEADER + f"a,m,{text},1,\n", **options)["timestamp"][0]
    assert found == pd.Timestamp(local, tz="America/Toronto")


@pytest.mark.parametrize(
    ("currency", "amount", "options", "expected"),
    [
        ("KWD", "12.345", {}, 12.345),
        ("JPY", "1200", {"minor_units": True}, 1200),
        ("414", "12345", {"minor_units": True}, 12.345),
        ("USD", "12.3456", {}, 12.35),
    ],
)
def test_money_has_its_currencys_decimals(currency, amount, options, expected):
    rows = read(
        HEADER.replace("mcc", "currency") + f"a,m,2024-03-02,{amount},{currency}\n", **options
    )
    assert list(rows["amount"]) == [expected]


def test_a_rounded_id_is_a_bad_row_in_any_format():
    row = {"merchant_id": "m", "timestamp": "2024-03-02", "amount": 1}
    frame = pd.DataFrame(
        [row | {"customer_id": number} for number in (7.0, -4.3187712345678912e17)]
    )
    forms = {
        "a.parquet": frame.to_parquet(),
        "a.json": frame.to_json(orient="records"),
        "a.csv": frame.to_csv(),
    }
    forms["a.xlsx"] = workbook([list(frame), *frame.values.tolist()])
    for file, content in forms.items():
        rows = read(content, file)
        assert rows["customer_id"][0] == "7" and "rounded" in rows["reason"][1], file


def test_merged_cells_are_filled_and_hidden_sheets_are_not_read():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for sheet in (book.active, book.create_sheet("Old"), book.create_sheet("More")):
        for row in (
            HEADER.split(",")[:4],
            ["a", "m", "2024-03-02", 1],
            [None, "n", "2024-03-03", 2],
        ):
            sheet.append(row)
        sheet.merge_cells("A2:A3")
    book["Old"].sheet_state = "hidden"
    book.save(saved)
    assert list(read(saved.getvalue(), "a.xlsx")["customer_id"]) == ["a"] * 4
    book["More"]["D1"] = "Total"
    book.save(saved := io.BytesIO())
    with pytest.raises(UserError, match="sheet 'More', has no column for amount"):
        read(saved.getvalue(), "a.xlsx")


def test_an_indicator_stored_as_text_is_a_number():
    rows = pd.DataFrame(
        {"merchant_id": "m", "date": "2024-03-02", "debt": ["1,250.50", "'7", "n/a"]}
    )
    found = read(rows.to_parquet(), "a.parquet", "credit_indicators")["extras"]
    assert list(found) == [[("debt", "1250.5")], [("debt", "7")], []]


@pytest.mark.parametrize(
    "file", ["a.parquet", "a.orc", "a.xlsx", "a.xls", "a.json", "a.csv.gz", "a.zip"]
)
def test_a_damaged_file_is_named(file):
    with pytest.raises(UserError, match=f"^{file} is damaged, incomplete, or not"):
        read(FORMS["a.csv.gz"][:30], file)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.sampled_from(["", "ok", '"gift', '12"', '"a,b"', '"x\ny"', "a,b", '""']),
        min_size=1,
        max_size=8,
    ),
    st.integers(20, 200),
)
def test_quotes_and_commas_never_swallow_or_shift_a_row(memos, batch_bytes):
    text = HEADER.replace("mcc", "memo") + "".join(
        f"c{n},m,2024-03-02,{n},{memo}\n" for n, memo in enumerate(memos)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spendgraph.ingest.read._BATCH_BYTES", 50 + batch_bytes)
        rows = read(text).set_index("row")
    line = 2
    for n, memo in enumerate(memos):
        row = rows.loc[line]
        assert row["outcome"] == "quarantined" or (row["customer_id"], row["amount"]) == (
            f"c{n}",
            n,
        )
        assert row["outcome"] == "accepted" or memo not in ("", "ok", '"a,b"')
        line += 1 + memo.count("\n")


ROW = {"customer_id": "a", "merchant_id": "m", "timestamp": "2024-03-02", "amount": 1.5}


def typed(**columns):
    size = len(next(iter(columns.values())))
    pq.write_table(pa.table({c: [ROW[c]] * size for c in ROW} | columns), saved := io.BytesIO())
    return read(saved.getvalue(), "a.parquet")


@pytest.mark.parametrize("negative", ["refund", "purchase"])
def test_dr_and_cr_outrank_the_sign_setting(negative):
    amounts = ["5 DR,", "5 CR,", "5 USD CR,", "5 (CR),", "5,D", "5,C"]
    text = HEADER.replace("mcc", "direction") + "".join(f"a,m,2024-03-02,{a}\n" for a in amounts)
    assert list(read(text, negative=negative)["amount"]) == [5, -5, -5, -5, 5, -5]


@pytest.mark.parametrize(
    ("columns", "local"),
    [
        ({"timestamp": ["2024-03-02T00:00:00Z"], "time": ["8:15"]}, "08:15"),
        ({"timestamp": ["03/02/2024 12:00:00 AM", "03/13/2024"], "time": ["8:15"] * 2}, "08:15"),
        ({"timestamp": [datetime(2024, 3, 2, tzinfo=UTC)], "time": ["8:15"]}, "08:15"),
        ({"timestamp": [datetime(2024, 3, 2, 5, tzinfo=UTC)], "time": ["8:15"]}, "08:15"),
        ({"timestamp": [datetime(2024, 3, 2, 14, tzinfo=UTC)], "time": ["8:15"]}, "09:00"),
        ({"time": ["1900-01-01T08:15:00"]}, "08:15"),
        ({"time": [timedelta(hours=8, minutes=15)]}, "08:15"),
        ({"time": [1500, 201500]}, "00:15"),
        ({"time": [1500, 815]}, "15:00"),
    ],
)
def test_a_separate_time_of_day(columns, local):
    expected = pd.Timestamp(f"2024-03-02 {local}", tz="America/Toronto")
    assert typed(**columns)["timestamp"][0] == expected


def test_a_year_column_leaves_no_doubt():
    rows = read("customer_id,merchant_id,amount,year,month,day\na,m,1,24,03,13\na,m,1,2024.0,3.0,13.0\n")  # fmt: skip
    assert list(rows["date"]) == [date(2024, 3, 13)] * 2


def test_typed_cells_of_other_kinds():
    assert typed(customer_id=[Decimal("7.0000")])["customer_id"][0] == "7"
    key = uuid.UUID(int=2**127)
    assert typed(customer_id=pa.array([key.bytes], pa.uuid()))["customer_id"][0] == str(key)
    assert typed(category=["Cafe\u0301\0"])["category"][0] == "Café"
    with pytest.raises(UserError, match="customer_id can't be read from its type, binary"):
        typed(customer_id=[b"\xff"])


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("a,m,2024-03-02,12", "the row is cut short"),
        ("a,m,2024-03-02,12\n", None),
        ("End of file", "subtotal"),
        ("T,2,1229.50\n", "subtotal"),
        ("TRL,2,20240313,1229.50,\n", "subtotal"),
        ("Closing balance,,,1229.50,\n", "subtotal"),
        ("a,Total Wine,2024-13-45,5,\n", "timestamp is not a date"),
        ("a;m;2024-03-02 10:00;5;\n", "merchant_id is missing"),
        ("#N/A,m,2024-03-02,5,\n", "customer_id is a spreadsheet error"),
        ("a,m,2024-03-02,$5k,\n", "amount is not a number"),
    ],
)
def test_a_last_line_is_a_row_a_trailer_or_a_fault(ending, reason):
    assert list(read(CLEAN + ending)["reason"].fillna("")) == ["", "", reason or ""]


def test_a_wider_file_joined_below_hides_no_row():
    rows = read(CLEAN + HEADER.replace("mcc", "mcc,status") + "a,m,2024-03-02,5,742,settled\n")
    assert list(rows["outcome"]) == ["accepted"] * 2 + ["quarantined"] * 2


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"\n{json.dumps(ROW)}\n \n{json.dumps(ROW)}", 2),
        (json.dumps({"data": {"rows": [ROW, ROW]}, "errors": []}), 2),
        (json.dumps(ROW | {"items": [{"sku": 1}, {"sku": 2}]}), 1),
        (json.dumps({"rows": []}), 0),
        ("\n", 0),
    ],
)
def test_the_records_of_a_json_file_are_found(text, count):
    assert list(read(text, "a.json").get("amount", [])) == [1.5] * count


def test_a_bad_member_of_a_zip_is_named():
    with pytest.raises(UserError, match=r"member 'notes\.csv', has no column"):
        read(zipped(a=CLEAN, notes="Read me"), "a.zip")
