"""Sees gather, map and scatter-reduce by an index for what it is: a reduction over the rows of a pattern.

The index is sorted once. That order is pushed down through the maps to the index vectors at their leaves, so the
messages are computed where they are added up and never stored. A backward pass is the same, by the other index.

A sum or a product over each edge's features is stored, in the first order that needs it, where the others look it up.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.compiler.passes.sparse.edges import destinations, edge_counts, is_column, looked_up_rows
from niello.ir import dims, scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import indexing, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import HALF_FLOATS, INT32, INT64
from niello.ir.graph import Graph
from niello.ir.guards import Guard
from niello.ir.node import Node, Primitive
from niello.ir.primitives import (
    Broadcast,
    Concat,
    Contract,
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
    Slice,
    Transpose,
)
from niello.ir.sparse import MOST_ENTRIES, monoid, restructuring

_DEEPEST = 48


def reduce_by_rows(graph: Graph) -> Graph:
    scatters = {node for node in graph.nodes if destinations(node) and not _is_small_update(node, graph)}
    if not scatters:
        return graph
    rewriter = _Rewriter(edge_counts(scatters))
    sums = {node for node in graph.nodes if _summed_length(node) in rewriter.edge_counts}
    # What is read other than by these is needed in the edges' own order too.
    unsorted = set(graph.results)
    for node in reversed(graph.nodes):
        if node in unsorted or node in scatters or node in sums:
            unsorted.update(() if node in sums else node.inputs[:1] if node in scatters else node.inputs)
        elif isinstance(node.op, Gather):
            unsorted.add(node.inputs[0])

    def visit(original: Node, node: Node) -> Node:
        if original in scatters:
            node = rewriter.scatter(node)
        elif original in sums:
            node = rewriter.sum(node)
        if original in unsorted:
            rewriter.unsorted.add(node)
        return node

    graph = map_with_originals(graph, visit)
    return replace(graph, guards=(*graph.guards, *rewriter.guards))


def _summed_length(node: Node) -> Dim | None:
    """If the node adds up the rows of its operands, as a parameter's gradient does, how many there are."""
    match node:
        case Node(Reduce(scalar.ADD, (0,)), [x]) if x.rank > 1 and x.dtype not in HALF_FLOATS:
            return x.shape[0]
        case Node(Contract(), [Node(Transpose()), right]) if node.rank == 2:
            return right.shape[0]
    return None


def _is_small_update(scatter: Node, graph: Graph) -> bool:
    """In place it touches only the rows that it names, where a reduction would write them all."""
    base, updates, *_ = scatter.inputs
    is_in_place = isinstance(base.op, Input) and base.op.name in graph.updates and graph.users[base] == [scatter]
    return is_in_place and not dims.at_most(base.shape[0], updates.shape[0])


class _Rewriter:
    def __init__(self, edge_counts: set[Dim]) -> None:
        self.edge_counts = edge_counts
        self.guards: dict[Guard, None] = {}
        self.unsorted: set[Node] = set()
        self.homes: dict[Dim, _Sorted] = {}  # For each count of edges, the order of the rows that must be stored.
        self._builder = Builder()
        self._interned: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}
        self._vectors: dict[tuple[Node, Dim], Node] = {}
        self._patterns: dict[tuple[Node, Dim], _Sorted] = {}

    def scatter(self, node: Node) -> Node:
        if (rows := destinations(node)) is None:
            return node
        assert isinstance(node.op, Scatter) and node.op.combine
        op, builder, (base, updates, *_) = node.op.combine, self._builder, node.inputs
        key = self.as_vector(rows, updates.shape[0]), base.shape[0]
        with builder.labelled(node.label):
            if key not in self._patterns:
                self._patterns[key] = _Sorted(self, Value(builder, key[0]), key[1])
                self.homes.setdefault(updates.shape[0], self._patterns[key])
                self.guards.update({Guard(size, "<=", MOST_ENTRIES - 1): None for size in (key[0].size, key[1])})
            return Node.of(Map(op), base, self._patterns[key].reduced(updates, op), label=node.label)

    def sum(self, node: Node) -> Node:
        """Any order will do, so it takes the one in which its operands already are."""
        if (home := self.homes.get(node.inputs[-1].shape[0])) is None:
            return node
        with self._builder.labelled(node.label):
            if isinstance(node.op, Reduce):
                return derive(node, node.op, home.reduced(node.inputs[0], scalar.ADD))
            left, right = node.inputs
            if not isinstance(left.op, Transpose):
                return node
            return node.with_inputs(
                [left.with_inputs([home.permuted(left.inputs[0], False)]), home.permuted(right, False)]
            )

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
        self._rewriter, self._destinations, self._builder = rewriter, destinations, destinations.builder
        self._offsets, self._order = restructuring.counting_sort(destinations, row_count)
        self._rows = cast(self._offsets.then(EntryRows(destinations.shape[0])), INT64)
        self._row_count = row_count
        self._permuted: dict[tuple[Node, bool], Node] = {}

    def reduced(self, updates: Node, op: scalar.ScalarOp) -> Node:
        builder = self._builder
        everything = (builder.broadcast(builder.constant(True), (n,)) for n in (self._row_count, updates.shape[0]))
        combine = monoid(functools.partial(_combine, op), updates.dtype, op.start(updates.dtype))
        return self._offsets.then(RowReduce(combine), *everything, Value(builder, self.permuted(updates, True))).node

    def permuted(self, node: Node, is_walked: bool, depth: int = 0) -> Node:
        """`node` with its first axis in this order. If it `is_walked` row by row, each edge's destination is free."""
        if (node, is_walked) not in self._permuted:
            self._permuted[node, is_walked] = self._permute(node, is_walked, depth)
        return self._permuted[node, is_walked]

    def _permute(self, node: Node, is_walked: bool, depth: int) -> Node:
        length, op, builder = node.shape[0], node.op, self._builder
        if (isinstance(op, Broadcast) and node.inputs[0].shape[0] == 1) or (isinstance(op, Iota) and op.axis):
            return node
        if is_column(node, length) and (node.rank == 1 or node.dtype.kind in "iu"):
            vector = Value(builder, self._rewriter.as_vector(node, length))
            is_row = is_walked and vector.node is self._destinations.node
            result = self._rows if is_row else vector.then(Gather("impossible"), self._order)
            return Node.of(Reshape(node.shape), result.node)
        if isinstance(op, Reshape) and isinstance(node.inputs[0].op, Iota) and node.inputs[0].rank == 1:
            # Positions, from which random numbers are made.
            width, first = dims.product(node.shape[1:]), shapes.along(cast(self._order, INT64), 0, node.rank)
            return (first * builder.sizes(width) + shapes.reshape(builder.iota([width]), node.shape[1:])).node
        if (rows := looked_up_rows(node)) is not None:
            with builder.labelled(node.label):
                checked = self._checked(self._rewriter.as_vector(rows, length), node.inputs[0].shape[0], is_walked)
                spread = builder.broadcast(shapes.along(checked, 0, node.rank), node.shape)
            return derive(node, Gather("impossible"), node.inputs[0], spread.node, *node.inputs[2:])
        rowwise = _rowwise_operands(node) if depth < _DEEPEST else ()
        if rowwise and isinstance(op, Reduce | Contract):  # It is stored, so it is computed once, in one order.
            if node in self._rewriter.unsorted or (op.is_product and length not in self._rewriter.edge_counts):
                rowwise = ()
            elif (home := self._rewriter.homes[length]) is not self:
                places = home._places.then(Gather("impossible"), self._order)
                return _rows_at(Value(builder, home.permuted(node, False, depth)), places)
            is_walked = False
        if not rowwise:
            return _rows_at(Value(builder, node), self._order)
        operands = enumerate(node.inputs)
        return node.with_inputs([self.permuted(x, is_walked, depth + 1) if k in rowwise else x for k, x in operands])

    def _checked(self, index: Node, count: Dim, is_walked: bool) -> Value:
        """An index into so many rows, in this order. It is checked and narrowed once, and not in each kernel."""
        if is_walked and (index, count) == (self._destinations.node, self._row_count):
            return self._rows
        self._rewriter.guards[Guard(count, "<=", MOST_ENTRIES - 1)] = None
        in_order = Value(self._builder, index).then(Gather("impossible"), self._order)
        return cast(self._builder.iota([count]).then(Gather(), in_order), INT32)

    @functools.cached_property
    def _places(self) -> Value:
        """Where each edge is in this order."""
        builder, shape = self._builder, self._order.shape
        blank = builder.broadcast(builder.constant(0, INT32), shape)
        return blank.then(Scatter(), cast(builder.iota(shape), INT32), self._order)


def _rows_at(table: Value, rows: Value) -> Node:
    taken = indexing.take(table, rows, 0).node
    return replace(taken, op=Gather("impossible")) if isinstance(taken.op, Gather) else taken


def _rowwise_operands(node: Node) -> Sequence[int]:
    """If each of its rows comes from the same row of some operands, their numbers."""
    everything, is_as_long = range(len(node.inputs)), all(x.shape[:1] == node.shape[:1] for x in node.inputs[:1])
    match node.op:
        case Elementwise() | Broadcast():
            return everything
        case Gather():
            return everything[1:]  # Its data is not indexed by edges.
        case Reshape() | Reduce() if is_as_long:
            return everything
        case Concat(axis) if axis:
            return everything
        case Slice(starts, steps) if is_as_long and (starts[0], steps[0]) == (0, 1):
            return everything
        case Transpose(permutation) if permutation[0] == 0:
            return everything
        case Contract() if node.rank == 2:
            return [0]
    return ()
