"""One contender, in its own process: python -m benchmarks.contenders STEP NAME FOLDER RUNS

It prints the median seconds and a summary of its output, which the contenders must agree on.
"""

import json
import os
import sys
from functools import cached_property
from pathlib import Path

from pyspark.sql import functions as F

from benchmarks import usual
from benchmarks.timing import repeatedly
from spendgraph import pipeline, tables
from spendgraph.campaigns.audiences import Targeting
from spendgraph.campaigns.customers import advertisers_amounts, customer_blocks, with_advertisers
from spendgraph.campaigns.matching import Matcher
from spendgraph.campaigns.salience import reported, scored
from spendgraph.core.blocks import Blocks
from spendgraph.core.cadence import DAY, month_end
from spendgraph.core.frames import local_frame, to_pandas
from spendgraph.core.models import Served
from spendgraph.customers.consent import marketable, marketable_outlets
from spendgraph.merchants.graph import count_edges
from spendgraph.merchants.outlets import at_outlets
from spendgraph.merchants.visits import customer_hash
from spendgraph.runtime.runner import Runner
from spendgraph.runtime.warehouse import open_warehouse
from spendgraph.settings import load
from spendgraph.simulate.bank import LAST_DAY

EARLIER = month_end(LAST_DAY, 1)


class Bank:
    """A simulated bank whose last night has been run."""

    def __init__(self, folder):
        self.folder, self.settings = folder, load(folder / "spendgraph.toml")
        self.warehouse = open_warehouse(self.settings)
        self.spark = self.warehouse.spark
        self.runner = Runner(self.warehouse, pipeline.jobs(self.settings))

    def inputs(self, job, as_of=LAST_DAY):
        return self.runner.inputs(self.runner.plan.named([job])[0].reads, [as_of], tag=False)

    def call(self, job, as_of=LAST_DAY, **other_inputs):
        (declared,) = self.runner.plan.named([job])
        arguments = declared.arguments(self.inputs(job, as_of)) | other_inputs
        return declared.function(**arguments, as_of=as_of)

    def trained(self, job, as_of=LAST_DAY):
        model = self.call(job, as_of)[0]
        return Served("new", as_of, model.method, model.model, model.reference)

    def tonight(self, table):
        return self.warehouse.read(table).where(F.col("as_of") == LAST_DAY)

    def sales(self, as_of=LAST_DAY):
        inputs = self.inputs("likelihood_model", as_of)
        return marketable_outlets(**inputs, settings=self.settings.marketing)[0]

    @cached_property
    def vertices(self):
        return to_pandas(self.tonight(tables.MERCHANT_FEATURES).select("merchant_id")).sort_values(
            "merchant_id"
        )

    def visits(self):
        numbered = self.vertices.assign(id=range(len(self.vertices)))
        ids = local_frame(self.spark, numbered, "merchant_id string, id int")
        period = self.runner.inputs(
            {"rows": tables.PURCHASES.trailing(months=6)}, [LAST_DAY], False
        )["rows"]
        period = at_outlets(period, self.tonight(tables.MERCHANT_IDENTITIES))
        sales = period.where("amount > 0").join(F.broadcast(ids), "merchant_id")
        return sales.select(customer_hash(), "id")

    def edges(self, name):
        limit = self.settings.merchants.max_merchants_per_customer
        if name == "ours":
            blocks = Blocks.by("customer", sales=self.visits().withColumn("cents", F.lit(1)))
            shops = self.vertices.assign(snapshot=0, area=0)
            return count_edges(blocks, shops, limit, os.cpu_count()).where("src >= 0")
        return {"self-join": usual.edges_by_self_join, "motif": usual.edges_by_motif}[name](
            self.visits(), limit
        )

    def likelihood(self, name, as_of):
        if name != "ours":
            return usual.likelihood(
                self.sales(as_of), as_of, as_of - 30 * DAY, self.settings.likelihood
            )
        return self.call("profiles", as_of, served=self.trained("likelihood_model", as_of))[0]

    def salience(self, name):
        """Both start from the campaigns' own salience, and neither applies quotas.

        The rival knows no nearest outlet, so campaigns for a brand are left out.
        """
        inputs, offers = self.inputs("profiles") | self.inputs("salience"), self.settings.offers
        model = self.runner.store.load(pipeline.LIKELIHOOD, f"likelihood-{LAST_DAY}").model
        sources = [inputs[name] for name in ("purchases", "customers", "merchants", "identities")]
        sales = marketable(*sources, self.settings.marketing)
        live = self.tonight(tables.CAMPAIGN_SALIENCE).where("status IN ('active', 'capped')")
        live = live.select("campaign_id", "salience", "audience_size").join(
            reported(inputs["versions"], LAST_DAY).where("brand IS NULL"), "campaign_id"
        )
        people = [inputs[table] for table in ("profiles", "segments", "likelihoods")]
        if name == "ours":
            given = self.runner.plan.named(["salience"])[0].arguments(inputs)
            rows, ids = with_advertisers(live, inputs["catalogue"], inputs["identities"])
            blocks = customer_blocks(
                rows,
                ids,
                given["year"],
                given["scores"],
                inputs["events"],
                LAST_DAY,
                self.settings.marketing,
            )
            rows = rows.merge(advertisers_amounts(blocks), on="merchant_id", how="left")
            return scored(
                Matcher(Targeting(rows.assign(quota=None), offers, 0), model, LAST_DAY), blocks
            )
        rows = live.drop("extras", "brand").join(inputs["catalogue"], "merchant_id")
        rows = to_pandas(rows, dates_as_objects=True)
        arrays = Targeting(rows.assign(places=None), offers, 0).arrays(model, LAST_DAY)
        facts = ["campaign_id", "merchant_id", "category", "latitude", "longitude", "online"]
        worked_out = ("loyalties", "frequencies", "spendings", "max_distance_km", "weights")
        campaigns = rows[[*facts, "salience"]].assign(
            **{name: getattr(arrays, name).tolist() for name in (*worked_out, "horizon_curve")}
        )
        accepted = inputs["events"].where("type = 'acceptance'")
        sales = at_outlets(sales, inputs["identities"])
        return usual.salience(local_frame(self.spark, campaigns), sales, *people, accepted, offers)


def edges(bank, name):
    src, dst, shared = (F.col(c).cast("long") for c in ("src", "dst", "shared"))
    checksum = F.bit_xor(F.xxhash64(src, dst, shared))
    totals = bank.edges(name).toDF("src", "dst", "shared").agg(F.count("*"), checksum).first()
    return lambda: list(totals)


def salience(bank, name):
    scores = (F.sum(column) for column in ("salience", "likelihood", "proximity", "fitness"))
    totals = bank.salience(name).agg(F.count("*"), *scores, F.count("draw")).first()
    return lambda: [totals[0], *(round(total, 2) for total in totals[1:-1])]


def likelihood(bank, name):
    """Trained and scored a month early, so that the last month can judge it."""
    scores = bank.likelihood(name, EARLIER).select("customer_id", "category", "likelihood").cache()
    scores.count()

    def rmse():
        later = bank.sales().where(
            (F.col("date") > EARLIER) & (F.col("date") <= EARLIER + 30 * DAY)
        )
        bought = later.select("customer_id", "category", F.lit(1).alias("bought")).distinct()
        evaluated = scores.join(bought, ["customer_id", "category"], "left")
        error = F.zeroifnull("bought") - F.col("likelihood")
        return evaluated.agg(F.sqrt(F.mean(error**2))).first()[0]

    return rmse


def recommender(bank, name):
    sales = bank.sales().where(F.col("date") > LAST_DAY - 365 * DAY)
    if name == "ours":
        rows = bank.call("recommendations", served=bank.trained("recommender_model"))[0]
    else:
        rows = usual.recommendations(sales)
    rows.write.format("noop").mode("overwrite").save()
    return list


def night(bank, name):
    """What the usual night has in Spark besides the steps above: ingest and Delta writes."""

    def write(rows, table):
        rows.write.format("delta").mode("overwrite").save(str(bank.folder / "usual" / table))

    day = bank.spark.read.parquet(
        str(bank.folder / "landing" / "transactions" / f"{LAST_DAY}.parquet")
    )
    write(day.dropna().dropDuplicates(["transaction_id"]), "purchases")
    for table in (
        *(tables.MERCHANT_EDGES, tables.PURCHASE_LIKELIHOOD),
        *(tables.CUSTOMER_SALIENCE, tables.OFFERS),
    ):
        write(bank.tonight(table), table.name)
    return list


def main(step, name, folder, runs):
    bank = Bank(Path(folder))

    def run():
        bank.warehouse.release_memory()
        return globals()[step](bank, name)

    with bank.warehouse.checkpoints():
        seconds, summary = repeatedly(run, runs)
        print(json.dumps({"seconds": seconds, "output": summary()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
