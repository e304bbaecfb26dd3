"""A sweep's totals. Each work item leaves its own in common memory, and they are combined in the items' order."""

from __future__ import annotations

from niello.compiler.backends.cpu.kernels import rows
from niello.compiler.backends.cpu.kernels.frame import Frame
from niello.compiler.emit import segments, sums
from niello.compiler.emit.control import Local, each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.sweep import Body
from niello.ir.dtypes import INT64
from niello.ir.terms import Load
from niello.runtime.devices.cpu.abi import Common, Scratch


class Totals:
    def __init__(self, lowering: Lowering, body: Body) -> None:
        self._lowering, self._body = lowering, body
        self._monoids = [sums.widened(monoid) for _, monoid in body.totals]
        self.scratch = {"totals": (INT64, len(body.totals))}
        self.most_items = min(rows.MOST_ITEMS, (Common.END - Common.PARTIALS) // max(len(body.totals), 1))

    def start(self, width: int) -> list[Local]:
        return [Local(segments.identity(monoid, width)) for monoid in self._monoids]

    def visit(self, scope: Scope, totals: list[Local]) -> None:
        """All that the sweep does at an index, but for its relistings."""
        for value in self._body.values:
            scope.value(value)
        scope.run(self._body.stores)
        for total, monoid, addend in zip(totals, self._monoids, self._body.addends):
            segments.accumulate(total, monoid, scope.value(addend), scope.mask)

    def leave(self, kernel: Frame, item: Reg, totals: list[Local]) -> None:
        for number, (total, monoid) in enumerate(zip(totals, self._monoids)):
            self._partial(kernel, item, number).store(segments.across_lanes(total.get(), monoid))

    def finish(self, kernel: Frame, items: Reg) -> None:
        """Compute the scalars."""
        buffers = {}
        for number, ((node, _), monoid) in enumerate(zip(self._body.totals, self._monoids)):
            total = Local(segments.identity(monoid))
            for item in each(0, items):
                segments.accumulate(total, monoid, self._partial(kernel, item, number).load())
            buffers[f"total{number}"] = (kernel.scratch["totals"] + number).cast(node.dtype)
            buffers[f"total{number}"].store(total.get().to(node.dtype))
            self._lowering.given[node] = Load(node.dtype, f"total{number}", 0)
        kernel.scope.bind({}, **buffers).run([self._lowering.store(number, [0]) for number in self._body.scalars])

    def _partial(self, kernel: Frame, item: Reg, number: int) -> Pointer:
        partials = Pointer.at(kernel.head[Scratch.COMMON]) + Common.PARTIALS
        return (partials + (item * len(self._monoids) + number)).cast(self._monoids[number].dtype)
