"""Gives a buffer of its own to each value that needs one."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.passes.rewrite import derive, map_with_originals
from niello.ir import dims
from niello.ir.graph import Graph, in_order
from niello.ir.node import Node
from niello.ir.primitives import (
    Attention,
    Broadcast,
    Copy,
    Gather,
    Input,
    Keep,
    Map,
    Region,
    Reshape,
    Result,
    Scatter,
    Switch,
    Traversal,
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
        is_borrowed = _has_late_shape(node, graph) if isinstance(node.op, Result) else node.op.is_in_memory
        if node in taken or is_borrowed or not node.inputs or is_shared_broadcast:
            node = _copy(node)
        taken.add(node)
        return node

    outputs = {name: own(node) for name, node in graph.outputs.items()}
    measures = {name: own(_copy(x) if isinstance(x.op, Result) else x) for name, x in graph.measures.items()}
    return replace(graph, outputs=outputs, measures=measures)


def _has_late_shape(result: Node, graph: Graph) -> bool:
    """Whether the loop decides its shape, so that its buffer is merely large enough."""
    measures = (graph.measures.get(name) for extent in result.shape for name in dims.free(extent))
    return any(measure and result.inputs[0] in in_order([measure]) for measure in measures)


def _separate_operands(node: Node) -> Node:
    """A region takes tensors, not constants."""
    if not isinstance(node.op, Region):
        return node
    return node.with_inputs([x if x.inputs or isinstance(x.op, Input) else _copy(x) for x in node.inputs])


def overwritten(node: Node) -> range:
    """Which operands it updates in place. A traversal's are left out: they are inputs, handed over for that."""
    if isinstance(node.op, Region):
        return range(1, 1 + node.op.state_count)
    return range(0 if isinstance(node.op, Traversal) else node.op.overwrites)


def hand_state_to_branches(graph: Graph) -> Graph:
    """A branch that makes a loop's next state from the current one may update it in place, or pass it on as it is."""
    successors: dict[Node, dict[str, int]] = {}
    for name, output in graph.updates.items() if graph.is_repeated else ():
        match graph.outputs[output]:
            case Node(Result(number), [Node(Switch()) as switch]):
                successors.setdefault(switch, {})[name] = number

    def visit(original: Node, node: Node) -> Node:
        if not isinstance(node.op, Switch) or not (results := successors.get(original)):
            return node
        index, *operands = node.inputs
        names = (x.op.name if isinstance(x.op, Input) else "" for x in operands)
        updated = {k: results[name] for k, name in enumerate(names) if name in results}
        order = [*updated, *(k for k in range(len(operands)) if k not in updated)]
        bodies = tuple(replace(body, inputs=tuple(body.inputs[k] for k in order)) for body in node.op.bodies)
        return derive(node, Switch(bodies, tuple(updated.values())), index, *(operands[k] for k in order))

    return map_with_originals(graph, visit) if successors else graph


def read_before_overwriting(graph: Graph) -> Graph:
    """What is gathered from a donated input is stored, so that the kernel which updates that input need not read it."""
    donated: set[Node] = set()  # With the values that it has between one update and the next.
    for base in (node.inputs[number] for node in graph.nodes for number in overwritten(node)):
        is_given = isinstance(base.op, Input) and base.op.name in graph.updates
        if is_given or (isinstance(base.op, Scatter) and base.inputs[0] in donated):
            donated.add(base)

    def visit(original: Node, node: Node) -> Node:
        return _copy(node) if isinstance(node.op, Gather) and original.inputs[0] in donated else node

    return map_with_originals(graph, visit) if donated else graph


def separate_overwritten(graph: Graph) -> Graph:
    """What is updated in place is copied first, unless nothing else needs it."""
    results = set(graph.results)

    def is_done_before(reader: Node, writer: Node) -> bool:
        """Whether it is only stored, and the writer waits for that."""
        copies = graph.users[reader]
        is_stored = reader not in results and len(copies) == 1 and isinstance(copies[0].op, Copy)
        return is_stored and copies[0] in in_order([writer])

    def is_shared(base: Node, writer: Node) -> bool:
        is_read_later = not all(x is writer or is_done_before(x, writer) for x in graph.users[base])
        is_read_elsewhere = base in results or writer.inputs.count(base) > 1 or is_read_later
        is_borrowed = _has_late_shape(base, graph) if isinstance(base.op, Result) else base.op.is_in_memory
        return is_read_elsewhere or is_borrowed or isinstance(base.op, Keep)

    def copy_bases(original: Node, node: Node) -> Node:
        operands = list(node.inputs)
        for number in overwritten(original):
            if is_shared(original.inputs[number], original):
                operands[number] = Node.of(Copy(), operands[number], label=node.label)
        return node.with_inputs(operands)

    return map_with_originals(graph, copy_bases)


def _copy(node: Node) -> Node:
    return Node.of(Copy(), node, label=node.label)
