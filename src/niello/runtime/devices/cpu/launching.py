"""Calls the launcher."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Sequence

import numpy as np

from niello.errors import IndexRangeError
from niello.ir.dtypes import Array
from niello.runtime.devices.cpu.table import Table
from niello.runtime.devices.cpu.team import Crew, shared_teams, team_of
from niello.runtime.plan import Job

# An array's data pointer directly follows the object header, which NumPy's C ABI fixes. Reading it there takes a
# tenth of the time of `array.ctypes.data`, and that would be most of a small model's run.
_DATA_POINTER = object.__basicsize__
_ONE = ctypes.c_int64(1)
_word_at = ctypes.c_int64.from_address


class Clock:
    """Each step's total time, and how often it ran."""

    def __init__(self, steps: int) -> None:
        self._totals = np.zeros((steps, 2), np.int64)
        self.pointer = ctypes.c_void_p(address_of(self._totals))

    def widened(self, steps: int) -> Clock:
        """Itself, with room for so many."""
        if steps > len(self._totals):
            self._totals = np.pad(self._totals, [(0, steps - len(self._totals)), (0, 0)])
            self.pointer = ctypes.c_void_p(address_of(self._totals))
        return self

    def take(self, steps: slice) -> Array:
        """The nanoseconds and the runs of some steps, which then start again from 0."""
        taken, self._totals[steps] = self._totals[steps].copy(), 0
        return taken

    @property
    def seconds(self) -> list[float]:
        return list((self._totals[:, 0] * 1e-9).tolist())

    @property
    def runs(self) -> list[int]:
        return list(self._totals[:, 1].tolist())


def address_of(buffer: Array) -> int:
    return _word_at(id(buffer) + _DATA_POINTER).value


def encode(jobs: Sequence[Job]) -> tuple[list[Table], bytes]:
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


def launch(crew: Crew, tables: Sequence[Table], jobs: object, receipt: list[bool], clock: object = None) -> int:
    """Returns 0, or why the launcher paused. `receipt` is appended to once kernels have run."""
    if not tables:
        return 0
    team = shared_teams.get(crew) or team_of(crew, tables[0].launcher)
    with team.lock:
        for table in tables:
            if table.team is not team:  # A team's memory only grows.
                team.reserve(table.arena_bytes, table.scratch_bytes, table.argument_count)
                table.team = team
        if team.is_checked:
            team.spoil()
        count = _ONE if len(tables) == 1 else ctypes.c_int64(len(tables))
        try:
            status: int = team.launch(team.pointer, jobs, count, clock)
        finally:
            receipt.append(True)  # A signal's handler runs after a native call, never before or during it.
        if status > 0:
            check, index, extent = team.fault()
            step = [step for table in tables for step in table.stage.steps][status - 1]
            raise IndexRangeError.at(step.checks[check], index, extent)
    return status
