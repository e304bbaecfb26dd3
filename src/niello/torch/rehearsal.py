"""Finds the calls that tracing lets through and PyTorch's kernels refuse, by trying each on small tensors.

Only the kernels know which types they lack, which numbers overflow a type, and which operands must not overlap.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from niello.torch import stand_ins

# The small tensors may not fit a call's other arguments, so a complaint about a size or an index proves nothing.
_ABOUT_TYPES_OR_OVERLAP = re.compile("without overflow|not implemented for|type|support|negative integer powers")
_PYTORCH = re.compile(r"_operator|torch(\.functional|\.nn\.functional|\._C\._\w+|\._ops\.aten)?")
_IN_PLACE = re.compile(r"(.*[^_]_)(\.\w+)?|setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor)")
_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


class _NoRehearsalError(Exception):
    """The call cannot be tried."""


class _WithoutEffects(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
            raise _NoRehearsalError
        return op(*args, **(kwargs or {}))


def seems_refused(module: fx.GraphModule) -> bool:
    """`module` has the calls as the user made them, since decompositions drop their checks."""
    tried: set[str] = set()
    nodes = (node for each in module.modules() if isinstance(each, fx.GraphModule) for node in each.graph.nodes)
    with unset_fake_temporarily(), warnings.catch_warnings(action="ignore"), torch.no_grad():
        return any(_is_refused(node, tried) for node in nodes if _is_pytorchs(node))


def _is_pytorchs(node: fx.Node) -> bool:
    if node.target in stand_ins.RECURRENT:  # Their kernels check no sizes, and crash on tensors that do not fit.
        return False
    is_function = node.op == "call_function" and _PYTORCH.fullmatch(getattr(node.target, "__module__", None) or "")
    on_tensors = any(isinstance(x, torch.Tensor) for x in map(_example, [node, *node.all_input_nodes]))
    return bool(is_function or node.op == "call_method") and on_tensors


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _is_refused(node: fx.Node, tried: set[str]) -> bool:
    examples = fx.node.map_arg((node.args, node.kwargs), _example)
    if (call := f"{node.target}{examples}") in tried and not _overlaps(node, examples):
        return False
    tried.add(call)
    try:
        stand_in = _true_to_layout() if _overlaps(node, examples) else _small
        arguments, keywords = tree_map(lambda x: stand_in(x) if isinstance(x, torch.Tensor) else _hint(x), examples)
        function: Any = getattr(torch.Tensor, node.target) if isinstance(node.target, str) else node.target
        with _WithoutEffects():
            function(*arguments, **keywords)
    except RuntimeError as error:
        return bool(_ABOUT_TYPES_OR_OVERLAP.search(str(error)))
    except Exception:
        return False
    return False


def _overlaps(node: fx.Node, examples: Any) -> bool:
    """Whether it may write to memory that it also reads or writes elsewhere."""
    if not _IN_PLACE.fullmatch(getattr(node.target, "__name__", str(node.target))):
        return False
    written, *read = [x for x in tree_leaves(examples) if isinstance(x, torch.Tensor)] or [None]
    if written is None:
        return False
    repeats = any(isinstance(step, int) and step == 0 for step in written.stride())
    return repeats or any(torch._C._is_alias_of(written, other) for other in read)


def _hint(value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*map(_hint, (value.start, value.stop, value.step)))
    if not isinstance(value, _SYMBOLIC):
        return value
    if not value.node.has_hint():
        raise _NoRehearsalError
    return value.node.hint


def _small(example: torch.Tensor) -> torch.Tensor:
    if example.device.type != "cpu" or example.layout != torch.strided:
        raise _NoRehearsalError
    shape = [min(size, 2) if isinstance(size, int) else 2 for size in example.shape]
    return torch.ones(shape, dtype=example.dtype, device="cpu")


def _true_to_layout() -> Callable[[torch.Tensor], torch.Tensor]:
    memory: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def stand_in(example: torch.Tensor) -> torch.Tensor:
        tensor, storage = _small(example), example.untyped_storage()
        if storage not in memory:
            memory[storage] = tensor.new_ones(_hint(storage.nbytes()) // tensor.itemsize).untyped_storage()
        shape, strides = (list(map(_hint, sizes)) for sizes in (example.shape, example.stride()))
        return tensor.set_(memory[storage], _hint(example.storage_offset()), shape, strides)

    return stand_in
