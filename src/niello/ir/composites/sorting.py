"""Sorting along any axis, in either direction."""

from __future__ import annotations

from collections.abc import Sequence

from niello.ir.builder import Value
from niello.ir.composites import shapes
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
    return -key if is_float(key.dtype) else bitwise_not(key)


def reorder(x: Value, order: Value, axis: int) -> Value:
    """The elements of `x` at the positions along `axis` that `argsort` gave."""
    index = [order if other == axis else x.builder.iota(order.shape, other) for other in range(x.rank)]
    return x.then(Gather(), *index)


def top_k(x: Value, count: Dim, axis: int, largest: bool, nan_is_largest: bool = False) -> list[Value]:
    """The `count` largest or smallest elements in order, and their positions. Of equal ones, the earlier wins."""
    problem = f"cannot take the top {count} along axis {axis} of {list(x.shape)}"
    x.builder.require(0, "<=", count, problem)
    x.builder.require(count, "<=", x.shape[axis], problem)
    keys = [descending(x) if largest else x]
    if largest and nan_is_largest and is_float(x.dtype):
        keys.insert(0, x.equals(x))
    positions = shapes.narrow(argsort(keys, axis), axis, 0, count)
    return [reorder(x, positions, axis), positions]
