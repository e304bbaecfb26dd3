"""The three ways in which a product's tiles get their rows: in place, packed, or through a table of taps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.kernels import dots
from niello.compiler.backends.cpu.kernels.dot_tiles import DotTile, TapTile, for_floats
from niello.compiler.backends.cpu.kernels.tiles import Tile
from niello.compiler.backends.cpu.product import Product, Taps
from niello.compiler.emit.control import each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, lane_numbers
from niello.ir import dims
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import INT64
from niello.ir.terms import Load
from niello.runtime.devices.cpu.target import CpuTarget

_ADDRESSES_IN_A_LINE = 8


def choose(problem: Product, tallest: Tile, target: CpuTarget) -> Rows:
    if problem.taps:
        return TapRows(problem, tallest, target, problem.taps)
    return (Rows if problem.left.start else PackedRows)(problem, tallest, target)


class Rows:
    """Where they lie. A `tile` counts to `depth` in steps of so many `words`, and is told the `stride`."""

    def __init__(self, problem: Product, tallest: Tile, target: CpuTarget) -> None:
        self.problem, self.tile = problem, for_floats(tallest, target)
        if problem.dot:
            self.tile = DotTile(**vars(tallest), dot=problem.dot, lanes=dots.lanes(problem.dot, target))
        self.depth, self.words, self.stride = problem.depth, 1, problem.row_stride
        self.scratch: Dim = 0  # For each tile, counted in the product's type.

    def prepare(self, scope: Scope, top: Reg, bottom: Reg, scratch: Pointer, zeros: Pointer) -> None:
        """Fill a tile's scratch memory, once for all the panels."""

    def start(self, scope: Scope, top: Reg, scratch: Pointer, done: Reg) -> Pointer:
        assert self.problem.left.start
        return scope.bind({self.problem.row: top}).pointer(self.problem.left.start) + done * self.problem.fields


class PackedRows(Rows):
    def __init__(self, problem: Product, tallest: Tile, target: CpuTarget) -> None:
        super().__init__(problem, tallest, target)
        self.scratch, self._copy_width = tallest.rows * problem.depth, 4 * target.lanes(problem.dtype.itemsize)

    def prepare(self, scope: Scope, top: Reg, bottom: Reg, scratch: Pointer, zeros: Pointer) -> None:
        problem, depth = self.problem, scope.index(self.depth)
        for row in each(top, bottom):
            destination = scratch + (row - top) * depth
            if problem.dot:
                for word in each((depth - 1).max(0), depth):
                    destination[word] = 0  # A ragged depth leaves a part of the last word unwritten.
            inner = scope.bind({problem.row: row}, left_row=destination.cast(problem.left_type))
            inner.nest(problem.left.loops, problem.left.pack, self._copy_width)

    def start(self, scope: Scope, top: Reg, scratch: Pointer, done: Reg) -> Pointer:
        return scratch.cast(self.problem.left_type) + done * self.problem.fields


class TapRows(Rows):
    """For each tap of a convolution, a table has an entry with the address of each row's pixel.

    That of a pixel in the padding leads to zeros. An entry that would have no others is null, and is skipped.
    A step of the depth is a whole tap.
    """

    def __init__(self, problem: Product, tallest: Tile, target: CpuTarget, taps: Taps) -> None:
        super().__init__(problem, tallest, target)
        self._taps, self._entry = taps, dims.evaluate(dims.round_up(tallest.rows, _ADDRESSES_IN_A_LINE), {})
        dot = problem.dot or tiling.FMA
        self.tile = TapTile(**vars(tallest), dot=dot, lanes=dots.lanes(dot, target), entry=self._entry)
        self.depth, self.words, self.stride = taps.count, taps.length, taps.length
        self.scratch = taps.count * self._entry * INT64.itemsize // problem.dtype.itemsize

    def prepare(self, scope: Scope, top: Reg, bottom: Reg, scratch: Pointer, zeros: Pointer) -> None:
        taps, rows = self._taps, scope.vector(self.problem.row, top, self._entry, is_whole=True)
        image = scope.pointer(Load(taps.start.dtype, taps.start.buffer, 0)).address
        firsts = [rows.index(index - step).spread(self._entry) for index, step in zip(taps.indices, taps.steps)]
        for inner in _each_tap(scope, taps.loops):
            offset, *margins = (first + inner.index(step) for first, step in zip(firsts, taps.steps))
            addresses, is_inside = image + offset * taps.start.dtype.itemsize, lane_numbers(self._entry) < bottom - top
            for margin in margins:
                is_inside = is_inside & (margin >= 0)
            if margins:
                addresses = is_inside.select(addresses, zeros.address)
            if margins and taps.may_skip:
                addresses = is_inside.any().select(addresses, 0)
            tap = inner.index(dims.flatten(taps.loops, [loop.extent for loop in taps.loops]))
            self.start(inner, top, scratch, tap).store(addresses)

    def start(self, scope: Scope, top: Reg, scratch: Pointer, done: Reg) -> Pointer:
        return scratch.cast(INT64) + done * self._entry


def _each_tap(scope: Scope, loops: Sequence[Variable]) -> Iterator[Scope]:
    if not loops:
        yield scope
        return
    for inner in scope.steps(loops[0], SCALAR):
        yield from _each_tap(inner, loops[1:])
