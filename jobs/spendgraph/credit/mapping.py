"""A Mapper applies a function to each of some items. The credit job's own uses the executors."""

from collections.abc import Callable

from threadpoolctl import threadpool_limits

Mapper = Callable[[Callable, list], list]


def map_in_turn(function: Callable, items: list) -> list:
    """The function's result for each item, in order, computed in this process."""
    # As on an executor. On matrices this small, NumPy's threads and SciPy's only hinder each other.
    with threadpool_limits(1, "blas"):
        return [function(item) for item in items]
