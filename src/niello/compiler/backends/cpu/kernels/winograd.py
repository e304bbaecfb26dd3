"""Generates a convolution by Winograd's method. A work item is one panel of outputs for one block of patches.

Once the inputs and the filter are transformed, each point of a patch is an independent matrix product over the
channels. The filter is transformed here, a few channels at a time, and not when the model is built: that costs less
than reading nearly twice as many weights from memory would.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.blocks import Block, RowBlocks
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.tiles import Tile
from niello.compiler.backends.cpu.solvers.winograd import WinogradConfig
from niello.compiler.backends.cpu.winograd import PATCH, SIDE, TAPS, TILE_VECTORS
from niello.compiler.emit.control import branches, clear, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, terms
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Conv
from niello.ir.primitives.movement import read_padded
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.cpu.abi import Scratch, Team
from niello.runtime.devices.cpu.target import CpuTarget

_LINE = 16  # Elements in a cache line.


def generate(signature: Signature, target: CpuTarget, perf_config: WinogradConfig | None = None) -> Generated:
    node = find_product(signature)
    assert node is not None
    return _Generator(signature, node, perf_config or _heuristic(target), target).generate()


def _heuristic(target: CpuTarget) -> WinogradConfig:
    tile_rows = tiling.usual_tile_rows(target, TILE_VECTORS)
    return WinogradConfig(tile_rows, block_tiles=math.ceil(54 / tile_rows), block_depth=64)


class _Generator:
    def __init__(self, signature: Signature, node: Node, config: WinogradConfig, target: CpuTarget) -> None:
        assert isinstance(node.op, Conv)
        image, filter_ = node.inputs
        self.signature, self.config, self.lanes = signature, config, target.lanes(4)
        self.width = TILE_VECTORS * self.lanes
        self.lines = math.ceil(self.width / _LINE)
        self.channels, self.outputs = dims.concrete((image.shape[-1], node.shape[-1]))
        self.depth = min(config.block_depth, self.channels)
        images, height, width = node.shape[:3]
        self.grid = dims.ceil_div(height, PATCH), dims.ceil_div(width, PATCH)
        patches, block_rows = images * dims.product(self.grid), config.block_tiles * config.tile_rows
        self.blocks = RowBlocks(patches, Tile(FLOAT32, config.tile_rows, self.width, 4), block_rows)
        # Each buffer has a plane for each point. The odd line keeps the planes out of each other's cache sets.
        rows = dims.minimum(block_rows, patches)
        sizes = {"inputs": rows * self.depth, "filter": self.depth * self.width, "products": rows * self.width}
        self.planes = {name: dims.round_up(size, 2 * _LINE) + _LINE for name, size in sizes.items()}

        lowering = Lowering(signature)
        extents = images, height, width, self.channels, self.outputs // self.lanes, self.lanes
        self.image, self.y, self.x, self.channel, self.vector, self.lane = map(lowering.fresh.one, extents)
        column = self.vector * self.lanes + self.lane
        # The last patches may hang over the edge, so there are bounds to check there even with no padding.
        self.wide_x = lowering.fresh.one(width + SIDE)
        before, after, zero = (0, *node.op.before, 0), (0, 1, 1, 0), terms.literal(0, FLOAT32)
        self.pixels = [
            read_padded(lowering, image, (self.image, self.y + k, self.wide_x, self.channel), before, after, zero)
            for k in range(SIDE)
        ]
        self.tap = lowering.fresh.one(TAPS**2)
        self.weight = lowering(filter_, (0, self.tap * self.channels + self.channel, column))
        index = (self.image, self.y, self.x, 0, column)
        self.direct = node.op.element(node, index, lowering)
        lowering.given[node] = Load(FLOAT32, "sums", self.lane)
        self.epilogue = lowering.store(0, index_in_output(signature, node, index))

    def generate(self) -> Generated:
        points, panels = SIDE**2, math.ceil(self.outputs / self.width)
        lengths: dict[str, Dim] = {name: points * plane for name, plane in self.planes.items()}
        lengths["filter"] = SIDE * self.planes["filter"]
        lengths["inputs"] *= math.ceil(self.channels / self.depth)
        lengths |= {"zeros": self.config.tile_rows * self.width, "patch": points * self.width}
        with frame.kernel(self.signature, {name: (FLOAT32, n) for name, n in lengths.items()}, SCALAR) as kernel:
            clear(kernel.scratch["zeros"], self.config.tile_rows * self.width, self.width)
            tiles, blocks = kernel.scope.index(self.blocks.tiles), self._block_count(kernel, panels)
            # The launcher deals out an item for each tile, and those that cover the start of a block take all of it.
            for item in each(*((end * blocks + tiles - 1) // tiles for end in (kernel.begin, kernel.end))):
                scope = kernel.scope.bind()
                block, first_vector = Block(self.blocks, scope, item // panels, blocks), item % panels * TILE_VECTORS
                with when(kernel.head[Scratch.MEMO].differs(item // panels + 1)):
                    kernel.head[Scratch.MEMO] = item // panels + 1
                    self._transform_inputs(kernel, scope.bind(), block, first_vector)
                for done in each(0, self.channels, self.depth):
                    for down in each(0, SIDE):
                        self._transform_filter(kernel, scope.bind(), first_vector, done, down)
                        self._multiply(kernel, scope.bind(), block, first_vector, done, down)
                self._transform_products(kernel, scope.bind(), block, first_vector)
        work = self.blocks.rows * points * self.outputs * (self.channels // 4 + 2)
        items = self.blocks.tiles * panels
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, self.blocks.variants)

    def _block_count(self, kernel: Frame, panels: int) -> Reg:
        """Each block transforms the filter again, so there are more than must be only to give idle threads work."""
        threads, fewest = kernel.team[Team.THREADS], kernel.scope.index(self.blocks.count)
        rounds = (fewest * panels + threads - 1) // threads
        return (rounds * threads // panels).min(kernel.scope.index(self.blocks.tiles))

    def _corner(self, scope: Scope, patch: Reg) -> tuple[Reg, Reg, Reg]:
        """The image that a patch is in, and its first row and column there."""
        down, across = map(scope.index, self.grid)
        strip = patch // across
        return strip // down, strip % down * PATCH, patch % across * PATCH

    def _transform_inputs(self, kernel: Frame, scope: Scope, block: Block, first_vector: Reg) -> None:
        """Into [channels // depth, point, patch, depth]: down each column first, and then along each row in place."""
        plane = scope.index(self.planes["inputs"])
        for patch in each(block.begin, block.end):
            self._fetch_first_weights(scope.bind(), first_vector, patch - block.begin, block.end - block.begin)
            image, top, left = self._corner(scope.bind(), patch)
            for done in each(0, self.channels, self.depth):
                start = kernel.scratch["inputs"] + (
                    done // self.depth * SIDE**2 * plane + (patch - block.begin) * self.depth
                )
                steps = (self.channels - done).min(self.depth)
                for across in each(0, SIDE):
                    column = scope.bind({self.image: image, self.y: top, self.wide_x: left + across})
                    for step in each(0, steps, self.lanes):
                        inner = column.vector(self.channel, done + step, self.lanes, is_whole=True)
                        pixels = [inner.value(pixel).spread(self.lanes) for pixel in self.pixels]
                        _store(start + (across * plane + step), SIDE * plane, _of_inputs(pixels))
                for down in each(0, SIDE):
                    for step in each(0, steps, self.lanes):
                        row = start + (down * SIDE * plane + step)
                        _store(row, plane, _of_inputs(self._load(row, plane)))

    def _fetch_first_weights(self, scope: Scope, first_vector: Reg, part: Reg, parts: Reg) -> None:
        """No tile has run yet that would prefetch them, and with many threads they are much of an item's time."""
        if not isinstance(self.weight, Load):
            return
        for row in each(*(end * (TAPS**2 * self.depth) // parts for end in (part, part + 1))):
            place = {self.tap: row % TAPS**2, self.channel: row // TAPS**2, self.vector: first_vector}
            for line in range(self.lines):
                scope.bind({**place, self.lane: constant(line * _LINE)}).pointer(self.weight).prefetch()

    def _transform_filter(self, kernel: Frame, scope: Scope, first_vector: Reg, done: Reg, down: Reg) -> None:
        """One row of points, which stays in L1, into [point, depth, width].

        A ragged panel repeats its last vector, so that nothing stale is multiplied.
        """
        plane, sign = scope.index(self.planes["filter"]), (3 - 2 * down).to(FLOAT32).spread(self.lanes)
        for is_edge in branches(down.equals(0) | down.equals(SIDE - 1)):
            for step in each(0, (self.channels - done).min(self.depth)):
                for number in range(TILE_VECTORS):
                    vector = (first_vector + number).min(self.outputs // self.lanes - 1)
                    inner = self._lanes(scope.bind({self.channel: done + step}), vector)
                    if is_edge:
                        row = self._taps(inner, down.min(TAPS - 1))
                    else:
                        above, middle, below = (self._taps(inner, constant(k)) for k in range(TAPS))
                        row = [b.fma(sign, a + c) for a, b, c in zip(above, middle, below)]
                    _store(kernel.scratch["filter"] + (step * self.width + number * self.lanes), plane, _of_filter(row))

    def _taps(self, scope: Scope, row: Reg) -> list[Reg]:
        return [scope.bind({self.tap: row * TAPS + k}).value(self.weight).spread(self.lanes) for k in range(TAPS)]

    def _multiply(self, kernel: Frame, scope: Scope, block: Block, first_vector: Reg, done: Reg, down: Reg) -> None:
        inputs, filter_, products = (scope.index(self.planes[name]) for name in ("inputs", "filter", "products"))
        steps, scratch = (self.channels - done).min(self.depth), kernel.scratch
        turns = SIDE**2 * block.tile_count // TAPS**2
        for across in each(0, SIDE):
            point = down * SIDE + across
            left = scratch["inputs"] + (done // self.depth * SIDE**2 + point) * inputs
            right = scratch["filter"] + across * filter_
            for number, top, bottom in block.tiles():
                sums = scratch["products"] + (point * products + (top - block.begin) * self.width)
                start = scratch["zeros"].where(done.equals(0), sums)
                ahead, pace = self._next_weights(
                    scope, first_vector, done, point * block.tile_count + number, turns, right
                )
                rows = left + (top - block.begin) * self.depth
                self.blocks.multiply(bottom - top, rows, right, start, sums, ahead, steps, constant(self.depth), pace)

    def _next_weights(
        self, scope: Scope, first_vector: Reg, done: Reg, turn: Reg, turns: Reg, idle: Pointer
    ) -> tuple[Pointer, Reg]:
        """What a tile prefetches. Each tap's weights that are to be transformed next take so many tiles' `turns`."""
        if not isinstance(self.weight, Load) or (stride := dims.stride(self.weight.offset, self.channel)) is None:
            return idle, constant(0)
        is_last, pace = done + self.depth >= self.channels, (scope.index(stride) + turns - 1) // turns
        positions = {
            self.tap: (turn // turns).min(TAPS**2 - 1),
            self.channel: is_last.select(0, done + self.depth),
            self.vector: is_last.select(first_vector + TILE_VECTORS, first_vector),
            self.lane: constant(0),
        }
        return scope.bind(positions).pointer(self.weight) + turn % turns * pace * self.depth, pace

    def _transform_products(self, kernel: Frame, scope: Scope, block: Block, first_vector: Reg) -> None:
        plane = scope.index(self.planes["products"])
        vectors = (self.outputs // self.lanes - first_vector).min(TILE_VECTORS)
        height, width, patch_buffer = scope.index(self.y.extent), scope.index(self.x.extent), kernel.scratch["patch"]
        for patch in each(block.begin, block.end):
            image, top, left = self._corner(scope.bind(), patch)
            start = kernel.scratch["products"] + (patch - block.begin) * self.width
            for across in each(0, SIDE):
                for lane in each(0, self.width, self.lanes):
                    column = self._load(start + (across * plane + lane), SIDE * plane)
                    _store(patch_buffer + (across * self.width + lane), SIDE * self.width, _of_products(column))
            for down in each(0, (height - top).min(PATCH)):
                for number in each(0, vectors):
                    row = patch_buffer + (down * SIDE * self.width + number * self.lanes)
                    _store(row, self.width, _of_products(self._load(row, self.width)))
                    inner = scope.bind({self.image: image, self.y: top + down})
                    for across in each(0, (width - left).min(PATCH)):
                        pixel = self._lanes(inner.bind({self.x: left + across}), first_vector + number)
                        self._finish(pixel, row + across * self.width)

    def _finish(self, scope: Scope, sums: Pointer) -> None:
        """The transforms turn an infinity into NaN, so whatever is not finite is computed again directly."""
        with when((~(abs(sums.load(self.lanes)) < math.inf)).any()):
            sums.store(scope.bind().value(self.direct).spread(self.lanes))
        scope.bind(sums=sums).run([self.epilogue])

    def _lanes(self, scope: Scope, vector: Reg) -> Scope:
        return scope.bind({self.vector: vector}).vector(self.lane, constant(0), self.lanes, is_whole=True)

    def _load(self, start: Pointer, stride: Reg | int) -> list[Reg]:
        return [(start + k * stride).load(self.lanes) for k in range(SIDE)]


def _store(start: Pointer, stride: Reg | int, vectors: Sequence[Reg]) -> None:
    for k, vector in enumerate(vectors):
        (start + k * stride).store(vector)


def _of_inputs(pixels: Sequence[Reg]) -> list[Reg]:
    a, b, c, d = pixels
    return [a - c, b + c, c - b, d - b]


def _of_filter(taps: Sequence[Reg]) -> list[Reg]:
    a, b, c = taps
    ends = a + c
    return [a, ends + b, ends - b, c]


def _of_products(products: Sequence[Reg]) -> list[Reg]:
    """The halves belong to the filter's transform, but this one is done least often."""
    a, b, c, d = products
    return [(b + c).fma(0.5, a), (b - c).fma(0.5, d)]
