"""Campaigns and customers as the arrays that kernels/salience.py works on. No Spark."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.core.cadence import LONG_AGO
from spendgraph.customers.model import KNOTS, LikelihoodModel
from spendgraph.ingest.sources import TIERS, audience_classes, lapsed_days
from spendgraph.kernels import salience
from spendgraph.kernels.geo import unit_vectors
from spendgraph.kernels.hashing import hash_ids, uniform
from spendgraph.kernels.rfm import MONTH_DAYS
from spendgraph.kernels.salience import Campaigns, Parameters, Shoppers
from spendgraph.settings import OfferSettings

_CELLS_PER_CHUNK = 400_000  # customers x campaigns: few enough to stay in the cache
_CLASSES = {
    "loyalty": salience.LOYALTY_CLASSES,
    "frequency": (*TIERS, "none"),
    "spending": (*TIERS, "none"),
}


def _wins_new(campaign: pd.Series) -> bool:
    return "win_new_customers" in str(campaign["opportunity"])


def _allowed_classes(campaign: pd.Series, column: str) -> list[bool]:
    words = audience_classes(campaign, column)
    if words and "competitors" in words:
        words = (words | {"strangers"}) - ({"competitors"} if _wins_new(campaign) else set())
    return [words is None or name in words for name in _CLASSES[column]]


def _competitors(campaigns: pd.DataFrame) -> list[list[str]]:
    cells = campaigns.get("competitor_ids", [None] * len(campaigns))
    return [list(ids) if np.ndim(ids) else [] for ids in cells]


def businesses(campaigns: pd.DataFrame) -> list[str]:
    """The advertisers of these campaigns, and the competitors that they name."""
    return sorted(set(campaigns["merchant_id"]).union(*_competitors(campaigns)))


@dataclass(frozen=True)
class Targeting:
    """Some campaigns, in order of id, with what is known of their merchants."""

    campaigns: pd.DataFrame
    settings: OfferSettings
    seed: int

    @property
    def categories(self) -> list[str]:
        return sorted(self.campaigns["category"].dropna().unique())

    @property
    def merchants(self) -> list[str]:
        return businesses(self.campaigns)

    @property
    def parameters(self) -> Parameters:
        values = self.settings.model_dump() | {
            "loyalty_by_amount": self.settings.loyalty_by == "amount"
        }
        return Parameters(
            *(kind(values[name]) for name, kind in Parameters.__annotations__.items())
        )

    def arrays(self, model: LikelihoodModel, as_of: date) -> Campaigns:
        rows = self.campaigns
        online = rows["online"].eq(True).to_numpy()

        def numbers(column: str) -> np.ndarray:
            return rows.get(column, pd.Series(np.nan, rows.index)).to_numpy(float, copy=True)

        def classes(column: str) -> np.ndarray:
            return np.array([_allowed_classes(row, column) for _, row in rows.iterrows()], bool)

        # Activity and loyalty are 0 for the whole of a win_new_customers audience.
        weights = np.tile(
            [getattr(self.settings.weights, f) for f in salience.FACTORS], (len(rows), 1)
        )
        weights[[_wins_new(row) for _, row in rows.iterrows()], 2:4] = 0
        days_left = [max(1, (end - as_of).days) for end in rows["end_date"]]
        places = [own if np.ndim(own) else np.empty((0, 3)) for own in rows["places"]]
        rivals, lapses = _competitors(rows), [lapsed_days(row) for _, row in rows.iterrows()]
        today = float((as_of - LONG_AGO).days)
        unchanged = np.full(len(KNOTS), -1.0)
        return Campaigns(
            category=pd.Index(self.categories).get_indexer(
                rows["category"]
            ),  # -1 is a blank column
            merchant=pd.Index(self.merchants).get_indexer(rows["merchant_id"]),
            places=np.vstack([own[np.argsort(own[:, 2])] for own in places]),
            first_place=np.cumsum([0, *map(len, places)]),
            online=online,
            top_purchases=numbers("top_purchases"),
            top_spend=numbers("top_spend"),
            median_amount=numbers("median_amount"),
            horizon_curve=np.array(
                [unchanged if n == MONTH_DAYS else model.curve(n) for n in days_left]
            ),
            weights=weights.astype(float),
            salience=numbers("salience"),
            loyalties=classes("loyalty"),
            frequencies=classes("frequency"),
            spendings=classes("spending"),
            lapsed_by=np.array([today - days if days else np.inf for days in lapses]),
            competitors=pd.Index(self.merchants).get_indexer([i for ids in rivals for i in ids]),
            first_competitor=np.cumsum([0, *map(len, rivals)]),
            max_distance_km=np.where(
                online, np.inf, np.nan_to_num(numbers("max_distance_km"), nan=np.inf)
            ),
        )

    def held_out(self, customer: np.ndarray, campaign: np.ndarray) -> np.ndarray:
        """By a hash of the pair, so it never changes. `campaign` numbers this set's rows."""
        share = self.campaigns["holdout"].astype(float).fillna(self.settings.holdout).to_numpy()
        hashes = hash_ids(self.campaigns["campaign_id"])
        seeds, lots = self.campaigns["holdout_seed"].to_numpy(), np.empty(len(campaign))
        for seed in np.unique(seeds):  # each keeps the seed with which it began
            own = seeds[campaign] == seed
            lots[own] = uniform(customer[own], hashes[campaign[own]], "holdout", int(seed))
        return lots < share[campaign]

    def shoppers(
        self,
        profiles: pa.Table,
        segments: pa.Table,
        likelihoods: pa.Table,
        visits: pa.Table,
        acceptances: pa.Table,
    ) -> Iterator[tuple[pa.Array, Shoppers]]:
        """The customers of `profiles`, a chunk at a time, with their ids."""
        ids = profiles["customer_id"].combine_chunks()
        by_category = len(self.categories) + 1
        bought = _Cells(segments, ids, "category", self.categories, by_category)
        expected = _Cells(likelihoods, ids, "category", self.categories, by_category)
        visited = _Cells(visits, ids, "merchant_id", self.merchants)
        accepted = _Cells(acceptances, ids, "campaign_id", list(self.campaigns["campaign_id"]))
        home, shopping = (
            unit_vectors(
                *(profiles[f"{at}_{axis}"].to_numpy() for axis in ("latitude", "longitude"))
            )
            for at in ("home", "shopping")
        )
        tiers = {
            name: pc.index_in(segments[name].cast(pa.string()), pa.array(TIERS))
            .to_numpy()
            .astype(np.int8)
            for name in ("frequency", "spending")
        }
        last_purchase = visits["last_purchase"].cast(pa.date32()).cast(pa.int32()).to_numpy()
        step = max(1, _CELLS_PER_CHUNK // len(self.campaigns))
        for start in range(0, len(ids), step):
            rows = slice(start, min(start + step, len(ids)))
            yield (
                ids[rows],
                Shoppers(
                    home=np.where(np.isnan(home[rows, :1]), shopping[rows], home[rows]),
                    shopping=np.where(np.isnan(shopping[rows, :1]), home[rows], shopping[rows]),
                    likelihood=expected.grid(rows, likelihoods["likelihood"].to_numpy(), np.nan),
                    category_purchases=bought.grid(rows, segments["purchases"].to_numpy(), np.nan),
                    category_spend=bought.grid(rows, segments["spend"].to_numpy(), np.nan),
                    median_amount=bought.grid(rows, segments["median_amount"].to_numpy(), np.nan),
                    frequency=bought.grid(rows, tiers["frequency"], np.int8(len(TIERS))),
                    spending=bought.grid(rows, tiers["spending"], np.int8(len(TIERS))),
                    purchases=visited.grid(rows, visits["purchases"].to_numpy(), 0.0),
                    spend=visited.grid(rows, visits["spend"].to_numpy(), 0.0),
                    last_purchase=visited.grid(rows, last_purchase, np.inf),
                    accepted=accepted.grid(rows, np.ones(len(acceptances), bool), False),
                ),
            )


class _Cells:
    """Where each row of a table falls in a grid of customers by something else."""

    def __init__(
        self, rows: pa.Table, ids: pa.Array, key: str, keys: list[str], width: int = 0
    ) -> None:
        row, column = (
            pc.index_in(rows[name].cast(pa.string()), known).fill_null(-1).to_numpy()
            for name, known in (("customer_id", ids), (key, pa.array(keys, pa.string())))
        )
        found = np.flatnonzero((row >= 0) & (column >= 0))
        self.source = found[np.argsort(row[found], kind="stable")]
        self.row, self.column, self.width = (
            row[self.source],
            column[self.source],
            width or len(keys),
        )

    def grid(self, rows: slice, values: np.ndarray, blank: object) -> np.ndarray:
        cells = np.full((rows.stop - rows.start, self.width), blank)
        at = slice(*np.searchsorted(self.row, np.array([rows.start, rows.stop], "i4")))
        cells[self.row[at] - rows.start, self.column[at]] = values[self.source[at]]
        return cells
