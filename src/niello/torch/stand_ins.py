"""Operators that take the place of PyTorch's recurrent layers during tracing.

Tracing takes such a layer apart into its steps, even just to learn its results' shapes, and so fixes the length. A
stand-in is traced as one call, and gives way to the real operator afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.eval_frame import skip_code
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_NAMES = ("rnn_tanh", "rnn_relu", "gru", "lstm")
_library = torch.library.Library("niello", "FRAGMENT")


def _empty_results(x: torch.Tensor, initial: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, is_bidirectional, is_batch_first = options
    states = [initial] if isinstance(initial, torch.Tensor) else initial
    steps, batch = (x.shape[1], x.shape[0]) if is_batch_first else x.shape[:2]
    output = x.new_empty(steps, batch, states[0].shape[2] * (2 if is_bidirectional else 1))
    return output.transpose(0, 1) if is_batch_first else output, *(state.new_empty(state.shape) for state in states)


def _define(name: str) -> Any:
    real = getattr(torch.ops.aten, name).input
    _library.define(name + str(real._schema).removeprefix(real.name()))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"niello::{name}", _empty_results, lib=_library)
    return getattr(torch.ops.niello, name).default


FOR_OPERATORS = {getattr(torch.ops.aten, name).input: _define(name) for name in _NAMES}
_FOR_FUNCTIONS = {getattr(torch, name): getattr(torch.ops.niello, name).default for name in _NAMES}
RECURRENT = {*FOR_OPERATORS, *_FOR_FUNCTIONS, *(getattr(torch.ops.aten, name).data for name in _NAMES)}
_REAL = {stand_in: real for real, stand_in in FOR_OPERATORS.items()}


class any_length(TorchFunctionMode):
    """Inside it, `torch.compile` and `torch.export` can leave the length of a recurrent layer's input dynamic."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        is_traced = torch.compiler.is_compiling() and function in _FOR_FUNCTIONS
        # A stand-in has no gradient, but what is exported is only ever run for inference.
        if is_traced and _is_padded(args) and (torch.compiler.is_exporting() or not torch.is_grad_enabled()):
            function = _FOR_FUNCTIONS[function]
        return function(*args, **(kwargs or {}))


# After a graph break Dynamo would compile the method by itself, and then take one property of a tensor for another.
skip_code(any_length.__torch_function__.__code__)


def has_recurrent_gradients(module: fx.GraphModule) -> bool:
    """Whether one of Dynamo's graphs has a recurrent layer that autograd records. Tracing would unroll it."""
    nodes = (node for each in module.modules() if isinstance(each, fx.GraphModule) for node in each.graph.nodes)
    results = tree_leaves([node.meta.get("example_value") for node in nodes if node.target in RECURRENT])
    return any(isinstance(x, torch.Tensor) and x.requires_grad for x in results)


def insert(module: fx.GraphModule) -> None:
    """Into one of Dynamo's graphs."""
    for node in _nodes(module, _FOR_FUNCTIONS):
        if _is_padded(node.args):
            node.target = _FOR_FUNCTIONS[node.target]


def remove(module: fx.GraphModule) -> None:
    for node in _nodes(module, _REAL):
        node.target = _REAL[node.target]


def _is_padded(arguments: Sequence[Any]) -> bool:
    """A packed sequence has its batch sizes as the second argument, which moves `has_biases` on by one."""
    return len(arguments) == 9 and isinstance(arguments[3], bool)


def _nodes(module: fx.GraphModule, targets: Mapping[Any, Any]) -> Iterator[fx.Node]:
    """The calls of `targets`, in bodies too, for the caller to change."""
    for graph in module.modules():
        if isinstance(graph, fx.GraphModule):
            found = [node for node in graph.graph.nodes if node.op == "call_function" and node.target in targets]
            yield from found
            if found:
                graph.recompile()
