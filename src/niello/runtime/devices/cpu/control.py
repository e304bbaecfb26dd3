"""Runs a linked branch or loop, and serves its requests."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from niello import settings
from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.dtypes import Array
from niello.ir.guards import GuardError
from niello.ir.specs import TensorSpec
from niello.runtime import trace
from niello.runtime.devices import garbage
from niello.runtime.devices.cpu import abi
from niello.runtime.devices.cpu.launching import Clock, address_of, launch
from niello.runtime.devices.cpu.linking import BrokenGuard, Linker, NegativeSize, Request, Room, Scratch
from niello.runtime.devices.cpu.table import Value
from niello.runtime.devices.host import aligned_bytes
from niello.runtime.plan import ALIGNMENT, Control, Stage

# Buffers up to this size are made together beforehand. Asking for each would take longer than a short loop.
_MOST_BYTES_MADE_AHEAD = 1 << 16


class LoadedControl:
    def __init__(self, control: Control, tensors: Sequence[TensorSpec], known: Collection[str], threads: int) -> None:
        self.control, self.tensors, self.threads = control, tensors, threads
        self.linker = Linker(control, known)
        self.stage = Stage(tuple(self.linker.template.steps))
        self.is_checked = settings.checks()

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
            self._results.append((number, linker.tensors[number], spec.shape_for(sizes) if is_known else None))
        self.blank_job = np.zeros(2 + linker.register_count, np.int64)
        self.blank_job[:2] = self.table.address, linker.register_count
        registers, given = self.blank_job[2:], set(dict(self._operands).values())
        registers[linker.scratch] = self.table.scratch_bytes
        small: dict[int, int] = {}
        for room in linker.requests:
            if isinstance(room, Room) and room.needed.base < 0 and room.tensor not in given:
                count = dims.evaluate(dims.round_up(room.needed.offset, ALIGNMENT), sizes)
                if 0 < count <= _MOST_BYTES_MADE_AHEAD:
                    small[room.tensor] = max(count, small.get(room.tensor, 0))
        self.small, self.small_bytes = np.array(list(small), np.intp), 0
        for tensor, count in small.items():
            registers[tensor : tensor + 2] = self.small_bytes, count
            self.small_bytes += count

    def run(self, buffers: list[Any]) -> None:
        """Put the buffers of its results among `buffers`."""
        run = _Run(self)
        for number, tensor in self._operands:
            run.give(tensor, buffers[number])
        run.finish()
        for number, tensor, shape in self._results:
            buffers[number] = run.take(tensor, shape, self.loaded.tensors[number].dtype)


class _Run:
    def __init__(self, control: BoundControl) -> None:
        self._control, self._table, self._job = control, control.table, control.blank_job.copy()
        self._registers = self._job[2:]
        self._buffers: dict[int, Array] = {}  # By their addresses, all but the small ones.
        self._small = self._allocate(control.small_bytes)
        self._registers[control.small] += address_of(self._small)

    def give(self, tensor: int, buffer: Array) -> None:
        self._registers[tensor] = address = address_of(buffer)
        self._registers[tensor + 1] = buffer.nbytes
        if buffer.nbytes:
            self._buffers[address] = buffer

    def finish(self) -> None:
        loaded, job = self._control.loaded, ctypes.c_void_p(address_of(self._job))
        clock = Clock(len(loaded.stage.steps)) if trace.active else None
        while status := launch(loaded.threads, [self._table], job, [], clock and clock.pointer):
            if status != abi.PAUSED:
                self._serve(loaded.linker.requests[abi.FIRST_REQUEST - status])
        if clock:
            trace.note_submission(loaded.stage.steps, clock.seconds, clock.runs)

    def take(self, tensor: int, shape: tuple[int, ...] | None, dtype: np.dtype) -> Array:
        address, count = self._registers[tensor : tensor + 2].tolist()
        if not count:
            return np.empty(shape or 0, dtype)
        if (buffer := self._buffers.get(address)) is None:
            buffer = self._small[address - address_of(self._small) :][:count].copy()
        if shape is None or (buffer.shape, buffer.dtype) == (shape, dtype):
            return buffer
        return buffer.reshape(-1).view(np.uint8)[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    def _serve(self, request: Request) -> None:
        match request:
            case Room(tensor, needed):
                address, count = self._registers[tensor : tensor + 2].tolist()
                if count:
                    self._buffers.pop(address, None)
                self.give(tensor, self._allocate(max(self._read(needed), count + count // 2)))
            case Scratch(needed):
                self._table = copy.copy(self._table)
                self._table.team, self._table.scratch_bytes = (
                    None,
                    max(self._read(needed), 2 * self._table.scratch_bytes),
                )
                self._registers[self._control.loaded.linker.scratch] = self._table.scratch_bytes
            case NegativeSize(size):
                raise ShapeError.negative(self._read(size))
            case BrokenGuard(guard, measures):
                raise GuardError(guard, {**self._control.sizes, **{k: self._read(x) for k, x in measures.items()}})

    def _read(self, value: Value) -> int:
        start = int(self._registers[value.base]) if value.base >= 0 else 0
        return start + dims.evaluate(value.offset, self._control.sizes)

    def _allocate(self, count: int) -> Array:
        buffer = aligned_bytes(count)
        return garbage.spoil(buffer) if self._control.loaded.is_checked else buffer
