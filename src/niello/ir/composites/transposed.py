"""Transposed convolution. Images are [batch, *space, channels]."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, widened
from niello.ir.composites.products import biased, conv
from niello.ir.composites.quantization import factored
from niello.ir.composites.windows import Window
from niello.ir.dims import Dim, Shape


def full_extents(image: Value, window: Window) -> Shape:
    """The spatial sizes of a transposed convolution's result before the padding is cut off."""
    return tuple((n - 1) * stride + span for n, stride, span in zip(image.shape[1:], window.strides, window.spans))


@widened
def conv_transpose(image: Value, filter_: Value, window: Window, groups: int = 1, bias: Value | None = None) -> Value:
    """The filter is [*window, channels, outputs of a group].

    The window's padding is cut off the result. A negative amount extends it instead, which gives output padding.
    """
    builder, spatial = image.builder, image.rank - 2
    window.check_steps(image)
    if filter_.rank != image.rank or filter_.shape[:spatial] != window.shape or not dims.is_static(filter_.shape):
        raise ShapeError(f"a filter of {list(filter_.shape)} does not fit a window of {list(window.shape)}")
    channels, group_outputs = dims.concrete(filter_.shape[spatial:])
    if groups < 1 or channels % groups:
        raise ShapeError(f"{channels} input channels cannot form {groups} groups")
    for extent in image.shape[1:-1]:
        builder.require(1, "<=", extent, "the image is empty")

    if groups == 1 and (parts := factored(image, filter_, range(filter_.rank - 1))):
        return biased(cast(conv_transpose(*parts[:2], window), image.dtype) * parts[2], bias)

    # Outputs a whole stride apart meet the same taps. Each such phase is a plain convolution with a part of the
    # filter, so the phases become more output channels and nothing is spent on zeros between the pixels.
    strides = window.strides
    # An axis with one phase keeps its dilation. Along the others, the filter gets zeros between its taps.
    gaps = tuple(gap if stride == 1 else 1 for gap, stride in zip(window.dilations, strides))
    lengths = dims.concrete((span - 1) // gap + 1 for span, gap in zip(window.spans, gaps))
    taps = dims.concrete(map(dims.ceil_div, lengths, strides))
    full, cuts = full_extents(image, window), []
    for axis, (low, high, span, stride) in enumerate(zip(window.before, window.after, window.spans, strides)):
        builder.require(low + high, "<=", full[axis], "the padding is larger than the result")
        is_empty = not builder.decide(low + high + 1, "<=", full[axis])
        cuts.append(_Cut(0, 0, 0) if is_empty else _cut(low, high, span, stride))
        filter_ = _spaced(filter_, axis, window.dilations[axis] // gaps[axis], -cuts[axis].shift, taps[axis] * stride)
    split = [*(n for pair in zip(taps, strides) for n in pair), groups, channels // groups, group_outputs]
    tap_axes, phase_axes, group_axis = range(0, 2 * spatial, 2), range(1, 2 * spatial, 2), 2 * spatial
    flipped = shapes.reverse(shapes.reshape(filter_, split), tap_axes)
    ordered = shapes.transpose(flipped, [*tap_axes, group_axis + 1, group_axis, *phase_axes, group_axis + 2])
    before = tuple((count - 1) * gap - cut.front for count, gap, cut in zip(taps, gaps, cuts))
    after = tuple((count - 1) * gap - cut.back for count, gap, cut in zip(taps, gaps, cuts))
    kinds = list(map(_kinds_of_phase, lengths, strides, taps, cuts))
    plain = Window(taps, (1,) * spatial, gaps, before, after)
    phases = _phases(image, ordered, plain, kinds)

    batch, *positions = phases.shape[: spatial + 1]
    interleaved = [axis for k in range(spatial) for axis in (1 + k, spatial + 2 + k)]
    phases = shapes.transpose(phases, [0, *interleaved, spatial + 1, 2 * spatial + 2])
    outputs = groups * group_outputs
    result = shapes.reshape(phases, [batch, *(n * stride for n, stride in zip(positions, strides)), outputs])
    for axis, (low, high, cut) in enumerate(zip(window.before, window.after, cuts)):
        result = _span(result, 1 + axis, low + cut.shift - cut.front * strides[axis], full[axis] - low - high)
    return biased(result, bias)


def _phases(image: Value, filter_: Value, window: Window, kinds: Sequence[Sequence[_Kind]]) -> Value:
    """From [*taps, channels, groups, *phases, outputs] to [batch, *positions, groups, *phases, outputs].

    Each of an axis's `kinds` is a convolution of its own, without the taps that are only zeros.
    """
    spatial, axis = len(window.shape), len(kinds) - 1
    columns = filter_.shape[spatial + 1 :]
    if not kinds:
        matrix = shapes.reshape(filter_, [*filter_.shape[: spatial + 1], dims.product(columns)])
        result = conv(image, matrix, window, dims.concrete(columns)[0])
        return shapes.reshape(result, [*result.shape[:-1], *columns])
    parts = []
    for phases, taps in kinds[axis]:
        if not taps:
            shape = image.shape[0], *window.positions(image), *shapes.replaced(columns, axis + 1, len(phases))
            parts.append(image.builder.broadcast(image.builder.constant(0, image.dtype), shape))
            continue
        own = shapes.narrow(filter_, spatial + 2 + axis, phases.start, len(phases))
        own = shapes.narrow(own, axis, taps.start, len(taps))
        low, high = window.before[axis] - taps.start, window.after[axis] - (window.shape[axis] - taps.stop)
        front, back = dims.maximum(-low, 0), dims.maximum(-high, 0)
        pixels = shapes.narrow(image, axis + 1, front, image.shape[axis + 1] - front - back)
        old, new = (window.shape, window.before, window.after), (len(taps), low + front, high + back)
        shape, before, after = (shapes.replaced(amounts, axis, amount) for amounts, amount in zip(old, new))
        smaller = replace(window, shape=shape, before=before, after=after)
        parts.append(_phases(pixels, own, smaller, kinds[:axis]))
    return shapes.concat(parts, spatial + 2 + axis)


class _Kind(NamedTuple):
    """Neighbouring phases along one axis, and the taps of the flipped filter that they meet."""

    phases: range
    taps: range


def _kinds_of_phase(span: int, stride: int, count: int, cut: _Cut) -> list[_Kind]:
    def taps(phase: int) -> range:
        met = [count - 1 - tap for tap in range(count) if 0 <= tap * stride + phase - cut.shift < span]
        return range(met[-1], met[0] + 1) if met else range(0)

    runs = ((list(phases), met) for met, phases in itertools.groupby(range(stride), taps))
    return [_Kind(range(phases[0], phases[-1] + 1), met) for phases, met in runs]


class _Cut(NamedTuple):
    """What need not be computed along one axis, since it lies in the padding."""

    shift: int  # So many zeros before the filter make the result begin with the first phase.
    front: int  # Positions.
    back: int


def _cut(low: Dim, high: Dim, span: Dim, stride: int) -> _Cut:
    if not isinstance(low, int) or not isinstance(span, int):
        return _Cut(0, 0, 0)
    spare, reach = -span % stride, (span - 1) // stride
    shift = -low % stride if -low % stride <= spare else 0
    back = (high + spare - shift) // stride if isinstance(high, int) else 0
    return _Cut(shift, *(min(max(count, 0), reach) for count in ((low + shift) // stride, back)))


def _spaced(x: Value, axis: int, distance: int, start: int, count: Dim) -> Value:
    """`count` elements from `start` on: those of `x`, `distance` apart, with zeros between and around them."""
    runs = _span(shapes.unsqueeze(x, [axis + 1]), axis + 1, 0, distance)
    return _span(shapes.reshape(runs, shapes.replaced(x.shape, axis, x.shape[axis] * distance)), axis, start, count)


def _span(x: Value, axis: int, start: Dim, count: Dim) -> Value:
    """`count` elements from `start` on, with zeros where that lies outside `x`."""
    low, high = dims.maximum(-start, 0), dims.maximum(start + count - x.shape[axis], 0)
    nothing = [0] * x.rank
    padded = shapes.pad(x, shapes.replaced(nothing, axis, low), shapes.replaced(nothing, axis, high))
    return shapes.narrow(padded, axis, start + low, count)
