"""A table that is written while it runs. Where it reaches a part that is still missing, it asks its writer."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from niello.ir import dims
from niello.ir.dtypes import Array
from niello.runtime.devices.cpu import abi
from niello.runtime.devices.cpu.abi import Opcode
from niello.runtime.devices.cpu.launching import Clock, address_of, launch
from niello.runtime.devices.cpu.table import Table, Template, Value, place_slots, slot_sizes
from niello.runtime.devices.cpu.team import Crew
from niello.runtime.plan import Code, Stage

__all__ = ["Opcode", "Performance", "Script", "Value"]

_WORD = 8
_HEAD = 2  # The words of a job before its registers.
_OWN_ADDRESS = 0  # The register that says where the registers are.
_ZERO, _ONE = Value(0), Value(1)


class Script:
    def __init__(self, crew: Crew, launcher: Code) -> None:
        self.crew, self.template, self.register_count = crew, Template(), 1
        self.template.launcher = launcher
        self.requests: list[Any] = []
        self._registers: dict[Hashable, int] = {}
        self._arena_bytes = 0
        self._table: Table | None = None

    def registers(self, name: Hashable, count: int = 1) -> int:
        """The first of those with this name. Each starts a performance as 0."""
        if name not in self._registers:
            self._registers[name] = self.register_count
            self.register_count += count
        return self._registers[name]

    @staticmethod
    def address(register: int) -> Value:
        """So that a kernel can read or write a number right there. It is in the low bytes."""
        return Value(register * _WORD, _OWN_ADDRESS)

    def run(self, stage: Stage, constants: Sequence[Array], sizes: Mapping[str, int], tensors: Sequence[Value]) -> None:
        known, arena_bytes = place_slots(slot_sizes(stage), sizes)
        self._arena_bytes = max(self._arena_bytes, arena_bytes)
        self.template.add_stage(stage, constants, tensors, lambda dim: dims.evaluate(dim, known))

    def ask(self, request: Any, larger: Value = _ONE, smaller: Value = _ZERO) -> int:
        """Returns the entry's position."""
        self.requests.append(request)
        self._table = None
        return self.template.add(Opcode.ASK, len(self.requests) - 1, larger, smaller)

    def aim(self, jump: int, position: int) -> None:
        self.template.aim(jump, position)
        self._table = None

    @property
    def table(self) -> Table:
        if self._table is None:
            self.template.settle()
            self._table = self.template.fill(Stage(tuple(self.template.steps)), {}, self._arena_bytes)
        return self._table


class Performance:
    """One run of a script, with registers of its own."""

    def __init__(self, script: Script, is_timed: bool) -> None:
        self._script, self._is_timed = script, is_timed
        self._job, self.clock = np.zeros(_HEAD, np.int64), Clock(0)
        self.position = 0  # Of the entry at which it goes on.

    @property
    def registers(self) -> Array:
        if len(self._job) < _HEAD + (count := self._script.register_count):
            self._job = np.concatenate([self._job, np.zeros(2 * count, np.int64)])
            self._job[_HEAD + _OWN_ADDRESS] = address_of(self._job) + _HEAD * _WORD
        return self._job[_HEAD:]

    def resume(self) -> Any:
        """Returns what it asks for, or None if it has only paused."""
        script, table, count = self._script, self._script.table, len(self.registers)
        self._job[:_HEAD] = table.address + self.position * _WORD, count
        clock = self.clock.widened(len(table.stage.steps)).pointer if self._is_timed else None
        status = launch(script.crew, [table], ctypes.c_void_p(address_of(self._job)), [], clock)
        self.position = (int(self._job[0]) - table.address) // _WORD
        return None if status == abi.PAUSED else script.requests[abi.FIRST_REQUEST - status]
