"""Sorting along any axis, in either direction."""

from __future__ import annotations

from collections.abc import Sequence

from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import logical_not
from niello.ir.composites.functions import bitwise_not
from niello.ir.dims import Dim
from niello.ir.dtypes import is_float
from niello.ir.primitives import Gather, Sort


def argsort(keys: Sequence[Value], axis: int) -> Value:
    """The stable ascending order by the first key, then the second, and so on. NaN comes last."""
    first, last = keys[0], keys[0].rank - 1
    rows = [first.builder.conform(key, first.shape, "the keys of a sort must have one shape") for key in keys]
    order = first.builder.apply(Sort(), *(shapes.move_axis(row, axis, last) for row in rows))
    return shapes.move_axis(order, last, axis)


def descending(key: Value) -> Value:
    """The key that sorts the other way round. Ties still keep their order, and NaN still comes last."""
    if is_float(key.dtype):
        return -key
    return logical_not(key) if key.dtype.kind == "b" else bitwise_not(key)


def reorder(x: Value, order: Value, axis: int) -> Value:
    """The elements of `x` at the positions along `axis` that `argsort` gave."""
    index = [order if other == axis else x.builder.iota(order.shape, other) for other in range(x.rank)]
    return x.then(Gather(), *index)


def top_positions(key: Value, count: Dim, axis: int) -> Value:
    """Where the `count` largest elements are, the largest first. Of equal ones, the earlier wins."""
    problem = f"cannot take the top {count} along axis {axis} of {list(key.shape)}"
    key.builder.require(0, "<=", count, problem)
    key.builder.require(count, "<=", key.shape[axis], problem)
    return shapes.narrow(argsort([descending(key)], axis), axis, 0, count)
