"""What the driver learns of each batch of rows: its conventions, and a count of everything."""

import datetime as dt
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.ingest.conventions import Evidence, currency_name
from spendgraph.ingest.layout import Cells, Layout
from spendgraph.ingest.parse import Parser
from spendgraph.ingest.parse_cell import suggests_year_first
from spendgraph.ingest.sources import NUMERIC, TIMES, WATCHED
from spendgraph.ingest.values import Reading, is_true

SCALE = 10_000
"""Amounts are summed as whole numbers. No currency has more decimals."""


class Group(NamedTuple):
    """The rows of one batch that share a date, outcome and reason."""

    file: str
    date: dt.date | None
    outcome: str
    reason: str | None
    rows: int
    amount: int | None
    first_row: int | None
    negatives: int
    digest: int


class Summary(NamedTuple):
    file: str
    part: tuple[int, str]
    span: int
    layout: Layout
    evidence: Evidence
    groups: list[Group]
    counts: Counter[str]
    """Rows, refunds, cells given in each watched column, and card numbers in a sample of ids."""
    sample: np.ndarray
    """Evenly spaced quantiles of the purchases' amounts."""


def parse(parser: Parser, cells: Cells, *, hashed: bool = False) -> tuple[Summary, pa.Table]:
    """A batch's summary and its rows. A table has no file to hash, so its rows are `hashed`."""
    readings = parser.read(cells)
    rows = parser.rows(cells, readings)

    def column(name: str, kind: pa.DataType) -> pa.Array:
        has_it = name in rows.column_names
        return rows[name].combine_chunks() if has_it else pa.nulls(len(rows), kind)

    amount, digests = column("amount", pa.float64()), np.zeros(len(rows), np.uint64)
    if hashed:
        texts = rows.drop_columns("row").to_pandas().astype(str)
        digests = pd.util.hash_pandas_object(texts, index=False).to_numpy() >> np.uint64(24)
    keys = {"date": column("date", pa.date32())} | {key: rows[key] for key in ("outcome", "reason")}
    measures = {
        "amount": pc.round(pc.multiply(amount, SCALE)).cast(pa.int64(), safe=False),
        "row": rows["row"],
        "negative": column("unexplained_negative", pa.bool_()).fill_null(False),
        "digest": digests,
    }
    sums = [(name, "min" if name == "row" else "sum") for name in measures]
    grouped = pa.table(keys | measures).group_by(list(keys), use_threads=False)
    tally = grouped.aggregate([([], "count_all"), *sums]).to_pylist()
    groups = [Group(cells.file, *group.values()) for group in tally]

    accepted = amount.filter(pc.equal(rows["outcome"], "accepted")).drop_null().to_numpy()
    sales = accepted[accepted > 0]
    ids = pc.unique(column("customer_id", pa.string())[:2000]).drop_null().to_pylist()
    counts = Counter({c: int(readings[c].given.sum()) for c in readings if c in WATCHED})
    counts.update(rows=len(rows), sales=len(sales), refunds=int((accepted < 0).sum()))
    counts.update(customers=len(ids), cards=sum(map(is_card_number, ids)))
    sample = np.quantile(sales, np.linspace(0, 1, 101)) if len(sales) else sales
    place = (cells.file, cells.part, cells.span, cells.layout)
    return Summary(*place, _evidence(parser, cells, readings), groups, counts, sample), rows


def _evidence(parser: Parser, cells: Cells, readings: dict[str, Reading]) -> Evidence:
    evidence, has_year = Evidence(), "year" in cells.columns | cells.layout.constants
    for column, (_, value, other, unit, text, _) in readings.items():
        kind = parser.contract.kind(column)
        if kind in (*TIMES, *NUMERIC) and value is not other:
            convention = "day_first" if kind in TIMES else "decimal_comma"
            for side, this, that in ((False, value, other), (True, other, value)):
                only_so = pc.and_(this.is_valid(), that.is_null())
                evidence.votes[convention, side] += only_so.true_count
            for at in np.flatnonzero(is_true(pc.not_equal(value, other)))[:1]:
                place = f"{cells.file}, row {cells.rows[at]}: {column}"
                evidence.doubts.setdefault(convention, place)
        if kind == "time" and text is not None and not (parser.source.date_format or has_year):
            for day in text.unique().drop_null()[:1000].to_pylist():
                if (vote := suggests_year_first(day, parser.today)) is not None:
                    evidence.votes["year_first", vote] += 1
        if column == "currency":
            evidence.currencies = set(map(currency_name, value.unique().drop_null().to_pylist()))
        if column in ("amount", "debit", "credit") and unit is not None:
            signs = unit.unique().drop_null().to_pylist()
            evidence.units |= {currency_name(sign) if sign.isalpha() else sign for sign in signs}
    return evidence


def is_card_number(text: str) -> bool:
    """13 to 19 digits that begin as a card's do, and pass Luhn's check."""
    digits = text.replace(" ", "").replace("-", "")
    if not re.fullmatch("[1-9][0-9]{12,18}", digits):
        return False
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(n // 10 + n % 10 for n in doubled) % 10 == 0


def median_amount(summaries: list[Summary]) -> float | None:
    """Of the purchases: exact for one batch, and otherwise to about a percentile."""
    if not (sold := [summary for summary in summaries if len(summary.sample)]):
        return None
    amounts = np.concatenate([summary.sample for summary in sold])
    weights = np.repeat([summary.counts["sales"] for summary in sold], len(sold[0].sample))
    return float(np.quantile(amounts, 0.5, weights=weights, method="inverted_cdf"))
