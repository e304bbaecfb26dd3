"""Sliding windows and pooling. Images are [batch, *space, channels]."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from niello.errors import ShapeError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, is_nan, unary, where, widened
from niello.ir.composites.functions import power
from niello.ir.composites.reductions import reduce, size_as
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import INT32, INT64, Number
from niello.ir.primitives import Windows
from niello.ir.scalar import ScalarOp


@dataclass(frozen=True)
class Window:
    """How a window slides. Each field has one entry for each spatial axis."""

    shape: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    @property
    def spans(self) -> Shape:
        return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(self.shape, self.dilations))

    def check_steps(self, image: Value) -> None:
        lists = (self.shape, self.strides, self.dilations, self.before, self.after)
        if any(len(entries) != image.rank - 2 for entries in lists):
            raise ShapeError(f"window, strides, dilations and padding must each have {image.rank - 2} spatial axes")
        for amount in (*self.shape, *self.strides, *self.dilations):
            image.builder.require(1, "<=", amount, "window sizes, strides and dilations must be positive")

    def check(self, image: Value) -> None:
        self.check_steps(image)
        for amount in (*self.before, *self.after):
            image.builder.require(0, "<=", amount, "padding may not be negative")
        problem = f"a window that spans {list(self.spans)} does not fit the padded {list(image.shape[1:-1])}"
        for extent, low, high, span in zip(image.shape[1:], self.before, self.after, self.spans):
            image.builder.require(span, "<=", low + extent + high, problem)

    def positions(self, image: Value, divide: Callable[[Dim, Dim], Dim] = dims.floor_div) -> Shape:
        """How often it stops along each axis. If `divide` rounds up, the last one may overhang the padding."""
        axes = zip(self.before, image.shape[1:], self.after, self.spans, self.strides)
        return tuple(divide(low + extent + high - span, stride) + 1 for low, extent, high, span, stride in axes)

    def ceil_mode_positions(self, image: Value) -> Shape:
        """As many as cover the image, but none that would start in the padding at the end."""
        counts = []
        for extent, low, high, span, stride in zip(image.shape[1:], self.before, self.after, self.spans, self.strides):
            room = low + extent + high - span + stride
            image.builder.require(1, "<=", room, f"a window that spans {span} does not fit an axis of size {extent}")
            counts.append(dims.ceil_div(dims.minimum(room, low + extent), stride))
        return tuple(counts)

    def reaching(self, image: Value, positions: Shape) -> Window:
        """This window, with the further padding at the end that it needs to stop at so many `positions`."""
        ends = [(count - 1) * stride + span for count, stride, span in zip(positions, self.strides, self.spans)]
        needed = [end - low - extent for end, low, extent in zip(ends, self.before, image.shape[1:])]
        return replace(self, after=tuple(map(dims.maximum, needed, self.after)))


def channels_last(x: Value) -> Value:
    if x.rank < 3:
        raise ShapeError(f"an image needs a batch, channels and a spatial axis, but the shape is {list(x.shape)}")
    return shapes.move_axis(x, 1, x.rank - 1)


def channels_first(image: Value) -> Value:
    return shapes.move_axis(image, image.rank - 1, 1)


def patches(image: Value, window: Window, positions: Shape | None = None, fill: Number = 0) -> Value:
    """The windows as [batch, *positions, *window, channels]. `positions` overrides how many there are."""
    if positions is not None:
        window.check_steps(image)
        window = window.reaching(image, positions)
    window.check(image)
    padded = shapes.pad(image, (0, *window.before, 0), (0, *window.after, 0), fill)
    windows = padded.then(Windows(window.shape, window.strides, window.dilations))
    for axis, count in enumerate(positions or (), 1):
        windows = shapes.narrow(windows, axis, 0, count)
    return windows


def pool(image: Value, op: ScalarOp, window: Window, positions: Shape | None = None) -> Value:
    """Reduce each window. Padding never affects the result. `positions` overrides how many windows there are."""
    windows = patches(image, window, positions, op.start(image.dtype))
    taps = range(image.rank - 1, windows.rank - 1)
    return shapes.squeeze(reduce(windows, op, taps), taps)


def pool_positions(image: Value, window: Window, positions: Shape | None = None) -> Value:
    """Where in its plane each window's maximum is: the first one, or else the last NaN."""
    builder, space = image.builder, image.shape[1:-1]
    count = dims.product(space)
    dtype = INT32 if dims.at_most(count, 2**31 - 1) else INT64
    places = shapes.reshape(cast(builder.iota([count]), dtype), (1, *space, 1))
    beyond = dtypes.highest(dtype)
    places = patches(places, window, positions, beyond)
    values = patches(image, window, positions, dtypes.lowest(image.dtype))
    taps = range(image.rank - 1, values.rank - 1)
    largest = shapes.unsqueeze(pool(image, scalar.MAX, window, positions), taps)
    first = reduce(where(is_nan(values), -1 - places, where(values.equals(largest), places, beyond)), scalar.MIN, taps)
    return cast(shapes.squeeze(where(first < 0, -1 - first, first), taps), INT64)


@widened
def average_pool(image: Value, window: Window, positions: Shape | None = None, count_padding: bool = False) -> Value:
    total = pool(image, scalar.ADD, window, positions)
    return total / tap_counts(image, window, total.shape[1:-1], count_padding)


def tap_counts(image: Value, window: Window, positions: Shape, count_padding: bool) -> Value:
    """What an average divides by. Declared padding counts if asked. The overhang beyond it never does."""
    if window.reaching(image, positions) == window and (count_padding or not any(window.before + window.after)):
        return size_as(dims.product(window.shape), image)
    space = image.shape[1:-1]
    if count_padding:
        space = tuple(low + extent + high for low, extent, high in zip(window.before, space, window.after))
        window = replace(window, before=(0,) * len(space), after=(0,) * len(space))
    ones = image.builder.broadcast(cast(image.builder.constant(1), image.dtype), (1, *space, 1))
    return pool(ones, scalar.ADD, window, positions)


@widened
def lp_pool(image: Value, order: int, window: Window, positions: Shape | None = None) -> Value:
    """The `order`-norm of each window."""
    total = pool(power(abs(image), image.builder.constant(order, image.dtype)), scalar.ADD, window, positions)
    return unary(scalar.SQRT, total) if order == 2 else power(total, image.builder.constant(1 / order, image.dtype))
