"""What the sparse kernels share: reading operands at computed indices, and walking rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlir import ir
from mlir.dialects import llvm

from niello.compiler.backends.cpu.kernels.frame import Frame
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, each, repeat, when
from niello.compiler.emit.elements import Elements
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, lane_numbers, mlir_type
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import INT32, INT64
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
            (self.input(node) + index).prefetch()

    def input(self, node: Node) -> Pointer:
        assert isinstance(node.op, Input)
        return self.scope.pointer(Load(node.dtype, node.op.name, 0))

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


def bits_of(lanes: Reg) -> Reg:
    """A word with a bit for each lane of a vector of bools."""
    packed = llvm.bitcast(ir.IntegerType.get_signless(lanes.width), lanes.value)
    return Reg(packed if lanes.width == 64 else llvm.zext(mlir_type(INT64), packed), INT64)


def count_bits(bits: Reg) -> Reg:
    return bits.cast_by("math.ctpop", INT64)


def set_bits(bits: Reg) -> Iterator[Reg]:
    """The number of each bit that is set, from the lowest."""
    left = Local(bits)
    with repeat() as again, when(left.get().differs(0)):
        again.set(True)
        yield left.get().cast_by("math.cttz", INT64)
        left.set(left.get() & (left.get() - 1))


def first_lanes(count: Reg, width: int) -> Reg:
    """`count` must fit 32 bits."""
    return lane_numbers(width).to(INT32) < count.to(INT32)


def append_where(keep: Reg, count: Local, lists: Sequence[tuple[Pointer, Reg]]) -> None:
    """With no branch. A whole vector is written, so each list needs room for one."""
    for start, value in lists:
        if keep.width:
            operands = [value.value, keep.value, llvm.mlir_poison(value.value.type)]
            packed = llvm.call_intrinsic(value.value.type, "llvm.experimental.vector.compress", operands, [], [])
            value = Reg(packed, value.dtype, value.width)
        (start + count.get()).store(value)
    count.set(count.get() + (count_bits(bits_of(keep)) if keep.width else keep.to(INT64)))
