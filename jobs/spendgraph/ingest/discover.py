"""Which delivery each file is. A delivery follows its content, whatever the file is called."""

import logging
from collections.abc import Iterator
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple

from spendgraph.ingest.layout import folders
from spendgraph.runtime.ledger import Delivery, SourceState

log = logging.getLogger(__name__)

_UNFINISHED = "._copying_ .tmp .temp .part .partial .filepart .crdownload .download .inprogress"
_UNFINISHED += " .uploading .incomplete .writing .swp .lock ~"
_COMPANIONS = ".md5 .sha1 .sha256 .crc .done .ok .ready"


class Landed(NamedTuple):
    """A file that is in the landing folder now."""

    location: str
    size: int
    modified_ms: int
    digests: tuple[str, ...]
    """Of its content and, if it is compressed, of its bytes."""


class Arrival(NamedTuple):
    """A delivery to read."""

    delivery: Delivery
    reread: bool = False
    """The file is as it was, but the settings have changed."""
    unlike_last: bool = False
    """The file has changed, and its last version was read with other settings."""


def is_delivery(name: str) -> bool:
    """Not an upload in progress, a checksum or a marker."""
    return not name.lower().endswith((*_UNFINISHED.split(), *_COMPANIONS.split()))


def match(state: SourceState, files: list[Landed], settings: str, rolling: bool) -> list[Arrival]:
    """Bring `state` up to these files. Gives the deliveries whose rows must be read."""
    files = sorted(files, key=lambda file: (file.modified_ms, file.location))
    before = state.by_location()
    placed = _follow_moves(state, files)
    arrivals = [
        Arrival(delivery, reread=True)
        for delivery in placed.values()
        if delivery.settings != settings and not (delivery.copy_of or delivery.withdrawn or rolling)
    ]
    seen = {
        _identity(digest, delivery.location): delivery
        for delivery in state.deliveries.values()
        for digest in delivery.digests * (not delivery.copy_of)
    }
    latest = max((delivery.delivered_ms for delivery in state.deliveries.values()), default=0)
    at, stayed = state.by_location(), {delivery.name for delivery in placed.values()}
    for file in files:
        if file.location in placed:
            continue
        old = at.get(file.location)
        original = next(
            filter(None, (seen.get(_identity(d, file.location)) for d in file.digests)), None
        )
        # With rolling, going back to the content of an earlier version adds nothing either.
        is_change = old and old.name not in stayed and not (old.copy_of or old.withdrawn or rolling)
        if old and is_change and original in (None, old):
            delivery = old
        else:
            delivery = Delivery(name=next(n for n in _names(file) if n not in state.deliveries))
            state.deliveries[delivery.name] = delivery
            if old:
                old.displaced = True
        _place(delivery, file)
        delivery.digest, latest = file.digests[0], max(latest + 1, file.modified_ms)
        delivery.delivered_ms = latest
        if original and original is not delivery:
            delivery.copy_of = original.name
            fate = "which was withdrawn" if original.withdrawn else "so it counts once"
            log.info("%s is a copy of %s, %s.", delivery.name, original.name, fate)
        else:
            if rolling and file.location in before:
                delivery.follows = before[file.location].name
            seen |= {_identity(digest, file.location): delivery for digest in file.digests}
            last = state.deliveries[delivery.follows] if delivery.follows else delivery
            arrivals.append(Arrival(delivery, unlike_last=last.settings not in ("", settings)))
    for arrival in arrivals:
        arrival.delivery.settings = settings
    return arrivals


def _follow_moves(state: SourceState, files: list[Landed]) -> dict[str, Delivery]:
    """The deliveries that are still there, by location: in place, renamed or compressed."""
    at, listed = state.by_location(), {file.location for file in files}
    placed = {
        file.location: at[file.location]
        for file in files
        if file.location in at and at[file.location].digest in file.digests
    }
    stayed = {delivery.name for delivery in placed.values()}
    absent = {
        _identity(delivery.digest, delivery.location): delivery
        for delivery in state.deliveries.values()
        if not delivery.copy_of and delivery.name not in stayed
    }
    for file in files:
        here = placed.get(file.location)
        for digest in file.digests:
            moved = absent.get(_identity(digest, file.location))
            # A copy takes over once its original has left, but not when that has only changed.
            if moved and (not here or (here.copy_of and moved.location not in listed)):
                if here:
                    del state.deliveries[here.name]
                elif file.location in at and at[file.location].location == file.location:
                    at[file.location].displaced = True
                placed[file.location] = absent.pop(_identity(digest, file.location))
                break
        if file.location in placed:
            _place(placed[file.location], file)
    return placed


def _identity(digest: str, location: str) -> tuple[str, str]:
    """Equal bytes under different day= folders are different rows."""
    return digest, str(folders(location))


def _place(delivery: Delivery, file: Landed) -> None:
    delivery.location, delivery.size, delivery.modified_ms = file[:3]
    delivery.digests = list(dict.fromkeys([*delivery.digests, *file.digests]))
    delivery.displaced = False


def _names(file: Landed) -> Iterator[str]:
    yield (name := PurePosixPath(file.location).name)
    if folders(file.location):
        yield file.location
    yield from (f"{name} ({number})" for number in count(2))
