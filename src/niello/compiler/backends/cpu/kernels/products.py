"""Generates a product's kernel: the loops around the register tile, the packing before it and the epilogue after.

A work item is one panel of columns for one block of rows. Items of one block are neighbours, so its left operand is
packed once and stays in L2 while the panels stream past.
"""

from __future__ import annotations

from niello.compiler.backends.cpu import product, tiling
from niello.compiler.backends.cpu.kernels import dots, frame
from niello.compiler.backends.cpu.kernels.blocks import Block, RowBlocks
from niello.compiler.backends.cpu.kernels.dots import DotTile
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.tiles import LINE_BYTES, Tile
from niello.compiler.backends.cpu.product import Product
from niello.compiler.backends.cpu.solvers.products import ProductConfig
from niello.compiler.emit.control import clear, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.abi import Scratch
from niello.runtime.devices.cpu.target import CpuTarget

_MOST_KEPT_PANELS = 8


def generate(signature: Signature, target: CpuTarget, perf_config: ProductConfig | None = None) -> Generated:
    problem = product.lower(signature, target)
    return _Generator(problem, perf_config or _heuristic(problem, target), target).generate(signature)


def _heuristic(problem: Product, target: CpuTarget) -> ProductConfig:
    itemsize = problem.dtype.itemsize
    tile_rows = tiling.usual_tile_rows(target, problem.width // target.lanes(itemsize))
    depth = problem.depth if isinstance(problem.depth, int) else 256
    fitting_rows = target.l2_bytes // 2 // (max(depth, 1) * itemsize)
    block_rows = min(max(fitting_rows, 54), 256)
    return ProductConfig(512, block_rows // tile_rows * tile_rows, tile_rows, unroll=4)


class _Generator:
    def __init__(self, problem: Product, config: ProductConfig, target: CpuTarget) -> None:
        self.problem, self.config = problem, config
        self.copy_width = 4 * target.lanes(problem.dtype.itemsize)
        tallest = Tile(problem.dtype, config.tile_rows, problem.width, config.unroll)
        if problem.dot:
            tallest = DotTile(**vars(tallest), dot=problem.dot, lanes=dots.lanes(problem.dot, target))
        is_even = problem.batch.extent * problem.panel.extent % 2 == 0
        self.blocks = RowBlocks(problem.row.extent, tallest, config.block_rows, in_pairs=not is_even)
        self.passes = dims.maximum(dims.ceil_div(problem.depth, config.block_depth), 1)
        # A lone tile uses nothing twice, and its streams gain from being long. Two passes of a panel must fit L2.
        longest = max(config.block_depth, target.l2_bytes // 2 // (problem.width * problem.dtype.itemsize))
        self.lone_passes = dims.maximum(dims.ceil_div(problem.depth, longest), 1)
        # Many short blocks of rows would each pack the same few panels again. The memo is free if no row is packed.
        right_bytes = problem.depth * problem.columns * problem.dtype.itemsize
        is_small = dims.at_most(problem.panel.extent, _MOST_KEPT_PANELS) and dims.at_most(right_bytes, target.l2_bytes)
        self.keeps_right = is_small and problem.right.start is None and problem.left.start is not None

    def generate(self, signature: Signature) -> Generated:
        problem = self.problem
        tile_size, block_rows = self.config.tile_rows * problem.width, self.config.block_rows
        packed_panels = problem.panel.extent if self.keeps_right else 1
        lengths: dict[str, Dim] = {
            "zeros": tile_size,
            "sums": tile_size,
            "partial": 0 if self.passes == 1 else block_rows * problem.width,
            "right": 0 if problem.right.start else problem.depth * problem.width * packed_panels,
            "left": 0 if problem.left.start else dims.minimum(block_rows, problem.row.extent) * problem.depth,
        }
        with frame.kernel(signature, {name: (problem.dtype, n) for name, n in lengths.items()}, SCALAR) as kernel:
            clear(kernel.scratch["zeros"], tile_size, problem.width)
            for item in each(kernel.begin, kernel.end):
                self._item(kernel, item)
        items = problem.batch.extent * self.blocks.count * problem.panel.extent
        # A tile does several times as many operations a cycle as a plain loop.
        work = problem.batch.extent * problem.row.extent * problem.columns * (problem.depth // 4 + 2)
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, self.blocks.variants)

    def _item(self, kernel: Frame, item: Reg) -> None:
        problem, scope = self.problem, kernel.scope
        panels, blocks = map(scope.index, (problem.panel.extent, self.blocks.count))
        row_block = item // panels
        scope = scope.bind({problem.batch: row_block // blocks, problem.panel: item % panels})
        block = Block(self.blocks, scope, row_block % blocks)
        left = self._left(kernel, scope, row_block, block.begin, block.end)
        right = self._right(kernel, scope)
        depth, passes, row_stride = map(scope.index, (problem.depth, self.passes, problem.row_stride))
        passes = block.tile_count.equals(1).select(scope.index(self.lone_passes), passes)
        pass_depth = (depth + passes - 1) // passes
        # The tiles share out the prefetching of the next part of a constant, so that it overlaps all their work.
        prefetched = problem.width if problem.right.start or self.keeps_right else 0
        pace = (prefetched + block.tile_count - 1) // block.tile_count
        for number in each(0, passes):
            done = number * pass_depth
            steps = pass_depth.min(depth - done).max(0)
            part = right + done * problem.width
            is_last = number.equals(passes - 1)
            for turn, top, bottom in block.tiles():
                partial = kernel.scratch["partial"] + (top - block.begin) * problem.width
                start = kernel.scratch["zeros"].where(number.equals(0), partial)
                sums = kernel.scratch["sums"].where(is_last, partial)
                ahead = part + steps * (problem.width + turn * pace)
                rows_start = left + ((top - block.begin) * row_stride + done * problem.fields)
                with when(is_last):
                    self._prefetch_epilogue(scope, top, bottom)
                self.blocks.multiply(bottom - top, rows_start, part, start, sums, ahead, steps, row_stride, pace)
                with when(is_last):
                    self._epilogue(scope, kernel.scratch["sums"], top, bottom)

    def _left(self, kernel: Frame, scope: Scope, row_block: Reg, first_row: Reg, end_row: Reg) -> Pointer:
        problem = self.problem
        if problem.left.start:
            return scope.bind({problem.row: first_row}).pointer(problem.left.start)
        packed = kernel.scratch["left"]
        with when(kernel.head[Scratch.MEMO].differs(row_block + 1)):
            kernel.head[Scratch.MEMO] = row_block + 1
            for row in each(first_row, end_row):
                inner = scope.bind({problem.row: row})
                destination = packed + (row - first_row) * inner.index(problem.depth)
                if problem.dot:
                    for word in each(inner.index(problem.depth - 1).max(0), inner.index(problem.depth)):
                        destination[word] = 0  # A ragged depth leaves a part of the last word unwritten.
                inner = inner.bind(left_row=destination.cast(problem.left_type))
                inner.nest(problem.left.loops, problem.left.pack, self.copy_width)
        return packed.cast(problem.left_type)

    def _right(self, kernel: Frame, scope: Scope) -> Pointer:
        problem = self.problem
        if problem.right.start:
            return scope.pointer(problem.right.start)
        if not self.keeps_right:
            self._pack_panel(scope, kernel.scratch["right"])
            return kernel.scratch["right"]
        # The memo holds the matrix, and a bit for each of its panels that this thread has packed.
        matrix, panel = scope.index(problem.batch), scope.index(problem.panel)
        memo, bit = kernel.head[Scratch.MEMO], constant(1) << panel
        memo = (memo >> _MOST_KEPT_PANELS).equals(matrix).select(memo, matrix << _MOST_KEPT_PANELS)
        packed = kernel.scratch["right"] + panel * scope.index(problem.depth * problem.width)
        with when((memo & bit).equals(0)):
            kernel.head[Scratch.MEMO] = memo | bit
            self._pack_panel(scope.bind(right=packed), packed)
        return packed

    def _pack_panel(self, scope: Scope, packed: Pointer) -> None:
        problem, step = self.problem, self.problem.right.loops[0]
        columns = self._columns(scope)
        # The unused columns are multiplied too, and stale subnormal numbers in them would be slow.
        with when(columns < problem.width):
            clear(packed, scope.bind().index(problem.depth * problem.width), problem.width)
        for row in scope.steps(step, SCALAR):
            for lanes in row.steps(problem.lane, problem.width, (0, columns), masked=self._is_ragged):
                lanes.run(problem.right.pack)

    def _epilogue(self, scope: Scope, sums: Pointer, top: Reg, bottom: Reg) -> None:
        problem = self.problem
        columns = self._columns(scope.bind())
        for row in each(top, bottom):
            inner = scope.bind({problem.row: row}, sums=sums + (row - top) * problem.width)
            inner.lift(problem.epilogue)
            for lanes in inner.steps(problem.lane, problem.width, (0, columns), masked=self._is_ragged):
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
