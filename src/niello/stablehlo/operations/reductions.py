"""Reductions over axes and over windows. The usual bodies become one primitive, and any other a tree of maps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from niello.errors import UnsupportedError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import reductions, shapes
from niello.ir.composites.elementwise import cast, is_nan, where
from niello.ir.primitives import Scatter, Windows
from niello.ir.scalar import ScalarOp
from niello.stablehlo.hlo_call import HloCall, converts
from niello.stablehlo.operations.elementwise import scalar_op
from niello.stablehlo.operations.shapes import padded
from niello.stablehlo.program import Block

_COMMUTATIVE = "add", "multiply", "maximum", "minimum", "and", "or", "xor"


def combiner(body: Block) -> ScalarOp | None:
    """The scalar operation, if that is all that `body` does with its two arguments."""
    match body.formula(body.results[0], dict(zip(body.arguments, "ab"))):
        case (name, "a", "b") | (name, "b", "a") if name in _COMMUTATIVE and len(body.arguments) == 2:
            return scalar_op(name, body.results[0].dtype)
        case ("subtract", "a", "b") if len(body.arguments) == 2:
            return scalar.SUB
    return None


@converts("reduce")
def reduce(call: HloCall, *operands: Value) -> Sequence[Value]:
    return _reduce(call, *_operands_and_starts(call, operands), call["dimensions"])


@converts("reduce_window")
def reduce_window(call: HloCall, *operands: Value) -> Sequence[Value]:
    values, starts = _operands_and_starts(call, operands)
    if (running := _as_scan(call, values[0])) is not None:
        return [_from_start(call, running, starts[0])]
    order = _channels_last(call, values[0].rank)
    windows = [_windows(call, x, start, order) for x, start in zip(values, starts)]
    results = _reduce(call, windows, starts, range(len(order), 2 * len(order)))
    return [shapes.transpose(result, np.argsort(order).tolist()) for result in results]


@converts("select_and_scatter")
def select_and_scatter(call: HloCall, x: Value, source: Value, start: Value) -> Value:
    """The gradient of a pool: each element of `source` goes to the extreme of its window, of equal ones the first."""
    select, scatter = call.operation.bodies
    chooser = select.formula(select.results[0], dict(zip(select.arguments, "ab")))
    op, combine = {("GE", "a", "b"): scalar.MAX, ("LE", "a", "b"): scalar.MIN}.get(chooser), combiner(scatter)  # type: ignore[call-overload]
    if op is None or combine is None:
        raise UnsupportedError("only selecting the largest or the smallest, and one operation to scatter, is supported")
    builder, size, axes = call.builder, dims.product(x.shape), range(x.rank)
    taps = range(x.rank, 2 * x.rank)
    windows = _windows(call, x, builder.constant(op.start(x.dtype), x.dtype), axes)
    # Padding has the place after the last.
    places = _windows(call, shapes.reshape(builder.iota([size]), x.shape), builder.sizes(size), axes)
    chosen = shapes.squeeze(_least_at_extreme(windows, places, op, taps)[1], taps)
    flat = builder.broadcast(start, (size + 1,)).then(Scatter(combine), source, chosen)
    return shapes.reshape(shapes.narrow(flat, 0, 0, size), x.shape)


def _operands_and_starts(call: HloCall, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """In the types of the body, which may be wider."""
    typed = [cast(x, argument.dtype) for x, argument in zip(operands, call.body.arguments)]
    return typed[: len(typed) // 2], typed[len(typed) // 2 :]


def _reduce(call: HloCall, values: Sequence[Value], starts: Sequence[Value], axes: Sequence[int]) -> list[Value]:
    first = values[0]
    kept = [axis for axis in range(first.rank) if axis not in axes]
    shape, count = tuple(first.shape[axis] for axis in kept), dims.product(first.shape[axis] for axis in axes)
    if count == 0:
        return [call.builder.broadcast(start, shape) for start in starts]
    if (op := combiner(call.body)) and op.identity:
        return [_from_start(call, shapes.reshape(reductions.reduce(first, op, axes), shape), starts[0])]
    if op := _arg_extreme(call.body):
        totals: Sequence[Value] = _least_at_extreme(values[0], values[1], op, axes)
    elif isinstance(count, int):
        rows = [shapes.reshape(shapes.transpose(x, [*sorted(axes), *kept]), [count, *shape]) for x in values]
        totals = _pairwise(call, rows, count)
    else:
        raise UnsupportedError("a reduction with this computation is supported only over static sizes")
    return call.elementwise(call.body, *starts, *(shapes.reshape(x, shape) for x in totals))


def _from_start(call: HloCall, total: Value, start: Value) -> Value:
    op = combiner(call.body)
    assert op is not None
    is_identity = start.known is not None and start.known == op.start(start.dtype)
    return total if is_identity else call.builder.map(op, start, total)


def _pairwise(call: HloCall, rows: list[Value], count: int) -> list[Value]:
    """Combine neighbours along the first axis until one is left. Their order is kept."""
    while count > 1:
        pairs, is_odd = divmod(count, 2)
        merged = call.elementwise(call.body, *(shapes.narrow(x, 0, first, pairs, 2) for first in (0, 1) for x in rows))
        rows = [shapes.concat([new, shapes.narrow(old, 0, 2 * pairs, is_odd)], 0) for new, old in zip(merged, rows)]
        count = pairs + is_odd
    return rows


def _arg_extreme(body: Block) -> ScalarOp | None:
    """MAX or MIN, if `body` is how JAX spells argmax or argmin."""
    found = [body.formula(result, dict(zip(body.arguments, "aibj"))) for result in body.results]
    for relation, op in (("GT", scalar.MAX), ("LT", scalar.MIN)):
        wins = "or", (relation, "a", "b"), ("NE", "a", "a")
        ties_earlier = "and", ("EQ", "a", "b"), ("LT", "i", "j")
        if found == [("select", wins, "a", "b"), ("select", ("or", wins, ties_earlier), "i", "j")]:
            return op
    return None


def _least_at_extreme(x: Value, places: Value, op: ScalarOp, axes: Sequence[int]) -> tuple[Value, Value]:
    """The extreme of `x`, which is NaN if there is one, and the least of `places` where it stands."""
    extreme = reductions.reduce(x, op, axes)
    candidates = where(x.equals(extreme) | is_nan(x), places, dtypes.highest(places.dtype))
    return extreme, reductions.reduce(candidates, scalar.MIN, axes)


def _steps(call: HloCall, name: str) -> tuple[int, ...]:
    return tuple(call.get(name, (1,) * len(call.operation.operands[0].shape)))


def _padding(call: HloCall, rank: int) -> list[list[int]]:
    pairs: list[list[int]] = call.get("padding", np.zeros((rank, 2), int)).tolist()
    return pairs


def _as_scan(call: HloCall, x: Value) -> Value | None:
    """JAX spells a cumulative sum as windows that span a whole axis, which would take quadratic time."""
    op, window, padding = combiner(call.body), _steps(call, "window_dimensions"), _padding(call, x.rank)
    moving = [axis for axis in range(x.rank) if window[axis] != 1 or any(padding[axis])]
    others = {step for name in ("window_strides", "base_dilations", "window_dilations") for step in _steps(call, name)}
    if op is None or op.identity is None or len(moving) != 1 or others != {1}:
        return None
    (axis,) = moving
    if window[axis] != x.shape[axis] or sorted(padding[axis]) != [0, window[axis] - 1]:
        return None
    return reductions.cumulative(x, op, axis, reverse=padding[axis][0] == 0)


def _channels_last(call: HloCall, rank: int) -> list[int]:
    """An order of axes. Pooling a channels-first image in a convolution's layout lets the transposes cancel."""
    window = _steps(call, "window_dimensions")
    return [0, *range(2, rank), 1] if rank > 2 and window[1] == 1 < window[-1] else list(range(rank))


def _windows(call: HloCall, x: Value, fill: Value, order: Sequence[int]) -> Value:
    """[*positions, *window], each with the axes in `order`."""
    window, strides, spacing, dilations = (
        tuple(_steps(call, name)[axis] for axis in order)
        for name in ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    )
    before, after = ([_padding(call, x.rank)[axis][side] for axis in order] for side in (0, 1))
    x = padded(shapes.transpose(x, order), fill, before, after, [distance - 1 for distance in spacing])
    windows = shapes.reshape(x, [1, *x.shape, 1]).then(Windows(window, strides, dilations))
    return shapes.reshape(windows, windows.shape[1:-1])
