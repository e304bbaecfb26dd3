"""Asks early for the rows that a reduction will look up, as a score for each edge of a graph does."""

from __future__ import annotations

from dataclasses import dataclass

from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import constant
from niello.compiler.loops.nest import Nest
from niello.ir import dims, terms
from niello.ir.dims import Variable
from niello.ir.terms import Fold, Load, Lookup
from niello.runtime.plan import ALIGNMENT

_AHEAD = 12
_MOST_LINES = 8  # The processor finds the rest of a longer row by itself.


@dataclass(frozen=True)
class RowLookup:
    edge: Variable
    feature: Variable
    lookup: Lookup
    load: Load

    @staticmethod
    def find(nest: Nest) -> list[RowLookup]:
        """Those that the first loop steers."""
        found, names = [], {loop.name for loop in nest.loops}
        for fold in (term for term in terms.walk(*nest.body) if isinstance(term, Fold) and nest.loops):
            edge, feature = nest.loops[0], fold.variables[-1]
            for term in terms.walk(fold.body):
                match term:
                    case Lookup(_, row, position, Load() as load) if edge.name in position.free:
                        is_plain = not any(isinstance(x, Lookup | Fold) for x in terms.walk(position))
                        inner = {x.name for other in terms.walk(*nest.body) for x in other.binds} - names
                        is_alone = not inner & (position.free | (load.free - {row.name, feature.name}))
                        if is_plain and is_alone and dims.stride(load.offset, feature) == 1:
                            found.append(RowLookup(edge, feature, term, load))
        return found

    def prefetch(self, scope: Scope) -> None:
        later = (scope.index(self.edge) + _AHEAD).min(scope.index(self.edge.extent - 1))
        ahead = scope.moved(self.edge, later)
        start = ahead.bind(
            {self.lookup.variable: ahead.value(self.lookup.position).to(later.dtype), self.feature: constant(0)}
        )
        line = ALIGNMENT // self.load.dtype.itemsize
        length = self.feature.extent if isinstance(self.feature.extent, int) else line
        for offset in range(0, min(length, _MOST_LINES * line), line):
            (start.pointer(self.load) + offset).prefetch()
