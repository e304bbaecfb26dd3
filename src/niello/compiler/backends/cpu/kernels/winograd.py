"""Generates a convolution by Winograd's method. A work item is one panel of outputs for one block of patches.

Once the inputs and the filter are transformed, each point of a patch is an independent matrix product over the
channels. The filter is transformed here, a few channels at a time, and not when the model is built: that costs less
than reading nearly twice as many weights from memory would.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from niello.compiler.backends.cpu import tiling, winograd
from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.blocks import Block, RowBlocks
from niello.compiler.backends.cpu.kernels.dot_tiles import for_floats
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.patches import Patches
from niello.compiler.backends.cpu.kernels.tiles import Tile
from niello.compiler.backends.cpu.solvers.winograd import WinogradConfig
from niello.compiler.backends.cpu.winograd import PATCH, SIDE, TAPS
from niello.compiler.emit.control import branches, clear, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant, lane_numbers
from niello.compiler.loops.products import find_product
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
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
    tile_rows = tiling.usual_tile_rows(target, 2)
    return WinogradConfig(tile_rows, block_tiles=math.ceil(54 / tile_rows), block_depth=64)


class _Generator:
    def __init__(self, signature: Signature, node: Node, config: WinogradConfig, target: CpuTarget) -> None:
        self.signature, self.config, self.lanes = signature, config, target.lanes(4)
        self.patches = patches = Patches(signature, node, self.lanes)
        self.channels, self.outputs = patches.channels, patches.outputs
        self.vectors = winograd.tile_vectors(node, target)
        self.width, self.points = self.vectors * self.lanes, SIDE**patches.rank
        self.depth = min(config.block_depth, math.ceil(self.channels / self.lanes) * self.lanes)
        tallest = for_floats(Tile(FLOAT32, config.tile_rows, self.width, 4), target)
        self.blocks = RowBlocks(patches.number.extent, tallest, config.block_tiles * config.tile_rows)
        # Each buffer has a plane for each point. The odd line keeps the planes out of each other's cache sets.
        rows = dims.minimum(config.block_tiles * config.tile_rows, patches.number.extent)
        sizes = {"inputs": rows * self.depth, "filter": self.depth * self.width, "products": rows * self.width}
        self.planes = {name: dims.round_up(size, 2 * _LINE) + _LINE for name, size in sizes.items()}

    def generate(self) -> Generated:
        panels = math.ceil(self.outputs / self.width)
        zeros = max(self.config.tile_rows * self.width, self.channels + self.lanes)
        lengths: dict[str, Dim] = {name: self.points * plane for name, plane in self.planes.items()}
        lengths["filter"] = SIDE * self.planes["filter"]
        lengths["inputs"] *= math.ceil(self.channels / self.depth)
        lengths |= {"zeros": zeros, "patch": PATCH**2 * self.width}
        with frame.kernel(self.signature, {name: (FLOAT32, n) for name, n in lengths.items()}, SCALAR) as kernel:
            clear(kernel.scratch["zeros"], zeros, self.lanes)
            tiles, blocks = kernel.scope.index(self.blocks.tiles), self._block_count(kernel, panels)
            # The launcher deals out an item for each tile, and those that cover the start of a block take all of it.
            for item in each(*((end * blocks + tiles - 1) // tiles for end in (kernel.begin, kernel.end))):
                scope = kernel.scope.bind()
                block, first_vector = Block(self.blocks, scope, item // panels, blocks), item % panels * self.vectors
                with when(kernel.head[Scratch.MEMO].differs(item // panels + 1)):
                    kernel.head[Scratch.MEMO] = item // panels + 1
                    self._transform_inputs(kernel, scope.bind(), block, first_vector)
                for done in each(0, self.channels, self.depth):
                    for down in each(0, self.points // SIDE):
                        self._transform_filter(kernel, scope.bind(), first_vector, done, down)
                        self._multiply(kernel, scope.bind(), block, first_vector, done, down)
                self._transform_products(kernel, scope.bind(), block, first_vector)
        work = self.blocks.rows * self.points * self.outputs * (self.channels // 4 + 2)
        items = self.blocks.tiles * panels
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, self.blocks.variants)

    def _block_count(self, kernel: Frame, panels: int) -> Reg:
        """Each block transforms the filter again, so there are more than must be only to give idle threads work."""
        threads, fewest = kernel.team[Team.THREADS], kernel.scope.index(self.blocks.count)
        rounds = (fewest * panels + threads - 1) // threads
        return (rounds * threads // panels).min(kernel.scope.index(self.blocks.tiles))

    def _transform_inputs(self, kernel: Frame, scope: Scope, block: Block, first_vector: Reg) -> None:
        """Into [channels // depth, point, patch, depth]."""
        patches, plane = self.patches, scope.index(self.planes["inputs"])
        is_ragged = patches.image_channels % self.lanes != 0
        for patch in each(block.begin, block.end):
            self._fetch_first_weights(scope.bind(), first_vector, patch - block.begin, block.end - block.begin)
            start = kernel.scratch["inputs"] + (patch - block.begin) * self.depth
            for inner in patches.at(scope, patch).steps(patches.other_tap, SCALAR):
                pixels = patches.pixels(inner, kernel.scratch["zeros"])
                for step in each(0, patches.image_channels, self.lanes):
                    channel = inner.index(patches.other_tap * patches.image_channels) + step
                    mask = lane_numbers(self.lanes) < patches.image_channels - step if is_ragged else None
                    points = _along_axes(_of_inputs, [(pixel + step).load(self.lanes, mask) for pixel in pixels])
                    _store(start + (channel // self.depth * self.points * plane + channel % self.depth), plane, points)

    def _fetch_first_weights(self, scope: Scope, first_vector: Reg, part: Reg, parts: Reg) -> None:
        """No tile has run yet that would prefetch them, and with many threads they are much of an item's time."""
        patches, taps = self.patches, TAPS**self.patches.rank
        if not isinstance(patches.weight, Load):
            return
        for row in each(*(end * (taps * self.depth) // parts for end in (part, part + 1))):
            place = {patches.tap: row % taps, patches.channel: row // taps, patches.vector: first_vector}
            for lane in range(0, self.width, _LINE):
                scope.bind({**place, patches.lane: constant(lane)}).pointer(patches.weight).prefetch()

    def _transform_filter(self, kernel: Frame, scope: Scope, first_vector: Reg, done: Reg, down: Reg) -> None:
        """One row of points, which stays in L1, into [point, depth, width].

        A ragged panel repeats its last vector, so that nothing stale is multiplied.
        """
        plane, sign = scope.index(self.planes["filter"]), (3 - 2 * down).to(FLOAT32).spread(self.lanes)
        for is_edge in branches(down.equals(0) | down.equals(SIDE - 1)) if self.patches.rank > 1 else [True]:
            for step in each(0, (self.channels - done).min(self.depth)):
                for number in range(self.vectors):
                    vector = (first_vector + number).min(scope.index(self.patches.vector.extent - 1))
                    inner = self.patches.along_outputs(scope.bind({self.patches.channel: done + step}), vector)
                    if is_edge:
                        row = self._taps(inner, down.min(TAPS - 1))
                    else:
                        above, middle, below = (self._taps(inner, constant(k)) for k in range(TAPS))
                        row = [b.fma(sign, a + c) for a, b, c in zip(above, middle, below)]
                    _store(kernel.scratch["filter"] + (step * self.width + number * self.lanes), plane, _of_filter(row))

    def _taps(self, scope: Scope, row: Reg) -> list[Reg]:
        scopes = (scope.bind({self.patches.tap: row * TAPS + k}) for k in range(TAPS))
        return [inner.value(self.patches.weight).spread(self.lanes) for inner in scopes]

    def _multiply(self, kernel: Frame, scope: Scope, block: Block, first_vector: Reg, done: Reg, down: Reg) -> None:
        inputs, filter_, products = (scope.index(self.planes[name]) for name in ("inputs", "filter", "products"))
        steps, scratch = (self.channels - done).min(self.depth), kernel.scratch
        turns = self.points * block.tile_count // TAPS**self.patches.rank
        for across in each(0, SIDE):
            point = down * SIDE + across
            left = scratch["inputs"] + (done // self.depth * self.points + point) * inputs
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
        patches = self.patches
        if not isinstance(patches.weight, Load):
            return idle, constant(0)
        is_last, pace = done + self.depth >= self.channels, (self.width + turns - 1) // turns
        positions = {
            patches.tap: (turn // turns).min(TAPS**patches.rank - 1),
            patches.channel: is_last.select(0, done + self.depth),
            patches.vector: is_last.select(first_vector + self.vectors, first_vector),
            patches.lane: constant(0),
        }
        return scope.bind(positions).pointer(patches.weight) + turn % turns * pace * self.depth, pace

    def _transform_products(self, kernel: Frame, scope: Scope, block: Block, first_vector: Reg) -> None:
        patches, plane, sums = self.patches, scope.index(self.planes["products"]), kernel.scratch["patch"]
        vectors = (scope.index(patches.vector.extent) - first_vector).min(self.vectors)
        for patch in each(block.begin, block.end):
            start = kernel.scratch["products"] + (patch - block.begin) * self.width
            for lane in each(0, self.width, self.lanes):
                points = [(start + (k * plane + lane)).load(self.lanes) for k in range(self.points)]
                _store(sums + lane, self.width, _along_axes(_of_products, points))
            for place, pixel in patches.outputs_of(patches.at(scope, patch)):
                for number in each(0, vectors):
                    self._finish(pixel, first_vector + number, sums + (place * self.width + number * self.lanes))

    def _finish(self, scope: Scope, vector: Reg, sums: Pointer) -> None:
        """The transforms turn an infinity into NaN, so whatever is not finite is computed again directly."""
        with when((~(abs(sums.load(self.lanes)) < math.inf)).any()):
            sums.store(self.patches.along_outputs(scope, vector).value(self.patches.direct).spread(self.lanes))
        first, is_whole = vector * self.lanes, self.outputs % self.lanes == 0
        by_column = sums + (0 - first)  # The epilogue counts from the first of all the columns.
        columns = scope.bind(sums=by_column).vector(self.patches.column, first, self.lanes, is_whole)
        columns.run([self.patches.epilogue])


def _store(start: Pointer, stride: Reg | int, vectors: Sequence[Reg]) -> None:
    for k, vector in enumerate(vectors):
        (start + k * stride).store(vector)


def _along_axes(transform: Callable[[Sequence[Reg]], list[Reg]], points: Sequence[Reg]) -> list[Reg]:
    """`points` are one row, or a square row by row."""
    if len(points) == SIDE:
        return transform(points)
    columns = [transform(points[k::SIDE]) for k in range(SIDE)]
    return [point for row in zip(*columns) for point in transform(row)]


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
