"""One outlet's history, neighbours, watchlist place, outlook and credit grade."""

from collections.abc import Iterator
from difflib import get_close_matches

import pandas as pd

from spendgraph import tables
from spendgraph.core.cadence import Cadence, month_end
from spendgraph.core.declare import Table
from spendgraph.core.errors import UserError
from spendgraph.report.page import Row, named, records
from spendgraph.runtime.reader import Published

QUARTERS, NEIGHBOURS = 8, 5


def explain_merchant(published: Published, merchant_id: str) -> Iterator[str]:
    identities = published.identities
    own = identities[identities["merchant_id"] == merchant_id]
    if own.empty:
        close = get_close_matches(merchant_id, identities["outlet_id"].unique()[:100_000], 1)
        raise UserError(
            f"No merchant has the id {merchant_id!r} on {published.night}."
            + (f" Did you mean {close[0]!r}?" if close else "")
            + '\nTo find one by its name, run: spendgraph brands "its name"'
        )
    outlet, brand = own.iloc[0][["outlet_id", "brand"]]
    ids = set(identities["merchant_id"][identities["outlet_id"] == outlet])
    yield f"Outlet {outlet}, of {brand}, on {published.night}. Its ids: {len(ids):,}."

    def scores(table: Table) -> Row | None:
        """A month's table names the outlet as it was known then, by one of the same ids."""
        return next(iter(records(published.read(table, merchant_id=ids))), None)

    def by(row: Row) -> str:
        return ", ".join(filter(None, (row["model"], row["model_id"])))

    def because(row: Row) -> Iterator[str]:
        return (f"  - {reason}" for reason in (() if row["reasons"] is None else row["reasons"]))

    if row := scores(tables.MERCHANT_WATCHLIST):
        moved = "" if row["change"] is None else f", {100 * row['change']:+.0f} points in a month"
        listed = f" Listed since {row['first_listed']}." if row["first_listed"] else ""
        yield (
            f"Watchlist: rank {row['rank']:,}, with a {row['p_decline']:.0%} chance that its"
            f" revenue halves on last year ({by(row)}){moved}.{listed}"
        )
        yield from because(row)
    else:
        yield "Watchlist: not scored. It is too small or too new, or has stopped selling."
    if row := scores(tables.MERCHANT_PERFORMANCE):
        chances = ", ".join(f"{name} {row[f'p_{name}']:.0%}" for name in ("poor", "medium", "well"))
        yield f"Outlook against its peers, which is mostly a rebound: {chances} ({by(row)})."
        yield from because(row)
    else:
        yield "Outlook: none, as it is not eligible."
    if row := scores(tables.MERCHANT_CREDIT):
        yield f"Credit: grade {row['grade']}, {row['default_probability']:.1%} ({by(row)})."
        yield from because(row)
    else:
        yield "Credit: no grade."
    yield from _history(published, ids)
    yield from _neighbours(published, ids)


def _history(published: Published, ids: set[str]) -> Iterator[str]:
    ends = {month_end(Cadence.MONTHLY.as_of(published.night), 3 * n) for n in range(QUARTERS)}
    figures = ["revenue", "purchases", "customers"]
    rows = published.read(tables.MERCHANT_QUARTERS, as_of=ends, merchant_id=ids)
    built = ends & published.ledger.builds.get("merchant_quarters", {}).keys()
    totals = rows.groupby("as_of")[figures].sum().reindex(sorted(built), fill_value=0)
    yield f"{'Three months to':<16}{'revenue':>16}{'purchases':>11}{'customers':>11}"
    for end, revenue, purchases, customers in totals.itertuples():
        yield f"  {end!s:<14}{revenue:>16,.2f}{purchases:>11,}{customers:>11,}"


def _neighbours(published: Published, ids: set[str]) -> Iterator[str]:
    ends = (
        published.read(tables.MERCHANT_EDGES, [other, "shared_customers"], **{own: ids}).rename(
            columns={other: "merchant_id"}
        )
        for own, other in (("src", "dst"), ("dst", "src"))
    )
    edges = pd.concat(ends).sort_values(
        ["shared_customers", "merchant_id"], ascending=[False, True]
    )
    yield "It shares most customers with:" if len(edges) else "It has no neighbour in the graph."
    for row in named(published, edges.head(NEIGHBOURS)).itertuples():
        yield f"  {row.name} ({row.merchant_id}): {row.shared_customers:,}"
