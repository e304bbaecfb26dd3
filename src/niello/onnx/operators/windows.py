"""Convolution and pooling. ONNX keeps channels second and the composites keep them last."""

from __future__ import annotations

from dataclasses import replace

from niello.errors import ShapeError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, products, reductions, shapes, transposed, windows
from niello.ir.composites.elementwise import is_nan, where
from niello.ir.composites.reductions import Reducer
from niello.ir.composites.windows import Window, channels_first, channels_last
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import INT64
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.sizes import as_sizes

# Whether padding is chosen to keep the size, and if so whether an odd amount puts its extra at the start.
_EXTRA_AT_START = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}

TABLE = Table(
    Conv=lambda call: convolve(call, call[0], call[1], call.optional(2)),
    GlobalAveragePool=lambda call: _over_space(call, reductions.mean),
    GlobalMaxPool=lambda call: _over_space(call, reductions.by(scalar.MAX)),
)


def _over_space(call: OnnxCall, reducer: Reducer) -> Value:
    image = channels_last(call[0])
    return channels_first(reducer(image, range(1, image.rank - 1)))


def declared_window(call: OnnxCall, image: Value, taps: Shape = ()) -> Window:
    spatial = image.rank - 2
    ones = (1,) * spatial
    pads = call.get("pads")
    pads = pads if pads and call.get("auto_pad") != "VALID" else (0,) * 2 * spatial
    shape = call.get("kernel_shape") or taps
    window = Window(shape, call.get("strides") or ones, call.get("dilations") or ones, pads[:spatial], pads[spatial:])
    window.check_steps(image)
    return window


def _with_total_padding(window: Window, totals: list[Dim], extra_at_start: bool) -> Window:
    halves = tuple(total // 2 for total in totals)
    rests = tuple(total - half for total, half in zip(totals, halves))
    return (
        replace(window, before=rests, after=halves) if extra_at_start else replace(window, before=halves, after=rests)
    )


def _window(call: OnnxCall, image: Value, taps: Shape = ()) -> Window:
    window = declared_window(call, image, taps)
    extra_at_start = call.choice("auto_pad", _EXTRA_AT_START)
    if extra_at_start is None:
        return window
    totals = list(map(_same_padding, image.shape[1:], window.strides, window.spans))
    return _with_total_padding(window, totals, extra_at_start)


def _same_padding(extent: Dim, stride: int, span: Dim) -> Dim:
    # A needless maximum would stay in the result's size, and grow with each layer.
    if span == 1:
        return 0
    needed = (dims.ceil_div(extent, stride) - 1) * stride + span - extent
    return needed if dims.at_most(stride, span) else dims.maximum(needed, 0)


def _positions(call: OnnxCall, image: Value, window: Window) -> Shape | None:
    return window.ceil_mode_positions(image) if call.get("ceil_mode") else None


def _checked_filter(image: Value, weights: Value) -> Value:
    if weights.rank != image.rank:
        raise ShapeError(f"a filter of {list(weights.shape)} does not fit an image of rank {image.rank}")
    if 0 in weights.shape:
        raise ShapeError(f"the filter of {list(weights.shape)} is empty")
    return weights


def filter_last(image: Value, weights: Value) -> Value:
    """A convolution's weights as [*window, channels of a group, outputs]."""
    return shapes.transpose(_checked_filter(image, weights), [*range(2, image.rank), 1, 0])


def convolve(call: OnnxCall, x: Value, weights: Value, bias: Value | None) -> Value:
    image = channels_last(x)
    filter_ = filter_last(image, weights)
    window = _window(call, image, weights.shape[2:])
    return channels_first(products.conv(image, filter_, window, call.get("group"), bias))


@TABLE.converts("ConvTranspose")
def conv_transpose(call: OnnxCall) -> Value:
    image = channels_last(call[0])
    filter_ = shapes.transpose(_checked_filter(image, call[1]), [*range(2, image.rank), 0, 1])
    window = declared_window(call, image, filter_.shape[:-2])
    spatial = image.rank - 2
    extras = call.get("output_padding") or (0,) * spatial
    wanted = call.get("output_shape", ())[-spatial:]
    if len(extras) != spatial or len(wanted) not in (0, spatial):
        raise ShapeError(f"output_padding and output_shape must have {spatial} spatial axes")
    if min(extras + wanted + window.before + window.after) < 0:
        raise ShapeError("pads, output_padding and output_shape may not be negative")
    extra_at_start = call.choice("auto_pad", _EXTRA_AT_START)
    full = [extent + extra for extent, extra in zip(transposed.full_extents(image, window), extras)]
    if not wanted and extra_at_start is not None:
        wanted = [dims.minimum(n * stride, most) for n, stride, most in zip(image.shape[1:], window.strides, full)]
    if wanted:
        totals = [dims.maximum(extent - size, 0) for extent, size in zip(full, wanted)]
        window = _with_total_padding(window, totals, extra_at_start is not False)
        window = replace(window, after=tuple(n - low - size for n, low, size in zip(full, window.before, wanted)))
    window = replace(window, after=tuple(high - extra for high, extra in zip(window.after, extras)))
    return channels_first(transposed.conv_transpose(image, filter_, window, call.get("group"), call.optional(2)))


@TABLE.converts("AveragePool")
def average_pool(call: OnnxCall) -> Value:
    image = channels_last(call[0])
    window = _window(call, image)
    count_padding = bool(call.get("count_include_pad"))
    return channels_first(windows.average_pool(image, window, _positions(call, image, window), count_padding))


def average_of_whole_windows(call: OnnxCall, image: Value) -> Value:
    """Even what hangs over the padding counts."""
    window = _window(call, image)
    total = windows.pool(image, scalar.ADD, window, _positions(call, image, window))
    return total / reductions.size_as(dims.product(window.shape), total)


@TABLE.converts("LpPool")
def lp_pool(call: OnnxCall) -> Value:
    image = channels_last(call[0])
    window = _window(call, image)
    return channels_first(windows.lp_pool(image, call.positive("p"), window, _positions(call, image, window)))


@TABLE.converts("GlobalLpPool")
def global_lp_pool(call: OnnxCall) -> Value:
    image = channels_last(call[0])
    return channels_first(windows.lp_pool(image, call.positive("p"), declared_window(call, image, image.shape[1:-1])))


@TABLE.converts("MaxPool")
def max_pool(call: OnnxCall) -> list[Value]:
    image = channels_last(call[0])
    window = _window(call, image)
    positions = _positions(call, image, window)
    largest, is_column_major = windows.pool(image, scalar.MAX, window, positions), call.get("storage_order")
    if not call.wants(1):
        return [channels_first(largest)]
    builder, shape, taps = call.builder, call[0].shape, range(image.rank - 1, 2 * image.rank - 3)
    offsets = shapes.reshape(builder.iota([dims.product(shape)]), shape)
    nowhere = dtypes.highest(INT64)
    values = windows.patches(image, window, positions, dtypes.lowest(image.dtype))
    is_largest = values.equals(shapes.unsqueeze(largest, taps)) | is_nan(values)
    candidates = where(is_largest, windows.patches(channels_last(offsets), window, positions, nowhere), nowhere)
    first = shapes.squeeze(reductions.reduce(candidates, scalar.MIN, taps), taps)
    if is_column_major:
        mirrored = shapes.reshape(offsets, [*shape[:2], *shape[:1:-1]])
        column_major = shapes.transpose(mirrored, [0, 1, *range(image.rank - 1, 1, -1)])
        first = indexing.take(shapes.reshape(column_major, [dims.product(shape)]), first, 0)
    return [channels_first(largest), channels_first(first)]


@TABLE.converts("MaxUnpool")
def max_unpool(call: OnnxCall) -> Value:
    x, image = call[0], channels_last(call[0])
    window = declared_window(call, image)
    full = transposed.full_extents(image, window)
    shape = [*x.shape[:2], *(extent - low - high for extent, low, high in zip(full, window.before, window.after))]
    shape = call.sizes(2) or shape
    for extent in shape:
        call.builder.require(0, "<=", extent, f"the result's shape {shape} has a negative size")
    blank = call.builder.broadcast(call.builder.constant(0, x.dtype), (dims.product(shape),))
    updates, offsets = (shapes.reshape(value, [dims.product(x.shape)]) for value in (x, call[1]))
    return shapes.reshape(indexing.scatter_elements(blank, offsets, updates, 0), shape)


@TABLE.converts("Col2Im")
def col2im(call: OnnxCall) -> Value:
    columns, builder = call.ranked(0, 3, 3), call.builder
    space, taps = as_sizes(call[1]), tuple(as_sizes(call[2]))
    for extent in space:
        builder.require(0, "<=", extent, f"the image shape {space} has a negative size")
    # Each element goes back to the pixel that its window took it from; those of the padding go to a spare one.
    pixels = dims.product(space)
    offsets = shapes.reshape(builder.iota([pixels]), [1, *space, 1])
    sources = windows.patches(offsets + 1, declared_window(call, offsets, taps))
    batch, depth, count = columns.shape
    size = dims.product(taps)
    sources = shapes.transpose(shapes.reshape(sources, [count, size]), [1, 0])
    updates = shapes.reshape(columns, [batch, depth // size, size * count])
    targets = builder.broadcast(shapes.reshape(sources, [size * count]), updates.shape)
    blank = builder.broadcast(builder.constant(0, columns.dtype), (*updates.shape[:2], pixels + 1))
    summed = indexing.scatter_elements(blank, targets, updates, 2, scalar.ADD)
    return shapes.reshape(shapes.narrow(summed, 2, 1, pixels), [*updates.shape[:2], *space])
