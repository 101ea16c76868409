"""merchant_identities: the outlet and the brand of each merchant id, as they were known on a date.

Each date starts from the newest identities up to it, so ids hold from night to night. Brands are
learnt from marketable purchases alone, and the ids that only private ones show are fitted to them.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from datetime import date
from functools import partial
from itertools import takewhile

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.cadence import DAY, LONG_AGO, Cadence, month_end
from spendgraph.core.declare import Progress
from spendgraph.core.frames import local_frame, spread, to_pandas, together
from spendgraph.customers.consent import is_sensitive, with_consent
from spendgraph.kernels.identity import identify, with_private
from spendgraph.kernels.identity.descriptors import is_key
from spendgraph.settings import IdentitySettings, MarketingSettings

REMEMBERED_MONTHS = 25
"""An id with no purchase for so long is dropped, unless it names an outlet that has had one."""
REVIEWED_MONTHS = 6
_MINHASHES = [f"minhash_{n}" for n in range(8)]


def identities(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    aliases: DataFrame,
    brands: DataFrame,
    earlier: DataFrame,
    *,
    dates: dict[date, Progress],
    settings: IdentitySettings,
    marketing: MarketingSettings | None,
) -> DataFrame:
    """An ordinary night only places the ids that are new. A review also regroups the others.

    Without `marketing`, no purchase is marketable. The driver holds one row for each merchant id.
    """
    spark = purchases.sparkSession
    sensitive = is_sensitive(marketing) if marketing else F.lit(True)
    shops = merchants.select("merchant_id", "name", "brand", sensitive.alias("sensitive"))
    stored, source, named, listed = together(
        *(
            partial(to_pandas, rows, dates_as_objects=True)
            for rows in (earlier, shops, aliases, brands)
        )
    )
    starts = _starts(sorted(dates), set(stored["as_of"]))
    reviews = {day for day in dates if _is_review(day, starts[day], dates[day])}
    days = {day: _days_to_read(day, starts[day], dates[day], day in reviews) for day in dates}
    if marketing:
        purchases = with_consent(purchases, customers, marketing)
    flags = {
        "sensitive": sensitive,
        "private": sensitive | ~F.col("consents") if marketing else sensitive,
    }
    trade, periods = _trade_by_period(purchases.withColumns(flags), days, bool(reviews))
    codes = [int(code) for code in marketing.sensitive["mcc"]] if marketing else []

    def place(seen: pd.DataFrame, before: pd.DataFrame, day: date) -> pd.DataFrame:
        found = identify(
            seen if day in reviews else seen.drop(columns=_MINHASHES, errors="ignore"),
            before.reset_index(drop=True),
            as_of=day,
            review=day in reviews,
            listed=sorted(listed["name"]),
            stated=source.set_index("merchant_id")["brand"].dropna().to_dict(),
            aliases=named.set_index("merchant_id")["brand"].to_dict(),
            match_names=settings.match_names,
            map_chunks=partial(spread, spark),
        )
        is_idle = pd.to_datetime(found["last_purchase"]) <= str(month_end(day, REMEMBERED_MONTHS))
        is_kept = ~is_idle | found["merchant_id"].isin(source["merchant_id"])
        return found[is_kept | found["merchant_id"].isin(found["outlet_id"][is_kept])]

    snapshots = dict(iter(stored.groupby("as_of")))
    for day in sorted(dates):
        before = snapshots.get(starts[day], stored[:0]).drop(columns="as_of")
        read, place_today = trade[trade["period"].isin(periods[day])], partial(place, day=day)
        seen, learnt = _marketable(read, source, before, codes, day if day in reviews else None)
        found = everyone = place_today(seen, learnt)
        others = [_without(rows, found["merchant_id"]) for rows in (read, source, before)]
        if any(map(len, others)):
            seen = pd.concat([seen[seen["merchant_id"].isin(found["merchant_id"])], _seen(*others)])
            everyone = place_today(seen, pd.concat([found, others[-1]]))
        placed = with_private(found, everyone, before)
        snapshots[day] = placed.assign(as_of=day, moved_on=_moved_on(placed, before, day))
    rows = pd.concat([snapshots[day] for day in dates], ignore_index=True)
    return local_frame(spark, rows, tables.MERCHANT_IDENTITIES.ddl())


def _moved_on(rows: pd.DataFrame, before: pd.DataFrame, day: date) -> pd.Series:
    was = before.set_index("merchant_id").reindex(rows["merchant_id"]).set_axis(rows.index)
    place = ["brand_id", "outlet_id", "confidence"]
    has_moved = was["brand_id"].notna() & (rows[place] != was[place]).any(axis="columns")
    earlier = was["moved_on"].astype(object).where(was["moved_on"].notna(), None)
    return earlier.mask(has_moved | before.empty, day)


def _without(rows: pd.DataFrame, ids: Collection[str]) -> pd.DataFrame:
    return rows[~rows["merchant_id"].isin(ids)]


def _starts(dates: list[date], stored: set[date]) -> dict[date, date]:
    """The identities that each date starts from. A date that is rebuilt starts from its own."""
    return {
        day: max([LONG_AGO, *dates[:at], *(other for other in stored if other <= day)])
        for at, day in enumerate(dates)
    }


def _is_review(day: date, start: date, progress: Progress) -> bool:
    """Once a month, and whenever the settings or the list of brands have changed."""
    is_due = day == month_end(day) or start < Cadence.MONTHLY.as_of(day)
    return is_due or not progress.last_night or bool(progress.changed[tables.BRANDS.name])


def _days_to_read(day: date, start: date, progress: Progress, review: bool) -> set[date]:
    """Those since the identities that it starts from, and those whose rows have changed."""
    name = tables.PURCHASES.name
    first = min(start, month_end(day, REVIEWED_MONTHS)) if review else start
    new = {other for other in progress.days[name] if other > first}
    if progress.last_night:
        new |= progress.changed[name]
    return {other for other in new if month_end(day, REMEMBERED_MONTHS) + DAY <= other <= day}


def _trade_by_period(
    purchases: DataFrame, days: dict[date, set[date]], with_customers: bool
) -> tuple[pd.DataFrame, dict[date, list[int]]]:
    """Each id's trade in each period, private and not; and the periods of each date.

    A period is the days that the same dates read.
    """
    readers = defaultdict(list)
    for day in sorted(set().union(*days.values())):
        readers[tuple(reader for reader in days if day in days[reader])].append(day)
    calendar = [(day, period) for period, own in enumerate(readers.values()) for day in own]
    periods = {day: [n for n, own in enumerate(readers) if day in own] for day in days}

    is_sale, hashes = F.col("amount") > 0, _MINHASHES * with_customers
    rows = purchases.where(
        F.col("month").isin({day.replace(day=1) for day, _ in calendar})
        & (F.col("date") >= min((day for day, _ in calendar), default=date.max))
    ).join(
        F.broadcast(local_frame(purchases.sparkSession, calendar, "date date, period int")), "date"
    )
    logarithm = F.rint(F.log(F.col("amount").cast("double")) * 1e6).cast("long")  # sums exactly
    customer = F.xxhash64("customer_id")
    spellings = rows.groupBy(
        "merchant_id", "period", "merchant_name", "mcc", "sensitive", "private"
    ).agg(
        F.count_if(is_sale).alias("purchases"),
        F.sum(F.when(is_sale, logarithm)).alias("logarithms"),
        F.min("date").alias("first_purchase"),
        F.max("date").alias("last_purchase"),
        *(F.min(F.xxhash64(customer, F.lit(n))).alias(name) for n, name in enumerate(hashes)),
    )

    def commonest(column: str) -> F.Column:
        return F.max(F.when(F.col(column).isNotNull(), F.struct("purchases", column)))[column]

    is_coded = F.col("mcc").isNotNull() | F.col("sensitive")
    trade = spellings.groupBy("merchant_id", "period", "private").agg(
        F.max(F.when(is_coded, F.struct("purchases", "sensitive"))).alias("usual"),
        commonest("merchant_name").alias("name"),
        F.max("purchases").alias("under_one_name"),
        F.min("merchant_name").alias("first_name"),
        F.max("merchant_name").alias("last_name"),
        commonest("mcc").try_cast("int").alias("mcc"),
        *(F.sum(name).alias(name) for name in ("purchases", "logarithms")),
        *(F.min(name).alias(name) for name in ("first_purchase", *hashes)),
        F.max("last_purchase").alias("last_purchase"),
    )
    usual = {"under_one_code": F.col("usual.purchases"), "sensitive": F.col("usual.sensitive")}
    return to_pandas(trade.withColumns(usual).drop("usual")), periods


def _marketable(
    trade: pd.DataFrame,
    source: pd.DataFrame,
    before: pd.DataFrame,
    codes: list[int],
    review: date | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ids that marketing sees in this trade and the source, and those that it had seen."""
    learnt, barred = before[before["marketable"]], _sensitive_ids(trade, source)
    were_sensitive = set(before["merchant_id"][~before["marketable"] & before["mcc"].isin(codes)])
    if review:
        barred |= were_sensitive - set(trade["merchant_id"][trade["sensitive"].notna()])
    else:  # one night's rows say too little of what is usual
        barred = (barred | were_sensitive) - set(learnt["merchant_id"])
    trade = _without(trade[~trade["private"]], barred)
    if review:  # purchases that were marketable, and are no longer, take their ids with them
        lately = pd.to_datetime(learnt["last_purchase"]) > str(month_end(review, REVIEWED_MONTHS))
        learnt = _without(
            learnt[~lately | learnt["merchant_id"].isin(trade["merchant_id"])], barred
        )
    # An opaque id with no name or brand says nothing until it trades, perhaps only in private.
    is_opaque = source["merchant_id"].map(is_key).astype(bool)
    says_something = source[["name", "brand"]].notna().any(axis="columns") | ~is_opaque
    return _seen(trade, _without(source[says_something], barred), learnt), learnt


def _sensitive_ids(trade: pd.DataFrame, source: pd.DataFrame) -> set[str]:
    """Those whose known or usual code is sensitive."""
    coded = trade.dropna(subset="sensitive").astype({"sensitive": bool})
    counts = coded["under_one_code"].where(coded["sensitive"], -coded["under_one_code"])
    balance = counts.groupby(coded["merchant_id"]).sum()
    balance = balance[coded["merchant_id"][coded["sensitive"]].unique()]
    return {*balance.index[balance >= 0], *source["merchant_id"][source["sensitive"]]}


def _shared_words(first: str, last: str, commonest: str) -> str:
    """Of an id whose name keeps changing, as with order numbers: what all of them start with.

    >>> _shared_words("GANNET AUDIO*69ARNY", "GANNET AUDIO*6ZZPAU", "GANNET AUDIO*6ZZPAU")
    'GANNET AUDIO'
    """
    same = takewhile(lambda pair: pair[0] == pair[1], zip(f"{first} ", f"{last} ", strict=False))
    shared = re.sub(r"\W*\w*$", "", "".join(letter for letter, _ in same)[:200], count=1)
    return shared if len(shared) >= 4 else commonest


def _seen(trade: pd.DataFrame, source: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    """One row for each id of these periods or of the merchants source, under its best name."""
    hashes = dict.fromkeys(trade.columns.intersection(_MINHASHES), "min")
    seen = (
        trade.astype(dict.fromkeys([*hashes, "mcc"], "Int64"))
        .sort_values(["purchases", "period", "private"], ascending=False)
        .groupby("merchant_id")
        .agg(
            {"name": "first", "mcc": "first", "purchases": "sum", "logarithms": "sum"}
            | {"first_purchase": "min", "last_purchase": "max"}
            | {"under_one_name": "sum", "first_name": "min", "last_name": "max"}
            | hashes
        )
    )
    seen["ticket"] = np.exp(seen.pop("logarithms") / 1e6 / seen["purchases"]).round(2)
    varied = seen[3 * seen.pop("under_one_name") <= seen["purchases"]].dropna(subset="name")
    ends = varied["first_name"], varied["last_name"], varied["name"]
    seen.loc[varied.index, "name"] = list(map(_shared_words, *ends, strict=True))
    names = source.set_index("merchant_id")["name"]
    # An id that has traded before keeps the descriptor that its purchases gave it.
    traded = before["merchant_id"][before["last_purchase"].notna() & before["name"].notna()]
    seen = seen.reindex(seen.index.union(names.index.difference(pd.Index(traded))))
    return seen.assign(
        name=seen["name"].where(seen["name"].notna(), names),
        purchases=seen["purchases"].fillna(0).astype(int),
        **{day: seen[day].dt.date for day in ("first_purchase", "last_purchase")},
    ).reset_index()
