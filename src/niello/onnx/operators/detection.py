"""The operators with which detectors sample an image at places that arrive as data."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import NamedTuple

from niello.errors import FormatError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import products, shapes
from niello.ir.composites.elementwise import cast, clamp, maximum, unary, where
from niello.ir.composites.reductions import reduce
from niello.ir.composites.resampling import in_floats
from niello.ir.composites.rounding import round_half_away
from niello.ir.composites.windows import Window, channels_first, channels_last
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import INT64
from niello.ir.primitives import Gather
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.operators.windows import declared_window, filter_last

TABLE = Table()


class _Taps(NamedTuple):
    """What each bin reads along one axis of the image, as [regions, bins, taps]. Not every bin uses all its taps."""

    positions: Value
    is_used: Value
    weights: Value


def _regions(call: OnnxCall, image: Value, width: int) -> list[Value]:
    """Each column of the table of regions, as [regions, 1, 1]."""
    table = cast(call.ranked(1, 2, 2), image.dtype)
    table = call.builder.conform(table, (table.shape[0], width), f"rois must have {width} columns")
    return [shapes.unsqueeze(column, [1, 2]) for column in shapes.unstack(table, width, 1)]


def _bins(like: Value, count: int) -> Value:
    if count < 1:
        raise FormatError(f"the pooled size must be positive, not {count}")
    return cast(like.builder.iota([1, count, 1], 1), like.dtype)


def _most(counts: Value) -> Dim:
    largest = reduce(cast(counts, INT64), scalar.MAX, range(counts.rank))
    return counts.builder.measure(shapes.reshape(maximum(largest, 1), ()))


def _inside(place: Value, extent: Dim) -> Value:
    return clamp(cast(place, INT64), 0, place.builder.sizes(extent - 1))


def _pool(image: Value, numbers: Value, down: _Taps, across: _Taps, op: scalar.ScalarOp) -> Value:
    """[regions, rows, columns, channels] of the images that `numbers` name. A bin that reads nothing gives 0."""
    builder = image.builder
    positions, used, weights = (
        (shapes.unsqueeze(y, [2, 4, 5]), shapes.unsqueeze(x, [1, 3, 5])) for y, x in zip(down, across)
    )
    shape = (*builder.broadcast_shapes(*(x.shape for x in positions))[:-1], image.shape[-1])
    index = (builder.broadcast(x, shape) for x in (shapes.along(cast(numbers, INT64), 0, len(shape)), *positions))
    pixels = image.then(Gather(), *index, builder.iota(shape, len(shape) - 1))
    pooled = reduce(where(used[0] & used[1], weights[0] * weights[1] * pixels, op.start(image.dtype)), op, [3, 4])
    is_filled = reduce(used[0], scalar.MAX, [3]) & reduce(used[1], scalar.MAX, [4])
    return shapes.squeeze(where(is_filled, pooled, 0), [3, 4])


@TABLE.converts("RoiAlign")
def roi_align(call: OnnxCall) -> Value:
    op, ratio = call.choice("mode", {"avg": scalar.ADD, "max": scalar.MAX}), call.get("sampling_ratio")
    shift = call.choice(
        "coordinate_transformation_mode", {"half_pixel": 0.5, "output_half_pixel": 0}, "output_half_pixel"
    )

    def taps(low: Value, high: Value, bins: int, extent: Dim) -> _Taps:
        """Two for each sample: the pixels on either side of it."""
        numbers, (start, end) = _bins(low, bins), (x * call.get("spatial_scale") - shift for x in (low, high))
        size = (end - start if shift else maximum(end - start, 1)) / bins
        count = call.builder.constant(ratio, size.dtype) if ratio > 0 else unary(scalar.CEIL, size)
        tap = call.builder.iota([1, 1, 2 * (ratio if ratio > 0 else _most(count))], 2)
        sample, is_second = cast(tap / 2, size.dtype), (tap & 1).equals(1)
        place = start + numbers * size + (sample + 0.5) * size / count
        last = cast(call.builder.sizes(extent - 1), size.dtype)
        near = clamp(place, 0, last)
        beyond = near - unary(scalar.FLOOR, near)
        weights = where((place >= -1) & (place <= last + 1), where(is_second, beyond, 1 - beyond), 0)
        positions = _inside(where(is_second, near + 1, near), extent)
        is_used = call.builder.broadcast(sample < count, place.shape)
        return _Taps(positions, is_used, weights / count if op is scalar.ADD else weights)

    def align(image: Value) -> Value:
        left, top, right, bottom = _regions(call, image, 4)
        numbers = call.builder.conform(call[2], left.shape[:1], "there must be a batch index for each region")
        down = taps(top, bottom, call.get("output_height"), image.shape[1])
        return _pool(image, numbers, down, taps(left, right, call.get("output_width"), image.shape[2]), op)

    return channels_first(in_floats(channels_last(call.ranked(0, 4, 4)), align))


@TABLE.converts("MaxRoiPool")
def max_roi_pool(call: OnnxCall) -> Value:
    def taps(low: Value, high: Value, bins: int, extent: Dim) -> _Taps:
        numbers, (start, end) = _bins(low, bins), (round_half_away(x * call.get("spatial_scale")) for x in (low, high))
        size, limit = maximum(end - start + 1, 1) / bins, cast(call.builder.sizes(extent), low.dtype)
        first = clamp(start + unary(scalar.FLOOR, numbers * size), 0, limit)
        stop = clamp(start + unary(scalar.CEIL, (numbers + 1) * size), 0, limit)
        place = first + cast(call.builder.iota([1, 1, _most(stop - first)], 2), low.dtype)
        return _Taps(_inside(place, extent), place < stop, call.builder.constant([[[1]]], low.dtype))

    def pool(image: Value) -> Value:
        numbers, left, top, right, bottom = _regions(call, image, 5)
        down, across = map(taps, (top, left), (bottom, right), call.get("pooled_shape"), image.shape[1:3])
        return _pool(image, numbers, down, across, scalar.MAX)

    if len(call.get("pooled_shape")) != 2:
        raise FormatError(f"pooled_shape must have 2 entries, not {len(call.get('pooled_shape'))}")
    return channels_first(in_floats(channels_last(call.ranked(0, 4, 4)), pool))


@TABLE.converts("DeformConv")
def deform_conv(call: OnnxCall) -> Value:
    """The displaced patches are gathered first, and each is then convolved as an image of one window."""

    def convolve(image: Value) -> Value:
        filter_ = cast(filter_last(image, call[1]), image.dtype)
        bias = None if call.optional(3) is None else cast(call[3], image.dtype)
        window = declared_window(call, image, call[1].shape[2:])
        window.check(image)
        if tuple(window.shape) != filter_.shape[:-2]:
            raise ShapeError(f"a window of {list(window.shape)} does not match the filter's {list(filter_.shape[:-2])}")
        pixels = (image.shape[0], *window.positions(image))
        taps = dims.product(window.shape)
        patches = shapes.reshape(_displaced(call, image, window, pixels), [dims.product(pixels), taps, image.shape[-1]])
        filter_, whole = shapes.reshape(filter_, [taps, *filter_.shape[-2:]]), Window((taps,), (1,), (1,), (0,), (0,))
        result = products.conv(patches, filter_, whole, call.get("group"), bias)
        return shapes.reshape(result, [*pixels, filter_.shape[-1]])

    return channels_first(in_floats(channels_last(call[0]), convolve))


def _displaced(call: OnnxCall, image: Value, window: Window, pixels: Shape) -> Value:
    """[*pixels, *window, offset groups, channels of one], interpolated linearly between pixels and with 0 outside."""
    builder, groups, spatial = call.builder, call.positive("offset_group"), image.rank - 2
    grouped = shapes.reshape(image, [*image.shape[:-1], groups, image.shape[-1] // groups])
    shape = (*pixels, *window.shape, *grouped.shape[-2:])

    def for_each_tap(x: Value, name: str, count: int) -> Value:
        wanted = (pixels[0], groups * dims.product(window.shape) * count, *pixels[1:])
        x = builder.conform(cast(x, image.dtype), wanted, f"{name} has shape {list(x.shape)}, but needs {list(wanted)}")
        x = shapes.reshape(channels_last(x), [*pixels, groups, *window.shape, count])
        return shapes.move_axis(x, len(pixels), len(shape) - 2)

    def numbers(axis: int) -> Value:
        return builder.iota(shapes.replaced([1] * len(shape), axis, shape[axis]), axis)

    def neighbours(axis: int, offset: Value) -> list[tuple[Value, Value, Value]]:
        regular = numbers(1 + axis) * window.strides[axis] + numbers(1 + spatial + axis) * window.dilations[axis]
        place, extent = cast(regular - builder.sizes(window.before[axis]), image.dtype) + offset, image.shape[1 + axis]
        around = (unary(scalar.FLOOR, place) + side for side in range(2))
        limit = cast(builder.sizes(extent), image.dtype)
        return [(_inside(at, extent), (at >= 0) & (at < limit), 1 - abs(at - place)) for at in around]

    offsets = shapes.split(for_each_tap(call[2], "offset", spatial), len(shape) - 1, [1] * spatial)
    batch, group, channel = (builder.iota(shape, axis % len(shape)) for axis in (0, -2, -1))
    terms = []
    for corner in itertools.product(*map(neighbours, range(spatial), offsets)):
        positions, insides, weights = zip(*corner)
        found = grouped.then(Gather(), batch, *(builder.broadcast(x, shape) for x in positions), group, channel)
        terms.append(
            where(functools.reduce(operator.and_, insides), found * functools.reduce(operator.mul, weights), 0)
        )
    patches, mask = functools.reduce(operator.add, terms), call.optional(4)
    return patches if mask is None else patches * for_each_tap(mask, "mask", 1)
