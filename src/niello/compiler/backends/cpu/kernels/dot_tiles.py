"""Register tiles that are written out, since `linalg` has no form that lowers to a dot product or follows a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from niello.compiler.backends.cpu.kernels.dots import DOUBLED_LANES, add_doubled, add_steps, by_rows, folded
from niello.compiler.backends.cpu.kernels.tiles import LINE_BYTES, Tile
from niello.compiler.backends.cpu.tiling import FMA, Dot
from niello.compiler.emit import control, schedules
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.ir.dtypes import FLOAT32, INT32, INT64
from niello.runtime.devices.cpu.target import CpuTarget


class Run(NamedTuple):
    """So many steps for which each of the rows, and the panel, lie in one piece."""

    rows: Sequence[Pointer]
    right: Pointer
    ahead: Pointer
    depth: Reg


@dataclass(frozen=True)
class DotTile(Tile):
    """Both operands are words of several fields. Its depth counts words, and its row stride fields."""

    dot: Dot
    lanes: int

    @property
    def name(self) -> str:
        return f"dot_{super().name}"

    def payload(self) -> ir.Module:
        module = ir.Module.create()
        parameters: list[control.Parameter] = [*["pointer"] * 5, *["word"] * 3]  # type: ignore[list-item]
        with ir.InsertionPoint(module.body), control.function(self.name, parameters) as arguments:
            left, right, start, sums, ahead = (pointer.cast(INT32) for pointer in arguments[:5])
            columns = range(0, self.width * (1 + self._is_doubled), self.lanes)
            cells = {(row, x): Local(constant(0, self.dtype, self.lanes)) for row in range(self.rows) for x in columns}
            depth, row_stride, pace = arguments[5:]
            for run in self.runs(left, right, ahead, depth, row_stride, pace):
                self._add_run(run, cells, pace)
            totals = {cell: total.get() for cell, total in cells.items()}
            for (number, column), total in (folded(totals) if self._is_doubled else by_rows(self.dot, totals)).items():
                earlier = (start + (number * self.width + column)).cast(self.dtype).load(self.lanes)
                (sums + (number * self.width + column)).cast(self.dtype).store(earlier + total)
        return module

    def runs(self, left: Pointer, right: Pointer, ahead: Pointer, *counts: Reg) -> Iterator[Run]:
        depth, row_stride, _ = counts
        yield Run([left.cast(self.dot.left) + row * row_stride for row in range(self.rows)], right, ahead, depth)

    @property
    def _is_doubled(self) -> bool:
        """With one vector a row, each product would wait for a load of its own, and for the one before it."""
        return self.width == self.lanes == DOUBLED_LANES

    def _add_run(self, run: Run, totals: Mapping[tuple[int, int], Local], pace: Reg) -> None:
        together = 2 if self._is_doubled or (self.dot.matrix_instruction and self.rows > 1) else 1
        add, unroll = add_doubled if self._is_doubled else add_steps, max(self.unroll, together)
        unrolled, rows = run.depth - run.depth % unroll, [row.cast(INT32) for row in run.rows]
        for begin, end, count in [(constant(0), unrolled, unroll), (unrolled, run.depth, 1)]:
            for first in (at + k for at in each(begin, end, count) for k in range(0, count, together)):
                steps = [first, first + 1][: min(together, count)]
                for step in steps if self.streams else ():
                    place = step % self.streams * (run.depth // self.streams) + step // self.streams
                    for line in range(self.prefetched_lines):
                        (run.ahead + (place * pace + line * LINE_BYTES // INT32.itemsize)).prefetch(keep=2)
                weights = {
                    x: [(run.right + (step * self.width + x)).load(self.lanes) for step in steps]
                    for x in range(0, self.width, self.lanes)
                }
                before = {cell: total.get() for cell, total in totals.items()}
                for cell, total in add(self.dot, before, [row + first for row in rows], weights).items():
                    totals[cell].set(total)

    def schedule(self) -> ir.Module:
        return as_written()


@dataclass(frozen=True)
class TapTile(DotTile):
    """Its left operand is a table of addresses. Its depth counts taps, and its row stride the words of each."""

    entry: int  # How many addresses the table has for each tap.

    @property
    def name(self) -> str:
        return f"taps_{self.rows}x{self.width}"

    def runs(self, left: Pointer, right: Pointer, ahead: Pointer, *counts: Reg) -> Iterator[Run]:
        taps, length, pace = counts
        for tap in each(0, taps):
            addresses, done = left.cast(INT64) + tap * self.entry, tap * length
            with when(addresses[0].differs(0)):
                rows = [Pointer.at(addresses[row]) for row in range(self.rows)]
                yield Run(rows, right + done * self.width, ahead + done * pace, length)


def for_floats(tile: Tile, target: CpuTarget) -> Tile:
    """The tile itself, unless it gains from taking two steps at once, or LLVM would split its rows badly."""
    lanes = target.lanes(4)
    is_odd = tile.dtype == FLOAT32 and (tile.width == lanes == DOUBLED_LANES or tile.width == 3 * lanes)
    return DotTile(**vars(tile), dot=FMA, lanes=lanes) if is_odd else tile


def as_written() -> ir.Module:
    """The schedule of a tile that needs none."""
    module = ir.Module.create()
    with schedules.sequence(module) as payload:
        schedules.canonicalize(schedules.match(payload, "llvm.func"))
    return module
