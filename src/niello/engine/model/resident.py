"""Runs that read and write Tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from niello import locks
from niello.engine.model.plans import Updates
from niello.engine.model.variants import Shapes, Variants
from niello.ir.composites.shapes import replaced
from niello.ir.dtypes import Array
from niello.runtime.devices import Device
from niello.runtime.executable import BoundStage, NoRoomError
from niello.runtime.tensor import Contents, Tensor

_LEAST_ROOM = 16


class ResidentRuns:
    """Each set of inputs that are updated in place has plans of its own, which share the weights of the others."""

    def __init__(self, variants: Variants, device: Device) -> None:
        self._device, self._names = device, [spec.name for spec in variants.plan.inputs]
        self._variants: dict[Updates, Variants] = {(): variants}
        self._compiling = locks.new(is_awaited=False)

    def run(self, inputs: Sequence[Array | Tensor], into: Mapping[str, Tensor]) -> dict[str, Any]:
        """Tensors must be on this device, and those of `into` be distinct and of their outputs' types."""
        fed, uses = dict(zip(self._names, inputs)), Counter(map(id, inputs))
        # One that is fed twice is also read under its other name.
        outputs = {id(x): name for name, x in into.items() if uses[id(x)] == 1}
        updates = {name: outputs[id(x)] for name, x in fed.items() if id(x) in outputs}
        call, variants = _Call(self._device, fed, into, updates), self._updating(tuple(updates.items()))
        while True:
            try:
                return variants.attempt(call.shapes, call.run)
            except NoRoomError as lack:
                for append, length in lack.lengths.items():
                    call.make_room(append.input, append.axis, max(2 * length, _LEAST_ROOM))

    def _updating(self, updates: Updates) -> Variants:
        if updates not in self._variants:
            with self._compiling:
                if updates not in self._variants:
                    self._variants[updates] = self._variants[()].updating(updates)
        return self._variants[updates]


class _Call:
    def __init__(
        self, device: Device, fed: Mapping[str, Any], into: Mapping[str, Tensor], updates: Mapping[str, str]
    ) -> None:
        self._device, self._fed, self._into, self._updates = device, fed, into, updates
        self._inputs = {
            name: x._contents if isinstance(x, Tensor) else Contents(device.upload(x), x.shape, x.shape)
            for name, x in fed.items()
        }

    @property
    def shapes(self) -> Shapes:
        inputs = self._inputs
        return (*[contents.shape for contents in inputs.values()], *[inputs[name].room for name in self._updates])

    def make_room(self, name: str, axis: int, extent: int) -> None:
        tensor, contents = self._fed[name], self._inputs[name]
        room = replaced(contents.shape, axis, max(extent, contents.shape[axis]))
        self._inputs[name] = tensor._contents = tensor._with_room(contents, room)

    def run(self, call: BoundStage) -> dict[str, Any]:
        plan = call.executable.plan
        appends = {append.input: append for append in plan.appends}
        buffers = []
        for name, contents in self._inputs.items():
            buffer, shape, room = contents
            if room != shape:
                if not (append := appends.get(name)):
                    buffer = self._fed[name]._with_room(contents, shape).buffer
                elif room[append.axis] == shape[append.axis]:
                    raise NoRoomError({append: shape[append.axis]})  # What it has is along another axis.
            buffers.append(buffer)
        buffers += [None] * (len(plan.outputs) + len(plan.carried))
        sizes = call.run(buffers)
        written = {}
        for append, length in call.executable.lengths(sizes):
            room = self._inputs[append.input].room
            written[self._updates[append.input]] = replaced(room, append.axis, length), room
        results: dict[str, Any] = {}
        for spec, buffer in zip(plan.outputs, buffers[len(plan.inputs) :]):
            if spec.name not in self._into:
                results[spec.name] = self._device.download(buffer)
            else:
                results[spec.name] = Contents(buffer, *(written.get(spec.name) or [spec.shape_for(sizes)] * 2))
        for name, tensor in self._into.items():  # Last, so that a run that fails changes no shape.
            tensor._contents, results[name] = results[name], tensor
        return results
