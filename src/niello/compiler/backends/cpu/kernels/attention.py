"""Generates attention's kernel. A work item is one block of queries in one head.

A thread packs a head's keys and values once. A block's scores against all the keys then stay in its scratch memory
from the first product, through the softmax, to the second. So memory is linear in the length, and since whole rows
are at hand, each weight is the one that separate kernels would compute, whatever is masked or not finite.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.tiles import Tile
from niello.compiler.backends.cpu.solvers.attention import AttentionConfig
from niello.compiler.emit import expansions
from niello.compiler.emit.control import Local, clear, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant, transpose
from niello.compiler.loops import strides
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Attention, AttentionWeights
from niello.ir.primitives.attention import formula_term
from niello.ir.signature import Signature
from niello.ir.terms import Load, Store, Term
from niello.runtime.devices.cpu.abi import Scratch
from niello.runtime.devices.cpu.target import CpuTarget

_WORK_PER_SCORE = 8  # Besides the products'.


def generate(signature: Signature, target: CpuTarget, perf_config: AttentionConfig | None = None) -> Generated:
    node = find_product(signature)
    assert node is not None
    return _Generator(signature, node, perf_config or _heuristic(target), target).generate()


def _heuristic(target: CpuTarget) -> AttentionConfig:
    """The keys are padded to whole tiles, so a wider one would waste more than it gains at the usual lengths."""
    return AttentionConfig(tiling.usual_tile_rows(target, 2), tile_vectors=2, block_tiles=4)


class _Generator:
    def __init__(self, signature: Signature, node: Node, config: AttentionConfig, target: CpuTarget) -> None:
        assert isinstance(node.op, Attention)
        self.signature, self.config, self.lanes = signature, config, target.lanes(4)
        self.width = config.tile_vectors * self.lanes
        self.tile = Tile(FLOAT32, config.tile_rows, self.width, 4)
        self.block_rows = config.block_tiles * config.tile_rows
        queries, keys, *_ = node.inputs
        *batch, rows, self.columns = node.shape
        self.depth, self.length = keys.shape[-2:]
        self.padded_length = dims.round_up(self.length, self.width)
        # Rows that lie a power of two apart would compete for the same sets of the cache.
        self.row_stride = self.padded_length + 16

        lowering = Lowering(signature)
        extents = dims.product(batch), rows, self.depth, self.length, self.columns
        self.head, self.row, self.step, self.key, self.column = map(lowering.fresh.one, extents)
        matrix = dims.unflatten(self.head, batch)
        self.query_term = lowering(queries, (*matrix, self.row, self.step)) * node.op.scale
        self.key_term = lowering(keys, (*matrix, self.step, self.key))
        has_values = not isinstance(node.op, AttentionWeights)
        self.value_term = lowering(node.inputs[2], (*matrix, self.key, self.column)) if has_values else None
        at = (*matrix, self.row, self.key)
        # The key's own place in these buffers is added where they are bound.
        self.score = formula_term(node.op.before, Load(FLOAT32, "raw", self.key), node, at, lowering)
        weight = Load(FLOAT32, "weight", self.key) * Load(FLOAT32, "factor", 0)
        self.normalize = Store(FLOAT32, "weight", self.key, formula_term(node.op.after, weight, node, at, lowering))
        lowering.given[node] = Load(FLOAT32, "result", self.column)
        self.epilogue = lowering.store(0, index_in_output(signature, node, (*matrix, self.row, self.column)))

    def generate(self) -> Generated:
        tile_size = self.tile.rows * self.width
        lengths: dict[str, Dim] = {
            "zeros": tile_size,
            "sums": tile_size,
            "factor": 1,
            "queries": self.block_rows * self.depth,
            "keys": self.padded_length * self.depth,
            "values": self.length * dims.round_up(self.columns, self.width) if self.value_term is not None else 0,
            "scores": self.block_rows * self.padded_length,
            "weights": self.block_rows * self.row_stride,
        }
        blocks = dims.ceil_div(self.row.extent, self.block_rows)
        with frame.kernel(self.signature, {name: (FLOAT32, n) for name, n in lengths.items()}, SCALAR) as kernel:
            clear(kernel.scratch["zeros"], tile_size, self.width)
            count = kernel.scope.index(blocks)
            for item in each(kernel.begin, kernel.end):
                scope = kernel.scope.bind({self.head: item // count})
                with when(kernel.head[Scratch.MEMO].differs(item // count + 1)):
                    kernel.head[Scratch.MEMO] = item // count + 1
                    self._pack_keys(scope.bind(), kernel.scratch["keys"])
                    if self.value_term is not None:
                        self._pack_values(scope.bind(), kernel.scratch["values"], self.value_term)
                self._block(kernel, scope, item % count * self.block_rows)
        scores = self.head.extent * self.row.extent * self.length
        work = scores * ((self.depth + (self.columns if self.value_term is not None else 0)) // 4 + _WORK_PER_SCORE)
        items = self.head.extent * blocks
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, [self.tile])

    def _pack_keys(self, scope: Scope, packed: Pointer) -> None:
        """As panels of [depth, width]. The last key fills them up, so that nothing stale is multiplied."""
        depth, length = scope.index(self.depth), scope.index(self.length)
        is_transposed = strides.contiguity([self.key_term], self.step) > 0
        for first in each(0, scope.index(self.padded_length), self.lanes):
            lane = first % self.width
            destination = packed + ((first - lane) * depth + lane)
            if not is_transposed:
                for step in each(0, depth):
                    vector = scope.bind({self.step: step}).vector(self.key, first, self.lanes).value(self.key_term)
                    (destination + step * self.width).store(vector.spread(self.lanes))
                continue
            for step in each(0, depth, self.lanes):
                inner = scope.vector(self.step, step, self.lanes, is_whole=self.depth % self.lanes == 0)
                keys = (inner.bind({self.key: (first + k).min(length - 1)}) for k in range(self.lanes))
                # A ragged depth's spare rows go first, to the last row's place, where that row then overwrites them.
                for k, vector in reversed(list(enumerate(transpose([key.value(self.key_term) for key in keys])))):
                    place = step + k if self.depth % self.lanes == 0 else (step + k).min(depth - 1)
                    (destination + place * self.width).store(vector)

    def _pack_values(self, scope: Scope, packed: Pointer, value: Term) -> None:
        length = scope.index(self.length)
        for key in each(0, length):
            for first, inner in self._panels(scope.bind({self.key: key})):
                (packed + (first * length + key * self.width)).store(inner.value(value).spread(self.width))

    def _block(self, kernel: Frame, scope: Scope, first_row: Reg) -> None:
        scratch, height = kernel.scratch, self.tile.rows
        depth, length, row_stride = map(scope.index, (self.depth, self.length, self.row_stride))
        rows = (scope.index(self.row.extent) - first_row).min(self.block_rows)
        tiled_rows = (rows + (height - 1)) // height * height
        copy = Store(FLOAT32, "query", self.step, self.query_term)
        for row in each(0, tiled_rows):
            inner = scope.bind({self.row: first_row + row.min(rows - 1)}, query=scratch["queries"] + row * depth)
            inner.nest([self.step], [copy], self.width)
        for key in each(0, length, self.width):
            for top in each(0, rows, height):
                scores = scratch["scores"] + (key * self.block_rows + top * self.width)
                self._multiply(
                    kernel, scratch["queries"] + top * depth, depth, scratch["keys"] + key * depth, depth, scores
                )
        for row in each(0, rows):
            inner = scope.bind({self.row: first_row + row})
            self._softmax(kernel, inner, scratch["scores"] + row * self.width, scratch["weights"] + row * row_stride)
            if self.value_term is None:
                inner = inner.bind(result=scratch["weights"] + row * row_stride)
                inner.nest([self.column], [self.epilogue], self.width)
        if self.value_term is None:
            return
        for row in each(rows, tiled_rows):
            clear(scratch["weights"] + row * row_stride, length, self.width)
        for column in each(0, scope.index(self.columns), self.width):
            for top in each(0, rows, height):
                weights, values = scratch["weights"] + top * row_stride, scratch["values"] + column * length
                self._multiply(kernel, weights, row_stride, values, length, scratch["sums"])
                for row in each(top, (top + height).min(rows)):
                    result = scratch["sums"] + ((row - top) * self.width - column)
                    self._panel(scope.bind({self.row: first_row + row}, result=result), column).run([self.epilogue])

    def _softmax(self, kernel: Frame, scope: Scope, scores: Pointer, weights: Pointer) -> None:
        scope = scope.bind(weight=weights)
        largest = Local(constant(-math.inf, FLOAT32, self.width))
        for key, inner in self._keys(scope):
            score = inner.bind(raw=scores + key * (self.block_rows - 1)).value(self.score)
            score = inner.where_active(score, -math.inf)
            (weights + key).store(score)
            # This drops NaN, which reaches every weight of the row through the total all the same.
            largest.set((score > largest.get()).select(score, largest.get()))
        shift, total = largest.get().reduce(scalar.MAX), Local(constant(0, FLOAT32, self.width))
        for key in each(0, scope.index(self.length), self.width):
            weight = expansions.exp_of_nonpositive((weights + key).load(self.width) - shift)
            (weights + key).store(weight)
            total.set(total.get() + weight)
        kernel.scratch["factor"][0] = 1 / total.get().reduce(scalar.ADD)
        scope.lift([self.normalize])
        for _, inner in self._keys(scope):
            inner.run([self.normalize])

    def _multiply(self, kernel: Frame, left: Pointer, stride: Reg, right: Pointer, depth: Reg, sums: Pointer) -> None:
        self.tile.call(left, right, kernel.scratch["zeros"], sums, right, depth, stride, constant(0))

    def _keys(self, scope: Scope) -> Iterator[tuple[Reg, Scope]]:
        for inner in scope.steps(self.key, self.width, masked=self.length % self.width != 0):
            yield inner.index(self.key, first_lane=True), inner

    def _panels(self, scope: Scope) -> Iterator[tuple[Reg, Scope]]:
        for first in each(0, scope.index(self.columns), self.width):
            yield first, self._panel(scope, first)

    def _panel(self, scope: Scope, first: Reg) -> Scope:
        return scope.vector(self.column, first, self.width, is_whole=self.columns % self.width == 0)
