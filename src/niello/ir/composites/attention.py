"""The steps of attention, on [batch, heads, positions, size]. The compiler finds them again in the primitives."""

from __future__ import annotations

import math

from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import where, widened
from niello.ir.composites.products import matmul
from niello.ir.composites.reductions import reduce, softmax
from niello.ir.dims import Dim, Shape


@widened
def scores(queries: Value, keys: Value, scale: Value | float) -> Value:
    product = matmul(queries, shapes.transpose(keys, [0, 1, 3, 2]))
    return product if scale == 1 else product * scale


def causal(scores: Value, shape: Shape, earlier: Dim = 0) -> Value:
    """Hide the keys after each query, in a `shape` of queries by keys. So many keys are `earlier` than any query."""
    builder = scores.builder
    last = builder.iota(shape, 0) if earlier == 0 else builder.iota(shape, 0) + builder.sizes(earlier)
    return where(builder.iota(shape, 1) <= last, scores, -math.inf)


def attends(bias: Value) -> Value:
    """Whether a query may attend to any key. Telling that from the bias keeps the scores inside one kernel."""
    return reduce(bias.differs(-math.inf), scalar.MAX, [bias.rank - 1])


def mix(scores: Value, values: Value, attends: Value | None = None) -> Value:
    """A query gets zeros where `attends` is false."""
    weights = softmax(scores, [3])
    return matmul(weights if attends is None else where(attends, weights, 0), values)


def rotate(x: Value, cosines: Value, sines: Value, interleaved: bool = False) -> Value:
    """Turn the pairs along the last axis, which are its two halves or else neighbours. There is an angle for each."""
    half, axis = cosines.shape[-1], x.rank if interleaved else x.rank - 1
    pairs = shapes.reshape(x, [*x.shape[:-1], *([half, 2] if interleaved else [2, half])])
    signs = shapes.along(x.builder.constant([-1, 1], x.dtype), axis, pairs.rank)
    cosines, sines = (shapes.unsqueeze(angles, [axis]) for angles in (cosines, sines))
    return shapes.reshape(pairs * cosines + shapes.reverse(pairs, [axis]) * (sines * signs), x.shape)
