"""The GPU device."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from niello.errors import DeviceError, IndexRangeError, NielloError
from niello.ir.dtypes import Array
from niello.runtime.devices.gpu import abi, adapter
from niello.runtime.devices.gpu.abi import Fault
from niello.runtime.devices.gpu.buffers import Block, GpuBuffer
from niello.runtime.devices.gpu.memory import BYTE, GpuMemory
from niello.runtime.devices.gpu.programs import Command, LoadedStage, name_of
from niello.runtime.plan import Job, Place, Stage

_Step = tuple[Sequence[Command], Mapping[Place | int, Block]]


class GpuDevice(GpuMemory):
    """Its buffers stay on the GPU. A submission returns at once, unless it is timed or one of its kernels can fault."""

    def __init__(self) -> None:
        super().__init__()
        self._arena: dict[Place | int, GpuBuffer] = {}  # Its programs run one at a time, so they share this.

    def when_lost(self, method: Callable[[str], None]) -> None:
        """Have a method called with a message if the GPU is lost while the method's object lives."""
        with self.connection.use():
            self.connection.watchers = [*(x for x in self.connection.watchers if x()), weakref.WeakMethod(method)]

    def load(self, stage: Stage, constants: Sequence[Array]) -> LoadedStage:
        return LoadedStage(self, stage, constants)

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        connection = self.connection
        with connection.use():
            for program, _ in jobs:
                for place, count in program.arena.items():
                    if place not in self._arena or self._arena[place].block.size < count:
                        self._arena[place] = self._take(count, (), BYTE)
                    elif self._checks:
                        self._spoil(self._arena[place].block)
            steps: list[_Step] = []
            for program, buffers in jobs:
                blocks = program.blocks(buffers, self._arena)
                for number, commands in enumerate(program.commands):
                    if number not in program.host_steps:
                        steps.append((commands, blocks))
                        continue
                    self._send(steps, seconds)
                    steps, took = [], program.host_steps[number].run(self, blocks)
                    if seconds is not None:
                        seconds.append(took)
            self._send(steps, seconds)
            fault = self._fault(jobs) if any(job.program.may_fault for job in jobs) else None
        if fault:
            raise fault

    def _send(self, steps: Sequence[_Step], seconds: list[float] | None) -> None:
        connection = self.connection
        encoder = connection.device.create_command_encoder()
        clock = None if seconds is None else _Clock(connection, len(steps))
        # A pass is the least that can be timed.
        for number, together in enumerate([[step] for step in steps] if clock else [steps]):
            compute_pass = encoder.begin_compute_pass(timestamp_writes=clock and clock.writes(number))
            for commands, blocks in together:
                for command in commands:
                    command.record(compute_pass, connection.device, blocks)
            compute_pass.end()
        connection.queue.submit([encoder.finish()])
        if clock and seconds is not None:
            seconds += clock.read()

    def _fault(self, jobs: Sequence[Job]) -> NielloError | None:
        queue, handle = self.connection.queue, self.connection.faults.handle
        record = np.frombuffer(queue.read_buffer(handle, 0, 4 * Fault.END), np.int32)
        if not record[Fault.IS_SET]:
            return None
        queue.write_buffer(handle, 0, np.zeros_like(record))
        steps = {serial: step for program, _ in jobs for serial, step in zip(program.serials, program.stage.steps)}
        if (step := steps.get(record[Fault.STEP])) is None:
            return None  # It is from a submission that was interrupted before it could look.
        if record[Fault.CHECK] == abi.LOOP_LIMIT:
            limit = f"{self.target.name} ends a thread's loops after {self.target.loop_limit:,} iterations"
            return DeviceError(f"{name_of(step)} is too long: {limit}")
        index = record[Fault.INDEX :].view(np.int64).item()
        return IndexRangeError.at(step.checks[record[Fault.CHECK]], index, int(record[Fault.EXTENT]))


class _Clock:
    """Times the passes of one submission. Where the adapter has no timestamps, they share the host's time evenly."""

    _PASSES_IN_A_SET = 2048

    def __init__(self, connection: adapter.Connection, passes: int) -> None:
        self._connection, self._passes, self._start = connection, passes, time.perf_counter()
        firsts = range(0, passes if connection.has_timestamps else 0, self._PASSES_IN_A_SET)
        counts = [2 * min(passes - first, self._PASSES_IN_A_SET) for first in firsts]
        self._sets = [connection.device.create_query_set(type="timestamp", count=count) for count in counts]

    def writes(self, number: int) -> dict[str, Any] | None:
        if not self._sets:
            return None
        which, place = divmod(number, self._PASSES_IN_A_SET)
        indices = {"beginning_of_pass_write_index": 2 * place, "end_of_pass_write_index": 2 * place + 1}
        return {"query_set": self._sets[which], **indices}

    def read(self) -> list[float]:
        import wgpu
        from wgpu.backends.wgpu_native._api import libf

        device, queue = self._connection.device, self._connection.queue
        queue.read_buffer(self._connection.faults.handle, 0, 4)  # This waits for the submission.
        if not self._sets:
            return [(time.perf_counter() - self._start) / max(self._passes, 1)] * self._passes
        ticks = []
        for queries in self._sets:
            usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
            buffer, encoder = device.create_buffer(size=8 * queries.count, usage=usage), device.create_command_encoder()
            encoder.resolve_query_set(queries, 0, queries.count, buffer, 0)
            queue.submit([encoder.finish()])
            ticks += np.diff(np.frombuffer(queue.read_buffer(buffer), np.int64))[::2].tolist()
        nanoseconds = libf.wgpuQueueGetTimestampPeriod(queue._internal)  # The Python API leaves this out.
        return [max(count, 0) * nanoseconds * 1e-9 for count in ticks]
