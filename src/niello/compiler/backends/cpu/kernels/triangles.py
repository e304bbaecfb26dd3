"""Generates a count of the triangles below the diagonal, from the pattern as it is stored.

Where a row has few entries there, each pair of them is looked for with one comparison of a vector. A longer row is
marked in a dense vector instead.
"""

from __future__ import annotations

from niello.compiler.backends.cpu.kernels import frame, rows
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, branches, each, repeat, when
from niello.compiler.emit.pointers import BYTE, Pointer
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir.dtypes import INT32, INT64
from niello.ir.node import Node
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget

_LANES = 8


def generate(signature: Signature, target: CpuTarget) -> Generated:
    offsets, columns = signature.outputs[0].inputs
    size, work = offsets.size - 1, offsets.size + columns.size
    items = rows.item_count(work)
    with frame.kernel(signature, {"marks": (BYTE, size)}, SCALAR) as kernel:
        operands, count = Operands(kernel, Lowering(signature)), Local(0)
        for row in each(*operands.rows_of_items(offsets, kernel.begin, kernel.end, items)):
            begin, end = operands.span(offsets, row)
            first, lanes = _some(operands.input(columns), begin, end)
            below = rows.count_bits(rows.bits_of(lanes & (first < row.to(INT32))))
            for is_short in branches(below < _LANES):
                if is_short:
                    _count_by_pairs(operands, offsets, columns, (begin, begin + below), count)
                else:
                    _count_by_marks(operands, offsets, columns, row, count)
        # The sum is exact, so the items need not keep theirs apart.
        partials, all_items = kernel.partials, kernel.scope.index(items)
        for item in each(kernel.begin, kernel.end):
            partials[item] = item.equals(kernel.begin).select(count.get(), 0)
        with kernel.after_all(kernel.end - kernel.begin, all_items):
            count.set(0)
            for item in each(0, all_items):
                count.set(count.get() + partials[item])
            operands.output(0)[0] = count.get()
    return Generated(kernel.module, "", items, 4 * work, kernel.scratch_bytes)


def _some(columns: Pointer, begin: Reg, end: Reg) -> tuple[Reg, Reg]:
    lanes = rows.first_lanes(end - begin, _LANES)
    return (columns + begin).load(_LANES, lanes), lanes


def _count_by_pairs(operands: Operands, offsets: Node, columns: Node, span: tuple[Reg, Reg], count: Local) -> None:
    stored = operands.input(columns)
    for entry in each(span[0] + 1, span[1]):
        begin, end = operands.span(offsets, middle := stored[entry].to(INT64))
        position = Local(begin)
        with repeat() as again:
            theirs, lanes = _some(stored, position.get(), end)
            for lower in each(span[0], entry):
                count.set(count.get() + (lanes & theirs.equals(stored[lower])).any().to(INT64))
            position.set(position.get() + _LANES)
            with when(position.get() < end):
                again.set(stored[position.get()].to(INT64) < middle)


def _count_by_marks(operands: Operands, offsets: Node, columns: Node, row: Reg, count: Local) -> None:
    """A column is marked after its own row was walked, so only those below it can be met."""
    marks, (first, last) = operands.blank_marks("marks", offsets.size - 1), operands.span(offsets, row)
    span = first, segments.first_not(first, last, lambda entry: operands.index(columns, entry) < row)
    for entry in each(*span):
        begin, end = operands.span(offsets, middle := operands.index(columns, entry))
        position = Local(begin)
        with repeat() as again, when(position.get() < end):
            column = operands.index(columns, position.get())
            count.set(count.get() + marks[column].to(INT64))
            position.set(position.get() + 1)
            again.set(column < middle)
        marks[middle] = 1
    for entry in each(*span):
        marks[operands.index(columns, entry)] = 0
