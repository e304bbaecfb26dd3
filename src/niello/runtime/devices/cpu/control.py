"""Runs a linked branch or loop, and serves its requests."""

from __future__ import annotations

import copy
import ctypes
from array import array
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from niello import settings
from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.dtypes import Array, DType
from niello.ir.guards import GuardError
from niello.ir.specs import TensorSpec
from niello.runtime import trace
from niello.runtime.devices import garbage
from niello.runtime.devices.cpu import abi
from niello.runtime.devices.cpu.launching import Clock, address_of, launch
from niello.runtime.devices.cpu.linking import BrokenGuard, Linker, NegativeSize, Request, Room, Scratch
from niello.runtime.devices.cpu.table import Value
from niello.runtime.devices.cpu.team import Crew
from niello.runtime.devices.host import aligned_bytes
from niello.runtime.plan import ALIGNMENT, Control, Stage

# Buffers up to this size are made together beforehand. Asking for each would take longer than a short loop.
_MOST_BYTES_MADE_AHEAD = 1 << 16
_REGISTERS = 2  # Where they begin in a job.


class LoadedControl:
    def __init__(self, control: Control, tensors: Sequence[TensorSpec], known: Collection[str], crew: Crew) -> None:
        self.control, self.tensors, self.crew = control, tensors, crew
        self.linker = Linker(control, known)
        self.stage = Stage(tuple(self.linker.template.steps))
        self.is_checked = settings.checks()
        self.spare_frames: list[_Frame] = []

    def bind(self, sizes: Mapping[str, int]) -> BoundControl:
        return BoundControl(self, sizes)


class BoundControl:
    """Threads may share one: each run has registers and buffers of its own."""

    def __init__(self, loaded: LoadedControl, sizes: Mapping[str, int]) -> None:
        linker, control = loaded.linker, loaded.control
        self.loaded, self.sizes = loaded, sizes
        self.table = linker.template.fill(loaded.stage, sizes)
        self._operands = [(number, linker.tensors[number]) for number in control.operands]
        self._results = []
        for _, number in control.results:
            spec = loaded.tensors[number]
            # One whose length the loop decides is read only by kernels, which need no shape.
            is_known = all(dims.free(extent) <= sizes.keys() for extent in spec.shape)
            self._results.append(
                (number, linker.tensors[number], spec.shape_for(sizes) if is_known else None, spec.dtype)
            )
        given = set(dict(self._operands).values())
        self.small: dict[int, int] = {}  # The bytes of each tensor that is made ahead.
        for room in linker.requests:
            if isinstance(room, Room) and room.needed.base < 0 and room.tensor not in given:
                count = dims.evaluate(dims.round_up(room.needed.offset, ALIGNMENT), sizes)
                if 0 < count <= _MOST_BYTES_MADE_AHEAD:
                    self.small[room.tensor] = max(count, self.small.get(room.tensor, 0))

    def run(self, buffers: list[Any]) -> None:
        """Put the buffers of its results among `buffers`."""
        # Only the last sizes keep a frame, so that memory does not grow with the number of shapes.
        try:
            frame = self.loaded.spare_frames.pop()
        except IndexError:
            frame = None
        if frame is None or frame.table is not self.table:
            frame = _Frame(self)
        run = _Run(self, frame)
        for number, tensor in self._operands:
            run.give(tensor, buffers[number])
        run.finish()
        for number, tensor, shape, dtype in self._results:
            buffers[number] = run.take(tensor, shape, dtype)
        self.loaded.spare_frames.append(frame)


class _Frame:
    """The small buffers of a run, and a job whose registers hold them."""

    def __init__(self, control: BoundControl) -> None:
        linker, self.table = control.loaded.linker, control.table
        self.memory = aligned_bytes(sum(control.small.values()))
        self.job = array("q", [self.table.address, linker.register_count, *[0] * linker.register_count])
        self.job[_REGISTERS + linker.scratch] = self.table.scratch_bytes
        self.address = address = address_of(self.memory)
        for tensor, count in control.small.items():
            self.job[_REGISTERS + tensor], self.job[_REGISTERS + tensor + 1] = address, count
            address += count


class _Run:
    def __init__(self, control: BoundControl, frame: _Frame) -> None:
        self._control, self._frame, self._table, self._job = control, frame, frame.table, frame.job[:]
        self._buffers: dict[int, Array] = {}  # By their addresses, all but the frame's.
        if control.loaded.is_checked:
            garbage.spoil(frame.memory)

    def give(self, tensor: int, buffer: Array) -> None:
        self._job[_REGISTERS + tensor] = address = address_of(buffer)
        self._job[_REGISTERS + tensor + 1] = count = buffer.nbytes
        if count:
            self._buffers[address] = buffer

    def finish(self) -> None:
        loaded, job = self._control.loaded, ctypes.c_void_p(self._job.buffer_info()[0])
        clock = Clock(len(loaded.stage.steps)) if trace.active else None
        while status := launch(loaded.crew, [self._table], job, [], clock and clock.pointer):
            if status != abi.PAUSED:
                self._serve(loaded.linker.requests[abi.FIRST_REQUEST - status])
        if clock:
            trace.note_submission(loaded.stage.steps, clock.seconds, clock.runs)

    def take(self, tensor: int, shape: tuple[int, ...] | None, dtype: DType) -> Array:
        address, count = self._held(tensor)
        if not count:
            return np.empty(shape or 0, dtype)
        shape = (count // dtype.itemsize,) if shape is None else shape
        if (buffer := self._buffers.get(address)) is None:
            return np.ndarray(shape, dtype, self._frame.memory, address - self._frame.address).copy()
        is_ready = buffer.shape == shape and buffer.dtype == dtype
        return buffer if is_ready else np.ndarray(shape, dtype, buffer.reshape(-1).view(np.uint8))

    def _held(self, tensor: int) -> tuple[int, int]:
        return self._job[_REGISTERS + tensor], self._job[_REGISTERS + tensor + 1]

    def _serve(self, request: Request) -> None:
        match request:
            case Room(tensor, needed):
                address, count = self._held(tensor)
                if count:
                    self._buffers.pop(address, None)
                self.give(tensor, self._allocate(max(self._read(needed), count + count // 2)))
            case Scratch(needed):
                self._table = copy.copy(self._table)
                self._table.team, self._table.scratch_bytes = (
                    None,
                    max(self._read(needed), 2 * self._table.scratch_bytes),
                )
                self._job[_REGISTERS + self._control.loaded.linker.scratch] = self._table.scratch_bytes
            case NegativeSize(size):
                raise ShapeError.negative(self._read(size))
            case BrokenGuard(guard, measures):
                raise GuardError(guard, {**self._control.sizes, **{k: self._read(x) for k, x in measures.items()}})

    def _read(self, value: Value) -> int:
        start = self._job[_REGISTERS + value.base] if value.base >= 0 else 0
        return start + dims.evaluate(value.offset, self._control.sizes)

    def _allocate(self, count: int) -> Array:
        buffer = aligned_bytes(count)
        return garbage.spoil(buffer) if self._control.loaded.is_checked else buffer
