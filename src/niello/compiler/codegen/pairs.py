"""The register tile for bfloat16. `linalg` has no form that lowers to a dot product of pairs, so it is written out."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from niello.compiler.codegen import control, schedules
from niello.compiler.codegen.control import Local, each
from niello.compiler.codegen.registers import Reg, constant, mlir_type
from niello.compiler.codegen.tiles import LINE_BYTES, Tile
from niello.ir.dtypes import FLOAT32
from niello.ir.primitives.bfloat16 import WORD


@dataclass(frozen=True)
class PairTile(Tile):
    """Both operands are words of two bfloat16 each, and its depth and strides count words. The sums are float32."""

    lanes: int
    has_instruction: bool

    @property
    def name(self) -> str:
        return f"pair_{super().name}"

    def payload(self) -> ir.Module:
        module, columns = ir.Module.create(), range(0, self.width, self.lanes)
        parameters: list[control.Parameter] = [*["pointer"] * 5, *["word"] * 3]  # type: ignore[list-item]
        with ir.InsertionPoint(module.body), control.function(self.name, parameters) as arguments:
            left, right, start, sums, ahead = (pointer.cast(WORD) for pointer in arguments[:5])
            depth, row_stride, pace = arguments[5:]
            totals = {(row, x): Local(constant(0, FLOAT32, self.lanes)) for row in range(self.rows) for x in columns}
            for step in each(0, depth):
                for line in range(self.prefetched_lines):
                    (ahead + (step * pace + line * LINE_BYTES // WORD.itemsize)).prefetch(keep=2)
                weights = {column: (right + (step * self.width + column)).load(self.lanes) for column in columns}
                for row in range(self.rows):
                    pair = (left + row * row_stride)[step].spread(self.lanes)
                    for column in columns:
                        total = totals[row, column]
                        total.set(self._dot(total.get(), pair, weights[column]))
            for (row, column), total in totals.items():
                earlier = (start + (row * self.width + column)).cast(FLOAT32).load(self.lanes)
                (sums + (row * self.width + column)).cast(FLOAT32).store(earlier + total.get())
        return module

    def schedule(self) -> ir.Module:
        module = ir.Module.create()
        with schedules.sequence(module) as payload:
            schedules.canonicalize(schedules.match(payload, "llvm.func"))
        return module

    def _dot(self, total: Reg, a: Reg, b: Reg) -> Reg:
        if not self.has_instruction:
            for x, y in [(a >> 16, b >> 16), (a, b)]:  # In the instruction's order.
                total = (x << 16).bits_as(FLOAT32).fma((y << 16).bits_as(FLOAT32), total)
            return total
        halves = ir.VectorType.get([2 * self.lanes], ir.BF16Type.get())
        operands = [total.value, llvm.bitcast(halves, a.value), llvm.bitcast(halves, b.value)]
        name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * self.lanes}"
        return Reg(llvm.call_intrinsic(mlir_type(FLOAT32, self.lanes), name, operands, [], []), FLOAT32, self.lanes)
