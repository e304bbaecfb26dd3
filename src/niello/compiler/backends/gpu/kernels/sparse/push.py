"""Generates a push for the GPU: the listed rows are scattered into a slab, with atomics.

A short row is walked by a thread, a longer one by a workgroup, and a hub by the whole grid. The edges are walked twice:
whoever reaches a column first lists it and gives it the identity, and then all fold their terms into it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from niello.compiler.backends.gpu.kernels import memory
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader, Shaders
from niello.compiler.backends.gpu.kernels.memory import Buffer
from niello.compiler.backends.gpu.kernels.sparse import teams
from niello.compiler.backends.gpu.kernels.sparse.rows import Balanced
from niello.compiler.backends.gpu.kernels.sparse.teams import THREADS, Slab
from niello.compiler.backends.gpu.solvers.sparse import RowsConfig
from niello.compiler.emit import segments
from niello.compiler.emit.control import each, when
from niello.compiler.emit.elements import Elements
from niello.compiler.emit.registers import Reg
from niello.ir import dims, scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import INT32
from niello.ir.node import Node
from niello.ir.primitives import Map, Monoid, Push
from niello.ir.primitives.traversals import whole
from niello.ir.scalar import ScalarOp
from niello.ir.signature import Signature
from niello.runtime.devices.gpu.target import GpuTarget

# The queue of each kind of row, and the lengths that belong in it.
_QUEUES = {"short": (1, 31), "long": (32, 4095), "hubs": (4096, 2**31 - 1)}


def generate(signature: Signature, target: GpuTarget, perf_config: RowsConfig | None = None) -> Shaders:
    kernel, node = Kernel(signature, target), whole(signature.outputs[0])
    assert isinstance(node.op, Push)
    lowering, monoid = Balanced(kernel, perf_config), node.op.monoid
    offsets, columns, listed, count, keep, values, allowed = node.inputs[4:]
    for name, (shortest, _) in _QUEUES.items():
        kernel.temporary(name, INT32, dims.minimum(listed.size, columns.size // shortest))
        kernel.temporary(f"{name} length", INT32, 1)
    teams.clear(kernel, lowering, [(node, 0)], [f"{name} length" for name in _QUEUES])

    with kernel.dispatch(groups := teams.groups_for_at_most(listed.size), THREADS) as shader:
        elements = Elements(shader.scope, lowering)
        for position in teams.in_turns(shader, groups, elements.index(count, 0)):
            begin, end = elements.span(offsets, row := elements.index(listed, position))
            for name, (shortest, longest) in _QUEUES.items():
                with when((end - begin >= shortest) & (end - begin <= longest)):
                    teams.enqueue(shader.buffer(name), shader.buffer(f"{name} length"), row)

    groups = teams.groups_for_at_most(listed.size + columns.size // 8)
    # Values that share a word are folded in a temporary, where each has its own.
    if is_widened := monoid.dtype.itemsize < 4 and not monoid.takes_any and not _atomic(monoid):
        kernel.temporary("wide", monoid.dtype, node.inputs[0].size)
    for is_first in (True,) if monoid.takes_any else (True, False):
        with kernel.dispatch(groups, THREADS) as shader:
            elements, slab = Elements(shader.scope, lowering), Slab(shader, 0)
            totals = shader.buffer("wide") if is_widened else slab.values
            for row, skip, step in _shares(shader, groups):
                for _, at_entry in elements.walk(offsets, row, columns, keep, values, skip=skip, step=step):
                    column = next(at_entry)
                    if is_first:
                        is_new = next(at_entry) & elements.read(allowed, column) & ~slab.present[column]
                        with when(is_new), when(~slab.present.fetch(scalar.OR, column, True)):
                            totals[column] = next(at_entry) if monoid.takes_any else segments.identity(monoid)
                            teams.enqueue(slab.indices, slab.used, column)
                    else:
                        with when(next(at_entry) & slab.present[column]):
                            _fold(totals, column, monoid, next(at_entry))
    if is_widened:
        with kernel.dispatch(groups, THREADS) as shader:
            slab = Slab(shader, 0)
            for position in teams.in_turns(shader, groups, slab.used[0]):
                column = slab.indices[position]
                slab.values[column] = shader.buffer("wide")[column]
    return kernel.finish(lowering.config)


def _shares(shader: Shader, groups: Dim) -> Iterator[tuple[Reg, Reg, Reg]]:
    """Each row that this thread helps with, its place among those that do, and their number."""
    thread, everyone = teams.thread_among_all(shader), shader.size(groups) * THREADS
    for name, team in zip(_QUEUES, (shader.size(1), shader.size(THREADS), everyone)):
        for position in each(thread // team, shader.buffer(f"{name} length")[0], everyone // team):
            yield shader.buffer(name)[position], thread % team, team


def _fold(totals: Buffer, column: Reg, monoid: Monoid, term: Reg) -> None:
    if op := _atomic(monoid):
        totals.fetch(op, column, term)
    else:
        totals.combine(column, term, functools.partial(segments.call, monoid.combine), monoid.identity)


def _atomic(monoid: Monoid) -> ScalarOp | None:
    match monoid.combine.outputs[0]:
        case Node(Map(op), operands) if set(operands) == set(monoid.combine.inputs):
            return op if memory.has_atomic(op, monoid.dtype) else None
    return None
