"""The back end that `torch.compile(module, backend="niello")` finds by its entry point."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils._pytree import tree_leaves

from niello import settings
from niello.engine.model.plans import anticipate_compiling
from niello.errors import ArgumentError
from niello.runtime import devices
from niello.runtime.devices import Device
from niello.runtime.devices.host import HostMemory
from niello.torch import mutations, stand_ins
from niello.torch.importer import example_of, is_tensor
from niello.torch.layout_calls import drop_offset_checks, drop_restriding
from niello.torch.operators import without_converted
from niello.torch.part import Part, without_collections
from niello.torch.partition import find_obstacles, partition
from niello.torch.rehearsal import seems_refused
from niello.torch.results import allocating_tensors

_GRADIENTS = "a call that needs gradients; for inference, call it under torch.no_grad()"
_OPTIONS = ("device", "threads")
_warned: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


@without_collections()
def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs. The `options` are `device` and `threads`; every `mode` is the same."""
    options = options or {}
    if unknown := options.keys() - _OPTIONS:
        raise ArgumentError(f"there is no option {min(unknown)!r}; there are {' and '.join(map(repr, _OPTIONS))}")
    # Dynamo compiles many graphs for one call of `torch.compile`, and this object is what they have in common.
    warn = functools.partial(
        _warn_once, _warned.setdefault(InstructionTranslator.current_tx().output.compiler_fn, set())
    )
    if _needs_gradients(module):
        warn(_GRADIENTS)
        return module.forward
    threads = options.get("threads", settings.threads() or torch.get_num_threads())
    device = allocating_tensors(devices.create(options.get("device", "cpu"), threads))
    anticipate_compiling(device.target)
    is_doubtful = seems_refused(module)
    stand_ins.insert(module)

    def keep_in_pytorch(graph: fx.GraphModule, _: Any) -> Any:
        warn(_GRADIENTS)
        return make_boxed_func(graph.forward)

    compiled: Callable[..., Any] = aot_module_simplified(
        module,
        examples,
        fw_compiler=keep_in_pytorch,  # In case autograd has a part in it after all.
        inference_compiler=functools.partial(_compile_aten, device, warn),
        decompositions=_decompositions(),
        keep_inference_input_mutations=True,
    )
    return _once_accepted(module, compiled) if is_doubtful else compiled


def _once_accepted(module: fx.GraphModule, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch takes the calls, and raises its own error, until it has accepted one."""
    _LazyGraphModule.force_recompile(module)  # Or else its first call prints any error that it raises.
    current: Callable[..., Any] = module.forward

    def call(*arguments: Any) -> Any:
        nonlocal current
        results, current = current(*arguments), compiled
        return results

    return call


@functools.cache
def _decompositions() -> dict[Any, Any]:
    # The public table takes a second to list the composite operators too, which tracing takes apart anyway.
    return without_converted(_core_aten_decompositions_post_autograd())


def _needs_gradients(module: fx.GraphModule) -> bool:
    """Whether autograd records any of it, even where the gradient is only passed on by changing an input."""
    computed = [node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"]
    return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in tree_leaves(computed))


def _compile_aten(device: Device, warn: Callable[..., None], module: fx.GraphModule, _: Any) -> Callable[..., Any]:
    stand_ins.remove(module)
    drop_restriding(module)
    drop_offset_checks(module)
    traced = TracingContext.get().fw_metadata
    placeholders = module.graph.find_nodes(op="placeholder")
    parameters = {placeholders[position] for position in traced.static_input_indices}
    write_backs = list(filter(mutations.is_write_back, module.graph.nodes))
    parameters -= {node.args[0] for node in write_backs}  # They would be packed again for each call.
    # Another device works on copies, and a search for faster kernels runs each call many times.
    can_update = isinstance(device, HostMemory) and not settings.searches()

    def compile_part(
        part: fx.GraphModule, inputs: list[fx.Node], updates: dict[int, int]
    ) -> Callable[..., Sequence[Any]]:
        fixed = [position for position, node in enumerate(inputs) if node in parameters and _has_fixed_shape(node)]
        compiled = Part(part, fixed, updates if can_update else {}, device, warn)
        return lambda *arguments: compiled.run(*arguments)  # A graph can call a function, but not a method.

    with unset_fake_temporarily():  # The graph's constants are real.
        obstacles = find_obstacles(module)
    warn(*(reason for node, reason in obstacles.items() if node not in write_backs))
    return make_boxed_func(partition(module, obstacles, compile_part).forward)


def _has_fixed_shape(node: fx.Node) -> bool:
    return is_tensor(node) and all(isinstance(size, int) for size in example_of(node).shape)


def _warn_once(said: set[str], *reasons: str) -> None:
    if new := [reason for reason in dict.fromkeys(reasons) if reason not in said]:
        said.update(new)
        warnings.warn(f"Niello leaves to PyTorch: {'; '.join(new)}", stacklevel=1)
