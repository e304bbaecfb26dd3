"""Multiplies features by a narrowing matrix before they travel along the edges, and not after they are added up.

GraphSAGE and GIN are written as (A X) W. A (X W) is the same but for rounding, and each edge then carries less.
"""

from __future__ import annotations

import numpy as np

from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.compiler.passes.simplify import splat_value
from niello.ir import dims, scalar
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Constant, Contract, Gather, Iota, Map, RowReduce
from niello.ir.sparse.functions import sum_of

_DEEPEST = 8


def project_before_aggregating(graph: Graph) -> Graph:
    if not any(isinstance(node.op, RowReduce) and node.rank == 2 for node in graph.nodes):
        return graph
    results = set(graph.results)
    shared: set[Node] = set()

    def visit(original: Node, node: Node) -> Node:
        new = (_Projection(node, shared).result() if _narrows(node) else None) or node
        if original in results or len(graph.users[original]) > 1:
            shared.add(new)
        return new

    return map_with_originals(graph, visit)


def _narrows(node: Node) -> bool:
    match node:
        case Node(Contract(), [_, Node(Constant(matrix))]) if node.rank == 2 and node.dtype.kind == "f":
            # An infinite weight would turn the zeros of a row without edges into NaN.
            return matrix.shape[1] < matrix.shape[0] and bool(np.isfinite(matrix).all())
    return False


class _Projection:
    def __init__(self, product: Node, shared: set[Node]) -> None:
        self._product, self._shared = product, shared
        self._sources: set[Node] = set()  # What the product is moved to.
        self._has_moved = False

    def result(self) -> Node | None:
        """Not if it would take several products, or one over more rows."""
        moved = self._times_matrix(self._product.inputs[0], 0)
        is_one_product = len(self._sources) == 1 and dims.at_most(next(iter(self._sources)).shape[0], moved.shape[0])
        return moved if self._has_moved and is_one_product else None

    def _times_matrix(self, node: Node, depth: int) -> Node:
        if splat_value(node) == 0 and node.inputs:
            return self._narrowed(node)
        match node if depth < _DEEPEST and node not in self._shared else None:
            case Node(Map(scalar.ADD | scalar.SUB), operands):
                return derive(node, node.op, *(self._times_matrix(x, depth + 1) for x in operands))
            case Node(Map(scalar.MUL | scalar.DIV), [x, factor]) if _is_same_along_rows(factor):
                return derive(node, node.op, self._times_matrix(x, depth + 1), self._narrowed(factor))
            case Node(Map(scalar.MUL), [factor, x]) if _is_same_along_rows(factor):
                return derive(node, node.op, self._narrowed(factor), self._times_matrix(x, depth + 1))
            case Node(RowReduce(monoid), [*pattern, values]) if monoid.combine == sum_of(node.dtype).combine:
                return derive(node, node.op, *pattern, self._times_matrix(values, depth + 1))
            case Node(Gather(), [table, rows, Node(Iota(_, 1))]) if table.shape[1] == node.shape[1]:
                if _is_same_along_rows(rows):
                    self._has_moved = True
                    rows = self._narrowed(rows)
                    return derive(node, node.op, self._at_source(table), rows, Node.of(Iota(rows.shape, 1)))
        return self._at_source(node)

    def _at_source(self, node: Node) -> Node:
        self._sources.add(node)
        return derive(self._product, Contract(), node, self._product.inputs[1])

    def _narrowed(self, repeated: Node) -> Node:
        return derive(repeated, Broadcast((repeated.shape[0], self._product.shape[1])), *repeated.inputs)


def _is_same_along_rows(node: Node) -> bool:
    return isinstance(node.op, Broadcast) and node.inputs[0].shape[1] == 1
