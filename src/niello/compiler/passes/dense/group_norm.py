"""Keeps an image's channels last through a group normalisation.

That reshapes a channels-first image to [batch, groups, ...], where the elements of a group lie far apart in memory.
Here the maps and the reductions of such a view move to the image itself.
"""

from __future__ import annotations

from niello.compiler.passes.dense.layout import channels_first
from niello.compiler.passes.rewrite import derive
from niello.ir.dtypes import HALF_FLOATS
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Cast, Copy, Map, Reduce, Reshape, Transpose


def group_last(node: Node) -> Node | None:
    if not isinstance(node.op, Map | Cast | Reduce):
        return None
    images = list(map(_image_under, node.inputs))
    if (image := next(filter(None, images), None)) is None:
        return None
    if isinstance(node.op, Reduce):
        is_whole = node.op.axes == tuple(range(2, node.rank))
        return _reduced(node, node.op, image) if is_whole and node.dtype not in HALF_FLOATS else None
    operands = [own or _by_channel(operand, image) for own, operand in zip(images, node.inputs)]
    if not all(operand and operand.shape == image.shape for operand in operands):
        return None
    mapped = derive(node, node.op, *filter(None, operands))
    return Node.of(Reshape(node.shape), Node.of(channels_first(image.rank), mapped))


def _image_under(node: Node) -> Node | None:
    match node:
        case Node(Reshape((batch, int(groups), _, *_)), [Node(Transpose() as order, [image])]) if image.rank >= 3:
            channels = image.shape[-1]
            if order == channels_first(image.rank) and batch == image.shape[0] and isinstance(channels, int):
                return image if 0 < groups < channels and channels % groups == 0 else None
    return None


def _by_channel(operand: Node, image: Node) -> Node | None:
    """In the image's shape, if it has one value for each group or for each channel."""
    if not isinstance(operand.op, Broadcast):
        return None
    (source,), channels = operand.inputs, image.shape[-1]
    batch, groups, members, *rest = source.shape
    each, pixel = channels // operand.shape[1], (1,) * (image.rank - 2)
    if members not in (1, each) or any(extent != 1 for extent in rest):
        return None
    if groups == members == 1:
        return Node.of(Broadcast(image.shape), Node.of(Reshape((batch, *pixel, 1)), source))
    spread = Node.of(Broadcast((batch, operand.shape[1], each)), Node.of(Reshape((batch, groups, members)), source))
    vector = derive(source, Copy(), Node.of(Reshape((batch, *pixel, channels)), spread))
    return Node.of(Broadcast(image.shape), vector)


def _reduced(node: Node, op: Reduce, image: Node) -> Node:
    """Each row of pixels comes first, in a kernel of its own, which threads can share however few the groups are."""
    batch, groups = node.shape[:2]
    rows = derive(node, Copy(), derive(node, Reduce(op.function, (image.rank - 2,)), image))
    grouped = Node.of(Reshape((batch, *rows.shape[1:-1], groups, image.shape[-1] // groups)), rows)
    totals = derive(node, Reduce(op.function, (*range(1, image.rank - 1), image.rank)), grouped)
    return Node.of(Reshape(node.shape), totals)
