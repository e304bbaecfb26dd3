"""Turns a stage into pipelines and bind groups, and at known sizes into the commands that run it."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from niello.errors import DeviceError
from niello.ir import dims
from niello.ir.dtypes import INT32, Array
from niello.runtime.devices.gpu import abi, waves, windows
from niello.runtime.devices.gpu.abi import Dispatch, Word
from niello.runtime.devices.gpu.adapter import Connection
from niello.runtime.devices.gpu.buffers import Block, GpuBuffer
from niello.runtime.devices.gpu.host_steps import HostStep, is_left_to_the_host
from niello.runtime.devices.gpu.memory import GpuMemory
from niello.runtime.devices.gpu.target import LARGEST_WORD, GpuTarget
from niello.runtime.plan import Place, Stage, Step

_MOST_PIPELINES = 4096
_MOST_REMEMBERED = 16  # Sets of buffers, for a dispatch and for a program.
# A step must wait for the readers of what its slot held before. Steps this small leave most of a GPU idle, so their
# slots have several buffers, which take turns.
_SMALL_BYTES = 256 << 10
_TURNS = 4

_step_serials = itertools.count()


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


@dataclass(eq=False)
class Site:
    """A dispatch of a stage at any sizes. Its words always lie at `start`, so its bind groups outlast the sizes."""

    dispatch: Dispatch
    start: int
    bind_groups: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + Word.OTHERS + len(self.dispatch.words)


class Command(NamedTuple):
    """A dispatch at known sizes."""

    step: int
    site: Site
    pipeline: Pipeline
    buffers: tuple[Hashable, ...]  # The name of each binding's buffer.
    windows: tuple[int, ...]  # And how many bindings it takes.
    groups: int
    work: int


class LoadedStage:
    def __init__(self, device: GpuMemory, stage: Stage, constants: Sequence[Array]) -> None:
        self.device, self.stage = device, stage
        for kernel in dict.fromkeys(step.kernel for step in stage.steps):
            if not is_left_to_the_host(kernel.signature):
                _check_target(kernel.target and kernel.target.needed_by([kernel.binary]), device.connection.target)
        places = {place for step in stage.steps for place in step.operands}
        self.tensors = sorted(place.number for place in places if place.kind == "tensor")
        self._constants = {x: device.constant(constants[x.number]) for x in places if x.kind == "constant"}
        self.serials = [next(_step_serials) & LARGEST_WORD for _ in stage.steps]
        self.sites: list[list[Site]] = [[] for _ in stage.steps]
        end, alignment = 0, max(device.connection.limits["min-storage-buffer-offset-alignment"] // 4, 1)
        for step, sites in zip(stage.steps, self.sites):
            for dispatch in step.kernel.binary.dispatches:
                sites.append(Site(dispatch, end + -end % alignment))
                end = sites[-1].end
        self.words = device.allocate((end,), INT32)
        self.words_in_place: Array | None = None  # Those of the program that ran last.
        self.blocks: dict[Hashable, Block] = {place: buffer.block for place, buffer in self._constants.items()}
        self.blocks |= {abi.WORDS: self.words.block, abi.FAULTS: device.connection.faults}

    def bind(self, sizes: Mapping[str, int]) -> Program:
        return Program(self, sizes)


class Program:
    """A stage at known sizes. `arena` has the bytes that it needs of each buffer that lasts only while it runs."""

    def __init__(self, loaded: LoadedStage, sizes: Mapping[str, int]) -> None:
        self.loaded, self.stage, self.sizes = loaded, loaded.stage, sizes
        self.commands: list[Command] = []
        self.arena: dict[Hashable, int] = {}
        self.host_steps: dict[int, tuple[HostStep, list[Hashable]]] = {}  # By number, with their operands' buffers.
        self.words = np.zeros(loaded.words.shape, INT32)
        self._connection, self._target = loaded.device.connection, loaded.device.connection.target
        self._names: dict[Place | int, Hashable] = {}  # Of the buffers in the arena whose turn it is.
        self._turns: dict[Place | int, int] = {}
        self._bind_groups: dict[Hashable, list[Any]] = {}
        for number, step in enumerate(self.stage.steps):
            self._add_step(number, step)
        self.may_fault = any(abi.FAULTS in command.buffers for command in self.commands)
        self.waves = waves.in_waves(list(map(_uses, self.commands)))

    def bind_groups(self, tensors: Sequence[GpuBuffer], arena: Mapping[Hashable, GpuBuffer]) -> list[Any]:
        """For each command."""
        buffers = [tensors[number] for number in self.loaded.tensors] + [arena[name] for name in self.arena]
        key = tuple([buffer.block.serial for buffer in buffers])
        if key not in self._bind_groups:
            blocks = self.blocks(tensors, arena)
            _remember(self._bind_groups, key, [self._bind_group(command, blocks) for command in self.commands])
        return self._bind_groups[key]

    def blocks(self, tensors: Sequence[GpuBuffer], arena: Mapping[Hashable, GpuBuffer]) -> dict[Hashable, Block]:
        blocks = self.loaded.blocks | {name: arena[name].block for name in self.arena}
        return blocks | {Place("tensor", number): tensors[number].block for number in self.loaded.tensors}

    def _add_step(self, number: int, step: Step) -> None:
        signature, binary = step.kernel.signature, step.kernel.binary
        sizes = {own: self.sizes[name] for own, name in zip(signature.sizes, step.sizes)}
        counts = {abi.SCRATCH: dims.evaluate(binary.scratch, sizes)}
        self._reserve(abi.SCRATCH, counts[abi.SCRATCH], 4, step)
        for source, (place, node) in enumerate(zip(step.operands, (*signature.inputs, *signature.outputs))):
            counts[source] = dims.evaluate(node.size, sizes) * node.dtype.itemsize
            if place.kind == "slot" and source >= len(signature.inputs) and place not in step.operands[:source]:
                self._reserve(place, counts[source], node.dtype.itemsize, step)
        if is_left_to_the_host(signature):
            self.host_steps[number] = HostStep(step, sizes), [self._name(step, k) for k in range(len(step.operands))]
        for site in self.loaded.sites[number]:
            dispatch = site.dispatch
            if (groups := dims.evaluate(dispatch.groups, sizes)) <= 0:
                continue
            words = [0, self.loaded.serials[number], 0, groups, *(dims.evaluate(x, sizes) for x in dispatch.words)]
            if abs(largest := max(words, key=abs)) > LARGEST_WORD:
                raise DeviceError(f"{name_of(step)} has a size of {largest}, and the GPU counts in 32 bits")
            self.words[site.start : site.end] = words
            sources = [source for source, _ in dispatch.bindings]
            buffers = tuple(self._name(step, source) for source in sources)
            spans = self._windows(step, [counts.get(source, 0) for source in sources])
            with self._connection.use():
                pipeline = _pipeline(self._connection, binary.code[dispatch.shader], dispatch, spans)
            work = dims.evaluate(dispatch.work, sizes)
            self.commands.append(Command(number, site, pipeline, buffers, spans, groups, work))

    def _reserve(self, place: Place | int, count: int, itemsize: int, step: Step) -> None:
        self.loaded.device.check_size(count, itemsize, f"a buffer of {name_of(step)}")
        turn = 0
        if count <= _SMALL_BYTES:
            turn = self._turns[place] = (self._turns.get(place, 0) + 1) % _TURNS
        name = self._names[place] = place, turn
        self.arena[name] = max(self.arena.get(name, 0), count)

    def _name(self, step: Step, source: int) -> Hashable:
        if source == abi.LOOP_FAULTS:
            if self._target.loop_limit:
                return abi.FAULTS
            self._reserve(source, 0, 4, step)  # Nothing will be written, but a shared buffer would cost barriers.
        place = source if source < 0 else step.operands[source]
        return self._names.get(place, place)

    def _windows(self, step: Step, counts: Sequence[int]) -> tuple[int, ...]:
        target = self._target
        spans = tuple(1 if count <= target.buffer_bytes else -(-count // _window_bytes(target)) for count in counts)
        if sum(spans) > target.bindings:
            raise DeviceError(
                f"{name_of(step)} has a buffer of {max(counts):,} bytes, and needs {sum(spans)} bindings; "
                f"{target.name} has {target.bindings}, each for at most {target.buffer_bytes:,} bytes"
            )
        return spans

    def _bind_group(self, command: Command, blocks: Mapping[Hashable, Block]) -> Any:
        site, bound = command.site, [blocks[name] for name in command.buffers]
        key = command.windows, *[block.serial for block in bound]
        if key not in site.bind_groups:
            parts = [(bound[0].handle, 4 * site.start, 4 * (site.end - site.start))]
            for block, count in zip(bound[1:], command.windows[1:]):
                most = self._target.buffer_bytes if count == 1 else _window_bytes(self._target)
                parts += [(block.handle, k * most, min(block.size - k * most, most)) for k in range(count)]
            entries = [
                {"binding": number, "resource": {"buffer": handle, "offset": offset, "size": size}}
                for number, (handle, offset, size) in enumerate(parts)
            ]
            group = self._connection.device.create_bind_group(layout=command.pipeline.layout, entries=entries)
            _remember(site.bind_groups, key, group)
        return site.bind_groups[key]


def name_of(step: Step) -> str:
    return step.ops[-1] if step.ops else f"a {step.kernel.solver} kernel"


def _check_target(needed: object, adapter: GpuTarget) -> None:
    if not isinstance(needed, GpuTarget):
        raise DeviceError(f"code for another device cannot run on the GPU {adapter.name}")
    if missing := needed.missing_on(adapter):
        raise DeviceError(f"a kernel needs {' and '.join(missing)}, which the GPU {adapter.name} lacks")


def _uses(command: Command) -> list[waves.Use]:
    """The first fault may come from any dispatch, so the record of it orders none."""
    return [
        waves.Use(name, writes, isinstance(name, Place) and name.kind == "tensor")
        for name, (_, writes) in zip(command.buffers, command.site.dispatch.bindings)
        if name != abi.FAULTS
    ]


def _remember(memory: dict[Hashable, Any], key: Hashable, value: object) -> None:
    if len(memory) >= _MOST_REMEMBERED:
        del memory[next(iter(memory))]
    memory[key] = value


def _window_bytes(target: GpuTarget) -> int:
    return 1 << (target.buffer_bytes.bit_length() - 1)


def _pipeline(connection: Connection, code: bytes, dispatch: Dispatch, spans: tuple[int, ...]) -> Pipeline:
    """Equal shaders share one."""
    import wgpu

    device, known = connection.device, connection.pipelines
    window_bytes = _window_bytes(connection.target) if max(spans) > 1 else 0
    if (key := (code, spans, window_bytes)) not in known:
        if len(known) >= _MOST_PIPELINES:
            known.clear()
        kinds = ["storage" if is_written else "read-only-storage" for _, is_written in dispatch.bindings]
        layout = device.create_bind_group_layout(
            entries=[
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for number, kind in enumerate(kind for kind, count in zip(kinds, spans) for _ in range(count))
            ]
        )
        module = device.create_shader_module(
            code=windows.with_windows(code, spans, window_bytes) if window_bytes else code
        )
        stage = {"module": module, "entry_point": abi.ENTRY_POINT}
        pipeline_layout = device.create_pipeline_layout(bind_group_layouts=[layout])
        known[key] = Pipeline(device.create_compute_pipeline(layout=pipeline_layout, compute=stage), layout)
    pipeline: Pipeline = known[key]
    return pipeline
