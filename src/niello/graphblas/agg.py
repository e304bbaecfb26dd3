"""Reductions that are more than a monoid, such as `agg.count` and `agg.mean`."""

from niello.graphblas.core.operators.aggregators import AGGREGATORS, Aggregator
from niello.graphblas.core.operators.registry import Namespace

__all__ = ["from_string"]

_NAMESPACE = Namespace(Aggregator, AGGREGATORS, {"+": "sum", "*": "prod", "&": "all", "|": "any"})

from_string = _NAMESPACE.from_string
__getattr__ = _NAMESPACE.finder(globals())
__dir__ = _NAMESPACE.names
