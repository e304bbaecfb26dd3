"""Generates the kernel of products with narrow matrices: the tiles of each section, and then its epilogue.

A work item is a few panels of one section's matrices, for one tile of rows. Neighbouring items read neighbouring
panels, so with few rows a thread reads one long run of memory.
"""

from __future__ import annotations

import itertools
import math

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.kernels import dots, frame
from niello.compiler.backends.cpu.kernels.blocks import Block, RowBlocks
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.narrow_tiles import NarrowTile, RoundedTile
from niello.compiler.backends.cpu.solvers.narrow import NarrowConfig
from niello.compiler.emit.control import each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import BYTE, Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops import sections
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.sections import Section
from niello.ir import dims
from niello.ir.dtypes import FLOAT32, INT32
from niello.ir.narrow import CHUNK, PANEL, STEP
from niello.ir.node import Node
from niello.ir.primitives import NarrowProduct
from niello.ir.primitives.narrow import StoreRounded
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.cpu.target import CpuTarget

# A lone tile prefetches so many bytes ahead of itself. On Zen 5, 1 KiB gives 35 GB/s, and 4 to 16 KiB give 40.
_LEAD = 4096
_WORK_PER_BYTE = 1  # What reading a matrix from memory costs, in operations.


def generate(signature: Signature, target: CpuTarget, perf_config: NarrowConfig | None = None) -> Generated:
    return _Generator(signature, target, perf_config).generate()


class _Generator:
    def __init__(self, signature: Signature, target: CpuTarget, config: NarrowConfig | None) -> None:
        self.signature, self.target, self.lowering = signature, target, Lowering(signature)
        self.sections = sections.find_all(signature)
        self.products = {x: x.op for x in signature.nodes if isinstance(x.op, NarrowProduct)}
        first, op = next(iter(self.products.items()))
        self.left, self.depth = first.inputs[0], op.depth(first)
        self.rows, self.row_words = first.shape[0], dims.evaluate(dims.product(self.left.shape[1:]), {})
        self.config = config or self._heuristic()
        tiles = {node: self._tile(op) for node, op in self.products.items()}
        self.blocks = {node: RowBlocks(self.rows, tile, self.config.block_rows) for node, tile in tiles.items()}
        self.tiles, self.shared_blocks = tiles, self.blocks[first]

    def _heuristic(self) -> NarrowConfig:
        tile_rows = 8 if self.target.registers >= 32 else 4 if self.left.dtype == INT32 else 6
        fitting_rows = self.target.l2_bytes // 2 // (4 * max(self.row_words, 1))
        return NarrowConfig(min(max(fitting_rows, 48), 128) // tile_rows * tile_rows, tile_rows)

    def _tile(self, op: NarrowProduct) -> NarrowTile:
        height, accumulators = self.config.tile_rows, self.target.registers * 3 // 4
        if self.left.dtype == INT32:
            dot = tiling.code_dot(self.target)
            return RoundedTile(
                INT32, height, PANEL, CHUNK, op.format, dots.lanes(dot, self.target), accumulators - 2, dot
            )
        return NarrowTile(
            FLOAT32, height, PANEL, math.gcd(self.depth, STEP), op.format, self.target.lanes(4), accumulators
        )

    def generate(self) -> Generated:
        counts = [dims.evaluate(dims.ceil_div(x.products[0].shape[1], x.width), {}) for x in self.sections]
        starts = [0, *itertools.accumulate(counts)]
        widest = max(section.width * len(section.products) for section in self.sections)
        scratch = {"sums": (FLOAT32, dims.minimum(self.config.block_rows, self.rows) * widest)}
        with frame.kernel(self.signature, scratch, self.target.lanes(4)) as kernel:
            for _, number, block in self.shared_blocks.runs(
                kernel.scope.bind(), constant(starts[-1]), kernel.begin, kernel.end
            ):
                for section, start, end in zip(self.sections, starts, starts[1:]):
                    with when((number >= start) & (number < end)):
                        self._item(kernel, section, block, (number - start) * section.width)
        weights = sum(self.depth * op.columns for op in self.products.values())
        stored = sum(node.inputs[1].size * 4 for node in self.products)
        work = self.rows * (weights // (16 if self.left.dtype == INT32 else 4)) + stored * _WORK_PER_BYTE
        routines = list(dict.fromkeys(tile for blocks in self.blocks.values() for tile in blocks.variants))
        items = self.shared_blocks.tiles * starts[-1]
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, routines)

    def _item(self, kernel: Frame, section: Section, block: Block, first: Reg) -> None:
        scope, columns = kernel.scope.bind(), self.products[section.products[0]].columns
        end, size = (first + section.width).min(columns), (block.end - block.begin) * section.width
        sums = [kernel.scratch["sums"] + size * number for number in range(len(section.products))]
        for node, own in zip(section.products, sums):
            for column in each(first, end, PANEL):
                self._multiply(scope.bind(), node, block, column // PANEL, own + (column - first), section.width)
        for row in each(block.begin, block.end):
            shift = (row - block.begin) * section.width - (row * columns + first)
            inner = scope.bind({}, **{f"sums{number}": own + shift for number, own in enumerate(sums)})
            for column in each(first, end, section.span):
                self._epilogue(
                    inner.bind(), section, row * columns + column, (end - column).min(PANEL), columns % PANEL != 0
                )

    def _multiply(self, scope: Scope, node: Node, block: Block, number: Reg, sums: Pointer, stride: int) -> None:
        words, tile = node.inputs[1], self.tiles[node]
        panel_bytes = scope.index(dims.product(words.shape[1:]) * 4)
        left, panel = self._start(scope, self.left), self._start(scope, words).cast(BYTE) + number * panel_bytes
        # Several tiles share out the prefetching of the next panel.
        is_alone, pace = (
            scope.index(self.shared_blocks.tiles).equals(1),
            (tile.round_bytes + block.tile_count - 1) // block.tile_count,
        )
        for turn, top, bottom in block.tiles():
            ahead = panel + is_alone.select(_LEAD, panel_bytes + turn * panel_bytes // block.tile_count)
            buffers = left + top * self.row_words, panel, sums + (top - block.begin) * stride, ahead
            self.blocks[node].multiply(
                bottom - top, *buffers, *map(scope.index, (self.depth, self.row_words, stride)), pace
            )

    def _start(self, scope: Scope, node: Node) -> Pointer:
        load = self.lowering(node, (0,) * node.rank)
        assert isinstance(load, Load)
        return scope.pointer(load)

    def _epilogue(self, scope: Scope, section: Section, offset: Reg, count: Reg, is_ragged: bool) -> None:
        digits = {x: offset // scope.index(weight) % scope.index(x.extent) for x, weight in section.outer.items()}
        last = next(reversed(section.outer), None)
        if last is None or section.outer[last] != 1 or section.span == 1:
            is_rounding = isinstance(section.body[0], StoreRounded)
            scope.bind(digits).nest(section.inner, section.body, 0 if is_rounding else PANEL)
            return
        start, scope = digits.pop(last), scope.bind(digits)
        scope.lift(section.body)
        for lanes in scope.steps(last, PANEL, (start, start + count), masked=is_ragged):
            lanes.run(section.body)
