"""What is published, what failed and why, and how the models are faring."""

from collections import Counter
from collections.abc import Iterator
from textwrap import fill

from spendgraph import tables
from spendgraph.core.cadence import describe_dates
from spendgraph.report import models
from spendgraph.runtime.ledger import Ledger, by_outcome
from spendgraph.runtime.reader import Published


def status(published: Published) -> Iterator[str]:
    ledger = published.ledger
    yield f"Warehouse: {published.settings.warehouse}"
    if ledger.published:
        revision = f", revision {ledger.revisions[published.night]}"
        yield f"Published: {published.night}{revision} (nights so far: {len(ledger.published)})"
        for as_of, names in sorted(
            published.contents.groupby("table_as_of").groups.items(), reverse=True
        ):
            yield fill(f"  as of {as_of}: {', '.join(names)}", 100, subsequent_indent="    ")
        yield from _models(published)
        yield from _campaigns(published)
    else:
        yield "Nothing is published yet."
    yield from models.notices(published)
    yield from _reconciliation(ledger)
    for job, failure in ledger.failures.items():
        yield f"FAILED: {job} for {failure.as_of}, at {failure.at:%F %R} UTC. {failure.message}"
    yield from ledger.campaign_faults
    for day, figures in ledger.short_days.items():
        yield f"MISSING: {figures} Deliver them, or: spendgraph run --date {day} --accept-feed"
    if ledger.backfill:
        yield "A backfill is unfinished. The same command resumes it."
    if ledger.stale:
        yield f"Late or corrected rows would change: {describe_dates(ledger.stale)}"
        yield f"  spendgraph backfill --from {ledger.stale[0]} --to {ledger.stale[-1]}"


def _models(published: Published) -> Iterator[str]:
    for kind, model in models.standings(published).items():
        age = (published.night - model.as_of).days
        yield f"Model: {kind} serves {model.method}, {model.model_id} ({age} days old)"
        if drifted := model.moved("drifted"):
            yield f"  DRIFT: {drifted}"
        if watched := model.moved("watch"):
            yield f"  To watch for drift: {watched}"
        if model.accuracy:
            yield f"  {'DECAY: ' * model.accuracy.has_decayed}{model.accuracy}"
    if len(migration := models.grade_migration(published)):
        yield models.describe_migration(migration)


def _campaigns(published: Published) -> Iterator[str]:
    for row in published.read(tables.CAMPAIGN_SALIENCE).sort_values("campaign_id").itertuples():
        is_named = any(
            f.startswith(f"Campaign {row.campaign_id}:") for f in published.ledger.campaign_faults
        )
        if "silent" in row.reason or (row.status == "unknown_merchant" and not is_named):
            yield f"Campaign {row.campaign_id} ({row.merchant_id}): {row.reason}."
    counts = published.read(tables.ACCEPTANCE_COUNTS).sort_values("campaign_id")
    for row in counts[counts["known"].eq(False)].itertuples():
        yield (
            f"Acceptances of the unknown campaign {row.campaign_id}: {row.acceptances:,}."
            " They are honoured if it appears."
        )
    if unserved := counts[counts["known"].eq(True)]["unserved"].sum():
        yield f"Acceptances by customers who were never served: {unserved:,}. They are honoured."


def _reconciliation(ledger: Ledger) -> Iterator[str]:
    if state := ledger.sources.get("transactions"):
        rows: Counter[str] = Counter()
        for delivery in state.deliveries.values():
            rows.update(by_outcome(delivery.rows))
        net = sum(delivery.amounts.get("accepted", 0) for delivery in state.deliveries.values())
        parts = " + ".join(f"{rows[outcome]:,} {outcome}" for outcome in tables.OUTCOMES)
        yield f"Transactions: {rows.total():,} rows = {parts}; accepted amount {net:,.2f}"
