"""Reads a transposed operand in squares, which are turned in registers. A gather would take each element alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from niello.compiler.emit import registers
from niello.compiler.emit.control import each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.loops.nest import Nest
from niello.ir import dims, terms
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import DType
from niello.ir.terms import Apply, Convert, Literal, Load, Position, Reinterpret, Store, Term, Within

_SHORTEST_SIDE = 4
_MOST_TURNED = 2
_TYPICAL_SIZE = 64


@dataclass(frozen=True)
class Squares:
    body: tuple[Term, ...]
    turned: tuple[Term, ...]  # Loads, perhaps with padding around them.
    down: Variable  # They are contiguous along this loop...
    across: Variable  # ...and the stores along this one.
    side: int
    others: tuple[Variable, ...]

    @staticmethod
    def find(nest: Nest, side: int) -> Squares | None:
        plain = Apply | Convert | Literal | Load | Position | Reinterpret | Store | Within
        if len(nest.loops) < 2 or nest.ordered or not all(isinstance(term, plain) for term in terms.walk(*nest.body)):
            return None
        *outer, across = nest.loops
        if dims.at_most(across.extent, _SHORTEST_SIDE - 1):
            return None
        for down in (loop for loop in outer if not dims.at_most(loop.extent, _SHORTEST_SIDE - 1)):
            for body in (nest.body, tuple(terms.substitute(nest.body, {down: down.extent - 1 - down}))):
                if 0 < len(turned := _turned(body, down, across)) <= _MOST_TURNED:
                    return Squares(body, turned, down, across, side, tuple(x for x in outer if x is not down))
        return None

    @property
    def scratch(self) -> dict[str, tuple[DType, Dim]]:
        return {f"square{number}": (term.dtype, self.side**2) for number, term in enumerate(self.turned)}

    @property
    def loops(self) -> list[Variable]:
        """Over the squares, in the order of the loads; or of the stores, if those fill no line by themselves."""
        is_narrow = dims.at_most(self.across.extent, self.side - 1)
        accesses = terms.walk(*(self.body if is_narrow else self.turned))
        offset = next(x.offset for x in accesses if isinstance(x, Store if is_narrow else Load))

        def distance(loop: Variable) -> float:
            if (step := dims.stride(offset, loop)) is None:
                return math.inf
            return abs(dims.evaluate(step, dict.fromkeys(dims.free(step), _TYPICAL_SIZE)))

        ordered = sorted([*self.others, self.down, self.across], key=distance, reverse=True)
        return [loop if loop in self.others else self._squares_along(loop) for loop in ordered]

    def emit(self, scope: Scope, scratch: Mapping[str, Pointer]) -> None:
        side, squares = self.side, [scratch[name] for name in self.scratch]
        top, left = (scope.index(self._squares_along(loop)) * side for loop in (self.down, self.across))
        height, width = scope.index(self.down.extent), scope.index(self.across.extent)
        is_tall, is_wide = (loop.extent % side == 0 for loop in (self.down, self.across))
        for term, square in zip(self.turned, squares):
            columns = (
                scope.bind({self.across: left + k if is_wide else (left + k).min(width - 1)}) for k in range(side)
            )
            vectors = [column.vector(self.down, top, side, is_tall).value(term) for column in columns]
            for k, row in enumerate(registers.transpose(vectors)):
                (square + k * side).store(row)
        for number in each(0, side if is_tall else (height - top).min(side)):
            inner = scope.bind({self.down: top + number}).vector(self.across, left, side, is_wide)
            for term, square in zip(self.turned, squares):
                inner.assume(term, (square + number * side).load(side))
            inner.run(self.body)

    def _squares_along(self, loop: Variable) -> Variable:
        return Variable(f"squares along {loop.name}", dims.ceil_div(loop.extent, self.side))


def _turned(body: tuple[Term, ...], down: Variable, across: Variable) -> tuple[Term, ...]:
    found, pending = dict[Term, None](), list(body)
    for term in pending:
        if isinstance(term, Load | Within):
            steps = [
                (dims.stride(x.offset, down), dims.stride(x.offset, across))
                for x in terms.walk(term)
                if isinstance(x, Load)
            ]
            if term.dtype.itemsize > 1 and steps and all(a == 1 and b not in (0, 1) for a, b in steps):
                found[term] = None
        else:
            pending += [child for child in term.children if child not in pending]
    return tuple(found)
