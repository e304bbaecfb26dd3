"""Padding with a tensor's own elements. No amount may be negative."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites.elementwise import clamp, minimum
from niello.ir.composites.functions import floored_remainder
from niello.ir.composites.indexing import take
from niello.ir.dims import Dim


def pad_edge(x: Value, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    return _pad(x, before, after, lambda position, extent: clamp(position, 0, x.builder.sizes(extent - 1)))


def pad_wrap(x: Value, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    return _pad(x, before, after, lambda position, extent: floored_remainder(position, x.builder.sizes(extent)))


def pad_reflect(x: Value, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    """Mirrors about the edge element, which is not repeated."""
    return _pad(x, before, after, lambda position, extent: reflected(position, x.builder.sizes(extent - 1)))


def reflected(position: Value, last: Value) -> Value:
    """Where a position lands when it bounces between 0 and `last`."""
    phase = floored_remainder(position, 2 * last)
    return minimum(phase, 2 * last - phase)


def _pad(x: Value, before: Sequence[Dim], after: Sequence[Dim], source: Callable[[Value, Dim], Value]) -> Value:
    builder = x.builder
    for axis, (low, extent, high) in enumerate(zip(before, x.shape, after)):
        if (low, high) == (0, 0):
            continue
        for amount in (low, high):
            builder.require(0, "<=", amount, f"padding by {list(before)} and {list(after)} is negative")
        builder.require(dims.minimum(low + high, 1), "<=", extent, f"the empty axis {axis} has nothing to pad with")
        x = take(x, source(builder.iota([low + extent + high]) - builder.sizes(low), extent), axis)
    return x
