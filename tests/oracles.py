"""Slow, obvious versions of the papers' formulas, on pandas frames of purchases."""

from collections import Counter
from fractions import Fraction
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path
from scipy.stats import entropy

from spendgraph.core import mcc


def between(purchases, first, last):
    days = pd.to_datetime(purchases["date"])
    return purchases[(days >= first) & (days <= last)].astype({"amount": float})


def at_outlets(purchases, identities):
    outlets = purchases["merchant_id"].map(identities.set_index("merchant_id")["outlet_id"])
    return purchases.assign(merchant_id=outlets.fillna(purchases["merchant_id"]))


def commonest(sales, column):
    return sales.dropna(subset=column).groupby("merchant_id")[column].agg(lambda v: v.mode().min())


def trade(period):
    sales = period[period["amount"] > 0]
    totals = sales.groupby("merchant_id").agg(
        purchases=("amount", "size"), customers=("customer_id", "nunique")
    )
    cents = (period["amount"] * 100).round().groupby(period["merchant_id"]).sum()
    kinds = {column: commonest(sales, column) for column in ("mcc", "category")}
    return totals.reindex(cents.index, fill_value=0).assign(revenue=cents / 100, **kinds)


def eligible(period, per_month):
    shops = trade(period)
    busy = (shops["purchases"] >= 6 * per_month) & (shops["revenue"] > 0)
    return shops[busy & ~shops["mcc"].isin(mcc.expand(mcc.NON_DISCRETIONARY))]


def edges(period, merchants):
    sales = period[(period["amount"] > 0) & period["merchant_id"].isin(merchants)]
    baskets = sales.groupby("customer_id")["merchant_id"].unique()
    return Counter(pair for basket in baskets for pair in combinations(sorted(basket), 2))


def network(shops, weights):
    graph = nx.Graph()
    graph.add_nodes_from(shops.index)
    graph.add_weighted_edges_from((*pair, weight) for pair, weight in weights.items())
    # Fractions keep ties exact but are slow, so edges that are plainly detours are left out.
    matrix = nx.to_scipy_sparse_array(graph, dtype=float)
    matrix.data = 1 / matrix.data
    distance = pd.DataFrame(shortest_path(matrix), shops.index, shops.index)
    paths = nx.create_empty_copy(graph)
    for (a, b), weight in weights.items():
        if 1 / weight < distance.at[a, b] + 1e-6:
            paths.add_edge(a, b, length=Fraction(1, weight))

    def diversity(shop):
        mix = Counter()
        for other, edge in graph[shop].items():
            mix[shops.at[other, "category"]] += edge["weight"]
        return entropy([n for kind, n in mix.items() if pd.notna(kind)]) if mix else 0.0

    giant = graph.subgraph(max(nx.connected_components(graph), key=len))
    measures = {
        "degree": dict(graph.degree),
        "strength": dict(graph.degree(weight="weight")),
        "betweenness": nx.betweenness_centrality(paths, weight="length", normalized=False),
        "closeness": nx.closeness_centrality(paths, distance="length"),
        "eigenvector": nx.eigenvector_centrality_numpy(giant, weight="weight"),
        "category_diversity": {shop: diversity(shop) for shop in graph},
    }
    components = {shop: min(part) for part in nx.connected_components(graph) for shop in part}
    return pd.DataFrame(measures).astype(float).fillna(0).assign(component=pd.Series(components))


def labels(before, after):
    peers = before["mcc"].where(before["mcc"].map(before["mcc"].value_counts()) >= 15)
    rest = before["category"].where(peers.isna())
    peers = peers.fillna(rest.where(rest.map(rest.value_counts()) >= 15)).fillna("everyone else")
    measures = ["revenue", "purchases", "customers"]
    then, now = before[measures], after[measures].reindex(before.index).fillna(0)
    changes = ((now - then).round(2) / then).astype(float)
    points = (changes >= changes.groupby(peers).transform("median")).sum(axis=1)
    return points.map({0: "poor", 1: "medium", 2: "medium", 3: "well"})


def declines(purchases, as_of, per_month):
    """For each merchant that the watchlist scores: whether it `declined`, and the simple `rule`."""
    end = pd.Timestamp(as_of)

    def months(first, last):
        ends = (end + pd.offsets.MonthEnd(n) for n in (first - 1, last))
        return between(purchases, next(ends) + pd.Timedelta(days=1), next(ends))

    now, bar = months(-5, 0), months(-11, -6)
    ids = eligible(now, per_month).index.union(eligible(bar, per_month).index)
    now, bar, later = (
        rows.groupby("merchant_id")["amount"].sum().round(2).reindex(ids, fill_value=0)
        for rows in (now, bar, months(1, 6))
    )
    selling = ids.isin(months(-2, 0).query("amount > 0")["merchant_id"])
    return pd.DataFrame({"declined": later < bar / 2, "rule": -now / bar})[(bar > 0) & selling]


def factors(sales, merchant):
    """For each buyer in the merchant's category: share of purchases, activity, loyalty, fitness."""
    category = sales["merchant_id"].map(commonest(sales, "category"))
    here = sales[sales["merchant_id"] == merchant]
    around = sales[category == category[here.index[0]]].groupby("customer_id")["amount"]
    count, spend = (
        here.groupby("customer_id")["amount"].agg(how).reindex(around.size().index, fill_value=0)
        for how in ("size", "sum")
    )
    usual, asked = around.median(), here["amount"].median()
    return pd.DataFrame(
        {
            "share": count / around.size(),
            "activity": (count / count.max() + spend / spend.max()) / 2,
            "loyalty": (count / around.size() + spend / around.sum()) / 2,
            "fitness": 1 - (usual - asked).abs() / np.maximum(usual, asked),
        }
    )


def reward_total(trade, accepted_on, terms):
    """One customer's cashback from one percent offer. `trade` is dates and amounts, in order."""
    bought = []  # each is [date, amount, what is left, whether it is rewarded]
    for day, amount in trade:
        if amount > 0:
            used = sum(1 for _, _, left, rewarded in bought if rewarded and left)
            fits = max(accepted_on, terms["start_date"]) <= day <= terms["end_date"]
            fits = fits and amount >= (terms["min_amount"] or 0)
            bought.append([day, amount, amount, fits and used < (terms["max_per_customer"] or 1)])
            continue
        recent = [row for row in reversed(bought) if (day - row[0]).days <= 90]
        exact = [row for row in recent if row[1] == row[2] == -amount]
        for row in [r for r in exact if not r[3]] + exact + [r for r in recent if r[2] >= -amount]:
            row[2] += amount
            break
    kept = [left for _, _, left, rewarded in bought if rewarded]
    return sum(
        left * terms["discount"] / 100 for left in kept if left >= (terms["min_amount"] or 0)
    )
