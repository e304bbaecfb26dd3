"""Generates the kernel of a recurrent cell: a register tile for each gate, and then one epilogue over all their sums.

A work item is the same panel of every gate's matrix, for one tile of rows. Items of one panel are neighbours, and a
thread gets the same items in each round, so its share of the matrices stays in its own cache.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.blocks import Block, RowBlocks
from niello.compiler.backends.cpu.kernels.dot_tiles import for_floats
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.tiles import LINE_BYTES, Tile
from niello.compiler.backends.cpu.solvers.products import GatesConfig
from niello.compiler.emit.control import clear, each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, terms
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.primitives import Gate
from niello.ir.signature import Signature
from niello.ir.terms import Load, Lookup
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class _Operands:
    """Where a gate's first row and its current panel begin, and the scratch buffer for its tile."""

    left: Load
    right: Load
    depth: Dim
    sums: str


def generate(signature: Signature, target: CpuTarget, perf_config: GatesConfig | None = None) -> Generated:
    return _Generator(signature, target, perf_config).generate()


class _Generator:
    def __init__(self, signature: Signature, target: CpuTarget, config: GatesConfig | None) -> None:
        products = {node: node.op for node in signature.nodes if isinstance(node.op, Gate)}
        first, lowering = next(iter(products)), Lowering(signature)
        self.signature, self.dtype, (rows, self.columns) = signature, first.dtype, first.shape
        self.width = width = tiling.panel_width(target, self.dtype, self.columns)
        self.lanes = target.lanes(self.dtype.itemsize)
        self.config = config or GatesConfig(tiling.usual_tile_rows(target, width // self.lanes), unroll=4)
        self.row, self.panel, self.lane = map(lowering.fresh.one, (rows, dims.ceil_div(self.columns, width), width))
        self.gates = []
        for number, node in enumerate(products):
            left, right = lowering(node.inputs[0], (0, 0)), lowering(node.inputs[1].inputs[0], (self.panel, 0, 0))
            assert isinstance(left, Load) and isinstance(right, Load)
            self.gates.append(_Operands(left, right, node.inputs[0].shape[1], f"sums{number}"))
            lowering.given[node] = Load(self.dtype, f"sums{number}", self.lane)
        index = self.row, self.panel * width + self.lane
        self.epilogue = [lowering.store(number, index) for number in range(len(signature.outputs))]
        tallest = Tile(
            self.dtype, self.config.tile_rows, width, self.config.unroll, streams=int(not products[first].is_cached)
        )
        tallest = for_floats(tallest, target)
        self.blocks = RowBlocks(rows, tallest, tallest.rows, is_even=self.panel.extent % 2 != 0)

    def generate(self) -> Generated:
        tile_size = self.config.tile_rows * self.width
        scratch = dict.fromkeys(["zeros", *(gate.sums for gate in self.gates)], (self.dtype, tile_size))
        with frame.kernel(self.signature, scratch, SCALAR) as kernel:
            clear(
                kernel.scratch["zeros"],
                kernel.scope.index(dims.minimum(self.row.extent * self.width, tile_size)),
                self.width,
            )
            for item in each(kernel.begin, kernel.end):
                self._item(kernel, item)
        items = self.blocks.count * self.panel.extent
        # A lone row waits for its matrices as long as two take to compute.
        work = dims.maximum(self.row.extent, 2) * self.columns * sum(gate.depth // 4 + 2 for gate in self.gates)
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, self.blocks.variants)

    def _item(self, kernel: Frame, item: Reg) -> None:
        tiles = kernel.scope.index(self.blocks.count)
        scope, turn = kernel.scope.bind({self.panel: item // tiles}), item % tiles
        tile, pace = Block(self.blocks, scope, turn), (self.width + tiles - 1) // tiles
        self._prefetch_rows(scope, tile.begin, tile.end)
        for gate in self.gates:
            depth, right = scope.index(gate.depth), scope.pointer(gate.right)
            left, ahead = scope.pointer(gate.left) + tile.begin * depth, right + depth * (self.width + turn * pace)
            buffers = left, right, kernel.scratch["zeros"], kernel.scratch[gate.sums], ahead
            self.blocks.multiply(tile.end - tile.begin, *buffers, depth, depth, pace)
        self._combine(kernel, scope, tile.begin, tile.end)

    def _combine(self, kernel: Frame, scope: Scope, top: Reg, bottom: Reg) -> None:
        is_ragged = self.columns % self.width != 0
        columns = scope.bind().index(self.columns - self.panel * self.width).min(self.width)
        for row in each(top, bottom):
            sums = {gate.sums: kernel.scratch[gate.sums] + (row - top) * self.width for gate in self.gates}
            inner = scope.bind({self.row: row}, **sums)
            inner.lift(self.epilogue)
            step = math.gcd(self.width, 2 * self.lanes)
            for lanes in inner.steps(self.lane, step, (0, columns) if is_ragged else None, masked=is_ragged):
                lanes.run(self.epilogue)

    def _prefetch_rows(self, scope: Scope, top: Reg, bottom: Reg) -> None:
        """A round's own part of a long sequence comes from far away, and arrives while the tiles are computed."""
        for lookup in terms.walk(*self.epilogue):
            match lookup:
                case Lookup(variable=time, position=position, body=Load() as load) if self._is_steady(lookup):
                    outer = scope.bind()
                    outer = outer.bind({time: outer.value(position).to(INT64)})
                    for row in each(top, bottom):
                        for lane in range(0, self.width, LINE_BYTES // load.dtype.itemsize):
                            outer.bind({self.row: row, self.lane: constant(lane)}).pointer(load).prefetch()

    def _is_steady(self, lookup: Lookup) -> bool:
        """Whether it is the same for all elements, and safe to compute whatever the sizes are."""
        reads = (x for x in terms.walk(lookup.position) if isinstance(x, Load | Lookup))
        is_scalar = all(isinstance(x, Load) and x.offset == 0 for x in reads) and lookup.position.free <= set(
            self.signature.sizes
        )
        is_reached = not any(node.op.branches for node in self.signature.nodes)
        return (
            is_scalar
            and is_reached
            and lookup.is_trusted
            and lookup.free <= {*self.signature.sizes, self.row.name, self.panel.name, self.lane.name}
        )
