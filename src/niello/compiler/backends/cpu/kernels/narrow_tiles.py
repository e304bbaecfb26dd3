"""Register tiles that read a narrow matrix as it is packed, and unpack it in registers.

A short tile takes a whole panel's width at once and waits for memory. A tall one takes as many columns at a time as its
accumulators allow, and waits for the multiplications.
"""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from mlir import ir
from mlir.dialects import llvm

from niello.compiler.backends.cpu.kernels import dots
from niello.compiler.backends.cpu.kernels.dot_tiles import as_written
from niello.compiler.backends.cpu.kernels.tiles import LINE_BYTES, Tile
from niello.compiler.backends.cpu.tiling import Dot
from niello.compiler.emit import control
from niello.compiler.emit.control import Local, each
from niello.compiler.emit.pointers import BYTE, Pointer
from niello.compiler.emit.registers import Reg, constant, word
from niello.ir.dtypes import FLOAT32, INT32
from niello.ir.narrow import CHUNK, EACH_BYTE, PANEL, STEP, STEPS, WORD, Format
from niello.ir.primitives.narrow import BLOCK_WORDS, HALF_SUMS, LARGEST_BYTE, SCALE, SUM

_FUSED_DOTS = ("vpdpbusd", "sdot")
_MOST_UNROLLED_LINES = 4
_FEWEST_CHAINS = 8  # Of dependent multiplications, to keep two units busy that take four cycles for each.

Cell = tuple[int, int]  # A row of the tile, and the first column of one of its vectors.


@dataclass(frozen=True)
class NarrowTile(Tile):
    """sums[rows, 32] = left[rows, depth] @ a panel, `width` columns at a time and `unroll` rows of it in a round.

    It is called with the left operand, the panel, the sums and what to prefetch, and then the depth, the two row
    strides, and the bytes by which the prefetching advances in a round.
    """

    format: Format
    lanes: int
    accumulators: int

    @property
    def name(self) -> str:
        return f"{type(self).__name__}_{self.rows}_{zlib.crc32(repr(self).encode()):x}"

    @property
    def round_bytes(self) -> int:
        return self.format.record.itemsize * self.unroll // self.format.depth

    @property
    def passes(self) -> int:
        return PANEL // self.width

    def shortened(self, rows: int) -> Self:
        vectors = 1 << max(self.accumulators // rows, 1).bit_length() - 1
        return replace(self, rows=rows, width=min(vectors * self.lanes, PANEL))

    def payload(self) -> ir.Module:
        module = ir.Module.create()
        parameters: list[control.Parameter] = [*["pointer"] * 4, *["word"] * 4]  # type: ignore[list-item]
        with ir.InsertionPoint(module.body), control.function(self.name, parameters) as arguments:
            left, panel, sums, ahead, depth, left_stride, sums_stride, pace = arguments
            lefts = [left.cast(FLOAT32) + row * left_stride for row in range(self.rows)]
            prefetched = Local(0)

            def rounds(first_column: Reg) -> Iterator[tuple[Reg, _Record]]:
                for start in each(0, depth, self.format.depth if self.format.bits else self.unroll):
                    record = panel.cast(BYTE) + start // self.format.depth * self.format.record.itemsize
                    is_one_round = self.format.depth <= self.unroll
                    for within in [constant(0)] if is_one_round else each(0, self.format.depth, self.unroll):
                        for line in self._lines(pace // self.passes):
                            (ahead.cast(BYTE) + (prefetched.get() + line)).prefetch(keep=2)
                        prefetched.set(prefetched.get() + pace // self.passes)
                        yield start + within, _Record(self, record, within, first_column)

            for column in each(0, PANEL, self.width):
                cells = {x: sums.cast(FLOAT32) + (x[0] * sums_stride + column + x[1]) for x in self.cells}
                self.multiply(lefts, rounds(column), cells)
        return module

    def schedule(self) -> ir.Module:
        return as_written()

    def _lines(self, count: Reg) -> Iterable[Reg | int]:
        """A loop pays only where several tiles may share out many lines."""
        most = range(0, -(-self.round_bytes // self.passes), LINE_BYTES)
        return each(0, count, LINE_BYTES) if len(most) > _MOST_UNROLLED_LINES and self.rows > 2 else most

    @property
    def columns(self) -> range:
        return range(0, self.width, self.lanes)

    @property
    def cells(self) -> list[Cell]:
        return [(row, column) for row in range(self.rows) for column in self.columns]

    def multiply(self, lefts: list[Pointer], rounds: Iterator[tuple[Reg, _Record]], sums: dict[Cell, Pointer]) -> None:
        """The left operand is float32."""
        chains = min(max(_FEWEST_CHAINS // len(sums), 1), self.unroll)
        totals = {cell: [Local(constant(0, FLOAT32, self.lanes)) for _ in range(chains)] for cell in sums}
        for position, record in rounds:
            for k in range(self.unroll):
                weights = {column: record.weights(k, column) for column in self.columns}
                for row, left in enumerate(lefts):
                    factor = left[position + k]
                    for column in self.columns:
                        total = totals[row, column][k % chains]
                        total.set(weights[column].fma(factor, total.get()))
        for cell, place in sums.items():
            place.store(functools.reduce(operator.add, (total.get() for total in totals[cell])))


@dataclass(frozen=True)
class RoundedTile(NarrowTile):
    """The left operand is rounded blocks, and a round is one of them. Its integer sums are scaled into memory."""

    dot: Dot

    def multiply(self, lefts: list[Pointer], rounds: Iterator[tuple[Reg, _Record]], sums: dict[Cell, Pointer]) -> None:
        form = self.format
        run = min(STEPS, *(field.span // STEP for field in form.fields))  # So many steps share their scales.
        for place in sums.values():
            place.store(constant(0, FLOAT32, self.lanes))
        for position, record in rounds:
            blocks = [left + position // CHUNK * BLOCK_WORDS for left in lefts]
            for first in range(0, STEPS, run):
                totals = self._dots(blocks, record, range(first, first + run))
                parts = {column: form.split(record.fields(first * STEP, column)) for column in self.columns}
                for row, block in enumerate(blocks):
                    factor = block[SCALE]
                    count = block[SUM if run == STEPS else HALF_SUMS + first // run].spread(self.lanes)
                    for column, (scale, zero, offset) in parts.items():
                        total = totals[row, column].to(FLOAT32)
                        if form.zero or self._bias:
                            total = total - count * (zero - self._bias)
                        total = total * scale if offset is None else total.fma(scale, count * offset)
                        place = sums[row, column]
                        place.store(total.fma(factor, place.load(self.lanes)))

    @property
    def _bias(self) -> int:
        """What is taken from each code, for an instruction that reads it as signed."""
        return 128 if self.dot.instruction == "sdot" and self.format.bits == 8 else 0

    def _dots(self, blocks: list[Pointer], record: _Record, steps: range) -> dict[Cell, Reg]:
        def operands(some: range, shift: int = 0, mask: int = 0) -> Iterator[tuple[Cell, Reg, Reg]]:
            for step in some:
                codes = {column: record.codes(step, column) for column in self.columns}
                codes = {column: x >> shift & mask * EACH_BYTE if mask else x for column, x in codes.items()}
                for row, block in enumerate(blocks):
                    four = block.cast(INT32)[step].spread(self.lanes)
                    yield from (((row, column), x, four) for column, x in codes.items())

        totals = dict.fromkeys(self.cells, constant(0, INT32, self.lanes))
        if self.dot.matrix_instruction:
            for step in steps[::2]:
                pairs_of_codes = {
                    x: [record.codes(step + k, x) ^ self._bias * EACH_BYTE for k in range(2)] for x in self.columns
                }
                totals = dots.add_steps(self.dot, totals, [x.cast(INT32) + step for x in blocks], pairs_of_codes)
            return dots.by_rows(self.dot, totals)
        if self.dot.instruction in _FUSED_DOTS:
            for cell, codes, four in operands(steps):
                totals[cell] = dots.add_products(self.dot, totals[cell], codes ^ self._bias * EACH_BYTE, four)
            return totals
        # Products are added as int16 for as long as they are sure to fit. Whole bytes never are, so they go in halves.
        bits, digits = (4, [(0, 15), (4, 15)]) if self.format.bits == 8 else (self.format.bits, [(0, 0)])
        longest = (2**15 - 1) // (2 * LARGEST_BYTE * (2**bits - 1))
        for shift, mask in digits:
            if shift:
                _forget_loads()
            for first in range(0, len(steps), longest):
                pairs: dict[Cell, Reg] = {}
                for cell, codes, four in operands(steps[first : first + longest], shift, mask):
                    products = dots.multiply_bytes(self.dot, codes, four)
                    pairs[cell] = self._pinned(pairs[cell] + products) if cell in pairs else products
                totals = {cell: totals[cell] + dots.add_pairs(self.dot, x, 1 << shift) for cell, x in pairs.items()}
        return totals

    def _pinned(self, total: Reg) -> Reg:
        """LLVM would reorder a chain of integer sums, and keep all their terms until the end."""
        constraints = "=v,0" if self.dot.instruction == "pmaddubsw" else "=w,0"
        return replace(total, value=llvm.inline_asm(total.value.type, [total.value], "", constraints))


def _forget_loads() -> None:
    """Loading a value again costs less than the spill that would keep it."""
    llvm.inline_asm(None, [], "", "~{memory}", has_side_effects=True)


@dataclass(frozen=True)
class _Record:
    """Reads vectors from a record. Rows count from `row`, which begins a round, and columns from `column`."""

    tile: NarrowTile
    start: Pointer
    row: Reg
    column: Reg

    def fields(self, row: int, column: int) -> list[Reg]:
        form, values = self.tile.format, []
        for number, field in enumerate(form.fields):
            place = (self.row // field.span + row // field.span) * PANEL + self.column + column
            values.append(((self.start + form.start(number)).cast(field.dtype) + place).load(self.tile.lanes))
        return [value.to(FLOAT32) for value in values]

    def codes(self, step: Reg | int, column: int) -> Reg:
        """A step of the current chunk."""
        form, parts = self.tile.format, []
        chunk = (self.start + form.start(len(form.fields))).cast(WORD) + self.row // CHUNK * (form.bits * PANEL)
        for plane in form.planes:
            number, shift = plane.place(step)
            bits = (chunk + (number * PANEL + self.column + column)).load(self.tile.lanes)
            if isinstance(shift, int):
                bits = bits >> shift - plane.low if shift >= plane.low else bits << plane.low - shift
            else:
                bits = bits >> word(shift).to(WORD) << plane.low
            parts.append(bits & (plane.mask << plane.low) * EACH_BYTE)
        return functools.reduce(operator.or_, parts)

    def weights(self, row: int, column: int) -> Reg:
        form, code = self.tile.format, None
        if form.bits:
            code = (self.codes(self.row // STEP % STEPS, column) >> 8 * row & 0xFF).bits_as(INT32).to(FLOAT32)
        weights: Reg = form.weight(code, self.fields(row, column))
        return weights
