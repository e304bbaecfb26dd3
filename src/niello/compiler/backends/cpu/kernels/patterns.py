"""Generates the kernels that make sparse patterns, a row at a time."""

from __future__ import annotations

from collections.abc import Callable

from niello.compiler.backends.cpu.kernels import counting, frame, rows
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit.control import Local, branches, each, repeat, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir.dtypes import INT32, INT64
from niello.ir.node import Node
from niello.ir.primitives import (
    CountingOrder,
    EntryRows,
    KeptEntries,
    ProductColumns,
    ProductCounts,
    UnionCounts,
    UnionEntries,
)
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget

_PAST_THE_END = 2**31


def generate(signature: Signature, target: CpuTarget) -> Generated:
    node = whole(signature.outputs[0])
    op, offsets = node.op, node.inputs[0]
    if isinstance(op, CountingOrder):
        return counting.generate_order(signature, node)
    work = sum(x.size for x in (*node.inputs, signature.outputs[0]))
    items = rows.item_count(work)
    scratch = {"marks": (INT32, op.width)} if isinstance(op, ProductCounts | ProductColumns) else {}
    with frame.kernel(signature, scratch, SCALAR) as kernel:
        operands = Operands(kernel, Lowering(signature))
        for name, (_, width) in scratch.items():
            operands.blank_marks(name, width)
        for row in each(*operands.rows_of_items(offsets, kernel.begin, kernel.end, items)):
            _ROW_WRITERS[type(op)](operands, node, row)
    return Generated(kernel.module, "", items, 4 * work, kernel.scratch_bytes)


def _entry_rows(operands: Operands, node: Node, row: Reg) -> None:
    for entry in each(*operands.span(node.inputs[0], row)):
        operands.output(0)[entry] = row.to(INT32)


def _kept_entries(operands: Operands, node: Node, row: Reg) -> None:
    offsets, new_offsets, keep = node.inputs
    begin, end = operands.span(new_offsets, row)
    position = Local(begin)
    for entry, elements in operands.walk(offsets, row, keep):
        # Writing every entry until the row is full avoids a branch on `keep`, which is hard to predict.
        with when(position.get() < end):
            operands.output(0)[position.get()] = entry
            position.set(position.get() + next(elements).to(INT64))


def _union(operands: Operands, node: Node, row: Reg) -> None:
    is_filling = isinstance(node.op, UnionEntries)
    spans = [operands.span(node.inputs[k], row) for k in (0, 2)]
    cursors = [Local(begin) for begin, _ in spans]
    position = Local(operands.index(node.inputs[4], row) if is_filling else 0)
    with repeat() as again:
        heads = [Local(_PAST_THE_END) for _ in spans]
        for head, cursor, (_, end), columns in zip(heads, cursors, spans, node.inputs[1::2]):
            with when(cursor.get() < end):
                head.set(operands.index(columns, cursor.get()))
        column = heads[0].get().min(heads[1].get())
        with when(column < _PAST_THE_END):
            again.set(True)
            for number, (head, cursor) in enumerate(zip(heads, cursors), 1):
                has_it = head.get().equals(column)
                if is_filling:
                    operands.output(number)[position.get()] = has_it.select(cursor.get(), -1)
                cursor.set(cursor.get() + has_it.to(INT64))
            if is_filling:
                operands.output(0)[position.get()] = column.to(INT32)
            position.set(position.get() + 1)
    if not is_filling:
        operands.output(0)[row] = position.get().to(INT32)


def _product(operands: Operands, node: Node, row: Reg) -> None:
    """A column is marked with the number of the last row that met it, so marks never need clearing."""
    left_offsets, left_columns, right_offsets, right_columns = node.inputs[:4]
    marks, stamp, count = operands.kernel.scratch["marks"], (row + 1).to(INT32), Local(0)
    found = operands.output(0) + operands.index(node.inputs[4], row) if isinstance(node.op, ProductColumns) else None
    for left in each(*operands.span(left_offsets, row)):
        for right in each(*operands.span(right_offsets, operands.index(left_columns, left))):
            column = operands.index(right_columns, right)
            with when(marks[column].differs(stamp)):
                marks[column] = stamp
                if found:
                    found[count.get()] = column.to(INT32)
                count.set(count.get() + 1)
    if not isinstance(node.op, ProductColumns) or found is None:
        operands.output(0)[row] = count.get().to(INT32)
        return
    width = operands.kernel.scope.bind().index(node.op.width)
    for is_crowded in branches(count.get() * 32 > width):
        if not is_crowded:
            _shell_sort(found, count.get())
            continue
        count.set(0)
        for column in each(0, width):
            with when(marks[column].equals(stamp)):
                found[count.get()] = column.to(INT32)
                count.set(count.get() + 1)


def _shell_sort(keys: Pointer, count: Reg) -> None:
    gap = Local(count)
    with repeat() as again:
        gap.set((gap.get() < 12).select(1, (gap.get() // 3) | 1))
        step = gap.get()
        again.set(step > 1)
        for start in each(step, count):
            key, hole = keys[start], Local(start)
            with repeat() as moves, when(hole.get() >= step), when(keys[hole.get() - step] > key):
                moves.set(True)
                keys[hole.get()] = keys[hole.get() - step]
                hole.set(hole.get() - step)
            keys[hole.get()] = key


_ROW_WRITERS: dict[type, Callable[[Operands, Node, Reg], None]] = {
    EntryRows: _entry_rows,
    KeptEntries: _kept_entries,
    UnionCounts: _union,
    UnionEntries: _union,
    ProductCounts: _product,
    ProductColumns: _product,
}
