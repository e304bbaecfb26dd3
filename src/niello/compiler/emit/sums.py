"""Keeps long float32 sums from drifting. Added up one by one, a million tenths come to 100,958."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from niello.compiler.emit import machine
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.registers import Reg
from niello.ir import scalar
from niello.ir.dtypes import FLOAT32, FLOAT64
from niello.ir.primitives import Map, Monoid
from niello.ir.sparse.functions import monoid as make_monoid

LONGEST_RUN = 256  # So many additions lose at most about 1e-5 of their sum.


def may_drift(monoid: Monoid) -> bool:
    """The GPU's sparse kernels add in a tree of their own."""
    result = monoid.combine.outputs[0]
    is_sum = result.op == Map(scalar.ADD) and set(result.inputs) == set(monoid.combine.inputs)
    return is_sum and monoid.dtype == FLOAT32 and machine.current().has_vectors


def widened(monoid: Monoid) -> Monoid:
    """The monoid to keep a running total in."""
    return make_monoid(lambda a, b: a + b, FLOAT64, monoid.identity) if may_drift(monoid) else monoid


def in_runs(monoid: Monoid, begin: Reg, end: Reg, totals: Sequence[Local]) -> Iterator[tuple[Reg, Reg]]:
    """Cut a span into runs, for `totals` that are too many to widen.

    After each run a total moves to a second one, and what that cannot take stays behind, as in Kahan's sum.
    """
    if not may_drift(monoid):
        yield begin, end
        return
    earlier = [Local(total.get().like(0)) for total in totals]
    for first in each(begin, end, LONGEST_RUN):
        yield first, (first + LONGEST_RUN).min(end)
        with when(first + LONGEST_RUN < end):
            for total, before in zip(totals, earlier):
                both = before.get() + total.get()
                total.set((abs(both) < math.inf).select(total.get() - (both - before.get()), 0))
                before.set(both)
    for total, before in zip(totals, earlier):
        total.set(total.get() + before.get())
