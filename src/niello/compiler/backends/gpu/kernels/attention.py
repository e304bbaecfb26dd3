"""Generates attention for the GPU. A workgroup takes a block of queries past all the keys, a block at a time.

The softmax is online: each row keeps its largest score so far, and what it has summed is rescaled when that grows.
Maps after the softmax need the final weights, so then a first pass finds each row's maximum and total.
No score leaves the workgroup.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader, Shaders
from niello.compiler.backends.gpu.kernels.tiles import Operand, Sums, Tiles, blocks, covering, usual_unroll
from niello.compiler.backends.gpu.solvers.dense import GpuAttentionConfig, GpuAttentionSolver
from niello.compiler.emit.control import Local, each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, scalar
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Attention
from niello.ir.primitives.attention import formula_term
from niello.ir.scalar import ScalarOp
from niello.ir.signature import Signature
from niello.ir.terms import Load, Term
from niello.runtime.devices.gpu.target import GpuTarget

Block = list[list[Reg]]  # A thread's tile of scores or of weights.


def generate(signature: Signature, target: GpuTarget, perf_config: GpuAttentionConfig | None = None) -> Shaders:
    node, kernel = find_product(signature), Kernel(signature, target)
    assert node is not None
    config, problem = perf_config or _heuristic(signature, target, node), _Problem(signature, node)
    height, width = config.tile_rows * config.down, config.tile_columns * config.across
    grid = problem.head, blocks(problem.row, height), blocks(problem.column, width)
    with kernel.dispatch(dims.product(x.extent for x in grid), config.threads) as shader:
        scope = shader.at(grid, shader.group)
        _Workgroup(shader, scope, problem, config, scope.index(grid[1]) * height).run(scope.index(grid[2]) * width)
    return kernel.finish(config)


def _heuristic(signature: Signature, target: GpuTarget, node: Node) -> GpuAttentionConfig:
    """One block covers the columns if it can, since each further one computes the scores again."""
    rows, columns = covering(node.shape[-2], 32), covering(node.shape[-1], 128)
    down = min(rows, 8)
    config = GpuAttentionConfig(rows // down, max(columns // 16, 1), 16, down, 16, usual_unroll(target), tile_keys=4)
    return config if GpuAttentionSolver().accepts(signature, target, config) else replace(config, tile_keys=2, depth=8)


class _Problem:
    """The terms. `argument` stands for the scaled product in `score`, the weight in `weight`, and so on."""

    def __init__(self, signature: Signature, node: Node) -> None:
        assert isinstance(node.op, Attention)
        (queries, keys, values, *_), (*batch, rows, columns) = node.inputs, node.shape
        lowering, extents = Lowering(signature), (dims.product(batch), rows, *keys.shape[-2:], columns)
        self.head, self.row, self.step, self.key, self.column = map(lowering.fresh.one, extents)
        matrix = dims.unflatten(self.head, batch)
        self.query_term = lowering(queries, (*matrix, self.row, self.step)) * node.op.scale
        self.key_term = lowering(keys, (*matrix, self.step, self.key))
        self.value_term = lowering(values, (*matrix, self.key, self.column))
        self.argument = lowering.given[node] = Load(FLOAT32, "argument", self.row)
        self.score, self.weight = (
            formula_term(formula, self.argument, node, (*matrix, self.row, self.key), lowering)
            for formula in (node.op.before, node.op.after)
        )
        self.epilogue = lowering.store(0, index_in_output(signature, node, (*matrix, self.row, self.column)))


class _Workgroup:
    def __init__(self, shader: Shader, scope: Scope, problem: _Problem, config: GpuAttentionConfig, top: Reg) -> None:
        self._shader, self._scope, self._problem, self._config, self._top = shader, scope, problem, config, top
        self._tiles = Tiles(shader, FLOAT32, config)
        self._keys, self._pitch = config.tile_keys * config.across, config.tile_rows * config.down + 1
        self._length = shader.size(problem.key.extent)
        self._weights = shader.shared(FLOAT32, self._keys * self._pitch)
        self._exchange = shader.shared(FLOAT32, config.across * self._pitch)
        self._largest = [Local(constant(-math.inf, FLOAT32)) for _ in range(config.tile_rows)]
        self._totals = [Local(constant(0, FLOAT32)) for _ in range(config.tile_rows)]  # Of this thread's keys only.

    def run(self, start: Reg) -> None:
        problem, sums = self._problem, self._tiles.zeros(self._config.tile_rows, self._config.tile_columns)
        is_one_pass = problem.weight is problem.argument
        for first, scores in self._blocks_of_scores():
            weights = self._advance(scores, sums if is_one_pass else [])
            if is_one_pass:
                self._add_values(sums, weights, first, start)
        totals = self._along_rows(scalar.ADD, [total.get() for total in self._totals])
        factors = [(self._length > 0).select(1 / total, 0) for total in totals]
        if is_one_pass:
            _scale(sums, factors)
        else:
            for first, scores in self._blocks_of_scores():
                rows = zip(scores, self._largest, factors)
                weights = [[(x - most.get()).call(scalar.EXP) * factor for x in row] for row, most, factor in rows]
                self._add_values(sums, self._apply(problem.weight, weights, first, 0), first, start)
        for scope, value in self._tiles.elements(sums, self._scope, problem.row, self._top, problem.column, start):
            scope.given(problem.argument, value).run([problem.epilogue])

    def _blocks_of_scores(self) -> Iterator[tuple[Reg, Block]]:
        problem, scope = self._problem, self._scope
        for first in each(0, self._length, self._keys):
            sums = self._tiles.zeros(self._config.tile_rows, self._config.tile_keys)
            queries = Operand(scope, problem.query_term, problem.row, self._top, problem.step)
            keys = Operand(scope, problem.key_term, problem.key, first, problem.step)
            self._tiles.multiply(sums, queries, keys, constant(0), self._shader.size(problem.step.extent))
            yield first, self._apply(problem.score, [[x.get() for x in row] for row in sums], first, -math.inf)

    def _apply(self, formula: Term, block: Block, first: Reg, beyond: float) -> Block:
        """A formula at each element. Those of keys that do not exist become `beyond`."""
        problem, tiles = self._problem, self._tiles

        def at(y: int, x: int, argument: Reg) -> Reg:
            row, key = self._top + tiles.row + y * tiles.down, first + tiles.column + x * tiles.across
            last_row = self._shader.size(problem.row.extent) - 1
            scope = self._scope.bind({problem.row: row.min(last_row), problem.key: key.min(self._length - 1)})
            return (key < self._length).select(scope.given(problem.argument, argument).value(formula), beyond)

        return [[at(y, x, argument) for x, argument in enumerate(row)] for y, row in enumerate(block)]

    def _advance(self, scores: Block, sums: Sums) -> Block:
        """Take in a block. Returns its weights, which like the sums and the totals are relative to the new maxima."""
        own = [functools.reduce(Reg.max, row, old.get()) for row, old in zip(scores, self._largest)]
        weights, factors = [], []
        for row, largest, total, new in zip(scores, self._largest, self._totals, self._along_rows(scalar.MAX, own)):
            base = new.equals(-math.inf).select(0, new)  # So far, the row is fully masked.
            factors.append((largest.get() - base).call(scalar.EXP))
            weights.append([(score - base).call(scalar.EXP) for score in row])
            total.set(sum(weights[-1], total.get() * factors[-1]))
            largest.set(new)
        _scale(sums, factors)
        return weights

    def _along_rows(self, op: ScalarOp, values: list[Reg]) -> list[Reg]:
        """Combine each value with those of the other threads that hold a part of its row."""
        tiles, results = self._tiles, [Local(constant(op.start(FLOAT32), FLOAT32)) for _ in values]
        rows = [self._exchange + (tiles.row + y * tiles.down) for y in range(len(values))]
        for row, value in zip(rows, values):
            row[tiles.column * self._pitch] = value
        self._shader.barrier()
        for column in each(0, tiles.across):
            for row, result in zip(rows, results):
                result.set(result.get().call(op, row[column * self._pitch]))
        self._shader.barrier()
        return [result.get() for result in results]

    def _add_values(self, sums: Sums, weights: Block, first: Reg, start: Reg) -> None:
        problem, tiles = self._problem, self._tiles
        own = self._weights + (tiles.column * self._pitch + tiles.row)
        for y, row in enumerate(weights):
            for x, weight in enumerate(row):
                own[x * tiles.across * self._pitch + y * tiles.down] = weight
        values = Operand(self._scope, problem.value_term, problem.column, start, problem.key)
        tiles.multiply(sums, self._weights, values, first, (first + self._keys).min(self._length))


def _scale(sums: Sums, factors: list[Reg]) -> None:
    for row, factor in zip(sums, factors):
        for total in row:
            total.set(total.get() * factor)
