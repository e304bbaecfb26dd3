"""Keeps weights in 16 bits on the GPU: always where that loses nothing, and in products where rounding is allowed."""

from __future__ import annotations

import numpy as np

from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.ir import folding, scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import reductions
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, HALF_FLOATS, INT32, Array
from niello.ir.graph import Graph
from niello.ir.narrow import PANEL, Format
from niello.ir.node import Node
from niello.ir.primitives import Bitcast, Cast, Constant, Contract, Dequantize, Gather, HalfContract, View, Widened

_FEWEST_WEIGHTS = 1024
_CHECKED_AT_ONCE = 1 << 16
_SHORTEST_SIDE = 64  # Of a matrix whose product is worth a pass over its rows beforehand.
# As the bits of a float32. Scaled operands are below 32, so that a run of their products stays finite.
_EXPONENT, _HEADROOM, _LEAST = 255 << 23, 4 << 23, 1 << 23


def store_as_halves(graph: Graph) -> Graph:
    """Folding widens the weights of a 16-bit model, so this comes after the last of it."""

    def visit(original: Node, node: Node) -> Node:
        if not isinstance(node.op, Constant) or node.dtype != FLOAT32 or node.op.array.size < _FEWEST_WEIGHTS:
            return node
        users = graph.users[original]
        if not users or not all(x.op.is_product or isinstance(x.op, Gather | View) for x in users):
            return node
        narrow = _exactly_in_halves(node.op.array)
        return node if narrow is None else derive(node, Widened(), folding.constant(narrow))

    return map_with_originals(graph, visit)


def share_tables(graph: Graph) -> Graph:
    """An embedding that is tied to the output's weights reads the packed matrix, and not a second copy."""
    packed = [x for x in graph.nodes if isinstance(x.op, Dequantize) and not x.op.format.bits]

    def visit(node: Node) -> Node:
        match node:
            case Node(Gather(), [Node(Constant(table)), row, column]) if table.dtype in HALF_FLOATS:
                if matrix := next((x for x in packed if _is_transpose(x, table)), None):
                    return derive(node, Cast(node.dtype), derive(node, node.op, matrix, column, row))
        return node

    return graph.map_nodes(visit) if packed else graph


def multiply_in_halves(node: Node) -> Node | None:
    """float16 is more exact than the bfloat16 that is allowed, but has less range. So each row and column is scaled."""
    match node:
        case Node(op, [left, Node(Constant(weights))]) if type(op) is Contract and node.dtype == FLOAT32:
            if weights.ndim != 2 or min(weights.shape) < _SHORTEST_SIDE:
                return None
            with (builder := Builder()).labelled(node.label):
                rows, sizes = Value(builder, left), np.abs(weights).max(0, keepdims=True)
                exponents = reductions.reduce(abs(rows), scalar.MAX, [1]).then(Bitcast(INT32)) & _EXPONENT
                row_scales = builder.map(scalar.MAX, exponents - _HEADROOM, _LEAST).then(Bitcast(FLOAT32))
                column_scales = np.maximum((sizes.view(INT32) & _EXPONENT) - _HEADROOM, _LEAST).view(FLOAT32)
                with np.errstate(all="ignore"):  # `store_as_halves` will find these exact.
                    matrix = builder.constant((weights / column_scales).astype(FLOAT16), FLOAT32)
                product = cast(rows / row_scales, FLOAT16).then(Widened()).then(HalfContract(), matrix)
                return (product * builder.constant(column_scales) * row_scales).node
    return None


def _exactly_in_halves(array: Array) -> Array | None:
    """Most arrays are turned down at their first elements."""
    for dtype in (FLOAT16, BFLOAT16):
        with np.errstate(all="ignore"):
            parts = (array.flat[start : start + _CHECKED_AT_ONCE] for start in range(0, array.size, _CHECKED_AT_ONCE))
            if all(np.array_equal(part.astype(dtype).astype(FLOAT32), part) for part in parts):
                return array.astype(dtype)
    return None


def _is_transpose(matrix: Node, table: Array) -> bool:
    match matrix:
        case Node(Dequantize(form), [Node(Constant(words))]) if matrix.shape == table.shape[::-1]:
            if form != Format.plain(table.dtype):
                return False
            panels, bits = words.view(np.uint16), table.view(np.uint16)
            parts = (bits[start : start + PANEL] for start in range(0, len(table), PANEL))
            return all(np.array_equal(panel.T[: len(part)], part) for panel, part in zip(panels, parts))
    return False
