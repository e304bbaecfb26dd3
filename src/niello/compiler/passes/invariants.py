"""Moves out of a loop the work that is the same in every round."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.graph import Graph, in_order, map_nodes
from niello.ir.node import Node
from niello.ir.primitives import Input, Region, View, While
from niello.ir.specs import TensorSpec


def lift_invariants(node: Node) -> Node | None:
    """Not what fusion might never store, such as a view or an outer product."""
    if not isinstance(node.op, While):
        return None
    largest: dict[Node, Dim] = {}  # Among the inputs that each depends on.
    chosen = []
    for each in invariants(node.op):
        sources = [largest[operand] for operand in each.inputs]
        largest[each] = each.size if isinstance(each.op, Input) else 0
        for size in sources:
            largest[each] = dims.maximum(largest[each], size)
        is_work = each.inputs and not isinstance(each.op, View) and largest[each] != 0
        if is_work and (each.op.is_product or dims.at_most(each.size, largest[each])):
            chosen.append(each)
    return lift(node, node.op.bodies[0], chosen) if chosen else None


def invariants(loop: While) -> dict[Node, None]:
    """The nodes that do not depend on the state, in order. None can fail, since the loop may never run."""
    (body,) = loop.bodies
    state = {spec.name for spec in body.inputs[: loop.state_count]}
    found: dict[Node, None] = {}
    for node in body.nodes:
        is_state = isinstance(node.op, Input) and node.op.name in state
        is_measured = any(dims.free(dim) & body.measures.keys() for dim in node.symbolic_sizes)
        is_movable = not (is_state or is_measured or node.op.checks_indices or isinstance(node.op, Region))
        if is_movable and all(operand in found for operand in node.inputs):
            found[node] = None
    return found


def lift(loop: Node, body: Graph, chosen: Collection[Node]) -> Node:
    """The loop with this body, whose `chosen` invariants are computed before it and handed in."""
    assert isinstance(loop.op, While)
    given = dict(zip((spec.name for spec in body.inputs), loop.inputs[1:]))
    outside = map_nodes(in_order(chosen), lambda x: given[x.op.name] if isinstance(x.op, Input) else x)
    inner = in_order(body.results, stop=set(chosen))
    state = body.inputs[: loop.op.state_count]
    names = {spec.name for spec in state}
    handed = [x for x in inner if x in chosen or (isinstance(x.op, Input) and x.op.name not in names)]
    specs = [TensorSpec(f"argument{k}", x.dtype, x.shape) for k, x in enumerate(handed, len(state))]
    new = {x: Node.of(Input(spec.name, spec.dtype, spec.shape)) for x, spec in zip(handed, specs)}
    for node in inner:
        if node not in new:
            new[node] = node.with_inputs([new[operand] for operand in node.inputs])
    outputs, measures = ({name: new[x] for name, x in nodes.items()} for nodes in (body.outputs, body.measures))
    lighter = replace(body, inputs=(*state, *specs), outputs=outputs, measures=measures)
    operands = (given[x.op.name] if isinstance(x.op, Input) else outside[x] for x in handed)
    return Node.of(While((lighter,)), *loop.inputs[: 1 + len(state)], *operands, label=loop.label)
