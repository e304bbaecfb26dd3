"""Linear quantisation. Scales and zero points broadcast to the tensor that they describe."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from niello.errors import ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import codes, shapes
from niello.ir.composites.elementwise import cast, unary
from niello.ir.dims import Shape
from niello.ir.dtypes import CODED, CODED_INTEGERS, FLOAT32, FLOAT64, INT32, INT64, is_float
from niello.ir.node import Primitive
from niello.ir.primitives import Cast, Reshape, Transpose

# A product of two 8-bit tensors, less their zero points, is sure to fit an int32 up to this depth.
_DEEPEST_EXACT = (2**31 - 1) // 255**2


@dataclass(frozen=True, eq=False)
class Dequantized(Value):
    """float32 values that remember being `steps * scale`, so that a product of two can be taken on the integers."""

    steps: Value
    scale: Value  # Of the same rank.

    def then(self, op: Primitive, *others: Value) -> Value:
        result = super().then(op, *others)
        if isinstance(op, Transpose):
            return Dequantized(self.builder, result.node, self.steps.then(op), self.scale.then(op))
        if isinstance(op, Reshape) and self.scale.node.size == 1:
            scale = shapes.reshape(self.scale, [1] * result.rank)
            return Dequantized(self.builder, result.node, self.steps.then(op), scale)
        return result


@dataclass(frozen=True, eq=False)
class Blocked(Value):
    """A matrix of any floats that remembers being the first rows of a `packed` one, which a product then reads."""

    packed: Value
    is_transposed: bool = False

    def then(self, op: Primitive, *others: Value) -> Value:
        result = super().then(op, *others)
        if op == Transpose((1, 0)):
            return replace(self, node=result.node, is_transposed=not self.is_transposed)
        return replace(self, node=result.node) if isinstance(op, Cast) and is_float(op.dtype) else result


def factored(a: Value, b: Value, summed: Collection[int]) -> tuple[Value, Value, Value] | None:
    """The integers of both and one scale, if the scales can leave a sum over the axes `summed` of `b`."""
    if not (isinstance(a, Dequantized) and isinstance(b, Dequantized)):
        return None
    is_uniform = a.scale.node.size == 1 and all(b.scale.shape[axis] == 1 for axis in summed)
    if not is_uniform or not dims.at_most(dims.product(b.shape[axis] for axis in summed), _DEEPEST_EXACT):
        return None
    return a.steps, b.steps, shapes.reshape(a.scale, ()) * b.scale


def quantize(x: Value, scale: Value, zero_point: Value, *, saturates: bool = True) -> Value:
    """Rounds half to even. The result has the zero point's type, and only a narrow float may not saturate."""
    steps, dtype = x / x.builder.broadcast(scale, x.shape), zero_point.dtype
    if dtype in CODED_INTEGERS or dtype not in CODED:
        steps = unary(scalar.ROUND_EVEN, steps)
    exact = FLOAT32 if dtype.itemsize <= 2 else FLOAT64
    if (known := zero_point.known) is None or known.size != 1 or known.any():
        steps = cast(steps, exact) + x.builder.broadcast(codes.convert(zero_point, exact), x.shape)
    return codes.saturated(steps, dtype) if dtype in CODED_INTEGERS else codes.convert(steps, dtype, saturates)


def centred(x: Value, zero_point: Value | None) -> Value:
    """`x - zero_point`, in a type that holds every such difference."""
    wide = FLOAT32 if is_float(x.dtype) else INT32 if x.dtype.itemsize < 4 else INT64
    return cast(x, wide) if zero_point is None else cast(x, wide) - x.builder.broadcast(cast(zero_point, wide), x.shape)


def dequantize(x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    """The result has the scale's type."""
    x = codes.decode(x)
    steps = centred(x, None if zero_point is None else codes.decode(zero_point))
    result = cast(cast(steps, FLOAT32) * x.builder.broadcast(cast(scale, FLOAT32), x.shape), scale.dtype)
    if x.dtype.itemsize > 1 or result.dtype != FLOAT32 or result.shape != x.shape:
        return result
    return Dequantized(x.builder, result.node, steps, shapes.unsqueeze(scale, range(x.rank - scale.rank)))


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
