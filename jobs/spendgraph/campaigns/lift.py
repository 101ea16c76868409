"""campaign_lift: what each campaign caused, against its holdout (docs/methods/lift.md)."""

from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.campaigns import results
from spendgraph.campaigns.offers import draws_of
from spendgraph.campaigns.salience import reported, this_use
from spendgraph.campaigns.trials import PAIR, with_purchases
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import DAY
from spendgraph.core.frames import local_frame, revenue
from spendgraph.ingest.sources import LAPSED_DAYS
from spendgraph.kernels.rfm import HISTORY_DAYS
from spendgraph.rewards.entries import since
from spendgraph.settings import MarketingSettings

RECENT_DAYS = 90


def lift(
    draws: DataFrame,
    versions: DataFrame,
    standings: DataFrame,
    events: DataFrame,
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
    marketing: MarketingSettings,
) -> DataFrame:
    """Both groups count from their first draw, and differ only in being shown the offer."""
    spark = draws.sparkSession
    costs = standings.select("campaign_id", "spent")
    campaigns = reported(versions, as_of).join(costs, "campaign_id", how="inner").collect()
    drawn = draws_of(draws, campaigns).select(*PAIR, "as_of", "held_out")
    first_draw = drawn.agg(F.min("as_of")).collect()[0][0]
    measured = {}
    if first_draw:
        terms = local_frame(
            spark,
            [
                (c.campaign_id, c.merchant_id, min(c.end_date, as_of), c.lapsed_days or LAPSED_DAYS)
                for c in campaigns
            ],
            "campaign_id string, merchant_id string, last_day date, lapsed_days double",
        )
        drawn = drawn.join(F.broadcast(terms), "campaign_id", how="inner")
        drawn, rows = with_purchases(
            drawn.withColumn("days", F.datediff("last_day", "as_of")).where("days > 0"),
            (campaign.merchant_id for campaign in campaigns),
            purchases.where(since(first_draw - HISTORY_DAYS * DAY)),
            *(customers, merchants, identities, marketing),
        )
        began = {campaign.campaign_id: campaign.began for campaign in campaigns}
        accepted = events.where(
            since(min(campaign.start_date for campaign in campaigns) - 31 * DAY)
            & (F.col("type") == "acceptance")
            & this_use(began, F.col("date"))
        )
        blocks = Blocks.by(
            "campaign_id",
            drawn=drawn.select(*PAIR, "held_out", "days", "lapsed_days"),
            trade=_trade(rows),
            accepted=accepted.select(PAIR),
        )
        measured = {name: own for found in blocks.collect(_measure) for name, own in found.items()}
    return local_frame(
        spark,
        results.rows([campaign.asDict() for campaign in campaigns], measured),
        tables.CAMPAIGN_LIFT.ddl(tables.CAMPAIGN_LIFT.columns),
    )


def _trade(rows: DataFrame) -> DataFrame:
    """What each customer did since their first draw, and before it."""
    day, is_sale = F.col("day"), F.col("amount") > 0

    def totals(spend: str, visits: str, first: int, last: Column | int) -> list[Column]:
        within = day.between(first, last)
        net = revenue(F.when(within, F.col("amount"))).cast("double")
        return [net.alias(spend), F.count_if(within & is_sale).alias(visits)]

    return rows.groupBy(PAIR).agg(
        *totals("spend", "visits", 1, F.col("days")),
        *totals("spend_before", "visits_before", 1 - HISTORY_DAYS, 0),
        *totals("recent_spend", "recent_visits", 1 - RECENT_DAYS, 0),
        F.min(F.when(day.between(1 - HISTORY_DAYS, 0) & is_sale, -day)).alias("idle_days"),
    )


def _measure(drawn: pa.Table, trade: pa.Table, accepted: pa.Table) -> dict[str, results.Measures]:
    takers = accepted.to_pandas().drop_duplicates().assign(accepted=True)
    rows = drawn.to_pandas().merge(trade.to_pandas(), how="left").merge(takers, how="left")
    by_campaign = rows.sort_values(PAIR).groupby("campaign_id")
    return {name: results.measure(own) for name, own in by_campaign}
