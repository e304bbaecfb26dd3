"""Chooses layouts for the whole graph.

Convolutions and pools keep channels last, so a channels-first model wraps each in transposes. Moving transposes
toward the outputs makes those between two convolutions meet and cancel.
"""

from __future__ import annotations

from niello.compiler.passes.rewrite import Rule, derive
from niello.ir import dims
from niello.ir.node import Node
from niello.ir.primitives import (
    Broadcast,
    Concat,
    Constant,
    Elementwise,
    Gather,
    Iota,
    Pad,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)


def transpose_last(node: Node) -> Node | None:
    """Turn op(transpose(x)) into transpose(op(x))."""
    transpose = next((operand.op for operand in node.inputs if isinstance(operand.op, Transpose)), None)
    if transpose is None:
        return None
    back, order = transpose.inverse(), transpose.permutation
    op = node.op
    match op:
        case Elementwise() | Concat():
            if not _is_channels_first(transpose) and not all(_follows(x, transpose) for x in node.inputs):
                return None
            op = Concat(order[op.axis]) if isinstance(op, Concat) else op
        case Reduce(function, axes):
            op = Reduce(function, tuple(sorted(order[axis] for axis in axes)))
        case Pad(before, after):
            op = Pad(back.result_shape(before), back.result_shape(after))
        case Slice(starts, steps, shape):
            op = Slice(back.result_shape(starts), dims.concrete(back.result_shape(steps)), back.result_shape(shape))
        case Reshape((batch, channels, *space)) if space and transpose == channels_first(len(order)):
            if node.inputs[0].shape[:2] != (batch, channels):
                return None
            op, transpose = Reshape((batch, *space, channels)), channels_first(node.rank)
        case Gather() if _is_resampling(node):
            data, *indices = (Node.of(back, x) for x in node.inputs)
            return Node.of(transpose, derive(node, op, data, *(indices[k] for k in back.permutation)))
        case _:
            return None
    operands = [Node.of(back, x) if x.rank else x for x in node.inputs]
    return Node.of(transpose, derive(node, op, *operands))


def repeat_pixels_first(node: Node) -> Node | None:
    """Enlarging an image by a whole factor is a broadcast and a reshape, which a transpose passes only together."""
    match node:
        case Node(Reshape((batch, channels, *space)), [Node(Broadcast(), [Node(Transpose() as order, [x])]) as spread]):
            if (
                space
                and _is_channels_first(order)
                and spread.shape[:2] == (batch, channels) == (x.shape[0], x.shape[-1])
            ):
                repeated = derive(spread, Broadcast(order.inverse().result_shape(spread.shape)), x)
                return Node.of(channels_first(node.rank), derive(node, Reshape((batch, *space, channels)), repeated))
    return None


def _is_channels_first(transpose: Transpose) -> bool:
    """With one spatial axis the transpose is its own inverse, and would go back and forth for ever."""
    rank = len(transpose.permutation)
    return rank > 3 and transpose == channels_first(rank)


def channels_first(rank: int) -> Transpose:
    return Transpose((0, rank - 1, *range(1, rank - 1)))


def _is_resampling(gather: Node) -> bool:
    """Whether it picks whole pixels of an image that has its channels last in memory."""
    image, *indices = gather.inputs
    if not isinstance(image.op, Transpose) or not _is_channels_first(image.op) or image.rank != gather.rank:
        return False
    return indices[1].op == Iota(gather.shape, 1) and all(isinstance(x.op, Iota | Broadcast) for x in indices)


def _follows(operand: Node, transpose: Transpose) -> bool:
    """Whether the operand can take the other layout for free."""
    return operand.op == transpose or isinstance(operand.op, Broadcast | Constant)


RULES: list[Rule] = [transpose_last, repeat_pixels_first]
