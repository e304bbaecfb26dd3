"""Keeps a product's epilogue from scattering a transposed result, one element to a cache line."""

from __future__ import annotations

from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.ir import dims
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Conv, Copy, Elementwise, Reshape, Transpose

_SHORTEST_SIDE = 8
_FARTHEST_LOOK = 12  # In nodes, back from a result.


def transpose_images_apart(graph: Graph) -> Graph:
    """A kernel of its own puts the channels first, and moves whole squares."""
    results = set(graph.outputs.values())

    def visit(original: Node, node: Node) -> Node:
        match node:
            case Node(Transpose(order), [image]) if original in results and order[-1] != node.rank - 1:
                is_narrow = any(dims.at_most(x.shape[-1], _SHORTEST_SIDE - 1) for x in (node, image))
                if not is_narrow and _is_convolved(image, _FARTHEST_LOOK):
                    return node.with_inputs([derive(node, Copy(), image)])
        return node

    return map_with_originals(graph, visit) if any(isinstance(x.op, Transpose) for x in results) else graph


def _is_convolved(node: Node, reach: int) -> bool:
    if isinstance(node.op, Elementwise | Reshape) and not isinstance(node.op, Copy):
        return reach > 0 and any(_is_convolved(operand, reach - 1) for operand in node.inputs)
    return isinstance(node.op, Conv)
