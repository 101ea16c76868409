"""What marketing may see. Every marketing job starts here."""

from datetime import date
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph.core.cadence import DAY
from spendgraph.core.frames import is_in, sample_by
from spendgraph.merchants.outlets import at_outlets, one_per_outlet
from spendgraph.merchants.visits import customer_hash
from spendgraph.settings import MarketingSettings
from spendgraph.tables import TOKEN_PREFIX


def with_consent(rows: DataFrame, customers: DataFrame, settings: MarketingSettings) -> DataFrame:
    """Every row, and whether its customer `consents`. A refusal holds even where it is assumed."""
    # Spark looks up a 64-bit hash twice as fast as a text.
    answers = customers.select(customer_hash(), F.col("marketing_consent").alias("answer"))
    is_assumed = ~F.col("customer_id").startswith(TOKEN_PREFIX) & (settings.consent == "assume")
    return rows.join(answers, customer_hash() == F.col("customer"), how="left").select(
        *rows.columns, F.coalesce("answer", is_assumed).alias("consents")
    )


def consenting(rows: DataFrame, customers: DataFrame, settings: MarketingSettings) -> DataFrame:
    """The rows of customers who consent.

    >>> rows = spark.createDataFrame([("ann",), ("bob",)], ["customer_id"])
    >>> refusals = spark.createDataFrame([("bob", False)], ["customer_id", "marketing_consent"])
    >>> consenting(rows, refusals, MarketingSettings(consent="assume")).collect()
    [Row(customer_id='ann')]
    """
    return with_consent(rows, customers, settings).where("consents").drop("consents")


def consents(ids: pa.Array, answers: pa.Table, settings: MarketingSettings) -> np.ndarray:
    """`with_consent` for a kernel. `answers` has its block's customer_id and marketing_consent."""
    answer = answers["marketing_consent"].take(pc.index_in(ids, answers["customer_id"]))
    is_assumed = pc.and_(pc.invert(pc.starts_with(ids, TOKEN_PREFIX)), settings.consent == "assume")
    return pc.coalesce(answer, is_assumed).to_numpy()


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
    by_merchant = codes.repartition("merchant_id")  # one shuffle then serves both aggregates
    counts = by_merchant.groupBy(*by, "merchant_id", "mcc", "category").sum("count")
    ranked = F.struct("sum(count)", is_sensitive(settings).alias("sensitive"), "mcc", "category")
    usual = counts.groupBy(*by, "merchant_id").agg(F.max(ranked).alias("usual"))
    return usual.where("usual.sensitive").select(*by, "merchant_id", "usual.mcc", "usual.category")


def without_sensitive(
    purchases: DataFrame, merchants: DataFrame, identities: DataFrame, settings: MarketingSettings
) -> tuple[DataFrame, DataFrame]:
    """The purchases and the merchants that are not sensitive.

    An id is sensitive in all its rows if its known or usual MCC is, or if its outlet's is.
    """
    stated, used = (
        _codes(rows, settings).withColumn("stated", F.lit(rows is merchants))
        for rows in (merchants, purchases)
    )
    codes = at_outlets(stated.union(used).withColumn("typed", F.col("merchant_id")), identities)
    twice = codes.withColumn("is_outlet", F.explode(F.lit([False, True]))).withColumn(
        "merchant_id", F.when(F.col("is_outlet"), F.col("merchant_id")).otherwise(F.col("typed"))
    )
    found = _usually_sensitive(twice, settings, "stated", "is_outlet")
    members = identities.select("outlet_id", F.col("merchant_id").alias("member"))
    is_member = F.col("is_outlet") & (F.col("merchant_id") == F.col("outlet_id"))
    ids = found.join(members, is_member, how="left").select(
        F.coalesce("member", "merchant_id").alias("merchant_id")
    )
    sensitive = F.broadcast(ids.cache())
    return (
        purchases.where(~is_sensitive(settings)).join(sensitive, "merchant_id", how="anti"),
        merchants.join(sensitive, "merchant_id", how="anti"),
    )


def marketable(
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    settings: MarketingSettings,
) -> DataFrame:
    """Consenting customers' purchases, less refunds and whatever is sensitive."""
    allowed, _ = without_sensitive(purchases, merchants, identities, settings)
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
    rows, shops = without_sensitive(purchases, merchants, identities, settings)
    return at_outlets(rows, identities), one_per_outlet(shops, identities)


def sampled(purchases: DataFrame, as_of: date, limit: int, seed: int) -> DataFrame:
    """The purchases of at most `limit` customers, chosen by hash."""
    ticket = F.xxhash64("customer_id", F.lit(seed))
    # Last week's customers are fewer than all, so they show which tickets are too high to win.
    lately = purchases.where(F.col("date") > as_of - 7 * DAY)
    fewest = lately.agg(F.approx_count_distinct("customer_id")).collect()[0][0]
    if (share := (1.25 * limit + 100) / max(fewest, 1)) < 1:
        purchases = purchases.where(ticket < int((2 * share - 1) * 2**63))
    return sample_by("customer_id", purchases.cache(), limit, seed)
