"""Operators that make tensors, or move their elements about."""

from __future__ import annotations

from collections.abc import Sequence

from niello.errors import ShapeError, UnsupportedError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, random, shapes
from niello.ir.composites.elementwise import cast, clamp, maximum, minimum, where
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT64, INT64
from niello.torch import tensors
from niello.torch.aten_call import AtenCall, Operand, Table, axis_of
from niello.torch.operators import overwriting

TABLE = Table(
    dict.fromkeys(("alias", "clone", "detach", "lift_fresh_copy"), lambda call, x: x),
    scalar_tensor=lambda call, number: call.filled((), number),
    full=lambda call, shape, fill: call.filled(shape, fill),
    full_like=lambda call, x, fill: call.filled(x.shape, fill),
    fill=lambda call, x, fill: call.filled(x.shape, fill),
    permute=lambda call, x, order: shapes.transpose(x, [axis_of(x, dim) for dim in order]),
    unsqueeze=lambda call, x, dim: shapes.unsqueeze(x, [dim % (x.rank + 1)]),
    flip=lambda call, x, axes: shapes.reverse(x, [axis_of(x, dim) for dim in axes]) if x.rank else x,
    split_with_sizes=lambda call, x, counts, dim: shapes.split(x, axis_of(x, dim), counts),
)


@TABLE.converts("_to_copy", "prims.convert_element_type")
def convert(call: AtenCall, x: Value) -> Value:
    call.disregard("non_blocking")
    return call.value(x)


@TABLE.converts("copy")
def copy(call: AtenCall, x: Value, source: Value) -> Value:
    return call.filled(x.shape, convert(call, source))


@TABLE.converts("empty", "empty_strided", "empty_permuted")
def empty(call: AtenCall, shape: Sequence[Dim]) -> Value:
    """Nothing may depend on what it holds."""
    call.disregard("stride", "physical_layout")
    return call.filled(shape, 0)


@TABLE.converts("niello.mask")
def mask(call: AtenCall, seed: Value, stream: int, shape: Sequence[Dim], chance: float) -> Value:
    return random.bernoulli(random.stream(seed, stream), tuple(shape), chance)


@TABLE.converts("arange.start_step")
def arange(call: AtenCall, start: Dim | float, end: Dim | float, step: Dim | float) -> Value:
    if not dtypes.is_float(call.dtype) and any(isinstance(number, float) for number in (start, end, step)):
        raise UnsupportedError("a range of integers needs integer bounds")
    is_integral = all(isinstance(number, int | dims.Expr) for number in (start, end, step))
    if isinstance(count := call.example.shape[0], int):
        pass
    elif is_integral and isinstance(step, int):
        count = dims.ceil_div((end - start) * (1 if step > 0 else -1), abs(step))  # type: ignore[operator, arg-type]
    else:
        raise UnsupportedError("a range of varying length needs integer bounds and a fixed step")
    dtype = INT64 if is_integral else FLOAT64
    steps = cast(call.builder.iota([count]), dtype)
    steps = steps if step == 1 else steps * call.value(step, dtype)
    return steps if start == 0 else steps + call.value(start, dtype)


@TABLE.converts("view.default", "_unsafe_view")
def view(call: AtenCall, x: Value, shape: Sequence[Dim]) -> Value:
    rest = dims.floor_div(dims.product(x.shape), dims.product(extent for extent in shape if extent != -1))
    return shapes.reshape(x, [rest if extent == -1 else extent for extent in shape])


@TABLE.converts("expand")
def expand(call: AtenCall, x: Value, shape: Sequence[Dim]) -> Value:
    call.disregard("implicit")
    old = (1,) * (len(shape) - x.rank) + x.shape
    return call.builder.broadcast(x, tuple(kept if extent == -1 else extent for kept, extent in zip(old, shape)))


@TABLE.converts("squeeze.dims")
def squeeze(call: AtenCall, x: Value, axes: Sequence[int]) -> Value:
    """Tracing takes a size that it does not know for more than 1, and the rest of the graph relies on that."""
    asked = [axis_of(x, dim) for dim in axes] if x.rank else []
    ones = [axis for axis in asked if x.shape[axis] == 1]
    if x.rank - len(ones) > call.example.ndim:  # Tracing saw these as 1.
        ones = [axis for axis in asked if call.builder.decide(x.shape[axis], "==", 1)]
    kept = [axis for axis in asked if axis not in ones]
    if x.rank - len(ones) != call.example.ndim or not all(call.builder.decide(x.shape[k], "!=", 1) for k in kept):
        raise ShapeError("the graph was traced for a size other than 1, so it cannot drop the axis; use reshape")
    return shapes.squeeze(x, ones)


@TABLE.converts("repeat")
def repeat(call: AtenCall, x: Value, repeats: Sequence[Dim]) -> Value:
    return shapes.tile(shapes.unsqueeze(x, range(len(repeats) - x.rank)), repeats)


def _diagonal(x: Value, offset: int, dim1: int, dim2: int) -> tuple[Value, Value, list[int]]:
    """`x` with its matrices flat along the last axis, the diagonal's positions there, and the order of its axes."""
    builder, axes = x.builder, (axis_of(x, dim1), axis_of(x, dim2))
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    *batch, rows, columns = (x := shapes.transpose(x, order)).shape
    row, column = max(-offset, 0), max(offset, 0)
    count = dims.maximum(dims.minimum(rows - row, columns - column), 0)
    positions = builder.iota([count]) * builder.sizes(columns + 1) + builder.sizes(row * columns + column)
    return shapes.reshape(x, [*batch, rows * columns]), positions, order


@TABLE.converts("diagonal")
def diagonal(call: AtenCall, x: Value, offset: int, dim1: int, dim2: int) -> Value:
    flat, positions, _ = _diagonal(x, offset, dim1, dim2)
    return indexing.take(flat, positions, flat.rank - 1)


@TABLE.converts("diagonal_scatter")
def diagonal_scatter(call: AtenCall, x: Value, source: Value, offset: int, dim1: int, dim2: int) -> Value:
    flat, positions, order = _diagonal(x, offset, dim1, dim2)
    positions = call.builder.broadcast(positions, source.shape)
    flat = indexing.scatter_elements(flat, positions, cast(source, x.dtype), flat.rank - 1, from_end=False)
    return shapes.transpose(shapes.reshape(flat, [x.shape[axis] for axis in order]), tensors.inverse(tuple(order)))


@TABLE.converts("cat")
def concatenate(call: AtenCall, parts: Sequence[Value], dim: int) -> Value:
    rank = call.example.ndim  # An empty vector may stand among tensors of any rank.
    return shapes.concat([call.value(part) for part in parts if part.rank == rank], dim % rank)


def _span(x: Value, axis: int, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim, int]:
    """The first position, the count and the step of a Python slice."""
    builder, extent = x.builder, x.shape[axis]

    def clamped(bound: Dim) -> Dim:
        if not builder.decide(0, "<=", bound):
            return bound + extent if builder.decide(0, "<=", bound + extent) else 0
        return bound if builder.decide(bound, "<=", extent) else extent

    if not isinstance(step, int):
        raise UnsupportedError("a slice needs a fixed step")
    first = 0 if start is None else clamped(start)
    last = extent if end is None or (isinstance(end, int) and end >= 2**62) else clamped(end)
    return first, dims.ceil_div(last - first, step) if builder.decide(first, "<=", last) else 0, step


def _position(x: Value, axis: int, index: Dim) -> Dim:
    position = index if x.builder.decide(0, "<=", index) else index + x.shape[axis]
    if not x.builder.decide(0, "<=", position) or not x.builder.decide(position + 1, "<=", x.shape[axis]):
        raise ShapeError(f"index {index} is out of range for axis {axis} of {list(x.shape)}")
    return position


@TABLE.converts("slice.Tensor")
def slice_(call: AtenCall, x: Value, dim: int, start: Dim | Value | None, end: Dim | Value | None, step: Dim) -> Value:
    axis = axis_of(x, dim)
    if isinstance(start, Value) or isinstance(end, Value):
        return _moving_slice(call, x, axis, start, end, step)
    return shapes.narrow(x, axis, *_span(x, axis, start, end, step))


def _clamped(call: AtenCall, bound: Operand, extent: Dim) -> Value:
    """As data, with no guard: a bound may be inside its axis in one round of a loop, and outside in the next."""
    position, end = call.value(bound, INT64), call.builder.sizes(extent)
    return where(position < 0, maximum(position + end, 0), minimum(position, end))


def _moving_slice(call: AtenCall, x: Value, axis: int, start: Operand | None, end: Operand | None, step: Dim) -> Value:
    builder, extent = call.builder, x.shape[axis]
    first, last = _clamped(call, start or 0, extent), _clamped(call, extent if end is None else end, extent)
    if not isinstance(count := call.example.shape[axis], int):
        count = dims.ceil_div(builder.measure(maximum(last - first, 0)), step)
    return indexing.take(x, builder.iota([count]) * builder.sizes(step) + first, axis)


@TABLE.converts("select.int")
def select(call: AtenCall, x: Value, dim: int, index: Dim | Value) -> Value:
    axis = axis_of(x, dim)
    if isinstance(index, Value):
        return indexing.gather(x, index, axis)
    return shapes.squeeze(shapes.narrow(x, axis, _position(x, axis, index), 1), [axis])


@TABLE.converts("slice_scatter")
def slice_scatter(
    call: AtenCall, x: Value, source: Value, dim: int, start: Dim | Value | None, end: Dim | Value | None, step: Dim
) -> Value:
    axis, builder = axis_of(x, dim), call.builder
    if isinstance(start, Value) or isinstance(end, Value):
        positions = builder.iota(source.shape, axis) * builder.sizes(step) + _clamped(call, start or 0, x.shape[axis])
        return indexing.scatter_elements(x, positions, cast(source, x.dtype), axis, from_end=False)
    return overwriting.with_slice(call, x, source, axis, *_span(x, axis, start, end, step))


@TABLE.converts("select_scatter")
def select_scatter(call: AtenCall, x: Value, source: Value, dim: int, index: Dim | Value) -> Value:
    axis = axis_of(x, dim)
    if isinstance(index, Value):
        source = shapes.unsqueeze(cast(source, x.dtype), [axis])
        return indexing.scatter_elements(x, call.builder.broadcast(index, source.shape), source, axis)
    return overwriting.with_element(call, x, source, axis, _position(x, axis, index))


@TABLE.converts("constant_pad_nd")
def pad(call: AtenCall, x: Value, amounts: Sequence[Dim], fill: Operand) -> Value:
    """The amounts are pairs, from the last axis backwards. A negative one cuts."""
    pairs = [(0, 0)] * (x.rank - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    before, after = ([n if call.builder.decide(0, "<=", n) else 0 for n in side] for side in zip(*pairs))
    padded = shapes.pad(x, before, after, call.value(call.fitting(fill)))
    for axis, (low, high) in enumerate(pairs):
        padded = shapes.narrow(padded, axis, before[axis] - low, low + x.shape[axis] + high)
    return padded


@TABLE.converts(*(f"replication_pad{spatial}d_backward" for spatial in (1, 2, 3)))
def replication_pad_backward(call: AtenCall, gradient: Value, x: Value, amounts: Sequence[Dim]) -> Value:
    builder, gradient = call.builder, call.promoted(gradient)
    for axis, low in zip(reversed(range(x.rank)), amounts[::2]):
        sources = clamp(builder.iota(gradient.shape, axis) - builder.sizes(low), 0, builder.sizes(x.shape[axis] - 1))
        zeros = builder.broadcast(call.promoted(0), shapes.replaced(gradient.shape, axis, x.shape[axis]))
        gradient = indexing.scatter_elements(zeros, sources, gradient, axis, scalar.ADD, from_end=False)
    return gradient
