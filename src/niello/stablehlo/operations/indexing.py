"""Gathers and scatters. A window that would reach outside is moved inside by a gather, and dropped by a scatter."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence

from niello.errors import UnsupportedError
from niello.ir import dims, dtypes
from niello.ir.builder import Builder, Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, clamp, where
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import INT64
from niello.ir.primitives import Gather, Scatter
from niello.stablehlo.hlo_call import HloCall, converts
from niello.stablehlo.operations.reductions import combiner
from niello.stablehlo.operations.shapes import spread


@converts("dynamic_slice")
def dynamic_slice(call: HloCall, x: Value, *starts: Value) -> Value:
    return x.then(Gather(), *_box(x, call["slice_sizes"], starts)) if starts else x


@converts("dynamic_update_slice")
def dynamic_update_slice(call: HloCall, x: Value, update: Value, *starts: Value) -> Value:
    return update if update.shape == x.shape else x.then(Scatter(), update, *_box(x, update.shape, starts))


@converts("gather", "dynamic_gather")
def gather(call: HloCall, x: Value, indices: Value, sizes: Value | None = None) -> Value:
    call.disregard("indices_are_sorted")
    extents = call.sizes(sizes) if sizes else call["slice_sizes"]
    indices = _vectors_last(indices, call["index_vector_dim"])
    kept = [
        axis for axis in range(x.rank) if axis not in (*call["collapsed_slice_dims"], *call["operand_batching_dims"])
    ]
    window, batch = iter([extents[axis] for axis in kept]), iter(indices.shape)
    shape = tuple(
        next(window if axis in call["offset_dims"] else batch) for axis in range(len(kept) + indices.rank - 1)
    )
    if not x.rank:
        return call.builder.broadcast(x, shape)
    batch_axes = [axis for axis in range(len(shape)) if axis not in call["offset_dims"]]
    starts = {
        axis: spread(start, batch_axes, shape)
        for axis, column in zip(call["start_index_map"], _columns(indices))
        if (start := _moved_inside(column, extents[axis], x.shape[axis])) is not None
    }
    followed = dict(zip(kept, call["offset_dims"]))
    followed |= _batching(call, call["operand_batching_dims"], call["start_indices_batching_dims"], batch_axes)
    return x.then(Gather(), *_index(call.builder, x.rank, shape, starts, followed))


@converts("scatter")
def scatter(call: HloCall, *operands: Value) -> Sequence[Value]:
    call.disregard("indices_are_sorted", "unique_indices")  # They are promises.
    count = len(operands) // 2
    bases, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    builder, base, shape = call.builder, bases[0], updates[0].shape
    kept = [x for x in range(base.rank) if x not in (*call["inserted_window_dims"], *call["input_batching_dims"])]
    followed = dict(zip(kept, call["update_window_dims"]))
    batch_axes = [axis for axis in range(len(shape)) if axis not in call["update_window_dims"]]
    batching = _batching(call, call["input_batching_dims"], call["scatter_indices_batching_dims"], batch_axes)
    columns = dict(
        zip(call["scattered_dims_to_operand_dims"], _columns(_vectors_last(indices, call["index_vector_dim"])))
    )
    if not columns:
        return _scatter_at(call, bases, updates, followed | batching, {})

    extents = {axis: shape[followed[axis]] if axis in followed else 1 for axis in columns}
    room = {axis: builder.sizes(base.shape[axis] - extents[axis]) for axis in columns}
    fits = functools.reduce(operator.and_, [(start >= 0) & (start <= room[axis]) for axis, start in columns.items()])
    spare = min(columns)
    has_room = all(dims.at_most(extents[axis], base.shape[axis]) for axis in columns)
    if fits.known is None and dims.product(fits.shape) == 1 and has_room:
        # A lone window is moved inside, and writes back what it finds there. So the bases can be updated in place.
        starts = {axis: spread(clamp(start, 0, room[axis]), batch_axes, shape) for axis, start in columns.items()}
        return _scatter_at(call, bases, updates, followed | batching, starts, shapes.reshape(fits, ()))
    if fits.known is None or not fits.known.all():
        # The windows that do not fit all go to spare room at the end of one axis.
        columns = {k: where(fits, x, builder.sizes(base.shape[k] if k == spare else 0)) for k, x in columns.items()}
        none = [0] * base.rank
        bases = tuple(shapes.pad(x, none, shapes.replaced(none, spare, extents[spare])) for x in bases)
    starts = {axis: spread(start, batch_axes, shape) for axis, start in columns.items()}
    results = _scatter_at(call, bases, updates, followed | batching, starts)
    return [shapes.narrow(result, spare, 0, base.shape[spare]) for result in results]


def _scatter_at(
    call: HloCall,
    bases: Sequence[Value],
    updates: Sequence[Value],
    followed: Mapping[int, int],
    starts: Mapping[int, Value],
    only_if: Value | None = None,
) -> list[Value]:
    """`only_if` is for a scatter of one window."""
    if not bases[0].rank:
        vectors = _scatter_at(call, [shapes.reshape(x, [1]) for x in bases], updates, {}, {})
        return [shapes.reshape(x, ()) for x in vectors]
    index = _index(call.builder, bases[0].rank, updates[0].shape, starts, followed)
    combine = combiner(call.body)
    if only_if is not None:
        old = [base.then(Gather(), *index) for base in bases]
        new = call.elementwise(call.body, *old, *updates)
        return [base.then(Scatter(), where(only_if, *pair), *index) for base, *pair in zip(bases, new, old)]
    if combine is None and call.body.results != call.body.arguments[len(bases) :]:
        if not call.get("unique_indices", False) and updates[0].rank > len(call["update_window_dims"]):
            raise UnsupportedError("a scatter with this computation is supported only with unique indices")
        updates = call.elementwise(call.body, *(x.then(Gather(), *index) for x in bases), *updates)
    return [base.then(Scatter(combine), update, *index) for base, update in zip(bases, updates)]


def _batching(
    call: HloCall, in_operand: Sequence[int], in_indices: Sequence[int], batch_axes: Sequence[int]
) -> dict[int, int]:
    return {axis: batch_axes[k - (k > call["index_vector_dim"])] for axis, k in zip(in_operand, in_indices)}


def _index(
    builder: Builder, rank: int, shape: Shape, starts: Mapping[int, Value], followed: Mapping[int, int]
) -> list[Value]:
    """For each axis of an operand: its start, if it has one, plus the position along the axis that it follows."""
    index = []
    for axis in range(rank):
        parts = [builder.broadcast(starts[axis], shape)] if axis in starts else []
        if axis in followed and shape[followed[axis]] != 1:
            parts.append(builder.iota(shape, followed[axis]))
        index.append(functools.reduce(operator.add, parts or [builder.broadcast(builder.sizes(0), shape)]))
    return index


def _box(x: Value, extents: Shape, starts: Sequence[Value]) -> list[Value]:
    moved = [_moved_inside(_position(start), extent, size) for start, extent, size in zip(starts, extents, x.shape)]
    kept = {axis: start for axis, start in enumerate(moved) if start is not None}
    return _index(x.builder, x.rank, extents, kept, {axis: axis for axis in range(x.rank)})


def _moved_inside(start: Value, extent: Dim, size: Dim) -> Value | None:
    """None if the window is the whole axis."""
    return None if extent == size else clamp(start, 0, start.builder.sizes(size - extent))


def _vectors_last(indices: Value, axis: int) -> Value:
    return (
        shapes.unsqueeze(indices, [axis]) if axis == indices.rank else shapes.move_axis(indices, axis, indices.rank - 1)
    )


def _columns(indices: Value) -> list[Value]:
    count = indices.shape[-1]
    assert isinstance(count, int)
    return [_position(column) for column in shapes.unstack(indices, count, indices.rank - 1)]


def _position(index: Value) -> Value:
    return cast(clamp(index, None, dtypes.highest(INT64)) if index.dtype == "uint64" else index, INT64)
