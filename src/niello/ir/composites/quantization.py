"""Linear quantisation. Scales and zero points broadcast to the tensor that they describe."""

from __future__ import annotations

from niello.errors import ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, unary
from niello.ir.dims import Shape
from niello.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64


def quantize(x: Value, scale: Value, zero_point: Value) -> Value:
    """Rounds half to even and saturates. The result has the zero point's type."""
    steps = unary(scalar.ROUND_EVEN, x / x.builder.broadcast(scale, x.shape))
    exact = FLOAT32 if zero_point.dtype.itemsize <= 2 else FLOAT64
    return cast(cast(steps, exact) + x.builder.broadcast(cast(zero_point, exact), x.shape), zero_point.dtype)


def centred(x: Value, zero_point: Value | None) -> Value:
    """`x - zero_point`, in an integer type that holds every such difference."""
    wide = INT32 if x.dtype.itemsize < 4 else INT64
    return cast(x, wide) if zero_point is None else cast(x, wide) - x.builder.broadcast(cast(zero_point, wide), x.shape)


def dequantize(x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    """The result has the scale's type."""
    factor = x.builder.broadcast(cast(scale, FLOAT32), x.shape)
    return cast(cast(centred(x, zero_point), FLOAT32) * factor, scale.dtype)


def spread_over_blocks(parameter: Value, shape: Shape) -> Value:
    """Make a scale or zero point broadcast to `shape`, where each of its elements covers one of equal blocks."""
    problem = f"blocks that form {list(parameter.shape)} do not divide {list(shape)}"
    if parameter.rank != len(shape):
        raise ShapeError(problem)
    for axis, (blocks, extent) in enumerate(zip(parameter.shape, shape)):
        if blocks not in (1, extent):
            parameter.builder.require(dims.floor_div(extent, blocks) * blocks, "==", extent, problem)
            parameter = shapes.repeat(parameter, axis, dims.floor_div(extent, blocks))
    return parameter
