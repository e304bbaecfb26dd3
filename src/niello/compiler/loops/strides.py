"""Reshapes a nest of loops so that its addresses are simple and its inner loop is long."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from niello.ir import dims, terms
from niello.ir.dims import Compound, Dim, Expr, Variable
from niello.ir.terms import At, Load, Lookup, Store, Term

NewVariable = Callable[[Dim], Variable]


def tidy(
    variables: Sequence[Variable], body: Sequence[Term], new: NewVariable
) -> tuple[tuple[Variable, ...], list[Term]]:
    """Split each loop whose variable is divided, then merge neighbours that walk memory as one loop would."""
    loops, roots = list(variables), list(body)
    while split := _find_split(loops, _indices(roots)):
        variable, divisor = split
        outer, inner = new(variable.extent // divisor), new(divisor)
        roots = terms.substitute(roots, {variable: outer * divisor + inner})
        loops[loops.index(variable) : loops.index(variable) + 1] = outer, inner
    for position in reversed(range(len(loops) - 1)):
        outer, inner = loops[position : position + 2]
        if all(_steps_as_one(index, outer, inner) for index in _indices(roots)):
            merged = new(outer.extent * inner.extent)
            roots = terms.substitute(roots, {outer: 0, inner: merged})
            loops[position : position + 2] = [merged]
    return tuple(loops), roots


def contiguity(body: Sequence[Term], variable: Variable) -> int:
    """How many memory accesses step by one with `variable`, less how many jump."""
    everything = terms.walk(*body)
    looked_up = {x.variable.name for x in everything if isinstance(x, Lookup) and variable.name in x.position.free}
    offsets = [term.offset for term in everything if isinstance(term, Load | Store | At)]
    steps = [None if dims.free(offset) & looked_up else dims.stride(offset, variable) for offset in offsets]
    return sum(1 if step == 1 else -1 for step in steps if step != 0)


def _indices(roots: Sequence[Term]) -> list[Expr]:
    return list(dict.fromkeys(index for term in terms.walk(*roots) for index in term.indices))


def _divisions(dim: Dim) -> Iterator[Compound]:
    for atom in dims.atoms(dim):
        if isinstance(atom, Compound):
            yield from _divisions(atom.a)
            if atom.function in ("div", "mod"):
                yield atom


def _find_split(loops: Sequence[Variable], indices: Sequence[Expr]) -> tuple[Variable, Dim] | None:
    for division in (division for index in indices for division in _divisions(index)):
        for variable in loops:
            divides = variable.extent != division.b and variable.extent % division.b == 0
            if divides and dims.stride(division.a, variable) == 1:
                return variable, division.b
    return None


def _steps_as_one(index: Expr, outer: Variable, inner: Variable) -> bool:
    step = dims.stride(index, inner)
    return step is not None and dims.stride(index, outer) == step * inner.extent
