"""Attention for many queries. A work item is one block of them in one head.

A thread packs a head's keys and values once. A block's scores against all the keys then stay in its scratch memory
from the first product, through the softmax, to the second. So memory is linear in the length, and since whole rows
are at hand, the result is the one that separate kernels would compute, whatever is masked or not finite.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from niello.compiler.backends.cpu.attention import Problem
from niello.compiler.backends.cpu.kernels.frame import Frame
from niello.compiler.backends.cpu.kernels.softmax import Keys, at_row
from niello.compiler.backends.cpu.kernels.tiles import Tile
from niello.compiler.backends.cpu.solvers.attention import AttentionConfig
from niello.compiler.emit.control import Local, clear, each, repeat, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant, transpose
from niello.compiler.loops import strides
from niello.ir import dims, scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, FLOAT32
from niello.ir.terms import Store, Term
from niello.runtime.devices.cpu.abi import Scratch
from niello.runtime.devices.cpu.target import CpuTarget


class PackedAttention:
    def __init__(self, problem: Problem, config: AttentionConfig, target: CpuTarget) -> None:
        self.problem, self.lanes = problem, target.lanes(4)
        self.width = config.tile_vectors * self.lanes
        self.tile = Tile(FLOAT32, config.tile_rows, self.width, 4)
        self.block_rows = config.block_tiles * config.tile_rows
        self.padded_length = dims.round_up(problem.length, self.width)
        # Rows that lie a power of two apart would compete for the same sets of the cache.
        self.row_stride = self.padded_length + 16
        self.blocks = dims.ceil_div(problem.rows, self.block_rows)
        self.items = problem.head.extent * self.blocks
        self.scratch: dict[str, Dim] = {
            "zeros": self.tile.rows * self.width,
            "sums": self.tile.rows * self.width,
            "doubt": 1,  # It is 0 if all the packed values are finite, and else NaN.
            "scales": self.block_rows,
            "queries": self.block_rows * problem.depth,
            "keys": self.padded_length * problem.depth,
            "values": problem.length * dims.round_up(problem.columns, self.width) * problem.has_values,
            "scores": self.block_rows * self.padded_length,
            "weights": self.block_rows * self.row_stride,
        }

    def emit(self, kernel: Frame) -> None:
        clear(kernel.scratch["zeros"], self.tile.rows * self.width, self.width)
        outer = kernel.scope.bind()
        count = outer.index(self.blocks)
        for item in each(kernel.begin, kernel.end):
            scope = outer.bind({self.problem.head: item // count})
            with when(kernel.head[Scratch.MEMO].differs(item // count + 1)):
                kernel.head[Scratch.MEMO] = item // count + 1
                self._pack_keys(scope.bind(), kernel.scratch["keys"])
                if self.problem.has_values:
                    kernel.scratch["doubt"][0] = self._pack_values(scope.bind(), kernel.scratch["values"])
            self._block(kernel, scope, item % count * self.block_rows)

    def _pack_keys(self, scope: Scope, packed: Pointer) -> None:
        """As panels of [depth, width]. The last key fills them up, so that nothing stale is multiplied."""
        problem, is_whole = self.problem, self.problem.depth % self.lanes == 0
        depth, length = scope.index(problem.depth), scope.index(problem.length)
        is_transposed = strides.contiguity([problem.key_term], problem.step) > 0
        for first in each(0, scope.index(self.padded_length), self.lanes):
            lane = first % self.width
            destination = packed + ((first - lane) * depth + lane)
            if not is_transposed:
                for step in each(0, depth):
                    vector = scope.bind({problem.step: step}).vector(problem.key, first, self.lanes)
                    (destination + step * self.width).store(vector.value(problem.key_term).spread(self.lanes))
                continue
            for step in each(0, depth, self.lanes):
                inner = scope.vector(problem.step, step, self.lanes, is_whole)
                keys = (inner.bind({problem.key: (first + k).min(length - 1)}) for k in range(self.lanes))
                # A ragged depth's spare rows go first, to the last row's place, where that row then overwrites them.
                for k, row in reversed(list(enumerate(transpose([key.value(problem.key_term) for key in keys])))):
                    place = step + k if is_whole else (step + k).min(depth - 1)
                    (destination + place * self.width).store(row)

    def _pack_values(self, scope: Scope, packed: Pointer) -> Reg:
        length, doubt = scope.index(self.problem.length), Local(constant(0, FLOAT32, self.width))
        for key in each(0, length):
            for first, inner in self._panels(scope.bind({self.problem.key: key})):
                values = inner.value(self.problem.value_term).spread(self.width)
                (packed + (first * length + key * self.width)).store(values)
                if self.problem.visibility:
                    doubt.set(values.fma(0, doubt.get()))
        return doubt.get().reduce(scalar.ADD)

    def _block(self, kernel: Frame, scope: Scope, first_row: Reg) -> None:
        problem, scratch, height = self.problem, kernel.scratch, self.tile.rows
        depth, length, row_stride = map(scope.index, (problem.depth, problem.length, self.row_stride))
        rows = (scope.index(problem.rows) - first_row).min(self.block_rows)
        tiled_rows = (rows + (height - 1)) // height * height
        keys = Keys(problem, constant(0), length, self.width)
        if problem.visibility:
            keys = self._visible_keys(kernel, scope, problem.visibility, first_row, rows)
        copy = Store(FLOAT32, "query", problem.step, problem.query_term)
        for row in each(0, tiled_rows):
            inner = at_row(problem, scope, first_row + row.min(rows - 1)).bind(query=scratch["queries"] + row * depth)
            inner.nest([problem.step], [copy], self.width)
        for key in each(keys.begin, keys.end, self.width):
            for top in each(0, rows, height):
                scores, panel = (
                    scratch["scores"] + (key * self.block_rows + top * self.width),
                    scratch["keys"] + key * depth,
                )
                self._multiply(kernel, scratch["queries"] + top * depth, depth, panel, depth, scores)
        # Each pass goes over all the rows, so that one row's reduction overlaps the next row's work.
        for row in each(0, rows):
            inner, weights = at_row(problem, scope, first_row + row), scratch["weights"] + row * row_stride
            scratch["scales"][row] = keys.score(inner, functools.partial(self._raw, kernel, row), weights)
        for row in each(0, rows):
            inner, weights = at_row(problem, scope, first_row + row), scratch["weights"] + row * row_stride
            total = keys.exponentiate(inner, weights, scratch["scales"][row], scratch["factor"])
            scratch["scales"][row] = keys.inverse(total)
            if not problem.has_values:
                inner.bind(result=weights).nest([problem.column], [problem.epilogue], self.width)
        if not problem.has_values:
            return
        for row in each(rows, tiled_rows):
            clear(scratch["weights"] + row * row_stride, length, self.width)
        for column in each(0, scope.index(problem.columns), self.width):
            values = scratch["values"] + (column * length + keys.begin * self.width)
            for top in each(0, rows, height):
                weights = scratch["weights"] + (top * row_stride + keys.begin)
                self._multiply(kernel, weights, row_stride, values, keys.end - keys.begin, scratch["sums"])
                for row in each(top, (top + height).min(rows)):
                    sums = scratch["sums"] + (row - top) * self.width
                    sums.store(sums.load(self.width) * scratch["scales"][row])
                    result = sums + (0 - column)
                    self._panel(at_row(problem, scope, first_row + row).bind(result=result), column).run(
                        [problem.epilogue]
                    )

    def _visible_keys(self, kernel: Frame, scope: Scope, is_shown: Term, first_row: Reg, rows: Reg) -> Keys:
        """Without the panels at either end that no row sees. A hidden value that is not finite still makes NaN."""
        length = scope.index(self.problem.length)
        first, last = Local(0), Local(scope.index(self.padded_length) - self.width)
        for end, stride in [(last, -self.width), (first, self.width)]:
            with repeat() as again, when((first.get() < last.get()) & kernel.scratch["doubt"][0].equals(0)):
                seen = Local(constant(False, BOOL, self.width))
                for row in each(first_row, first_row + rows):
                    inner = at_row(self.problem, scope, row).vector(self.problem.key, end.get(), self.width)
                    seen.set(seen.get() | inner.where_active(inner.value(is_shown), False))
                with when(~seen.get().any()):
                    end.set(end.get() + stride)
                    again.set(True)
        return Keys(self.problem, first.get(), (last.get() + self.width).min(length), self.width)

    def _raw(self, kernel: Frame, row: Reg, key: Reg) -> Pointer:
        return kernel.scratch["scores"] + (row * self.width + key * (self.block_rows - 1))

    def _multiply(self, kernel: Frame, left: Pointer, stride: Reg, right: Pointer, depth: Reg, sums: Pointer) -> None:
        self.tile.call(left, right, kernel.scratch["zeros"], sums, right, depth, stride, constant(0))

    def _panels(self, scope: Scope) -> Iterator[tuple[Reg, Scope]]:
        for first in each(0, scope.index(self.problem.columns), self.width):
            yield first, self._panel(scope, first)

    def _panel(self, scope: Scope, first: Reg) -> Scope:
        return scope.vector(self.problem.column, first, self.width, is_whole=self.problem.columns % self.width == 0)
