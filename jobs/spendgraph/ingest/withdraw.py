"""Removing the rows of a file that was wrong altogether."""

import os

from spendgraph.core.errors import UserError
from spendgraph.core.frames import arrow_table
from spendgraph.ingest.accounts import Staged
from spendgraph.ingest.merge import merge
from spendgraph.ingest.sources import SOURCES
from spendgraph.ingest.stage import Ready
from spendgraph.runtime.ledger import Delivery
from spendgraph.runtime.warehouse import Warehouse

_FEW_DAYS = 7


def stage_withdrawal(warehouse: Warehouse, file: str, every_version: bool) -> Ready:
    name, named = _find(warehouse, file)
    if named.copy_of:
        raise UserError(f"{file} is a copy of {named.copy_of}, and adds no rows. Withdraw that.")
    others = warehouse.ledger.sources[name].deliveries.values()
    for later in (d for d in others if d.follows == named.name and d.rows.get("repeat")):
        raise UserError(f"{later.name} repeats rows of {named.name}. Withdraw that one first.")
    if len(named.kept) > _FEW_DAYS and not every_version:
        raise UserError(
            f"{file} has also brought {len(named.kept)} earlier days.\nTo mend its last version,"
            " deliver that again. To remove all those days too, add --every-version."
        )
    staged = Staged(name, warehouse.ledger.sources[name].model_copy(deep=True))
    delivery = staged.state.deliveries[named.name]
    staged.remove(delivery, list(delivery.held))
    delivery.withdrawn, delivery.digests = True, [delivery.digest]  # earlier ones may come again
    delivery.rows.pop("repeat", None)
    delivery.amounts.pop("repeat", None)
    nothing = arrow_table([], f"{SOURCES[name].table.ddl()}, outcome string")
    return Ready(staged, writes=merge(warehouse, staged, nothing, nothing))


def _find(warehouse: Warehouse, file: str) -> tuple[str, Delivery]:
    """By its path now, else by its name in `deliveries`, which SOURCE: may come before."""
    known = [
        (name, delivery)
        for name, state in warehouse.ledger.sources.items()
        for delivery in state.deliveries.values()
        if SOURCES[name].dated and not delivery.withdrawn
    ]

    def is_there(delivery: Delivery) -> bool:
        path = os.path.normpath(f"{warehouse.root}/{delivery.location}")
        return not delivery.displaced and path.endswith((f"/{file}", os.path.abspath(file)))

    found = [(name, delivery) for name, delivery in known if is_there(delivery)]
    found = found or [(name, d) for name, d in known if file in (d.name, f"{name}:{d.name}")]
    if not found:
        raise UserError(f"No file of a dated source is called {file}. See the deliveries table.")
    if found[1:]:
        choices = ", ".join(f"'{name}:{delivery.name}'" for name, delivery in found)
        raise UserError(f"{file} could be any of {choices}. Name one of those.")
    return found[0]
