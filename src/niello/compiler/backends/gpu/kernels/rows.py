"""Generates reductions along rows for the GPU. A team of threads shares each row, and each takes quads if it can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from niello.compiler.backends.gpu import fission
from niello.compiler.backends.gpu.kernels.collectives import Team
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader
from niello.compiler.backends.gpu.kernels.scopes import GpuScope, in_quads, is_bound_by_memory
from niello.compiler.backends.gpu.kernels.tiles import covering
from niello.compiler.backends.gpu.solvers.dense import RowConfig
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.registers import Reg, constant
from niello.ir import dims
from niello.ir.dims import Variable
from niello.ir.terms import Term


def dispatch(kernel: Kernel, rows: fission.Rows, config: RowConfig) -> None:
    count = dims.product(x.extent for x in rows.outer)
    with kernel.dispatch(dims.ceil_div(count, config.rows), config.threads, in_teams=True) as shader:
        row, team = shader.group * config.rows + shader.thread // config.lanes, Team(shader, config.lanes)
        scope = shader.at(rows.outer, row.min(shader.size(count) - 1))  # Spare threads must reach the barriers too.
        for fold in rows.folds:
            total = Local(constant(fold.op.start(fold.dtype), fold.dtype))
            scope.lift([fold])
            for inner, (parts,) in _shares(shader, scope, fold.variables, [fold.body], team.member, config.lanes):
                for value in inner.values(parts):
                    total.set(total.get().call(fold.op, value))
            scope = scope.given(fold, team.total(fold.op, total.get()))
        with when(row < shader.size(count)):
            scope.lift(rows.body)
            for inner, stores in _shares(shader, scope, rows.inner, rows.body, team.member, config.lanes):
                if len(stores[0]) == 1:
                    inner.run(rows.body)
                else:
                    inner.run_quads(stores)


def heuristic(rows: fission.Rows) -> RowConfig:
    """About eight elements of a reduction for each thread."""
    lengths = [dims.product(x.extent for x in fold.variables) for fold in rows.folds]
    lanes = max(covering(x // 8, 256) if isinstance(x, int) else 32 for x in lengths)
    lanes = max(lanes, fission.FEWEST_LANES)
    return RowConfig(lanes, max(128 // lanes, 1))


def _shares(
    shader: Shader, scope: GpuScope, variables: Sequence[Variable], roots: Sequence[Term], lane: Reg, lanes: int
) -> Iterator[tuple[GpuScope, list[tuple[Term, ...]]]]:
    """This thread's points or quads, with each of the roots at its one or four places."""
    placed: list[tuple[Term, ...]] = [(root,) for root in roots]
    is_long = not dims.at_most(dims.product(x.extent for x in variables), 4 * lanes - 1)
    if is_long and variables[-1].extent % 4 == 0 and is_bound_by_memory(variables[-1], roots):
        quad, placed = in_quads(variables[-1], roots)
        variables = *variables[:-1], quad
    for position in each(lane, shader.size(dims.product(x.extent for x in variables)), lanes):
        yield shader.at(variables, position, scope), placed
