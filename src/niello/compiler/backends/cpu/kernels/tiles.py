"""The register tile at the heart of every product: a `linalg.matmul` and the schedule that makes it fast."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

from mlir import ir
from mlir.dialects import arith, bufferization, func, linalg, memref, scf, tensor

from niello.compiler.emit import control, schedules
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, mlir_type
from niello.ir.dtypes import DType

LINE_BYTES = 64
# A core draws more from memory along several runs of addresses than along one.
_STREAMS = 8


@dataclass(frozen=True)
class Tile:
    """sums[rows, width] = start + left[rows, depth] @ right[depth, width], while prefetching what comes next.

    Its depth and strides are arguments, so a few tiles serve every product, and each is compiled once.
    """

    dtype: DType
    rows: int
    width: int
    unroll: int
    streams: int = field(default=1, kw_only=True)  # It prefetches from so many places in turn, which may be none.

    @property
    def name(self) -> str:
        return f"tile_{self.rows}x{self.width}"

    @property
    def prefetched_lines(self) -> int:
        """In each step. With one, the few tiles of a short product would not get through a wide panel."""
        return max(self.width * self.dtype.itemsize // (2 * LINE_BYTES), 1)

    def shortened(self, rows: int) -> Self:
        """Short tiles run only when there are few rows, and then they wait for memory however they are unrolled."""
        is_tall = rows >= self.rows - 1 or not self.streams
        return replace(self, rows=rows) if is_tall else replace(self, rows=rows, unroll=1, streams=_STREAMS)

    def call(self, left: Pointer, right: Pointer, start: Pointer, sums: Pointer, ahead: Pointer, *counts: Reg) -> None:
        """`counts` are the depth, the left operand's row stride, and how far `ahead` advances with each step."""
        control.call(self.name, left, right, start, sums, ahead, *counts)

    def payload(self) -> ir.Module:
        module, index = ir.Module.create(), ir.IndexType.get()
        pointer = ir.MemRefType.get([1], mlir_type(self.dtype))
        with ir.InsertionPoint(module.body):
            function = func.FuncOp(self.name, ([pointer] * 5 + [index] * 3, []))
        with ir.InsertionPoint(function.add_entry_block()):
            left, right, start, sums, ahead, depth, row_stride, pace = function.arguments
            shape, dense = [self.rows, self.width], [self.width, 1]
            a = _tensor(_view(left, [self.rows, depth], [row_stride, 1]))
            b = _tensor(_view(right, [depth, self.width], dense))
            if self.streams:
                # The schedule fuses this loop with the product's, which needs the very same bound.
                for step in scf.for_(0, tensor.dim(a, arith.constant(index, 1)), 1):
                    self._prefetch(ahead, step, depth, pace)
                    scf.yield_([])
            destination = _view(sums, shape, dense)
            zero = arith.constant(mlir_type(self.dtype), 0.0)
            product = linalg.matmul(a, b, outs=[linalg.fill(zero, outs=[tensor.empty(shape, zero.type)])])
            total = linalg.add(product, _tensor(_view(start, shape, dense)), outs=[_tensor(destination, writable=True)])
            bufferization.MaterializeInDestinationOp(None, total, destination, writable=True)
            func.return_([])
        return module

    def _prefetch(self, ahead: ir.Value, step: ir.Value, depth: ir.Value, pace: ir.Value) -> None:
        index = ir.IndexType.get()
        count = arith.constant(index, self.streams)
        stream_start = arith.muli(arith.remui(step, count), arith.divui(depth, count))
        place = arith.addi(stream_start, arith.divui(step, count))
        for line in range(self.prefetched_lines):
            within = arith.constant(index, line * LINE_BYTES // self.dtype.itemsize)
            memref.prefetch(_view(ahead, [depth, self.width], [pace, 1]), [place, within], False, 2, True)

    def schedule(self) -> ir.Module:
        module = ir.Module.create()
        with schedules.sequence(module) as payload:
            function = schedules.match(payload, "func.func")
            schedules.tile(schedules.match(function, "linalg.matmul"), [0, 0, 1])
            schedules.canonicalize(function)
            function = schedules.vectorize(function)
            schedules.keep_in_registers(function)
            steps = schedules.match(function, "scf.for")
            schedules.unroll(
                schedules.fuse_siblings(*schedules.split(steps, 2)) if self.streams else steps, self.unroll
            )
        return module


def _view(base: ir.Value, sizes: list[int | ir.Value], strides: list[int | ir.Value]) -> ir.Value:
    """A bare pointer as a strided array. A `memref<?xf32>` argument would switch off the bare-pointer convention."""

    def split(entries: list[int | ir.Value], marker: int) -> tuple[list[int], list[ir.Value]]:
        return [x if isinstance(x, int) else marker for x in entries], [x for x in entries if not isinstance(x, int)]

    static_sizes, dynamic_sizes = split(sizes, ir.ShapedType.get_dynamic_size())
    static_strides, dynamic_strides = split(strides, ir.ShapedType.get_dynamic_stride_or_offset())
    result = ir.MemRefType.get(static_sizes, base.type.element_type, ir.StridedLayoutAttr.get(0, static_strides))
    return memref.reinterpret_cast(result, base, [], dynamic_sizes, dynamic_strides, [0], static_sizes, static_strides)


def _tensor(view: ir.Value, writable: bool = False) -> ir.Value:
    result = ir.RankedTensorType.get(view.type.shape, view.type.element_type)
    return bufferization.to_tensor(result, view, restrict=True, writable=writable)
