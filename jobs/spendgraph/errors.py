"""Errors that are shown without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message says what, where and how, in a line or two."""


class NotEnoughData(UserError):
    """Too little history or too few rows. A nightly job says so and the night goes on."""
