"""Gathers and scatters. Negative indices count from the end; one that is still out of range is an error at run time."""

from __future__ import annotations

from niello.errors import DataTypeError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, where
from niello.ir.composites.reductions import reduce, scan
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import BOOL, INT64
from niello.ir.primitives import DistinctScatter, Gather, Scatter
from niello.ir.scalar import ScalarOp


def gather(data: Value, indices: Value, axis: int) -> Value:
    """Whole slices of `data`: its `axis` is replaced by the axes of `indices`."""
    return take(data, from_start(indices, data.shape[axis]), axis)


def take(data: Value, indices: Value, axis: int) -> Value:
    """`gather` for int64 indices that do not count from the end."""
    builder = data.builder
    shape = shapes.replaced(data.shape, axis, *indices.shape)
    looked_up = _spread(indices, axis, shape)
    before = [builder.iota(shape, other) for other in range(axis)]
    after = [builder.iota(shape, other) for other in range(axis + indices.rank, len(shape))]
    return data.then(Gather(), *before, looked_up, *after)


def gather_elements(data: Value, indices: Value, axis: int, from_end: bool = True) -> Value:
    """Without `from_end`, a negative index is out of range."""
    return data.then(Gather(), *_element_index(data, indices, axis, from_end))


def gather_nd(data: Value, indices: Value, batch_axes: int = 0) -> Value:
    return data.then(Gather(), *_tuple_index(data, indices, batch_axes))


def scatter_elements(
    base: Value, indices: Value, updates: Value, axis: int, combine: ScalarOp | None = None, from_end: bool = True
) -> Value:
    return _scatter(base, updates, _element_index(base, indices, axis, from_end), combine)


def place(base: Value, positions: Value, updates: Value, axis: int) -> Value:
    """`scatter_elements` for int64 `positions` that broadcast to the updates, and never repeat along `axis`."""
    index = _element_index(base, base.builder.broadcast(positions, updates.shape), axis, from_end=False)
    return base.then(DistinctScatter(), updates, *index)


def scatter_nd(base: Value, indices: Value, updates: Value, combine: ScalarOp | None = None) -> Value:
    return _scatter(base, updates, _tuple_index(base, indices, 0), combine)


def nonzero(x: Value) -> Value:
    """The indices of the elements that are not zero, as [rank, count]. The count ends a stage."""
    builder, total = x.builder, dims.product(x.shape)
    kept = shapes.reshape(cast(x, BOOL), [total])
    ones = cast(kept, INT64)
    count = builder.measure(shapes.reshape(reduce(ones, scalar.ADD, [0]), ()))
    # The zeros all go to one spare slot at the end.
    slots = where(kept, scan(ones, scalar.ADD, 0) - 1, builder.sizes(count))
    blank = builder.broadcast(builder.constant(0, INT64), (count + 1,))
    offsets = shapes.narrow(blank.then(Scatter(), builder.iota([total]), slots), 0, 0, count)
    strides = builder.sizes([dims.product(x.shape[axis + 1 :]) for axis in range(x.rank)])
    quotients = shapes.unsqueeze(offsets, [0]) / shapes.unsqueeze(strides, [1])
    return builder.map(scalar.REM, quotients, shapes.unsqueeze(builder.sizes(x.shape), [1]))


def triangular(x: Value, diagonal: Value | int = 0, upper: bool = True) -> Value:
    """Zero what lies on the other side of a diagonal of the last two axes."""
    above = x.builder.iota(x.shape, x.rank - 1) - x.builder.iota(x.shape, x.rank - 2)
    return where(above >= diagonal if upper else above <= diagonal, x, 0)


def from_start(indices: Value, extent: Dim) -> Value:
    if indices.dtype.kind not in "iu":
        raise DataTypeError(f"indices must be integers, not {indices.dtype}")
    positions = cast(indices, INT64)
    if indices.dtype.kind == "u":
        return positions
    known = positions.known
    if known is not None and known.dtype != object and (known >= 0).all():
        return positions
    # An index that is too far below zero stays as it is, so that the error can show it.
    wrapped = positions + indices.builder.sizes(extent)
    return where((positions < 0) & (wrapped >= 0), wrapped, positions)


def _spread(indices: Value, first_axis: int, shape: Shape) -> Value:
    ones_after = (1,) * (len(shape) - first_axis - indices.rank)
    return indices.builder.broadcast(shapes.reshape(indices, (1,) * first_axis + indices.shape + ones_after), shape)


def _element_index(data: Value, indices: Value, axis: int, from_end: bool) -> list[Value]:
    problem = f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}"
    if indices.rank != data.rank:
        raise ShapeError(problem)
    index = [data.builder.iota(indices.shape, other) for other in range(data.rank)]
    for other in set(range(data.rank)) - {axis}:
        data.builder.require(indices.shape[other], "<=", data.shape[other], problem)
    index[axis] = from_start(indices, data.shape[axis]) if from_end else cast(indices, INT64)
    return index


def _tuple_index(data: Value, indices: Value, batch_axes: int) -> list[Value]:
    builder = data.builder
    problem = f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}"
    length = indices.shape[-1] if indices.rank > batch_axes else 0
    if not isinstance(length, int) or not 1 <= length <= data.rank - batch_axes:
        raise ShapeError(problem)
    for axis in range(batch_axes):
        builder.require(indices.shape[axis], "==", data.shape[axis], problem)
    last = indices.rank - 1
    shape = (*indices.shape[:last], *data.shape[batch_axes + length :])
    columns = [shapes.squeeze(shapes.narrow(indices, last, k, 1), [last]) for k in range(length)]
    return [
        *(builder.iota(shape, axis) for axis in range(batch_axes)),
        *(_spread(from_start(column, extent), 0, shape) for column, extent in zip(columns, data.shape[batch_axes:])),
        *(builder.iota(shape, axis) for axis in range(last, len(shape))),
    ]


def _scatter(base: Value, updates: Value, index: list[Value], combine: ScalarOp | None) -> Value:
    if updates.dtype != base.dtype:
        raise DataTypeError(f"cannot scatter {updates.dtype} into {base.dtype}")
    problem = f"updates have shape {list(updates.shape)}, but the indices call for {list(index[0].shape)}"
    return base.then(Scatter(combine), base.builder.conform(updates, index[0].shape, problem), *index)
