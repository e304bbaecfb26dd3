"""Hands a product with a narrow matrix to the tiles that read its packing."""

from __future__ import annotations

from niello.compiler.passes.rewrite import derive
from niello.ir.node import Node
from niello.ir.primitives import Constant, Contract, Copy, Dequantize, NarrowProduct, Reshape, RoundBlocks, View


def multiply_as_packed(node: Node) -> Node | None:
    match node:
        case Node(Contract(), [left, Node(Dequantize(form, columns, allows_rounding), [Node(Constant()) as words])]):
            left = Node.of(RoundBlocks(), left) if form.bits and allows_rounding else _dense(left)
            return derive(node, NarrowProduct(form, columns), left, words)
    return None


def _dense(rows: Node) -> Node:
    source = rows
    while isinstance(source.op, Reshape):
        (source,) = source.inputs
    is_stored = source.op.is_in_memory or (bool(source.inputs) and not isinstance(source.op, View))
    return rows if is_stored else Node.of(Copy(), rows)
