"""What marketing may see. Every marketing job starts here."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph import mcc
from spendgraph.settings import MarketingSettings
from spendgraph.tables import TOKEN_PREFIX


def consenting(rows: DataFrame, customers: DataFrame, settings: MarketingSettings) -> DataFrame:
    """The rows of customers who consent. A stated refusal holds even where consent is assumed."""
    consent = F.col("marketing_consent")
    if settings.consent == "required":
        return rows.join(customers.where(consent).select("customer_id"), "customer_id", how="semi")
    present = rows.where(~F.col("customer_id").startswith(TOKEN_PREFIX))
    return present.join(customers.where(~consent).select("customer_id"), "customer_id", how="anti")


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


def sampled(purchases: DataFrame, limit: int, seed: int) -> DataFrame:
    """The purchases of at most `limit` customers, chosen by hash."""
    ticket = F.xxhash64("customer_id", F.lit(seed))
    chosen = purchases.select("customer_id").distinct().orderBy(ticket, "customer_id").limit(limit)
    return purchases.join(F.broadcast(chosen), "customer_id", how="semi")
