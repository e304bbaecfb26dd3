"""Convolution and pooling. PyTorch keeps channels second and the composites keep them last."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from niello.errors import UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, products, reductions, shapes, transposed, windows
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


def max_pool(spatial: int, call: AtenCall, x: Value, *settings: Any) -> tuple[Value, None]:
    *sliding, ceil_mode = settings
    image, window = _image(x, spatial), _window(spatial, *sliding)
    positions = window.ceil_mode_positions(image) if ceil_mode else None
    return _laid_out_as(x, windows.pool(image, scalar.MAX, window, positions)), None


def average_pool(spatial: int, call: AtenCall, x: Value, *settings: Any) -> Value:
    *sliding, ceil_mode, count_padding, divisor = settings
    image, window = _image(x, spatial), _window(spatial, *sliding)
    positions = window.ceil_mode_positions(image) if ceil_mode else None
    if divisor:
        return _laid_out_as(x, windows.pool(image, scalar.ADD, window, positions) / call.value(divisor))
    return _laid_out_as(x, windows.average_pool(image, window, positions, count_padding))


for _spatial in (2, 3):
    TABLE[f"max_pool{_spatial}d_with_indices"] = functools.partial(max_pool, _spatial)
    TABLE[f"avg_pool{_spatial}d"] = functools.partial(average_pool, _spatial)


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
