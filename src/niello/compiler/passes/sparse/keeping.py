"""Marks the work that depends only on a model's graph, so that a plan can keep it while the graph stays the same."""

from __future__ import annotations

from niello.compiler.passes.rewrite import map_with_originals
from niello.ir import dims
from niello.ir.dtypes import is_float
from niello.ir.graph import Graph, in_order
from niello.ir.node import Node
from niello.ir.primitives import CountingOrder, EntryRows, Input, Keep, View


def keep_structure(graph: Graph) -> Graph:
    """The graph is whatever integer inputs the sorted patterns come from. Self-loops and degrees follow from them."""
    sorts = [node for node in graph.nodes if isinstance(node.op, CountingOrder)]
    sources = {node for node in in_order(sorts) if isinstance(node.op, Input) and not is_float(node.dtype)}
    if not sources or graph.regions:
        return graph
    outputs, structural = set(graph.outputs.values()), set()
    for node in graph.nodes:
        measures = [graph.measures[x] for dim in node.symbolic_sizes for x in dims.free(dim) if x in graph.measures]
        # Features stay out, and so does a row number, which is free where it is used.
        is_small = not is_float(node.dtype) or not node.inputs or sum(extent != 1 for extent in node.shape) <= 1
        is_eligible = node in sources if isinstance(node.op, Input) else not isinstance(node.op, EntryRows)
        is_eligible = is_eligible and (is_small or isinstance(node.op, View)) and node not in outputs
        if is_eligible and all(x in structural for x in (*node.inputs, *measures)):
            structural.add(node)
    frontier = set()
    pending = [x for node in graph.nodes if node not in structural for x in node.inputs if x in structural]
    while pending:
        node = pending.pop()
        if isinstance(node.op, View):
            pending += node.inputs
        elif node.inputs and node.size != 1:
            frontier.add(node)
    return map_with_originals(graph, lambda original, node: Node.of(Keep(), node) if original in frontier else node)


def kept_nodes(graph: Graph) -> set[Node]:
    """All that the kept values need, the measures of their sizes included."""
    found: set[Node] = set()
    pending = [node for node in graph.nodes if isinstance(node.op, Keep)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            names = (name for dim in node.symbolic_sizes for name in dims.free(dim))
            pending += [*node.inputs, *(graph.measures[name] for name in names if name in graph.measures)]
    return found
