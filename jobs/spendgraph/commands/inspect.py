"""The commands that only read what is published."""

from datetime import date
from pathlib import Path

from spendgraph.core.errors import writing_to
from spendgraph.ingest.parse_cell import read_id
from spendgraph.runtime.reader import Published
from spendgraph.settings import Settings


def status(settings: Settings) -> None:
    from spendgraph.report.status import status

    print(*status(Published(settings)), sep="\n")


def explain(
    settings: Settings, customer: str | None, merchant: str | None, night: date | None
) -> None:
    from spendgraph.report.explain import explain
    from spendgraph.report.merchant import explain_merchant
    from spendgraph.report.rewards import explain_rewards

    published = Published(settings, night)
    if customer is None:
        print(*explain_merchant(published, read_id(merchant or "")), sep="\n")
        return
    customer = read_id(customer)
    print(*explain(published, customer), *explain_rewards(published, customer), sep="\n")


def brands(settings: Settings, text: str | None, night: date | None) -> None:
    from spendgraph.report.brands import describe

    print(*describe(Published(settings, night), text), sep="\n")


def report(
    settings: Settings, night: date | None, out: Path, advertiser: str | None = None
) -> None:
    from spendgraph.report import advertiser as advertisers_page
    from spendgraph.report import page as banks_page

    published = Published(settings, night)
    if advertiser is None:
        page = banks_page.render(published)
    else:
        page = advertisers_page.render(published, advertiser)
    with writing_to(out):
        out.write_text(page, encoding="utf-8")
    print(f"The report is at {out.resolve()}")
