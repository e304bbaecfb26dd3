"""Chooses where an image that is a result gets its channels first."""

from __future__ import annotations

import functools

from niello.compiler.passes import simplify
from niello.compiler.passes.dense.layout import channels_first
from niello.compiler.passes.epilogues import is_convolved
from niello.compiler.passes.rewrite import derive, map_with_originals, rewrite
from niello.ir import dims
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Copy, Gather, Iota, Map, Transpose

_SHORTEST_SIDE = 8
_FARTHEST_LOOK = 32  # In nodes, back from a result.


def transpose_before_resampling(graph: Graph) -> Graph:
    """A mask is enlarged with its channels first, so that its rows are blended whole."""
    results = set(graph.outputs.values())

    @functools.cache
    def is_resampled(node: Node, reach: int = _FARTHEST_LOOK) -> bool:
        if isinstance(node.op, Map) and node not in results:
            return reach > 0 and any(is_resampled(operand, reach - 1) for operand in node.inputs)
        is_gather = isinstance(node.op, Gather) and node.inputs[0].rank == node.rank
        return is_gather and all(isinstance(index.op, Iota | Broadcast) for index in node.inputs[1:])

    def visit(original: Node, node: Node) -> Node:
        if original not in results or node.rank < 4 or node.op != (order := channels_first(node.rank)):
            return node

        @functools.cache
        def moved(x: Node, reach: int = _FARTHEST_LOOK) -> Node:
            if reach < 0 or not is_resampled(x, reach):
                return Node.of(order, x) if isinstance(x.op, Iota | Broadcast) else derive(x, Copy(), Node.of(order, x))
            first, *rest = (moved(operand, reach - 1) for operand in x.inputs)
            return derive(x, x.op, first, *([rest[k] for k in order.permutation] if isinstance(x.op, Gather) else rest))

        return moved(node.inputs[0]) if is_resampled(node.inputs[0]) else node

    if not any(isinstance(x.op, Transpose) and is_resampled(x.inputs[0]) for x in results):
        return graph
    return rewrite(map_with_originals(graph, visit), simplify.RULES)


def transpose_images_apart(graph: Graph) -> Graph:
    """A product's epilogue would store one element to a cache line. A kernel of its own moves whole squares."""
    results = set(graph.outputs.values())

    def visit(original: Node, node: Node) -> Node:
        match node:
            case Node(Transpose(order), [image]) if original in results and order[-1] != node.rank - 1:
                is_narrow = any(dims.at_most(x.shape[-1], _SHORTEST_SIDE - 1) for x in (node, image))
                if not is_narrow and is_convolved(image):
                    return node.with_inputs([derive(node, Copy(), image)])
        return node

    return map_with_originals(graph, visit) if any(isinstance(x.op, Transpose) for x in results) else graph
