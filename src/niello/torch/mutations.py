"""Changes to a caller's tensors.

Tracing turns each into a new tensor, and a `copy_` at the graph's end that writes it back. Where a part can make that
tensor in the old one's memory, it returns the old one itself, which leaves the `copy_` nothing to do.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from niello.ir.node import Node
from niello.ir.primitives import Scatter
from niello.torch import tensors
from niello.torch.importer import example_of


def is_write_back(node: fx.Node) -> bool:
    return node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder"


def can_be_skipped(write_back: fx.Node) -> bool:
    """Whether the old tensor is dense, and can pass for the new one."""
    old, new = map(example_of, write_back.args[:2])
    if not isinstance(new, torch.Tensor) or (old.dtype, old.ndim) != (new.dtype, new.ndim):
        return False
    pairs = zip((*old.shape, *old.stride()), (*new.shape, *new.stride()))
    return tensors.memory_order(old) == tuple(range(old.ndim)) and all(statically_known_true(a == b) for a, b in pairs)


def is_partial_update(new: Node, old: Node) -> bool:
    while isinstance(new.op, Scatter):
        if (new := new.inputs[0]) is old:
            return True
    return False


def prepare_for_writing(tensor: torch.Tensor) -> None:
    """Asking for the address ends copy-on-write: a lazy clone keeps the old contents, and each `Watch` sees a write."""
    tensor.data_ptr()


def unsafe_to_write(arguments: Sequence[Any], written: Collection[int], read: Collection[int]) -> set[int]:
    """Those of the `written` tensors that a kernel might also read under another name. All are among the `read`.

    Tracing knows of the overlaps that it saw, but does not always guard against others.
    """
    spans = sorted((*tensors.span(x), k) for k in read if isinstance(x := arguments[k], torch.Tensor) and x.numel())
    unsafe = {k for k in written if arguments[k].is_neg()}
    furthest, owner = 0, -1
    for start, stop, position in spans:
        if start < furthest:
            unsafe |= {owner, position}
        if stop > furthest:
            furthest, owner = stop, position
    return unsafe.intersection(written)
