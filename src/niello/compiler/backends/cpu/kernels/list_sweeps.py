"""Generates a sweep that reads or makes a listing. It forks if there are many indices, and else meets no other thread.

Each item lists what it keeps from its own first position on. Joined, those stretches are what one thread would list.
"""

from __future__ import annotations

from collections.abc import Iterator

from niello.compiler.backends.cpu.kernels import frame, rows
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.phases import Phases
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.backends.cpu.kernels.slabs import Slab
from niello.compiler.backends.cpu.kernels.sweep_totals import Totals
from niello.compiler.backends.cpu.solvers.sparse import SweepConfig
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops import sweep
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dtypes import INT64
from niello.ir.signature import Signature

_LANES = 32
_TESTED_PER_VISIT = 8  # So many indices are tested side by side in the time that it takes to visit one.


def generate(signature: Signature, config: SweepConfig) -> Generated:
    return _Generator(signature, config).generate()


class _Generator:
    def __init__(self, signature: Signature, config: SweepConfig) -> None:
        self.signature, self.config, self.lowering = signature, config, Lowering(signature)
        self.index = sweep.new_index(self.lowering)
        self.body = sweep.Body(self.lowering, self.index)
        self.totals = Totals(self.lowering, self.body)
        self.listing = sweep.listing_of(signature)
        self.tests_first = not self.listing and not self.body.is_irregular

    def generate(self) -> Generated:
        scratch = {**self.totals.scratch, "ends": (INT64, rows.MOST_ITEMS * len(self.body.relists))}
        with frame.kernel(self.signature, scratch, SCALAR) as kernel:
            self.kernel, self.operands, self.phases = kernel, Operands(kernel, self.lowering), Phases(kernel)
            self.slabs = [Slab(self.operands, node, number) for node, number in self.body.relists]
            kernel.scope.lift(self.body.values)
            self._emit()
        work = dims.minimum(self.index.extent, 1 << 16)
        return Generated(kernel.module, str(self.config), 1, work, kernel.scratch_bytes)

    def _emit(self) -> None:
        """The lead runs the same loop as the others, if there is only one item."""
        kernel, phases, is_lead = self.kernel, self.phases, self.phases.current.equals(0)
        length = self.operands.index(self.listing[1], 0) if self.listing else kernel.scope.index(self.index.extent)
        least = self.config.grain * (_TESTED_PER_VISIT if self.tests_first else 1) // 2
        grain, items = (length // self.totals.most_items + 1).max(least), Local(1)
        with phases.lead():
            forks = length > 2 * grain
            for slab in self.slabs:
                slab.clear()
                forks &= slab.kept + length <= slab.size  # The stretches must fit behind what stays listed.
            with when(forks):
                items.set((length - 1) // grain + 1)
                phases.fork(1, items.get())
        for item in each(kernel.begin, (items.get() > 1).select(0, kernel.end)):
            self._item(item, (item * grain, is_lead.select(length, ((item + 1) * grain).min(length))))
        with phases.lead():
            for number, slab in enumerate(self.slabs):
                count = Local(slab.kept)
                for item in each(0, items.get()):
                    slab.join(count, slab.kept + item * grain, kernel.scratch["ends"][item * len(self.slabs) + number])
                slab.close(count.get())
            self.totals.finish(kernel, items.get())

    def _item(self, item: Reg, span: tuple[Reg, Reg]) -> None:
        totals, cursors = self.totals.start(SCALAR), [Local(slab.kept + span[0]) for slab in self.slabs]
        for scope in self._indices(span):
            self.totals.visit(scope, totals)
            for slab, cursor, (keep, value) in zip(self.slabs, cursors, self.body.kept):
                index, is_kept = scope.index(self.index), scope.value(keep)
                is_new = is_kept & ~slab.present[index] if slab.is_extended else is_kept
                slab.values[index], slab.present[index] = scope.value(value), is_kept
                slab.list_if(is_new, index, cursor, slab.size if slab.is_extended else None)
        self.totals.leave(self.kernel, item, totals)
        for number, cursor in enumerate(cursors):
            self.phases.shared("ends")[item * len(cursors) + number] = cursor.get()

    def _indices(self, span: tuple[Reg, Reg]) -> Iterator[Scope]:
        scope = self.kernel.scope.bind()
        if self.listing:
            for position in each(*span):
                yield scope.bind({self.index: self.operands.index(self.listing[0], position)})
        elif self.tests_first:
            ((keep, _),) = self.body.kept
            for lanes in scope.steps(self.index, _LANES, span, masked=True):
                is_kept = lanes.where_active(lanes.value(keep).spread(_LANES), False)
                first = lanes.index(self.index, first_lane=True)
                for lane in rows.set_bits(rows.bits_of(is_kept)):
                    yield scope.bind({self.index: first + lane})
        else:
            for at_index in scope.steps(self.index, SCALAR, span):
                with when(at_index.value(self.body.kept[0][0])):
                    yield at_index
