"""Tonight's reward_entries."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import DAY, LONG_AGO, days_between
from spendgraph.core.declare import Progress
from spendgraph.core.frames import arrow_schema, is_in, local_frame, no_rows
from spendgraph.merchants.advertisers import Advertisers
from spendgraph.merchants.outlets import advertisers
from spendgraph.rewards import replay
from spendgraph.rewards.relevant import relevant
from spendgraph.rewards.replay import Books, Entry, Rules
from spendgraph.rewards.versions import Versions
from spendgraph.settings import RewardSettings

log = logging.getLogger(__name__)

ENTRY_COLUMNS = list(tables.REWARD_ENTRIES.columns)


def since(day: date) -> Column:
    """Rows from this day on, in a form that skips the older partitions."""
    return (F.col("month") >= day.replace(day=1)) & (F.col("date") >= day)


def load(versions: DataFrame) -> Versions:
    return Versions(versions.toArrow().to_pylist())


def paid_from(settings: RewardSettings, progress: Progress) -> date:
    return settings.since or progress.first_night.replace(day=1)


def days_to_review(progress: Progress, names: list[str], first: date, as_of: date) -> set[date]:
    """The days since the job last ran, and those whose rows in these tables have changed since."""
    new = days_between(progress.last_night + DAY if progress.last_night else first, as_of)
    changed = (day for name in names for day in progress.changed[name] if day <= as_of)
    return {*new, as_of, *changed}


def entries(
    purchases: DataFrame,
    events: DataFrame,
    versions: DataFrame,
    draws: DataFrame,
    adjustments: DataFrame,
    posted: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    progress: Progress,
    settings: RewardSettings,
    timezone: str,
) -> DataFrame:
    """What is due and not yet posted, for the customers whom new or changed rows concern."""
    known = load(versions)
    rules = Rules(paid_from(settings, progress), settings.refund_days, progress.decimals, timezone)
    found = _adjustments(adjustments, posted, known, progress, rules, as_of)
    first = max(rules.since, min((terms.start_date for terms in known), default=as_of))
    days = days_to_review(progress, ["purchases", "offer_events"], first, as_of)
    rules = rules._replace(new_days=frozenset(days))
    # A version of the last posting's own night is new only if it was recorded after that posting.
    unseen_from = progress.last_night or date.max
    if progress.last_night and not progress.changed[tables.CAMPAIGN_VERSIONS.name]:
        unseen_from += DAY
    for terms in known:  # a campaign may appear after its acceptances, and covers its past
        if terms.binds_from <= terms.as_of >= unseen_from:
            days.update(days_between(terms.start_date, min(terms.end_date, as_of)))
    open_now = known.near(days, settings.refund_days)
    if not open_now.by_campaign:
        return found

    named = advertisers((terms.merchant_id for terms in open_now), identities)
    # A descriptor that joins an advertiser brings purchases that its campaigns had missed.
    unseen = progress.last_night or LONG_AGO
    if unseen not in progress.changed[tables.MERCHANT_IDENTITIES.name]:
        unseen += DAY
    grouped = {t.campaign_id for t in open_now if named.may_have_grown(t.merchant_id, unseen)}
    floor = open_now.first_day() - settings.refund_days * DAY
    posted = posted.where((F.col("as_of") >= floor) & (F.col("purchased_on") >= floor))
    accepted = accepted_offers(events, draws, open_now, floor)
    on_those_days = since(min(days)) & F.col("date").isin(days)
    # A new day's purchase elsewhere changes nothing. An earlier day's may be a correction.
    is_late = F.col("date") <= (progress.last_night or as_of)
    news = _with_is_related(purchases.where(on_those_days), named)
    concerned = (
        news.where(F.col("is_related") | (F.col("amount") < 0) | is_late)
        .select("customer_id")
        .union(accepted.where(on_those_days | is_in("campaign_id", grouped)).select("customer_id"))
        .union(
            posted.where(F.col("purchased_on").isin(days) | (F.col("refunded") > 0)).select(
                "customer_id"
            )
        )
    )
    accepted, posted = (
        rows.join(concerned, "customer_id", how="semi").cache() for rows in (accepted, posted)
    )
    replayed = replay_customers(
        purchases.where(since(floor - settings.refund_days * DAY)),  # what their refunds may return
        accepted,
        posted,
        known,
        rules._replace(advertisers=named),
        partial(Books.new_entries, night=as_of),
    )
    return replayed.unionByName(found.select(ENTRY_COLUMNS)).localCheckpoint()


def accepted_offers(
    events: DataFrame, draws: DataFrame, campaigns: Versions, floor: date
) -> DataFrame:
    """Those of these campaigns, each with the night on which its customer was first served."""
    listed = is_in("campaign_id", campaigns.by_campaign)
    served = draws.where(listed & (F.col("as_of") >= floor) & ~F.col("held_out"))
    pair = ["customer_id", "campaign_id"]
    accepted = events.where(listed & since(floor) & (F.col("type") == "acceptance"))
    first = (
        served.join(accepted, pair, how="semi")
        .groupBy(pair)
        .agg(F.min("as_of").alias("first_served"))
    )
    return accepted.select(*pair, "timestamp", "date", "month").join(first, pair, how="left")


def replay_customers(
    purchases: DataFrame,
    accepted: DataFrame,
    posted: DataFrame,
    known: Versions,
    rules: Rules,
    result: Callable[[Books], list[Entry]],
) -> DataFrame:
    """`result` of each customer's books. A rewarded purchase is found under any merchant_id."""
    has_reward = posted.select("customer_id", F.lit(True).alias("has_reward"))
    people = (
        has_reward.union(accepted.select("customer_id", F.lit(False)))
        .groupBy("customer_id")
        .agg(F.max("has_reward").alias("has_reward"))
    )
    rows = _with_is_related(purchases.join(people, "customer_id", how="inner"), rules.advertisers)
    rows = rows.where(F.col("has_reward") | F.col("is_related"))
    blocks = Blocks.by(
        "customer_id",
        accepted=accepted,
        posted=posted,
        rows=rows.select("customer_id", *replay.COLUMNS),
    )
    columns = tables.REWARD_ENTRIES.ddl(ENTRY_COLUMNS)
    return blocks.map(partial(_replay_block, known, rules, result, arrow_schema(columns)), columns)


def _with_is_related(purchases: DataFrame, named: Advertisers) -> DataFrame:
    """True at these advertisers and their brands' other outlets, and null elsewhere."""
    ids = local_frame(purchases.sparkSession, zip(named.related()), "merchant_id string")
    related = F.broadcast(ids.withColumn("is_related", F.lit(True)))
    return purchases.join(related, "merchant_id", how="left")


def by_customer(*frames: pa.Table) -> dict[str, list[list[dict]]]:
    grouped: dict[str, list[list[dict]]] = defaultdict(lambda: [[] for _ in frames])
    for place, frame in enumerate(frames):
        for row in frame.to_pylist():
            grouped[row["customer_id"]][place].append(row)
    return grouped


def _replay_block(
    known: Versions,
    rules: Rules,
    result: Callable[[Books], list[Entry]],
    schema: pa.Schema,
    *,
    accepted: pa.Table,
    posted: pa.Table,
    rows: pa.Table,
) -> Iterator[pa.Table]:
    found, rows = [], relevant(rows, accepted, posted, known, rules.advertisers)
    accepted = accepted.filter(pc.is_in(accepted["customer_id"], rows["customer_id"]))
    for customer, (events, trade, entries) in by_customer(accepted, rows, posted).items():
        found += result(
            Books(customer, replay.acceptances(events, known), trade, entries, known, rules)
        )
    yield pa.Table.from_pylist(found, schema)


def _adjustments(
    adjustments: DataFrame,
    posted: DataFrame,
    known: Versions,
    progress: Progress,
    rules: Rules,
    as_of: date,
) -> DataFrame:
    """An entry for each adjustment_id that is new. The campaign's advertiser bears it."""
    spark, days = posted.sparkSession, days_to_review(progress, ["adjustments"], rules.since, as_of)
    days = {day for day in days & progress.days.get("adjustments", set()) if day >= rules.since}
    if not days:
        return no_rows(spark, tables.REWARD_ENTRIES)
    arrived = adjustments.where(F.col("date").isin(days)).orderBy("delivered_at", "row").collect()
    ids = F.col("transaction_id").isin([row.adjustment_id for row in arrived])
    earlier = posted.where(F.col("reward_id").isNull() & ids).collect()
    done, found = {row.transaction_id: (row.customer_id, row.amount) for row in earlier}, []
    for row in arrived:
        if row.adjustment_id in done:
            if done[row.adjustment_id] != (row.customer_id, row.amount):
                log.warning(
                    "The adjustment in %s, row %s, reuses a posted id, and is left out.",
                    row.file,
                    row.row,
                )
        elif terms := known.binding(row.campaign_id, row.date):
            done[row.adjustment_id] = row.customer_id, row.amount
            entry = {
                "entry_id": f"adjustment-{row.adjustment_id}",
                "transaction_id": row.adjustment_id,
                "reason": row.stated_reason,
            }
            found.append(
                row.asDict()
                | entry
                | {"kind": "adjusted", "version": terms.version, "merchant_id": terms.merchant_id}
            )
    return local_frame(spark, found, tables.REWARD_ENTRIES.ddl(ENTRY_COLUMNS))
