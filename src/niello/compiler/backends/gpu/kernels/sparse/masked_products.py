"""A sparse product at the entries of a given pattern, on the GPU. Each entry is the dot product of two rows.

The shorter row is walked, and each of its columns is sought in the longer by bisection. One thread does that, unless
both are long: such entries are queued, and then each gets a workgroup.
"""

from __future__ import annotations

from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader
from niello.compiler.backends.gpu.kernels.sparse import rows, teams
from niello.compiler.backends.gpu.kernels.sparse.teams import THREADS
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, branches, each, when
from niello.compiler.emit.elements import Elements
from niello.compiler.emit.registers import Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dtypes import INT32, INT64
from niello.ir.node import Node
from niello.ir.primitives import MaskedProduct
from niello.ir.sparse.functions import disjunction

_LONGEST_FOR_A_THREAD = 64


def compute(kernel: Kernel, lowering: Lowering, node: Node) -> None:
    """Fill the first two outputs."""
    count = node.inputs[1].size
    kernel.temporary("long dots", INT32, count)
    kernel.temporary("long dots length", INT32, 1)
    with kernel.dispatch(1, 1) as shader:
        shader.buffer("long dots length")[0] = 0
    with kernel.over([lowering.fresh.one(count)]) as shader:
        dot = _Dot(shader, lowering, node, shader.position)
        for is_long in branches(dot.length > _LONGEST_FOR_A_THREAD):
            if is_long:
                teams.enqueue(shader.buffer("long dots"), shader.buffer("long dots length"), shader.position)
            else:
                dot.add_terms(0, 1)
                dot.store()
    # Where the long ones are few, each has a workgroup to itself.
    groups = dims.minimum(count, count // 32 + 256)
    with kernel.dispatch(groups, THREADS, in_teams=True) as shader:
        for position in each(shader.group, shader.buffer("long dots length")[0], shader.size(groups)):
            dot = _Dot(shader, lowering, node, shader.buffer("long dots")[position])
            dot.add_terms(shader.thread, THREADS)
            with teams.workgroup_totals(shader, dot.monoids, dot.totals):
                dot.store()


class _Dot:
    """One entry. Its `totals` are its value and its presence."""

    def __init__(self, shader: Shader, lowering: Lowering, node: Node, entry: Reg) -> None:
        assert isinstance(node.op, MaskedProduct) and node.op.by_dots
        self._shader, self._entry, self._multiply = shader, entry, node.op.multiply
        self._elements = elements = Elements(shader.scope, lowering)
        self._sides = node.inputs[2:5], node.inputs[5:]
        self._row, self._column = rows.row_of(elements, node.inputs[0], entry), elements.index(node.inputs[1], entry)
        self._spans = [elements.span(side[0], at) for side, at in zip(self._sides, (self._row, self._column))]
        left_length, right_length = (end - begin for begin, end in self._spans)
        self.length, self._walks_left = left_length.min(right_length), left_length <= right_length
        self.monoids = node.op.monoid, disjunction()
        self.totals = [Local(segments.identity(monoid)) for monoid in self.monoids]

    def add_terms(self, skip: Reg | int, step: int) -> None:
        elements, walks_left = self._elements, self._walks_left
        (_, left_columns, left_values), (_, right_columns, right_values) = self._sides
        (begin, end), (low, high) = ([walks_left.select(a, b) for a, b in zip(*self._spans[::k])] for k in (1, -1))

        def column_at(is_left: Reg, entry: Reg) -> Reg:
            column = Local(0)
            for on_the_left in branches(is_left):
                column.set(elements.index(left_columns if on_the_left else right_columns, entry))
            return column.get()

        found, sought = Local(low), Local(0)

        def seek(key: Reg) -> Reg:
            """Columns ascend without repeats, so it is no further from the last find than the keys are apart."""
            reach = (high - found.get()).min(key - sought.get())
            found.set(segments.first_not(found.get(), found.get() + reach, lambda x: column_at(~walks_left, x) < key))
            sought.set(key)
            return found.get()

        for entry in each(begin + skip, end, step):
            other = seek(inner := column_at(walks_left, entry))
            with when(other < high), when(column_at(~walks_left, other).equals(inner)):
                left = elements.read(left_values, walks_left.select(entry, other))
                right = elements.read(right_values, walks_left.select(other, entry))
                indices = (index.to(INT64) for index in (self._row, inner, self._column))
                segments.accumulate(
                    self.totals[0], self.monoids[0], segments.call(self._multiply, left, right, *indices)
                )
                self.totals[1].set(True)

    def store(self) -> None:
        for number, total in enumerate(self.totals):
            self._shader.buffer(f"out{number}")[self._entry] = total.get()
