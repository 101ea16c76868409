"""Making tonight's draw a record, and measuring what it did."""

from datetime import date

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from spendgraph import tables
from spendgraph.campaigns.salience import reported, this_use
from spendgraph.frames import local_frame
from spendgraph.kernels.lift import measure_lift
from spendgraph.merchants.outlets import advertisers, at_advertisers
from spendgraph.rewards.entries import since

PAIR = ["campaign_id", "customer_id"]


def issue(
    salience: DataFrame, earlier_draws: DataFrame, versions: DataFrame, *, as_of: date
) -> tuple[DataFrame, DataFrame, DataFrame]:
    """offers, campaign_draws and offer_counts."""
    drawn = salience.where(F.col("draw").isNotNull())
    offers = drawn.where(~F.col("held_out")).withColumnRenamed("draw", "rank")
    running = reported(versions, as_of).where(F.col("end_date") > as_of).collect()
    seen = _draws_of(earlier_draws, running)
    return (
        offers,
        drawn.join(seen, PAIR, how="anti").cache(),
        offers.groupBy("campaign_id").agg(F.count("*").alias("offers")),
    )


def _draws_of(draws: DataFrame, campaigns: list[Row]) -> DataFrame:
    began = {row.campaign_id: row.began for row in campaigns}
    return draws.where(
        F.col("campaign_id").isin(list(began)) & this_use(began, F.date_add("as_of", 1))
    )


def lift(
    draws: DataFrame,
    versions: DataFrame,
    purchases: DataFrame,
    identities: DataFrame,
    *,
    as_of: date,
) -> DataFrame:
    """campaign_lift. Both groups count from their first draw, and differ only in being shown."""
    listed = reported(versions, as_of).select(
        "campaign_id", "merchant_id", "start_date", "end_date", "began"
    )
    terms = listed.collect()
    began = min((row.start_date for row in terms), default=as_of)
    named = advertisers((row.merchant_id for row in terms), identities)
    sales = (
        at_advertisers(purchases.where((F.col("amount") > 0) & since(began)), named)
        .join(F.broadcast(listed), "merchant_id", how="inner")
        .where(F.col("date").between(F.col("start_date"), F.col("end_date")))
    )
    last_sales = sales.groupBy(PAIR).agg(F.max("date").alias("last_bought"))
    bought, held_out = F.col("last_bought") > F.col("as_of"), F.col("held_out")
    groups = (
        _draws_of(draws, terms)
        .join(last_sales, PAIR, how="left")
        .groupBy("campaign_id")
        .agg(*map(F.count_if, (~held_out, ~held_out & bought, held_out, held_out & bought)))
    )
    counts = {row.campaign_id: (0, 0, 0, 0) for row in terms} | {
        r[0]: r[1:] for r in groups.collect()
    }
    rows = [(name, *four, *vars(measure_lift(*four)).values()) for name, four in counts.items()]
    return local_frame(
        draws.sparkSession, rows, tables.CAMPAIGN_LIFT.ddl(tables.CAMPAIGN_LIFT.columns)
    )
