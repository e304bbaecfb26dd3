"""Reduces several heads of narrow features in one walk along a row, with each edge's weights for them in one vector."""

from __future__ import annotations

from dataclasses import dataclass

from niello.compiler.emit import segments, sums
from niello.compiler.emit.control import Local, each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import constant
from niello.compiler.loops.nest import Nest
from niello.ir import terms
from niello.ir.dims import Variable
from niello.ir.dtypes import INT64
from niello.ir.primitives.traversals import Segment
from niello.ir.terms import Term


@dataclass(frozen=True)
class Heads:
    segment: Segment
    head: Variable
    feature: Variable
    count: int  # Of those that are reduced together.
    width: int  # Of each.

    @staticmethod
    def find(nest: Nest, lanes: int) -> Heads | None:
        """The last two loops, if two heads or more fit `lanes`."""
        found = [term for term in terms.walk(*nest.body) if isinstance(term, Segment)]
        if len(found) != 1 or len(nest.loops) < 2 or nest.ordered:
            return None
        (segment,), (head, feature) = found, nest.loops[-2:]
        if not isinstance(head.extent, int) or not isinstance(feature.extent, int) or not feature.extent:
            return None
        if {head.name, feature.name} & (segment.begin.free | segment.end.free) or feature.name not in segment.free:
            return None
        count = max((k for k in range(1, lanes // feature.extent + 1) if head.extent % k == 0), default=1)
        return Heads(segment, head, feature, count, feature.extent) if count > 1 else None

    def emit(self, scope: Scope, body: tuple[Term, ...]) -> None:
        segment, monoid = self.segment, self.segment.monoid
        scope.lift(body)
        begin, end = (scope.value(bound).to(INT64) for bound in (segment.begin, segment.end))
        for first in each(0, scope.index(self.head.extent), self.count):
            across = scope.vector(self.head, first, self.count, is_whole=True)
            along = [
                scope.bind({self.head: first + k}).vector(self.feature, constant(0), self.width, is_whole=True)
                for k in range(self.count)
            ]
            weights = [x for x in segments.scalar_parts(along[0], segment, segment.body) if self.head.name in x.free]
            across.lift(weights)
            totals = [Local(segments.identity(monoid, self.width)) for _ in along]
            for entry in (entry for run in sums.in_runs(monoid, begin, end, totals) for entry in each(*run)):
                segments.prefetch_features(across, segment, entry, *weights)
                at_entry = across.bind({segment.variable: entry})
                for k, (own, total) in enumerate(zip(along, totals)):
                    segments.prefetch_features(own, segment, entry, segment.body)
                    inner = own.bind({segment.variable: entry})
                    for weight in weights:
                        inner.assume(weight, at_entry.value(weight).lane(constant(k)))
                    segments.accumulate(total, monoid, inner.value(segment.body), inner.value(segment.keep))
            for own, total in zip(along, totals):
                own.assume(segment, total.get())
                own.run(body)
