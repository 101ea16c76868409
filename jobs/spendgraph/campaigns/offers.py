"""Making tonight's draw a record."""

from datetime import date

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from spendgraph.campaigns.salience import reported, this_use
from spendgraph.campaigns.trials import PAIR
from spendgraph.core.cadence import DAY
from spendgraph.core.frames import is_in


def issue(
    salience: DataFrame, earlier_draws: DataFrame, versions: DataFrame, *, as_of: date
) -> tuple[DataFrame, DataFrame, DataFrame]:
    """offers, campaign_draws and offer_counts."""
    drawn = salience.where(F.col("draw").isNotNull())
    offers = drawn.where(~F.col("held_out")).withColumnRenamed("draw", "rank")
    running = reported(versions, as_of).where(F.col("end_date") > as_of).collect()
    seen = draws_of(earlier_draws, running)
    return (
        offers,
        drawn.join(seen, PAIR, how="anti").cache(),
        offers.groupBy("campaign_id").agg(F.count("*").alias("offers")),
    )


def draws_of(draws: DataFrame, campaigns: list[Row]) -> DataFrame:
    """For rows of `reported`. Nights over a year before any of them started are not read.

    The year allows for a start that was put off under format 1, which kept no versions.
    """
    began = {row.campaign_id: row.began for row in campaigns}
    first = min((row.earliest_start - 365 * DAY for row in campaigns), default=date.max)
    theirs = is_in("campaign_id", began) & this_use(began, F.date_add("as_of", 1))
    return draws.where((F.col("as_of") >= first) & theirs)
