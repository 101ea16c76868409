"""Format 1's rewards and statements as opening entries: nothing is paid twice or taken back."""

import hashlib
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import DAY
from spendgraph.core.frames import arrow_schema
from spendgraph.rewards import replay
from spendgraph.rewards.entries import by_customer
from spendgraph.rewards.replay import ZERO, Books, Entry, Rules
from spendgraph.rewards.versions import Versions

REASON = "opening balance"


def opening_entries(
    stated: DataFrame,
    owed: DataFrame,
    credited: DataFrame,
    charged: DataFrame,
    purchases: DataFrame,
    *,
    last_statement: date,
    last_night: date,
    rules: Rules,
) -> DataFrame:
    """`stated` and `owed` are the redemptions of the last statement and of the last night.

    Entries up to the last statement add up to all the statements so far, for each customer and
    each merchant. What was earned or refunded since then goes into the next statement.
    """
    people = stated.union(owed).select("customer_id")
    blocks = Blocks.by(
        "customer_id",
        stated=stated,
        owed=owed,
        credited=credited.select("customer_id", "total"),
        rows=purchases.join(people, "customer_id", how="semi").select(
            "customer_id", *replay.COLUMNS
        ),
    )
    columns = tables.REWARD_ENTRIES.ddl()
    kernel = partial(_open_block, last_statement, last_night, rules, arrow_schema(columns))
    entries = blocks.map(kernel, columns).localCheckpoint()
    # Where no reward says which merchant paid, entries with no customer move it to the right one.
    posted = entries.where(F.col("as_of") <= last_statement).select("merchant_id", -F.col("amount"))
    paid = charged.select(
        "merchant_id", (F.col("discounts") + F.col("corrections")).alias("amount")
    )
    moved = (
        paid.union(posted)
        .groupBy("merchant_id")
        .agg(F.sum("amount").alias("amount"))
        .where("amount != 0")
    )
    fixed = {"as_of": last_statement, "date": last_statement, "kind": "adjusted", "reason": REASON}
    moved = moved.withColumns({name: F.lit(value) for name, value in fixed.items()})
    moved = moved.withColumn("entry_id", F.concat_ws("-", F.lit("opening"), "merchant_id"))
    return entries.unionByName(moved, allowMissingColumns=True)


def _open_block(
    last_statement: date, last_night: date, rules: Rules, schema: pa.Schema, **frames: pa.Table
) -> Iterator[pa.Table]:
    found: list[Entry] = []
    ordered = (frames[name] for name in ("stated", "owed", "credited", "rows"))
    for customer, (stated, owed, credited, rows) in by_customer(*ordered).items():
        paid = sum((row["total"] for row in credited), ZERO)
        found += open_customer(
            customer, stated, owed, paid, rows, last_statement, last_night, rules
        )
    yield pa.Table.from_pylist(found, schema)


def open_customer(
    customer: str,
    stated: list[Entry],
    owed: list[Entry],
    paid: Decimal,
    rows: list[dict],
    last_statement: date,
    last_night: date,
    rules: Rules,
) -> list[Entry]:
    later, name = (
        max(last_night, last_statement + DAY),
        hashlib.sha256(customer.encode()).hexdigest()[:20],
    )
    pairs: list[tuple[Entry | None, Entry | None]] = []
    # The purchase may have been corrected since, or an edit may have moved it to another campaign.
    for same in (
        ("campaign_id", "date", "amount"),
        ("date", "amount"),
        ("campaign_id", "date"),
        ("campaign_id", "amount"),
    ):
        for first in list(stated):
            if later_rows := [row for row in owed if all(row[k] == first[k] for k in same)]:
                pairs.append((stated.pop(stated.index(first)), owed.pop(owed.index(later_rows[0]))))
    pairs += [(old, None) for old in stated]
    pairs += [(None, new) for new in owed]

    entries: list[Entry] = []
    books = Books(
        customer, [], [row for row in rows if row["date"] <= last_night], [], Versions([]), rules
    )
    free = books.walk()[0]
    for place, (old, new) in enumerate(pairs):
        row = new or old or {}
        alike = [p for p in free if (p.date, p.amount) == (row["date"], row["amount"])]
        purchase = min(
            alike, key=lambda p: (p.merchant_id != row["merchant_id"], p.refunded), default=None
        )
        entry = {
            key: row[key]
            for key in ("customer_id", "campaign_id", "merchant_id", "accepted_on", "date")
        }
        entry |= {"version": 1, "reason": REASON, "kind": "earned", "number": 0, "reward": ZERO}
        if purchase:  # else it has gone, and the amount stands with nothing that could reverse it
            free.remove(purchase)
            entry |= {
                "reward_id": f"{name}{place:04}",
                "purchased_on": purchase.date,
            } | replay.as_it_stands(purchase)
        # Only a refund or a correction lowers a reward. An edit of the sheet took it back wrongly.
        keeps = (
            old
            and new
            and new["reward"] < old["reward"]
            and new["amount"] - new["refunded"] >= old["amount"] - old["refunded"]
        )
        for as_of, state in ((last_statement, old), (later, None if keeps else new)):
            if state and (state["reward"] != entry["reward"] or not entry["number"]):
                amount, number = state["reward"] - entry["reward"], entry["number"] + 1
                entry = entry | {
                    "as_of": as_of,
                    "entry_id": f"{name}{place:04}-{number}",
                    "number": number,
                }
                entry |= {"amount": amount, "reward": state["reward"]}
                entry["kind"] = (
                    "earned" if number == 1 else "reversed" if amount < 0 else "adjusted"
                )
                entries.append(entry)

    # The statements may hold more than those rewards, which stays, or less, which is now paid.
    if rest := paid - sum(entry["amount"] for entry in entries if entry["as_of"] == last_statement):
        plain = {key: entries[-1][key] for key in ("campaign_id", "merchant_id")} if entries else {}
        plain |= {
            "customer_id": customer,
            "date": last_statement,
            "kind": "adjusted",
            "reason": REASON,
        }
        entries.append(
            plain | {"as_of": last_statement, "entry_id": f"{name}-stated", "amount": rest}
        )
        entries += [plain | {"as_of": later, "entry_id": f"{name}-owed", "amount": -rest}] * (
            rest < 0
        )
    return entries


def opening_lines(charged: DataFrame) -> DataFrame:
    """Format 1 knew no campaign's share of a statement, so its lines name none."""
    items = (
        "stack(3, 'rewards', discounts, 'corrections', corrections, 'fees', fees) AS (item, amount)"
    )
    blanks = ("NULL AS campaign_id", "1 AS quantity", "NULL AS months")
    return charged.selectExpr("as_of", "merchant_id", items, *blanks).where("amount != 0")
