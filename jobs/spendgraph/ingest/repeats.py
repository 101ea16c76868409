"""Which of the rows that share a customer and a transaction_id count. No Spark."""

import numpy as np
import pandas as pd

_ID = ["customer_id", "reference"]
_DELIVERY_ORDER = ["delivered_at", "file", "row", "timestamp", "amount", "merchant_id"]


def outcomes(rows: pd.DataFrame, within_days: int) -> pd.Series:
    """accepted, duplicate, reversed or reversal, for each row.

    Two rows are one transaction if they are on one side, purchase or refund, and have the same day,
    or the same merchant and amount. Refunds of different amounts never are. Of two such rows, the
    one delivered last counts. A reversal, of either sign, cancels what came before it.
    """
    rows = rows.sort_values(_DELIVERY_ORDER).assign(order=np.arange(len(rows)))
    is_reversal = rows["outcome"] == "reversal"
    rows["reference"] = (
        rows["original_transaction_id"].where(is_reversal).fillna(rows["transaction_id"])
    )
    rows["size"], rows["refund"] = rows["amount"].abs(), rows["amount"].clip(upper=0)
    rows["date"] = pd.to_datetime(rows["date"])
    rows = rows.dropna(subset="reference")
    settled, reversals = rows[rows["outcome"] != "reversal"], rows[rows["outcome"] == "reversal"]

    def pairs(others: pd.DataFrame, *same: str) -> pd.DataFrame:
        """Each settled row beside the others, whose columns end in _other, that it matches."""
        found = []
        for key in ([*_ID, "day", *same], [*_ID, "merchant_id", "size", *same]):
            left, right = (frame.assign(day=frame["date"]) for frame in (settled, others))
            right = right.drop_duplicates([*key, "date", "refund"], keep="last")
            found.append(left.merge(right, on=key, suffixes=("", "_other")))
        both = pd.concat(found)
        return both[(both["date"] - both["date_other"]).abs().dt.days <= within_days]

    later = pairs(settled, "refund").query("order_other > order")
    undone = pairs(reversals)
    # Newest rows come first in many exports, and old rows are sent again, so time counts too.
    is_later = undone.eval("order_other > order or timestamp_other >= timestamp")
    same_side = undone["refund"] == undone["refund_other"]
    mirrored = (undone["amount"] == -undone["amount_other"]) & ~undone["order_other"].isin(
        undone["order_other"][same_side]
    )
    cancelled = undone["order"][is_later & (same_side | mirrored)]

    found = pd.Series(np.where(is_reversal, "reversal", "accepted"), is_reversal.index, object)
    found[rows.index[rows["order"].isin(cancelled)]] = "reversed"
    found[rows.index[rows["order"].isin(later["order"])]] = "duplicate"
    return found.sort_index()
