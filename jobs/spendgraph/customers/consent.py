"""What marketing may see. Every marketing job starts here."""

from datetime import date
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph.core.cadence import DAY
from spendgraph.core.frames import is_in
from spendgraph.merchants.outlets import at_outlets, one_per_outlet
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


def with_consent(rows: DataFrame, customers: DataFrame, settings: MarketingSettings) -> DataFrame:
    """Every row, and whether its customer `consents`."""
    answers = customers.select(customer_hash(), "marketing_consent")
    is_assumed = ~F.col("customer_id").startswith(TOKEN_PREFIX) & (settings.consent == "assume")
    return rows.join(answers, customer_hash() == F.col("customer"), "left").select(
        *rows.columns, F.coalesce("marketing_consent", is_assumed).alias("consents")
    )


def consents(ids: pa.Array, answers: pa.Table, settings: MarketingSettings) -> np.ndarray:
    """The same for a kernel. `answers` has the customer_id and marketing_consent of its block."""
    answer = answers["marketing_consent"].take(pc.index_in(ids, answers["customer_id"]))
    is_assumed = pc.and_(pc.invert(pc.starts_with(ids, TOKEN_PREFIX)), settings.consent == "assume")
    return pc.coalesce(answer, is_assumed).to_numpy()


def _among(rows: DataFrame, customers: DataFrame, how: str) -> DataFrame:
    """Spark looks up a 64-bit hash twice as fast as a text."""
    return rows.join(customers.select(customer_hash()), customer_hash() == F.col("customer"), how)


def is_sensitive(settings: MarketingSettings) -> Column:
    """Of a row with an mcc and a category."""
    listed = (is_in(f"lower({name})", values) for name, values in settings.sensitive.items())
    return F.coalesce(reduce(Column.__or__, listed, F.lit(False)), F.lit(False))


def usually_sensitive(purchases: DataFrame, settings: MarketingSettings) -> DataFrame:
    """merchant_id, mcc and category, where the commonest of a merchant's codes is sensitive."""
    return _usually_sensitive(_codes(purchases, settings), settings)


def _codes(rows: DataFrame, settings: MarketingSettings) -> DataFrame:
    coded = rows.where(F.col("mcc").isNotNull() | is_sensitive(settings))
    times = F.col("count") if "count" in rows.columns else F.lit(1)  # rows may be tallied already
    return coded.groupBy("merchant_id", "mcc", "category").agg(F.sum(times).alias("count"))


def _usually_sensitive(codes: DataFrame, settings: MarketingSettings, *by: str) -> DataFrame:
    counts = codes.groupBy(*by, "merchant_id", "mcc", "category").agg(F.sum("count").alias("count"))
    ranked = F.struct("count", is_sensitive(settings).alias("sensitive"), "mcc", "category")
    usual = (
        counts.groupBy(*by, "merchant_id")
        .agg(F.max(ranked).alias("usual"))
        .where("usual.sensitive")
    )
    return usual.select(*by, "merchant_id", "usual.mcc", "usual.category")


def sensitive_merchants(
    purchases: DataFrame, merchants: DataFrame, identities: DataFrame, settings: MarketingSettings
) -> DataFrame:
    """The ids whose known or usual MCC is sensitive, or whose outlet's is, in all their rows."""
    stated, used = (
        _codes(rows, settings).withColumn("stated", F.lit(rows is merchants))
        for rows in (merchants, purchases)
    )
    codes = stated.union(used).cache()
    both = codes.withColumn("whole", F.lit(False)).union(
        at_outlets(codes, identities).withColumn("whole", F.lit(True))
    )
    found = _usually_sensitive(both, settings, "stated", "whole").cache()
    outlets = found.where("whole").select(F.col("merchant_id").alias("outlet_id"))
    members = identities.join(F.broadcast(outlets), "outlet_id", how="semi")
    return found.select("merchant_id").union(members.select("merchant_id"))


def without_sensitive(
    purchases: DataFrame, merchants: DataFrame, identities: DataFrame, settings: MarketingSettings
) -> DataFrame:
    sensitive = sensitive_merchants(purchases, merchants, identities, settings)
    allowed = purchases.where(~is_sensitive(settings))
    return allowed.join(F.broadcast(sensitive), "merchant_id", how="anti")


def marketable(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    settings: MarketingSettings,
) -> DataFrame:
    """Consenting customers' purchases, less refunds and whatever is sensitive."""
    allowed = without_sensitive(purchases, merchants, identities, settings)
    return consenting(allowed.where(F.col("amount") > 0), customers, settings)


def marketable_outlets(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    settings: MarketingSettings,
) -> tuple[DataFrame, DataFrame]:
    """The same purchases by outlet, and those outlets' rows of the merchants source."""
    allowed, outlets = allowed_outlets(purchases, merchants, identities, settings)
    return consenting(allowed.where(F.col("amount") > 0), customers, settings), outlets


def allowed_outlets(
    purchases: DataFrame, merchants: DataFrame, identities: DataFrame, settings: MarketingSettings
) -> tuple[DataFrame, DataFrame]:
    """What is not sensitive, by outlet, of everyone's purchases and of the merchants source."""
    sensitive = F.broadcast(sensitive_merchants(purchases, merchants, identities, settings))
    rows, shops = (
        frame.join(sensitive, "merchant_id", how="anti")
        for frame in (purchases.where(~is_sensitive(settings)), merchants)
    )
    return at_outlets(rows, identities), one_per_outlet(shops, identities)


def sampled(purchases: DataFrame, as_of: date, limit: int, seed: int) -> DataFrame:
    """The purchases of at most `limit` customers, chosen by hash."""
    ticket = F.xxhash64("customer_id", F.lit(seed))
    # Last week's customers are fewer than all, so they show which tickets are too high to win.
    lately = purchases.where(F.col("date") > as_of - 7 * DAY)
    fewest = lately.agg(F.approx_count_distinct("customer_id")).collect()[0][0]
    if (share := (1.25 * limit + 100) / max(fewest, 1)) < 1:
        purchases = purchases.where(ticket < int((2 * share - 1) * 2**63))
    return chosen(purchases.cache(), limit, seed)


def chosen(rows: DataFrame, limit: int, seed: int) -> DataFrame:
    """The rows of the `limit` customers whose hashes are lowest."""
    ticket = F.xxhash64("customer_id", F.lit(seed))
    winners = rows.select("customer_id").distinct().orderBy(ticket, "customer_id").limit(limit)
    return rows.join(F.broadcast(winners), "customer_id", how="semi")
