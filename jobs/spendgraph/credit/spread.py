"""How independent pieces of work are run. The credit job passes a version that uses Spark."""

from collections.abc import Callable

Spread = Callable[[Callable, list], list]


def in_turn(function: Callable, items: list) -> list:
    """The function's result for each item, in order, computed in this process."""
    return [function(item) for item in items]
