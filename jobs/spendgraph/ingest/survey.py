"""The first pass over new rows: what they show of their conventions, and a count of everything."""

import datetime as dt
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.errors import UserError
from spendgraph.ingest.cells import Cells
from spendgraph.ingest.conventions import Evidence, gather
from spendgraph.ingest.judge import Judge
from spendgraph.ingest.layout import Layout

_CARD_SAMPLE = 2000


class Group(NamedTuple):
    """The rows of one batch that share a date, outcome and reason."""

    file: str
    date: dt.date | None
    outcome: str
    reason: str | None
    rows: int
    cents: int | None
    first_row: int | None
    mccs: int
    ids: int
    digest: int


class Survey(NamedTuple):
    file: str
    layout: Layout
    evidence: Evidence
    groups: list[Group]
    customers: int
    """Distinct customer_ids in a sample of the rows."""
    cards: int
    """How many of those are card numbers."""


def survey(judge: Judge, cells: Cells) -> Survey:
    readings = judge.read(cells)
    rows = judge.rows(cells, readings)

    def column(name: str, kind: pa.DataType) -> pa.Array:
        return rows[name] if name in rows.column_names else pa.nulls(len(rows), kind)

    digests = np.zeros(len(rows), np.uint64)
    if cells.rows.null_count:  # a table has no file to hash
        digests = pd.util.hash_pandas_object(rows.to_pandas().astype(str), index=False).to_numpy()
    measures = {
        "cents": pc.round(pc.multiply(column("amount", pa.float64()), 100)).cast(pa.int64()),
        **{name: column(name, pa.string()) for name in ("mcc", "transaction_id")},
        "digest": digests >> np.uint64(24),
    }
    keys = {
        "date": column("date", pa.date32()),
        "outcome": rows["outcome"],
        "reason": rows["reason"],
    }
    sums = [([], "count_all"), ("cents", "sum"), ("row", "min"), ("mcc", "count")]
    sums += [("transaction_id", "count"), ("digest", "sum")]
    tally = pa.table(keys | measures | {"row": rows["row"]}).group_by(list(keys)).aggregate(sums)
    sample = pc.unique(column("customer_id", pa.string())[:_CARD_SAMPLE]).drop_null().to_pylist()
    return Survey(
        cells.file,
        cells.layout,
        gather(cells, readings, judge.name),
        [Group(cells.file, *group.values()) for group in tally.to_pylist()],
        len(sample),
        sum(map(is_card_number, sample)),
    )


def evidence(surveys: list[Survey]) -> dict[str, Evidence]:
    """What each file shows."""
    files: dict[str, Evidence] = defaultdict(Evidence)
    for batch in surveys:
        files[batch.file] += batch.evidence
    return files


def is_card_number(text: str) -> bool:
    """13 to 19 digits that begin as a card's do, and pass Luhn's check."""
    digits = text.replace(" ", "").replace("-", "")
    if not re.fullmatch("[1-9][0-9]{12,18}", digits):
        return False
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(n // 10 + n % 10 for n in doubled) % 10 == 0


def refuse_cards(surveys: list[Survey], name: str, trusted: bool = False) -> None:
    """One number in ten passes by chance, so in a `trusted` source it takes several to tell."""
    customers: Counter[str] = Counter()
    cards: Counter[str] = Counter()
    for batch in surveys:
        customers[batch.file] += batch.customers
        cards[batch.file] += batch.cards
    for file, count in cards.items():
        if count > 0.9 * customers[file] and (count >= 5 or not trusted):
            raise UserError(
                f"{file}: customer_id holds card numbers, which spendgraph won't store."
                f"\nMap sources.{name}.columns.customer_id to a token or a customer number."
            )


def bad_rows(groups: list[Group], name: str, max_share: float) -> list[str]:
    """A line about the bad rows, if there are any. Too many are an error."""
    bad = sorted(
        (g for g in groups if g.outcome == "quarantined"), key=lambda g: (g.file, g.first_row or 0)
    )
    reasons: Counter[str | None] = Counter()
    for group in bad:
        reasons[group.reason] += group.rows
    if not bad:
        return []
    reason, rows = reasons.most_common(1)[0]
    first = next(group for group in bad if group.reason == reason)
    counted = sum(group.rows for group in groups if group.outcome != "excluded")
    problem = (
        f"{reasons.total():,} of {counted:,} new rows of {name} are bad. In {rows:,}, {reason}"
        f" (first: {first.file}{f', row {first.first_row}' if first.first_row else ''})."
    )
    if reasons.total() > max_share * counted:
        raise UserError(
            f"{problem}\nThat is over feed.max_bad_share, so nothing was changed."
            " Mend the file, or quarantine those rows with --accept-feed."
        )
    return [problem]
