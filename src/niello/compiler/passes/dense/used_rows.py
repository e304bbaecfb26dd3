"""Computes only the rows that are used.

A classifier reads one token of its last layer, and a generator the last. Everything that works row by row, and that
nothing else reads, is then done for that row alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.ir import dims
from niello.ir.dims import Dim, Shape
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Cast, Contract, Map, Reduce, Reshape, Slice


class _Rows(NamedTuple):
    """Along `axis`, the one at `start` in each run of `period`. A reshape may have joined the runs into one axis."""

    axis: int
    period: Dim
    start: Dim

    def shape_in(self, shape: Shape, *run: Dim) -> Shape:
        return (*shape[: self.axis], shape[self.axis] // self.period, *run, *shape[self.axis + 1 :])


def narrow_to_used_rows(graph: Graph) -> Graph:
    """The same graph if that would spare no product."""
    narrowed = _find_narrowed(graph)
    if not any(isinstance(node.op, Contract) for node in narrowed):
        return graph
    small: dict[Node, Node] = {}

    def visit(original: Node, node: Node) -> Node:
        if original in narrowed:
            rows, wanted = narrowed[original]
            operands = [small.get(old) or _cut(new, x) for old, new, x in zip(original.inputs, node.inputs, wanted)]
            op = type(node.op)(rows.shape_in(node.shape)) if isinstance(node.op, Reshape | Broadcast) else node.op
            small[original] = derive(node, op, *operands)
        elif original.inputs and original.inputs[0] in small:
            return small[original.inputs[0]]  # It is the slice that asked for those rows.
        return node

    return map_with_originals(graph, visit)


def _find_narrowed(graph: Graph) -> dict[Node, tuple[_Rows, Sequence[_Rows | None]]]:
    """Each node of which all readers want the same rows, with the rows that it then wants of each operand."""
    wishes: dict[Node, set[_Rows | None]] = defaultdict(set, {node: {None} for node in graph.stored})
    narrowed = {}
    for node in reversed(graph.nodes):
        rows, *others = wishes.pop(node)
        wanted = None if rows is None or others else _wanted_of_operands(node, rows)
        if rows and wanted:
            narrowed[node] = rows, wanted
        for operand, wish in zip(node.inputs, wanted or [_sliced_rows(node)] * len(node.inputs)):
            wishes[operand].add(wish)
    return narrowed


def _sliced_rows(node: Node) -> _Rows | None:
    match node:
        case Node(Slice(starts, steps), [x]) if set(steps) == {1}:
            cut = [axis for axis in range(x.rank) if (starts[axis], node.shape[axis]) != (0, x.shape[axis])]
            if len(cut) == 1 and node.shape[cut[0]] == 1:
                return _Rows(cut[0], x.shape[cut[0]], starts[cut[0]])
    return None


def _wanted_of_operands(node: Node, rows: _Rows) -> Sequence[_Rows | None] | None:
    """None for an operand that is needed whole, and in place of them all if the node does not work row by row."""
    match node:
        case Node(Map() | Cast(), operands):
            return [rows] * len(operands)
        case Node(Reduce(_, axes)) if rows.axis not in axes:
            return [rows]
        case Node(Broadcast(), [x]):
            return [None if x.shape[rows.axis] == 1 else rows]
        case Node(Contract()) if rows.axis == node.rank - 2:
            return [rows, None]
        case Node(Reshape(), [x]):
            stride = dims.product(node.shape[rows.axis + 1 :])
            for axis, extent in enumerate(x.shape):
                if dims.product(x.shape[axis + 1 :]) == stride != 0 and extent % rows.period == 0:
                    return [rows._replace(axis=axis)]
    return None


def _cut(node: Node, rows: _Rows | None) -> Node:
    if rows is None:
        return node
    runs = Node.of(Reshape(rows.shape_in(node.shape, rows.period)), node)
    starts = tuple(rows.start if axis == rows.axis + 1 else 0 for axis in range(runs.rank))
    chosen = Node.of(Slice(starts, (1,) * runs.rank, rows.shape_in(node.shape, 1)), runs)
    return Node.of(Reshape(rows.shape_in(node.shape)), chosen)
