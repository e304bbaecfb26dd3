"""Fills a slab without a branch on the data, which would be mispredicted."""

from __future__ import annotations

from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit.control import Local, branches, call, each, when
from niello.compiler.emit.registers import Reg, constant
from niello.ir.dtypes import INT64
from niello.ir.node import Node
from niello.ir.primitives import Relist

_WIPED_PER_VISIT = 64  # So many bytes are zeroed in a row in the time of one at random.


class Slab:
    """The four outputs of a push or a relisting. Work items fill stretches of the listing, which are then joined."""

    def __init__(self, operands: Operands, node: Node, first_output: int) -> None:
        self.values, self.present, self.indices, self._used = (operands.output(first_output + k) for k in range(4))
        self.size = operands.scope.index(node.inputs[0].size)
        self.is_extended, self._used_before = node.op == Relist(extends=True), operands.index(node.inputs[3], 0)
        self.kept = self._used_before if self.is_extended else constant(0)  # How much of the listing stays.

    def clear(self) -> None:
        used = self._used_before
        for is_long in () if self.is_extended else branches(used * _WIPED_PER_VISIT > self.size):
            if is_long:
                for position in each(0, self.size):
                    self.present[position] = False
            else:
                for position in each(0, used):
                    self.present[self.indices[position].to(INT64)] = False

    def list_if(self, is_new: Reg, index: Reg, cursor: Local, end: Reg | None = None) -> None:
        """`end` is that of the stretch, if it may already be full."""
        if end is None:
            self.indices[cursor.get()] = index
        else:
            with when(cursor.get() < end):
                self.indices[cursor.get()] = index
        cursor.set(cursor.get() + is_new.to(INT64))

    def join(self, count: Local, begin: Reg, end: Reg) -> None:
        """Move a stretch down to follow the `count` indices before it."""
        with when(count.get() < begin):
            call("memmove", self.indices + count.get(), self.indices + begin, (end - begin) * 4)
        count.set(count.get() + end - begin)

    def close(self, count: Reg) -> None:
        self._used[0] = count
