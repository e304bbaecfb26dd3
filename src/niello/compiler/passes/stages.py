"""Splits a graph where a size depends on data, and after each region."""

from __future__ import annotations

from niello.ir import dims
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Result


def assign_stages(graph: Graph) -> dict[Node, int]:
    """The earliest stage in which each node can run: the one after every size that it needs has been measured."""
    stages: dict[Node, int] = {}
    for node in graph.nodes:
        stage = max((stages[operand] for operand in node.inputs), default=0) + isinstance(node.op, Result)
        if graph.measures:
            names = {name for dim in node.symbolic_sizes for name in dims.free(dim)} & graph.measures.keys()
            stage = max([stage, *(stages[graph.measures[name]] + 1 for name in names)])
        stages[node] = stage
    return stages
