"""Which of a customer's transactions can bear on their rewards. Most can't, and replay is slow."""

import pandas as pd
import pyarrow as pa

from spendgraph.merchants.advertisers import Advertisers
from spendgraph.rewards.versions import Versions

_PAIR = ["customer_id", "seller"]


def relevant(
    rows: pa.Table, accepted: pa.Table, posted: pa.Table, known: Versions, named: Advertisers
) -> pa.Table:
    """The rows at each seller that matters to that customer. A seller is a brand, or else an id.

    Refunds find purchases within one seller, so leaving out a whole seller changes no reward. The
    exception is a refund that names a purchase elsewhere, and its customer keeps every row.
    """
    trade = rows.drop_columns("amount").to_pandas(date_as_object=False)
    trade["seller"] = _sellers(trade["merchant_id"], named)
    entries = posted.select(
        ["customer_id", "purchased_on", "purchased_at", "purchased_from", "refunded_by"]
    ).to_pandas(date_as_object=False)
    entries.columns = ["customer_id", "date", "timestamp", "merchant_id", "refunded_by"]

    promised = {
        (terms.campaign_id, named.brand(typed))
        for terms in known
        for typed in named.covered.get(terms.merchant_id, [terms.merchant_id])
    }
    offers = accepted.select(["customer_id", "campaign_id"]).to_pandas()
    refunds = entries.explode("refunded_by").dropna(subset="refunded_by")
    wanted = [
        offers.merge(pd.DataFrame(promised, columns=["campaign_id", "seller"], dtype="str")),
        entries.assign(seller=_sellers(entries["merchant_id"], named)),
        refunds.assign(seller=_sellers(refunds["refunded_by"], named)),
        # A rewarded purchase may since have been given another merchant_id.
        *(trade[_among(trade, entries, ["customer_id", when])] for when in ("date", "timestamp")),
    ]

    naming = trade.dropna(subset="original_transaction_id")[[*_PAIR, "original_transaction_id"]]
    links = naming.set_axis(["customer_id", "naming", "transaction_id"], axis=1).merge(trade)
    crossing = links["customer_id"][links["naming"] != links["seller"]]
    is_kept = _among(trade, pd.concat(part[_PAIR] for part in wanted), _PAIR)
    return rows.filter(pa.array(is_kept | trade["customer_id"].isin(crossing), pa.bool_()))


def _sellers(ids: pd.Series, named: Advertisers) -> pd.Series:
    return ids.astype("category").map(named.brand, na_action="ignore").astype("str")


def _among(rows: pd.DataFrame, others: pd.DataFrame, key: list[str]) -> pd.Series:
    found = rows[key].merge(others[key].drop_duplicates(), how="left", indicator=True)
    return found["_merge"] == "both"
