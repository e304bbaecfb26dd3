"""The backward forms of convolution, pooling and attention. Images are [batch, *space, channels]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import attention, indexing, loops, shapes, transposed, windows
from niello.ir.composites.elementwise import minimum, where
from niello.ir.composites.products import matmul
from niello.ir.composites.reductions import reduce, softmax
from niello.ir.composites.windows import Window
from niello.ir.dims import Shape
from niello.ir.primitives import Scatter

# More queries than two such blocks are taken a block at a time, so that memory does not grow with their square.
_BLOCK_OF_QUERIES = 256


def _zeros(like: Value, shape: Shape) -> Value:
    return like.builder.broadcast(like.builder.constant(0, like.dtype), shape)


def _swapped(x: Value) -> Value:
    return shapes.move_axis(x, x.rank - 1, x.rank - 2)


def _with_taps(image: Value) -> Value:
    """Shaped to broadcast against its windows."""
    return shapes.unsqueeze(image, range(image.rank - 1, 2 * image.rank - 3))


def overlap_add(patches: Value, window: Window, space: Shape) -> Value:
    """The opposite of `windows.patches`: each pixel of an image of that `space` gets the sum of its places."""
    builder, spatial = patches.builder, len(space)
    shape = (*patches.shape[: 1 + spatial], *window.shape, patches.shape[-1])
    index, padded = [builder.iota(shape, 0)], []
    for axis, (stride, dilation, span) in enumerate(zip(window.strides, window.dilations, window.spans)):
        index.append(builder.iota(shape, 1 + axis) * stride + builder.iota(shape, 1 + spatial + axis) * dilation)
        padded.append(dims.maximum((shape[1 + axis] - 1) * stride + span, window.before[axis] + space[axis]))
    index.append(builder.iota(shape, len(shape) - 1))
    image = _zeros(patches, (shape[0], *padded, shape[-1]))
    image = image.then(Scatter(scalar.ADD), builder.broadcast(patches, shape), *index)
    for axis, (low, extent) in enumerate(zip(window.before, space), 1):
        image = shapes.narrow(image, axis, low, extent)
    return image


def of_sum_pool(gradient: Value, window: Window, space: Shape) -> Value:
    return overlap_add(_with_taps(gradient), window, space)


def of_max_pool(gradient: Value, places: Value, space: Shape) -> Value:
    """`places` are as `windows.pool_positions` gives them."""
    batch, *positions, channels = gradient.shape
    places, gradient = (shapes.reshape(x, [batch, dims.product(positions), channels]) for x in (places, gradient))
    blank = _zeros(gradient, (batch, dims.product(space), channels))
    planes = indexing.scatter_elements(blank, places, gradient, 1, scalar.ADD, from_end=False)
    return shapes.reshape(planes, [batch, *space, channels])


def of_conv_image(gradient: Value, filter_: Value, window: Window, groups: int, space: Shape) -> Value:
    """The filter is as `products.conv` takes it."""
    if filter_.shape[-2:] == (1, groups) and dims.product(window.strides) != 1:  # Its phases would be thin products.
        return overlap_add(_with_taps(gradient) * shapes.squeeze(filter_, [filter_.rank - 2]), window, space)
    full = transposed.full_extents(gradient, window)
    window = replace(window, after=tuple(whole - low - n for whole, low, n in zip(full, window.before, space)))
    return transposed.conv_transpose(gradient, _swapped(filter_), window, groups)


def of_conv_filter(gradient: Value, image: Value, window: Window, groups: int) -> Value:
    patches = windows.patches(image, window, gradient.shape[1:-1])
    channels, outputs = image.shape[-1] // groups, gradient.shape[-1]
    if (channels, outputs) == (1, groups):
        sums = reduce(patches * _with_taps(gradient), scalar.ADD, range(image.rank - 1))
        return shapes.reshape(sums, [*window.shape, 1, outputs])
    pixels, taps = dims.product(gradient.shape[:-1]), dims.product(window.shape)
    if groups == 1:
        left, right = shapes.reshape(patches, [pixels, taps * channels]), shapes.reshape(gradient, [pixels, outputs])
        return shapes.reshape(matmul(_swapped(left), right), [*window.shape, channels, outputs])
    left = shapes.move_axis(shapes.reshape(patches, [pixels, taps, groups, channels]), 2, 0)
    right = shapes.move_axis(shapes.reshape(gradient, [pixels, groups, outputs // groups]), 1, 0)
    sums = matmul(_swapped(shapes.reshape(left, [groups, pixels, taps * channels])), right)
    return shapes.reshape(shapes.move_axis(sums, 0, 1), [*window.shape, channels, outputs])


def of_attention(
    gradient: Value, result: Value, operands: Sequence[Value], scale: Value, bias: Value | None, is_causal: bool
) -> list[Value]:
    """Those of the queries, keys and values. The weights are computed again; `bias` is added to their scores."""
    queries, keys, values = operands
    builder, length = queries.builder, queries.shape[2]

    def of_rows(rows: Value, queries: Value, gradient: Value, result: Value, bias: Value | None) -> list[Value]:
        scores = attention.scores(queries, keys, scale)
        if is_causal:
            is_seen = builder.iota(keys.shape[2:3]) <= shapes.unsqueeze(rows, [1])
            bias = where(is_seen, _zeros(scores, ()) if bias is None else bias, -math.inf)
        weights = softmax(scores if bias is None else scores + bias, [3])
        weights = weights if bias is None else where(attention.attends(bias), weights, 0)
        of_scores = weights * (matmul(gradient, _swapped(values)) - reduce(gradient * result, scalar.ADD, [3])) * scale
        return [matmul(of_scores, keys), matmul(_swapped(of_scores), queries), matmul(_swapped(weights), gradient)]

    if builder.decide(length, "<=", 2 * _BLOCK_OF_QUERIES):
        return of_rows(builder.iota([length]), queries, gradient, result, bias)

    def advance(block: Value, totals: Sequence[Value]) -> loops.Round:
        wanted = shapes.reshape(block, ()) * _BLOCK_OF_QUERIES + builder.iota([_BLOCK_OF_QUERIES])
        rows = minimum(wanted, builder.sizes(length - 1))
        own_queries, own_gradient, own_result = (indexing.take(x, rows, 2) for x in (queries, gradient, result))
        own_gradient = where(shapes.unsqueeze(wanted.equals(rows), [1]), own_gradient, 0)
        own_bias = bias if bias is None or bias.shape[-2] == 1 else indexing.take(bias, rows, bias.rank - 2)
        of_queries, *others = of_rows(rows, own_queries, own_gradient, own_result, own_bias)
        return loops.Round([total + other for total, other in zip(totals, others)], [of_queries])

    count, block_shape = dims.ceil_div(length, _BLOCK_OF_QUERIES), shapes.replaced(queries.shape, 2, _BLOCK_OF_QUERIES)
    loop = loops.Loop(builder, advance, [(queries.dtype, block_shape)])
    *totals, blocks = loop.times(count, [_zeros(x, x.shape) for x in (keys, values)])
    joined = shapes.reshape(shapes.move_axis(blocks, 0, 2), shapes.replaced(block_shape, 2, count * _BLOCK_OF_QUERIES))
    return [shapes.narrow(joined, 2, 0, length), *totals]
