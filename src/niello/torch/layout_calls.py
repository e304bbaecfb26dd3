"""Removes calls about strides and offsets that change nothing. Niello's values have neither."""

from __future__ import annotations

import operator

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
