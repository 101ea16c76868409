"""The night on one machine, in DuckDB and LightGBM: python -m benchmarks.one_machine FOLDER

FOLDER is a simulated bank whose night spendgraph has run, as benchmarks.night leaves it. The rival
makes that night's segments, likelihoods, profiles, salience and offers, and writes them as Parquet.

It is given much for nothing: the stored purchases, the identities, the catalogue, each campaign's
pace, a trained model, and our own kernels for tiers and salience. It posts no rewards, measures no
lift, applies no quota, and neither checks nor commits. So its time is a floor for such a pipeline.
Its segments must equal ours, and it must score as many likelihoods and saliences.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from spendgraph import tables
from spendgraph.campaigns.audiences import Targeting, businesses
from spendgraph.campaigns.matching import Matcher
from spendgraph.customers.model import LikelihoodModel
from spendgraph.kernels.tiers import tier_floors
from spendgraph.merchants.advertisers import Advertisers
from spendgraph.runtime.reader import Published
from spendgraph.settings import load

CHUNKS = 16
RATES = [f"rate_{days}" for days in (10, 30, 90, 365)]
FEATURES = ["purchases", "spend", "idle", "active", *RATES, "pace", "popularity"]


class Rival:
    def __init__(self, folder):
        self.published = published = Published(load(folder / "spendgraph.toml"))
        self.db = duckdb.connect(config={"memory_limit": "12GB", "preserve_insertion_order": False})
        for table in (tables.PURCHASES, tables.CUSTOMERS, tables.POSTAL_CODES, tables.OFFER_EVENTS):
            files = DeltaTable(folder / "warehouse" / table.name).file_uris()
            self.db.read_parquet(files, hive_partitioning=True).create_view(table.name)
        self.catalogue = published.read(tables.MERCHANT_CATALOGUE)
        self.names = sorted(self.catalogue["category"].dropna().unique())
        standings = published.read(tables.CAMPAIGN_SALIENCE).query("status in ('active', 'capped')")
        terms = published.versions().drop_duplicates("campaign_id", keep="last")
        self.live = terms.merge(standings[["campaign_id", "salience"]]).sort_values("campaign_id")
        self.named = Advertisers(businesses(self.live), published.identities)
        shops = published.identities[["merchant_id", "outlet_id"]].merge(
            self.catalogue.rename(columns={"merchant_id": "outlet_id"})
        )
        shops["k"] = pd.Index(self.names).get_indexer(shops["category"])
        self.db.register(
            "shops", shops[["merchant_id", "k", "latitude", "longitude"]].reset_index(names="m")
        )
        self.db.register(
            "pairs", pd.DataFrame(self.named.pairs(), columns=["advertiser", "merchant_id"])
        )
        self.db.register("names", pd.DataFrame({"category": self.names}).reset_index(names="k"))

    def read(self, days, share=1):
        night, sensitive = self.published.night, self.published.settings.marketing.sensitive["mcc"]
        self.db.execute(f"""
            CREATE OR REPLACE TABLE people AS SELECT row_number() OVER ()::int c, customer_id,
                coalesce(customers.latitude, codes.latitude) home_latitude,
                coalesce(customers.longitude, codes.longitude) home_longitude
            FROM customers LEFT JOIN postal_codes codes USING (postal_code)
            WHERE marketing_consent AND hash(customer_id) % 1000 < {1000 * share};
            CREATE OR REPLACE TABLE sales AS
            SELECT c, m::int m, k::tinyint k, amount::double amount,
                (DATE '{night}' - date)::short ago
            FROM purchases JOIN people USING (customer_id) JOIN shops USING (merchant_id)
            WHERE month > DATE '{night}' - {days + 31} AND date BETWEEN DATE '{night}' - {days - 1}
                AND DATE '{night}' AND amount > 0
                AND coalesce(mcc, '') NOT IN {tuple(sensitive)}""")

    def features(self, ago):
        """For the categories that each customer has bought in, and the commonest."""
        rates = ", ".join(f"sum(pow(0.5, (ago - {ago}) / {name[5:]})) {name}" for name in RATES)
        self.db.execute(f"""
            CREATE OR REPLACE TABLE bought AS SELECT c, k, count(*) purchases, sum(amount) spend,
                median(amount) median_amount, min(ago) - {ago} idle,
                bit_count(bit_or(1 << ((ago - {ago}) // 30))) active, {rates}
            FROM sales WHERE ago >= {ago} AND k >= 0 GROUP BY ALL""")
        rows = self.db.sql(f"""
            WITH paces AS (SELECT c, sum(rate_30) pace FROM bought GROUP BY c),
                kinds AS (SELECT k, sum(purchases) / sum(sum(purchases)) OVER () popularity
                    FROM bought GROUP BY k),
                open AS (FROM kinds ORDER BY popularity DESC, k LIMIT 20)
            SELECT c, k, {", ".join(f"{name}::float {name}" for name in FEATURES)}
            FROM (SELECT c, k FROM paces, open) FULL JOIN bought USING (c, k)
            JOIN paces USING (c) JOIN kinds USING (k)""").to_arrow_table()
        return rows.select(["c", "k"]), np.column_stack([rows[n].to_numpy() for n in FEATURES])

    def train(self):
        """On as many customers as we sample, with as many trees."""
        customers = len(self.db.table("customers"))
        settings = self.published.settings.likelihood
        self.read(395, settings.max_training_customers / customers)
        keys, matrix = self.features(30)
        later = self.db.sql("SELECT DISTINCT c, k, true bought FROM sales WHERE ago < 30").df()
        bought = keys.to_pandas().merge(later, how="left")["bought"].notna()
        options = {"objective": "binary", "verbose": -1}
        return lightgbm.train(options, lightgbm.Dataset(matrix, bought), settings.trees)

    def profiles(self, model, out):
        self.read(365)
        keys, matrix = self.features(0)
        self.db.register("scored", keys.append_column("likelihood", [model.predict(matrix)]))
        values = self.db.sql(
            "SELECT k, purchases, round(spend / purchases, 6) mean FROM bought"
        ).df()
        floors = [
            (
                k,
                *(
                    np.array(tier_floors(own[n], logarithms=True), float)
                    for n in ("purchases", "mean")
                ),
            )
            for k, own in values.groupby("k")
        ]
        self.db.register("floors", pd.DataFrame(floors, columns=["k", "often", "much"]))
        tier = "['low', 'medium', 'high'][1 + ({0} >= {1}[1])::int + ({0} >= {1}[2])::int]".format
        self.db.execute(f"""
            CREATE VIEW likelihoods AS SELECT c, customer_id, category, likelihood
            FROM scored JOIN people USING (c) JOIN names USING (k);
            CREATE VIEW segments AS SELECT c, customer_id, category, purchases, spend,
                median_amount, {tier("purchases", "often")} frequency,
                {tier("round(spend / purchases, 6)", "much")} spending
            FROM bought JOIN people USING (c) JOIN names USING (k) JOIN floors USING (k);
            CREATE TABLE profiles AS FROM people LEFT JOIN (
                SELECT c, median(latitude) shopping_latitude, median(longitude) shopping_longitude
                FROM sales JOIN shops USING (m) GROUP BY c) USING (c)""")
        for name in ("likelihoods", "segments", "profiles"):
            self.db.sql(f"SELECT * EXCLUDE c FROM {name}").write_parquet(f"{out}/{name}.parquet")

    def salience(self, out):
        night, settings = self.published.night, self.published.settings
        self.db.execute(f"""
            CREATE TABLE theirs AS SELECT c, advertiser, amount, ago
            FROM sales JOIN (FROM shops JOIN pairs USING (merchant_id)) USING (m);
            CREATE TABLE visits AS SELECT c, customer_id, advertiser merchant_id,
                count(*) purchases, sum(amount) spend,
                DATE '{night}' - min(ago)::int last_purchase
            FROM theirs JOIN people USING (c) GROUP BY ALL;
            CREATE TABLE acceptances AS SELECT c, customer_id, campaign_id
            FROM offer_events JOIN people USING (customer_id)
            WHERE type = 'acceptance' AND date <= DATE '{night}'""")
        facts = self.db.sql("""
            FROM (SELECT merchant_id, max(purchases) top_purchases, max(spend) top_spend FROM visits
                GROUP BY ALL)
            JOIN (SELECT advertiser merchant_id, median(amount) median_amount FROM theirs
                GROUP BY ALL)
            USING (merchant_id)""").df()
        live = self.live.merge(self.named.facts(self.catalogue)).merge(facts, how="left")
        matcher = Matcher(Targeting(live, settings.offers, settings.seed), LikelihoodModel(), night)
        names = ("profiles", "segments", "likelihoods", "visits", "acceptances")
        whole = {name: self.db.table(name).to_arrow_table() for name in names}
        chunk_of = {name: rows["c"].to_numpy() % CHUNKS for name, rows in whole.items()}

        def score(chunk):
            own = {
                n: rows.filter(chunk_of[n] == chunk).combine_chunks() for n, rows in whole.items()
            }
            rows = pa.concat_tables(matcher.scores(np.full(len(live), np.inf), **own))
            pq.write_table(rows, f"{out}/salience-{chunk}.parquet", use_dictionary=False)
            offers = rows.filter(rows["draw"].is_valid())
            pq.write_table(offers, f"{out}/offers-{chunk}.parquet", use_dictionary=False)
            return len(rows)

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return sum(pool.map(score, range(CHUNKS)))

    def check(self, saliences):
        def count(table):
            return len(self.published.read(table, ["as_of"]))

        columns = ["frequency", "spending", "purchases"]
        ours = self.published.read(tables.CUSTOMER_SEGMENTS, columns)
        theirs = self.db.table("segments").select(*columns).df()
        sums = [rows.groupby(columns[:2])["purchases"].sum().to_dict() for rows in (ours, theirs)]
        assert sums[0] == sums[1], sums
        assert len(self.db.table("scored")) == count(tables.PURCHASE_LIKELIHOOD)
        assert saliences == count(tables.CUSTOMER_SALIENCE), saliences


def main(folder):
    rival = Rival(Path(folder))
    model = rival.train()
    with TemporaryDirectory() as out:
        started = time.perf_counter()
        rival.profiles(model, out)
        saliences = rival.salience(out)
        print(json.dumps({"seconds": time.perf_counter() - started}))
    rival.check(saliences)


if __name__ == "__main__":
    main(sys.argv[1])
