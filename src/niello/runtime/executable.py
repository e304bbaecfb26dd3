"""A plan on a device."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from niello.errors import ShapeError
from niello.ir import dims, guards
from niello.ir.dims import Dim
from niello.ir.dtypes import Array, DType
from niello.ir.graph import Append
from niello.runtime import trace
from niello.runtime.control import DrivenControl
from niello.runtime.devices import Device
from niello.runtime.kept import KeptGraphs
from niello.runtime.plan import Control, Job, KernelCode, Plan, Stage

_new_tuple = tuple.__new__  # A NamedTuple's own constructor would be a twentieth of a small model's run.


def submit(device: Device, jobs: Sequence[Job]) -> None:
    """Hand `jobs` to the device as one submission, and tell any trace about it."""
    if not trace.active:
        device.submit(jobs, None)
        return
    seconds: list[float] = []
    device.submit(jobs, seconds)
    trace.note_submission((step for job in jobs for step in job.program.stage.steps), seconds)


class NoRoomError(Exception):
    """Buffers are too short for what is to be appended to them. The engine answers by making them longer."""

    def __init__(self, lengths: Mapping[Append, int]) -> None:
        self.lengths = lengths


class Kept(NamedTuple):
    """What the kept stages left."""

    buffers: Mapping[int, Any]
    rest: BoundStage


class BoundControl(Protocol):
    def run(self, buffers: list[Any]) -> None:
        """Put the buffers of its results among `buffers`."""


class Executable:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device = plan, device
        self.kept = KeptGraphs[Kept]()
        self._stages = [_Loaded(plan, stage, device) for stage in plan.stages]
        self._appends: defaultdict[Dim, list[Append]] = defaultdict(list)  # A model's caches have few lengths.
        for append in plan.appends:
            self._appends[append.length].append(append)
        self._tuned_stages: dict[tuple[int, tuple[KernelCode, ...]], _Loaded] = {}

    def stage_at(self, number: int, sizes: Mapping[str, int]) -> _Loaded:
        """With the kernels that were tuned for these sizes, if there are any."""
        if not self.plan.tuned:
            return self._stages[number]
        stage = self.plan.stage_at(number, sizes)
        key = number, tuple(step.kernel for step in stage.all_steps)
        if key not in self._tuned_stages:
            self._tuned_stages[key] = _Loaded(self.plan, stage, self.device)
        return self._tuned_stages[key]

    def lengths(self, sizes: Mapping[str, int]) -> Iterator[tuple[Append, int]]:
        """What each input that is appended to comes to, as far as the sizes tell."""
        for length, appends in self._appends.items():
            if dims.free(length) <= sizes.keys():
                yield from zip(appends, itertools.repeat(dims.evaluate(length, sizes)))

    def bind(self, sizes: Mapping[str, int]) -> BoundStage:
        """Raises GuardError if the plan is not for these sizes."""
        return BoundStage(self, 0, sizes)


class _Loaded:
    """A stage with its controls, which the device runs itself if it can."""

    def __init__(self, plan: Plan, stage: Stage, device: Device) -> None:
        self.steps, self._plan, self._controls, self._device = (
            device.load(stage, plan.constants),
            plan,
            stage.controls,
            device,
        )
        self._loaded_controls: dict[int, Any] = {}
        tensors, first = plan.tensors, len(plan.inputs)
        self.outputs = [(spec.name, k) for k, spec in enumerate(plan.outputs, first)]
        self.unallocated = [None] * (len(tensors) - first)
        self.read_often = {k for x in stage.controls for k in x.read_in_each_round if k >= first + len(plan.outputs)}
        self._written = list({tensors[k].shape: tensors[k] for k in stage.writes}.values())  # One of each shape.
        places = {spec.shape: place for place, spec in enumerate(self._written)}
        self._writes = [(k, places[tensors[k].shape], tensors[k].dtype) for k in stage.writes]

    def allocations(self, sizes: Mapping[str, int]) -> list[tuple[int, tuple[int, ...], DType]]:
        shapes = [spec.shape_for(sizes) for spec in self._written]
        return [(number, shapes[place], dtype) for number, place, dtype in self._writes]

    def bind_controls(self, sizes: Mapping[str, int]) -> list[BoundControl]:
        return [self._bind_control(number, control, sizes) for number, control in enumerate(self._controls)]

    def _bind_control(self, number: int, control: Control, sizes: Mapping[str, int]) -> BoundControl:
        device, loaded = self._device, self._loaded_controls.get(number)
        if load_control := getattr(device, "load_control", None):
            loaded = self._loaded_controls[number] = loaded or load_control(control, self._plan.tensors, sizes)
            bound: BoundControl = loaded.bind(sizes)
            return bound
        bodies = self._loaded_controls[number] = loaded or [Executable(body, device) for body in control.bodies]
        return DrivenControl(control, device.download, lambda chosen: bodies[chosen].bind(sizes).run)


class BoundStage:
    """One stage of an executable at known sizes, ready to run any number of times."""

    def __init__(self, executable: Executable, number: int, sizes: Mapping[str, int]) -> None:
        plan = executable.plan
        guards.check(plan.guards, sizes)
        if plan.appends and (
            lacking := {x: length for x, length in executable.lengths(sizes) if length > sizes[x.room]}
        ):
            raise NoRoomError(lacking)
        self.executable, self.sizes = executable, sizes
        loaded = executable.stage_at(number, sizes)
        self.program, self._controls = loaded.steps.bind(sizes), loaded.bind_controls(sizes)
        self._number, self._device, self._stage = number, executable.device, plan.stages[number]
        self._allocations, self._unallocated = loaded.allocations(sizes), loaded.unallocated
        self._outputs, self._read_often = loaded.outputs, loaded.read_often
        self._allocate_read = getattr(self._device, "allocate_aligned", self._device.allocate)
        self._allocate_result = getattr(self._device, "allocate_result", self._device.allocate)
        self._is_followed = number + 1 < len(plan.stages)
        self._next: BoundStage | None = None
        # Whether its program is all that there is to the plan.
        self.is_whole = len(plan.stages) == 1 and len(self._allocations) == len(self._unallocated)

    def compute(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Run the whole plan on arrays that fit its inputs, from this, its first stage."""
        device = self._device
        buffers = [*map(device.upload, inputs), *self._unallocated]
        if not self.is_whole or trace.active:
            plan = self.executable.plan  # Buffers are taken over in the first stage, so that one cannot be skipped.
            (self._resume(inputs, buffers) if plan.kept_stages and not plan.takeovers else self).run(buffers)
        else:
            for number, shape, dtype in self._allocations:
                buffers[number] = self._allocate_result(shape, dtype)
            device.submit([_new_tuple(Job, (self.program, buffers))], None)
        results = {}
        for name, number in self._outputs:
            results[name] = device.download(buffers[number])
        return results

    def run(self, buffers: list[Any], given: Container[int] = ()) -> Mapping[str, int]:
        """Run this stage and those after it. Returns the sizes, with those that were measured.

        `buffers` has a place for each of the plan's tensors. Those that it writes are allocated, unless `given`. The
        result of a branch or a loop takes the place of a given buffer.
        """
        if not self._number:
            for source, heir in self.executable.plan.takeovers:
                buffers[heir] = buffers[source]
        call = self
        while following := call._run(buffers, given):
            call = following
        return call.sizes

    def _resume(self, inputs: Sequence[Array], buffers: list[Any]) -> BoundStage:
        """Fill in what the kept stages give, running them only if their inputs have changed. Returns the next stage."""
        plan, graphs = self.executable.plan, self.executable.kept
        sources = [inputs[number] for number in plan.kept_for]
        if (kept := graphs.find(self.sizes, sources)) is None:
            rest = self
            for _ in range(plan.kept_stages):
                rest = rest._run(buffers, ()) or rest
            later = (place for stage in plan.stages[plan.kept_stages :] for x in stage.steps for place in x.operands)
            read = {place.number for place in later if place.kind == "tensor"}
            written = {number for stage in plan.stages[: plan.kept_stages] for number in stage.writes}
            needed = {number: buffers[number] for number in read & written}
            for number in written:
                buffers[number] = None
            # Copied last, the sources take the place of what was just let go.
            graphs.add(self.sizes, sources, kept := Kept(needed, rest))
        for number, buffer in kept.buffers.items():
            buffers[number] = buffer
        return kept.rest

    def _run(self, buffers: list[Any], given: Container[int]) -> BoundStage | None:
        """Run this stage, and return the next."""
        device = self._device
        for number, shape, dtype in self._allocations:
            if number not in given:
                buffers[number] = (self._allocate_read if number in self._read_often else device.allocate)(shape, dtype)
        if self._stage.steps:
            submit(device, (Job(self.program, buffers),))
        for control in self._controls:
            control.run(buffers)
        if not self._stage.measures:
            if self._is_followed and self._next is None:
                self._next = BoundStage(self.executable, self._number + 1, self.sizes)
            return self._next
        measured = {name: int(device.download(buffers[number])) for name, number in self._stage.measures}
        if min(measured.values()) < 0:
            raise ShapeError.negative(min(measured.values()))
        return BoundStage(self.executable, self._number + 1, {**self.sizes, **measured})
