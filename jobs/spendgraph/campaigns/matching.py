"""The three passes over a block of customers: audiences, quotas, and scores with the draw."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spendgraph.campaigns.audiences import Targeting
from spendgraph.campaigns.login import nightly_nonce, race
from spendgraph.campaigns.uplift import UpliftModel
from spendgraph.customers.model import LikelihoodModel
from spendgraph.kernels import salience
from spendgraph.kernels.draw import draw
from spendgraph.kernels.hashing import hash_ids

AUDIENCES = "campaign int, members long, visits double"
_EXPLORED = 0.1
"""This share of claims is ranked by lot even under uplift, so that it goes on learning."""


class Candidates(NamedTuple):
    """Each customer's best campaigns, one row each."""

    ids: pa.Array
    customer: np.ndarray
    campaign: np.ndarray
    merchant: np.ndarray
    scores: np.ndarray
    uplift: np.ndarray
    held_out: np.ndarray
    time: np.ndarray

    def drawn(self, in_quota: np.ndarray, offers: int) -> np.ndarray:
        return draw(self.customer, self.merchant, self.time, in_quota, self.held_out, offers)

    def priority(self, offers: int) -> np.ndarray:
        """Who gets a scarce place, lowest first: those who drew it earliest, then by lot.

        Under uplift, it goes to those whom it moves most, among those who drew it at all.
        The lot is the finishing time's far decimals, which say nothing of salience.
        """
        position = self.drawn(np.ones(len(self.time), bool), len(self.time))
        position, lot = np.where(position > 0, position, 1000), self.time * 1e4 % 1
        if np.isnan(self.uplift).all():
            return position + lot
        unmoved = np.where(lot < _EXPLORED, lot / _EXPLORED, 1 - self.uplift + lot / 1000)
        return 2 * (position > offers) + unmoved


class Matcher:
    def __init__(
        self,
        targeting: Targeting,
        model: LikelihoodModel,
        as_of: date,
        uplift: UpliftModel | None = None,
    ) -> None:
        self.targeting, self.as_of, self.uplift = targeting, as_of, uplift
        self.offers = targeting.settings.per_customer
        self.what, self.rules = targeting.arrays(model, as_of), targeting.parameters

    def audiences(self, **tables: pa.Table) -> Iterator[pa.Table]:
        """Each campaign's members, and their purchases at its merchant."""
        what, rules = self.what, self.rules
        for _, who in self.targeting.shoppers(**tables):
            member = salience.failed_filters(who, what, rules) == 0
            visits = np.einsum("uc,uc->c", member, who.purchases[:, what.merchant])
            yield pa.table(
                {
                    "campaign": np.arange(len(visits)),
                    "members": member.sum(axis=0),
                    "visits": visits,
                }
            )

    def claims(self, quotas: np.ndarray, **tables: pa.Table) -> Iterator[pa.Table]:
        """The priorities of those who could be served a campaign that has a quota."""
        for rows in self._candidates(tables):
            claims = np.flatnonzero((quotas[rows.campaign] < np.inf) & ~rows.held_out)
            priority, campaign = rows.priority(self.offers)[claims], rows.campaign[claims]
            # A claim that this chunk alone pushes past the quota can't matter.
            order = np.argsort(campaign * 1e4 + priority)
            place = np.arange(len(order)) - np.searchsorted(campaign[order], campaign[order])
            kept = order[place <= quotas[campaign[order]] + 1]
            yield pa.table({"campaign": campaign[kept], "priority": priority[kept]})

    def scores(self, cutoffs: np.ndarray, **tables: pa.Table) -> Iterator[pa.Table]:
        """The rows of customer_salience. Priorities below the cutoff are within quota."""
        campaigns = pa.Table.from_pandas(
            self.targeting.campaigns[["campaign_id", "merchant_id", "version"]]
        )
        for rows in self._candidates(tables):
            in_quota = np.ones(len(rows.time), bool)
            if np.isfinite(cutoffs).any():
                in_quota = rows.priority(self.offers) < cutoffs[rows.campaign]
            rank = rows.drawn(in_quota, self.offers)
            scores = dict(zip(salience.SCORES, rows.scores, strict=True), uplift=rows.uplift)
            scores["merchant_likelihood"] = scores["likelihood"] * scores["loyalty"]
            yield pa.table(
                {
                    "customer_id": rows.ids.take(rows.customer),
                    **{
                        name: campaigns[name].take(rows.campaign)
                        for name in ("campaign_id", "merchant_id", "version")
                    },
                    **{name: pa.array(values, from_pandas=True) for name, values in scores.items()},
                    "held_out": rows.held_out,
                    "servable": in_quota & ~rows.held_out,
                    "draw": pa.array(rank, mask=rank == 0),
                }
            )

    def _candidates(self, tables: dict[str, pa.Table]) -> Iterator[Candidates]:
        targeting, what, rules = self.targeting, self.what, self.rules
        campaigns, nonce = (
            hash_ids(targeting.campaigns["campaign_id"]),
            nightly_nonce(self.as_of, targeting.seed),
        )
        for ids, who in targeting.shoppers(**tables):
            eligible = (salience.failed_filters(who, what, rules) == 0) & ~who.accepted
            customer, campaign, scores = salience.best_campaigns(
                who, what, rules, eligible, targeting.settings.candidates
            )
            uplift = np.full(len(customer), np.nan)
            if self.uplift and len(customer):
                uplift = self.uplift.factor(scores[: len(salience.FACTORS)].T)
                share = rules.user_weight * targeting.settings.uplift_weight
                scores[-1] += share * (uplift - scores[-2])
            hashes = hash_ids(ids.to_numpy(zero_copy_only=False))[customer]
            time = race(hashes, campaigns[campaign], scores[-1], nonce)
            held_out = targeting.held_out(hashes, campaign)
            yield Candidates(
                ids, customer, campaign, what.merchant[campaign], scores, uplift, held_out, time
            )
