"""A run of ATen nodes as a function on tensors, with its parameters packed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from niello import locks, settings
from niello.collecting import without_collections
from niello.engine.model.sharing import SharingPlanner
from niello.engine.model.variants import Variants
from niello.errors import ArgumentError, CompileError, IndexRangeError, ShapeError, UnsupportedError
from niello.ir.composites import shapes
from niello.ir.dtypes import BOOL, Array
from niello.ir.graph import Graph
from niello.runtime.devices import Device
from niello.runtime.devices.host import release
from niello.torch import leftovers, mutations, results, tensors
from niello.torch.importer import Importer, example_of, is_tensor, number_type
from niello.torch.writes import Watch

# Packing takes far longer than a run, so a parameter that changes before so many calls in a row becomes an input.
_MOST_CHANGES_IN_A_ROW = 3
# A network has few widths. Where they keep changing, one plan serves them all.
_MOST_PLANS_FOR_FIXED_WIDTHS = 4
_MANY_TENSORS = 64
_WORDS_IN_A_STACK_CHUNK = 2048
_COMBINING = torch.ops.aten.scatter_add, torch.ops.aten.scatter_reduce, torch.ops.aten.index_add


class _IndexFaultError(IndexRangeError, RuntimeError):
    """Some of PyTorch's operators raise the one, and some the other."""


class Part:
    """`parameters` are the positions of the arguments that are a module's parameters or buffers. `updates` has those
    of the arguments that may be overwritten, each with the number of the result that is its new value.

    PyTorch gives modules of one class the same graph, so there is a packed form for each set of parameters.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        parameters: list[int],
        updates: Mapping[int, int],
        device: Device,
        warn: leftovers.Warner,
    ) -> None:
        self._module, self._parameters, self._device, self._warn = module, parameters, device, warn
        self._updates = updates
        self._packed: dict[tuple[int, ...], _Packed] = {}
        self._dropped: Watch | None = None
        self._changes = 0
        self._lock = locks.new(is_awaited=False)  # It is held while compiling, and a packed form is added whole.
        self._has_failed = False

    def run(self, *arguments: Any) -> Sequence[Any]:
        if not self._has_failed:
            for position in self._updates:
                mutations.prepare_for_writing(arguments[position])
            try:
                packed = self._packed_for(arguments)
                return _on_a_new_stack(packed, arguments) if packed.has_many_tensors else packed.run(arguments)
            except (CompileError, UnsupportedError) as error:
                settings.debug(1, error)
                self._warn([leftovers.of_part(error)])
                self._has_failed = True
            except IndexRangeError as error:
                raise _IndexFaultError(*error.args) from None
            except (ArgumentError, ShapeError):
                self._module(*arguments)  # Where PyTorch refuses too, its own error is the one that callers catch.
                raise
        outputs: Sequence[Any] = self._module(*arguments)
        return outputs

    def _packed_for(self, arguments: Sequence[Any]) -> _Packed:
        with self._lock:
            packed = self._packed.get(self._key(arguments))
            watch = packed.watch if packed else self._dropped
            written = watch.written(arguments) if watch else []
            if packed and not written:
                self._changes = 0
                return packed
            self._dropped = packed = None
            self._packed.pop(self._key(arguments), None)  # The old form makes room for the new.
            if written:
                self._note_change(written)
            key, watch = self._key(arguments), Watch({position: arguments[position] for position in self._parameters})
            packed = self._packed[key] = _Packed(self._module, arguments, watch, self._updates, self._device)
            packed.owners = [weakref.ref(arguments[k], lambda _: self._drop(key)) for k in self._parameters]
            return packed

    def _key(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple([id(arguments[position]) for position in self._parameters])

    def _drop(self, key: tuple[int, ...]) -> None:
        """A parameter is gone: it was replaced, or its module was deleted."""
        if packed := self._packed.pop(key, None):
            self._dropped = packed.watch

    def _note_change(self, written: list[int]) -> None:
        self._changes += 1
        if self._changes >= _MOST_CHANGES_IN_A_ROW:
            self._parameters = [position for position in self._parameters if position not in written]
            self._changes = 0
            self._packed.clear()


class _Packed:
    """The plans for one state of the watched arguments. Kernels read all others where they lie.

    Tensors go in and out with their axes in the order in which PyTorch has them in memory, so none is copied.
    """

    @without_collections()
    def __init__(
        self, module: fx.GraphModule, arguments: Sequence[Any], watch: Watch, updates: Mapping[int, int], device: Device
    ) -> None:
        self.watch = watch
        self.owners: list[weakref.ref[torch.Tensor]] = []  # They drop it along with the module.
        self._updates = updates
        constants = {position: watch.contents(position, arguments[position]) for position in watch.watched}
        source = _Source(module, constants, updates)
        self._variants = Variants(SharingPlanner(source, device.target), device)
        for constant in constants.values():
            release(constant)
        places = {node.name: (k, node) for k, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        fed = [places[spec.name] for spec in self._variants.plan.inputs]
        self._readers = {position: _reader(example_of(node)) for position, node in fed}
        self._writers = results.writers([example_of(node) for node in module.graph.output_node().args[0]])
        self.has_many_tensors = len(self._readers) + len(self._writers) > _MANY_TENSORS

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        if self._updates:
            return self._run_in_place(arguments)
        outputs = self._variants.run([read(arguments[position]) for position, read in self._readers.items()])
        return [write(array) for write, array in zip(self._writers, outputs.values())]

    def _run_in_place(self, arguments: Sequence[Any]) -> list[Any]:
        arrays = {position: read(arguments[position]) for position, read in self._readers.items()}
        unsafe = mutations.unsafe_to_write(arguments, self._updates, arrays)
        arrays |= {position: arrays[position].copy() for position in unsafe}
        lent = {id(arrays[position]): position for position in self._updates if position not in unsafe}
        results = []
        for number, array in enumerate(self._variants.run(list(arrays.values())).values()):
            if (position := lent.get(id(array))) is None:
                results.append(self._writers[number](array))
            elif self._updates[position] == number:
                results.append(arguments[position])
            else:  # Another result has taken its memory, and must move out before the write-back.
                results.append(self._writers[number](array.copy()))
        return results


def _on_a_new_stack(packed: _Packed, arguments: Sequence[Any]) -> list[Any]:
    """CPython maps and unmaps a chunk for each call that crosses the end of its stack of frames, at about 30 us.

    A loop over tensors may lie right at that end. This frame fits no chunk, so it gets a new one with room to spare.
    """
    return packed.run(arguments)


_on_a_new_stack.__code__ = _on_a_new_stack.__code__.replace(co_stacksize=_WORDS_IN_A_STACK_CHUNK)


def _is_size(example: Any) -> bool:
    """Such a number arrives as the shape of an empty array, so no stage has to measure it."""
    is_guarded = isinstance(example, torch.SymInt) and example.node.has_hint()
    return is_guarded and bool(statically_known_true(example >= 0))


def _reader(example: Any) -> Callable[[Any], Array]:
    if _is_size(example):
        return lambda size: np.empty((size, 0), BOOL)
    if not isinstance(example, torch.Tensor):
        dtype = number_type(example)
        return lambda number: np.array(number, dtype)
    order = tensors.memory_order(example)
    if order == tuple(sorted(order)):
        return tensors.shared
    return lambda tensor: tensors.shared(tensor).transpose(order)


@dataclass
class _Source:
    module: fx.GraphModule
    constants: Mapping[int, Array]
    updates: Mapping[int, int]
    path = None
    _plans = 0

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        importer, graph = Importer(hints), self.module.graph
        placeholders = graph.find_nodes(op="placeholder")
        for position, node in enumerate(placeholders):
            if position in self.constants:
                importer.values[node] = importer.builder.constant(self.constants[position])
            elif is_tensor(node):
                importer.feed_tensor(node, tensors.memory_order(example_of(node)))
        importer.updated = {importer.values[placeholders[position]].node for position in self.updates}
        for node in placeholders:
            if _is_size(example_of(node)):
                importer.feed_size(node)
        self._plans += 1
        if self._plans <= _MOST_PLANS_FOR_FIXED_WIDTHS:
            importer.fix_sizes(_message_widths(graph))
        importer.convert_all(graph)
        outputs = {}
        for node in graph.output_node().args[0]:
            result = importer.result(node)
            order = tensors.memory_order(example_of(node)) if is_tensor(node) else ()
            outputs[node.name] = shapes.transpose(result, order)
        pairs = ((placeholders[position], list(outputs)[number]) for position, number in self.updates.items())
        updates = {
            old.name: new
            for old, new in pairs
            if mutations.is_partial_update(outputs[new].node, importer.values[old].node)
        }
        return replace(importer.builder.finish(outputs), updates=updates), ()


def _message_widths(graph: fx.Graph) -> Iterator[Any]:
    """The sizes of the rows that are combined by an index. A kernel keeps a row in registers only if it knows them.

    Where Dynamo cuts a layer into several graphs, those without its weights have its heads and features as free sizes.
    """
    for node in graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _COMBINING and node.args[1] == 0:
            index, messages = map(example_of, node.args[2:4])
            if all(statically_known_true(step == 0) for step in index.stride()[1:]):
                yield from messages.shape[1:]
