"""Gathers, scatters, and operators that select by position."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from niello.errors import FormatError, ShapeError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, shapes
from niello.ir.composites.elementwise import cast, where
from niello.ir.composites.functions import floored_remainder
from niello.ir.dtypes import FLOAT64, INT64
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.sizes import as_sizes

_ON_NUMBERS = {"none": None, "add": scalar.ADD, "mul": scalar.MUL, "max": scalar.MAX, "min": scalar.MIN}
_ON_BOOLS = _ON_NUMBERS | {"add": scalar.MAX, "mul": scalar.MIN}

TABLE = Table(GatherElements=lambda call: indexing.gather_elements(call[0], call[1], call.axis(call[0].rank)))


@TABLE.converts("Gather")
def gather(call: OnnxCall) -> Value:
    data, indices = call.operands
    axis = call.axis(data.rank)
    known = indices.known
    if known is not None and known.size == 1 and isinstance(index := known.item(), int):
        position = index if index >= 0 else data.shape[axis] + index
        # One position that surely exists is only a view. The first and the last exist unless the axis is empty.
        is_an_end = index in (0, -1) and data.builder.decide(1, "<=", data.shape[axis])
        if is_an_end or (dims.at_most(0, position) and dims.at_most(position + 1, data.shape[axis])):
            chosen = shapes.narrow(data, axis, position, 1)
            return shapes.reshape(chosen, shapes.replaced(data.shape, axis, *indices.shape))
    return indexing.gather(data, indices, axis)


@TABLE.converts("GatherND")
def gather_nd(call: OnnxCall) -> Value:
    if (batch_axes := call.get("batch_dims", 0)) < 0:
        raise FormatError(f"batch_dims may not be negative, but is {batch_axes}")
    return indexing.gather_nd(call[0], call[1], batch_axes)


@TABLE.converts("Scatter", "ScatterElements")
def scatter_elements(call: OnnxCall) -> Value:
    axis = call.axis(call[0].rank)
    return _scatter(call, lambda base, updates, op: indexing.scatter_elements(base, call[1], updates, axis, op))


@TABLE.converts("ScatterND")
def scatter_nd(call: OnnxCall) -> Value:
    return _scatter(call, lambda base, updates, op: indexing.scatter_nd(base, call[1], updates, op))


def _scatter(call: OnnxCall, scatter: Callable[[Value, Value, scalar.ScalarOp | None], Value]) -> Value:
    base, updates, kind = call[0], call[2], dtypes.kind(call[0].dtype)
    if call.get("reduction") != "mean" or kind == "b":
        return scatter(base, updates, call.choice("reduction", _ON_BOOLS if kind == "b" else _ON_NUMBERS, "none"))
    wide = {"f": FLOAT64, "i": INT64, "u": np.dtype(np.uint64)}[kind]
    total = scatter(cast(base, wide), cast(updates, wide), scalar.ADD)
    base_ones, update_ones = (call.builder.broadcast(call.builder.constant(1, wide), x.shape) for x in (base, updates))
    count = scatter(base_ones, update_ones, scalar.ADD)
    return cast((total if kind == "f" else total - floored_remainder(total, count)) / count, base.dtype)


@TABLE.converts("TensorScatter")
def tensor_scatter(call: OnnxCall) -> Value:
    cache, update = call[0], call[1]
    axis = call.axis(cache.rank)
    if axis == 0 or update.rank != cache.rank:
        raise ShapeError(f"cannot write {list(update.shape)} into {list(cache.shape)} along axis {axis}")
    positions = call.builder.iota(update.shape, axis)
    if (starts := call.optional(2)) is not None:
        positions = positions + call.builder.broadcast(shapes.along(starts, 0, cache.rank), update.shape)
    if call.choice("mode", {"linear": False, "circular": True}):
        positions = floored_remainder(positions, call.builder.sizes(cache.shape[axis]))
    return indexing.scatter_elements(cache, positions, update, axis)


@TABLE.converts("NonZero")
def nonzero(call: OnnxCall) -> Value:
    return indexing.nonzero(call[0])


@TABLE.converts("Compress")
def compress(call: OnnxCall) -> Value:
    x = call[0] if "axis" in call.attributes else shapes.reshape(call[0], [dims.product(call[0].shape)])
    return indexing.take(x, shapes.squeeze(indexing.nonzero(call.ranked(1, 1, 1)), [0]), call.axis(x.rank))


@TABLE.converts("OneHot")
def one_hot(call: OnnxCall) -> Value:
    builder, indices = call.builder, cast(call[0], INT64)
    axis = call.axis(indices.rank + 1)
    (depth,) = as_sizes(shapes.reshape(call[1], ()))
    builder.require(0, "<=", depth, "the depth is negative")
    off, on = (shapes.reshape(part, ()) for part in shapes.split(shapes.reshape(call[2], [2]), 0, [1, 1]))
    hot = shapes.unsqueeze(where(indices < 0, indices + builder.sizes(depth), indices), [axis])
    return where(hot.equals(builder.iota(shapes.replaced(hot.shape, axis, depth), axis)), on, off)


@TABLE.converts("ReverseSequence")
def reverse_sequence(call: OnnxCall) -> Value:
    x, time, batch = call.ranked(0, 2), call.get("time_axis"), call.get("batch_axis")
    if {time, batch} != {0, 1}:
        raise FormatError(f"time_axis and batch_axis must be 0 and 1 in some order, not {time} and {batch}")
    lengths = call.builder.broadcast(shapes.along(call[1], batch, x.rank), x.shape)
    steps = call.builder.iota(x.shape, time)
    return indexing.gather_elements(x, where(steps < lengths, lengths - 1 - steps, steps), time)


@TABLE.converts("Trilu")
def trilu(call: OnnxCall) -> Value:
    return indexing.triangular(call.ranked(0, 2), call.scalar(1) or 0, bool(call.get("upper")))
