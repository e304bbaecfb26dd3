"""Records programs into command buffers, and brings back their results and their times."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from niello.runtime.devices.gpu.abi import Word
from niello.runtime.devices.gpu.adapter import Connection
from niello.runtime.devices.gpu.buffers import Block, GpuBuffer
from niello.runtime.devices.gpu.memory import GpuMemory
from niello.runtime.devices.gpu.programs import Command, LoadedStage, Program

_LEAST_STAGING_BYTES = 1 << 16


class Submission:
    """One command buffer, or several where the work is so long that a driver's watchdog might end it.

    wgpu places the barriers. Those for the buffers that a pass uses for the first time all come before that pass, so
    a wave of several dispatches begins a new one, and then has no barrier inside.
    """

    def __init__(self, device: GpuMemory, arena: Mapping[Hashable, GpuBuffer], is_timed: bool) -> None:
        self._device, self._connection, self._arena = device, device.connection, arena
        self.clock = Clock(device.connection) if is_timed else None
        self._widest_grid = device.connection.limits["max-compute-workgroups-per-dimension"]
        self._encoder = device.connection.device.create_command_encoder()
        self._pass: Any = None
        self._work = 0
        self._stages: set[LoadedStage] = set()  # Those whose words the recorded commands will read.

    def add(self, program: Program, tensors: Sequence[GpuBuffer]) -> None:
        loaded, commands, bind_groups = program.loaded, program.commands, program.bind_groups(tensors, self._arena)
        if commands and loaded.words_in_place is not program.words:
            if loaded in self._stages:
                self._send()
            loaded.words_in_place = None
            self._connection.queue.write_buffer(loaded.words.block.handle, 0, program.words)
            loaded.words_in_place = program.words
        if self.clock or program.host_steps:
            self._add_step_by_step(program, bind_groups, program.blocks(tensors, self._arena))
        else:
            for wave in program.waves:
                if len(wave) > 1:
                    self._end_pass()
                for number in wave:
                    self._record(loaded, commands[number], bind_groups[number])
        self._stages.add(loaded)

    def finish(self, wanted: Sequence[tuple[Block, int]]) -> list[memoryview]:
        """Submit. If the first bytes of some blocks are `wanted`, they are copied in the same command buffer."""
        import wgpu

        connection = self._connection
        self._end_pass()
        if not wanted:
            connection.queue.submit([self._encoder.finish()])
            return []
        starts = [0]
        for _, count in wanted:
            starts.append(starts[-1] + count + -count % 8)
        # It is given back only once it is unmapped, so that an interrupt cannot leave it unusable.
        staging, connection.staging = connection.staging, None
        if staging is None or staging.size < starts[-1]:
            size = max(1 << (starts[-1] - 1).bit_length(), _LEAST_STAGING_BYTES)
            staging = connection.device.create_buffer(
                size=size, usage=wgpu.BufferUsage.COPY_DST | wgpu.BufferUsage.MAP_READ
            )
        for (block, _), (start, end) in zip(wanted, pairwise(starts)):
            self._encoder.copy_buffer_to_buffer(block.handle, 0, staging, start, end - start)
        connection.queue.submit([self._encoder.finish()])
        staging.map_async("READ_NOSYNC", 0, starts[-1]).sync_wait()
        contents = [staging.read_mapped(start, end - start) for start, end in pairwise(starts)]
        staging.unmap()
        connection.staging = staging
        return contents

    def _add_step_by_step(self, program: Program, bind_groups: Sequence[Any], blocks: Mapping[Hashable, Block]) -> None:
        pending = deque(zip(program.commands, bind_groups))
        for number in range(len(program.stage.steps)):
            seconds = 0.0
            if number in program.host_steps:
                host_step, names = program.host_steps[number]
                self._send()
                seconds = host_step.run(
                    self._device, {x: blocks[name] for x, name in zip(host_step.step.operands, names)}
                )
            if self.clock:
                self._end_pass()  # A pass is the least that can be timed.
                self.clock.next_step(seconds)
            while pending and pending[0][0].step == number:
                self._record(program.loaded, *pending.popleft())

    def _record(self, loaded: LoadedStage, command: Command, bind_group: Any) -> None:
        most = self._connection.most_work
        if self._work + command.work <= most:
            self._dispatch(command, bind_group, command.groups)
            return
        length = -(-command.groups // -(-command.work // most))
        for first in range(0, command.groups, length):
            if self._work:
                self._send()
            end = min(first + length, command.groups)
            if length < command.groups:
                loaded.words_in_place = None
                offset = 4 * (command.site.start + Word.FIRST_GROUP)
                self._connection.queue.write_buffer(loaded.words.block.handle, offset, np.array([first, end], np.int32))
            self._dispatch(command, bind_group, end - first)

    def _dispatch(self, command: Command, bind_group: Any, groups: int) -> None:
        if self._pass is None:
            self._pass = self._encoder.begin_compute_pass(timestamp_writes=self.clock and self.clock.next_pass())
        rows = -(-groups // self._widest_grid)
        self._pass.set_pipeline(command.pipeline.handle)
        self._pass.set_bind_group(0, bind_group)
        self._pass.dispatch_workgroups(-(-groups // rows), rows)
        self._work += command.work

    def _end_pass(self) -> None:
        if self._pass is not None:
            self._pass.end()
            self._pass = None

    def _send(self) -> None:
        self.finish(())
        self._encoder, self._work = self._connection.device.create_command_encoder(), 0
        self._stages.clear()


class Clock:
    """Times the steps of one submission. Where the adapter has no timestamps, they share the host's time evenly."""

    _PASSES_IN_A_SET = 512

    def __init__(self, connection: Connection) -> None:
        self._connection, self._start = connection, time.perf_counter()
        self._sets: list[Any] = []
        self._owners: list[int] = []  # The step of each pass.
        self._on_the_host: list[float] = []  # Each step's seconds there.

    def next_step(self, seconds_on_the_host: float) -> None:
        self._on_the_host.append(seconds_on_the_host)

    def next_pass(self) -> dict[str, Any] | None:
        if not self._connection.has_timestamps:
            return None
        if not (place := len(self._owners) % self._PASSES_IN_A_SET):
            count = 2 * self._PASSES_IN_A_SET
            self._sets.append(self._connection.device.create_query_set(type="timestamp", count=count))
        self._owners.append(len(self._on_the_host) - 1)
        indices = {"beginning_of_pass_write_index": 2 * place, "end_of_pass_write_index": 2 * place + 1}
        return {"query_set": self._sets[-1], **indices}

    def read(self) -> list[float]:
        import wgpu
        from wgpu.backends.wgpu_native._api import libf

        device, queue, steps = self._connection.device, self._connection.queue, len(self._on_the_host)
        self._connection.wait()
        if not self._sets:
            return [(time.perf_counter() - self._start) / max(steps, 1)] * steps
        ticks = []
        for number, queries in enumerate(self._sets):
            count = 2 * min(len(self._owners) - number * self._PASSES_IN_A_SET, self._PASSES_IN_A_SET)
            usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
            buffer, encoder = device.create_buffer(size=8 * count, usage=usage), device.create_command_encoder()
            encoder.resolve_query_set(queries, 0, count, buffer, 0)
            queue.submit([encoder.finish()])
            ticks += np.diff(np.frombuffer(queue.read_buffer(buffer), np.int64))[::2].tolist()
        nanoseconds = libf.wgpuQueueGetTimestampPeriod(queue._internal)  # The Python API leaves this out.
        seconds = np.bincount(self._owners, np.maximum(ticks, 0), steps) * nanoseconds * 1e-9
        return list(map(float, seconds + self._on_the_host))
