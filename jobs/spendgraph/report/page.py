"""One published night as one HTML page that opens offline. It reads no customer's rows."""

from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from spendgraph import __version__, tables
from spendgraph.core.cadence import Cadence, describe_dates
from spendgraph.report import models, network
from spendgraph.runtime.reader import Published

Row = dict[str, Any]

LISTED = 8
"""The length of each top list."""

_TRAINED_BY = {
    "performance": "merchant_performance",
    "credit": "merchant_credit",
    "likelihood": "likelihood_model",
    "recommender": "recommendations",
}
"""For nights of format 1, which have no stored models: the job that trained each."""

_LEADING_METRICS = ("auc", "auc_low", "auc_high", "rmse", "ndcg@10")


@cache
def template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader("spendgraph", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: "" if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": _figure, "dates": describe_dates}
    return templates.get_template(name)


def render(published: Published) -> str:
    lifts = published.read(tables.CAMPAIGN_LIFT, list(tables.CAMPAIGN_LIFT.columns))
    standings, migration = models.standings(published), models.grade_migration(published)
    return template("page.html").render(
        version=__version__,
        night=published.night,
        ledger=published.ledger,
        contents=published.contents.groupby("table_as_of").groups,
        outcomes=tables.OUTCOMES,
        jobs=_jobs(published),
        sources=_sources(published),
        bad_rows=_bad_rows(published),
        campaigns=_campaigns(published, lifts),
        programme=next(iter(records(lifts[lifts["scope"] == "programme"])), None),
        models={kind: _model(published, kind, standings.get(kind)) for kind in models.KINDS},
        notices=list(models.notices(published)),
        approval=published.settings.models.approval,
        migration=migration,
        migrated=models.describe_migration(migration),
        network=_network(published),
        watch=_watch(published),
        brands=_brands(published.identities),
    )


def _figure(value: Any, spec: str = ",.0f") -> str:
    return "\N{EN DASH}" if pd.isna(value) else format(value, spec).replace("-", "\N{MINUS SIGN}")


def records(frame: pd.DataFrame) -> list[Row]:
    """With None for every kind of null."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def named(published: Published, frame: pd.DataFrame) -> pd.DataFrame:
    """Adds each merchant's name, from the merchants source, else its brand's, else its id."""
    ids = frame["merchant_id"]
    known = published.read(tables.MERCHANTS, ["merchant_id", "name"], merchant_id=set(ids.dropna()))
    names = known.set_index("merchant_id")["name"].dropna().to_dict()
    for key in ("merchant_id", "brand_id"):
        placed = published.identities[published.identities[key].isin(ids)]
        names = placed.set_index(key)["brand"].to_dict() | names
    return frame.assign(name=[names.get(merchant) or merchant for merchant in ids])


def _top(frame: pd.DataFrame, column: str, count: int, tie: str = "merchant_id") -> pd.DataFrame:
    scored = frame.assign(**{column: frame[column].astype(float).round(9)}).dropna(subset=column)
    return scored.sort_values([column, tie], ascending=[False, True]).head(count)


def _jobs(published: Published) -> list[Row]:
    """Each job's last attempt at the night, or at its week or month."""
    runs = published.read(
        tables.RUNS,
        ["as_of", "job", "status", "started_at", "seconds", "rows", "message"],
        as_of={cadence.as_of(published.night) for cadence in Cadence},
    )
    last = runs.sort_values(["as_of", "started_at"]).drop_duplicates("job", keep="last")
    return records(last.sort_values(["job"], key=lambda jobs: jobs != "ingest", kind="stable"))


def _sources(published: Published) -> list[Row]:
    """Rows and amounts by outcome, over every file of each source; the largest first."""
    files = published.read(tables.DELIVERIES).assign(files=1)
    totals = (
        files.drop(columns=["file", "digest", "withdrawn"], errors="ignore")
        .groupby("source", as_index=False)
        .sum(min_count=1)
    )
    return records(totals.sort_values("rows", ascending=False, kind="stable"))


def _bad_rows(published: Published) -> list[Row]:
    reasons = published.read(tables.QUARANTINE, ["source", "reason"])
    counts = reasons.groupby(["source", "reason"], as_index=False).size()
    return records(_top(counts, "size", LISTED, tie="reason"))


def _campaigns(published: Published, lifts: pd.DataFrame) -> list[Row]:
    """Running campaigns first."""
    standings = published.read(tables.CAMPAIGN_SALIENCE)
    caps = ["max_impressions", "max_redemption_cost", "max_total_cost"]
    terms = published.read(
        tables.CAMPAIGNS,
        ["campaign_id", "title", "redemptions_target", *caps],
        campaign_id=set(standings["campaign_id"]),
    )
    # Pooled rows have no campaign_id. `scope` won't do, as nights of release 0.1 have none.
    own = lifts.dropna(subset="campaign_id").drop(columns="merchant_id")
    joined = standings.merge(terms, on="campaign_id", how="left").merge(
        own.rename(columns={"reason": "unmeasured"}), on="campaign_id", how="left"
    )
    joined["running"] = joined["status"].isin(["active", "capped"])
    joined["behind"] = joined["running"] & joined["reason"].astype(str).str.startswith("behind")
    ordered = joined.sort_values(["running", "campaign_id"], ascending=[False, True])
    return records(named(published, ordered))


def _model(published: Published, name: str, standing: models.Standing | None) -> Row | None:
    """The model that served the night, with its figures from training."""
    baseline = "popularity" if name == "recommender" else "baseline"
    builds = published.ledger.builds.get(_TRAINED_BY.get(name, ""), {})
    as_of = max((day for day in builds if day <= published.night), default=None)
    if standing:
        as_of, served = standing.as_of, [standing.method]
        metrics = models.training_metrics(published, standing.model_id)
    elif as_of and not builds[as_of].model_ids and name not in published.settings.models.approval:
        served = builds[as_of].models
        metrics = published.read(tables.MODEL_METRICS, as_of=as_of, model=name)
        metrics = metrics[metrics["segment"] != "served"]
    else:
        return None
    metrics = metrics[metrics["candidate"] != baseline].sort_values(["metric", "segment"])
    is_off = name == "uplift" and not published.settings.offers.uplift_weight
    if is_off:
        served = [baseline]
    serving = [model for model in served if model != baseline]
    candidates = sorted(set(metrics["candidate"]), key=lambda c: (c not in serving, c))
    first = metrics[metrics["candidate"].isin(candidates[:1])]

    scores: dict[tuple[str, str], Row] = {}
    for row in records(metrics[~metrics["metric"].isin(["calibration", "importance"])]):
        blank = {"whole": row["segment"] in models.WHOLE_SEGMENTS, "by_candidate": {}}
        score = scores.setdefault((row["metric"], row["segment"]), row | blank)
        score["by_candidate"][row["candidate"]] = row["value"]
    order = {metric: place for place, metric in enumerate(_LEADING_METRICS)}
    bands = first[first["metric"] == "calibration"].dropna(subset=["value", "baseline"])
    return {
        "as_of": as_of,
        "standing": standing,
        "serving": serving,
        "baseline_serves": baseline in served,
        "is_off": is_off,
        "candidates": candidates,
        "scores": sorted(scores.values(), key=lambda s: order.get(s["metric"], len(order))),
        "calibration": records(bands),
        "importance": records(_top(first[first["metric"] == "importance"], "value", 6, "segment")),
    }


def _network(published: Published) -> network.Picture | None:
    columns = ["merchant_id", "category", "customers", "strength"]
    merchants = published.read(tables.MERCHANT_FEATURES, columns)
    strongest = _top(merchants, "strength", network.MERCHANTS)
    if strongest.empty:
        return None
    ids = set(strongest["merchant_id"])
    edges = published.read(
        tables.MERCHANT_EDGES, ["src", "dst", "shared_customers"], src=ids, dst=ids
    )
    return network.draw(named(published, strongest), edges, eligible=len(merchants))


def _brands(identities: pd.DataFrame) -> Row:
    brands = identities.groupby("brand_id", as_index=False).agg(
        name=("brand", "first"),
        outlets=("outlet_id", "nunique"),
        descriptors=("merchant_id", "size"),
        purchases=("purchases", "sum"),
    )
    totals = {name: brands[name].sum() for name in ("outlets", "descriptors")}
    largest = records(_top(brands, "purchases", LISTED, tie="brand_id"))
    return totals | {"count": len(brands), "largest": largest}


def _watch(published: Published) -> dict[str, list[Row]]:
    """The outlook's and credit's baselines don't tell merchants apart, so they list none."""
    outlook, credit = (
        scores[scores["model"] != "baseline"]
        for scores in map(published.read, (tables.MERCHANT_PERFORMANCE, tables.MERCHANT_CREDIT))
    )
    lists = {
        label: _top(outlook[outlook["predicted"] == label], f"p_{label}", LISTED)
        for label in ("poor", "well")
    } | {"credit": _top(credit, "default_probability", LISTED)}
    declining = published.read(tables.MERCHANT_WATCHLIST)
    lists["declining"] = declining.dropna(subset="first_listed").sort_values("rank").head(LISTED)
    return {name: records(named(published, merchants)) for name, merchants in lists.items()}
