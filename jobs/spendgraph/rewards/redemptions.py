"""A nightly view of the open campaigns: their rewards as they stand, and their acceptances."""

from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.core.cadence import DAY
from spendgraph.core.declare import Progress
from spendgraph.core.frames import is_in
from spendgraph.merchants.outlets import advertisers
from spendgraph.rewards import replay
from spendgraph.rewards.entries import (
    ENTRY_COLUMNS,
    accepted_offers,
    load,
    paid_from,
    replay_customers,
    since,
)
from spendgraph.rewards.replay import Books, Entry, Rules
from spendgraph.settings import RewardSettings


def _settled_elsewhere(books: Books) -> list[Entry]:
    """Rewards from before rewards.since. They have no entries, but use up offers and budgets."""
    posted = {entry["reward_id"] for entry in books.posted}
    found = []
    for p in books.walk()[0]:
        if p.reward and p.reward["reward_id"] not in posted and p.date < books.rules.since:
            terms = books.versions.get(p.reward["campaign_id"], p.reward["version"])
            found.append(
                p.reward
                | {
                    "refunded": p.refunded,
                    "reward": replay.worth(p.left, terms, books.rules.decimals),
                }
            )
    return found


def redemptions(
    purchases: DataFrame,
    events: DataFrame,
    versions: DataFrame,
    draws: DataFrame,
    posted: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    progress: Progress,
    settings: RewardSettings,
    timezone: str,
) -> tuple[DataFrame, DataFrame]:
    """redemptions and acceptance_counts, of campaigns that are open or in their refund window."""
    known, window = load(versions), settings.refund_days * DAY
    rules = Rules(paid_from(settings, progress), settings.refund_days, progress.decimals, timezone)
    open_now = known.near([as_of], settings.refund_days)
    floor = min((terms.start_date for terms in open_now), default=as_of) - window
    posted = posted.where((F.col("as_of") >= floor) & (F.col("purchased_on") >= floor))
    last = F.max_by(F.struct(*ENTRY_COLUMNS), "number").alias("last")
    rewards = posted.groupBy("reward_id").agg(last).select("last.*")
    accepted = accepted_offers(events, draws, open_now, floor).cache()
    if floor + window < rules.since:
        named = advertisers((terms.merchant_id for terms in open_now), identities)
        rules = rules._replace(advertisers=named)
        earlier = purchases.where(since(floor))
        early = accepted.where(F.col("date") < rules.since).select("customer_id")
        took, paid = (rows.join(early, "customer_id", how="semi") for rows in (accepted, posted))
        rewards = rewards.union(
            replay_customers(earlier, took, paid, known, rules, _settled_elsewhere)
        )
    uses = {(t.campaign_id, t.began) for t in open_now if t.end_date + window >= as_of}
    listed = [f"{t.campaign_id}/{t.version}" for t in open_now if (t.campaign_id, t.began) in uses]
    rewards = rewards.where(
        is_in("concat_ws('/', campaign_id, version)", listed) & (F.col("purchase_amount") > 0)
    )
    view = rewards.withColumns({"date": F.col("purchased_on"), "amount": F.col("purchase_amount")})

    is_unknown = ~is_in("campaign_id", known.by_campaign)
    unknown = events.where(since(as_of - window) & (F.col("type") == "acceptance") & is_unknown)
    unserved = ~F.coalesce(F.col("first_served") < F.col("date"), F.lit(False))
    counts = (
        accepted.select(
            "campaign_id", "customer_id", F.lit(True).alias("known"), unserved.alias("unserved")
        )
        .union(unknown.select("campaign_id", "customer_id", F.lit(False), F.lit(True)))
        .groupBy("campaign_id", "known")
        .agg(
            F.count_distinct("customer_id").alias("acceptances"),
            F.count_distinct(F.when(F.col("unserved"), F.col("customer_id"))).alias("unserved"),
        )
    )
    return view.localCheckpoint(), counts.localCheckpoint()
