"""What has been grouped into a brand, what nearly was, and how to correct it."""

from collections.abc import Iterator

import pandas as pd

from spendgraph import tables
from spendgraph.core.cadence import DAY, days_between
from spendgraph.core.errors import UserError
from spendgraph.kernels.identity import CONFIDENT, find_brands
from spendgraph.kernels.rfm import HISTORY_DAYS
from spendgraph.runtime.reader import Published

LISTED = 20
_CORRECTION = """To correct it from the next run, add such rows to [sources.merchant_aliases]:
  merchant_id,brand
  ONE EXACT ID,{brand}
  THE START OF MANY*,{brand}
  ONE THAT DOESN'T BELONG,Its Own Brand"""


def describe(published: Published, text: str | None) -> Iterator[str]:
    identities = published.identities
    if identities.empty:
        raise UserError(f"{published.night} has no merchant identities. The next run makes them.")
    if not text:
        rows = _with_spend(published, identities, everyone=True)
        yield (
            f"{len(rows):,} descriptors make {rows['outlet_id'].nunique():,} outlets and"
            f" {rows['brand_id'].nunique():,} brands. The largest in the year to {published.night}:"
        )
        yield from _brands(rows)
        yield 'For one of them, run: spendgraph brands "its name"'
        return

    found, near = find_brands(text, identities)
    rows = _with_spend(published, identities[identities["brand_id"].isin([found, *near])])
    own = rows[rows["brand_id"] == found]
    if found:
        is_sure = own["confidence"] >= CONFIDENT
        yield f"In the year to {published.night}:"
        yield from _brands(own[is_sure])
        yield "Its campaigns count these descriptors:"
        yield from _descriptors(own[is_sure])
        if not is_sure.all():
            yield "These are probably its own too, but earn no reward until an alias confirms them:"
            yield from _descriptors(own[~is_sure])
    else:
        yield f"No one brand is called {text!r}."
    if near:
        yield "Near misses, which are other brands:"
        yield from _brands(rows[rows["brand_id"] != found])
    yield _CORRECTION.format(brand=own["brand"].iloc[0] if found else text)


def _with_spend(published: Published, rows: pd.DataFrame, everyone: bool = False) -> pd.DataFrame:
    """Each descriptor's purchases and net spend in the last year, read a month at a time."""
    year = days_between(published.night - (HISTORY_DAYS - 1) * DAY, published.night)
    ids, totals = None if everyone else set(rows["merchant_id"]), []
    for month in sorted({day.replace(day=1) for day in year}):
        columns = ["merchant_id", "date", "amount"]
        bought = published.read(tables.PURCHASES, columns, month=month, merchant_id=ids)
        spend = bought[bought["date"].isin(year)].set_index("merchant_id")["amount"].astype(float)
        totals.append(pd.DataFrame({"spend": spend, "sales": spend > 0}).groupby(level=0).sum())
    found = rows.join(pd.concat(totals).groupby(level=0).sum(), on="merchant_id")
    return found.fillna({"spend": 0, "sales": 0})


def _largest(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    return rows.sort_values(["spend", key], ascending=[False, True]).head(LISTED)


def _brands(rows: pd.DataFrame) -> Iterator[str]:
    brands = rows.groupby(["brand_id", "brand"], as_index=False).agg(
        descriptors=("merchant_id", "size"),
        outlets=("outlet_id", "nunique"),
        sales=("sales", "sum"),
        spend=("spend", "sum"),
    )
    for row in _largest(brands, "brand_id").itertuples():
        yield (
            f"  {row.brand} ({row.brand_id}): {row.spend:,.2f} in {row.sales:,.0f} purchases;"
            f" outlets {row.outlets:,}, descriptors {row.descriptors:,}"
        )


def _descriptors(rows: pd.DataFrame) -> Iterator[str]:
    yield f"  {'spend':>14} {'purchases':>9} {'confidence':>10}  {'basis':<10}  merchant_id"
    for row in _largest(rows, "merchant_id").itertuples():
        name = f" ({row.name})" if isinstance(row.name, str) else ""
        yield (
            f"  {row.spend:>14,.2f} {row.sales:>9,.0f} {row.confidence:>10.2f}  {row.basis:<10}"
            f"  {row.merchant_id}{name}"
        )
    if len(rows) > LISTED:
        yield f"  ... and {len(rows) - LISTED:,} more, in the merchant_identities table."
