"""What marketing may see. Every marketing job starts here."""

from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import mcc
from spendgraph.cadence import DAY
from spendgraph.merchants.visits import customer_hash
from spendgraph.settings import MarketingSettings
from spendgraph.tables import TOKEN_PREFIX


def consenting(rows: DataFrame, customers: DataFrame, settings: MarketingSettings) -> DataFrame:
    """The rows of customers who consent. A stated refusal holds even where consent is assumed."""
    consent = F.col("marketing_consent")
    if settings.consent == "required":
        return _among(rows, customers.where(consent), "semi")
    present = rows.where(~F.col("customer_id").startswith(TOKEN_PREFIX))
    return _among(present, customers.where(~consent), "anti")


def _among(rows: DataFrame, customers: DataFrame, how: str) -> DataFrame:
    """Spark looks up a 64-bit hash twice as fast as a text."""
    return rows.join(customers.select(customer_hash()), customer_hash() == F.col("customer"), how)


def is_sensitive(settings: MarketingSettings) -> Column:
    """Of a row with an mcc and a category."""
    categories = [category.lower() for category in settings.sensitive_categories or []]
    listed = F.col("mcc").isin(mcc.expand(settings.sensitive_mccs))
    return F.coalesce(listed | F.lower("category").isin(categories), F.lit(False))


def marketable(
    purchases: DataFrame, customers: DataFrame, merchants: DataFrame, settings: MarketingSettings
) -> DataFrame:
    """Consenting customers' purchases, less refunds and whatever is sensitive."""
    sensitive_merchants = merchants.where(is_sensitive(settings)).select("merchant_id")
    allowed = purchases.where((F.col("amount") > 0) & ~is_sensitive(settings))
    return consenting(
        allowed.join(sensitive_merchants, "merchant_id", how="anti"), customers, settings
    )


def sampled(purchases: DataFrame, as_of: date, limit: int, seed: int) -> DataFrame:
    """The purchases of at most `limit` customers, chosen by hash."""
    ticket = F.xxhash64("customer_id", F.lit(seed))
    # Last week's customers are fewer than all, so they show which tickets are too high to win.
    lately = purchases.where(F.col("date") > as_of - 7 * DAY)
    fewest = lately.agg(F.approx_count_distinct("customer_id")).collect()[0][0]
    if (share := (1.25 * limit + 100) / max(fewest, 1)) < 1:
        purchases = purchases.where(ticket < int((2 * share - 1) * 2**63))
    hopefuls = purchases.cache()
    chosen = hopefuls.select("customer_id").distinct().orderBy(ticket, "customer_id").limit(limit)
    return hopefuls.join(F.broadcast(chosen), "customer_id", how="semi")
