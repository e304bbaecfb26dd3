"""One row of a sparse product, at the entries of a given pattern.

Both ways first mark one row's columns in a dense scratch vector, with each entry's place in the row plus one. Where no
position is needed a mark is a byte, so that four times as many stay in the cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit import segments, sums
from niello.compiler.emit.control import Local, branches, each, when
from niello.compiler.emit.pointers import BYTE, Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT32, INT64, DType
from niello.ir.graph import in_order
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, MaskedProduct

_ENTRIES_AHEAD = 4
_HUB_FACTOR = 64  # A row that is so many times as long as the other is searched, and not walked.


def scratch(node: Node, op: MaskedProduct) -> dict[str, tuple[DType, Dim]]:
    reads_left = op.multiply.inputs[0] in in_order(op.multiply.outputs) and not isinstance(node.inputs[4].op, Broadcast)
    buffers = {"marks": (BYTE if op.by_dots and not reads_left else INT32, op.width)}
    if sums.may_drift(op.monoid) and not op.by_dots:
        buffers["sums"] = sums.widened(op.monoid).dtype, dims.minimum(op.width, node.inputs[1].size)
    return buffers


def emit_row(operands: Operands, node: Node, op: MaskedProduct, marks: Pointer, row: Reg) -> None:
    offsets, columns, left_offsets, left_columns, left_values, right_offsets, right_columns, right_values = node.inputs
    values, present = operands.output(0), operands.output(1)
    wanted, left = operands.span(offsets, row), operands.span(left_offsets, row)
    monoid, is_widened = sums.widened(op.monoid), "sums" in operands.kernel.scratch
    totals = operands.kernel.scratch["sums"] + -wanted[0] if is_widened else values

    def product(left_entry: Reg, right_entry: Reg, inner: Reg, column: Reg) -> Reg:
        factors = operands.read(left_values, left_entry), operands.read(right_values, right_entry)
        return segments.call(op.multiply, *factors, row, inner, column)

    def meetings(span: tuple[Reg, Reg]) -> Iterator[tuple[Reg, Reg, Reg]]:
        """The entries of a right row that may meet the left one, with their columns and marks."""
        for is_hub in branches(span[1] - span[0] > (left[1] - left[0]) * _HUB_FACTOR):
            for place in each(*left if is_hub else span):
                inner = operands.index(left_columns if is_hub else right_columns, place)
                right, mark = looked_up(span, inner) if is_hub else (place, marks[inner])
                yield right, inner, mark

    def looked_up(span: tuple[Reg, Reg], inner: Reg) -> tuple[Reg, Reg]:
        right = segments.first_not(span[0], span[1] - 1, lambda entry: operands.index(right_columns, entry) < inner)
        return right, operands.index(right_columns, right).equals(inner).select(marks[inner], constant(0, marks.dtype))

    def by_dots() -> None:
        last = operands.kernel.scope.bind().index(columns.size - 1)
        with _marking(operands, marks, left_columns, left):
            for entry in each(*wanted):
                soon, later = (operands.index(columns, (entry + k * _ENTRIES_AHEAD).min(last)) for k in (1, 2))
                operands.prefetch(right_offsets, later)
                operands.prefetch(right_columns, operands.index(right_offsets, soon))
                column = operands.index(columns, entry)
                total, met = Local(segments.identity(monoid)), Local(constant(0, marks.dtype))
                for right, inner, mark in meetings(operands.span(right_offsets, column)):
                    term = product(left[0] + (mark.to(INT64) - 1).max(0), right, inner, column)
                    segments.accumulate(total, monoid, term, mark.differs(0))
                    met.set(met.get() | mark)
                values[entry], present[entry] = total.get().to(values.dtype), met.get().differs(0)

    def by_rows() -> None:
        with _marking(operands, marks, columns, wanted):
            for entry in each(*left):
                inner = operands.index(left_columns, entry)
                for right in each(*operands.span(right_offsets, inner)):
                    column = operands.index(right_columns, right)
                    target = marks[column].to(INT64) + (wanted[0] - 1)
                    with when(target >= wanted[0]):
                        term = product(entry, right, inner, column).to(monoid.dtype)
                        totals[target], present[target] = segments.call(monoid.combine, totals[target], term), True

    has_work = (wanted[0] < wanted[1]) & (left[0] < left[1])
    with when(~has_work | constant(not op.by_dots, BOOL)):
        for entry in each(*wanted):
            totals[entry], present[entry] = segments.identity(monoid).to(totals.dtype), False
    with when(has_work):
        (by_dots if op.by_dots else by_rows)()
    if is_widened:
        for entry in each(*wanted):
            values[entry] = totals[entry].to(values.dtype)


@contextmanager
def _marking(operands: Operands, marks: Pointer, columns: Node, span: tuple[Reg, Reg]) -> Iterator[None]:
    for entry in each(*span):
        marks[operands.index(columns, entry)] = 1 if marks.dtype == BYTE else (entry - span[0] + 1).to(marks.dtype)
    yield
    for entry in each(*span):
        marks[operands.index(columns, entry)] = 0
