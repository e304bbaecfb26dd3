"""Gives a buffer of its own to each value that needs one."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.passes.rewrite import map_with_originals
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import (
    Attention,
    Broadcast,
    Copy,
    Input,
    Keep,
    Map,
    Region,
    Reshape,
    Traversal,
    While,
)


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
        if node in taken or node.op.is_in_memory or not node.inputs or is_shared_broadcast:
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


def overwritten_bases(node: Node) -> tuple[Node, ...]:
    """The operands that it updates in place. A traversal's are left out: they are inputs, handed over for that."""
    return () if isinstance(node.op, Traversal) else node.inputs[: node.op.overwrites]


def separate_overwritten(graph: Graph) -> Graph:
    """What is updated in place is copied first, unless nothing else needs it."""
    results = set(graph.results)

    def is_shared(base: Node, writer: Node) -> bool:
        is_read_elsewhere = base in results or writer.inputs.count(base) > 1 or len(graph.users[base]) > 1
        return is_read_elsewhere or base.op.is_in_memory or isinstance(base.op, Keep)

    def copy_bases(original: Node, node: Node) -> Node:
        operands = list(node.inputs)
        for number, base in enumerate(overwritten_bases(original)):
            if is_shared(base, original):
                operands[number] = Node.of(Copy(), operands[number], label=node.label)
        return node.with_inputs(operands)

    return map_with_originals(graph, copy_bases)
