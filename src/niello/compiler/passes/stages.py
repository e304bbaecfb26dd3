"""Splits a graph where a size depends on data, and after each region."""

from __future__ import annotations

from niello.compiler.passes.sparse.keeping import kept_nodes
from niello.ir import dims
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Result


def unify_measures(graph: Graph) -> Graph | None:
    """One name for sizes that are measured from the same node, so that the work after them can be shared too."""
    first_names: dict[Node, str] = {}
    pairs = ((name, first_names.setdefault(node, name)) for name, node in graph.measures.items())
    renaming: dict[dims.Atom, dims.Dim] = {dims.Symbol(x): dims.size(first) for x, first in pairs if x != first}
    sizes = (dim for node in graph.nodes for dim in node.symbolic_sizes) if renaming and not graph.regions else ()
    if not any(dims.Symbol(name) in renaming for dim in sizes for name in dims.free(dim)):
        return None
    return graph.map_sizes(lambda dim: dims.substitute(dim, renaming))


def assign_stages(graph: Graph) -> dict[Node, int]:
    """The earliest stage in which each node can run: the one after every size that it needs has been measured."""
    stages: dict[Node, int] = {}
    kept = kept_nodes(graph)
    # What a plan keeps between runs has the first stages to itself.
    for nodes in ([x for x in graph.nodes if x in kept], [x for x in graph.nodes if x not in kept]):
        first = max(stages.values(), default=-1) + 1
        for node in nodes:
            stage = max((stages[operand] for operand in node.inputs), default=0) + isinstance(node.op, Result)
            if graph.measures:
                names = {name for dim in node.symbolic_sizes for name in dims.free(dim)} & graph.measures.keys()
                stage = max([stage, *(stages[graph.measures[name]] + 1 for name in names)])
            stages[node] = max(stage, first)
    return stages
