"""Generates a sweep. Its body is written once, and emitted under whichever loop fits.

That is a vectorised range, the rows of a pattern, or the entries that a masked product has just made.
The last thread to finish combines the totals and computes the scalars.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from niello.compiler.backends.cpu.kernels import frame, list_sweeps, masked_products, rows, short_rows
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.backends.cpu.kernels.sweep_totals import Totals
from niello.compiler.backends.cpu.solvers.sparse import SweepConfig
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops import sweep
from niello.compiler.loops.lowering import Lowering
from niello.compiler.passes.simplify import splat_value
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT64, DType
from niello.ir.node import Node
from niello.ir.primitives import Elementwise, MaskedProduct, Relist, RowReduce, Total
from niello.ir.primitives.traversals import Segment
from niello.ir.signature import Signature
from niello.ir.terms import Literal, Load, Store
from niello.runtime.devices.cpu.target import CpuTarget

_BLOCK_ROWS = 256


def generate(signature: Signature, target: CpuTarget, perf_config: SweepConfig | None = None) -> Generated:
    config = perf_config or SweepConfig(rows.GRAIN)
    if sweep.listing_of(signature) or any(isinstance(node.op, Relist) for node in signature.nodes):
        return list_sweeps.generate(signature, config)
    return _Generator(signature, target, config).generate()


class _Generator:
    def __init__(self, signature: Signature, target: CpuTarget, config: SweepConfig) -> None:
        self.signature, self.config = signature, config
        self.lowering = lowering = Lowering(signature)
        self.product = sweep.product_of(signature)
        self.index = index = sweep.new_index(lowering)
        # What has one element, such as the reduction of a single row, is computed last and outside the loop.
        self.row_stores = [] if self.product or index.extent == 1 else self._set_rows_aside()
        self.body = sweep.Body(lowering, index)
        self.totals, is_irregular = Totals(lowering, self.body), self.body.is_irregular

        self.width = SCALAR if is_irregular else 2 * target.lanes(4)
        pulls = [node for node in signature.nodes if isinstance(node.op, RowReduce) and node.shape == (index.extent,)]
        self.offsets = next((node.inputs[0] for node in ([self.product] if self.product else pulls)), None)
        self.is_masked = any(splat_value(node.inputs[1]) is None for node in pulls)
        entries = sum(node.inputs[3].size for node in pulls) + (16 * index.extent if self.product else 0)
        self.work: Dim = index.extent * (4 if is_irregular or pulls else 1) + entries
        self.items = rows.item_count(self.work, config.grain, self.totals.most_items)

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
        scratch: dict[str, tuple[DType, Dim]] = {**self.totals.scratch, "busy": (INT64, _BLOCK_ROWS)}
        scratch |= short_rows.SCRATCH if self.row_stores else {}
        scratch |= {store.buffer: (store.dtype, _BLOCK_ROWS) for store in self.row_stores}
        if self.product and isinstance(self.product.op, MaskedProduct):
            scratch |= masked_products.scratch(self.product, self.product.op)
        with frame.kernel(self.signature, scratch, SCALAR) as kernel:
            operands = Operands(kernel, self.lowering)
            items = kernel.scope.index(self.items)
            kernel.scope.lift([*self.row_stores, *self.body.values])
            for item in each(kernel.begin, kernel.end):
                totals = self.totals.start(self.width)
                for scope in self._indices(operands, item, items):
                    self.totals.visit(scope, totals)
                self.totals.leave(kernel, item, totals)
            if self.body.scalars:
                with kernel.after_all(kernel.end - kernel.begin, items):
                    self.totals.finish(kernel, items)
        return Generated(kernel.module, str(self.config), self.items, 4 * self.work, kernel.scratch_bytes)

    def _indices(self, operands: Operands, item: Reg, items: Reg) -> Iterator[Scope]:
        scope = operands.kernel.scope.bind()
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
            self._reduce_rows(inner.bind(), block, operands.kernel.scratch)
            yield from inner.steps(self.index, self.width, block, masked=True)

    def _reduce_rows(self, scope: Scope, block: tuple[Reg, Reg], scratch: Mapping[str, Pointer]) -> None:
        is_left = Local(constant(True, BOOL))
        if not self.is_masked and all(short_rows.can_reduce(store, self.index) for store in self.row_stores):
            with when(short_rows.are_short(scope, self.row_stores, self.index, block)):
                is_left.set(False)
                for store in self.row_stores:
                    short_rows.reduce(scope.bind(), store, self.index, block, scratch)
        with when(is_left.get()):
            for at_row in self._rows_with_work(scope, block, scratch["busy"]):
                at_row.run(self.row_stores)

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
