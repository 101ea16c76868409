"""Card rows as a processor delivers them: in files, some late, a few broken."""

from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from spendgraph.simulate.city import City

DAILY_FILES = 14
DAYS_LATE = {0: 0.97, 1: 0.018, 2: 0.007, 3: 0.004, 10: 0.001}
ORDER_CHARACTERS = np.array(list("0123456789ABCDEFGHJKLMNPQRSTUVWXYZ"), "S1")


def deliveries(
    city: City,
    ids: pd.DataFrame,
    months: pd.PeriodIndex,
    monthly_rows: Iterable[pd.DataFrame],
    last_day: date,
    rng: Generator,
) -> Iterator[tuple[str, pa.Table]]:
    """Each file's name and rows: one file a month, then one a day for the last two weeks."""
    daily = pd.period_range(end=last_day, periods=DAILY_FILES, freq="D")
    waiting, sent, (order_rng,) = None, 0, rng.spawn(1)
    for month, rows in zip(months, monthly_rows, strict=True):
        late = rng.choice(list(DAYS_LATE), len(rows), p=list(DAYS_LATE.values()))
        rows = rows.assign(arrives=rows["timestamp"] + late.astype("timedelta64[D]"))
        waiting = pd.concat([waiting, rows])
        cutoffs = {str(month): min((month + 1).start_time, daily[0].start_time)}
        cutoffs |= {str(day): (day + 1).start_time for day in daily if day.asfreq("M") == month}
        for name, cutoff in cutoffs.items():
            due = (waiting["arrives"] < cutoff).to_numpy()
            yield name, transactions(city, ids, waiting[due], sent, rng, order_rng)
            waiting, sent = waiting[~due], sent + int(due.sum())


def transactions(
    city: City,
    ids: pd.DataFrame,
    rows: pd.DataFrame,
    sent: int,
    rng: Generator,
    order_rng: Generator,
) -> pa.Table:
    """Card rows in the feed's columns, numbered on from `sent`."""
    rows = rows.sort_values("timestamp", kind="stable")
    customer, merchant = rows["customer"].to_numpy(), rows["merchant"].to_numpy()
    typed = _typed_as(ids, merchant, rows["timestamp"].to_numpy())
    serial = pc.utf8_lpad(pa.array(sent + 1 + np.arange(len(rows))).cast(pa.string()), 10, "0")

    def blanks() -> np.ndarray:
        """None in a small file, where a single bad row would be enough to fail the night."""
        mask = np.zeros(len(rows), bool)
        mask[rng.choice(len(rows), min(len(rows) // 8000, 2), replace=False)] = True
        return mask

    cents = pa.array(rows["cents"].to_numpy(), mask=blanks()).cast(pa.decimal128(19))
    return pa.table(
        {
            "transaction_id": pc.binary_join_element_wise("T", serial, ""),
            "customer_id": pa.array(city.customers["customer_id"].to_numpy(), pa.string()).take(
                pa.array(customer, mask=blanks())
            ),
            "merchant_id": pa.array(ids["merchant_id"].to_numpy(), pa.string()).take(typed),
            "merchant_name": _merchant_names(ids, typed, order_rng),
            "timestamp": pa.array(rows["timestamp"]).cast(pa.timestamp("us")),
            "amount": cents.view(pa.decimal128(18, 2)),
            "mcc": pa.array(city.merchants["mcc"].to_numpy(), pa.string()).take(merchant),
        }
    )


def _typed_as(ids: pd.DataFrame, merchant: np.ndarray, timestamp: np.ndarray) -> np.ndarray:
    """Each row's position in `ids`. A refund takes the id of its own day, not its purchase's."""
    newest = ids.drop_duplicates("merchant", keep="last").sort_values("merchant")
    renamed = timestamp >= newest["since"].to_numpy()[merchant]
    return np.where(renamed, newest.index.to_numpy()[merchant], merchant)


def _merchant_names(ids: pd.DataFrame, typed: np.ndarray, rng: Generator) -> pa.Array:
    """Each row's descriptor, with a fresh order number after any that ends in *."""
    names = pa.array(ids["descriptor"].to_numpy(), pa.string()).take(typed)
    numbered = ids["descriptor"].str.endswith("*").to_numpy()[typed]
    orders = rng.choice(ORDER_CHARACTERS, 6 * numbered.sum()).view("S6")
    whole = pc.binary_join_element_wise(names.filter(numbered), pa.array(orders, pa.string()), "")
    return pc.replace_with_mask(names, numbered, whole)
