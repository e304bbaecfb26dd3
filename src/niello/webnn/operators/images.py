"""Convolution, pooling and resampling.

A layout spells the order of the axes. Pairs are height and width, and `padding` is top, bottom, left and right.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Literal, get_args

from niello.errors import ArgumentError, ShapeError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import products, resampling, shapes, transposed, windows
from niello.ir.composites.elementwise import where
from niello.ir.composites.windows import Window
from niello.ir.dims import Dim, Shape
from niello.webnn import arguments, descriptors
from niello.webnn.limits import ANY, FLOATS, Limit
from niello.webnn.operand import MLOperand
from niello.webnn.recording import Family, Recorder, operator, value_of

Layout = Literal["nchw", "nhwc"]
FilterLayout = Literal["oihw", "hwio", "ohwi", "ihwo"]
TransposedFilterLayout = Literal["iohw", "hwoi", "ohwi"]
Rounding = Literal["floor", "ceil"]
Interpolation = Literal["nearest-neighbor", "linear"]
Pooling = Callable[[Value, Window, Shape], Value]

_IMAGE = FLOATS.of_rank(4)


def _l2_pool(image: Value, window: Window, positions: Shape) -> Value:
    return windows.lp_pool(image, 2, window, positions)


def _max_pool(image: Value, window: Window, positions: Shape) -> Value:
    return windows.pool(image, scalar.MAX, window, positions)


@Family
def _pool(
    pooling: Pooling,
    self: Recorder,
    input: MLOperand,
    *,
    window_dimensions: Sequence[int] | None = None,
    padding: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    layout: Layout = "nchw",
    output_shape_rounding: Rounding = "floor",
    output_sizes: Sequence[int] | None = None,
    label: str = "",
) -> MLOperand:
    image = _channels_last(input, layout)
    shape = image.shape[1:3]
    if window_dimensions is not None:
        shape = arguments.wholes("window_dimensions", window_dimensions, 2, least=1)
    window = _window(shape, padding, strides, dilations)
    window.check(image)
    fewest, most = window.positions(image), window.positions(image, dims.ceil_div)
    rounding = arguments.choice("output_shape_rounding", output_shape_rounding, get_args(Rounding))
    positions = fewest if rounding == "floor" else most
    if output_sizes is not None:
        positions = arguments.wholes("output_sizes", output_sizes, 2, least=1)
        for low, count, high in zip(fewest, positions, most):
            if not (image.builder.decide(low, "<=", count) and image.builder.decide(count, "<=", high)):
                raise ShapeError(f"output_sizes {list(positions)} are neither {list(fewest)} nor {list(most)}")
    result = _zero_where_empty(pooling(image, window, positions), image, window)
    return MLOperand(_reorder(result, "nhwc", layout))


class ImageOperators(Recorder):
    @operator(_IMAGE, bias=FLOATS.of_rank(1))
    def conv2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        *,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: FilterLayout = "oihw",
        bias: MLOperand | None = None,
        label: str = "",
    ) -> MLOperand:
        """Convolve. The filter's "i" axis has the input channels of one group, and its "o" axis all the outputs."""
        image = _channels_last(input, input_layout)
        weights = _filter(filter, filter_layout, get_args(FilterLayout))
        window = _window(weights.shape[:2], padding, strides, dilations)
        result = products.conv(image, weights, window, arguments.whole("groups", groups, least=1), value_of(bias))
        return MLOperand(_reorder(result, "nhwc", input_layout))

    @operator(_IMAGE, bias=FLOATS.of_rank(1))
    def conv_transpose2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        *,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        output_padding: Sequence[int] = (0, 0),
        output_sizes: Sequence[int | str] | None = None,
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: TransposedFilterLayout = "iohw",
        bias: MLOperand | None = None,
        label: str = "",
    ) -> MLOperand:
        """The transpose of a convolution. The filter's "i" axis has all input channels, its "o" axis a group's outputs.

        `padding` is cut off the result. `output_padding`, or else `output_sizes`, extends it by less than a stride.
        """
        image = _channels_last(input, input_layout)
        weights = _filter(filter, filter_layout, get_args(TransposedFilterLayout))
        window = _window(weights.shape[:2], padding, strides, dilations)
        full = transposed.full_extents(image, window)
        least = [extent - low - high for extent, low, high in zip(full, window.before, window.after)]
        extra: Shape = arguments.wholes("output_padding", output_padding, 2)
        problem = f"output_padding {list(extra)} must be below the strides {list(window.strides)}"
        if output_sizes is not None:
            extra = tuple(size - low for size, low in zip(self._sizes("output_sizes", output_sizes, 2), least))
            problem = f"output_sizes {list(output_sizes)} must exceed {least} by less than a stride"
        for amount, stride in zip(extra, window.strides):
            self._ir.require(0, "<=", amount, problem)
            self._ir.require(amount + 1, "<=", stride, problem)
        window = replace(window, after=tuple(high - amount for high, amount in zip(window.after, extra)))
        groups = arguments.whole("groups", groups, least=1)
        result = transposed.conv_transpose(image, weights, window, groups, value_of(bias))
        return MLOperand(_reorder(result, "nhwc", input_layout))

    average_pool2d = _pool(
        _IMAGE,
        windows.average_pool,
        "The mean of each window, which by default is the whole image. Padding does not count.",
    )
    l2_pool2d = _pool(
        _IMAGE, _l2_pool, "The root of the sum of the squares of each window, which by default is the whole image."
    )
    max_pool2d = _pool(
        ANY.of_rank(4),
        _max_pool,
        "The largest element of each window, which by default is the whole image. Padding does not count.",
    )

    @operator(Limit((*FLOATS.data_types, "int8", "uint8")).of_rank(4))
    def resample2d(
        self,
        input: MLOperand,
        *,
        mode: Interpolation = "nearest-neighbor",
        scales: Sequence[float] = (1.0, 1.0),
        sizes: Sequence[int | str] | None = None,
        axes: Sequence[int] = (2, 3),
        label: str = "",
    ) -> MLOperand:
        """Resize two axes to `sizes`, or else by `scales` and rounding down. Pixels have their centres at halves."""
        x = input._value
        arguments.choice("mode", mode, get_args(Interpolation))
        axes = arguments.axes(arguments.items("axes", axes), 4, length=2)
        factors = [arguments.finite("each of scales", scale) for scale in arguments.items("scales", scales, 2)]
        if min(factors) <= 0:
            raise ArgumentError(f"scales must be positive, not {factors}")
        scaled = [_scaled(x.shape[axis], factor) for axis, factor in zip(axes, factors)]
        wanted = dict(zip(axes, scaled if sizes is None else self._sizes("sizes", sizes, 2)))
        descriptors.check_size([wanted.get(axis, extent) for axis, extent in enumerate(x.shape)], x.dtype)

        def resize(image: Value) -> Value:
            for axis, size in sorted(wanted.items(), key=lambda move: resampling.sort_key(x, *move)):
                if size == image.shape[axis]:
                    continue
                coordinates = resampling.half_pixel(image, axis, size)
                if mode == "linear":
                    image = resampling.interpolate(image, axis, coordinates, resampling.LINEAR)
                else:
                    image = resampling.nearest(image, axis, coordinates)
            return image

        return MLOperand(resampling.in_floats(x, resize) if mode == "linear" else resize(x))


def _reorder(x: Value, old: str, new: str) -> Value:
    return shapes.transpose(x, [old.index(letter) for letter in new])


def _channels_last(input: MLOperand, layout: str) -> Value:
    return _reorder(input._value, arguments.choice("the layout", layout, get_args(Layout)), "nhwc")


def _filter(filter: MLOperand, layout: str, layouts: Sequence[str]) -> Value:
    return _reorder(filter._value, arguments.choice("filter_layout", layout, layouts), "hwio")


def _window(shape: Shape, padding: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Window:
    top, bottom, left, right = arguments.wholes("padding", padding, 4)
    steps = arguments.wholes("strides", strides, 2, least=1), arguments.wholes("dilations", dilations, 2, least=1)
    return Window(shape, *steps, (top, left), (bottom, right))


def _zero_where_empty(pooled: Value, image: Value, window: Window) -> Value:
    """A window that holds only padding has neither a mean nor a maximum."""
    space, positions = image.shape[1:3], pooled.shape[1:3]
    axes = zip(window.before, window.reaching(image, positions).after, window.spans, window.dilations, space)
    if all(
        dims.at_most(dims.maximum(low, high) + 1, span) and (dilation == 1 or dims.at_most(dilation, extent))
        for low, high, span, dilation, extent in axes
    ):
        return pooled
    inside = image.builder.broadcast(image.builder.constant(1, dtypes.INT32), (1, *space, 1))
    return where(windows.pool(inside, scalar.MAX, window, positions) > 0, pooled, 0)


def _scaled(extent: Dim, factor: float) -> Dim:
    # The scale is read as the fraction that was meant: 100 * 0.29 is 28.999... in floats.
    ratio = Fraction(factor).limit_denominator(1_000_000)
    return dims.floor_div(extent * ratio.numerator, ratio.denominator)
