"""The back end that `torch.compile(module, backend="niello")` finds by its entry point."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx._lazy_graph_module import _LazyGraphModule

from niello import settings
from niello.collecting import without_collections
from niello.engine.model.plans import anticipate_compiling
from niello.errors import ArgumentError
from niello.runtime.devices import Device
from niello.runtime.devices.host import HostMemory
from niello.torch import dropout, mutations, splitting, stand_ins
from niello.torch.importer import example_of, is_tensor
from niello.torch.layout_calls import drop_dense_restriding, drop_offset_checks, drop_restriding
from niello.torch.leftovers import Cause, Warner
from niello.torch.operators import without_converted
from niello.torch.part import Part
from niello.torch.partition import find_obstacles, partition
from niello.torch.rehearsal import seems_refused
from niello.torch.results import allocating_tensors
from niello.torch.threads import device_for

_OPTIONS = ("device", "threads")
_RECURRENT_GRADIENTS = Cause(
    "a graph with a recurrent layer that needs gradients", "to compile the rest, leave Dynamo's `allow_rnn` unset"
)
_ALSO_DECOMPOSED = [torch.ops.aten._native_batch_norm_legit_functional, torch.ops.aten.adaptive_max_pool2d]
_warners: weakref.WeakKeyDictionary[Any, Warner] = weakref.WeakKeyDictionary()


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
    warn = _warners.setdefault(InstructionTranslator.current_tx().output.compiler_fn, Warner())
    if stand_ins.has_recurrent_gradients(module):
        warn([_RECURRENT_GRADIENTS])
        return module.forward
    device = device_for(options.get("device", "cpu"), options.get("threads"))
    anticipate_compiling(device.target)
    is_doubtful = seems_refused(module)
    stand_ins.insert(module)
    compiler = _Compiler(allocating_tensors(device), warn)
    compiled: Callable[..., Any] = aot_module_simplified(
        module,
        examples,
        inference_compiler=compiler.for_inference,
        partition_fn=compiler.split,
        fw_compiler=compiler.forward,
        bw_compiler=torch.compiler.disable(compiler.backward),  # It may be called from inside a compiled function.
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
    core = _core_aten_decompositions_post_autograd() | get_decompositions(_ALSO_DECOMPOSED)
    return without_converted(core) | dropout.DECOMPOSITIONS


@dataclass(frozen=True)
class _Compiler:
    """What AOTAutograd calls with its ATen graphs."""

    device: Device
    warn: Warner

    def for_inference(self, module: fx.GraphModule, _: Any) -> Callable[..., Any]:
        _prepare(module)
        return self._compile(module, TracingContext.get().fw_metadata.static_input_indices)

    def split(self, joint: fx.GraphModule, _: Any, *, num_fwd_outputs: int, **__: Any) -> tuple[fx.GraphModule, ...]:
        _prepare(joint)
        drop_dense_restriding(joint)
        return splitting.split(joint, self._obstacles(joint), num_fwd_outputs)

    def forward(self, module: fx.GraphModule, _: Any) -> Callable[..., Any]:
        traced = TracingContext.get().fw_metadata
        traced.bw_donated_idxs = []  # No saved tensor is overwritten, so `retain_graph` is safe.
        frozen = [k for k in traced.static_input_indices if not traced.input_info[k].requires_grad]
        return self._compile(module, frozen)

    def backward(self, module: fx.GraphModule, _: Any) -> Callable[..., Any]:
        with without_collections():
            return torch.compiler.disable(self._compile(module, ()))

    def _obstacles(self, module: fx.GraphModule) -> dict[fx.Node, Cause]:
        with unset_fake_temporarily():  # The graph's constants are real.
            obstacles = find_obstacles(module)
        self.warn(cause for x, cause in obstacles.items() if not mutations.is_write_back(x) and not dropout.is_seed(x))
        return obstacles

    def _compile(self, module: fx.GraphModule, steady: Iterable[int]) -> Callable[..., Any]:
        """The `steady` inputs are those that are likely to be the same in the next call."""
        placeholders = module.graph.find_nodes(op="placeholder")
        parameters = {placeholders[position] for position in steady}
        parameters -= {node.args[0] for node in filter(mutations.is_write_back, module.graph.nodes)}
        # Another device works on copies, and a search for faster kernels runs each call many times.
        can_update = isinstance(self.device, HostMemory) and not settings.searches()

        def compile_part(
            part: fx.GraphModule, inputs: list[fx.Node], updates: dict[int, int]
        ) -> Callable[..., Sequence[Any]]:
            fixed = [position for position, node in enumerate(inputs) if node in parameters and _has_fixed_shape(node)]
            compiled = Part(part, fixed, updates if can_update else {}, self.device, self.warn)
            return lambda *arguments: compiled.run(*arguments)  # A graph can call a function, but not a method.

        return make_boxed_func(partition(module, self._obstacles(module), compile_part).forward)


def _prepare(module: fx.GraphModule) -> None:
    stand_ins.remove(module)
    drop_restriding(module)
    drop_offset_checks(module)
    dropout.share_seed(module.graph)


def _has_fixed_shape(node: fx.Node) -> bool:
    return is_tensor(node) and all(isinstance(size, int) for size in example_of(node).shape)
