"""Readies the products in a loop, whose matrices are used again in every round."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.passes.varying import panels_of
from niello.compiler.passes import invariants, simplify
from niello.compiler.passes.rewrite import derive, map_with_originals, rewrite
from niello.ir import dims
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import (
    Broadcast,
    Constant,
    Contract,
    Elementwise,
    Gate,
    Gather,
    Input,
    Iota,
    Reshape,
    Slice,
    Unpack,
    View,
    While,
)
from niello.runtime.devices.cpu.target import CpuTarget

# Matrices of up to so many times a core's L2 are still read quickly enough with no prefetching, shared among cores.
_CACHED_L2S = 2


def prepare_loop(loop: Node, target: CpuTarget) -> Node:
    """Each gate gets a product of its own, and a matrix that arrives as data is packed once, before the loop."""
    if not isinstance(loop.op, While) or not any(map(_is_plain_product, loop.op.bodies[0].nodes)):
        return loop
    body = _split_by_gates(rewrite(loop.op.bodies[0], simplify.RULES))
    body = rewrite(body, simplify.RULES)
    steady, panels = invariants.invariants(While((body,))), {}

    def pack(original: Node, node: Node) -> Node:
        if not _is_plain_product(node) or (right := original.inputs[1]) not in steady or not _is_data(right):
            return node
        if right not in panels:
            panels[right] = panels_of(node.inputs[1], target)
        return node.with_inputs([node.inputs[0], Node.of(Unpack(dims.evaluate(node.shape[1], {})), panels[right])])

    return invariants.lift(loop, map_with_originals(body, pack), panels.values())


def mark_gates(body: Graph, target: CpuTarget) -> Graph:
    gates = {node for node in body.nodes if _is_plain_product(node) and _has_ready_operands(node)}
    matrices = {node.inputs[1].inputs[0] for node in gates}
    is_cached = dims.at_most(sum(x.size * x.dtype.itemsize for x in matrices), _CACHED_L2S * target.l2_bytes)
    return map_with_originals(body, lambda old, node: replace(node, op=Gate(is_cached)) if old in gates else node)


def _is_plain_product(node: Node) -> bool:
    is_matrix = type(node.op) is Contract and node.rank == 2 and node.dtype.kind == "f"
    return is_matrix and tiling.runs_on_tiles(node) and isinstance(node.shape[1], int)


def _is_data(node: Node) -> bool:
    while isinstance(node.op, View) and not isinstance(node.op, Unpack | Broadcast):
        (node,) = node.inputs
    return isinstance(node.op, Input)


def _has_ready_operands(product: Node) -> bool:
    left, right = product.inputs
    while isinstance(left.op, Reshape):
        (left,) = left.inputs
    is_stored = left.op.is_in_memory or (bool(left.inputs) and not isinstance(left.op, View))
    return is_stored and type(right.op) is Unpack and isinstance(right.inputs[0].op, Constant | Input)


def _split_by_gates(body: Graph) -> Graph:
    """Where a product's columns are only used in equal parts, the parts are taken before the product."""
    results = set(body.results)

    def leads_to_product(node: Node) -> bool:
        operands = (x for x in node.inputs if len(body.users[x]) == 1 and x not in results)
        return _is_plain_product(node) or (isinstance(node.op, Elementwise) and any(map(leads_to_product, operands)))

    def is_split(node: Node) -> bool:
        parts = body.users[node]
        are_equal = len(parts) > 1 and len({x.shape for x in parts}) == 1 and all(map(_takes_columns, parts))
        return are_equal and node not in results and leads_to_product(node)

    split = set(filter(is_split, body.nodes))
    new: dict[Node, Node] = {}

    def part(node: Node, op: Slice, is_own: bool = True) -> Node:
        if is_own and _is_plain_product(node):
            left, right = (new[x] for x in node.inputs)
            return derive(node, node.op, left, _columns(right, op))
        if is_own and isinstance(node.op, Elementwise):
            operands = (part(x, op, len(body.users[x]) == 1 and x not in results) for x in node.inputs)
            return derive(node, node.op, *operands)
        if is_own and _gathers_rows(node):
            data, *indices = (new[x] for x in node.inputs)
            return derive(node, node.op, _columns(data, op), *(_narrowed(x, op) for x in indices))
        return _columns(new[node], op)

    def visit(original: Node, node: Node) -> Node:
        if isinstance(node.op, Slice) and original.inputs[0] in split:
            node = part(original.inputs[0], node.op)
        new[original] = node
        return node

    return map_with_originals(body, visit) if split else body


def _takes_columns(node: Node) -> bool:
    match node:
        case Node(Slice((0, _), (1, 1), (rows, int())), [source]):
            return rows == source.shape[0]
    return False


def _columns(node: Node, op: Slice) -> Node:
    starts, shape = (*[0] * (node.rank - 1), op.starts[1]), (*node.shape[:-1], op.shape[1])
    return derive(node, Slice(starts, (1,) * node.rank, shape), node)


def _gathers_rows(node: Node) -> bool:
    """Whole ones, by indices that are the same along each."""
    if not isinstance(node.op, Gather):
        return False
    data, *leading, last = node.inputs
    is_whole = last.op == Iota(node.shape, 1) and data.shape[-1] == node.shape[1]
    are_steady = (
        x.op == Iota(node.shape, 0) or (isinstance(x.op, Broadcast) and x.inputs[0].shape[1] == 1) for x in leading
    )
    return is_whole and all(are_steady)


def _narrowed(index: Node, op: Slice) -> Node:
    assert isinstance(index.op, Iota | Broadcast)
    return derive(index, replace(index.op, shape=op.shape), *index.inputs)
