"""Turns a stage into pipelines, and at known sizes into the commands that run it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from niello.errors import DeviceError
from niello.ir import dims
from niello.ir.dtypes import Array
from niello.runtime.devices.gpu import abi
from niello.runtime.devices.gpu.abi import Dispatch
from niello.runtime.devices.gpu.adapter import Connection
from niello.runtime.devices.gpu.buffers import Block, GpuBuffer
from niello.runtime.devices.gpu.host_steps import HostStep, is_left_to_the_host
from niello.runtime.devices.gpu.memory import GpuMemory
from niello.runtime.plan import Place, Stage, Step

_MOST_PIPELINES = 4096
_MOST_BIND_GROUPS = 16  # For each command.
_LARGEST_WORD = 2**31 - 1

_step_serials = itertools.count()


class LoadedStage:
    def __init__(self, device: GpuMemory, stage: Stage, constants: Sequence[Array]) -> None:
        self.device, self.stage = device, stage
        numbers = {place.number for step in stage.steps for place in step.operands if place.kind == "constant"}
        self.constants = {number: device.constant(constants[number]) for number in numbers}
        self.serials = [next(_step_serials) & _LARGEST_WORD for _ in stage.steps]
        for kernel in (step.kernel for step in stage.steps):
            if kernel.target and kernel.target != device.target and not is_left_to_the_host(kernel.signature):
                raise DeviceError(f"code for {kernel.target.name} cannot run on the GPU {device.target.name}")

    def bind(self, sizes: Mapping[str, int]) -> Program:
        return Program(self, sizes)


class Command:
    """A dispatch at known sizes. Its words lie at `words` in the program's buffer of them."""

    def __init__(self, pipeline: tuple[Any, Any], grid: tuple[int, int], places: list[Place | int], words: slice):
        (self._pipeline, self._layout), self._grid, self._places, self._words = pipeline, grid, places, words
        self._bind_groups: dict[tuple[int, ...], Any] = {}

    def record(self, compute_pass: Any, device: Any, blocks: Mapping[Place | int, Block]) -> None:
        bound = [blocks[place] for place in self._places]
        key = tuple([block.serial for block in bound])
        if key not in self._bind_groups:
            if len(self._bind_groups) >= _MOST_BIND_GROUPS:
                self._bind_groups.clear()
            resources = [{"buffer": block.handle, "offset": 0, "size": block.size} for block in bound]
            resources[0] |= {"offset": 4 * self._words.start, "size": 4 * (self._words.stop - self._words.start)}
            entries = [{"binding": number, "resource": resource} for number, resource in enumerate(resources)]
            self._bind_groups[key] = device.create_bind_group(layout=self._layout, entries=entries)
        compute_pass.set_pipeline(self._pipeline)
        compute_pass.set_bind_group(0, self._bind_groups[key])
        compute_pass.dispatch_workgroups(*self._grid)


class Program:
    """A stage at known sizes. `arena` has the bytes that it needs of each slot, and of the scratch buffer."""

    def __init__(self, loaded: LoadedStage, sizes: Mapping[str, int]) -> None:
        self.stage, self.serials, self._loaded = loaded.stage, loaded.serials, loaded
        self.commands: list[list[Command]] = []  # For each step.
        self.arena: dict[Place | int, int] = {}
        self.host_steps: dict[int, HostStep] = {}  # By their numbers. They have no commands.
        self.may_fault = False
        self._words: list[int] = []
        for number, step in enumerate(self.stage.steps):
            kernel = step.kernel
            own_sizes = {own: sizes[name] for own, name in zip(kernel.signature.sizes, step.sizes)}
            if is_left_to_the_host(kernel.signature):
                self.host_steps[number] = HostStep(step, own_sizes)
            for place, node in zip(step.operands, (*kernel.signature.inputs, *kernel.signature.outputs)):
                if place.kind == "slot":
                    self._reserve(place, dims.evaluate(node.size, own_sizes) * abi.stored(node.dtype).itemsize, step)
            self._reserve(abi.SCRATCH, dims.evaluate(kernel.binary.scratch, own_sizes), step)
            self.commands.append(
                [
                    self._command(
                        step, loaded.serials[number], dispatch, kernel.binary.code[dispatch.shader], own_sizes
                    )
                    for dispatch in kernel.binary.dispatches
                    if dims.evaluate(dispatch.groups, own_sizes) > 0
                ]
            )
        self._word_buffer = loaded.device.upload(np.array(self._words, np.int32))
        self._tensors = {place for step in self.stage.steps for place in step.operands if place.kind == "tensor"}
        self._own_blocks: dict[Place | int, Block] = {
            Place("constant", k): x.block for k, x in loaded.constants.items()
        }
        self._own_blocks |= {abi.WORDS: self._word_buffer.block, abi.FAULTS: loaded.device.connection.faults}

    def blocks(self, tensors: Sequence[GpuBuffer], arena: Mapping[Place | int, GpuBuffer]) -> dict[Place | int, Block]:
        blocks = self._own_blocks | {place: arena[place].block for place in self.arena}
        return blocks | {place: tensors[place.number].block for place in self._tensors}

    def _reserve(self, place: Place | int, count: int, step: Step) -> None:
        self._loaded.device.check_size(count, f"a buffer of {name_of(step)}")
        self.arena[place] = max(self.arena.get(place, 0), count)

    def _command(self, step: Step, serial: int, dispatch: Dispatch, code: bytes, sizes: Mapping[str, int]) -> Command:
        connection = self._loaded.device.connection
        limits, start = connection.limits, len(self._words)
        groups = dims.evaluate(dispatch.groups, sizes)
        words = [0, serial, groups, *(dims.evaluate(word, sizes) for word in dispatch.words)]
        if abs(largest := max(words, key=abs)) > _LARGEST_WORD:
            raise DeviceError(f"{name_of(step)} has a size of {largest}, and the GPU counts in 32 bits")
        self._words += words + [0] * (-len(words) % max(limits["min-storage-buffer-offset-alignment"] // 4, 1))
        rows = -(-groups // limits["max-compute-workgroups-per-dimension"])
        places = [source if source < 0 else step.operands[source] for source, _ in dispatch.bindings]
        self.may_fault |= abi.FAULTS in places
        with connection.use():
            pipeline = _pipeline(connection, code, dispatch)
        return Command(pipeline, (-(-groups // rows), rows), places, slice(start, start + len(words)))


def name_of(step: Step) -> str:
    return step.ops[-1] if step.ops else f"a {step.kernel.solver} kernel"


def _pipeline(connection: Connection, code: bytes, dispatch: Dispatch) -> tuple[Any, Any]:
    """A pipeline and the layout of its bind group. Equal shaders share them."""
    import wgpu

    device, known = connection.device, connection.pipelines
    if code not in known:
        if len(known) >= _MOST_PIPELINES:
            known.clear()
        kinds = ["storage" if is_written else "read-only-storage" for _, is_written in dispatch.bindings]
        layout = device.create_bind_group_layout(
            entries=[
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for number, kind in enumerate(kinds)
            ]
        )
        stage = {"module": device.create_shader_module(code=code), "entry_point": abi.ENTRY_POINT}
        pipeline_layout = device.create_pipeline_layout(bind_group_layouts=[layout])
        known[code] = device.create_compute_pipeline(layout=pipeline_layout, compute=stage), layout
    return known[code]
