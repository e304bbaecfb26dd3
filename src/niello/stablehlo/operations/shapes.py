"""Constants, and the operations that only rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence

from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.stablehlo.hlo_call import HloCall, converts


@converts("constant", "arith.constant")
def constant(call: HloCall) -> Value:
    array = call["value"]
    if any(array.strides):
        return call.builder.constant(array)
    return call.builder.broadcast(call.builder.constant(array.flat[0]), array.shape)


@converts("iota", "dynamic_iota")
def iota(call: HloCall, shape: Value | None = None) -> Value:
    return cast(call.builder.iota(call.sizes(shape) if shape else call.shape, call["iota_dimension"]), call.dtype)


@converts("get_dimension_size")
def get_dimension_size(call: HloCall, x: Value) -> Value:
    return call.builder.sizes(x.shape[call["dimension"]])


@converts("reshape", "dynamic_reshape")
def reshape(call: HloCall, x: Value, shape: Value | None = None) -> Value:
    return x if _keeps_scalar(call) else shapes.reshape(x, call.sizes(shape) if shape else call.shape)


@converts("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(call: HloCall, x: Value, shape: Value | None = None) -> Value:
    call.disregard("known_expanding_dimensions", "known_nonexpanding_dimensions")
    if _keeps_scalar(call):
        return x
    return spread(x, call["broadcast_dimensions"], call.sizes(shape) if shape else call.shape)


@converts("broadcast")
def broadcast(call: HloCall, x: Value) -> Value:
    return call.builder.broadcast(x, (*call["broadcast_sizes"], *x.shape))


@converts("transpose")
def transpose(call: HloCall, x: Value) -> Value:
    return shapes.transpose(x, call["permutation"])


@converts("reverse")
def reverse(call: HloCall, x: Value) -> Value:
    return shapes.reverse(x, call["dimensions"])


@converts("concatenate")
def concatenate(call: HloCall, *parts: Value) -> Value:
    return shapes.concat(parts, call["dimension"])


@converts("slice", "real_dynamic_slice")
def slice_(call: HloCall, x: Value, *bounds: Value) -> Value:
    starts, limits, steps = (
        map(call.sizes, bounds) if bounds else (call[x] for x in ("start_indices", "limit_indices", "strides"))
    )
    for axis, (start, limit, step) in enumerate(zip(starts, limits, dims.concrete(steps))):
        for low, high in ((0, start), (start, limit), (limit, x.shape[axis])):
            call.builder.require(low, "<=", high, f"{start}:{limit} is outside axis {axis} of {list(x.shape)}")
        x = shapes.narrow(x, axis, start, dims.ceil_div(limit - start, step), step)
    return x


@converts("pad", "dynamic_pad")
def pad(call: HloCall, x: Value, fill: Value, *amounts: Value) -> Value:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    before, after, between = map(call.sizes, amounts) if amounts else (call[name] for name in names)
    return padded(x, cast(fill, x.dtype), before, after, between)


def spread(x: Value, axes: Sequence[int], shape: Sequence[Dim]) -> Value:
    """Broadcast `x` to `shape`, in which its own axes become `axes`."""
    x = shapes.transpose(x, sorted(range(x.rank), key=axes.__getitem__))
    return x.builder.broadcast(shapes.unsqueeze(x, set(range(len(shape))) - set(axes)), tuple(shape))


def padded(x: Value, fill: Value, before: Sequence[Dim], after: Sequence[Dim], between: Sequence[Dim]) -> Value:
    """Put `fill` between the elements, and then around them. A negative amount at an edge cuts."""
    for axis, gap in enumerate(between):
        if gap != 0 and (count := x.shape[axis]) != 0:
            runs, none = shapes.unsqueeze(x, [axis + 1]), [0] * (x.rank + 1)
            runs = shapes.pad(runs, none, shapes.replaced(none, axis + 1, gap), fill)
            joined = shapes.reshape(runs, shapes.replaced(x.shape, axis, count * (gap + 1)))
            x = shapes.narrow(joined, axis, 0, dims.maximum(count * (gap + 1) - gap, 0))
    counts = [low + extent + high for low, extent, high in zip(before, x.shape, after)]
    x = shapes.pad(x, [dims.maximum(low, 0) for low in before], [dims.maximum(high, 0) for high in after], fill)
    for axis, (low, count) in enumerate(zip(before, counts)):
        x.builder.require(0, "<=", count, "the padding cuts off more than there is")
        x = shapes.narrow(x, axis, dims.maximum(-low, 0), count)
    return x


def _keeps_scalar(call: HloCall) -> bool:
    """In a region that is applied element by element, such a scalar stands for a whole tensor."""
    return call.operation.operands[0].shape == call.operation.results[0].shape == ()
