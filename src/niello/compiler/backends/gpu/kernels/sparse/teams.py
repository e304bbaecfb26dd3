"""How the threads of a sparse kernel work together: on a count that only the GPU knows, on a total, or on a slab."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from niello.compiler.backends.gpu.kernels.collectives import Team
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader
from niello.compiler.backends.gpu.kernels.memory import Buffer
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.elements import Elements
from niello.compiler.emit.registers import Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, scalar
from niello.ir.dims import Dim
from niello.ir.node import Node
from niello.ir.primitives import Monoid, Relist

THREADS = 64  # Few enough that the totals of the longest segment fit in workgroup memory.
_MOST_GROUPS = 1024


def groups_for_at_most(count: Dim) -> Dim:
    """Enough to fill a GPU, and so few that a short listing of a long vector costs little. They take turns."""
    return dims.minimum(count // (4 * THREADS) + 1, _MOST_GROUPS)


def thread_among_all(shader: Shader) -> Reg:
    return shader.group * shader.threads + shader.thread


def in_turns(shader: Shader, groups: Dim, count: Reg, team: Dim = 1) -> Iterator[Reg]:
    """This thread's share of the positions below `count`, or that of its `team`."""
    size = shader.size(team)
    return each(thread_among_all(shader) // size, count, shader.size(groups) * shader.threads // size)


@contextmanager
def workgroup_totals(shader: Shader, monoids: Sequence[Monoid], totals: Sequence[Local]) -> Iterator[None]:
    """Combine each thread's `totals` into those of the first, which alone runs the body."""
    functions = [functools.partial(segments.call, monoid.combine) for monoid in monoids]
    for total, value in zip(totals, Team(shader, shader.threads).totals(functions, [x.get() for x in totals])):
        total.set(value)
    with when(shader.thread.equals(0)):
        yield


class Slab:
    """The four outputs of a push or a relisting."""

    def __init__(self, shader: Shader, first_output: int) -> None:
        self.values, self.present, self.indices, self.used = (shader.buffer(f"out{first_output + k}") for k in range(4))

    def append(self, index: Reg, value: Reg) -> None:
        with when(~self.present[index]):
            enqueue(self.indices, self.used, index)
        self.values[index], self.present[index] = value, True


def enqueue(queue: Buffer, length: Buffer, item: Reg) -> None:
    queue[length.fetch(scalar.ADD, 0, 1)] = item


def clear(kernel: Kernel, lowering: Lowering, slabs: Sequence[tuple[Node, int]], counters: Sequence[str] = ()) -> None:
    """Empty the slab of each node, whose first output is given, by walking its old listing. Zero the `counters`.

    One that is extended keeps what it has.
    """
    extended = [(node, first) for node, first in slabs if node.op == Relist(extends=True)]
    groups = groups_for_at_most(sum(node.inputs[0].size for node, _ in slabs))
    with kernel.dispatch(groups, THREADS) as shader:
        for node, first_output in (slab for slab in slabs if slab not in extended):
            slab = Slab(shader, first_output)
            for position in in_turns(shader, groups, Elements(shader.scope, lowering).index(node.inputs[3], 0)):
                slab.present[slab.indices[position]] = False
        with when(thread_among_all(shader).equals(0)):
            for counter in (*(Slab(shader, first).used for _, first in slabs), *map(shader.buffer, counters)):
                counter[0] = 0
            for node, first_output in extended:
                Slab(shader, first_output).used[0] = Elements(shader.scope, lowering).index(node.inputs[3], 0)
