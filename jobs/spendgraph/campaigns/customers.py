"""What the nightly match knows of campaigns' advertisers, and of each block of customers."""

from datetime import date
from functools import partial
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spendgraph.campaigns.audiences import businesses
from spendgraph.core.blocks import Blocks
from spendgraph.core.frames import local_frame, to_pandas
from spendgraph.customers.consent import is_sensitive
from spendgraph.customers.packed import Year, cents_of, within_the_year
from spendgraph.merchants.outlets import advertisers
from spendgraph.settings import MarketingSettings

MATCHED = ("profiles", "segments", "likelihoods", "visits", "acceptances")
"""The tables of a block that a Matcher takes."""
_AMOUNTS = "merchant_id string, cents long, times long, purchases long, spend double"


class Scores(NamedTuple):
    """What the profiles job wrote for the night. The packed copy has no rows for a past night."""

    profiles: DataFrame
    segments: DataFrame
    likelihoods: DataFrame
    packed_profiles: DataFrame


def with_advertisers(
    campaigns: DataFrame, catalogue: DataFrame, identities: DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The campaigns with their advertisers' categories and places; and the ids to look for.

    Those are each `advertiser`, or competitor, with each merchant_id that marketing may see it by.
    """
    listed = to_pandas(campaigns.drop("extras"), dates_as_objects=True)
    named = advertisers(businesses(listed), identities)
    ids = pd.DataFrame(named.pairs(), columns=["advertiser", "merchant_id"])
    theirs = zip(set(map(named.outlet, ids["merchant_id"])))
    outlets = local_frame(catalogue.sparkSession, theirs, "merchant_id string")
    shops = to_pandas(catalogue.join(F.broadcast(outlets), "merchant_id", how="semi"))
    listed = listed.merge(named.facts(shops), on="merchant_id", how="left", indicator="is_known")
    return (
        listed.assign(is_known=listed["is_known"] == "both").sort_values(
            "campaign_id", ignore_index=True
        ),
        ids[ids["merchant_id"].isin(shops["merchant_ids"].explode())],
    )


def customer_blocks(
    campaigns: pd.DataFrame,
    ids: pd.DataFrame,
    year: Year,
    scores: Scores,
    events: DataFrame,
    as_of: date,
    marketing: MarketingSettings,
) -> Blocks:
    """Blocks of the MATCHED tables, and of the `amounts` that each advertiser has taken."""
    wanted = local_frame(events.sparkSession, ids, "advertiser string, merchant_id string")
    blocks, sellers = year.at(wanted).by_customer(
        scores.packed_profiles,
        profiles=scores.profiles.drop("as_of"),
        segments=scores.segments.drop("as_of"),
        likelihoods=scores.likelihoods.select("customer_id", "category", "likelihood"),
        acceptances=events.where("type = 'acceptance'").select("customer_id", "campaign_id"),
    )
    sellers = sellers.where(~is_sensitive(marketing)).join(F.broadcast(wanted), "merchant_id")
    sellers = sellers.select("seller", F.col("advertiser").alias("merchant_id"))
    categories = pa.array(campaigns["category"].dropna().unique().tolist(), pa.string())
    return blocks.transform(partial(_with_visits, sellers.toArrow(), categories, as_of)).cache()


def _with_visits(
    sellers: pa.Table, categories: pa.Array, as_of: date, *, rows: pa.Table, **tables: pa.Table
) -> dict[str, pa.Table]:
    """A customer who has no profile doesn't consent, so their purchases are left out."""
    rows = within_the_year(rows.filter(pc.is_in(rows["seller"], sellers["seller"])), as_of)
    rows = rows.filter(pc.is_in(rows["customer_id"], tables["profiles"]["customer_id"]))
    sales = rows.filter(pc.field("thousandths") > 0)
    sales = sales.append_column("cents", [cents_of(sales)]).join(
        sellers, "seller", join_type="inner", use_threads=False
    )
    totals = sales.group_by(["customer_id", "merchant_id"], use_threads=False).aggregate(
        [([], "count_all"), ("cents", "sum"), ("date", "max")]
    )
    visits = totals.append_column("spend", [totals["cents_sum"].to_numpy() / 100]).rename_columns(
        {"count_all": "purchases", "date_max": "last_purchase"}
    )
    prices = sales.group_by(["merchant_id", "cents"], use_threads=False).aggregate(
        [([], "count_all")]
    )
    tops = visits.group_by("merchant_id", use_threads=False).aggregate(
        [("purchases", "max"), ("spend", "max")]
    )
    amounts = [
        prices.rename_columns({"count_all": "times"}),
        tops.rename_columns({"purchases_max": "purchases", "spend_max": "spend"}),
    ]
    for name in ("segments", "likelihoods"):
        tables[name] = tables[name].filter(pc.is_in(tables[name]["category"], categories))
    return tables | {
        "visits": visits,
        "amounts": pa.concat_tables(amounts, promote_options="default"),
    }


def advertisers_amounts(blocks: Blocks) -> pd.DataFrame:
    """For each merchant_id: its top customers' purchases and spend, and the size of its sales."""
    times, amount = F.zeroifnull("times"), F.col("cents") / 100
    return to_pandas(
        blocks.frame("amounts", _AMOUNTS)
        .groupBy("merchant_id")
        .agg(
            F.max("purchases").alias("top_purchases"),
            F.max("spend").alias("top_spend"),
            (F.percentile("cents", 0.5, times) / 100).alias("median_amount"),
            (F.sum(times * amount**2) / F.sum(times)).alias("mean_square"),
        )
    )
