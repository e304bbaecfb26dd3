"""Reductions, and the normalisations built on them. Reduced axes stay, with size 1."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, is_nan, unary, where, widened
from niello.ir.composites.functions import log1p
from niello.ir.dims import Dim
from niello.ir.dtypes import is_float
from niello.ir.primitives import Reduce, Scan
from niello.ir.scalar import ScalarOp

Reducer = Callable[[Value, Collection[int]], Value]


@widened
def reduce(x: Value, op: ScalarOp, axes: Collection[int]) -> Value:
    needed = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
    return x.then(Reduce(op, needed)) if needed else x


def by(op: ScalarOp) -> Reducer:
    return lambda x, axes: reduce(x, op, axes)


@widened
def scan(x: Value, op: ScalarOp, axis: int) -> Value:
    return x.then(Scan(op, axis))


def cumulative(x: Value, op: ScalarOp, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
    """A scan that may leave each element out of its own result, and may run from the end."""
    if reverse:
        return shapes.reverse(cumulative(shapes.reverse(x, [axis]), op, axis, exclusive), [axis])
    if exclusive:
        shifted = shapes.pad(x, shapes.replaced([0] * x.rank, axis, 1), [0] * x.rank, op.start(x.dtype))
        x = shapes.narrow(shifted, axis, 0, x.shape[axis])
    return scan(x, op, axis)


def size_as(size: Dim, like: Value) -> Value:
    """A size as a scalar of the same type as `like`."""
    return cast(like.builder.sizes(size), like.dtype)


@widened
def mean(x: Value, axes: Collection[int]) -> Value:
    return reduce(x, scalar.ADD, axes) / size_as(dims.product(x.shape[axis] for axis in axes), x)


@widened
def sum_of_squares(x: Value, axes: Collection[int]) -> Value:
    return reduce(x * x, scalar.ADD, axes)


def l1_norm(x: Value, axes: Collection[int]) -> Value:
    return reduce(abs(x), scalar.ADD, axes)


@widened
def l2_norm(x: Value, axes: Collection[int]) -> Value:
    return unary(scalar.SQRT, sum_of_squares(x, axes))


@widened
def log_sum(x: Value, axes: Collection[int]) -> Value:
    return unary(scalar.LOG, reduce(x, scalar.ADD, axes))


@widened
def log_sum_exp(x: Value, axes: Collection[int]) -> Value:
    largest = reduce(x, scalar.MAX, axes)
    shift = where(abs(largest) < math.inf, largest, 0)  # Subtracting an infinity from itself would give NaN.
    return log_sum(unary(scalar.EXP, x - shift), axes) + shift


def arg_extreme(x: Value, op: ScalarOp, axis: int, last: bool = False) -> Value:
    """The int64 position of the largest (`op` is MAX) or smallest element. NaN counts as the extreme."""
    x.builder.require(1, "<=", x.shape[axis], f"axis {axis} of {list(x.shape)} is empty")
    is_extreme = x.equals(reduce(x, op, [axis]))
    if is_float(x.dtype):
        is_extreme = is_extreme | is_nan(x)
    positions = x.builder.iota(x.shape, axis)
    if last:
        return reduce(where(is_extreme, positions, -1), scalar.MAX, [axis])
    return reduce(where(is_extreme, positions, x.builder.sizes(x.shape[axis])), scalar.MIN, [axis])


@widened
def softmax(x: Value, axes: Collection[int]) -> Value:
    weights = unary(scalar.EXP, x - reduce(x, scalar.MAX, axes))
    return weights * (1 / reduce(weights, scalar.ADD, axes))


@widened
def log_softmax(x: Value, axes: Collection[int]) -> Value:
    shifted = x - reduce(x, scalar.MAX, axes)
    # The largest element adds exactly 1 to the sum. Leaving that out keeps a log-probability near 0 accurate.
    is_largest = shifted.equals(0)
    ties = reduce(cast(is_largest, x.dtype), scalar.ADD, axes) - 1
    return shifted - log1p(reduce(where(is_largest, 0, unary(scalar.EXP, shifted)), scalar.ADD, axes) + ties)


def moments(x: Value, axes: Collection[int], epsilon: float) -> tuple[Value, Value]:
    """The mean, and the factor that gives unit variance."""
    centred = x - (centre := mean(x, axes))
    return centre, 1 / unary(scalar.SQRT, mean(centred * centred, axes) + epsilon)


@widened
def normalize(
    x: Value, axes: Collection[int], epsilon: float, scale: Value | None = None, bias: Value | None = None
) -> Value:
    """Zero mean and unit variance over `axes`: layer, instance and group normalisation."""
    centre, factor = moments(x, axes, epsilon)
    result = (x - centre) * factor
    result = result if scale is None else result * x.builder.broadcast(scale, x.shape)
    return result if bias is None else result + x.builder.broadcast(bias, x.shape)


@widened
def rms_normalize(x: Value, axes: Collection[int], epsilon: float) -> Value:
    return x * (1 / unary(scalar.SQRT, mean(x * x, axes) + epsilon))


@widened
def batch_norm(
    x: Value, axis: int, centre: Value, variance: Value, epsilon: float, scale: Value | None, bias: Value | None
) -> Value:
    """All but `x` are vectors along `axis`."""

    def spread(vector: Value) -> Value:
        return x.builder.broadcast(shapes.along(vector, axis, x.rank), x.shape)

    deviation = unary(scalar.SQRT, variance + epsilon)
    result = (x - spread(centre)) * spread(1 / deviation if scale is None else scale / deviation)
    return result if bias is None else result + spread(bias)


def folded_batch_norm(
    x: Value, axis: int, centre: Value, variance: Value, epsilon: float, scale: Value | None, bias: Value | None
) -> Value:
    """`batch_norm` rounded as PyTorch does: one multiplication and one addition, by vectors that fold to constants."""
    factor = (1 if scale is None else scale) / unary(scalar.SQRT, variance + epsilon)
    offset = (0 if bias is None else bias) - centre * factor
    return x * shapes.along(factor, axis, x.rank) + shapes.along(offset, axis, x.rank)
