"""Errors that are shown without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """Something the user can mend. The message says what, where and how, in a line or two."""


class NotEnoughData(UserError):
    """Too little history or too few rows. A nightly job says so and the night goes on."""


@contextmanager
def writing_to(file: Path) -> Iterator[None]:
    """Make the folder of a file that the user named, and blame a failure on the name."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"Can't write {file}: {error.strerror or error}.") from None


def user_message(error: BaseException) -> str | None:
    """The message of a UserError, even one that an executor raised and Spark wrapped."""
    if isinstance(error, UserError):
        return str(error)
    wrapped = re.search(r"spendgraph\.core\.errors\.\w+: (.+(?:\n[A-Z].+)?)", str(error))
    return wrapped and wrapped[1]


def plain_cause(error: BaseException) -> str:
    """Any error in a line or two: for Spark's long ones, the innermost cause."""
    text = str(error).strip()
    causes = re.findall(r"(?m)^(?:: |Caused by: )?([\w.]+(?:Error|Exception)\b.*)", text)
    first_line = f"{type(error).__name__}: {text.partition(chr(10))[0]}"
    return user_message(error) or (causes[-1] if causes else first_line)[:500]
