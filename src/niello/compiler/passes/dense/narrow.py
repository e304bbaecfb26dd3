"""Keeps 16-bit operands of products in their own bits, where a cast would make a float32 copy of them."""

from __future__ import annotations

from niello.compiler.passes.rewrite import derive
from niello.ir import folding, narrow
from niello.ir.dtypes import HALF_FLOATS, Array
from niello.ir.graph import Graph
from niello.ir.narrow import Columns, Format
from niello.ir.node import Node
from niello.ir.primitives import (
    Attention,
    Cast,
    Constant,
    Contract,
    Dequantize,
    Reshape,
    Slice,
    Transpose,
    View,
    Widened,
)
from niello.ir.reference import evaluate_node
from niello.runtime.devices.host import aligned_empty


def pack_half_weights(graph: Graph) -> Graph:
    """It must come before folding, which widens the weights that it has left."""
    packed: dict[Node, Node | None] = {}

    def visit(node: Node) -> Node:
        if type(node.op) is not Contract or node.rank != 2:
            return node
        left, right = node.inputs
        if right not in packed:
            matrix = _half_matrix(right)
            packed[right] = (
                None if matrix is None or matrix.shape[1] < narrow.PANEL or not matrix.size else _packed(matrix)
            )
        return node.with_inputs([left, packed[right] or right])

    # Products that may round their operands have a quicker way.
    return (
        graph.map_nodes(visit) if not graph.allows_bfloat16 and any(map(folding.widens_weights, graph.nodes)) else graph
    )


def read_half_caches(graph: Graph) -> Graph:
    """An attention reads its keys and values as they are stored."""

    def visit(node: Node) -> Node:
        if not isinstance(node.op, Attention):
            return node
        queries, *others = node.inputs
        count = node.op.first_extra - 1
        return node.with_inputs([queries, *map(_widened, others[:count]), *others[count:]])

    return graph.map_nodes(visit) if any(isinstance(node.op, Attention) for node in graph.nodes) else graph


def _half_matrix(node: Node) -> Array | None:
    match node:
        case Node(Cast(), [Node(Constant(array))]) if folding.widens_weights(node):
            return array
        case Node(Reshape() | Transpose() | Slice(), [x]) if not node.symbolic_sizes:
            return None if (inner := _half_matrix(x)) is None else evaluate_node(node, [inner], {})
    return None


def _packed(matrix: Array) -> Node:
    form, columns = Format.plain(matrix.dtype), matrix.shape[1]
    words = aligned_empty(form.packed_shape(*matrix.shape), narrow.WORD)
    narrow.pack(form, words, columns, lambda part: Columns([matrix[:, part]]))
    return Node.of(Dequantize(form, columns), folding.constant(words))


def _widened(node: Node) -> Node:
    match node:
        case Node(Cast(), [x]) if x.dtype in HALF_FLOATS:
            return derive(node, Widened(), x)
        case Node(View(), [x]):
            return node.with_inputs([_widened(x)])
    return node
