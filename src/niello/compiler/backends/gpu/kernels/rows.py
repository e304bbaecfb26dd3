"""Generates reductions along rows for the GPU. Several threads share each row, and meet in workgroup memory."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from niello.compiler.backends.gpu import fission
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader
from niello.compiler.backends.gpu.kernels.memory import Buffer
from niello.compiler.backends.gpu.kernels.tiles import covering
from niello.compiler.backends.gpu.solvers.dense import RowConfig
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import Reg, constant
from niello.ir import dims
from niello.ir.dims import Variable
from niello.ir.scalar import ScalarOp


def dispatch(kernel: Kernel, rows: fission.Rows, config: RowConfig) -> None:
    count = dims.product(x.extent for x in rows.outer)
    with kernel.dispatch(dims.ceil_div(count, config.rows), config.threads) as shader:
        row, lane = shader.group * config.rows + shader.thread // config.lanes, shader.thread % config.lanes
        scope = shader.at(rows.outer, row.min(shader.size(count) - 1))  # Spare threads must reach the barriers too.
        shared = {dtype: shader.shared(dtype, config.threads) for dtype in dict.fromkeys(x.dtype for x in rows.folds)}
        for fold in rows.folds:
            total = Local(constant(fold.op.start(fold.dtype), fold.dtype))
            scope.lift([fold])
            for inner in _strided(shader, scope, fold.variables, lane, config.lanes):
                total.set(total.get().call(fold.op, inner.value(fold.body)))
            own = shared[fold.dtype] + (shader.thread - lane)
            scope = scope.given(fold, across_lanes(shader, own, fold.op, total.get(), lane, config.lanes))
        with when(row < shader.size(count)):
            scope.lift(rows.body)
            for inner in _strided(shader, scope, rows.inner, lane, config.lanes):
                inner.run(rows.body)


def heuristic(rows: fission.Rows) -> RowConfig:
    """About eight elements of a reduction for each thread."""
    lengths = [dims.product(x.extent for x in fold.variables) for fold in rows.folds]
    lanes = max(covering(x // 8, 256) if isinstance(x, int) else 32 for x in lengths)
    lanes = max(lanes, fission.FEWEST_LANES)
    return RowConfig(lanes, max(128 // lanes, 1))


def _strided(shader: Shader, scope: Scope, variables: Sequence[Variable], lane: Reg, lanes: int) -> Iterator[Scope]:
    for position in each(lane, shader.size(dims.product(x.extent for x in variables)), lanes):
        yield shader.at(variables, position, scope)


def across_lanes(shader: Shader, shared: Buffer, op: ScalarOp, value: Reg, lane: Reg, lanes: int) -> Reg:
    """Combine the values of `lanes` threads, four at a time, and give all of them the result."""
    shared[lane] = value
    shader.barrier()
    while lanes > 4:
        lanes //= 4
        with when(lane < lanes):
            a, b, c, d = (shared[lane + k * lanes] for k in range(4))
            shared[lane] = a.call(op, b).call(op, c.call(op, d))
        shader.barrier()
    total = functools.reduce(lambda a, b: a.call(op, b), (shared[k] for k in range(lanes)))
    shader.barrier()
    return total
