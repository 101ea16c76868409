"""A campaign's terms over time. An edit is a new version, and binds only later acceptances."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from types import SimpleNamespace
from typing import Any

from spendgraph import tables
from spendgraph.core.cadence import DAY, LONG_AGO

type Terms = SimpleNamespace
"""A row of campaign_versions."""

TERMS = [
    *(name for name in tables.CAMPAIGNS.columns if name not in ("campaign_id", "changed_by")),
    "competitor_ids",
]


class Versions:
    """Rows of campaign_versions, by campaign and in order."""

    def __init__(self, rows: Iterable[dict[str, Any]]) -> None:
        self.by_campaign: dict[str, list[Terms]] = defaultdict(list)
        for row in sorted(rows, key=lambda row: row["version"]):
            self.by_campaign[row["campaign_id"]].append(SimpleNamespace(**row))

    def __iter__(self) -> Iterator[Terms]:
        return (terms for versions in self.by_campaign.values() for terms in versions)

    def get(self, campaign_id: str, version: int) -> Terms:
        return next(terms for terms in self.by_campaign[campaign_id] if terms.version == version)

    def binding(self, campaign_id: str, day: date) -> Terms | None:
        """The terms that an acceptance on that day keeps for good. None for an unknown campaign."""
        versions = reversed(self.by_campaign.get(campaign_id, []))
        return next((terms for terms in versions if terms.binds_from <= day), None)

    def only(self, campaign_ids: Iterable[str]) -> Versions:
        return Versions(vars(terms) for name in campaign_ids for terms in self.by_campaign[name])

    def near(self, days: Iterable[date], margin: int) -> Versions:
        """The campaigns that run within `margin` days of any of these days."""
        ordered = [*sorted(days), date.max]

        def is_near(terms: Terms) -> bool:
            first = ordered[bisect_left(ordered, terms.start_date - margin * DAY)]
            return first - margin * DAY <= terms.end_date and first < date.max

        return self.only({terms.campaign_id for terms in self if is_near(terms)})

    def first_day(self) -> date:
        return min(terms.start_date for terms in self)


def new_versions(
    sheet: list[dict[str, Any]],
    versions: Versions,
    night: date,
    *,
    first_unpublished: date,
    holdout: float,
    seed: int,
    has_drawn: Callable[[Terms], bool],
) -> tuple[list[dict[str, Any]], list[str], list[str]]:
    """The versions that tonight's sheet adds, a line on each edit, and one on each refusal."""
    rows, notes, refusals = [], [], []
    for campaign in sorted(sheet, key=lambda campaign: campaign["campaign_id"]):
        name = campaign["campaign_id"]
        known = versions.by_campaign.get(name, [])
        last = next((terms for terms in reversed(known) if terms.first_night <= night), None)
        row = dict.fromkeys(TERMS) | campaign
        row |= {"as_of": night, "version": len(known) + 1, "holdout_seed": seed}
        row |= {"first_night": night, "binds_from": night + DAY}
        if not last or campaign["start_date"] > last.end_date:
            # A first version covers its whole past. So does an id's next use, from the old end.
            began = min(last.end_date, night) + DAY if last else LONG_AGO
            first_night = night if last else first_unpublished
            row |= {"first_night": first_night, "binds_from": began, "began": began}
            row["holdout"] = holdout if campaign["holdout"] is None else campaign["holdout"]
            notes += [f"Campaign {name} starts again, and inherits no acceptance."] * bool(last)
            rows.append(row)
            continue
        row |= {"began": last.began, "holdout_seed": last.holdout_seed}
        row["holdout"] = last.holdout if campaign["holdout"] is None else campaign["holdout"]
        if row["status"] == "withdrawn":  # its row may hold an edit that was refused
            row |= {term: getattr(last, term) for term in TERMS if term != "status"}
        changed = [term for term in TERMS if row[term] != getattr(last, term)]
        if "holdout" in changed and has_drawn(last):
            refusals.append(
                f"Campaign {name}: its holdout can't change from {last.holdout:g} once it has"
                f" drawn. Version {last.version} goes on until the row is mended."
            )
        elif changed:
            edits = (f"{term} from {getattr(last, term)} to {row[term]}" for term in changed)
            notes.append(
                f"Campaign {name} is now version {row['version']}, for acceptances from"
                f" {night + DAY}: {'; '.join(edits)}."
            )
            rows.append(row)
    return rows, notes, refusals
