"""One writer at a time.

Each contender leaves a file in one folder and then lists it; whoever is alone holds the lease.
That needs no atomic create, which local disks and object stores lack under Hadoop. Ages are
differences between two files' times, so the machines' clocks don't have to agree.
"""

import logging
import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from py4j.protocol import Py4JError

from spendgraph.core.errors import UserError
from spendgraph.runtime.files import File, Files
from spendgraph.settings import escape_pattern

log = logging.getLogger(__name__)

RENEW_SECONDS = 5
EXPIRY_SECONDS = 90


class Lease:
    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder = files, folder
        self._name = f"{socket.gethostname()}@{os.getpid()}@{_process_space()}-{uuid.uuid4().hex}"
        self.took_over = False
        """Whether it expired the claim of a process that may still be alive."""
        self._path = f"{folder}/{self._name}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        announced = False
        while rivals := self._contend():
            self._files.delete(self._path)
            if not announced:
                host, process, _ = rivals[0].name.split("@")
                log.info("Waiting for process %s on %s to finish writing.", process, host)
                announced = True
            time.sleep(random.uniform(0.5, 3))
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(Py4JError, OSError):  # if Java has gone, the lease expires
            self._files.delete(self._path)

    def check(self) -> None:
        """Called before each commit: a run that stalled past its expiry must not write."""
        if not self._files.exists(self._path):
            raise UserError(
                "This run stalled, and lost its lease: another took over. Run it again."
            )

    def _contend(self) -> list[File]:
        self._files.write(self._path)
        claims = {claim.name: claim for claim in self._files.find(escape_pattern(self._folder))}
        now_ms = claims.pop(self._name).modified_ms
        rivals = []
        for claim in claims.values():
            has_exited = _has_exited(claim.name)
            if has_exited or now_ms - claim.modified_ms > EXPIRY_SECONDS * 1000:
                self.took_over |= not has_exited
                self._files.delete(claim.path)
            else:
                rivals.append(claim)
        return rivals

    def _renew(self) -> None:
        renewed = time.monotonic()
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Py4JError, OSError):  # a missed renewal is made up by the next
                if self._files.exists(self._path):
                    self._files.write(self._path)
                    # After a long stall, that may have brought back a claim that a rival deleted.
                    stalled = time.monotonic() - renewed > EXPIRY_SECONDS
                    if stalled and self._files.find(escape_pattern(self._folder))[1:]:
                        self._files.delete(self._path)
                    renewed = time.monotonic()


def _process_space() -> str:
    """Containers can share a host name, but a process id means one process only within this."""
    try:
        space = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink(
            "/proc/self/ns/pid"
        )
    except OSError:
        space = str(uuid.getnode())
    return uuid.uuid5(uuid.NAMESPACE_OID, space).hex[:12]


def _has_exited(claim: str) -> bool:
    host, process, rest = claim.split("@")
    if host == socket.gethostname() and rest.startswith(f"{_process_space()}-"):
        try:
            os.kill(int(process), 0)
        except ProcessLookupError:
            return True
        except PermissionError:  # alive, and another user's
            pass
    return False
