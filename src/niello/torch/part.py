"""A run of ATen nodes as a function on tensors, with its parameters packed."""

from __future__ import annotations

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx

from niello.engine.plans import Planner
from niello.engine.variants import Variants
from niello.errors import CompileError, UnsupportedError
from niello.ir.composites import shapes
from niello.ir.dtypes import Array
from niello.ir.graph import Graph
from niello.runtime.devices import Device
from niello.torch import tensors
from niello.torch.importer import Importer, example_of, is_tensor, number_type

# Packing takes far longer than a run, so a parameter that changes before so many calls in a row becomes an input.
_MOST_CHANGES_IN_A_ROW = 3

# For each parameter, by position: where its data is, and how often PyTorch has seen it change.
Stamps = dict[int, tuple[int, int]]


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Compiling makes many objects, and with PyTorch loaded each full collection takes a good part of a second."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Part:
    """`parameters` are the positions of the arguments that are a module's parameters or buffers.

    PyTorch gives modules of one class the same graph, so there is a packed form for each set of parameters.
    """

    def __init__(
        self, module: fx.GraphModule, parameters: list[int], device: Device, warn: Callable[[str], None]
    ) -> None:
        self._module, self._parameters, self._device, self._warn = module, parameters, device, warn
        self._packed: dict[tuple[int, ...], _Packed] = {}
        self._dropped: Stamps = {}
        self._changes = 0
        self._lock = threading.Lock()
        self._has_failed = False

    def run(self, *arguments: Any) -> Sequence[Any]:
        if not self._has_failed:
            try:
                return self._packed_for(arguments).run(arguments)
            except (CompileError, UnsupportedError) as error:
                self._has_failed = True
                self._warn(str(error))
        results: Sequence[Any] = self._module(*arguments)
        return results

    def _packed_for(self, arguments: Sequence[Any]) -> _Packed:
        with self._lock:
            packed = self._packed.get(self._key(arguments))
            if packed and packed.stamps == _stamps(arguments, packed.stamps):
                self._changes = 0
                return packed
            if stale := packed.stamps if packed else self._dropped:
                self._note_change(arguments, stale)
            key, self._dropped = self._key(arguments), {}
            # PyTorch keeps no count of the changes to a tensor that was made in inference mode.
            fixed = [position for position in self._parameters if not arguments[position].is_inference()]
            packed = self._packed[key] = _Packed(self._module, arguments, fixed, self._device)
            packed.watchers = [weakref.ref(arguments[k], lambda _: self._drop(key)) for k in self._parameters]
            return packed

    def _key(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple([id(arguments[position]) for position in self._parameters])

    def _drop(self, key: tuple[int, ...]) -> None:
        """A parameter is gone: it was replaced, or its module was deleted."""
        if packed := self._packed.pop(key, None):
            self._dropped = packed.stamps

    def _note_change(self, arguments: Sequence[Any], stale: Stamps) -> None:
        self._changes += 1
        if self._changes >= _MOST_CHANGES_IN_A_ROW:
            now = _stamps(arguments, [k for k in stale if not arguments[k].is_inference()])
            self._parameters = [position for position in self._parameters if now.get(position) == stale.get(position)]
            self._changes = 0
            self._packed.clear()


def _stamps(arguments: Sequence[Any], positions: Iterable[int]) -> Stamps:
    return {position: (arguments[position].data_ptr(), arguments[position]._version) for position in positions}


class _Packed:
    """The plans for one state of the `fixed` arguments.

    Tensors go in and out with their axes in the order in which PyTorch has them in memory, so none is copied.
    """

    @without_collections()
    def __init__(self, module: fx.GraphModule, arguments: Sequence[Any], fixed: list[int], device: Device) -> None:
        self.stamps = _stamps(arguments, fixed)
        self.watchers: list[weakref.ref[torch.Tensor]] = []  # They drop it along with the module.
        source = _Source(module, {position: tensors.shared(arguments[position]) for position in fixed})
        self._variants = Variants(Planner(source, device.target), device)
        places = {node.name: (k, node) for k, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        fed = [places[spec.name] for spec in self._variants.plan.inputs]
        self._readers = [(position, _reader(example_of(node))) for position, node in fed]
        self._writers = [_writer(example_of(node)) for node in module.graph.output_node().args[0]]

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        results = self._variants.run([read(arguments[position]) for position, read in self._readers])
        return [write(array) for write, array in zip(self._writers, results.values())]


def _reader(example: Any) -> Callable[[Any], Array]:
    if not isinstance(example, torch.Tensor):
        dtype = number_type(example)
        return lambda number: np.array(number, dtype)
    order = tensors.memory_order(example)
    return lambda tensor: tensors.shared(tensor).transpose(order)


def _writer(example: Any) -> Callable[[Array], Any]:
    if not isinstance(example, torch.Tensor):
        return bool if isinstance(example, bool | torch.SymBool) else np.ndarray.item
    order = tensors.inverse(tensors.memory_order(example))
    return lambda array: torch.from_numpy(array.transpose(order))


@dataclass(frozen=True)
class _Source:
    module: fx.GraphModule
    constants: Mapping[int, Array]
    path = None

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        importer, graph = Importer(hints), self.module.graph
        for position, node in enumerate(graph.find_nodes(op="placeholder")):
            if position in self.constants:
                importer.values[node] = importer.builder.constant(self.constants[position])
            elif is_tensor(node):
                importer.feed_tensor(node, tensors.memory_order(example_of(node)))
        importer.convert_all(graph)
        outputs = {}
        for node in graph.output_node().args[0]:
            result = importer.result(node)
            order = tensors.memory_order(example_of(node)) if is_tensor(node) else ()
            outputs[node.name] = shapes.transpose(result, order)
        return importer.builder.finish(outputs), ()
