"""Moves a dense layer from the edges to the nodes, of which there are fewer, and likewise its gradients.

EdgeConv is written as [X[i], X[j] - X[i]] W. That is (X (W1 - W2))[i] + (X W2)[j], but for rounding.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from niello.compiler.passes.sparse.edges import destinations, edge_counts, looked_up_rows
from niello.ir import dims, scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import indexing, shapes
from niello.ir.composites.elementwise import where
from niello.ir.composites.products import matmul
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, FLOAT64, INT32
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Concat, Contract, Map, Scatter, Slice, Transpose

_DEEPEST = 6


class _Addend(NamedTuple):
    """One of the matrices that add up to a wider one."""

    node: Node
    column: Dim  # Where it begins.
    sign: int = 1


def move_layers_to_nodes(graph: Graph) -> Graph:
    if not (counts := edge_counts(graph.nodes)):
        return graph
    builder = Builder()

    def visit(node: Node) -> Node:
        if not isinstance(node.op, Contract | Scatter) or node.rank != 2 or node.dtype not in (FLOAT32, FLOAT64):
            return node
        first, second, *_ = (Value(builder, x) for x in node.inputs)
        with builder.labelled(node.label):
            if isinstance(node.op, Scatter):
                rows = destinations(node) if node.op.combine is scalar.ADD and second.shape[0] in counts else None
                moved = _multiplied_after_adding(first, second, rows) if rows else None
            elif first.shape[0] in counts:
                moved = _multiplied_before_gathering(first, second)
            elif isinstance(first.node.op, Transpose) and second.shape[0] in counts:
                first = Value(builder, first.node.inputs[0])
                moved = _added_before_multiplying(first, second)
                if moved is None and (swapped := _added_before_multiplying(second, first)):
                    moved = shapes.transpose(swapped, [1, 0])
            else:
                moved = None
        return moved.node if moved else node

    return graph.map_nodes(visit)


def _multiplied_before_gathering(messages: Value, weights: Value) -> Value | None:
    builder, addends = messages.builder, _addends(messages.node)
    if not any(_lookup(addend.node) for addend in addends):
        return None
    products = []
    for node in dict.fromkeys(addend.node for addend in addends):
        own = _total(shapes.narrow(weights, 0, x.column, node.shape[1]) * x.sign for x in addends if x.node is node)
        table, rows = _lookup(node) or (node, None)
        product = matmul(Value(builder, table), own)
        products.append(indexing.take(product, _vector(builder, rows), 0) if rows else product)
    return _total(products)


def _added_before_multiplying(gradient: Value, messages: Value) -> Value | None:
    """`gradient.T @ messages`."""
    builder, addends = messages.builder, _addends(messages.node)
    if not any(_lookup(addend.node) for addend in addends):
        return None
    products = []
    for node, column, sign in addends:
        left, right = gradient, Value(builder, node)
        if found := _lookup(node):
            right, rows = Value(builder, found[0]), _vector(builder, found[1])
            left = _added_up(gradient, rows, right.shape[0])
            ones = builder.broadcast(builder.constant(1, INT32), (rows.shape[0], 1))
            right = where(_added_up(ones, rows, right.shape[0]) > 0, right, 0)  # A row that nobody reads may be NaN.
        product = matmul(shapes.transpose(left, [1, 0]), right) * sign
        products.append(shapes.pad(product, (0, column), (0, messages.shape[1] - column - node.shape[1])))
    return _total(products)


def _multiplied_after_adding(base: Value, messages: Value, rows: Node) -> Value | None:
    """Where the messages are made of the columns of one product."""
    builder, width, parts = base.builder, messages.shape[1], []
    for node, _, sign in _signed(messages.node, 0):
        match node:
            case Node(Slice((0, column), (1, 1)), [whole]) if whole.shape[0] == node.shape[0]:
                parts.append((whole, column, sign))
            case _:
                parts.append((node, 0, sign))
    product = parts[0][0]
    if any(node is not product for node, _, _ in parts) or not isinstance(product.op, Contract):
        return None
    if not _are_fewer(base.shape[0], messages.shape[0]) or not dims.is_static(product.inputs[1].shape):
        return None
    left, weights = (Value(builder, x) for x in product.inputs)
    own = _total(shapes.narrow(weights, 1, column, width) * sign for _, column, sign in parts)
    return base + matmul(_added_up(left, _vector(builder, rows), base.shape[0]), own)


def _addends(node: Node) -> list[_Addend]:
    """A difference is taken apart only if an operand also stands alone. Otherwise it may be far smaller than both."""
    parts = node.inputs if isinstance(node.op, Concat) and node.op.axis == 1 else (node,)
    addends, column = [], 0
    if not dims.is_static(part.shape[1] for part in parts):
        return []
    for part in parts:
        signed = _signed(part, column)
        may_cancel = len(signed) > 1 and not any(x.node in parts for x in signed)
        addends += [_Addend(part, column)] if may_cancel else signed
        column += dims.evaluate(part.shape[1], {})
    return addends


def _signed(node: Node, column: Dim, sign: int = 1, depth: int = 0) -> list[_Addend]:
    if not isinstance(node.op, Map) or node.op.function not in (scalar.ADD, scalar.SUB, scalar.NEG) or depth > _DEEPEST:
        return [_Addend(node, column, sign)]
    signs = {scalar.ADD: (1, 1), scalar.SUB: (1, -1), scalar.NEG: (-1,)}[node.op.function]
    return [addend for x, own in zip(node.inputs, signs) for addend in _signed(x, column, sign * own, depth + 1)]


def _lookup(node: Node) -> tuple[Node, Node] | None:
    """The table and the index, if `node` is whole rows of a table that has fewer."""
    rows = looked_up_rows(node)
    return (node.inputs[0], rows) if rows and _are_fewer(node.inputs[0].shape[0], node.shape[0]) else None


def _are_fewer(nodes: Dim, edges: Dim) -> bool:
    """Where both counts are free, it is likely."""
    return dims.at_most(nodes, edges) or not (isinstance(nodes, int) or isinstance(edges, int))


def _vector(builder: Builder, column: Node) -> Value:
    return shapes.reshape(Value(builder, column), column.shape[:1])


def _added_up(messages: Value, rows: Value, count: Dim) -> Value:
    builder = messages.builder
    zeros = builder.broadcast(builder.constant(0, messages.dtype), (count, messages.shape[1]))
    index = builder.broadcast(shapes.unsqueeze(rows, [1]), messages.shape)
    return indexing.scatter_elements(zeros, index, messages, 0, scalar.ADD, from_end=False)


def _total(values: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, values)
