"""Each campaign is a randomised trial. These are its subjects, and what they bought."""

from collections.abc import Iterable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.customers.consent import consenting, without_sensitive
from spendgraph.merchants.outlets import advertisers, at_advertisers, near_advertisers
from spendgraph.settings import MarketingSettings

PAIR = ["campaign_id", "customer_id"]


def with_purchases(
    draws: DataFrame,
    ids: Iterable[str],
    purchases: DataFrame,
    customers: DataFrame,
    merchants: DataFrame,
    identities: DataFrame,
    marketing: MarketingSettings,
) -> tuple[DataFrame, DataFrame]:
    """The draws of those who consent; and each with its purchases and refunds at its advertiser.

    `ids` are the draws' advertisers. `day` counts from the draw, whose offer is shown on day 1.
    """
    named, draws = advertisers(ids, identities), consenting(draws, customers, marketing).cache()
    allowed, _ = without_sensitive(
        near_advertisers(purchases, named), merchants, identities, marketing
    )
    rows = draws.join(at_advertisers(allowed, named), ["customer_id", "merchant_id"], how="inner")
    return draws, rows.withColumn("day", F.datediff("date", "as_of"))
