"""One date's identities from the last date's, and the trade since. No Spark.

Brands are learnt from marketable purchases alone. The ids that only private purchases show are
then fitted to them, so that a refusal or a sensitive purchase moves nothing that marketing sees.
"""

import re
from collections.abc import Collection, Iterator
from datetime import date
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.core.cadence import month_end
from spendgraph.kernels.identity import identify, with_private
from spendgraph.kernels.identity.behaviour import MINHASHES
from spendgraph.kernels.identity.descriptors import is_key

REMEMBERED_MONTHS = 25
"""An id with no purchase for so long is dropped, unless it names an outlet that has had one."""
RECENT_MONTHS = 6
"""A review describes an id by its purchases in so many months, if it has any."""


class Step(NamedTuple):
    """How the identities of one date are made."""

    day: date
    start: date
    """The date of the identities that it starts from."""
    is_review: bool
    recent: list[int]
    """The periods of trade that it reads."""
    older: list[int]
    """Those that a review also reads, for the ids that have no recent trade."""


class Sources(NamedTuple):
    """What the bank itself says about merchants."""

    merchants: pd.DataFrame
    aliases: dict[str, str]
    brands: list[str]
    sensitive_codes: list[int]
    match_names: bool


def snapshots(
    steps: list[Step],
    sensitive_codes: list[int],
    match_names: bool,
    *,
    trade: pa.Table,
    earlier: pa.Table,
    merchants: pa.Table,
    aliases: pa.Table,
    brands: pa.Table,
) -> Iterator[pa.Table]:
    """The rows of merchant_identities for each of these steps, which are in order of date."""
    stored, by_period = earlier.to_pandas(), trade.to_pandas(date_as_object=False)
    named = aliases.to_pandas().set_index("merchant_id")["brand"].to_dict()
    listed = sorted(brands["name"].to_pylist())
    sources = Sources(merchants.to_pandas(), named, listed, sensitive_codes, match_names)
    rows = stored[:0]
    for step, last in zip(steps, [None, *steps], strict=False):
        if not last or last.day != step.start:
            rows = stored[stored["as_of"] == step.start]
        rows = _snapshot(step, by_period, sources, rows.drop(columns="as_of"))
        if len(rows):
            yield pa.Table.from_pandas(rows, preserve_index=False)


def _snapshot(
    step: Step, trade: pd.DataFrame, sources: Sources, before: pd.DataFrame
) -> pd.DataFrame:
    trade = trade[trade["period"].isin(step.recent + step.older)]
    trade = trade.assign(is_older=trade["period"].isin(step.older))
    place = partial(_place, step, sources)
    seen, learnt = _marketable(step, trade, sources, before)
    found = everyone = place(seen, learnt)
    rest = [_without(rows, found["merchant_id"]) for rows in (trade, sources.merchants, before)]
    if any(map(len, rest)):
        seen = pd.concat([seen[_among(seen, found["merchant_id"])], _seen(*rest)])
        everyone = place(seen, pd.concat([found, rest[-1]]))
    placed = with_private(found, everyone, before)
    return placed.assign(as_of=step.day, moved_on=_moved_on(placed, before, step.day))


def _place(step: Step, sources: Sources, seen: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    found = identify(
        seen if step.is_review else seen.drop(columns=MINHASHES, errors="ignore"),
        before.reset_index(drop=True),
        review=step.is_review,
        listed=sources.brands,
        stated=sources.merchants.set_index("merchant_id")["brand"].dropna().to_dict(),
        aliases=sources.aliases,
        match_names=sources.match_names,
    )
    is_kept = ~_is_forgotten(found["last_purchase"], step.day)
    is_kept |= _among(found, sources.merchants["merchant_id"])
    return found[is_kept | _among(found, found["outlet_id"][is_kept])]


def _is_forgotten(days: pd.Series, as_of: date) -> pd.Series:
    return pd.to_datetime(days) <= str(month_end(as_of, REMEMBERED_MONTHS))


def _among(rows: pd.DataFrame, ids: Collection[str]) -> pd.Series:
    """pandas' own `isin` would first make a Python object of each id."""
    wanted = pa.array(ids if isinstance(ids, pd.Series) else list(ids)).cast(pa.large_string())
    own = pa.array(rows["merchant_id"]).cast(pa.large_string())
    return pd.Series(pc.is_in(own, wanted).to_numpy(zero_copy_only=False), rows.index)


def _moved_on(rows: pd.DataFrame, before: pd.DataFrame, day: date) -> pd.Series:
    was = before.set_index("merchant_id").reindex(rows["merchant_id"]).set_axis(rows.index)
    place = ["brand_id", "outlet_id", "confidence"]
    has_moved = was["brand_id"].notna() & (rows[place] != was[place]).any(axis="columns")
    earlier = was["moved_on"].astype(object).where(was["moved_on"].notna(), None)
    return earlier.mask(has_moved | before.empty, day)


def _without(rows: pd.DataFrame, ids: Collection[str]) -> pd.DataFrame:
    return rows[~_among(rows, ids)]


def _latest(trade: pd.DataFrame) -> pd.DataFrame:
    """Each id's recent trade, with gaps filled from the older; or all, with no recent sale."""
    if not trade["is_older"].any():
        return trade
    trade = trade.sort_values(["is_older", "purchases", "period"], ascending=[True, False, False])
    trade["is_active"] = ~trade["is_older"] & (trade["purchases"] > 0)
    by_id, facts = trade.groupby("merchant_id"), ["name", "first_name", "last_name", "mcc"]
    filled = trade.fillna(by_id[facts].transform("first"))
    filled["first_purchase"] = by_id["first_purchase"].transform("min")
    return filled[~(trade["is_older"] & by_id["is_active"].transform("max"))]


def _marketable(
    step: Step, trade: pd.DataFrame, sources: Sources, before: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ids that marketing sees in this trade and the source, and those that it had seen."""
    source, learnt = sources.merchants, before[before["marketable"]]
    coded = _latest(trade.dropna(subset="sensitive"))
    barred = _sensitive_ids(coded, source)
    had_sensitive_code = ~before["marketable"] & before["mcc"].isin(sources.sensitive_codes)
    were_sensitive = before[had_sensitive_code]
    if step.is_review:
        barred |= set(_without(were_sensitive, coded["merchant_id"])["merchant_id"])
    else:  # one night's rows say too little of what is usual
        barred |= set(were_sensitive["merchant_id"])
        barred -= set(learnt["merchant_id"][_among(learnt, barred)])
    trade = _without(trade[~trade["private"]], barred)
    if step.is_review:
        learnt = _unlearnt(_without(learnt, barred), trade, step.day)
    # An opaque id with no name or brand says nothing until it trades, perhaps only in private.
    is_opaque = source["merchant_id"].map(is_key).astype(bool)
    says_something = source[["name", "brand"]].notna().any(axis="columns") | ~is_opaque
    return _seen(trade, _without(source[says_something], barred), learnt), learnt


def _unlearnt(learnt: pd.DataFrame, trade: pd.DataFrame, as_of: date) -> pd.DataFrame:
    """Without what past purchases taught, since their customers may have refused since.

    A review reads every purchase that is remembered, so the marketable ones teach it all again.
    An id that has none of those is no longer marketable.
    """
    is_remembered = learnt["last_purchase"].notna() & ~_is_forgotten(learnt["last_purchase"], as_of)
    first = learnt["first_purchase"]
    blank = learnt.assign(
        first_purchase=first.where(_is_forgotten(first, as_of), None),
        **{n: learnt[n].where(~is_remembered, None) for n in ("last_purchase", "name", "mcc")},
        purchases=0,
        ticket=np.nan,
    )
    return blank[~is_remembered | _among(learnt, trade["merchant_id"])]


def _sensitive_ids(coded: pd.DataFrame, source: pd.DataFrame) -> set[str]:
    """Those whose known or usual code is sensitive."""
    coded = coded.astype({"sensitive": bool})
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
    hashes = dict.fromkeys(trade.columns.intersection(MINHASHES), "min")
    seen = (
        _latest(trade)
        .astype(dict.fromkeys([*hashes, "mcc"], "Int64"))
        .sort_values(["purchases", "period", "private"], ascending=False)
        .groupby("merchant_id")
        .agg(
            {"name": "first", "mcc": "first", "purchases": "sum", "logarithms": "sum"}
            | {"first_purchase": "min", "last_purchase": "max", "is_older": "max"}
            | {"under_one_name": "sum", "first_name": "min", "last_name": "max"}
            | hashes
        )
    )
    seen["ticket"] = np.exp(seen.pop("logarithms") / 1e6 / seen["purchases"]).round(2)
    varied = seen[3 * seen.pop("under_one_name") <= seen["purchases"]].dropna(subset="name")
    ends = varied["first_name"], varied["last_name"], varied["name"]
    seen.loc[varied.index, "name"] = list(map(_shared_words, *ends, strict=True))
    # A dormant id weighs as one month of its trade, or it could outweigh the name that replaced it.
    months = np.where(seen.pop("is_older"), REMEMBERED_MONTHS - RECENT_MONTHS, 1)
    seen["purchases"] = np.ceil(seen["purchases"] / months)
    names = source.set_index("merchant_id")["name"]
    # An id that has traded before keeps the descriptor that its purchases gave it.
    traded = before["merchant_id"][before["last_purchase"].notna() & before["name"].notna()]
    seen = seen.reindex(seen.index.union(names.index.difference(pd.Index(traded))))
    return seen.assign(
        name=seen["name"].where(seen["name"].notna(), names),
        purchases=seen["purchases"].fillna(0).astype(int),
        **{day: seen[day].dt.date for day in ("first_purchase", "last_purchase")},
    ).reset_index()
