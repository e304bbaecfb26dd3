"""Reduces a block of short rows with no branch on their lengths, which would be mispredicted once for each.

One flat loop computes the terms of all their entries. Each row is then a masked vector of those.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from niello.compiler.backends.cpu.kernels import rows
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.ir.dims import Variable
from niello.ir.dtypes import BOOL, INT64
from niello.ir.primitives.traversals import Segment
from niello.ir.terms import Store

_LANES = 8
_MOST_ENTRIES = 2048  # So no lane adds up more than a run that `sums` allows.
SCRATCH = {"terms": (INT64, _MOST_ENTRIES + _LANES)}


def can_reduce(store: Store, row: Variable) -> bool:
    if not isinstance(segment := store.value, Segment):
        return False
    exits_early = segment.monoid.takes_any or segment.monoid.terminal is not None
    return not exits_early and row.name not in segment.keep.free | segment.body.free


def are_short(scope: Scope, stores: Sequence[Store], row: Variable, block: tuple[Reg, Reg]) -> Reg:
    fit = constant(True, BOOL)
    for store in stores:
        begin, end = _entries(scope, store, row, block)
        fit &= end - begin <= _MOST_ENTRIES
    return fit


def reduce(scope: Scope, store: Store, row: Variable, block: tuple[Reg, Reg], scratch: Mapping[str, Pointer]) -> None:
    segment = store.value
    assert isinstance(segment, Segment)
    monoid, span = segment.monoid, _entries(scope, store, row, block)
    terms = scratch["terms"].cast(monoid.dtype) + -span[0]
    for entry in each(*span):
        at_entry = scope.bind({segment.variable: entry})
        terms[entry] = at_entry.value(segment.keep).select(at_entry.value(segment.body), segments.identity(monoid))

    def some(first: Reg, end: Reg) -> Reg:
        return rows.first_lanes(end - first, _LANES).select((terms + first).load(_LANES), segments.identity(monoid))

    for number in each(*block):
        at_row = scope.bind({row: number})
        begin, end = (at_row.value(bound).to(INT64) for bound in (segment.begin, segment.end))
        total = Local(some(begin, end))
        with when(end - begin > _LANES):
            for first in each(begin + _LANES, end, _LANES):
                segments.accumulate(total, monoid, some(first, end))
        at_row.given(segment, segments.across_lanes(total.get(), monoid)).run([store])


def _entries(scope: Scope, store: Store, row: Variable, block: tuple[Reg, Reg]) -> tuple[Reg, Reg]:
    segment = store.value
    assert isinstance(segment, Segment)
    first, last = scope.bind({row: block[0]}), scope.bind({row: block[1] - 1})
    return first.value(segment.begin).to(INT64), last.value(segment.end).to(INT64)
