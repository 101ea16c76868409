"""How independent pieces of work are run. The credit job passes a version that uses Spark."""

from collections.abc import Callable

from threadpoolctl import threadpool_limits

Spread = Callable[[Callable, list], list]


def in_turn(function: Callable, items: list) -> list:
    """The function's result for each item, in order, computed in this process."""
    # As on an executor. On matrices this small, NumPy's threads and SciPy's only hinder each other.
    with threadpool_limits(1, "blas"):
        return [function(item) for item in items]
