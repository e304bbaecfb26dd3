"""Generates a sweep. Its body is written once, and emitted under whichever loop fits.

That is a vectorised range, the rows of a pattern, a listing, or the entries that a masked product has just made.
Each work item leaves its totals in common memory; the last thread to finish combines them and computes the scalars.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from niello.compiler.backends.cpu.kernels import frame, masked_products, rows
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.rows import Operands, SlabWriter
from niello.compiler.backends.cpu.solvers.sparse import SweepConfig
from niello.compiler.emit import segments, sums
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops import sweep
from niello.compiler.loops.lowering import Lowering
from niello.compiler.passes.simplify import splat_value
from niello.ir import terms
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT64, DType
from niello.ir.node import Node
from niello.ir.primitives import Elementwise, MaskedProduct, RowReduce, Total
from niello.ir.primitives.traversals import Segment
from niello.ir.signature import Signature
from niello.ir.terms import Bisect, Literal, Load, Lookup, Store
from niello.runtime.devices.cpu.abi import Common, Scratch
from niello.runtime.devices.cpu.target import CpuTarget

_BLOCK_ROWS = 256


def generate(signature: Signature, target: CpuTarget, perf_config: SweepConfig | None = None) -> Generated:
    return _Generator(signature, target, perf_config or SweepConfig(rows.GRAIN)).generate()


class _Generator:
    def __init__(self, signature: Signature, target: CpuTarget, config: SweepConfig) -> None:
        self.signature, self.config = signature, config
        self.lowering = lowering = Lowering(signature)
        self.listing, self.product = sweep.listing_of(signature), sweep.product_of(signature)
        self.index = index = sweep.new_index(lowering)
        # What has one element, such as the reduction of a single row, is computed last and outside the loop.
        self.row_stores = [] if self.listing or self.product or index.extent == 1 else self._set_rows_aside()
        self.body = sweep.Body(lowering, index)
        self.monoids = [sums.widened(monoid) for _, monoid in self.body.totals]

        is_serial = bool(self.listing or self.body.relists)
        is_irregular = any(isinstance(term, Segment | Bisect | Lookup) for term in terms.walk(*self.body.values))
        self.width = SCALAR if is_serial or is_irregular else 2 * target.lanes(4)
        pulls = [node for node in signature.nodes if isinstance(node.op, RowReduce) and node.shape == (index.extent,)]
        self.offsets = next((node.inputs[0] for node in ([self.product] if self.product else pulls)), None)
        self.is_masked = any(splat_value(node.inputs[1]) is None for node in pulls)
        entries = sum(node.inputs[3].size for node in pulls) + (16 * index.extent if self.product else 0)
        self.work: Dim = 0 if is_serial else index.extent * (4 if is_irregular or pulls else 1) + entries
        room = (Common.END - Common.PARTIALS) // max(len(self.body.totals), 1)
        self.items = rows.item_count(self.work, config.grain, min(rows.MOST_ITEMS, room))

    def _set_rows_aside(self) -> list[Store]:
        """Rows are reduced a block at a time into scratch memory, so that the maps after them can be vectorised."""
        lowering = self.lowering
        stores: list[Store] = []
        for node in self.signature.nodes:
            if isinstance(node.op, RowReduce) and node.shape == (self.index.extent,) and self._is_aligned(node):
                stores.append(Store(node.dtype, f"rows{len(stores)}", self.index, lowering(node, [self.index])))
                lowering.replace(node, Load(node.dtype, stores[-1].buffer, self.index))
        return stores

    def _is_aligned(self, node: Node) -> bool:
        """Whether only maps lie between the node and the outputs, so that it is read at the sweep's own index."""
        readers = {node}
        for user in self.signature.nodes:
            if readers.intersection(user.inputs) and not isinstance(user.op, Total):
                is_mask = isinstance(user.op, RowReduce) and readers.isdisjoint(user.inputs[2:])
                if not is_mask and not isinstance(user.op, Elementwise):
                    return False
                readers.add(user)
        return True

    def generate(self) -> Generated:
        scratch: dict[str, tuple[DType, Dim]] = {"totals": (INT64, len(self.body.totals)), "busy": (INT64, _BLOCK_ROWS)}
        scratch |= {store.buffer: (store.dtype, _BLOCK_ROWS) for store in self.row_stores}
        if self.product and isinstance(self.product.op, MaskedProduct):
            scratch |= masked_products.scratch(self.product, self.product.op)
        with frame.kernel(self.signature, scratch, SCALAR) as kernel:
            operands, common = Operands(kernel, self.lowering), Pointer.at(kernel.head[Scratch.COMMON])
            items = kernel.scope.index(self.items)
            kernel.scope.lift([*self.row_stores, *self.body.values])
            for item in each(kernel.begin, kernel.end):
                for number, total in enumerate(self._item(operands, item, items)):
                    self._partial(common, item, number).store(total)
            if self.body.scalars:
                count = kernel.end - kernel.begin
                with when(((common + Common.ITEMS_DONE).fetch_add(count) + count).equals(items)):
                    common[Common.ITEMS_DONE] = 0
                    self._finish(kernel, common, items)
        return Generated(kernel.module, str(self.config), self.items, 4 * self.work, kernel.scratch_bytes)

    def _item(self, operands: Operands, item: Reg, items: Reg) -> list[Reg]:
        totals = [Local(segments.identity(monoid, self.width)) for monoid in self.monoids]
        slabs = [SlabWriter(operands, node.inputs, number) for node, number in self.body.relists]
        for scope in self._indices(operands, item, items):
            for value in self.body.values:
                scope.value(value)
            scope.run(self.body.stores)
            for total, monoid, addend in zip(totals, self.monoids, self.body.addends):
                segments.accumulate(total, monoid, scope.value(addend), scope.mask)
            for slab, (keep, value) in zip(slabs, self.body.kept):
                position = scope.index(self.index)
                with when(scope.value(keep)):
                    slab.append(position, scope.value(value))
        for slab in slabs:
            slab.close()
        return [segments.across_lanes(total.get(), monoid) for total, monoid in zip(totals, self.monoids)]

    def _indices(self, operands: Operands, item: Reg, items: Reg) -> Iterator[Scope]:
        scope = operands.kernel.scope.bind()
        if self.listing:
            indices, used = self.listing
            for position in each(0, operands.index(used, 0)):
                yield scope.bind({self.index: operands.index(indices, position)})
            return
        if self.offsets is None:
            extent = scope.index(self.index.extent)
            span = item * extent // items, (item + 1) * extent // items
        else:
            span = operands.rows_of_items(self.offsets, item, item + 1, self.items)
        if self.product and self.offsets and isinstance(op := self.product.op, MaskedProduct):
            marks = operands.blank_marks("marks", op.width)
            for row in each(*span):
                masked_products.emit_row(operands, self.product, op, marks, row)
            span = operands.index(self.offsets, span[0]), operands.index(self.offsets, span[1])
        if not self.row_stores:
            yield from scope.steps(self.index, self.width, span, masked=True)
            return
        for first in each(*span, _BLOCK_ROWS):
            block = first, (first + _BLOCK_ROWS).min(span[1])
            inner = scope.bind({}, **{x.buffer: operands.kernel.scratch[x.buffer] + -first for x in self.row_stores})
            for at_row in self._rows_with_work(inner, block, operands.kernel.scratch["busy"]):
                at_row.run(self.row_stores)
            yield from inner.steps(self.index, self.width, block, masked=True)

    def _rows_with_work(self, scope: Scope, block: tuple[Reg, Reg], busy: Pointer) -> Iterator[Scope]:
        """Under a mask, those rows are listed first: no branch can predict them, and the list says what to prefetch."""
        reductions = [store.value for store in self.row_stores if isinstance(store.value, Segment)]
        if not self.is_masked or len(reductions) < len(self.row_stores):
            yield from scope.steps(self.index, SCALAR, block)
            return
        count = Local(0)
        for row in each(*block):
            at_row, has_work = scope.bind({self.index: row}), constant(False, BOOL)
            for store, reduction in zip(self.row_stores, reductions):
                has_work |= at_row.value(reduction.begin) < at_row.value(reduction.end)
                at_row.run([replace(store, value=Literal(store.dtype, reduction.monoid.identity))])
            busy[count.get()] = row
            count.set(count.get() + has_work.to(INT64))
        for position in each(0, count.get()):
            later = scope.bind({self.index: busy[(position + rows.ROWS_AHEAD).min(count.get() - 1)]})
            segments.prefetch_entries(later, reductions[0], later.value(reductions[0].begin).to(INT64))
            yield scope.bind({self.index: busy[position]})

    def _partial(self, common: Pointer, item: Reg, number: int) -> Pointer:
        return (common + (item * len(self.monoids) + (Common.PARTIALS + number))).cast(self.monoids[number].dtype)

    def _finish(self, kernel: frame.Frame, common: Pointer, items: Reg) -> None:
        buffers = {}
        for number, ((node, _), monoid) in enumerate(zip(self.body.totals, self.monoids)):
            total = Local(segments.identity(monoid))
            for item in each(0, items):
                segments.accumulate(total, monoid, self._partial(common, item, number).load())
            buffers[f"total{number}"] = (kernel.scratch["totals"] + number).cast(node.dtype)
            buffers[f"total{number}"].store(total.get().to(node.dtype))
            self.lowering.given[node] = Load(node.dtype, f"total{number}", 0)
        kernel.scope.bind({}, **buffers).run([self.lowering.store(number, [0]) for number in self.body.scalars])
