"""Gives a buffer of its own to each value that needs one."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.fusion.vertical import is_in_memory
from niello.compiler.passes.rewrite import map_with_originals
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Attention, Broadcast, Copy, Input, Keep, Map, Region, Reshape, Scatter, While


def read_reshaped_results(graph: Graph) -> Graph:
    """Where a result is only a value in another shape, that value's readers read the result: it is stored once."""
    results = set(graph.results)
    reshaped = {x.inputs[0]: x for x in graph.outputs.values() if isinstance(x.op, Reshape)}
    reshaped = {
        x: y
        for x, y in reshaped.items()
        if isinstance(x.op, Map | Attention) and x not in results and graph.users[x][1:]
    }

    def visit(original: Node, node: Node) -> Node:
        if original in reshaped:
            return Node.of(Reshape(node.shape), reshaped[original].with_inputs([node]))
        is_result = bool(original.inputs) and reshaped.get(original.inputs[0]) is original
        return node.inputs[0].inputs[0] if is_result else node

    return map_with_originals(graph, visit) if reshaped else graph


def separate_results(graph: Graph) -> Graph:
    """The caller owns each result, so none may be an input, a constant or another result."""
    if graph.regions:
        graph = graph.map_nodes(_separate_operands)
    taken: set[Node] = set()

    def own(node: Node) -> Node:
        # Whoever else reads a broadcast should not have to wait for it to be written out.
        is_shared_broadcast = isinstance(node.op, Broadcast) and graph.users.get(node)
        if node in taken or is_in_memory(node) or not node.inputs or is_shared_broadcast:
            node = Node.of(Copy(), node, label=node.label)
        taken.add(node)
        return node

    outputs = {name: own(node) for name, node in graph.outputs.items()}
    return replace(graph, outputs=outputs, measures={name: own(node) for name, node in graph.measures.items()})


def _separate_operands(node: Node) -> Node:
    """A region takes tensors, not constants, and a loop may overwrite its state."""
    if not isinstance(node.op, Region):
        return node
    state = range(1, 1 + node.op.state_count) if isinstance(node.op, While) else ()
    copied = [k in state or not (x.inputs or isinstance(x.op, Input)) for k, x in enumerate(node.inputs)]
    return node.with_inputs(
        [Node.of(Copy(), x, label=node.label) if copy else x for x, copy in zip(node.inputs, copied)]
    )


def separate_overwritten(graph: Graph) -> Graph:
    """A scatter updates its base in place, so the base is copied unless nothing else needs it."""
    results = set(graph.results)
    shared = {
        node
        for node in graph.nodes
        if isinstance(node.op, Scatter)
        and (
            is_in_memory(base := node.inputs[0])
            or isinstance(base.op, Keep)
            or base in results
            or base in node.inputs[1:]
            or len(graph.users[base]) > 1
        )
    }

    def copy_base(original: Node, node: Node) -> Node:
        if original not in shared:
            return node
        return node.with_inputs([Node.of(Copy(), node.inputs[0], label=node.label), *node.inputs[1:]])

    return map_with_originals(graph, copy_base)
