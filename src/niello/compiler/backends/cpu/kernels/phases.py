"""Lets a kernel share out its own work, where only the data tells how much there is, or where it has several phases.

Such a kernel has one item, so the launcher calls it on the caller's thread, as the lead. A fork calls it again, on all
threads, with the number of a phase.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager

from niello.compiler.backends.cpu.kernels.frame import Frame
from niello.compiler.emit.control import call, each, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg
from niello.runtime.devices.cpu.abi import Call, Common, Scratch, Team


class Phases:
    def __init__(self, kernel: Frame) -> None:
        self._kernel, self._team = kernel, kernel.team
        self.current = kernel.arguments[Call.PHASE - Call.ARGUMENTS]
        self.notes = Pointer.at(kernel.head[Scratch.COMMON]) + Common.NOTES

    def lead(self) -> AbstractContextManager[None]:
        return when(self.current.equals(0))

    def fork(self, phase: int, items: Reg | int) -> None:
        """Returns when all the items are done."""
        call(Pointer.at(self._kernel.head[Scratch.FORK]), self._team, phase, items)

    def items(self, phase: int) -> Iterator[Reg]:
        """Those that this thread has taken, if it was called for that phase."""
        with when(self.current.equals(phase)):
            yield from each(self._kernel.begin, self._kernel.end)

    def shared(self, name: str) -> Pointer:
        """The lead's copy of a scratch buffer."""
        own = self._kernel.scratch[name]
        return Pointer.at(own.address - self._kernel.head.address + self._team[Team.SCRATCH], own.dtype)
