"""Keeps 8-bit activations in 8 bits on their way into a pool or a concatenation. Results stay exact."""

from __future__ import annotations

import math

import numpy as np

from niello.compiler.passes.rewrite import derive
from niello.compiler.passes.simplify import splat, splat_value
from niello.ir import dims, dtypes, folding, scalar
from niello.ir.dtypes import FLOAT32, INT8, INT32, UINT8
from niello.ir.node import Node
from niello.ir.primitives import Cast, Concat, Copy, Map, Pad, Reduce, Windows


def pool_codes(node: Node) -> Node | None:
    """The largest code stands for the largest value."""
    match node:
        case Node(Reduce(scalar.MAX, axes), [Node(Windows() as windows, [image]) as patches]):
            has_padding = isinstance(image.op, Pad)
            if axes != tuple(range(image.rank - 1, node.rank - 1)) or (has_padding and not _is_ignored(image, windows)):
                return None
            values = image.inputs[0] if has_padding else image
            if (codes := _codes_of(values)) is None:
                return None
            fill = folding.constant(np.array(dtypes.lowest(codes.dtype), codes.dtype))
            padded = derive(image, image.op, codes, fill) if has_padding else codes
            return _like(values, codes, derive(node, node.op, derive(patches, windows, padded)))
    return None


def join_codes(node: Node) -> Node | None:
    """Each part's kernel stores its codes. Otherwise it would store wide sums, for the joining one to round."""
    if not isinstance(node.op, Concat):
        return None
    parts = [
        _like(part, codes, derive(codes, Copy(), codes))
        if (codes := _codes_of(part)) and isinstance(codes.op, Cast)
        else part
        for part in node.inputs
    ]
    return node.with_inputs(parts) if parts != list(node.inputs) else None


def _is_ignored(padded: Node, windows: Windows) -> bool:
    """Whether every window has a pixel of the image, and that one is no less than the padding."""
    assert isinstance(padded.op, Pad)
    (image, fill), spans = padded.inputs, (1, *windows.window, 1)
    amounts = zip((*padded.op.before, *padded.op.after), spans * 2)
    is_shallow = all(dims.at_most(amount, span - 1) for amount, span in amounts) and set(windows.dilations) == {1}
    return is_shallow and splat_value(fill) == -math.inf and all(dims.at_most(1, n) for n in image.shape[1:-1])


def _codes_of(values: Node) -> Node | None:
    """The bytes from which `values` are made with one zero point and one positive scale."""
    match values:
        case Node(Map(scalar.MUL), [Node(Cast(), [steps]), scale]) if values.dtype == FLOAT32:
            if (
                steps.op == Map(scalar.SUB)
                and steps.dtype == INT32
                and splat_value(steps.inputs[1]) in range(-128, 256)
            ):
                steps = steps.inputs[0]
            codes = steps.inputs[0] if steps.op == Cast(INT32) else steps
            if codes.dtype in (INT8, UINT8) and 0 < (splat_value(scale) or 0) < math.inf:
                return codes
    return None


def _like(values: Node, codes: Node, others: Node) -> Node:
    """What `values` are to their `codes`, for `others`."""
    if values is codes:
        return others
    first = _like(values.inputs[0], codes, others)
    return derive(values, values.op, first, *(splat(splat_value(x) or 0, first) for x in values.inputs[1:]))
