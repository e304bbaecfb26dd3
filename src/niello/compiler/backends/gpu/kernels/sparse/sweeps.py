"""Generates a sweep for the GPU, with a thread for each index.

Each workgroup leaves its totals in a temporary. A last dispatch combines those and computes the scalars.
"""

from __future__ import annotations

from contextlib import nullcontext

from niello.compiler.backends.gpu.kernels.frame import Kernel, Shaders
from niello.compiler.backends.gpu.kernels.sparse import masked_products, teams
from niello.compiler.backends.gpu.kernels.sparse.rows import Balanced, shared_by
from niello.compiler.backends.gpu.kernels.sparse.teams import THREADS, Slab
from niello.compiler.backends.gpu.solvers.sparse import RowsConfig
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, when
from niello.compiler.emit.elements import Elements
from niello.compiler.loops import sweep
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dims import Dim, Variable
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.gpu.target import GpuTarget


def generate(signature: Signature, target: GpuTarget, perf_config: RowsConfig | None = None) -> Shaders:
    kernel = Kernel(signature, target)
    lowering = Balanced(kernel, perf_config)
    index = sweep.new_index(lowering)
    body = sweep.Body(lowering, index)
    is_listed = bool(sweep.listing_of(signature))
    groups = teams.groups_for_at_most(index.extent) if is_listed else dims.ceil_div(index.extent, THREADS)
    for number, (node, _) in enumerate(body.totals):
        kernel.temporary(f"totals{number}", node.dtype, groups + 1)
    if product := sweep.product_of(signature):
        masked_products.compute(kernel, lowering, product)
    if body.relists:
        teams.clear(kernel, lowering, body.relists)
    if body.values:
        _visit(kernel, lowering, body, index, groups)
    if body.scalars:
        _finish(kernel, lowering, body, groups)
    return kernel.finish(lowering.config)


def _visit(kernel: Kernel, lowering: Balanced, body: sweep.Body, index: Variable, groups: Dim) -> None:
    """Where a team shares each row, all its members compute the values, and the first writes them."""
    listing, monoids = sweep.listing_of(kernel.signature), [monoid for _, monoid in body.totals]
    with kernel.dispatch(groups, THREADS, in_teams=bool(monoids) or lowering.row_team != 1) as shader:
        elements, totals = Elements(shader.scope, lowering), [Local(segments.identity(x)) for x in monoids]
        count = elements.index(listing[1], 0) if listing else shader.size(index.extent)
        for position in teams.in_turns(shader, groups, count, lowering.row_team):
            at = elements.index(listing[0], position) if listing else position
            scope = shared_by(lowering.row_team, shader).bind({index: at})
            for value in body.values:
                scope.value(value)
            with nullcontext() if scope.team is None else when(scope.team.member.equals(0)):
                scope.run(body.stores)
                for total, monoid, addend in zip(totals, monoids, body.addends):
                    segments.accumulate(total, monoid, scope.value(addend))
                for (_, first_output), (keep, value) in zip(body.relists, body.kept):
                    with when(scope.value(keep)):
                        Slab(shader, first_output).append(at, scope.value(value))
        with teams.workgroup_totals(shader, monoids, totals):
            for number, total in enumerate(totals):
                shader.buffer(f"totals{number}")[shader.group + 1] = total.get()


def _finish(kernel: Kernel, lowering: Lowering, body: sweep.Body, groups: Dim) -> None:
    """Each whole total goes in front of the workgroups' own."""
    monoids = [monoid for _, monoid in body.totals]
    with kernel.dispatch(1, THREADS, in_teams=bool(monoids)) as shader:
        totals = [Local(segments.identity(monoid)) for monoid in monoids]
        for group in teams.in_turns(shader, 1, shader.size(groups)):
            for number, (total, monoid) in enumerate(zip(totals, monoids)):
                segments.accumulate(total, monoid, shader.buffer(f"totals{number}")[group + 1])
        with teams.workgroup_totals(shader, monoids, totals):
            for number, (total, (node, _)) in enumerate(zip(totals, body.totals)):
                shader.buffer(f"totals{number}")[0] = total.get()
                lowering.given[node] = Load(node.dtype, f"totals{number}", 0)
            shader.scope.bind().run([lowering.store(number, [0]) for number in body.scalars])
