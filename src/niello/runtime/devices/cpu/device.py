"""The CPU device."""

from __future__ import annotations

import ctypes
import functools
from array import array
from collections.abc import Callable, Sequence

import numpy as np

from niello import settings
from niello.errors import ArgumentError, IndexRangeError
from niello.ir.dtypes import Array, DType
from niello.runtime.devices import garbage
from niello.runtime.devices.cpu import cores, recycling, target
from niello.runtime.devices.cpu.table import Table, TableTemplate
from niello.runtime.devices.cpu.team import team_of
from niello.runtime.devices.host import HostMemory, check_room
from niello.runtime.plan import Job, Stage

MOST_THREADS = 1024

# An array's data pointer directly follows the object header, which NumPy's C ABI fixes. Reading it there takes a
# tenth of the time of `array.ctypes.data`, and that would be most of a small model's run.
_DATA_POINTER = object.__basicsize__
_ONE = ctypes.c_int64(1)
_word_at = ctypes.c_int64.from_address


def default_threads() -> int:
    return settings.threads() or cores.available()


class CpuDevice(HostMemory):
    def __init__(self, threads: int | None = None) -> None:
        self.target = target.current()
        self.threads = threads or default_threads()
        if self.threads > MOST_THREADS:
            raise ArgumentError(f"{self.threads} threads are too many; the limit is {MOST_THREADS}")
        self._recycler = recycling.Recycler()
        self._checks = settings.checks()

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array:
        array = HostMemory.allocate(self, shape, dtype)
        if array.nbytes >= recycling.SMALLEST_BYTES:
            check_room(array.nbytes)
            array = self._recycler.replace(array)
        return garbage.spoil(array) if self._checks else array

    def load(self, stage: Stage, constants: Sequence[Array]) -> TableTemplate:
        return TableTemplate(stage, constants)

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        if seconds is None:
            return _launch(self.threads, *_encode(jobs), [])
        tables, stream = _encode(jobs)
        clock = np.zeros(2 + sum(len(table.stage.steps) for table in tables), np.int64)
        _launch(self.threads, tables, stream, [], ctypes.c_void_p(clock.ctypes.data))
        seconds += (np.diff(clock[:-1]) * 1e-9).tolist()
        return None

    def prepare(self, job: Job) -> Callable[[list[bool]], None]:
        """A quicker way to submit `job` again and again. It holds only the buffers' addresses.

        It takes a list, and appends to it once the kernels have run, even if an interrupt is then raised.
        """
        return functools.partial(_launch, self.threads, *_encode([job]))


def _encode(jobs: Sequence[Job]) -> tuple[list[Table], bytes]:
    """The tables that have any kernel, and the words that tell the launcher of them and of their buffers."""
    tables: list[Table] = []
    words: list[int] = []
    for table, buffers in jobs:
        if table.launcher:
            tables.append(table)
            words += (table.address, len(buffers))
            for buffer in buffers:
                words.append(0 if buffer is None else _word_at(id(buffer) + _DATA_POINTER).value)
    return tables, array("q", words).tobytes()


def _launch(threads: int, tables: Sequence[Table], stream: bytes, receipt: list[bool], clock: object = None) -> None:
    if not tables:
        return
    team = team_of(threads, tables[0].launcher)
    with team.lock:
        for table in tables:
            if table.team is not team:  # A team's memory only grows.
                team.reserve(table.arena_bytes, table.scratch_bytes, table.argument_count)
                table.team = team
        if team.is_checked:
            team.spoil()
        count = _ONE if len(tables) == 1 else ctypes.c_int64(len(tables))
        try:
            failed = team.launch(stream, count, clock)
        finally:
            receipt.append(True)  # A signal's handler runs after a native call, never before or during it.
        if failed:
            check, index, extent = team.fault()
            step = [step for table in tables for step in table.stage.steps][failed - 1]
            raise IndexRangeError.at(step.checks[check], index, extent)
