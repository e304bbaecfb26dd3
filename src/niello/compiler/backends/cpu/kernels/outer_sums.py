"""Generates a product as a sum of outer products. A work item is one block of the result for one run of the depth.

Both operands are copied a few steps of the depth at a time, just as they lie, so nothing is transposed and a
convolution's patches are never stored. The block's sums stay in L2 until the run ends.
"""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.dot_tiles import as_written
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.tiles import LINE_BYTES
from niello.compiler.backends.cpu.solvers.products import OuterConfig
from niello.compiler.emit import control
from niello.compiler.emit.control import Local, clear, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops import strides
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import DType
from niello.ir.node import Node
from niello.ir.primitives import OuterSums
from niello.ir.signature import Signature
from niello.ir.terms import Load, Store, Term
from niello.runtime.devices.cpu.abi import Scratch
from niello.runtime.devices.cpu.target import CpuTarget

_UNROLL = 2


def generate(signature: Signature, target: CpuTarget, perf_config: OuterConfig | None = None) -> Generated:
    node = find_product(signature)
    assert node is not None
    width, lanes = tiling.panel_width(target, node.dtype, node.shape[-1]), target.lanes(node.dtype.itemsize)
    rows = tiling.usual_tile_rows(target, width // lanes)
    rows = min(rows, max(node.shape[-2], 1)) if isinstance(node.shape[-2], int) else rows
    config = perf_config or OuterConfig(128, block_tiles=192 // rows, block_panels=max(256 // width, 1))
    return _Generator(signature, node, OuterTile(node.dtype, rows, width, lanes), config).generate()


@dataclass(frozen=True)
class OuterTile:
    """sums[rows, width] += left[depth, rows].T @ right[depth, width]. The rows of `sums` are spaced as `right`'s."""

    dtype: DType
    rows: int
    width: int
    lanes: int

    @property
    def name(self) -> str:
        return f"outer_tile_{self.rows}x{self.width}"

    def payload(self) -> ir.Module:
        module, columns = ir.Module.create(), range(0, self.width, self.lanes)
        parameters: list[control.Parameter] = ["pointer", "pointer", "pointer", "word", "word", "word"]
        with ir.InsertionPoint(module.body), control.function(self.name, parameters) as arguments:
            left, right, sums = (pointer.cast(self.dtype) for pointer in arguments[:3])
            depth, left_stride, right_stride = arguments[3:]
            totals = {(row, x): Local(constant(0, self.dtype, self.lanes)) for row in range(self.rows) for x in columns}
            for row, column in totals:
                (sums + (row * right_stride + column)).prefetch()
            unrolled = depth - depth % _UNROLL
            for begin, end, count in [(0, unrolled, _UNROLL), (unrolled, depth, 1)]:
                for step in (first + k for first in each(begin, end, count) for k in range(count)):
                    vectors = {x: (right + (step * right_stride + x)).load(self.lanes) for x in columns}
                    for row in range(self.rows):
                        factor = left[step * left_stride + row].spread(self.lanes)
                        for column in columns:
                            totals[row, column].set(factor.fma(vectors[column], totals[row, column].get()))
            for (row, column), total in totals.items():
                place = sums + (row * right_stride + column)
                place.store(place.load(self.lanes) + total.get())
        return module

    def schedule(self) -> ir.Module:
        return as_written()


class _Side:
    """The rows or the columns: their blocks, and the copy of one block's elements of an operand."""

    def __init__(self, lowering: Lowering, position: Variable, element: Term, tile: int, most_tiles: int) -> None:
        self.extent, self.tile = position.extent, tile
        tiles = dims.ceil_div(self.extent, tile)
        self.count = dims.ceil_div(tiles, most_tiles)
        self.length = tile * (dims.ceil_div(tiles, max(self.count, 1)) if isinstance(self.count, int) else most_tiles)
        # An odd number of lines from step to step spreads a tile's reads over all of the cache's sets.
        line = LINE_BYTES // element.dtype.itemsize
        self.stride = dims.evaluate(dims.round_up(self.length, 2 * line) + line, {})
        copy = Store(element.dtype, "packed", position, element)
        self._loops, self._copy = strides.tidy([position], [copy], lowering.fresh.one)

    def span(self, scope: Scope, block: Reg) -> tuple[Reg, Reg]:
        begin = block * scope.index(self.length)
        return begin, (begin + scope.index(self.length)).min(scope.index(self.extent))

    def pack(
        self, scope: Scope, packed: Pointer, span: tuple[Reg, Reg], step: Variable, steps: tuple[Reg, Reg], lanes: int
    ) -> None:
        """A block may take in several stretches of memory, such as the rows of a window."""
        (begin, end), (*outer, inner) = span, self._loops
        length = scope.index(inner.extent)
        for stretch in each(begin // length, (end - 1) // length + 1):
            positions, rest = {}, stretch
            for variable in reversed(outer):
                positions[variable], rest = rest % scope.index(variable.extent), rest // scope.index(variable.extent)
            within = (begin - stretch * length).max(0), (end - stretch * length).min(length)
            for at in each(*steps):
                row = scope.bind({**positions, step: at}, packed=packed + ((at - steps[0]) * self.stride - begin))
                for vector in row.steps(inner, lanes, within, masked=True):
                    vector.run(self._copy)


class _Generator:
    def __init__(self, signature: Signature, node: Node, tile: OuterTile, config: OuterConfig) -> None:
        assert isinstance(node.op, OuterSums)
        self.signature, self.tile, self.config = signature, tile, config
        lowering, (left, right) = Lowering(signature), node.inputs
        runs, *matrices, rows, columns = node.shape
        extents = runs, dims.product(matrices), rows, columns, left.shape[-1]
        self.run, self.batch, self.row, self.column, self.step = map(lowering.fresh.one, extents)
        self.run_length, matrix = node.op.run_length(left.shape[-1]), dims.unflatten(self.batch, matrices)
        elements = lowering(left, (*matrix, self.row, self.step)), lowering(right, (*matrix, self.step, self.column))
        self.rows = _Side(lowering, self.row, elements[0], tile.rows, config.block_tiles)
        self.columns = _Side(lowering, self.column, elements[1], tile.width, config.block_panels)
        lowering.given[node] = Load(node.dtype, "sums", self.column)
        index = (0 if runs == 1 else self.run, *matrix, self.row, self.column)
        self.epilogue = (lowering.store(0, index_in_output(signature, node, index)),)

    def generate(self) -> Generated:
        lengths: dict[str, Dim] = {
            "left": self.config.block_depth * self.rows.stride,
            "right": self.config.block_depth * self.columns.stride,
            "sums": self.rows.length * self.columns.stride,
        }
        with frame.kernel(
            self.signature, {name: (self.tile.dtype, n) for name, n in lengths.items()}, SCALAR
        ) as kernel:
            # What lies beyond a ragged edge is multiplied too, and stale subnormal numbers there would be slow.
            with when(kernel.head[Scratch.MEMO].equals(0)):
                kernel.head[Scratch.MEMO] = 1
                for name, side in (("left", self.rows), ("right", self.columns)):
                    if side.extent % side.tile != 0:
                        clear(kernel.scratch[name], self.config.block_depth * side.stride, self.tile.lanes)
            for item in each(kernel.begin, kernel.end):
                self._item(kernel, item)
        items = self.run.extent * self.batch.extent * self.rows.count * self.columns.count
        work = self.batch.extent * self.row.extent * self.column.extent * (self.step.extent // 4 + 2)
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, [self.tile])

    def _item(self, kernel: Frame, item: Reg) -> None:
        scope, tile = kernel.scope.bind(), self.tile
        across, down, batch = map(scope.index, (self.columns.count, self.rows.count, self.batch.extent))
        matrix = item // (across * down)
        scope = scope.bind({self.run: matrix // batch, self.batch: matrix % batch})
        rows, columns = self.rows.span(scope, item // across % down), self.columns.span(scope, item % across)
        left, right, sums = (kernel.scratch[name] for name in ("left", "right", "sums"))
        clear(sums, scope.index(self.rows.length * self.columns.stride), tile.lanes)
        begin = scope.index(self.run * self.run_length)
        end = (begin + scope.index(self.run_length)).min(scope.index(self.step.extent))
        for first in each(begin, end, self.config.block_depth):
            steps = first, (first + self.config.block_depth).min(end)
            self.rows.pack(scope.bind(), left, rows, self.step, steps, tile.lanes)
            self.columns.pack(scope.bind(), right, columns, self.step, steps, tile.lanes)
            for column in each(0, columns[1] - columns[0], tile.width):
                for row in each(0, rows[1] - rows[0], tile.rows):
                    pointers = left + row, right + column, sums + (row * self.columns.stride + column)
                    control.call(tile.name, *pointers, steps[1] - first, self.rows.stride, self.columns.stride)
        for row in each(*rows):
            inner = scope.bind({self.row: row}, sums=sums + ((row - rows[0]) * self.columns.stride - columns[0]))
            inner.lift(self.epilogue)
            for vector in inner.steps(self.column, tile.lanes, columns, masked=True):
                vector.run(self.epilogue)
