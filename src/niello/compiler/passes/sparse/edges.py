"""Tells which tensors of a dense graph have a row for each edge of a sparse one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from niello.ir import scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import HALF_FLOATS
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Copy, Elementwise, Gather, Iota, RowReduce, Scatter, View


def destinations(node: Node) -> Node | None:
    """The index, if the node combines whole rows of its updates into the rows that one index vector names."""
    match node:
        case Node(Scatter(scalar.ADD | scalar.MUL | scalar.MAX | scalar.MIN), [base, updates, rows, *others]) if others:
            rows = rows.inputs[0] if isinstance(rows.op, Broadcast) else rows
            fits = updates.shape[1:] == base.shape[1:] and is_column(rows, updates.shape[0])
            # A static size of 1 has no loop variable to walk a row with, and float16 would round at each step.
            if _are_iotas(others) and fits and updates.shape[0] != 1 and node.dtype not in HALF_FLOATS:
                return rows
    return None


def looked_up_rows(node: Node) -> Node | None:
    """The index, if the node is the whole rows of a table that one index vector names."""
    match node:
        case Node(Gather("error"), [table, rows, *others]) if others and node.shape[1:] == table.shape[1:]:
            rows = rows.inputs[0] if isinstance(rows.op, Broadcast) else rows
            if _are_iotas(others) and is_column(rows, node.shape[0]):
                return rows
    return None


def _are_iotas(indices: Sequence[Node]) -> bool:
    return all(x.op == Iota(x.shape, axis) for axis, x in enumerate(indices, 1))


def is_column(node: Node, length: Dim) -> bool:
    return node.rank > 0 and node.shape[0] == length and node.size == length


def edge_counts(nodes: Iterable[Node]) -> set[Dim]:
    """How many rows are combined by an index. Where a pooling combines a graph's nodes, those are not its edges."""
    pairs = [(x.inputs[3], x) if isinstance(x.op, RowReduce) else (x.inputs[1], x) for x in nodes if _combines(x)]
    return {updates.shape[0] for updates, _ in pairs} - {result.shape[0] for _, result in pairs}


def _combines(node: Node) -> bool:
    return (isinstance(node.op, RowReduce) and node.rank > 1) or destinations(node) is not None


def gathered(graph: Graph) -> set[Node]:
    """The rows that are looked up for each edge, and maps of those. Each reader does best to compute them again."""
    counts, found = edge_counts(graph.nodes), set[Node]()
    for node in graph.nodes if counts else ():
        follows = isinstance(node.op, Elementwise | View) and not isinstance(node.op, Copy)
        is_gathered = isinstance(node.op, Gather) or (follows and not found.isdisjoint(node.inputs))
        if is_gathered and node.rank > 1 and node.shape[0] in counts:
            found.add(node)
    return found
