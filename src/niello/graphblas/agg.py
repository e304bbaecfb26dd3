"""Reductions that are more than a monoid, such as `agg.count` and `agg.mean`."""

from niello.graphblas.core.operators.aggregators import AGGREGATORS
from niello.graphblas.core.operators.aggregators import Composite as Aggregator

__all__ = ["Aggregator", "from_string"]

from_string = AGGREGATORS.from_string
__getattr__ = AGGREGATORS.finder(globals())


def __dir__() -> list[str]:
    return [*AGGREGATORS.names(), "ss"]
