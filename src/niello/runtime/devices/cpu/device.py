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
from niello.runtime import target
from niello.runtime.devices import garbage
from niello.runtime.devices.cpu import cores, recycling
from niello.runtime.devices.cpu.table import Table, TableTemplate
from niello.runtime.devices.cpu.team import Team, team_of
from niello.runtime.devices.host import HostMemory, check_room
from niello.runtime.plan import Job, Stage

MOST_THREADS = 1024

# An array's data pointer directly follows the object header, which NumPy's C ABI fixes. Reading it there takes a
# tenth of the time of `array.ctypes.data`, and that would be most of a small model's run.
_DATA_POINTER = object.__basicsize__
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
        self._launch([job.program for job in jobs], _encode(jobs), seconds)

    def run_alone(self, table: Table, buffers: Sequence[Array]) -> None:
        """`submit` for one untimed job whose buffers all exist, in fewer steps, for the sake of small models."""
        words = [table.address, len(buffers)]
        for buffer in buffers:
            words.append(_word_at(id(buffer) + _DATA_POINTER).value)
        if table.launcher:
            team = team_of(self.threads, table.launcher)
            with team.lock:
                team.reserve(table.arena_bytes, table.scratch_bytes, table.argument_count)
                if failed := team.launch(team.address, array("q", words).tobytes(), 1, None):
                    raise _fault(team, [table], failed)

    def prepare(self, job: Job) -> Callable[[], None]:
        """A quicker way to submit `job` again and again. It holds only the buffers' addresses."""
        table, stream = job.program, _encode([job])
        if not table.launcher or self.threads == 1:
            return functools.partial(self._launch, [table], stream, None)
        team = team_of(self.threads, table.launcher)
        with team.lock:
            team.reserve(table.arena_bytes, table.scratch_bytes, table.argument_count)

        start = team.prepare(stream)

        def launch() -> None:
            if team.is_orphaned:
                return self._launch([table], stream, None)
            with team.lock:
                if failed := start():
                    raise _fault(team, [table], failed)
            return None

        return launch

    def _launch(self, tables: Sequence[Table], stream: bytes, seconds: list[float] | None) -> None:
        launcher = tables[0].launcher if tables else ()
        if not (launcher := launcher or max((table.launcher for table in tables), default=())):
            return  # Every result is empty, so there is no kernel.
        clock = None if seconds is None else np.zeros(2 + sum(len(table.stage.steps) for table in tables), np.int64)
        team = team_of(self.threads, launcher)
        with team.lock:
            for table in tables:
                team.reserve(table.arena_bytes, table.scratch_bytes, table.argument_count)
            if failed := team.launch(team.address, stream, len(tables), None if clock is None else clock.ctypes.data):
                raise _fault(team, tables, failed)
        if seconds is not None and clock is not None:
            seconds += (np.diff(clock[:-1]) * 1e-9).tolist()


def _fault(team: Team, tables: Sequence[Table], failed: int) -> IndexRangeError:
    check, index, extent = team.fault()
    step = [step for table in tables for step in table.stage.steps][failed - 1]
    return IndexRangeError.at(step.checks[check], index, extent)


def _encode(jobs: Sequence[Job]) -> bytes:
    words: list[int] = []
    for table, buffers in jobs:
        words += (table.address, len(buffers))
        for buffer in buffers:
            words.append(0 if buffer is None else _word_at(id(buffer) + _DATA_POINTER).value)
    return array("q", words).tobytes()
