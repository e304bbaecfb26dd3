"""Removes calls about strides and offsets that change nothing. Niello's values have neither."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from niello.torch.importer import example_of


def drop_restriding(module: fx.GraphModule) -> None:
    """Pooling a channels-last image ends in an `as_strided` that changes only the strides of axes of size 1."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default):
        old, new = example_of(node.args[0]), example_of(node)
        pairs = [(old.dim(), new.dim()), (old.storage_offset(), new.storage_offset()), *zip(old.shape, new.shape)]
        pairs += [
            (a, b) for a, b, size in zip(old.stride(), new.stride(), old.shape) if not statically_known_true(size == 1)
        ]
        if all(statically_known_true(a == b) for a, b in pairs) and all(user.op != "output" for user in node.users):
            node.target, node.args, node.kwargs = torch.ops.aten.alias.default, node.args[:1], {}


def drop_dense_restriding(module: fx.GraphModule) -> None:
    """The gradient of that `as_strided` fills a flat buffer and reads it back, all in order. Those are reshapes."""
    graph, aten = module.graph, torch.ops.aten
    for node in graph.find_nodes(op="call_function", target=aten.as_strided_scatter.default):
        base, source, _, strides, *offset = node.args
        if _is_in_order(example_of(base), example_of(source).shape, strides, offset):
            with graph.inserting_before(node):
                dense = graph.call_function(aten.clone.default, (source,), {"memory_format": torch.contiguous_format})
            dense.meta = {**node.meta, "val": example_of(source).contiguous()}
            node.target, node.args = aten.view.default, (dense, [-1])
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        if _is_in_order(example_of(node.args[0]), example_of(node).shape, node.args[2], node.args[3:]):
            node.target, node.args = aten.view.default, node.args[:2]


def _is_in_order(flat: torch.Tensor, shape: Sequence[Any], strides: Sequence[Any], offset: Sequence[Any]) -> bool:
    """Whether that shape and those strides take all of a flat tensor's elements, one after another."""
    if flat.ndim != 1 or any(offset):
        return False
    steps, count = (example_of(step) if isinstance(step, fx.Node) else step for step in reversed(strides)), 1
    for size, step in zip(reversed(shape), steps):
        if not statically_known_true(size == 1) and not statically_known_true(step == count):
            return False
        count *= size
    pairs = (flat.numel(), count), (flat.stride(0), 1), (flat.storage_offset(), 0)
    return all(statically_known_true(a == b) for a, b in pairs)


def drop_offset_checks(module: fx.GraphModule) -> None:
    """A slice whose start depends on data comes with the assertion that its offset is not negative, which none is."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            for offset in each.graph.find_nodes(op="call_function", target=torch.ops.aten.sym_storage_offset.default):
                if all(map(_is_sign_check, offset.users)):
                    for node in [*(user for test in offset.users for user in test.users), *offset.users, offset]:
                        each.graph.erase_node(node)


def _is_sign_check(node: fx.Node) -> bool:
    is_asserted = all(user.target is torch.ops.aten._assert_scalar.default for user in node.users)
    return node.target is operator.ge and node.args[1] == 0 and is_asserted
