"""Drawing a customer's offers when they log in. It needs no Spark."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import numpy as np

from spendgraph.kernels.draw import draw, finishing_times
from spendgraph.kernels.hashing import hash_ids, uniform


def nightly_nonce(as_of: date, seed: int = 0) -> str:
    """With this nonce, `draw_offers` gives the rows of the offers table."""
    return f"{as_of}/{seed}"


def race(
    customers: np.ndarray, campaigns: np.ndarray, salience: np.ndarray, nonce: str
) -> np.ndarray:
    """The finishing time of each pair of hashes."""
    return finishing_times(salience, uniform(customers, campaigns, "draw", nonce))


def draw_offers(rows: Iterable[Mapping[str, Any]], k: int, nonce: str) -> list[Mapping[str, Any]]:
    """Up to k of one customer's rows of customer_salience for one night, in the order drawn.

    Chances are in proportion to salience, with at most one offer from a merchant. Holdouts and
    spent quotas are never drawn. The same nonce, such as a session id, gives the same offers.
    """
    servable = [row for row in rows if row["servable"]]
    if len({(row["customer_id"], row.get("as_of")) for row in servable}) > 1:
        raise ValueError("draw_offers takes the rows of one customer and one as_of")
    customer, campaign = (
        hash_ids([row[key] for row in servable]) for key in ("customer_id", "campaign_id")
    )
    time = race(
        customer, campaign, np.array([row["salience"] for row in servable], float), str(nonce)
    )
    merchant = np.unique([row["merchant_id"] for row in servable], return_inverse=True)[1]
    everyone = np.ones(len(servable), bool)
    rank = draw(np.zeros(len(servable), np.int32), merchant, time, everyone, ~everyone, k)
    return [servable[n] for n in np.argsort(rank) if rank[n]]
