"""Splits a graph into the runs of nodes that Niello compiles, and what is left to PyTorch."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import fx

from niello.errors import NielloError
from niello.torch import leftovers, mutations, tensors
from niello.torch.importer import Importer, example_of, is_tensor

# Takes a part and the nodes of the whole graph that feed it, and gives a function from their values to its results.
# It is also told which inputs it may overwrite, and with which results, all by position.
Compiler = Callable[[fx.GraphModule, list[fx.Node], dict[int, int]], Callable[..., Sequence[Any]]]

_aten = torch.ops.aten
_KEEPING_STORAGE = _aten.copy, _aten.diagonal_scatter, _aten.select_scatter, _aten.slice_scatter


def find_obstacles(module: fx.GraphModule) -> dict[fx.Node, leftovers.Cause]:
    """The nodes that cannot be converted, and why. It tries them, since that may depend on their arguments."""
    importer = Importer({})
    obstacles: dict[fx.Node, leftovers.Cause] = {}
    placeholders = module.graph.find_nodes(op="placeholder")
    for node in sorted(placeholders, key=is_tensor, reverse=True):
        _feed(importer, node)
    for node in module.graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        if node.target is operator.getitem and node.args[0] in obstacles:
            obstacles[node] = obstacles[node.args[0]]
        else:
            try:
                importer.convert(node)
                continue
            except NielloError as error:
                unread = [obstacles[x] for x in node.all_input_nodes if x in obstacles and x not in importer.values]
                obstacles[node] = unread[0] if unread else leftovers.of_node(importer.culprit or node, error)
        _feed(importer, node)
    return obstacles


def _feed(importer: Importer, node: fx.Node) -> None:
    with contextlib.suppress(NielloError):  # Whatever reads it is an obstacle in its turn.
        (importer.feed_tensor if is_tensor(node) else importer.feed_number)(node)


def partition(module: fx.GraphModule, obstacles: Container[fx.Node], compile_part: Compiler) -> fx.GraphModule:
    """`module` with each run of nodes between obstacles replaced by one call.

    Free nodes belong to no run, and are repeated wherever they are read. So the caller and the obstacles get true
    views, with the strides and the sharing that they expect.
    """
    nodes = list(module.graph.nodes)
    free = {node for node in nodes if node not in obstacles and _is_free(node)}
    whole = _Copy(free)
    finished: set[fx.Node] = set()  # The nodes of the parts so far.

    def is_compiled(node: fx.Node) -> bool:
        return node.op == "call_function" and node not in obstacles

    for compiled, grouped in itertools.groupby((node for node in nodes if node not in free), is_compiled):
        run = list(grouped)
        if not compiled or not any(is_tensor(node) or _has_body(node) for node in run):
            for node in run:
                whole.add(node)
            continue
        members = set(run)
        results = [node for node in run if _is_read_outside(node, members, free)]
        part = _Copy(free)
        for node in run:
            part.add(node)
        part.graph.output(tuple(map(part.find, results)))
        finished |= members
        updates = _updates(part.inputs, results, finished, free)
        function = compile_part(fx.GraphModule(module, part.graph), part.inputs, updates)
        call = whole.graph.call_function(function, tuple(map(whole.find, part.inputs)))
        for number, node in enumerate(results):
            whole.copies[node] = whole.graph.call_function(operator.getitem, (call, number))
        for node in results:
            if model := _layout_model(node, members, free):
                laid_out = whole.graph.call_function(_aten.copy.default, (whole.find(model), whole.copies[node]))
                whole.copies[node] = laid_out
    return fx.GraphModule(module, whole.graph)


def _layout_model(result: fx.Node, run: Container[fx.Node], free: Container[fx.Node]) -> fx.Node | None:
    """A tensor from before the run whose gaps or offset the result must have too, since PyTorch takes views of it.

    Tracing gives the new value of a changed tensor the old one's place in its storage, and then counts on that.
    """
    model = result
    while model in run and getattr(model.target, "overloadpacket", None) in _KEEPING_STORAGE:
        model = model.args[0]
    root = model
    while root in free and root.args:
        root = root.args[0]
    if root in run or tensors.fills_storage(example_of(model)):
        return None
    views = (x for x in result.users if x not in run and getattr(x.target, "is_view", False))
    return model if any(x not in free or _is_read_outside(x, run, free) for x in views) else None


def _updates(
    inputs: list[fx.Node], results: list[fx.Node], finished: set[fx.Node], free: Container[fx.Node]
) -> dict[int, int]:
    """The inputs that one of the results is written back to, and whose old contents nothing later can read."""
    return {
        position: results.index(user.args[1])
        for position, node in enumerate(inputs)
        for user in node.users
        if mutations.is_write_back(user) and user.args[0] is node and user.args[1] in results
        if mutations.can_be_skipped(user) and not _is_read_outside(node, finished | {user}, free)
    }


def _is_free(node: fx.Node) -> bool:
    """Whether it is a constant, a view, or arithmetic on numbers."""
    if node.op != "call_function":
        return node.op == "get_attr"
    if node.target is operator.getitem:
        return _is_free(node.args[0])
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target.is_view)
    return not _has_body(node)


def _has_body(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def _is_read_outside(node: fx.Node, run: Container[fx.Node], free: Container[fx.Node]) -> bool:
    return any(_is_read_outside(user, run, free) if user in free else user not in run for user in node.users)


class _Copy:
    """A new graph. What its nodes read from outside it becomes its `inputs`."""

    def __init__(self, free: Container[fx.Node]) -> None:
        self.graph, self._free = fx.Graph(), free
        self.inputs: list[fx.Node] = []
        self.copies: dict[fx.Node, fx.Node] = {}

    def add(self, node: fx.Node) -> None:
        self.copies[node] = self.graph.node_copy(node, self.find)

    def find(self, node: fx.Node) -> fx.Node:
        if node in self.copies:
            return self.copies[node]
        if node in self._free:
            self.add(node)
        else:
            self.inputs.append(node)
            self.copies[node] = self.graph.placeholder(node.name)
            self.copies[node].meta = node.meta
        return self.copies[node]
