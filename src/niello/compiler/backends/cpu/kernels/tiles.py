"""The register tile at the heart of every product: a `linalg.matmul` and the schedule that makes it fast."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

from mlir import ir

from niello.compiler.emit import control, schedules
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, mlir_type
from niello.ir.dtypes import DType

LINE_BYTES = 64
# A core draws more from memory along several runs of addresses than along one.
_STREAMS = 8

# Each operand is a bare pointer. A `memref<?xf32>` argument would switch off the bare-pointer convention.
_PAYLOAD = """
!pointer = memref<1x{f}>
!left = memref<{rows}x?x{f}, strided<[?, 1]>>
!right = memref<?x{width}x{f}, strided<[{width}, 1]>>
!ahead = memref<?x{width}x{f}, strided<[?, 1]>>
!sums = memref<{rows}x{width}x{f}, strided<[{width}, 1]>>
!a = tensor<{rows}x?x{f}>
!b = tensor<?x{width}x{f}>
!c = tensor<{rows}x{width}x{f}>

func.func @{name}(%left: !pointer, %right: !pointer, %start: !pointer, %sums: !pointer, %ahead: !pointer,
                  %depth: index, %row_stride: index, %pace: index) {{
  %rows = memref.reinterpret_cast %left to offset: [0], sizes: [{rows}, %depth], strides: [%row_stride, 1]
      : !pointer to !left
  %panel = memref.reinterpret_cast %right to offset: [0], sizes: [%depth, {width}], strides: [{width}, 1]
      : !pointer to !right
  %before = memref.reinterpret_cast %start to offset: [0], sizes: [{rows}, {width}], strides: [{width}, 1]
      : !pointer to !sums
  %after = memref.reinterpret_cast %sums to offset: [0], sizes: [{rows}, {width}], strides: [{width}, 1]
      : !pointer to !sums
  %a = bufferization.to_tensor %rows restrict : !left to !a
  %b = bufferization.to_tensor %panel restrict : !right to !b
  {prefetching}
  %zero = arith.constant 0.0 : {f}
  %empty = tensor.empty() : !c
  %zeros = linalg.fill ins(%zero : {f}) outs(%empty : !c) -> !c
  %product = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !c) -> !c
  %c = bufferization.to_tensor %before restrict : !sums to !c
  %d = bufferization.to_tensor %after restrict writable : !sums to !c
  %total = linalg.add ins(%product, %c : !c, !c) outs(%d : !c) -> !c
  bufferization.materialize_in_destination %total in writable %after : (!c, !sums) -> ()
  return
}}
"""
# The schedule fuses this loop with the product's, which needs the very same bound.
_PREFETCHING = """
  %next = memref.reinterpret_cast %ahead to offset: [0], sizes: [%depth, {width}], strides: [%pace, 1]
      : !pointer to !ahead
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %streams = arith.constant {streams} : index
  %steps = tensor.dim %a, %c1 : !a
  scf.for %step = %c0 to %steps step %c1 {{
    %stream = arith.remui %step, %streams : index
    %length = arith.divui %depth, %streams : index
    %first = arith.muli %stream, %length : index
    %within = arith.divui %step, %streams : index
    %place = arith.addi %first, %within : index
    {lines}
  }}
"""
_PREFETCH = """
    %column{line} = arith.constant {column} : index
    memref.prefetch %next[%place, %column{line}], read, locality<2>, data : !ahead
"""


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
        """The `linalg` bindings take longer to import than a tile takes to compile, so it is text."""
        element = mlir_type(self.dtype)
        lines = (
            _PREFETCH.format(line=k, column=k * LINE_BYTES // self.dtype.itemsize) for k in range(self.prefetched_lines)
        )
        loop = _PREFETCHING.format(streams=self.streams, lines="".join(lines), width=self.width) if self.streams else ""
        return ir.Module.parse(
            _PAYLOAD.format(name=self.name, f=element, rows=self.rows, width=self.width, prefetching=loop)
        )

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
