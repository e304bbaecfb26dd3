"""What the sparse kernels share: reading operands at computed indices, walking rows, and filling slabs."""

from __future__ import annotations

from collections.abc import Sequence

from niello.compiler.backends.cpu.kernels.frame import Frame
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.elements import Elements
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.node import Node
from niello.ir.primitives import Input
from niello.ir.terms import Load
from niello.runtime.devices.cpu.abi import Scratch

GRAIN = 8192
MOST_ITEMS = 256
ROWS_AHEAD = 16  # For prefetching. Short rows, such as a grid's, need this many to hide a miss.
_ROW_COST = 4  # In entries.


class Operands(Elements):
    """Those of a CPU kernel."""

    def __init__(self, kernel: Frame, lowering: Lowering) -> None:
        super().__init__(kernel.scope, lowering)
        self.kernel = kernel

    def prefetch(self, node: Node, index: Reg) -> None:
        if isinstance(node.op, Input):
            (self.scope.pointer(Load(node.dtype, node.op.name, 0)) + index).prefetch()

    def output(self, number: int) -> Pointer:
        return self.kernel.scope.pointer(Load(self.lowering.signature.outputs[number].dtype, f"out{number}", 0))

    def rows_of_items(self, offsets: Node, begin: Reg, end: Reg, items: Dim) -> tuple[Reg, Reg]:
        """The rows of a range of work items. Each item has about as many entries as any other."""
        height, count = (self.kernel.scope.index(dim) for dim in (offsets.shape[0] - 1, items))
        total = self.index(offsets, height) + height * _ROW_COST

        def first_row(item: Reg) -> Reg:
            before = item * total // count
            return segments.first_not(0, height, lambda row: self.index(offsets, row) + row * _ROW_COST < before)

        return first_row(begin), first_row(end)

    def blank_marks(self, name: str, width: Dim) -> Pointer:
        """A scratch buffer, zeroed on a thread's first call. The kernel must be able to use it as it leaves it."""
        marks, head = self.kernel.scratch[name], self.kernel.head
        with when(head[Scratch.MEMO].equals(0)):
            head[Scratch.MEMO] = 1
            for column in each(0, self.kernel.scope.bind().index(width)):
                marks[column] = 0
        return marks


def item_count(work: Dim, grain: int = GRAIN, most: int = MOST_ITEMS) -> Dim:
    """It does not depend on the number of threads, so neither does the rounding of a sum."""
    return dims.minimum(work // grain + 1, most)


class SlabWriter:
    """Empties a slab by walking its old listing, and then appends to it."""

    def __init__(self, operands: Operands, slab: Sequence[Node], first_output: int) -> None:
        self.values, self.present, self.indices, self._used = (operands.output(first_output + k) for k in range(4))
        for position in each(0, operands.index(slab[3], 0)):
            self.present[self.indices[position].to(INT64)] = False
        self._count = Local(0)

    @property
    def count(self) -> Reg:
        return self._count.get()

    def append(self, index: Reg, value: Reg) -> None:
        self.values[index], self.present[index] = value, True
        self.indices[self._count.get()] = index.to(self.indices.dtype)
        self._count.set(self._count.get() + 1)

    def close(self) -> None:
        self._used[0] = self._count.get().to(self._used.dtype)
