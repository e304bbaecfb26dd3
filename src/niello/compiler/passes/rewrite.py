"""The one engine behind all rewrites."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from niello import settings
from niello.ir.graph import Graph
from niello.ir.node import Node, Primitive

Rule = Callable[[Node], Node | None]


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Apply `rules`, operands first, until none matches. Equal nodes are merged on the way."""
    canonical: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}
    settled: set[Node] = set()
    is_verbose = settings.debug_level() >= 3

    def settle(node: Node) -> Node:
        if node in settled:
            return node
        node = node.with_inputs([settle(operand) for operand in node.inputs])
        key = node.op, node.inputs
        if key not in canonical:
            canonical[key] = apply_first_match(node)
            settled.add(canonical[key])
        return canonical[key]

    def apply_first_match(node: Node) -> Node:
        for rule in rules:
            if (replacement := rule(node)) is not None:
                if is_verbose:
                    settings.debug(3, f"{rule.__name__}: {node.label} {node} -> {replacement}")
                return settle(replacement)
        return node

    return graph.map_nodes(settle)


def map_with_originals(graph: Graph, visit: Callable[[Node, Node], Node]) -> Graph:
    """Like `Graph.map_nodes`, but `visit` first gets the node as it was, by which the graph knows its users."""
    originals = iter(graph.nodes)
    return graph.map_nodes(lambda node: visit(next(originals), node))


def derive(origin: Node, op: Primitive, *inputs: Node) -> Node:
    """A node that does part of the work of `origin`, and so keeps its label."""
    return Node.of(op, *inputs, label=origin.label)
