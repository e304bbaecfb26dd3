"""Where an input is updated by joining something to its end, only that is written, into room that its buffer has."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.ir import dims
from niello.ir.composites.shapes import replaced
from niello.ir.graph import Append, Graph, in_order
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Concat, Copy, DistinctScatter, Gather, Input, Iota, Scatter, Slice, Spare


def append_in_place(graph: Graph) -> Graph:
    # A loop's state has no room to spare.
    pairs = () if graph.is_repeated else graph.updates.items()
    appends: dict[Node, Append] = {}  # For each concatenation, and the scatters that lead from it to the output.
    for name, output in pairs:
        chain = [graph.outputs[output]]
        while isinstance(chain[-1].op, Scatter):
            chain.append(chain[-1].inputs[0])
        if append := _append(chain[-1], name):
            appends |= dict.fromkeys(chain, append)
    if not appends:
        return graph
    by_input = {append.input: append for append in appends.values()}
    buffers: dict[str, Node] = {}

    def visit(original: Node, node: Node) -> Node:
        if isinstance(node.op, Input) and (append := by_input.get(node.op.name)):
            shape = replaced(node.shape, append.axis, dims.size(append.room))
            buffers[append.input] = Node.of(replace(node.op, shape=shape))
            return _front(buffers[append.input], node)
        if not (append := appends.get(original)):
            return node
        is_scatter = isinstance(node.op, Scatter)
        return _front(_scattered(node, append.axis) if is_scatter else _written(buffers[append.input], node), node)

    graph = map_with_originals(graph, visit)
    whole = {graph.updates[name]: graph.outputs[graph.updates[name]].inputs[0] for name in by_input}
    return replace(graph, outputs={**graph.outputs, **whole}, appends=tuple(by_input.values()))


def _append(joined: Node, name: str) -> Append | None:
    """If `joined` begins with the input of that name, or with the front of it."""
    if not isinstance(joined.op, Concat) or len(joined.inputs) < 2:
        return None
    axis, kept = joined.op.axis, joined.inputs[0]
    source = kept
    while isinstance(source.op, Slice) and not any(x != 0 for x in source.op.starts) and set(source.op.steps) == {1}:
        (source,) = source.inputs
    is_input = isinstance(source.op, Input) and source.op.name == name
    is_front = is_input and replaced(source.shape, axis, 0) == replaced(kept.shape, axis, 0)
    return Append(name, axis, joined.shape[axis]) if is_front else None


def _written(buffer: Node, joined: Node) -> Node:
    assert isinstance(joined.op, Concat)
    axis, (kept, *rest) = joined.op.axis, joined.inputs
    tail = derive(joined, joined.op, *rest) if rest[1:] else rest[0]
    if isinstance(tail.op, Spare):
        return buffer
    if buffer in in_order([tail]):
        tail = derive(joined, Copy(), tail)  # So that the kernel which writes the buffer does not also read it.
    starts = replaced((0,) * tail.rank, axis, kept.shape[axis])
    index = [derive(joined, Iota(tail.shape, other)) for other in range(tail.rank)]
    index[axis] = derive(joined, Slice(starts, (1,) * tail.rank, tail.shape), Node.of(Iota(joined.shape, axis)))
    return derive(joined, DistinctScatter(), buffer, tail, *index)


def _scattered(scatter: Node, axis: int) -> Node:
    """Into the whole buffer, of which its base is the front."""
    front, updates, *index = scatter.inputs
    # Looking a position up reports one that would fall into the spare room.
    given = index[axis].inputs[0] if isinstance(index[axis].op, Broadcast) else index[axis]
    checked = derive(scatter, Gather(), Node.of(Iota((front.shape[axis],), 0)), given)
    index[axis] = checked if given is index[axis] else index[axis].with_inputs([checked])
    return derive(scatter, scatter.op, front.inputs[0], updates, *index)


def _front(buffer: Node, like: Node) -> Node:
    return derive(like, Slice((0,) * like.rank, (1,) * like.rank, like.shape), buffer)
