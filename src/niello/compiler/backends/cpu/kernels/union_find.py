"""Generates a union-find over a pattern's entries, on all threads.

A vertex's parent is never above it, so each root is the lowest of its tree, in whatever order the threads get there.
"""

from __future__ import annotations

from collections.abc import Iterator

from niello.compiler.backends.cpu.kernels import frame, rows
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.phases import Phases
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit.control import Local, branches, each, repeat, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir.dtypes import INT32, INT64
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget

_START, _FLATTEN, _UNITE = 1, 2, 3


def generate(signature: Signature, target: CpuTarget) -> Generated:
    node = signature.outputs[0]
    offsets, columns, most, *given = node.inputs
    with frame.kernel(signature, {}, SCALAR) as kernel:
        operands, phases = Operands(kernel, Lowering(signature)), Phases(kernel)
        size, items = (kernel.scope.index(dim) for dim in (node.size, rows.item_count(node.size)))
        parents, limit = operands.output(0), operands.index(most, 0)

        def vertices(phase: int) -> Iterator[Reg]:
            for item in phases.items(phase):
                yield from each(item * size // items, (item + 1) * size // items)

        with phases.lead():
            for phase in (_START, _UNITE, _FLATTEN) if given else (_START, _FLATTEN, _UNITE, _FLATTEN):
                phases.fork(phase, items)
        for vertex in vertices(_START):
            parents[vertex] = vertex
            if given:
                label = operands.index(given[0], vertex)
                for is_valid in branches((label >= 0) & (label <= vertex)):
                    if is_valid:
                        parents[vertex] = label
                    else:
                        frame.report(kernel.head, 0, label, vertex + 1)
            else:  # One edge of each vertex needs no atomics.
                begin, end = operands.span(offsets, vertex)
                with when((begin < end) & (limit > 0)):
                    parents[vertex] = operands.index(columns, begin).min(vertex)
        for vertex in vertices(_FLATTEN):
            (parents + vertex).release(_root(parents, vertex).to(INT32))
        skipped = operands.read(given[1], 0) if given else None
        for vertex in vertices(_UNITE):
            with when(operands.read(given[0], vertex).differs(skipped) if skipped else limit > 0):
                begin, end = operands.span(offsets, vertex)
                for entry in each(begin, end.min(begin + limit)):
                    _unite(parents, _parent(parents, vertex), _parent(parents, operands.index(columns, entry)))
    return Generated(kernel.module, items=1, work=columns.size + node.size)


def _parent(parents: Pointer, vertex: Reg) -> Reg:
    return (parents + vertex).acquire().to(INT64)


def _root(parents: Pointer, vertex: Reg) -> Reg:
    """Vertices are taken in order, so the path from a parent is mostly flat already."""
    found = Local(_parent(parents, _parent(parents, vertex)))
    with repeat() as again:
        above = _parent(parents, found.get())
        again.set(above.differs(found.get()))
        found.set(above)
    return found.get()


def _unite(parents: Pointer, a: Reg, b: Reg) -> None:
    """The higher of the two climbs, and halves its path, until they meet or it is a root that can be hooked on."""
    high, low = Local(a.max(b)), Local(a.min(b))
    with repeat() as again, when(high.get().differs(low.get())):
        above = _parent(parents, high.get())
        for is_root in branches(above.equals(high.get())):
            if is_root:
                again.set(~(parents + above).compare_exchange(above.to(INT32), low.get().to(INT32)))
            else:
                further = _parent(parents, above)
                with when(further.differs(above)):
                    (parents + high.get()).release(further.to(INT32))
                high.set(further.max(low.get()))
                low.set(further.min(low.get()))
                again.set(True)
