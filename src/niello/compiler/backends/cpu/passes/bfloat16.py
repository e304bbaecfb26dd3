"""Stores an activation as bfloat16 where it would be rounded to that anyway. Results stay the same."""

from __future__ import annotations

from niello.compiler.passes.epilogues import is_convolved
from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.ir import scalar
from niello.ir.dtypes import BFLOAT16
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import (
    Broadcast,
    Cast,
    Concat,
    Conv,
    Copy,
    Map,
    NativeCast,
    Pad,
    Reduce,
    Reshape,
    Rounded,
    Slice,
    View,
    Widened,
    Windows,
)
from niello.runtime.devices.cpu.target import CpuTarget

_VIEWS = Reshape | Slice | Broadcast


def store_rounded(graph: Graph, target: CpuTarget) -> Graph:
    cast, only_rounded = (NativeCast if "avx512bf16" in target.enabled else Cast)(BFLOAT16), _only_rounded(graph)
    halves: dict[Node, Node] = {}  # For a node of the new graph, its values as bfloat16.

    def narrowed(node: Node) -> Node:
        return halves.setdefault(node, derive(node, cast, node))

    def widened(half: Node) -> Node:
        halves[wide := derive(half, Widened(), half)] = half
        return wide

    def visit(original: Node, node: Node) -> Node:
        if isinstance(node.op, Rounded):
            # A window would round each pixel once for each of its taps.
            is_reread = any(isinstance(x.op, Conv) and any(n > 1 for n in x.op.window) for x in graph.users[original])
            return widened(narrowed(node.inputs[0])) if is_reread or node.inputs[0] in halves else node
        if original not in only_rounded:
            return node
        if isinstance(node.op, Concat | Pad) or (isinstance(node.op, _VIEWS) and node.inputs[0] in halves):
            return widened(derive(node, node.op, *map(narrowed, node.inputs)))
        if is_convolved(node) and not isinstance(node.op, View):
            # Without the copy, the convolution would store its sums whole, for a pool or a concatenation to finish.
            return widened(derive(node, Copy(), narrowed(node)))
        return widened(narrowed(node)) if isinstance(node.op, Map | Reduce) else node

    return map_with_originals(graph, visit)


def _only_rounded(graph: Graph) -> set[Node]:
    """The nodes whose values reach nothing but products that round them."""
    found, stored = set[Node](), set(graph.stored)
    for node in reversed(graph.nodes):
        users = graph.users.get(node, [])
        if users and node not in stored and all(isinstance(x.op, Rounded) or (x in found and _picks(x)) for x in users):
            found.add(node)
    return found


def _picks(node: Node) -> bool:
    """Whether each element is one of its operands', and the same one if those are rounded first."""
    is_maximum = isinstance(node.op, Reduce) and node.op.function is scalar.MAX
    return is_maximum or isinstance(node.op, _VIEWS | Windows | Pad | Concat)
