"""The emitter's scope on the GPU, where a thread has no lanes but can still read and write 16 bytes at once.

A thread takes a *quad*: four neighbouring values of a loop's variable. The index algebra then shows which of the
four terms' accesses lie in one aligned vector, whatever views led to them.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from niello.compiler.backends.gpu.kernels.memory import Buffer
from niello.compiler.emit.control import Local, when
from niello.compiler.emit.emitter import Report, Scope
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops.nest import cost
from niello.ir import dims, terms
from niello.ir.dims import Dim, Variable
from niello.ir.terms import Apply, Convert, Literal, Load, Position, Reinterpret, Store, Term, Within

_ARITHMETIC = Apply | Convert | Reinterpret
_COSTLIEST_IN_QUADS = 96  # What computes more than this for an element does not wait for memory.


def in_quads(variable: Variable, roots: Sequence[Term]) -> tuple[Variable, list[tuple[Term, ...]]]:
    """A variable over the quads of another, and each of the roots at a quad's four places."""
    quad = Variable(f"quad of {variable.name}", dims.ceil_div(variable.extent, 4))
    return quad, list(zip(*(terms.substitute(roots, {variable: 4 * quad + k}) for k in range(4))))


def is_bound_by_memory(variable: Variable, roots: Iterable[Term]) -> bool:
    """Whether all that depends on `variable` is a little arithmetic between accesses, so that quads pay."""
    varying = [term for term in terms.walk(*roots) if variable.name in term.free]
    is_straight = all(isinstance(term, _ARITHMETIC | Load | Store | Position) for term in varying)
    return is_straight and sum(map(cost, varying)) <= _COSTLIEST_IN_QUADS


class Membership(NamedTuple):
    member: Reg  # This thread's number in its team.
    size: Reg


class GpuScope(Scope):
    """It leaves arithmetic on the sizes to the host. A size that is only ever clamped may then be of any magnitude."""

    def __init__(
        self, sizes: Mapping[str, Reg], buffers: Mapping[str, Buffer], report: Report, from_host: Callable[[Dim], Reg]
    ) -> None:
        super().__init__(sizes, buffers, report, SCALAR)
        self._memory, self._sizes, self._from_host = buffers, frozenset(sizes), from_host
        self.team: Membership | None = None  # If threads share the row that it is at.

    def index(self, dim: Dim, first_lane: bool = False) -> Reg:
        is_of_sizes = not isinstance(dim, int) and dim.free <= self._sizes
        return self._from_host(dim) if is_of_sizes else super().index(dim)

    def values(self, roots: Sequence[Term]) -> list[Reg]:
        """Their values, with neighbouring loads made one."""
        padded = [x for x in roots if isinstance(x, Within) and isinstance(x.outside, Literal)]
        if len(padded) == len(roots) and len({x.margins for x in padded}) == 1:
            results = [Local(self.value(x.outside)) for x in padded]
            with when(functools.reduce(operator.and_, (self.index(margin) >= 0 for margin in padded[0].margins))):
                for result, value in zip(results, self.bind().values([x.inside for x in padded])):
                    result.set(value)
            return [result.get() for result in results]
        for (buffer, number, length), loads in _in_runs(self._loads_under(roots)).items():
            memory = self._memory[buffer]
            if len({load.offset for load in loads}) == 1:
                run = [memory[self.index(loads[0].offset)]] * length
            else:
                run = memory.load_run(self.index(number), length)
            for load in loads:
                self.assume(load, run[dims.evaluate(load.offset % length, {})])
        return list(map(self.value, roots))

    def run_quads(self, quads: Sequence[Sequence[Term]]) -> None:
        """Each is one store at a quad's four places."""
        stores = [store for quad in quads for store in quad if isinstance(store, Store)]
        values = self.values([store.value for store in stores])
        for start in range(0, len(stores), 4):
            first, *others = quad = stores[start : start + 4]
            if first.offset % 4 == 0 and [x.offset - first.offset for x in others] == [1, 2, 3]:
                self._memory[first.buffer].store_run(self.index(first.offset // 4), values[start : start + 4])
            else:
                self.run(quad)

    def _loads_under(self, roots: Sequence[Term]) -> list[Load]:
        """Those that are made whatever happens, and have not been made yet."""
        pending, seen = list(roots), dict.fromkeys(roots)
        while pending:
            if isinstance(term := pending.pop(), _ARITHMETIC) and term not in self._known:
                pending += (new := [child for child in term.children if child not in seen])
                seen |= dict.fromkeys(new)
        return [term for term in seen if isinstance(term, Load) and term not in self._known]

    def _atom(self, atom: dims.Atom, first_lane: bool) -> Reg:
        if atom.free <= self._sizes:
            return self._from_host(dims.Expr({(atom,): 1}))
        return super()._atom(atom, first_lane)


def _in_runs(loads: Iterable[Load]) -> dict[tuple[str, Dim, int], list[Load]]:
    """By buffer, and by the number and the length of the longest aligned run in which each has a fixed place."""
    runs = defaultdict(list)
    for load in loads:
        length = next(x for x in (4, 2, 1) if isinstance(load.offset % x, int))
        runs[load.buffer, load.offset // length, length].append(load)
    return runs
