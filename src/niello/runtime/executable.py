"""A plan on a device."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from niello.errors import ShapeError
from niello.ir import guards
from niello.ir.dtypes import Array
from niello.runtime import trace
from niello.runtime.control import BoundControl
from niello.runtime.devices import Device, LoadedStage
from niello.runtime.plan import Control, Job, KernelCode, Plan


def submit(device: Device, jobs: Sequence[Job]) -> None:
    """Hand `jobs` to the device as one submission, and tell any trace about it."""
    if not trace.active:
        device.submit(jobs, None)
        return
    seconds: list[float] = []
    device.submit(jobs, seconds)
    trace.note_submission((step for job in jobs for step in job.program.stage.steps), seconds)


class Kept(NamedTuple):
    """What the kept stages left the last time that they ran."""

    sizes: Mapping[str, int]
    inputs: Sequence[Array]  # Copies, since a caller may change an array in ways that nothing else shows.
    buffers: Mapping[int, Any]
    rest: BoundStage


class Executable:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device = plan, device
        self.stages = [device.load(stage, plan.constants) for stage in plan.stages]
        controls = (control for stage in plan.stages for control in stage.controls)
        self.bodies = {x: [Executable(replace(body, tuned=plan.tuned), device) for body in x.bodies] for x in controls}
        self.kept: Kept | None = None
        self._tuned_stages: dict[tuple[int, tuple[KernelCode, ...]], LoadedStage] = {}

    def stage_at(self, number: int, sizes: Mapping[str, int]) -> LoadedStage:
        """With the kernels that were tuned for these sizes, if there are any."""
        if not self.plan.tuned:
            return self.stages[number]
        stage = self.plan.stage_at(number, sizes)
        key = number, tuple(step.kernel for step in stage.steps)
        if key not in self._tuned_stages:
            self._tuned_stages[key] = self.device.load(stage, self.plan.constants)
        return self._tuned_stages[key]

    def bind(self, sizes: Mapping[str, int]) -> BoundStage:
        """Raises GuardError if the plan is not for these sizes."""
        return BoundStage(self, 0, sizes)

    def bind_control(self, control: Control, sizes: Mapping[str, int]) -> BoundControl:
        return BoundControl(control, self.device.download, lambda number: self.bodies[control][number].bind(sizes).run)


class BoundStage:
    """One stage of an executable at known sizes, ready to run any number of times."""

    def __init__(self, executable: Executable, number: int, sizes: Mapping[str, int]) -> None:
        plan = executable.plan
        guards.check(plan.guards, sizes)
        self.executable, self.sizes = executable, sizes
        self.program = executable.stage_at(number, sizes).bind(sizes)
        self._number, self._device, self._stage = number, executable.device, plan.stages[number]
        tensors = plan.tensors
        self._allocations = [(k, tensors[k].shape_for(sizes), tensors[k].dtype) for k in self._stage.writes]
        self._outputs = [(spec.name, k) for k, spec in enumerate(plan.outputs, len(plan.inputs))]
        self._unallocated = [None] * (len(tensors) - len(plan.inputs))
        self._controls = [executable.bind_control(control, sizes) for control in self._stage.controls]
        self._is_followed = number + 1 < len(plan.stages)
        self._next: BoundStage | None = None
        self._is_whole = len(plan.stages) == 1 and len(self._allocations) == len(self._unallocated)

    def compute(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Run the whole plan on arrays that fit its inputs, from this, its first stage."""
        device = self._device
        buffers = [*map(device.upload, inputs), *self._unallocated]
        if not self._is_whole or trace.active:
            (self._resume(inputs, buffers) if self.executable.plan.kept_stages else self).run(buffers)
        else:
            for number, shape, dtype in self._allocations:
                buffers[number] = device.allocate(shape, dtype)
            device.submit([Job(self.program, buffers)], None)
        results = {}
        for name, number in self._outputs:
            results[name] = device.download(buffers[number])
        return results

    def run(self, buffers: list[Any], given: Container[int] = ()) -> Mapping[str, int]:
        """Run this stage and those after it. Returns the sizes, with those that were measured.

        `buffers` has a place for each of the plan's tensors. Those that it writes are allocated, unless `given`.
        """
        call = self
        while following := call._run(buffers, given):
            call = following
        return call.sizes

    def _resume(self, inputs: Sequence[Array], buffers: list[Any]) -> BoundStage:
        """Fill in what the kept stages give, running them only if their inputs have changed. Returns the next stage."""
        executable, plan, kept = self.executable, self.executable.plan, self.executable.kept
        sources = [inputs[number] for number in plan.kept_for]
        if kept is None or kept.sizes != self.sizes or not all(map(np.array_equal, sources, kept.inputs)):
            executable.kept = kept = None
            rest = self
            for _ in range(plan.kept_stages):
                rest = rest._run(buffers, ()) or rest
            later = (place for stage in plan.stages[plan.kept_stages :] for x in stage.steps for place in x.operands)
            read = {place.number for place in later if place.kind == "tensor"}
            written = {number for stage in plan.stages[: plan.kept_stages] for number in stage.writes}
            needed = {number: buffers[number] for number in read & written}
            for number in written:
                buffers[number] = None
            # Copied last, they take the place of what was just let go.
            kept = executable.kept = Kept(self.sizes, [source.copy() for source in sources], needed, rest)
        for number, buffer in kept.buffers.items():
            buffers[number] = buffer
        return kept.rest

    def _run(self, buffers: list[Any], given: Container[int]) -> BoundStage | None:
        """Run this stage, and return the next."""
        device = self._device
        for number, shape, dtype in self._allocations:
            if number not in given:
                buffers[number] = device.allocate(shape, dtype)
        submit(device, (Job(self.program, buffers),))
        for control in self._controls:
            control.run(buffers)
        if not self._stage.measures:
            if self._is_followed and self._next is None:
                self._next = BoundStage(self.executable, self._number + 1, self.sizes)
            return self._next
        measured = {name: int(device.download(buffers[number])) for name, number in self._stage.measures}
        if min(measured.values()) < 0:
            raise ShapeError(f"a size that the model computes from its data is negative: {min(measured.values())}")
        return BoundStage(self.executable, self._number + 1, {**self.sizes, **measured})
