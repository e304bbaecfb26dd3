"""Runs that read and write Tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from niello import locks
from niello.engine.model.plans import Planner
from niello.engine.model.sharing import SharingPlanner
from niello.engine.model.variants import Variants
from niello.ir import dims
from niello.ir.dtypes import Array
from niello.ir.graph import room_of
from niello.runtime.devices import Device
from niello.runtime.executable import BoundStage, NoRoomError
from niello.runtime.tensor import Contents, Shape, Tensor

_LEAST_ROOM = 16


class ResidentRuns:
    """Each set of inputs that are updated in place has plans of its own, which share the weights of the others."""

    def __init__(self, planner: Planner, variants: Variants, device: Device) -> None:
        self._planner, self._device, self._plan = planner, device, variants.plan
        self._variants: dict[tuple[tuple[str, str], ...], Variants] = {(): variants}
        self._compiling = locks.new(is_awaited=False)

    def run(self, inputs: Sequence[Array | Tensor], into: Mapping[str, Tensor]) -> dict[str, Any]:
        """Tensors must be on this device, and those of `into` be distinct and of their outputs' types."""
        fed = dict(zip((spec.name for spec in self._plan.inputs), inputs))
        # One that is fed twice is also read under its other name.
        outputs = {id(x): name for name, x in into.items() if sum(other is x for other in inputs) == 1}
        updates = {name: outputs[id(x)] for name, x in fed.items() if id(x) in outputs}
        call, variants = _Call(self._device, fed, into, updates), self._updating(updates)
        while True:
            try:
                return variants.attempt(call.shapes, call.rooms, call.run)
            except NoRoomError as lack:
                for append, length in lack.lengths.items():
                    call.make_room(append.input, append.axis, max(2 * length, _LEAST_ROOM))

    def _updating(self, updates: Mapping[str, str]) -> Variants:
        if (key := tuple(updates.items())) not in self._variants:
            with self._compiling:
                if key not in self._variants:
                    planner = SharingPlanner.updating(self._planner, updates, self._plan)
                    self._variants[key] = Variants(planner, self._device)
        return self._variants[key]


class _Call:
    def __init__(
        self, device: Device, fed: Mapping[str, Array | Tensor], into: Mapping[str, Tensor], updates: Mapping[str, str]
    ) -> None:
        self._device, self._into, self._updates = device, into, updates
        self._tensors = {name: x for name, x in fed.items() if isinstance(x, Tensor)}
        self._inputs = {
            name: x._contents if isinstance(x, Tensor) else Contents(device.upload(x), x.shape, x.shape)
            for name, x in fed.items()
        }
        self.shapes = tuple(contents.shape for contents in self._inputs.values())

    @property
    def rooms(self) -> dict[str, int]:
        return {room_of(x, axis): size for x in self._updates for axis, size in enumerate(self._inputs[x].room)}

    def make_room(self, name: str, axis: int, extent: int) -> None:
        tensor, contents = self._tensors[name], self._inputs[name]
        room = _along(contents.shape, axis, max(extent, contents.shape[axis]))
        self._inputs[name] = tensor._contents = tensor._with_room(contents, room)

    def run(self, call: BoundStage) -> dict[str, Any]:
        plan = call.executable.plan
        appends = {append.input: append for append in plan.appends}
        buffers = []
        for name, contents in self._inputs.items():
            append = appends.get(name)
            if append and contents.room != _along(contents.shape, append.axis, contents.room[append.axis]):
                raise NoRoomError({append: contents.shape[append.axis]})  # What it has is along another axis.
            is_ready = append or contents.room == contents.shape
            buffers.append((contents if is_ready else self._tensors[name]._with_room(contents, contents.shape)).buffer)
        buffers += [None] * (len(plan.outputs) + len(plan.carried))
        sizes = call.run(buffers)
        by_output = {self._updates[name]: append for name, append in appends.items()}
        results: dict[str, Any] = {}
        written = []
        for spec, buffer in zip(plan.outputs, buffers[len(plan.inputs) :]):
            if spec.name not in self._into:
                results[spec.name] = self._device.download(buffer)
                continue
            shape = room = spec.shape_for(sizes)
            if append := by_output.get(spec.name):
                shape = _along(room, append.axis, dims.evaluate(append.length, sizes))
            results[spec.name] = self._into[spec.name]
            written.append((self._into[spec.name], Contents(buffer, shape, room)))
        for tensor, contents in written:
            tensor._contents = contents
        return results


def _along(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])
