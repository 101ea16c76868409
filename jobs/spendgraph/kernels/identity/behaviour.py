"""What a bank knows of a merchant beside its name."""

import numpy as np
import pandas as pd

MINHASHES = [f"minhash_{at}" for at in range(8)]
# Airlines, car hire firms and hotels have codes of their own, and acquirers mix up the rest.
_SAME_TRADE = {
    (3000, 3299): 4511,
    (3300, 3499): 7512,
    (3500, 3999): 7011,
    (5541, 5542): 5541,
    (5811, 5814): 5812,
}


def trades_of(mcc: np.ndarray) -> np.ndarray:
    """The MCC, with codes for one trade made equal; NaN where it is unknown."""
    trades = mcc.copy()
    for (first, last), trade in _SAME_TRADE.items():
        trades[(trades >= first) & (trades <= last)] = trade
    return trades


def commonest(groups: np.ndarray, values: np.ndarray, weights: np.ndarray) -> pd.Series:
    """Each group's value with the most weight. The one met first wins a tie, and nulls never."""
    table = pd.DataFrame({"group": groups, "value": values, "weight": weights})
    totals = table.groupby(["group", "value"], sort=False).weight.sum().reset_index()
    heaviest = totals.sort_values("weight", ascending=False, kind="stable")
    return heaviest.drop_duplicates("group").set_index("group").value


def pooled(rows: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
    """The behaviour of groups numbered from 0. A union's MinHash is the least of its parts'."""
    weights = rows.purchases.to_numpy(float) + 0.01
    hashes = dict.fromkeys(rows.columns.intersection(MINHASHES), "min")
    pool = rows.groupby(groups).agg({"purchases": "sum"} | hashes)
    pool["trade"] = commonest(groups, rows.trade.to_numpy(), weights)
    priced = weights * (rows.ticket > 0)
    logs = np.log(rows.ticket.where(rows.ticket > 0, 1)) * priced
    pool["ticket"] = np.exp(logs.groupby(groups).sum() / priced.groupby(groups).sum())
    return pool


def shared_customers(table: pd.DataFrame, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """An estimate of the Jaccard index of the customers of each pair of rows."""
    hashes = table[MINHASHES].to_numpy()
    return (hashes[one] == hashes[other]).mean(axis=1)


def ticket_ratio(table: pd.DataFrame, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The larger typical purchase over the smaller; NaN where either is unknown."""
    tickets = table.ticket.where(table.ticket > 0).to_numpy()
    return np.maximum(tickets[one], tickets[other]) / np.minimum(tickets[one], tickets[other])


def successions(outlets: pd.DataFrame) -> np.ndarray:
    """Pairs of positions where a regular merchant stopped and its only likely heir started.

    They have one trade and a like ticket. They share most of their customers, or they have one
    stem and share some.
    """
    # The least of n hashes is near 1 / (n + 1) of their range. One loyal customer proves nothing.
    several_customers = outlets[MINHASHES].mean(axis=1) / 2**64 + 0.5 < 1 / 6
    regular = outlets.assign(at=np.arange(len(outlets)))[
        several_customers & (outlets.purchases >= 10) & outlets.trade.notna()
    ]
    days = pd.Timedelta(days=1)
    stopped = regular[regular.last_purchase < regular.last_purchase.max() - 7 * days]
    started = regular[regular.first_purchase > regular.first_purchase.min() + 7 * days]
    found = [np.empty((0, 2), int)]
    for minhash in MINHASHES:
        on = ["trade", minhash]
        old, new = (
            side[side.groupby(on)["at"].transform("size") <= 20] for side in (stopped, started)
        )
        met = old[[*on, "at", "last_purchase"]].merge(new[[*on, "at", "first_purchase"]], on=on)
        follows = (met.first_purchase - met.last_purchase).between(0 * days, 30 * days)
        found.append(met.loc[follows, ["at_x", "at_y"]].to_numpy(int))
    pairs = np.unique(np.concatenate(found), axis=0)
    old_at, new_at = pairs.T
    stems, stores = outlets.stem.to_numpy(), outlets.store.to_numpy()
    needed = np.where(stems[old_at] == stems[new_at], 3 / 8, 5 / 8)
    plain = (
        (shared_customers(outlets, old_at, new_at) >= needed)
        & (ticket_ratio(outlets, old_at, new_at) < 1.5)
        & (pd.isna(stores[old_at]) | pd.isna(stores[new_at]) | (stores[old_at] == stores[new_at]))
    )
    heirs = pd.DataFrame(pairs[plain & (old_at != new_at)])
    return heirs[~heirs[0].duplicated(keep=False) & ~heirs[1].duplicated(keep=False)].to_numpy()
