"""Reshaping, slicing, joining and padding."""

from __future__ import annotations

from collections.abc import Sequence

from niello.errors import FormatError, ShapeError
from niello.ir import dims
from niello.ir.builder import Builder, Value
from niello.ir.composites import padding, shapes
from niello.ir.dims import Dim
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.sizes import as_sizes

# No axis is this long, so a bound beyond it means "to the end". Exporters write the largest int32 or int64.
_ENDLESS = 2**31 - 1

TABLE = Table(
    Concat=lambda call: shapes.concat(call.operands, call.axis(call[0].rank)),
    Transpose=lambda call: shapes.transpose(call[0], call.get("perm", range(call[0].rank)[::-1])),
)


@TABLE.converts("Reshape")
def reshape(call: OnnxCall) -> Value:
    x, builder, given = call[0], call.builder, as_sizes(call[1])
    problem = f"cannot reshape {list(x.shape)} to {given}"
    source = [builder.resolve(extent) for extent in x.shape]
    shape = list(given)
    for axis, extent in enumerate(given):
        # A free size beyond the input's rank has nothing to copy, so it can only mean itself.
        is_itself = extent == source[axis] if axis < x.rank else extent != 0
        if not call.get("allowzero") and not is_itself and builder.decide(extent, "==", 0, likely=False):
            if axis >= x.rank:
                raise ShapeError(f"{problem}: there is no axis {axis} to copy")
            shape[axis] = source[axis]
    inferred = [axis for axis, extent in enumerate(shape) if builder.decide(extent, "==", -1, likely=False)]
    if len(inferred) > 1:
        raise ShapeError(f"{problem}: only one size may be -1")
    for axis in inferred:
        shape[axis] = _missing_factor(builder, source, shapes.replaced(shape, axis), problem)
    return shapes.reshape(x, shape)


def _missing_factor(builder: Builder, whole: Sequence[Dim], others: Sequence[Dim], problem: str) -> Dim:
    # Cancelling equal sizes first keeps the answer right when one of them is 0.
    left, divisor = list(whole), []
    for extent in others:
        builder.require(0, "<=", extent, problem)
        if extent in left:
            left.remove(extent)
        else:
            divisor.append(extent)
    if 0 in divisor:
        raise ShapeError(f"{problem}: next to a size of 0, the -1 could be anything")
    quotient = dims.floor_div(dims.product(left), dims.product(divisor))
    builder.require(quotient * dims.product(others), "==", dims.product(whole), problem)
    return quotient


@TABLE.converts("Flatten")
def flatten(call: OnnxCall) -> Value:
    x = call[0]
    axis = x.rank if call.get("axis") == x.rank else call.axis(x.rank)
    return shapes.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@TABLE.converts("Squeeze")
def squeeze(call: OnnxCall) -> Value:
    x = call[0]
    axes = call.axes(1, x.rank, likely=[axis for axis, extent in enumerate(x.shape) if extent == 1])
    if not axes:
        axes = [axis for axis, extent in enumerate(x.shape) if call.builder.decide(extent, "==", 1, likely=False)]
    return shapes.squeeze(x, axes)


@TABLE.converts("Unsqueeze")
def unsqueeze(call: OnnxCall) -> Value:
    given = call.sizes(1, "axes") or []
    return shapes.unsqueeze(call[0], call.fixed_axes(given, call[0].rank + len(given)))


@TABLE.converts("Expand")
def expand(call: OnnxCall) -> Value:
    x, shape = call[0], tuple(as_sizes(call[1]))
    for extent in shape:
        call.builder.require(0, "<=", extent, f"the shape {list(shape)} has a negative size")
    return call.builder.broadcast(x, call.builder.broadcast_shapes(x.shape, shape))


@TABLE.converts("Tile")
def tile(call: OnnxCall) -> Value:
    x, repeats = call[0], as_sizes(call[1])
    problem = f"cannot repeat {list(x.shape)} by {repeats}"
    if len(repeats) != x.rank:
        raise ShapeError(f"{problem}: there must be one count for each axis")
    for count in repeats:
        call.builder.require(0, "<=", count, problem)
    return shapes.tile(x, repeats)


@TABLE.converts("Slice")
def slice_(call: OnnxCall) -> Value:
    x = call[0]
    starts, ends = call.sizes(1, "starts") or [], call.sizes(2, "ends") or []
    axes = call.axes(3, x.rank) or call.fixed_axes(range(len(starts)), x.rank)
    steps = [call.fixed(step) for step in call.sizes(4) or [1] * len(starts)]
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError(f"starts {starts}, ends {ends}, axes {axes} and steps {steps} must have one length")
    if 0 in steps:
        raise FormatError("a step may not be 0")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        x = _slice_axis(x, axis, start, end, step)
    return x


def _slice_axis(x: Value, axis: int, start: Dim, end: Dim, step: int) -> Value:
    builder = x.builder
    extent = builder.resolve(x.shape[axis])

    def position(bound: Dim, low: Dim, high: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) >= _ENDLESS and not dims.at_most(_ENDLESS, extent):
            return high if bound > 0 else dims.minimum(low, high)
        # Assuming that the axis is not empty costs ordinary inputs nothing, and keeps the sizes plain.
        if bound in (1, -1) and builder.decide(1, "<=", extent):
            return extent - 1 if bound == -1 else 1 if high == extent else dims.minimum(1, high)
        if builder.decide(0, "<=", bound):
            return dims.minimum(bound, high)
        from_end = dims.maximum(bound + extent, low)
        return from_end if high == extent else dims.minimum(from_end, high)

    if step > 0:
        first = position(start, 0, extent)
        # A start beyond the end leaves nothing either way, and unclamped it keeps the size plain.
        distance = position(end, 0, extent) - (start if dims.at_most(0, start) else first)
    else:
        first = position(start, 0, extent - 1)
        distance = first - position(end, -1, extent - 1)
    if not dims.at_most(_ENDLESS, extent):
        step = max(-_ENDLESS, min(step, _ENDLESS))  # Index arithmetic must not overflow.
    return shapes.narrow(x, axis, first, dims.ceil_div(dims.maximum(distance, 0), abs(step)), step)


@TABLE.converts("Split")
def split(call: OnnxCall) -> list[Value]:
    x, parts = call[0], len(call.outputs)
    axis = call.axis(x.rank)
    counts = call.sizes(1, "split")
    if not counts:
        each = dims.ceil_div(x.shape[axis], parts)
        # Only with num_outputs may the last part be smaller.
        counts = [each] * (parts - 1) + [x.shape[axis] - each * (parts - 1) if call.opset >= 18 else each]
    if len(counts) != parts or call.get("num_outputs", parts) != parts:
        raise ShapeError(f"it has {parts} outputs, but makes {call.get('num_outputs', len(counts))} parts")
    return shapes.split(x, axis, counts)


@TABLE.converts("Pad")
def pad(call: OnnxCall) -> Value:
    x, amounts = call[0], call.sizes(1, "pads") or []
    axes = call.axes(3, x.rank)
    axes = list(range(x.rank)) if axes is None else axes
    if len(amounts) != 2 * len(axes):
        raise ShapeError(f"padding {len(axes)} axes takes {2 * len(axes)} amounts, not {amounts}")
    lows, highs = dict(zip(axes, amounts)), dict(zip(axes, amounts[len(axes) :]))
    before, after = ([dims.maximum(side.get(axis, 0), 0) for axis in range(x.rank)] for side in (lows, highs))

    def cropped(whole: Value) -> Value:
        for axis in axes:
            low, high = dims.maximum(-lows[axis], 0), dims.maximum(-highs[axis], 0)
            call.builder.require(low + high, "<=", whole.shape[axis], f"the pads {amounts} crop more than there is")
            whole = shapes.narrow(whole, axis, low, whole.shape[axis] - low - high)
        return whole

    modes = {"constant": None, "edge": padding.pad_edge, "reflect": padding.pad_reflect, "wrap": padding.pad_wrap}
    if pad_from_inside := call.choice("mode", modes):
        call.disregard(2, "value")
        return pad_from_inside(cropped(x), before, after)
    fill = call.optional(2)
    return cropped(shapes.pad(x, before, after, call.get("value", 0) if fill is None or 0 in fill.shape else fill))


@TABLE.converts("DepthToSpace")
def depth_to_space(call: OnnxCall) -> Value:
    x, block = call.ranked(0, 4, 4), call.positive("blocksize")
    batch, depth, height, width = x.shape
    channels = depth // (block * block)
    if call.choice("mode", {"DCR": True, "CRD": False}, "DCR"):
        blocks = shapes.transpose(shapes.reshape(x, [batch, block, block, channels, height, width]), [0, 3, 4, 1, 5, 2])
    else:
        blocks = shapes.transpose(shapes.reshape(x, [batch, channels, block, block, height, width]), [0, 1, 4, 2, 5, 3])
    return shapes.reshape(blocks, [batch, channels, height * block, width * block])


@TABLE.converts("SpaceToDepth")
def space_to_depth(call: OnnxCall) -> Value:
    x, block = call.ranked(0, 4, 4), call.positive("blocksize")
    batch, channels, height, width = x.shape
    blocks = shapes.reshape(x, [batch, channels, height // block, block, width // block, block])
    order = call.choice("mode", {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}, "DCR")
    shape = [batch, channels * block * block, height // block, width // block]
    return shapes.reshape(shapes.transpose(blocks, order), shape)
