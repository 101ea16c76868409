"""Simulated banks."""

import os
from pathlib import Path

import pandas as pd

from spendgraph import tables
from spendgraph.runtime.reader import Published
from spendgraph.settings import Settings, load
from spendgraph.simulate import trial
from spendgraph.simulate.bank import LAST_DAY, SIZES, Bank, simulate_bank, write_bank

_OFFER_JOBS = ("merchant_identities", "profiles", "salience", "offers")


def simulate(out: Path, size: str, seed: int) -> None:
    write_bank(out, SIZES[size], seed, print)
    print(f"Next: spendgraph run --date {LAST_DAY} --config {out / 'spendgraph.toml'}")


def demo(out: Path) -> None:
    from spendgraph.commands.build import run
    from spendgraph.commands.inspect import report

    config = out / "spendgraph.toml"
    print(f"Simulating a small bank in {out} ...")
    bank = simulate_bank(out, SIZES["demo"])
    heap = {"spark.driver.memory": f"{1 + (os.cpu_count() or 1) // 4}g"}
    settings = load(config).model_copy(update={"spark": heap})
    caused = _run_campaign(bank, settings)
    run(settings, LAST_DAY, [])
    if caused is not None:
        lift = Published(settings, LAST_DAY).read(
            tables.CAMPAIGN_LIFT, campaign_id=trial.CAMPAIGN_ID
        )
        for _, row in lift.iterrows():
            print(describe_return(row, caused))
    print(f"The Delta tables are in {settings.warehouse}\nTry: spendgraph status --config {config}")
    report(settings, LAST_DAY, out / "report.html")


def _run_campaign(bank: Bank, settings: Settings) -> float | None:
    """Draw one campaign's offers and let the customers respond. Returns the spend that it caused.

    Offers are never drawn for a past night, so a warehouse that began later goes without it.
    """
    ledger = Published(settings).ledger
    if trial.EVE not in ledger.published:
        if ledger.last_run > trial.EVE:
            print("This warehouse began too late for the finished campaign. A new folder has it.")
            return None
        print(f"Drawing the offers of campaign {trial.CAMPAIGN_ID} on {trial.EVE} ...")
        trial.launch(bank)
        _draw_offers(settings)
    offers = Published(settings, trial.EVE).read(
        tables.OFFERS, ["customer_id"], campaign_id=trial.CAMPAIGN_ID
    )
    return trial.finish(bank, offers["customer_id"])


def _draw_offers(settings: Settings) -> None:
    """Publish the campaign's eve, with no model, no books and no offer events yet."""
    from spendgraph import pipeline
    from spendgraph.commands import night
    from spendgraph.runtime.warehouse import open_warehouse

    sources = {name: source for name, source in settings.sources.items() if name != "offer_events"}
    settings = settings.model_copy(update={"sources": sources})
    warehouse = open_warehouse(settings)
    jobs = [job for job in pipeline.jobs(settings) if job.name in _OFFER_JOBS]
    night.run(warehouse, jobs, trial.EVE, [])
    # The books and the weekly upkeep start with the full run. Otherwise it would also write empty
    # statements for April, and vacuum every table. Nor are the events that it brings late ones.
    with warehouse.writing():
        warehouse.ledger.first_night = warehouse.ledger.upkept = None
        del warehouse.ledger.builds["salience"]
        warehouse.save()


def describe_return(lift: pd.Series, caused: float) -> str:
    """A campaign's row of campaign_lift, beside the spend that it truly caused."""
    name = f"Campaign {lift['campaign_id']}"
    if pd.isna(lift["return_on_spend"]):
        return f"{name} has no measured return: {lift['reason']}."
    return (
        f"{name} brought {lift['return_on_spend']:.2f} in extra sales for each 1.00 that it cost"
        f" ({lift['return_on_spend_low']:.2f} to {lift['return_on_spend_high']:.2f}), measured"
        f" against its holdout. The simulator's truth is {caused / float(lift['cost']):.2f}."
    )
