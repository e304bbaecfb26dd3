"""Fuses each node into its readers' kernel where that pays, then kernels side by side, and puts them in order."""

from __future__ import annotations

import graphlib

from niello.compiler.fusion import horizontal, sections, vertical
from niello.compiler.fusion.vertical import Group
from niello.compiler.passes.stages import assign_stages
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Copy, Input, Sweep, Traversal
from niello.ir.primitives.traversals import whole


def partition(graph: Graph) -> tuple[Graph, list[Group]]:
    """The groups in running order, and the graph, to which copies may have been added."""
    groups = vertical.fuse(graph, assign_stages(graph))
    if not any(isinstance(node.op, Traversal) for node in graph.nodes):
        if any(node.op.has_sections for node in graph.nodes):
            groups = _order(sections.join(groups, set(graph.stored)), bool(graph.updates)) or groups
        return graph, (graph.updates and _order(groups, spares_sources=True)) or groups
    merged = horizontal.merge(groups, set(graph.stored))
    ordered = _order(merged)
    if ordered is not None:
        return graph, ordered
    overwritten = {base for group in merged for _, base in group.updates if isinstance(base.op, Input)}
    graph = _read_from_copies(graph, overwritten)
    ordered = _order(vertical.fuse(graph, assign_stages(graph)))
    assert ordered is not None
    return graph, ordered


def _order(groups: list[Group], spares_sources: bool = False) -> list[Group] | None:
    """Producers come before readers, and readers before whoever overwrites what they read; None if they cannot.

    With `spares_sources`, to overwrite a copy counts as overwriting its source, so that the copy may be dropped.
    """
    producers = {node: group for group in groups for node in group.outputs}
    sorter = graphlib.TopologicalSorter[Group]()
    for group in groups:
        sorter.add(group, *(producers[node] for node in group.inputs if node in producers))
        for node, base in group.updates:
            if isinstance(whole(node).op, Sweep) and not group.inputs[base]:
                return None
            spared = base.inputs[0] if spares_sources and isinstance(base.op, Copy) else base
            readers = (reader for reader in groups if spared in reader.inputs and reader is not group)
            sorter.add(group, *(reader for reader in readers if reader.stage <= group.stage))
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return None
    ordered, ready = [], list(sorter.get_ready())
    while ready:
        ordered.append(group := min(ready, key=vertical.running_order))
        ready.remove(group)
        sorter.done(group)
        ready += sorter.get_ready()
    return ordered


def _read_from_copies(graph: Graph, overwritten: set[Node]) -> Graph:
    copies = {node: Node.of(Copy(), node) for node in overwritten}

    def redirect(node: Node) -> Node:
        kept = node.op.overwrites
        return node.with_inputs([*node.inputs[:kept], *(copies.get(x, x) for x in node.inputs[kept:])])

    return graph.map_nodes(redirect)
