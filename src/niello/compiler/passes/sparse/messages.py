"""Sees gather, map and scatter-reduce by an index for what it is: a reduction over the rows of a pattern.

The index is sorted once. That order is pushed down through the maps to the index vectors at their leaves, so the
messages are computed where they are added up and never stored.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from niello.compiler.passes.rewrite import map_with_originals
from niello.ir import dims, scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import indexing
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import HALF_FLOATS, INT64
from niello.ir.graph import Graph
from niello.ir.guards import Guard
from niello.ir.node import Node, Primitive
from niello.ir.primitives import (
    Broadcast,
    Elementwise,
    EntryRows,
    Gather,
    Input,
    Iota,
    Map,
    Reduce,
    Reshape,
    RowReduce,
    Scatter,
)
from niello.ir.sparse import MOST_ENTRIES, monoid, restructuring

_DEEPEST = 48


def reduce_by_rows(graph: Graph) -> Graph:
    chosen = {node for node in graph.nodes if _destinations(node) and not _is_small_update(node, graph)}
    if not chosen:
        return graph
    rewriter = _Rewriter()
    graph = map_with_originals(graph, lambda original, node: rewriter.rewrite(node) if original in chosen else node)
    return replace(graph, guards=(*graph.guards, *rewriter.guards))


def _is_small_update(scatter: Node, graph: Graph) -> bool:
    """In place it touches only the rows that it names, where a reduction would write them all."""
    base, updates, *_ = scatter.inputs
    is_in_place = isinstance(base.op, Input) and base.op.name in graph.updates and graph.users[base] == [scatter]
    return is_in_place and not dims.at_most(base.shape[0], updates.shape[0])


def _destinations(node: Node) -> Node | None:
    """The index, if the node combines whole rows of its updates into the rows that one index vector names."""
    match node:
        case Node(Scatter(scalar.ADD | scalar.MUL | scalar.MAX | scalar.MIN), [base, updates, rows, *others]) if others:
            rows = rows.inputs[0] if isinstance(rows.op, Broadcast) else rows
            is_plain = all(x.op == Iota(x.shape, axis) for axis, x in enumerate(others, 1))
            fits = updates.shape[1:] == base.shape[1:] and _is_column(rows, updates.shape[0])
            # A static size of 1 has no loop variable to walk a row with, and float16 would round at each step.
            if is_plain and fits and updates.shape[0] != 1 and node.dtype not in HALF_FLOATS:
                return rows
    return None


def _is_column(node: Node, length: Dim) -> bool:
    return node.rank > 0 and node.shape[0] == length and node.size == length


class _Rewriter:
    def __init__(self) -> None:
        self.guards: dict[Guard, None] = {}
        self._builder = Builder()
        self._interned: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}
        self._vectors: dict[tuple[Node, Dim], Node] = {}
        self._patterns: dict[tuple[Node, Dim], _Sorted] = {}

    def rewrite(self, node: Node) -> Node:
        if (rows := _destinations(node)) is None:
            return node
        assert isinstance(node.op, Scatter) and node.op.combine
        op, builder, (base, updates, *_) = node.op.combine, self._builder, node.inputs
        key = self.as_vector(rows, updates.shape[0]), base.shape[0]
        with builder.labelled(node.label):
            if key not in self._patterns:
                self._patterns[key] = _Sorted(self, Value(builder, key[0]), key[1])
                self.guards.update({Guard(size, "<=", MOST_ENTRIES - 1): None for size in (key[0].size, key[1])})
            pattern = self._patterns[key]
            everything = (builder.broadcast(builder.constant(True), (x.shape[0],)) for x in (base, updates))
            combine = monoid(functools.partial(_combine, op), node.dtype, op.start(node.dtype))
            reduced = pattern.offsets.then(RowReduce(combine), *everything, Value(builder, pattern.permuted(updates)))
        return Node.of(Map(op), base, reduced.node, label=node.label)

    def as_vector(self, node: Node, length: Dim, depth: int = 0) -> Node:
        """One node for all the spellings of the same column: they differ in where their axes of size 1 are added."""
        if (node, length) not in self._vectors:
            op: Primitive
            if isinstance(node.op, Reshape) and depth < _DEEPEST:
                return self.as_vector(node.inputs[0], length, depth + 1)
            if isinstance(node.op, Elementwise) and depth < _DEEPEST:
                op, operands = node.op, tuple(self.as_vector(x, length, depth + 1) for x in node.inputs)
            elif isinstance(node.op, Broadcast) and node.inputs[0].size == 1:
                op, operands = Broadcast((length,)), (self._single(node.inputs[0]),)
            else:
                op, operands = Reshape((length,)), (node,)
            self._vectors[node, length] = self._intern(op, operands, node.label)
        return self._vectors[node, length]

    def _single(self, node: Node) -> Node:
        flat = Value(self._builder, node).then(Reshape((1,))).node
        return self._intern(flat.op, flat.inputs, flat.label)

    def _intern(self, op: Primitive, operands: tuple[Node, ...], label: str) -> Node:
        return self._interned.setdefault((op, operands), Node.of(op, *operands, label=label))


def _combine(op: scalar.ScalarOp, a: Value, b: Value) -> Value:
    return a.builder.map(op, a, b)


class _Sorted:
    """The edges in the order of their destinations."""

    def __init__(self, rewriter: _Rewriter, destinations: Value, row_count: Dim) -> None:
        self._rewriter, self._destinations = rewriter, destinations
        self.offsets, self._order = restructuring.counting_sort(destinations, row_count)
        self._rows = cast(self.offsets.then(EntryRows(destinations.shape[0])), INT64)
        self._permuted: dict[Node, Node] = {}

    def permuted(self, node: Node, depth: int = 0) -> Node:
        """`node` with its first axis in this order."""
        if node not in self._permuted:
            self._permuted[node] = self._permute(node, depth)
        return self._permuted[node]

    def _permute(self, node: Node, depth: int) -> Node:
        length, op, builder = node.shape[0], node.op, self._order.builder
        if (isinstance(op, Broadcast) and node.inputs[0].shape[0] == 1) or (isinstance(op, Iota) and op.axis):
            return node
        if _is_column(node, length) and (node.rank == 1 or node.dtype.kind in "iu"):
            vector = Value(builder, self._rewriter.as_vector(node, length))
            is_row = vector.node is self._destinations.node
            result = self._rows if is_row else vector.then(Gather("impossible"), self._order)
            return Node.of(Reshape(node.shape), result.node)
        kept = 1 if isinstance(op, Gather) else 0  # A gather's data is not indexed by edges.
        is_rowwise = isinstance(op, Elementwise | Broadcast | Gather) or (
            isinstance(op, Reshape | Reduce) and node.inputs[0].shape[:1] == (length,)
        )
        if is_rowwise and depth < _DEEPEST:
            return node.with_inputs([*node.inputs[:kept], *(self.permuted(x, depth + 1) for x in node.inputs[kept:])])
        return indexing.take(Value(builder, node), self._order, 0).node
