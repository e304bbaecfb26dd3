"""Generates a product's kernel: the loops around the register tile, the packing before it and the epilogue after.

A work item is one tile of one panel of columns. The items of a block of rows are neighbours, so a thread packs its left
operand once, and that stays in L2 while the panels stream past.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from niello.compiler.backends.cpu import product, tiling
from niello.compiler.backends.cpu.kernels import frame, left_rows
from niello.compiler.backends.cpu.kernels.blocks import Block, RowBlocks
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.tiles import LINE_BYTES, Tile
from niello.compiler.backends.cpu.product import Product
from niello.compiler.backends.cpu.solvers.products import ProductConfig
from niello.compiler.emit.control import clear, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops import strides
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.abi import Scratch
from niello.runtime.devices.cpu.target import CpuTarget

_MOST_KEPT_PANELS = 8
_STAMPS_AT_ONCE = 8


def generate(signature: Signature, target: CpuTarget, perf_config: ProductConfig | None = None) -> Generated:
    problem = product.lower(signature, target)
    return _Generator(problem, perf_config or _heuristic(problem, target), target).generate(signature)


def _heuristic(problem: Product, target: CpuTarget) -> ProductConfig:
    itemsize = problem.dtype.itemsize
    tile_rows = tiling.usual_tile_rows(target, problem.width // target.lanes(itemsize))
    depth = problem.depth if isinstance(problem.depth, int) else 256
    depth = 2 * problem.taps.length if problem.taps else depth  # Neighbours share most of their pixels.
    fitting_rows = target.l2_bytes // 2 // (max(depth, 1) * itemsize)
    block_rows = min(max(fitting_rows, 54), 256)
    return ProductConfig(512, block_rows // tile_rows * tile_rows, tile_rows, unroll=4)


class _Generator:
    def __init__(self, problem: Product, config: ProductConfig, target: CpuTarget) -> None:
        self.problem, self.config = problem, config
        tallest = Tile(problem.dtype, config.tile_rows, problem.width, config.unroll)
        self.left = left_rows.choose(problem, tallest, target)
        self.blocks = RowBlocks(problem.row.extent, self.left.tile, config.block_rows)
        self.step = math.gcd(problem.width, 4 * target.lanes(4))  # LLVM is poor at three vectors in one.
        self.passes = self._count_passes(config.block_depth)
        # A lone tile uses nothing twice, and its streams gain from being long. Two passes of a panel must fit L2.
        longest = max(config.block_depth, target.l2_bytes // 2 // (problem.width * problem.dtype.itemsize))
        self.lone_passes = self._count_passes(longest)
        # Many short blocks of rows would each pack the same few panels again.
        right_bytes = problem.depth * problem.columns * problem.dtype.itemsize
        is_small = dims.at_most(problem.panel.extent, _MOST_KEPT_PANELS) and dims.at_most(right_bytes, target.l2_bytes)
        self.keeps_right = is_small and problem.right.start is None

    def _count_passes(self, longest: int) -> Dim:
        return dims.maximum(dims.ceil_div(self.left.depth, max(longest // self.left.words, 1)), 1)

    def generate(self, signature: Signature) -> Generated:
        problem = self.problem
        tile_size, block_rows = self.config.tile_rows * problem.width, self.config.block_rows
        packed_panels = problem.panel.extent if self.keeps_right else 1
        zeros = dims.round_up(max(tile_size, self.left.words), problem.width)
        lengths: dict[str, Dim] = {
            "zeros": zeros,
            "sums": tile_size,
            "partial": 0 if self.passes == 1 else block_rows * problem.width,
            "right": 0 if problem.right.start else problem.depth * problem.width * packed_panels,
            "left": dims.minimum(self.blocks.most_tiles, self.blocks.tiles) * self.left.scratch,
        }
        scratch = {name: (problem.dtype, length) for name, length in lengths.items()}
        # Which panel, and which tile of the left operand, this thread has packed into each place.
        stamps = _MOST_KEPT_PANELS + self.blocks.most_tiles
        with frame.kernel(signature, {**scratch, "stamps": (INT64, stamps + _STAMPS_AT_ONCE)}, SCALAR) as kernel:
            scope = kernel.scope.bind()
            with when(kernel.head[Scratch.MEMO].equals(0)):
                kernel.head[Scratch.MEMO] = 1
                clear(kernel.scratch["zeros"], scope.bind().index(zeros), problem.width)
                if not (problem.left.start and problem.right.start):
                    clear(kernel.scratch["stamps"], stamps, _STAMPS_AT_ONCE)
            for matrix, panel, block in self.blocks.runs(
                scope, scope.index(problem.panel.extent), kernel.begin, kernel.end
            ):
                self._run(kernel, scope.bind({problem.batch: matrix, problem.panel: panel}), block)
        items = problem.batch.extent * self.blocks.tiles * problem.panel.extent
        # A tile does several times as many operations a cycle as a plain loop.
        work = problem.batch.extent * problem.row.extent * problem.columns * (problem.depth // 4 + 2)
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, self.blocks.variants)

    def _run(self, kernel: Frame, scope: Scope, block: Block) -> None:
        problem = self.problem
        if not problem.left.start:
            self._prepare_left(kernel, scope, block)
        right = self._right(kernel, scope)
        depth, passes, stride = map(scope.index, (self.left.depth, self.passes, self.left.stride))
        passes = scope.index(self.blocks.tiles).equals(1).select(scope.index(self.lone_passes), passes)
        pass_depth = (depth + passes - 1) // passes
        # The tiles share out the prefetching of the next part of a constant, so that it overlaps all their work.
        prefetched = problem.width if problem.right.start or self.keeps_right else 0
        pace = (prefetched + block.tile_count - 1) // block.tile_count
        for number in each(0, passes):
            done = number * pass_depth
            steps = pass_depth.min(depth - done).max(0)
            part = right + done * (self.left.words * problem.width)
            is_last = number.equals(passes - 1)
            for turn, top, bottom in block.tiles():
                partial = kernel.scratch["partial"] + (top - block.begin) * problem.width
                start = kernel.scratch["zeros"].where(number.equals(0), partial)
                sums = kernel.scratch["sums"].where(is_last, partial)
                ahead = part + steps * self.left.words * (problem.width + turn * pace)
                rows = self.left.start(scope, top, self._left_scratch(kernel, scope, block.skipped + turn), done)
                with when(is_last):
                    self._prefetch_epilogue(scope, top, bottom)
                self.blocks.multiply(bottom - top, rows, part, start, sums, ahead, steps, stride, pace)
                with when(is_last):
                    self._epilogue(scope, kernel.scratch["sums"], top, bottom)

    def _prepare_left(self, kernel: Frame, scope: Scope, block: Block) -> None:
        earlier = scope.index(self.problem.batch * self.blocks.tiles) + block.first_tile
        for turn, top, bottom in block.tiles():
            with _unless_stamped(kernel, block.skipped + turn + _MOST_KEPT_PANELS, earlier + turn):
                own = self._left_scratch(kernel, scope, block.skipped + turn)
                self.left.prepare(scope.bind(), top, bottom, own, kernel.scratch["zeros"])

    def _left_scratch(self, kernel: Frame, scope: Scope, tile: Reg) -> Pointer:
        return kernel.scratch["left"] + tile * scope.bind().index(self.left.scratch)

    def _right(self, kernel: Frame, scope: Scope) -> Pointer:
        problem = self.problem
        if problem.right.start:
            return scope.pointer(problem.right.start)
        place = scope.index(problem.panel if self.keeps_right else 0)
        packed = kernel.scratch["right"] + place * scope.index(problem.depth * problem.width)
        with _unless_stamped(kernel, place, scope.index(problem.batch * problem.panel.extent + problem.panel)):
            self._pack_panel(scope.bind(right=packed), packed)
        return packed

    def _pack_panel(self, scope: Scope, packed: Pointer) -> None:
        problem, step = self.problem, self.problem.right.loops[0]
        columns = self._columns(scope)
        # The unused columns are multiplied too, and stale subnormal numbers in them would be slow.
        with when(columns < problem.width):
            clear(packed, scope.bind().index(problem.depth * problem.width), problem.width)
        for row in scope.steps(step, SCALAR):
            for lanes in row.steps(problem.lane, self.step, (0, columns), masked=self._is_ragged):
                lanes.run(problem.right.pack)

    def _epilogue(self, scope: Scope, sums: Pointer, top: Reg, bottom: Reg) -> None:
        problem = self.problem
        columns = self._columns(scope.bind())
        # A panel of a transposed convolution may hold the channels of several pixels.
        loops, in_runs = strides.tidy([problem.lane], problem.epilogue, problem.new_variable)
        for row in each(top, bottom):
            inner = scope.bind({problem.row: row}, sums=sums + (row - top) * problem.width)
            if len(loops) > 1 and not self._is_ragged:
                inner.nest(loops, in_runs, self.step)
                continue
            inner.lift(problem.epilogue)
            for lanes in inner.steps(problem.lane, self.step, (0, columns), masked=self._is_ragged):
                lanes.run(problem.epilogue)

    def _prefetch_epilogue(self, scope: Scope, top: Reg, bottom: Reg) -> None:
        """The lines that it will read and write arrive while the tile is computed, so that it waits for none."""
        problem = self.problem
        for row in each(top, bottom):
            for lane in range(0, problem.width, LINE_BYTES // problem.dtype.itemsize):
                inner = scope.bind({problem.row: row, problem.lane: constant(lane)})
                for stream in problem.streams:
                    inner.pointer(stream).prefetch()

    @property
    def _is_ragged(self) -> bool:
        return self.problem.columns % self.problem.width != 0

    def _columns(self, scope: Scope) -> Reg:
        problem = self.problem
        if not self._is_ragged:
            return constant(problem.width)
        return scope.index(problem.columns - problem.panel * problem.width).min(problem.width)


@contextmanager
def _unless_stamped(kernel: Frame, place: Reg, number: Reg) -> Iterator[None]:
    stamps = kernel.scratch["stamps"]
    with when(stamps[place].differs(number + 1)):
        stamps[place] = number + 1
        yield
