"""Reading and comparing elements at positions that a kernel computes itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from niello.compiler.emit import machine
from niello.compiler.emit.control import each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import Reg, word
from niello.compiler.loops.lowering import Lowering
from niello.ir.dtypes import is_float
from niello.ir.node import Node


class Elements:
    """Reads one-dimensional operands, with whatever maps are fused into them."""

    def __init__(self, scope: Scope, lowering: Lowering) -> None:
        self.scope, self.lowering = scope, lowering

    def read(self, node: Node, index: Reg | int) -> Reg:
        variable = self.lowering.fresh.one(node.shape[0])
        value: Reg = self.scope.bind({variable: word(index)}).value(self.lowering(node, [variable]))
        return value

    def index(self, node: Node, index: Reg | int) -> Reg:
        return self.read(node, index).to(machine.current().word)

    def span(self, offsets: Node, row: Reg) -> tuple[Reg, Reg]:
        return self.index(offsets, row), self.index(offsets, row + 1)

    def walk(
        self, offsets: Node, row: Reg, *operands: Node, skip: Reg | int = 0, step: Reg | int = 1
    ) -> Iterator[tuple[Reg, Iterator[Reg]]]:
        """Each entry of a row, with the operands' elements there. Each of those is computed when it is taken."""
        variable = self.lowering.fresh.one(offsets.shape[0] - 1)
        entry = self.lowering.entries(offsets, variable, operands[0].shape[0])
        elements = [self.lowering(operand, [entry]) for operand in operands]
        scope = self.scope.bind({variable: row})
        scope.lift(elements)
        begin, end = self.span(offsets, row)
        for position in each(begin + skip, end, step):
            yield position, (scope.bind({entry: position}).value(element) for element in elements)


def precedes(pairs: Sequence[tuple[Reg, Reg]]) -> Reg:
    (a, b), *tie_breakers = pairs
    return _is_less(a, b) | (~_is_less(b, a) & precedes(tie_breakers)) if tie_breakers else _is_less(a, b)


def _is_less(a: Reg, b: Reg) -> Reg:
    return ~(a >= b) & a.equals(a) if is_float(a.dtype) else a < b
