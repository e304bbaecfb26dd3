"""Resizing, one axis at a time. Coordinates are float64 vectors that say where in the source each result lies."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, clamp, maximum, unary, where
from niello.ir.composites.indexing import take
from niello.ir.composites.reductions import reduce
from niello.ir.composites.rounding import round_half_down
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float

Rounding = Callable[[Value], Value]
_MOST_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class Filter:
    """`weight` is a function of the distance from a sample. It is 0 from `radius` on."""

    radius: Dim
    weight: Callable[[Value], Value]


LINEAR = Filter(1, lambda distance: maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys's cubic convolution, whose slope at distance 1 is `a`."""

    def weight(d: Value) -> Value:
        return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))

    return Filter(2, weight)


def sort_key(x: Value, axis: int, size: Dim) -> tuple[bool, int]:
    """Sorts the axes so that the last, whose elements are picked one by one, is resized while `x` is smallest."""
    shrinks = dims.at_most(size, x.shape[axis])
    return not shrinks, axis if shrinks else -axis


def half_pixel(x: Value, axis: int, size: Dim) -> Value:
    """The coordinates of `size` pixels that cover the same stretch as `axis` does."""
    old, new = (cast(x.builder.sizes(count), FLOAT64) for count in (x.shape[axis], size))
    return (cast(x.builder.iota([size]), FLOAT64) + 0.5) * old / new - 0.5


def nearest(x: Value, axis: int, coordinates: Value, rounding: Rounding = round_half_down) -> Value:
    return take(x, _inside(x, axis, rounding(coordinates)), axis)


def interpolate(x: Value, axis: int, coordinates: Value, filter_: Filter, exclude_outside: bool = False) -> Value:
    """Filter a float tensor. Beyond the ends the edge repeats, unless such samples are excluded."""
    builder, taps = x.builder, 2 * filter_.radius
    centres = shapes.unsqueeze(coordinates, [1])
    offsets = cast(builder.iota([taps]) + builder.sizes(1 - filter_.radius), FLOAT64)
    samples = unary(scalar.FLOOR, centres) + offsets
    positions = _inside(x, axis, samples)
    weights = filter_.weight(abs(samples - centres))
    if exclude_outside:
        weights = where(cast(positions, FLOAT64).equals(samples), weights, 0)
    weights = cast(weights / reduce(weights, scalar.ADD, [1]), x.dtype)
    if isinstance(taps, int) and taps <= _MOST_UNROLLED_TAPS:
        pairs = zip(shapes.unstack(positions, taps, 1), shapes.unstack(weights, taps, 1))
        terms = (take(x, position, axis) * shapes.along(weight, axis, x.rank) for position, weight in pairs)
        return functools.reduce(operator.add, terms)
    weights = shapes.reshape(weights, shapes.replaced([1] * x.rank, axis, *weights.shape))
    return shapes.squeeze(reduce(take(x, positions, axis) * weights, scalar.ADD, [axis + 1]), [axis + 1])


def in_floats(x: Value, function: Callable[[Value], Value]) -> Value:
    """Interpolate in float32 or wider. Integer results are rounded to the nearest, and saturate."""
    result = function(cast(x, FLOAT32 if x.dtype.itemsize < 4 or x.dtype == FLOAT32 else FLOAT64))
    return cast(result if is_float(x.dtype) else unary(scalar.ROUND_EVEN, result), x.dtype)


def _inside(x: Value, axis: int, samples: Value) -> Value:
    x.builder.require(dims.minimum(samples.shape[0], 1), "<=", x.shape[axis], f"cannot resize the empty axis {axis}")
    return clamp(cast(samples, INT64), 0, x.builder.sizes(x.shape[axis] - 1))
