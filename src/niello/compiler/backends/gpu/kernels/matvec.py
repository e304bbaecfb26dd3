"""Generates the product of a few rows with a matrix, which takes as long as reading the matrix does.

A thread holds a quad of columns, and `lanes` such threads share their depth. A block-quantised matrix is read as it is
stored: a thread takes a chunk's words at once, multiplies the bare codes, and scales each block's sum.
"""

from __future__ import annotations

import functools
import operator

from niello.compiler.backends.gpu.kernels.collectives import Team
from niello.compiler.backends.gpu.kernels.frame import Kernel
from niello.compiler.backends.gpu.kernels.scopes import GpuScope
from niello.compiler.backends.gpu.kernels.tiles import blocks, covering
from niello.compiler.backends.gpu.solvers.dense import MatvecConfig
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import index_in_output
from niello.ir import dims, narrow, scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.ir.narrow import CHUNK, EACH_BYTE, PANEL, STEP, STEPS, Format
from niello.ir.node import Node
from niello.ir.primitives import Dequantize
from niello.ir.terms import Load

_ENOUGH_GROUPS = 256  # An estimate of what fills a large GPU.


def heuristic(node: Node) -> MatvecConfig:
    """As wide as leaves enough workgroups, since wider loads are better ones."""
    depth, width = dims.concrete(node.inputs[1].shape)
    columns = next((x for x in (32, 16) if width >= x * _ENOUGH_GROUPS), 8)
    return MatvecConfig(max(covering(depth // (CHUNK if _codes_of(node) else 4 * STEP), 1024 // columns), 16), columns)


def dispatch(kernel: Kernel, node: Node, config: MatvecConfig) -> None:
    lowering, (left, right), form = Lowering(kernel.signature), node.inputs, _codes_of(node)
    (depth, width), length = right.shape, CHUNK if form else STEP
    row, column, quad, part = map(lowering.fresh.one, (*node.shape, dims.ceil_div(width, 4), depth // length))
    steps, columns = [part * length + k for k in range(length)], [4 * quad + k for k in range(4)]
    lowering.given[node] = total = Load(FLOAT32, "sum", column)
    epilogue = lowering.store(0, index_in_output(kernel.signature, node, (row, column)))

    grid = block, _ = blocks(column, config.columns), row  # The rows of one block meet its weights in the cache.
    with kernel.dispatch(block.extent * row.extent, config.threads, in_teams=True) as shader:
        scope, quads = shader.at(grid, shader.group), config.columns // 4
        own = (scope.index(block) * quads + shader.thread % quads).min(shader.size(quad.extent) - 1)
        sums = [Local(constant(0, FLOAT32)) for _ in columns]
        for number in each(shader.thread // quads, shader.size(part.extent), config.lanes):
            inner = scope.bind({quad: own, part: number})
            factors = inner.values([lowering(left, (row, step)) for step in steps])
            if form:
                addends = _dots_with_blocks(inner, lowering, right, steps[0], columns, factors)
            else:
                weights = inner.values([lowering(right, (step, x)) for step in steps for x in columns])
                addends = [_dot(weights[k::4], factors) for k in range(4)]
            for value, addend in zip(sums, addends):
                value.set(value.get() + addend)

        # The threads regroup as a team for each column, whose members take four lanes each.
        partials, size = shader.shared(FLOAT32, config.lanes * config.columns), config.lanes // 4
        for k, value in enumerate(sums):
            partials[shader.thread * 4 + k] = value.get()
        shader.barrier()
        team, x = Team(shader, size), shader.thread // size
        a, b, c, d = (partials[(team.member + k * size) * config.columns + x] for k in range(4))
        result, x = team.total(scalar.ADD, (a + b) + (c + d)), scope.index(block) * config.columns + x
        with when(team.member.equals(0) & (x < shader.size(width))):
            scope.bind({column: x}).given(total, result).run([epilogue])


def _codes_of(node: Node) -> Format | None:
    """The format of a matrix that has codes, and blocks that begin and end with the steps of a chunk."""
    view = node.inputs[1].op
    if not isinstance(view, Dequantize) or not view.format.bits:
        return None
    return view.format if all(x.span % CHUNK == 0 or x.span in (4, 8, 16) for x in view.format.fields) else None


def _dot(weights: list[Reg], factors: list[Reg]) -> Reg:
    total = weights[0] * factors[0]
    for weight, factor in zip(weights[1:], factors[1:]):
        total = weight.fma(factor, total)
    return total


def _dots_with_blocks(
    scope: GpuScope, lowering: Lowering, matrix: Node, first_row: Dim, columns: list[Dim], factors: list[Reg]
) -> list[Reg]:
    """For each column, the dot product of one chunk with `factors`."""
    view = matrix.op
    assert isinstance(view, Dequantize)
    form, span = view.format, min(CHUNK, *(field.span for field in view.format.fields))
    record, chunk, starts = first_row // form.depth, first_row % form.depth // CHUNK, range(0, CHUNK, span)
    words = {
        (x, k): lowering(matrix.inputs[0], (x // PANEL, record, narrow.code_byte(form, chunk, k, x % PANEL) // 4))
        for x in columns
        for k in range(form.bits)
    }
    fields = {(x, k): view.fields(matrix, (first_row + k, x), lowering) for x in columns for k in starts}
    scope.values([*words.values(), *(field for own in fields.values() for field in own)])
    factor_sums = [functools.reduce(operator.add, factors[k : k + span]) for k in starts]

    def codes_at(column: Dim, step: int) -> list[Reg]:
        """The planes are joined for a step's four rows at once."""
        parts = []
        for plane in form.planes:
            word, shift = plane.place(step)
            parts.append((scope.value(words[column, word]) >> shift & plane.mask * EACH_BYTE) << plane.low)
        joined = functools.reduce(operator.or_, parts)
        return [(joined >> 8 * k & 0xFF).to(FLOAT32) for k in range(STEP)]

    def dot_with(column: Dim) -> Reg:
        codes, parts = [code for step in range(STEPS) for code in codes_at(column, step)], []
        for start, factor_sum in zip(starts, factor_sums):
            scale, zero, offset = form.split(scope.values(fields[column, start]))
            bare = _dot(codes[start : start + span], factors[start : start + span])
            parts.append(scale * (factor_sum.fma(-zero, bare) if form.zero else bare))
            parts += [] if offset is None else [offset * factor_sum]
        return functools.reduce(operator.add, parts)

    return list(map(dot_with, columns))
