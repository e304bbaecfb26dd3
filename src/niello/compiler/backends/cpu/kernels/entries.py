"""Generates the part of the launcher that walks a table's entries."""

from __future__ import annotations

import operator
from collections.abc import Callable

from niello.compiler.emit import control
from niello.compiler.emit.control import Local, branches, call, each, repeat, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg
from niello.ir.dtypes import BOOL, FLOAT64, INT32, INT64
from niello.runtime.devices.cpu import abi
from niello.runtime.devices.cpu.abi import Call, Opcode, Team

# Python handles signals only between native calls, so a loop returns to it this often.
_NANOSECONDS_BETWEEN_PAUSES = 10_000_000
# Reading the clock costs as much as a small step, so it is read only after so much work.
_WORK_BETWEEN_LOOKS = 1 << 18
_LEAST_WORK = 1 << 11


def define_launch() -> None:
    with control.function("launch", ["pointer", "pointer", "word", "pointer"], True) as (team, jobs, count, clock):
        walk, job_start = _Walk(team, clock), Local(0)
        for _ in each(0, count):
            job = jobs + job_start.get()
            job_start.set(job_start.get() + 2 + job[1])
            with when(walk.status.get().equals(0)):
                walk.run(job)
        call("give_back", team)
        control.give(walk.status.get())


class _Walk:
    def __init__(self, team: Pointer, clock: Pointer) -> None:
        self._team, self._clock = team, clock
        self.status, self._earlier_steps = Local(0), Local(0)
        self._work_left, self._deadline, self._last_time = Local(_WORK_BETWEEN_LOOKS), Local(0), Local(0)
        team[Team.FAULTY_SCRATCH] = 0
        with when(clock.address.differs(0)):
            self._last_time.set(self._now())

    def run(self, job: Pointer) -> None:
        self._registers, following = job + 2, Local(job[0])
        with repeat() as again:
            entry = Pointer.at(following.get())
            opcode, number, a, b = entry[0], entry[1], self._value(entry + 2), self._value(entry + 4)
            length = Local(abi.ENTRY_WORDS)
            with when(opcode <= Opcode.RUN_AND_POLL):
                rest = entry + abi.ENTRY_WORDS
                length.set(abi.ENTRY_WORDS + 2 + 2 * rest[1])
                self._run_step(self._earlier_steps.get() + number, a, b, rest)
            polls = opcode.equals(Opcode.RUN_AND_POLL) | opcode.equals(Opcode.POLL)
            with when(polls), when(self.status.get().equals(0)):
                self._poll(b)
            with when(opcode.equals(Opcode.END)):
                self._earlier_steps.set(self._earlier_steps.get() + number)
            with when(opcode.equals(Opcode.JUMP)), when(a <= b):
                length.set(number)
            with when(opcode.equals(Opcode.ASK)), when(a > b):
                self.status.set(abi.FIRST_REQUEST - number)
            with when(opcode.equals(Opcode.EXCHANGE)):
                first, second = self._registers + number, self._registers + a
                first[0], first[1], second[0], second[1] = second[0], second[1], first[0], first[1]
            with when(opcode > Opcode.POLL):
                for code, compute in _RESULTS.items():
                    with when(opcode.equals(code)):
                        self._registers[number] = compute(a, b)
            following.set((entry + length.get()).address)
            again.set(opcode.differs(Opcode.END) & self.status.get().equals(0))
        with when(self.status.get() < 0):
            job[0] = following.get()

    def _value(self, words: Pointer) -> Reg:
        base = words[0]
        start = Local(base.equals(abi.ARENA_BASE).select(self._team[Team.ARENA], 0))
        with when(base >= 0):
            start.set(self._registers[base])
        return start.get() + words[1]

    def _run_step(self, number: Reg, items: Reg, work: Reg, words: Pointer) -> None:
        team = self._team
        can_share = (items > 1) & (items <= abi.MOST_SHARED_ITEMS) & (team[Team.THREADS] > 1)
        is_shared = can_share & (work >= abi.LEAST_SHARED_WORK)
        step = Pointer.at(is_shared.select(team[Team.SHARED_CALL], team[Team.OWN_CALL]))
        team[Team.STEP_SERIAL] = team[Team.STEP_SERIAL] + 1
        step[Call.KERNEL], step[Call.SERIAL], step[Call.ARGUMENT_COUNT] = words[0], team[Team.STEP_SERIAL], words[1]
        for position in each(0, words[1]):
            step[position + Call.ARGUMENTS] = self._value(words + (2 + 2 * position))
        with when(items > 0):
            for shares in branches(is_shared):
                if shares:
                    call("share", team, items)
                else:
                    call("run_items", team, step, 0, 0, items)
        with when(team[Team.FAULTY_SCRATCH].differs(0)):
            self.status.set(number + 1)
        with when(self._clock.address.differs(0)):
            now, totals = self._now(), self._clock + 2 * number
            totals[0], totals[1] = totals[0] + (now - self._last_time.get()), totals[1] + 1
            self._last_time.set(now)

    def _poll(self, work: Reg) -> None:
        self._work_left.set(self._work_left.get() - work.max(_LEAST_WORK))
        with when(self._work_left.get() < 0):
            self._work_left.set(_WORK_BETWEEN_LOOKS)
            now, deadline = self._now(), self._deadline.get()
            self._deadline.set(deadline.equals(0).select(now + _NANOSECONDS_BETWEEN_PAUSES, deadline))
            with when(now > self._deadline.get()):
                self.status.set(abi.PAUSED)

    def _now(self) -> Reg:
        timespec = self._team + Team.TIME
        call("clock_gettime", self._team[Team.CLOCK_ID].to(INT32), timespec)
        return timespec[0] * 1_000_000_000 + timespec[1]


def _saturating(operation: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    """A size that wrapped round would get a buffer that is too small for it."""

    def compute(a: Reg, b: Reg) -> Reg:
        roughly = operation(a.to(FLOAT64), b.to(FLOAT64))
        return (abs(roughly) < 2.0**63 - 2.0**12).select(operation(a, b), roughly.to(INT64))

    return compute


def _floor_div(a: Reg, b: Reg) -> Reg:
    divisor = b.max(1)
    return (b > 0).select((a < 0).select(~(~a // divisor), a // divisor), 0)


_RESULTS: dict[Opcode, Callable[[Reg, Reg], Reg]] = {
    Opcode.LOAD_BOOL: lambda a, _: Pointer.at(a, BOOL).load().to(INT64),
    Opcode.LOAD_WORD: lambda a, _: Pointer.at(a).load(),
    Opcode.ADD: _saturating(operator.add),
    Opcode.MUL: _saturating(operator.mul),
    Opcode.DIV: _floor_div,
    Opcode.MOD: lambda a, b: (b > 0).select(a - _floor_div(a, b) * b, 0),
    Opcode.MIN: Reg.min,
    Opcode.MAX: Reg.max,
}
