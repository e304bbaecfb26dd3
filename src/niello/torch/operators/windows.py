"""Convolution and pooling. PyTorch keeps channels second and the composites keep them last."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from niello.errors import UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import gradients, indexing, products, reductions, shapes, transposed, windows
from niello.ir.composites.elementwise import cast, where
from niello.ir.composites.windows import Window
from niello.ir.dims import Dim
from niello.torch.aten_call import AtenCall, Table

TABLE = Table()
Amounts = int | Sequence[int]


def _image(x: Value, spatial: int) -> Value:
    """With channels last, and a batch axis even if `x` has none."""
    return windows.channels_last(shapes.unsqueeze(x, range(spatial + 2 - x.rank)))


def _laid_out_as(x: Value, image: Value) -> Value:
    return shapes.squeeze(windows.channels_first(image), range(image.rank - x.rank))


def _per_axis(amounts: Any, spatial: int) -> tuple[Any, ...]:
    listed = tuple(amounts) if isinstance(amounts, Sequence) else (amounts,)
    return listed * spatial if len(listed) == 1 else listed


def _window(spatial: int, taps: Sequence[Dim], strides: Amounts, padding: Amounts, dilations: Amounts = 1) -> Window:
    window = Window(*(_per_axis(each, spatial) for each in (taps, strides or taps, dilations, padding, padding)))
    if not dims.is_static(window.strides + window.dilations + window.before):
        raise UnsupportedError("strides, dilations and padding must be fixed")
    return window


@TABLE.converts("convolution")
def convolution(call: AtenCall, x: Value, weights: Value, bias: Value | None, *settings: Any) -> Value:
    strides, padding, dilations, is_transposed, extras, groups = settings
    spatial, taps = weights.rank - 2, range(2, weights.rank)
    image, window = _image(x, spatial), _window(spatial, weights.shape[2:], strides, padding, dilations)
    if not is_transposed:
        return _laid_out_as(x, products.conv(image, shapes.transpose(weights, [*taps, 1, 0]), window, groups, bias))
    window = replace(window, after=tuple(high - extra for high, extra in zip(window.after, _per_axis(extras, spatial))))
    filter_ = shapes.transpose(weights, [*taps, 0, 1])
    return _laid_out_as(x, transposed.conv_transpose(image, filter_, window, groups, bias))


@TABLE.converts("convolution_backward")
def convolution_backward(
    call: AtenCall, gradient: Value, x: Value, weights: Value, *settings: Any
) -> list[Value | None]:
    _, strides, padding, dilations, is_transposed, _, groups, wanted = settings
    spatial = weights.rank - 2
    window = _window(spatial, weights.shape[2:], strides, padding, dilations)
    image, gradient = (_image(call.promoted(each), spatial) for each in (x, gradient))
    filter_ = shapes.transpose(call.promoted(weights), [*range(2, weights.rank), 1, 0])

    def of_image() -> Value:
        if not is_transposed:
            return _laid_out_as(x, gradients.of_conv_image(gradient, filter_, window, groups, image.shape[1:-1]))
        result = products.conv(gradient, filter_, window, groups)
        for axis, extent in enumerate(image.shape[1:-1], 1):  # Output padding may leave room for more.
            result = shapes.narrow(result, axis, 0, extent)
        return _laid_out_as(x, result)

    def of_weights() -> Value:
        pair = (image, gradient) if is_transposed else (gradient, image)
        result = gradients.of_conv_filter(*pair, window, groups)
        return shapes.transpose(result, [spatial + 1, spatial, *range(spatial)])

    def of_bias() -> Value:
        return shapes.reshape(reductions.reduce(gradient, scalar.ADD, range(spatial + 1)), gradient.shape[-1:])

    return [compute() if is_wanted else None for compute, is_wanted in zip((of_image, of_weights, of_bias), wanted)]


def max_pool(spatial: int, call: AtenCall, x: Value, *settings: Any) -> list[Value]:
    *sliding, ceil_mode = settings
    image, window = _image(x, spatial), _window(spatial, *sliding)
    positions = window.ceil_mode_positions(image) if ceil_mode else None
    results = windows.pool(image, scalar.MAX, window, positions), windows.pool_positions(image, window, positions)
    return [_laid_out_as(x, result) for result in results]


def max_pool_backward(spatial: int, call: AtenCall, gradient: Value, x: Value, *settings: Any) -> Value:
    gradient, places = _image(call.promoted(gradient), spatial), _image(settings[-1], spatial)
    return _laid_out_as(x, gradients.of_max_pool(gradient, places, x.shape[-spatial:]))


def average_pool(spatial: int, call: AtenCall, x: Value, *settings: Any) -> Value:
    *sliding, ceil_mode, count_padding, divisor = settings
    image, window = _image(x, spatial), _window(spatial, *sliding)
    positions = window.ceil_mode_positions(image) if ceil_mode else None
    if divisor:
        return _laid_out_as(x, windows.pool(image, scalar.ADD, window, positions) / call.value(divisor))
    return _laid_out_as(x, windows.average_pool(image, window, positions, count_padding))


def average_pool_backward(spatial: int, call: AtenCall, gradient: Value, x: Value, *settings: Any) -> Value:
    *sliding, _, count_padding, divisor = settings
    gradient, image = (_image(call.promoted(each), spatial) for each in (gradient, x))
    window = _window(spatial, *sliding)
    counts = call.promoted(divisor or windows.tap_counts(image, window, gradient.shape[1:-1], count_padding))
    return _laid_out_as(x, gradients.of_sum_pool(gradient / counts, window, image.shape[1:-1]))


@TABLE.converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(call: AtenCall, x: Value, counts: Sequence[Dim]) -> Value:
    builder, x = call.builder, call.promoted(x)
    for axis, count in enumerate(counts, x.rank - len(counts)):
        extent = x.shape[axis]
        if extent % count == 0:
            runs = shapes.reshape(x, shapes.replaced(x.shape, axis, count, extent // count))
        else:
            # The windows differ in length and overlap. Each is read at the longest's length, and masked.
            grid = (count, extent // count + 2)
            old, new, window = builder.sizes(extent), builder.sizes(count), builder.iota(grid, 0)
            taps, end = window * old / new + builder.iota(grid, 1), ((window + 1) * old + new - 1) / new
            inside = shapes.reshape(taps < end, grid + (1,) * (x.rank - axis - 1))
            share = cast(inside, x.dtype) / reductions.mean(cast(inside, x.dtype), [1])
            runs = where(inside, indexing.take(x, where(taps < end, taps, 0), axis) * share, 0)
        x = shapes.squeeze(reductions.mean(runs, [axis + 1]), [axis + 1])
    return x


def adaptive_average_pool_backward(spatial: int, call: AtenCall, gradient: Value, x: Value) -> Value:
    builder, gradient = call.builder, call.promoted(gradient)
    for axis in range(x.rank - spatial, x.rank):
        extent, count = x.shape[axis], gradient.shape[axis]
        if extent % count == 0:
            gradient = shapes.repeat(gradient / call.promoted(extent // count), axis, extent // count)
            continue
        grid = (count, extent) + (1,) * (x.rank - axis - 1)
        old, new, window, pixel = builder.sizes(extent), builder.sizes(count), *(builder.iota(grid, k) for k in (0, 1))
        begin, end = window * old / new, ((window + 1) * old + new - 1) / new
        shares = shapes.unsqueeze(gradient, [axis + 1]) / call.promoted(end - begin)
        sums = reductions.reduce(where((begin <= pixel) & (pixel < end), shares, 0), scalar.ADD, [axis])
        gradient = shapes.squeeze(sums, [axis])
    return gradient


for _spatial in (2, 3):
    TABLE[f"adaptive_max_pool{_spatial}d_backward"] = functools.partial(max_pool_backward, _spatial)
    TABLE[f"max_pool{_spatial}d_with_indices_backward"] = functools.partial(max_pool_backward, _spatial)
    TABLE[f"avg_pool{_spatial}d_backward"] = functools.partial(average_pool_backward, _spatial)
    TABLE[f"max_pool{_spatial}d_with_indices"] = functools.partial(max_pool, _spatial)
    TABLE[f"avg_pool{_spatial}d"] = functools.partial(average_pool, _spatial)
    TABLE[f"_adaptive_avg_pool{_spatial}d_backward"] = functools.partial(adaptive_average_pool_backward, _spatial)
