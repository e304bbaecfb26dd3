"""Generates a push: the listed rows are scattered into a slab. Its cost follows their entries, whatever the size.

It expands the rows into a list of terms, sifts that list, and folds what is left into the slab. A small push does all
that on the caller's thread. In a large one, each item takes a chunk of entries and sorts its terms into bins of
columns, and then each item folds one bin. A column meets its terms in the same order either way, and no two threads
write to it.
"""

from __future__ import annotations

import functools
import operator

from niello.compiler.backends.cpu.kernels import expansion, frame
from niello.compiler.backends.cpu.kernels.expansion import BATCH, MOST_ALONE, Expansion
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.phases import Phases
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.backends.cpu.kernels.slabs import Slab
from niello.compiler.emit import segments, sums
from niello.compiler.emit.control import Local, branches, each, repeat, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.ir import scalar
from niello.ir.dtypes import BOOL, INT32, INT64
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Monoid, Push
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.ir.terms import Apply, Term
from niello.runtime.devices.cpu.target import CpuTarget

_BINS = 32
_SAMPLED_ROWS = 8
_EXPAND, _FOLD = 1, 2


def generate(signature: Signature, target: CpuTarget) -> Generated:
    node = whole(signature.outputs[0])
    assert isinstance(node.op, Push)
    monoid, entries = node.op.monoid, node.inputs[5].size
    scratch = expansion.scratch(entries, {"columns": INT32, "terms": monoid.dtype, "flags": BOOL})
    scratch |= {"bounds": (INT32, BATCH * (_BINS + 1)), "cursors": (INT32, _BINS), "listed": (INT64, _BINS)}
    if sums.may_drift(monoid):
        scratch["sums"] = sums.widened(monoid).dtype, node.inputs[0].size
    with frame.kernel(signature, scratch, SCALAR) as kernel:
        _Generator(kernel, Operands(kernel, Lowering(signature)), node, sums.widened(monoid)).emit()
    return Generated(kernel.module, items=1, work=entries, scratch=kernel.scratch_bytes)


def _conjuncts(term: Term) -> list[Term]:
    is_both = isinstance(term, Apply) and term.op is scalar.AND
    return [part for operand in term.children for part in _conjuncts(operand)] if is_both else [term]


class _Generator:
    def __init__(self, kernel: Frame, operands: Operands, node: Node, monoid: Monoid) -> None:
        self.scratch, self.operands, self.monoid, self.phases = kernel.scratch, operands, monoid, Phases(kernel)
        self.offsets, self.columns, self.rows, self.count, self.keep, self.values, self.allowed = node.inputs[4:]
        self.slab = Slab(operands, node, 0)
        self.totals = self.phases.shared("sums") if "sums" in kernel.scratch else self.slab.values
        self.expansion = Expansion(operands, self.offsets, self.columns, functools.partial(operands.index, self.rows))
        self.lists = self.expansion.lists
        value, keep = (operands.lowering(x, [self.expansion.entry]) for x in (self.values, self.keep))
        if not isinstance(self.values.op, Broadcast):
            self.lists["terms"] = value
        # A test of no more than the column and the term reads memory at random, so it waits for the flat loop.
        self.tests = [test for test in _conjuncts(keep) if not self._needs_entry(test)]
        if early := [test for test in _conjuncts(keep) if test not in self.tests]:
            self.lists["flags"] = functools.reduce(operator.and_, early)
            self.tests.append(self.lists["flags"])

    def _needs_entry(self, test: Term) -> bool:
        names, pending, seen = {self.expansion.row.name, self.expansion.entry.name}, [test], set(self.lists.values())
        while pending:
            if (term := pending.pop()) not in seen:
                seen.add(term)
                pending += term.children
                if any(index.free & names for index in term.indices):
                    return True
        return False

    def emit(self) -> None:
        with self.phases.lead():
            self.slab.clear()
            used, listed = self.operands.index(self.count, 0), Local(0)
            for is_mesh in branches(self._is_mesh(used)) if isinstance(self.keep.op, Broadcast) else [False]:
                (self._push_with_branches if is_mesh else self._push_with_lists)(used, listed)
            if "sums" in self.scratch:
                for position in each(0, listed.get()):
                    column = self.slab.indices[position].to(INT64)
                    self.slab.values[column] = self.totals[column]
            self.slab.close(listed.get())
        for chunk in self.phases.items(_EXPAND):
            self._sort_into_bins(chunk, self._sift(self.expansion.chunk(chunk)))
        for number in self.phases.items(_FOLD):
            self._fold_bin(number)

    def _is_mesh(self, used: Reg) -> Reg:
        """Short rows of one length suggest a regular graph. There, branches are predicted, and beat any list."""
        shortest, longest, samples = Local(2**31), Local(0), used.min(_SAMPLED_ROWS)
        for sample in each(0, samples):
            position = (used - samples) // 2 + sample
            begin, end = self.operands.span(self.offsets, self.operands.index(self.rows, position))
            shortest.set(shortest.get().min(end - begin))
            longest.set(longest.get().max(end - begin))
        return (shortest.get() >= longest.get()) & (longest.get() * used <= MOST_ALONE)

    def _push_with_branches(self, used: Reg, listed: Local) -> None:
        operands, slab = self.operands, self.slab
        for position in each(0, used):
            row = operands.index(self.rows, position)
            expansion.prefetch_next_rows(operands, self.offsets, self.columns, row)
            for _, elements in operands.walk(self.offsets, row, self.columns, self.keep, self.values):
                column = next(elements).to(INT64)
                with when(next(elements) & operands.read(self.allowed, column)):
                    term = next(elements).to(self.monoid.dtype)
                    for is_met in branches(slab.present[column]):
                        if not is_met:
                            self.totals[column], slab.present[column] = term, True
                            slab.list_if(constant(True, BOOL), column, listed)
                        elif not self.monoid.takes_any:
                            self.totals[column] = segments.call(self.monoid.combine, self.totals[column], term)

    def _push_with_lists(self, used: Reg, listed: Local) -> None:
        count = self.expansion.alone(used)
        for is_small in branches(count <= MOST_ALONE):
            if is_small:
                span = constant(0), self._sift(count)
                self._fold(self.scratch["columns"], self.scratch["terms"], span, listed, self.slab.size)
            else:
                self._lead_in_batches(used, listed)

    def _sift(self, count: Reg) -> Reg:
        """Drop the terms that are not kept, or whose column is not allowed. Returns how many are left."""
        kept = Local(0)
        for position in each(0, count):
            scope, found = self.operands.scope.bind(), {name: self.scratch[name][position] for name in self.lists}
            for name, term in self.lists.items():
                scope.assume(term, found[name])
            is_kept = self.operands.read(self.allowed, found["columns"].to(INT64))
            for test in self.tests:
                is_kept &= scope.value(test)
            for name in (name for name in found if name != "flags"):
                self.scratch[name][kept.get()] = found[name]
            kept.set(kept.get() + is_kept.to(INT64))
        return kept.get()

    def _fold(self, columns: Pointer, terms: Pointer, span: tuple[Reg, Reg], listed: Local, end: Reg) -> None:
        same = None if "terms" in self.lists else self.operands.read(self.values, 0)
        for position in each(*span):
            column, total = columns[position].to(INT64), (same or terms[position]).to(self.monoid.dtype)
            is_met = self.slab.present[column]
            if not self.monoid.takes_any:
                total = is_met.select(segments.call(self.monoid.combine, self.totals[column], total), total)
            self.totals[column], self.slab.present[column] = total, True
            self.slab.list_if(~is_met, column, listed, end)

    def _lead_in_batches(self, used: Reg, listed: Local) -> None:
        """Each bin lists its columns where the listing has room for them all."""
        shift, ends = Local(6), self.scratch["listed"]
        with repeat() as again, when((self.slab.size - 1) >> shift.get() >= _BINS):
            again.set(True)
            shift.set(shift.get() + 1)
        self.phases.notes[0], bins = shift.get(), ((self.slab.size - 1) >> shift.get()) + 1
        for number in each(0, bins):
            ends[number] = number << shift.get()
        for chunks in self.expansion.batches(used):
            self.phases.notes[1] = chunks
            self.phases.fork(_EXPAND, chunks)
            self.phases.fork(_FOLD, bins)
        for number in each(0, bins):
            self.slab.join(listed, number << shift.get(), ends[number])

    def _sort_into_bins(self, chunk: Reg, kept: Reg) -> None:
        columns, cursors, shift = self.scratch["columns"], self.scratch["cursors"], self.phases.notes[0]
        bounds, binned = self.phases.shared("bounds") + chunk * (_BINS + 1), self._binned()
        for number in each(0, _BINS):
            cursors[number] = 0
        for position in each(0, kept):
            cursor = cursors + (columns[position].to(INT64) >> shift)
            cursor.store(cursor.load() + 1)
        bounds[0] = self.expansion.start_of(chunk)
        for number in each(0, _BINS):
            bounds[number + 1], cursors[number] = bounds[number] + cursors[number], bounds[number]
        for position in each(0, kept):
            cursor = cursors + ((column := columns[position]).to(INT64) >> shift)
            cursor.store((place := cursor.load()) + 1)
            binned[0][place.to(INT64)] = column
            if "terms" in self.lists:
                binned[1][place.to(INT64)] = self.scratch["terms"][position]

    def _fold_bin(self, number: Reg) -> None:
        ends, end = self.phases.shared("listed"), ((number + 1) << self.phases.notes[0]).min(self.slab.size)
        listed, bounds, binned = Local(ends[number]), self.phases.shared("bounds") + number, self._binned()
        for chunk in each(0, self.phases.notes[1]):
            own = bounds + chunk * (_BINS + 1)
            self._fold(*binned, (own[0].to(INT64), own[1].to(INT64)), listed, end)
        ends[number] = listed.get()

    def _binned(self) -> tuple[Pointer, Pointer]:
        return self.phases.shared("batched columns"), self.phases.shared("batched terms")
