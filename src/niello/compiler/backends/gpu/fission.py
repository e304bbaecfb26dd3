"""Loop fission: splits a nest into several, for a machine that gives each iteration a thread of its own.

There, a reduction cannot be lifted out of the loops that it ignores, and a long one leaves the other threads idle.
So such a reduction becomes a nest of its own that fills a temporary, and a long one becomes two. Or, where the nest
has rows, the threads of a workgroup share them.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any

from niello.compiler.loops.nest import Nest
from niello.compiler.loops.strides import contiguity
from niello.ir import dims, terms
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import DType
from niello.ir.terms import Fold, Load, Store, Term, Within

RUN = 1024  # How many elements of a long reduction one thread takes.
_LONGEST_IN_PLACE = 4096
FEWEST_LANES = 8  # How many threads share a row, at least.
LONGEST_ROW = 1 << 18

Loops = tuple[Variable, ...]
Conditions = tuple[tuple[tuple[Dim, ...], bool], ...]  # The margins of each enclosing `Within`, and which side.


@dataclass
class Split:
    nests: list[Nest] = field(default_factory=list)
    totals: list[Nest] = field(default_factory=list)  # Those that combine the runs of a long reduction.
    temporaries: dict[str, tuple[DType, Dim]] = field(default_factory=dict)


@dataclass(frozen=True)
class Rows:
    """A nest whose `folds` depend on the `outer` loops only. Each comes after those that it needs."""

    outer: Loops
    inner: Loops
    folds: tuple[Fold, ...]
    body: tuple[Term, ...]

    @property
    def length(self) -> Dim:
        """The iterations of all the passes over one row."""
        return sum(dims.product(x.extent for x in loops) for loops in (self.inner, *(x.variables for x in self.folds)))


def as_rows(nest: Nest, sizes: Collection[str]) -> Rows | None:
    """None unless the reductions are unconditional, run along memory, and are neither very short nor very long."""
    everything = terms.walk(*nest.body)
    folds = tuple(term for term in everything if isinstance(term, Fold))
    names = frozenset[str]().union(*(fold.free for fold in folds)).difference(sizes)
    outer = tuple(loop for loop in nest.loops if loop.name in names)
    rows = Rows(outer, tuple(loop for loop in nest.loops if loop not in outer), folds, nest.body)
    conditional = terms.walk(*(term for term in everything if isinstance(term, Within)))
    if len(outer) < len(names) or not set(conditional).isdisjoint(folds) or dims.at_most(LONGEST_ROW + 1, rows.length):
        return None
    # Where the next row is nearer in memory than the next element, a thread for each row reads better.
    is_worth_sharing = [
        not dims.at_most(dims.product(x.extent for x in fold.variables), 2 * FEWEST_LANES - 1)
        and (not outer or contiguity([fold.body], fold.variables[-1]) > contiguity([fold.body], outer[-1]))
        for fold in folds
    ]
    is_shared_by_all = all(loop.name in fold.free for fold in folds for loop in outer)
    return rows if any(is_worth_sharing) and is_shared_by_all else None


def split(nest: Nest, sizes: Collection[str]) -> Split:
    splitter = _Splitter(nest, sizes)
    body = tuple(splitter.rewrite(statement, nest.loops, (), _LONGEST_IN_PLACE) for statement in nest.body)
    splitter.result.nests.append(Nest(nest.loops, body))
    return splitter.result


class _Splitter:
    def __init__(self, nest: Nest, sizes: Collection[str]) -> None:
        self.result, self._sizes = Split(), frozenset(sizes)
        self._with_folds: set[Term] = set()
        for term in terms.walk(*nest.body):
            if isinstance(term, Fold) or not self._with_folds.isdisjoint(term.children):
                self._with_folds.add(term)
        self._rewritten: dict[tuple[Term, Loops, Conditions], Term] = {}
        self._split_off: dict[tuple[Term, Conditions], Term] = {}

    def rewrite(self, term: Term, loops: Loops, conditions: Conditions, budget: int) -> Term:
        """`budget` is how many iterations a reduction may have and stay."""
        if term not in self._with_folds:
            return term
        key = term, loops, conditions
        if key not in self._rewritten:
            self._rewritten[key] = self._rewrite(term, loops, conditions, budget)
        return self._rewritten[key]

    def _rewrite(self, term: Term, loops: Loops, conditions: Conditions, budget: int) -> Term:
        def rebuild(part: Any, under: Conditions = conditions) -> Any:
            if isinstance(part, tuple):
                return tuple(map(rebuild, part))
            return self.rewrite(part, loops, under, budget) if isinstance(part, Term) else part

        if isinstance(term, Fold):
            return self._fold(term, loops, conditions, budget)
        if isinstance(term, Within):
            inside, outside = ((*conditions, (term.margins, side)) for side in (True, False))
            return replace(term, inside=rebuild(term.inside, inside), outside=rebuild(term.outside, outside))
        return replace(term, **{x.name: rebuild(getattr(term, x.name)) for x in fields(term)})

    def _fold(self, fold: Fold, loops: Loops, conditions: Conditions, budget: int) -> Term:
        names = fold.free.union(*(dims.free(margin) for margins, _ in conditions for margin in margins))
        used = tuple(loop for loop in loops if loop.name in names)
        if names - self._sizes - {loop.name for loop in used}:
            return fold  # It depends on an index that arrives as data.
        count = dims.product(variable.extent for variable in fold.variables)
        if used == loops and isinstance(count, int) and count <= budget:
            inner_budget = budget // max(count, 1)
            return replace(fold, body=self.rewrite(fold.body, loops + fold.variables, conditions, inner_budget))
        if (fold, conditions) not in self._split_off:
            self._split_off[fold, conditions] = self._split(fold, used, conditions, count)
        return self._split_off[fold, conditions]

    def _split(self, fold: Fold, loops: Loops, conditions: Conditions, count: Dim) -> Term:
        body = self.rewrite(fold.body, loops + fold.variables, conditions, _LONGEST_IN_PLACE // RUN)
        if dims.at_most(count, RUN):
            return self._stored(replace(fold, body=body), loops, conditions)
        # Neighbouring threads take neighbouring elements.
        number = len(self.result.temporaries)
        run, step = (
            Variable(f"run {number}", dims.ceil_div(count, RUN)),
            Variable(f"step {number}", dims.minimum(count, RUN)),
        )
        position = step * run.extent + run
        index = dims.unflatten(position, [variable.extent for variable in fold.variables])
        (body,) = terms.substitute([body], dict(zip(fold.variables, index)))
        body = terms.within([count - 1 - position], body, terms.literal(fold.op.start(fold.dtype), fold.dtype))
        partial = self._stored(Fold(fold.dtype, fold.op, (step,), body), (*loops, run), conditions)
        total = self._stored(Fold(fold.dtype, fold.op, (run,), partial), loops, conditions)
        self.result.totals.append(self.result.nests[-1])
        return total

    def _stored(self, value: Term, loops: Loops, conditions: Conditions) -> Load:
        """Add the nest that puts `value` in a new temporary."""
        name, extents = f"reduced{len(self.result.temporaries)}", [loop.extent for loop in loops]
        unused = terms.literal(0, value.dtype)
        for margins, is_inside in reversed(conditions):
            value = Within(value.dtype, margins, *((value, unused) if is_inside else (unused, value)))
        offset = dims.flatten(loops, extents)
        self.result.temporaries[name] = value.dtype, dims.product(extents)
        self.result.nests.append(Nest(loops, (Store(value.dtype, name, offset, value),)))
        return Load(value.dtype, name, offset)
