"""Listing the stored models, and deciding which serves."""

from datetime import date

from spendgraph.core.errors import UserError
from spendgraph.report.models import listing
from spendgraph.runtime.reader import Published
from spendgraph.runtime.serving import Serving
from spendgraph.settings import Settings

_DECISIONS = {"approve": "approved", "pin": "pinned", "unpin": "unpinned"}


def models(
    settings: Settings, action: str | None, model_id: str | None, by: str | None, every: bool
) -> None:
    published = Published(settings)
    if not action:
        print(*listing(published, every), sep="\n")
        return
    if not model_id:
        raise UserError(f"Name the model to {action}. To list them: spendgraph models")
    model_id, decision = model_id.strip(), _DECISIONS[action]
    # A mistake is refused before Spark starts, and again under the lease.
    Serving(published.ledger, settings.models.approval).decide(model_id, decision)

    from spendgraph.commands.night import writing
    from spendgraph.pipeline import jobs
    from spendgraph.runtime.warehouse import open_warehouse

    with writing(open_warehouse(settings), jobs(settings)) as runner:
        runner.store.decide(model_id, decision, by and by.strip())
    kind, ledger = runner.ledger.models[model_id].kind, runner.ledger
    serves = runner.store.serving.choose(kind, date.max) or f"no {kind} model"
    print(f"{model_id} is {decision}. From the next run, {serves} serves.")
    if ledger.published:
        print(f"To score the newest night again now: spendgraph run --date {max(ledger.published)}")
