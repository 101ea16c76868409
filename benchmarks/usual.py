"""The usual Spark way to do each step, as a competent engineer would write it."""

import numpy as np
from graphframes import GraphFrame
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.recommendation import ALS
from pyspark.ml.regression import RandomForestRegressor
from pyspark.sql import Window
from pyspark.sql import functions as F

from spendgraph.kernels.geo import EARTH_RADIUS_KM
from spendgraph.kernels.salience import FACTORS, LOYALTY_CLASSES


def _baskets(visits, limit):
    size = F.count("*").over(Window.partitionBy("customer"))
    pairs = visits.repartition("customer").distinct()
    return pairs.withColumn("size", size).where(F.col("size") <= limit).drop("size")


def edges_by_self_join(visits, limit):
    baskets = _baskets(visits, limit)
    pairs = baskets.toDF("customer", "src").join(baskets.toDF("customer", "dst"), "customer")
    return pairs.where("src < dst").groupBy("src", "dst").count()


def edges_by_motif(visits, limit):
    arcs = _baskets(visits, limit).select(
        F.col("customer").alias("src"), F.col("id").cast("long").alias("dst")
    )
    vertices = arcs.select("src").union(arcs.select("dst")).toDF("id").distinct()
    found = GraphFrame(vertices, arcs).find("(c)-[]->(a); (c)-[]->(b)").where("a.id < b.id")
    return found.groupBy(F.col("a.id").alias("src"), F.col("b.id").alias("dst")).count()


def _pivoted(sales, cutoff):
    """A row for each active customer and category, with a column for each of 12 months."""
    ago = F.datediff(F.lit(cutoff), "date")
    seen = sales.where(ago.between(0, 364)).withColumn("month", F.floor(ago / 30))
    months = [F.count_if(F.col("month") == month).alias(f"month_{month}") for month in range(12)]
    totals = (
        F.sum("amount").cast("double").alias("spend"),
        F.min(ago).alias("idle"),
        F.count("*").alias("n"),
    )
    bought = seen.groupBy("customer_id", "category").agg(*months, *totals).cache()
    people = bought.groupBy("customer_id").agg(
        F.sum("n").alias("all"), F.sum("month_0").alias("all_0")
    )
    kinds = bought.groupBy("category").agg(F.sum("n").alias("popularity"))
    grid = people.crossJoin(F.broadcast(kinds)).join(bought, ["customer_id", "category"], "left")
    active = sum((F.col(f"month_{month}") > 0).cast("int") for month in range(12))
    grid = grid.fillna({"idle": 720}).fillna(0).withColumn("months", active)
    return VectorAssembler(inputCols=grid.columns[2:], outputCol="features").transform(grid)


def likelihood(sales, as_of, cutoff, settings):
    """Pivoted features, and a forest of our size on every row of one cut-off."""
    later = sales.where((F.col("date") > cutoff) & (F.col("date") <= as_of))
    labels = later.select("customer_id", "category", F.lit(1.0).alias("label")).distinct()
    rows = (
        _pivoted(sales, cutoff).join(labels, ["customer_id", "category"], "left").fillna(0, "label")
    )
    forest = RandomForestRegressor(
        numTrees=settings.trees, maxDepth=settings.max_depth, minInstancesPerNode=50, seed=0
    )
    model = forest.fit(rows.select("features", "label").cache())
    scored = model.transform(_pivoted(sales, as_of))
    return scored.select("customer_id", "category", F.col("prediction").alias("likelihood"))


def _km(place):
    latitude, longitude = (F.radians(f"{place}_{axis}") for axis in ("latitude", "longitude"))
    north, east = F.radians("latitude") - latitude, F.radians("longitude") - longitude
    haversine = (
        F.sin(north / 2) ** 2
        + F.cos(latitude) * F.cos(F.radians("latitude")) * F.sin(east / 2) ** 2
    )
    return 2 * EARTH_RADIUS_KM * F.asin(F.sqrt(haversine))


def salience(campaigns, sales, profiles, segments, likelihoods, accepted, settings):
    """Customers x campaigns, then a window for the best 20 and another for the draw.

    `campaigns` comes with its salience, audience classes, weights and horizon curve worked out.
    """
    theirs = sales.join(
        F.broadcast(campaigns.select("merchant_id").distinct()), "merchant_id"
    ).cache()
    visits = theirs.groupBy("customer_id", "merchant_id").agg(
        F.count("*").alias("n"), F.sum("amount").cast("double").alias("paid")
    )
    tops = visits.groupBy("merchant_id").agg(
        F.max("n").alias("top_n"), F.max("paid").alias("top_paid")
    )
    asked = theirs.groupBy("merchant_id").agg(F.median("amount").alias("asked"))
    campaigns = campaigns.join(tops, "merchant_id", "left").join(asked, "merchant_id", "left")
    either = {
        f"{one}_{axis}": F.coalesce(f"{one}_{axis}", f"{other}_{axis}")
        for one, other in (("home", "shopping"), ("shopping", "home"))
        for axis in ("latitude", "longitude")
    }

    # One row for each customer, with maps to look up, so that the cross join needs no shuffle.
    # It goes by way of the categories, so that each is looked up once.
    def gathered(rows, key, name):
        entry = F.struct(key, F.struct(*rows.drop("customer_id", key).columns))
        return rows.groupBy("customer_id").agg(
            F.map_from_entries(F.collect_list(entry)).alias(name)
        )

    habits = likelihoods.select("customer_id", "category", "likelihood").join(
        segments.drop("as_of"), ["customer_id", "category"], "left"
    )
    people = (
        profiles.withColumns(either)
        .join(gathered(habits, "category", "habits"), "customer_id", "left")
        .join(gathered(visits, "merchant_id", "visits"), "customer_id", "left")
        .join(
            accepted.groupBy("customer_id").agg(F.collect_set("campaign_id").alias("accepted")),
            "customer_id",
            "left",
        )
    )
    by_category = people.crossJoin(F.broadcast(campaigns.select("category").distinct()))
    by_category = by_category.withColumn("habit", F.try_element_at("habits", "category"))
    habit, visit = F.col("habit"), F.try_element_at("visits", "merchant_id")
    n, paid = F.zeroifnull(visit["n"]), F.zeroifnull(visit["paid"])
    share = n / habit["purchases"] + 1e-12
    loyalty = F.when(share.isNull(), 4).when(n == 0, 3).when(share >= settings.loyal_share, 0)
    loyalty = loyalty.when(share >= settings.shared_share, 1).otherwise(len(LOYALTY_CLASSES) - 3)

    def tier(name):
        return (
            F.when(habit[name] == "low", 0)
            .when(habit[name] == "medium", 1)
            .when(habit[name] == "high", 2)
            .otherwise(3)
        )

    member = (
        F.col("loyalties")[loyalty]
        & F.col("frequencies")[tier("frequency")]
        & F.col("spendings")[tier("spending")]
    )
    member &= (F.col("max_distance_km") == np.inf) | (_km("shopping") <= F.col("max_distance_km"))
    member &= ~F.coalesce(F.array_contains("accepted", F.col("campaign_id")), F.lit(False))

    curve = F.col("horizon_curve")
    position = F.sqrt(habit["likelihood"]) * (F.size(curve) - 1)
    step = F.least(F.floor(position), F.size(curve) - 2).cast("int")
    factors = {
        "likelihood": F.when(curve[0] < 0, habit["likelihood"]).otherwise(
            curve[step] + (curve[step + 1] - curve[step]) * (position - step)
        ),
        "proximity": F.when(F.col("online"), settings.online_proximity).otherwise(
            F.exp(-_km("home") / settings.kappa_km)
        ),
        "activity": F.zeroifnull((n / F.col("top_n") + paid / F.col("top_paid")) / 2),
        "loyalty": F.zeroifnull((n / habit["purchases"] + paid / habit["spend"]) / 2),
        "fitness": 1
        - F.abs(habit["median_amount"] - F.col("asked"))
        / F.greatest(habit["median_amount"], "asked"),
    }
    weights = [
        F.when(F.col(name).isNotNull(), F.col("weights")[at]).otherwise(0)
        for at, name in enumerate(FACTORS)
    ]
    mean = F.try_divide(
        sum(w * F.zeroifnull(name) for w, name in zip(weights, FACTORS, strict=True)), sum(weights)
    )
    scored = (
        by_category.drop("habits")
        .join(F.broadcast(campaigns), "category")
        .where(member)
        .withColumns(factors)
        .withColumn("user_salience", F.zeroifnull(mean))
        .withColumn(
            "salience",
            settings.user_weight * F.col("user_salience")
            + (1 - settings.user_weight) * F.col("salience"),
        )
        .select("customer_id", "campaign_id", "merchant_id", *FACTORS, "user_salience", "salience")
    )
    mine = Window.partitionBy("customer_id")
    place = F.row_number().over(
        mine.orderBy(F.desc(F.rint(F.col("salience") * 1e9)), "campaign_id")
    )
    chance = (F.pmod(F.xxhash64("customer_id", "campaign_id"), F.lit(2**40)) + 0.5) / 2**40
    drawn = F.row_number().over(mine.orderBy(-F.log(chance) / F.greatest("salience", F.lit(0.01))))
    best = (
        scored.withColumn("place", place).where(F.col("place") <= settings.candidates).drop("place")
    )
    return best.withColumn("draw", F.when(drawn <= settings.per_customer, drawn))


def recommendations(sales):
    """Spark ALS at rank 32 and 10 iterations, then everyone's best 10."""
    ratings = sales.groupBy(
        F.hash("customer_id").alias("user"), F.hash("merchant_id").alias("item")
    ).count()
    return (
        ALS(rank=32, maxIter=10, implicitPrefs=True, ratingCol="count", seed=0)
        .setCheckpointInterval(4)
        .fit(ratings)
        .recommendForAllUsers(10)
    )
