"""Generates attention for the GPU. A workgroup takes a block of queries past all the keys, a block at a time.

The softmax is online: each row keeps its largest score so far, and what it has summed is rescaled when that grows.
Maps after the softmax need the final weights, so then a first pass finds each row's maximum and total.
No score leaves the workgroup. A few queries, as when decoding, would leave most of the GPU idle: then several
workgroups share the keys, and a second dispatch merges what they found.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from niello.compiler.backends.gpu.kernels.collectives import Team, combining
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader, Shaders
from niello.compiler.backends.gpu.kernels.scopes import GpuScope
from niello.compiler.backends.gpu.kernels.tiles import Factors, Operand, Sums, Tiles, blocks, covering
from niello.compiler.backends.gpu.solvers.dense import GpuAttentionConfig, GpuAttentionSolver, has_few_rows
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, scalar, terms
from niello.ir.dims import Variable
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Attention
from niello.ir.primitives.attention import formula_term
from niello.ir.scalar import ScalarOp
from niello.ir.signature import Signature
from niello.ir.terms import Load, Store, Term
from niello.runtime.devices.gpu.target import GpuTarget

Block = list[list[Reg]]  # A thread's tile of scores or of weights.

_MOST_SPLITS = 32


def generate(signature: Signature, target: GpuTarget, perf_config: GpuAttentionConfig | None = None) -> Shaders:
    node, kernel = find_product(signature), Kernel(signature, target)
    assert node is not None and isinstance(node.op, Attention)
    is_few = 0 if node.op.after else has_few_rows(node)
    config = perf_config or _heuristic(signature, target, node, is_few == 1)
    if is_few != 0:
        with kernel.only_if(is_few):
            _dispatch(kernel, node, config if is_few == 1 else _heuristic(signature, target, node, True), _MOST_SPLITS)
    if is_few != 1:
        with kernel.only_if(1 - is_few):
            _dispatch(kernel, node, config, 1)
    return kernel.finish(config)


def _heuristic(signature: Signature, target: GpuTarget, node: Node, is_few: bool) -> GpuAttentionConfig:
    """One block covers the columns if it can, since each further one computes the scores again."""
    rows, columns = covering(node.shape[-2], 32), covering(node.shape[-1], 128)
    if is_few:
        config = GpuAttentionConfig(1, max(columns // 64, 1), 32, 1, 64, 4, tile_keys=1)
        lesser = replace(config, depth=16)
    else:
        config = GpuAttentionConfig(rows // min(rows, 8), max(columns // 16, 1), 16, min(rows, 8), 16, 4, tile_keys=4)
        lesser = replace(config, tile_keys=2, depth=8)
    return config if GpuAttentionSolver().accepts(signature, target, config) else lesser


def _dispatch(kernel: Kernel, node: Node, config: GpuAttentionConfig, most_splits: int) -> None:
    keys = config.tile_keys * config.across
    splits = dims.minimum(dims.maximum(dims.ceil_div(node.inputs[1].shape[-1], keys), 1), most_splits)
    problem = _Problem(kernel.signature, node, Variable("split", splits))
    height, width = config.tile_rows * config.down, config.tile_columns * config.across
    grid = _, top, start, _ = problem.head, blocks(problem.row, height), blocks(problem.column, width), problem.split
    if splits != 1:
        for part, count in zip(problem.parts, (problem.column.extent, 1, 1)):
            kernel.temporary(part.buffer, FLOAT32, splits * problem.head.extent * problem.row.extent * count)
    with kernel.dispatch(dims.product(x.extent for x in grid), config.threads, in_teams=True) as shader:
        scope = shader.at(grid, shader.group)
        _Workgroup(shader, scope, problem, config, scope.index(top) * height, scope.index(start) * width).run()
    if splits != 1:
        with kernel.over([problem.head, problem.row, problem.column]) as shader:
            result = (shader.size(problem.key.extent) > 0).select(shader.scope.value(problem.merged()), 0)
            shader.scope.given(problem.result, result).run([problem.epilogue])


class _Problem:
    """The terms. `argument` stands for the scaled product in `score`, the weight in `weight`, and so on."""

    def __init__(self, signature: Signature, node: Node, split: Variable) -> None:
        assert isinstance(node.op, Attention)
        (queries, keys, values, *_), (*batch, rows, columns) = node.inputs, node.shape
        lowering, extents = Lowering(signature), (dims.product(batch), rows, *keys.shape[-2:], columns)
        self.head, self.row, self.step, self.key, self.column = map(lowering.fresh.one, extents)
        matrix = dims.unflatten(self.head, batch)
        self.query_term = lowering(queries, (*matrix, self.row, self.step)) * node.op.scale
        self.key_term = lowering(keys, (*matrix, self.step, self.key))
        self.value_term = lowering(values, (*matrix, self.key, self.column))
        self.argument = Load(FLOAT32, "argument", self.row)
        self.result = lowering.given[node] = Load(FLOAT32, "result", self.column)
        self.score, self.weight = (
            formula_term(formula, self.argument, node, (*matrix, self.row, self.key), lowering)
            for formula in (node.op.before, node.op.after)
        )
        self.epilogue = lowering.store(0, index_in_output(signature, node, (*matrix, self.row, self.column)))
        # What each split leaves: its sums and its total, which are relative to its largest score.
        self.split, line = split, dims.flatten((split, self.head, self.row), (split.extent, self.head.extent, rows))
        places = {"sums": line * columns + self.column, "totals": line, "largest": line}
        self.parts = [Load(FLOAT32, name, offset) for name, offset in places.items()]

    def merged(self) -> Term:
        sums, totals, largest = self.parts
        most = terms.fold(scalar.MAX, (self.split,), largest)
        factor = terms.apply(scalar.EXP, largest - terms.select(most.equals(-math.inf), 0, most))
        weighted, total = (terms.fold(scalar.ADD, (self.split,), factor * part) for part in (sums, totals))
        return weighted * (1 / total)


class _Workgroup:
    def __init__(
        self, shader: Shader, scope: GpuScope, problem: _Problem, config: GpuAttentionConfig, top: Reg, start: Reg
    ) -> None:
        self._shader, self._scope, self._problem, self._config = shader, scope, problem, config
        self._tiles, self._team = Tiles(shader, FLOAT32, config), Team(shader, config.across)
        self._queries = Operand(scope, problem.query_term, problem.row, top, problem.step)
        self._values = Operand(scope, problem.value_term, problem.column, start, problem.key)
        self._keys, self._pitch = config.tile_keys * config.across, config.tile_rows * config.down + 1
        self._length = shader.size(problem.key.extent)
        self._weights = shader.shared(FLOAT32, self._keys * self._pitch)
        self._largest = [Local(constant(-math.inf, FLOAT32)) for _ in range(config.tile_rows)]
        self._totals = [Local(constant(0, FLOAT32)) for _ in range(config.tile_rows)]  # Of this thread's keys only.

    def run(self) -> None:
        problem, sums = (
            self._problem,
            self._tiles.zeros(self._config.tile_rows, self._config.tile_columns, self._values),
        )
        is_one_pass = problem.weight is problem.argument
        for first, keys, scores in self._blocks_of_scores():
            weights = self._advance(scores, sums.totals if is_one_pass else [])
            if is_one_pass:
                self._add_values(sums, weights, first, keys)
        totals = self._along_rows(scalar.ADD, [total.get() for total in self._totals])
        if problem.split.extent != 1:
            self._leave_parts(sums, totals)
            return
        factors = [(self._length > 0).select(1 / total, 0) for total in totals]
        if is_one_pass:
            _scale(sums.totals, factors)
        else:
            for first, keys, scores in self._blocks_of_scores():
                rows = zip(scores, self._largest, factors)
                weights = [[(x - most.get()).call(scalar.EXP) * factor for x in row] for row, most, factor in rows]
                self._add_values(sums, self._apply(problem.weight, weights, first, keys, 0), first, keys)
        self._tiles.store(sums, self._queries, self._values, problem.result, problem.epilogue)

    def _leave_parts(self, sums: Sums, totals: list[Reg]) -> None:
        problem, tiles, (weighted, *per_row) = self._problem, self._tiles, self._problem.parts
        leave = Store(FLOAT32, weighted.buffer, weighted.offset, problem.result)
        tiles.store(sums, self._queries, self._values, problem.result, leave)
        for y, (total, largest) in enumerate(zip(totals, self._largest)):
            row = self._queries.first + tiles.row + y * tiles.down
            with when((row < self._shader.size(problem.row.extent)) & (self._values.first + tiles.column).equals(0)):
                for part, value in zip(per_row, (total, largest.get())):
                    self._shader.buffer(part.buffer)[self._scope.bind({problem.row: row}).index(part.offset)] = value

    def _blocks_of_scores(self) -> Iterator[tuple[Reg, list[Reg], Block]]:
        """Each of this split's blocks: its first key, the places in it of this thread's keys, and their scores."""
        problem, scope = self._problem, self._scope
        for first in each(
            scope.index(problem.split) * self._keys, self._length, self._shader.size(problem.split.extent * self._keys)
        ):
            keys = Operand(scope, problem.key_term, problem.key, first, problem.step)
            sums = self._tiles.zeros(self._config.tile_rows, self._config.tile_keys, keys)
            self._tiles.multiply(sums, self._queries, keys, constant(0), self._shader.size(problem.step.extent))
            own, products = (
                [sums.first_column + x for x in sums.offsets],
                [[x.get() for x in row] for row in sums.totals],
            )
            yield first, own, self._apply(problem.score, products, first, own, -math.inf)

    def _apply(self, formula: Term, block: Block, first: Reg, keys: list[Reg], beyond: float) -> Block:
        """A formula at each element. Those of keys that do not exist become `beyond`."""
        problem, tiles = self._problem, self._tiles

        def at(y: int, key: Reg, argument: Reg) -> Reg:
            row = (self._queries.first + tiles.row + y * tiles.down).min(self._shader.size(problem.row.extent) - 1)
            scope = self._scope.bind({problem.row: row, problem.key: key.min(self._length - 1)})
            return (key < self._length).select(scope.given(problem.argument, argument).value(formula), beyond)

        return [[at(y, first + key, argument) for key, argument in zip(keys, row)] for y, row in enumerate(block)]

    def _advance(self, scores: Block, sums: list[list[Local]]) -> Block:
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
        return self._team.totals([combining(op)] * len(values), values)

    def _add_values(self, sums: Sums, weights: Block, first: Reg, keys: list[Reg]) -> None:
        """In workgroup memory the weights are [keys, rows + 1]."""
        tiles, pitch = self._tiles, self._pitch
        rows = [self._weights + (tiles.row + y * tiles.down) for y in range(len(weights))]
        for row, own in zip(rows, weights):
            for key, weight in zip(keys, own):
                row[key * pitch] = weight

        def read(quad: Reg) -> Factors:
            return [[row[(quad * 4 + step) * pitch] for step in range(4)] for row in rows]

        tiles.multiply(sums, read, self._values, first, (first + self._keys).min(self._length))


def _scale(sums: list[list[Local]], factors: list[Reg]) -> None:
    for row, factor in zip(sums, factors):
        for total in row:
            total.set(total.get() * factor)
