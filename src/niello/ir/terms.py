"""Terms: the scalar expression for one element of a tensor, as plain data.

Each primitive says what its element is in these terms. Fusion reads them to learn how operands are accessed, and the
code generator turns them into scalar or vector instructions. A term that is used twice is the same object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from niello.ir import dims, dtypes, scalar
from niello.ir.dims import Dim, Expr, Variable
from niello.ir.dtypes import INT64, DType, Number
from niello.ir.operators import Operators
from niello.ir.scalar import ScalarOp
from niello.locks import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class Term(Operators):
    dtype: DType

    @property
    def binds(self) -> tuple[Variable, ...]:
        """The variables that exist only inside this term."""
        return ()

    @cached_property
    def children(self) -> tuple[Term, ...]:
        return tuple(part for part in self._parts() if isinstance(part, Term))

    @cached_property
    def indices(self) -> tuple[Expr, ...]:
        """The index expressions in this term itself, apart from the variables that it binds."""
        return tuple(p for p in self._parts() if isinstance(p, Expr) and not any(p is v for v in self.binds))

    @cached_property
    def free(self) -> frozenset[str]:
        """The variables and sizes that its value depends on."""
        used = frozenset[str]().union(
            *(child.free for child in self.children),
            *(index.free for index in self.indices),
            *(dims.free(variable.extent) for variable in self.binds),
        )
        return used - {variable.name for variable in self.binds}

    def _parts(self) -> Iterator[Any]:
        for field in fields(self):
            value = getattr(self, field.name)
            yield from value if isinstance(value, tuple) else (value,)

    def _apply(self, op: ScalarOp, *operands: Any) -> Term:
        return apply(op, *operands)


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Term):
    value: Number


@dataclass(frozen=True, eq=False, repr=False)
class Position(Term):
    """An index expression as an int64 value."""

    index: Dim


@dataclass(frozen=True, eq=False, repr=False)
class Load(Term):
    buffer: str
    offset: Dim


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Term):
    op: ScalarOp
    operands: tuple[Term, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Convert(Term):
    """A cast, with the meaning of `dtypes.convert`."""

    operand: Term
    is_native: bool = False  # To bfloat16 by AVX-512's instruction, which may take a subnormal number for 0.


@dataclass(frozen=True, eq=False, repr=False)
class Reinterpret(Term):
    """The bits of `operand` as another type."""

    operand: Term


@dataclass(frozen=True, eq=False, repr=False)
class Fold(Term):
    """`body` combined by `op` over all values of `variables`, in any order."""

    op: ScalarOp
    variables: tuple[Variable, ...]
    body: Term

    @property
    def binds(self) -> tuple[Variable, ...]:
        return self.variables


@dataclass(frozen=True, eq=False, repr=False)
class Bisect(Term):
    """The value of `variable` from `begin` up to `end` at which the ascending `body` equals `key`, or -1.

    Unless it `is_exact`, it is the first at which `body` is not below `key`, or `end`.
    """

    variable: Variable
    begin: Term
    end: Term
    key: Term
    body: Term
    is_exact: bool = True

    @property
    def binds(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(frozen=True, eq=False, repr=False)
class Within(Term):
    """`inside` where every margin is non-negative, else `outside`. The other one is not evaluated."""

    margins: tuple[Dim, ...]
    inside: Term
    outside: Term


@dataclass(frozen=True, eq=False, repr=False)
class Lookup(Term):
    """`body` with `variable` set to the value of `position`.

    A position outside the variable's extent skips `body`, gives 0, and reports a fault under the number `check` if
    there is one. A trusted position is not looked at.
    """

    variable: Variable
    position: Term
    body: Term
    check: int | None
    is_trusted: bool = False

    @property
    def binds(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(frozen=True, eq=False, repr=False)
class Row(Term):
    """`body` for each value of `variable`, computed once and kept in the scratch buffer `buffer`."""

    buffer: str
    variable: Variable
    body: Term

    @property
    def binds(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(frozen=True, eq=False, repr=False)
class At(Term):
    """One element of a row."""

    row: Row
    offset: Dim


@dataclass(frozen=True, eq=False, repr=False)
class Store(Term):
    """Write `value`. This is the one term with an effect; it has no value."""

    buffer: str
    offset: Dim
    value: Term


def literal(value: Number, dtype: DType) -> Literal:
    return Literal(dtype, dtypes.exactly(value, dtype))


def position(index: Dim) -> Position:
    return Position(INT64, index)


def apply(op: ScalarOp, *operands: Term | Number) -> Term:
    """Apply `op`. Python numbers take the type of the last operand that has one."""
    dtype = [operand.dtype for operand in operands if isinstance(operand, Term)][-1]
    typed = tuple(operand if isinstance(operand, Term) else literal(operand, dtype) for operand in operands)
    return Apply(op.result_type(*(operand.dtype for operand in typed)), op, typed)


def select(condition: Term, chosen: Term | Number, otherwise: Term | Number) -> Term:
    return apply(scalar.SELECT, condition, chosen, otherwise)


def convert(operand: Term, dtype: DType) -> Term:
    return operand if operand.dtype == dtype else Convert(dtype, operand)


def fold(op: ScalarOp, index: tuple[Dim, ...], body: Term) -> Term:
    """Fold over the variables among `index`; an axis of extent 1 has the index 0 and needs no loop."""
    variables = tuple(variable for variable in index if isinstance(variable, Variable))
    return Fold(body.dtype, op, variables, body) if variables else body


def within(margins: list[Dim], inside: Term, outside: Term) -> Term:
    if any(dims.at_most(margin, -1) for margin in margins):
        return outside
    undecided = tuple(margin for margin in margins if not dims.at_most(0, margin))
    return Within(inside.dtype, undecided, inside, outside) if undecided else inside


def walk(*roots: Term) -> list[Term]:
    """Every term under `roots`, once each, operands first."""
    seen: dict[int, Term] = {}

    def visit(current: Term) -> None:
        if id(current) not in seen:
            for child in current.children:
                visit(child)
            seen[id(current)] = current

    for root in roots:
        visit(root)
    return list(seen.values())


def swap(roots: Sequence[Term], replacements: Mapping[Term, Term]) -> list[Term]:
    """`roots` with some terms replaced by others of the same type."""
    new = dict(replacements)
    for old in walk(*roots):
        if old not in new and any(child in new for child in old.children):
            new[old] = _rebuilt(old, lambda part: new.get(part, part) if isinstance(part, Term) else part)
    return [new.get(root, root) for root in roots]


def map_margins(roots: Sequence[Term], function: Callable[[Dim], Dim]) -> list[Term]:
    new: dict[Term, Term] = {}
    for old in walk(*roots):
        term = _rebuilt(old, lambda part: new.get(part, part) if isinstance(part, Term) else part)
        new[old] = replace(term, margins=tuple(map(function, term.margins))) if isinstance(term, Within) else term
    return [new[root] for root in roots]


def _rebuilt(term: Term, function: Callable[[Any], Any]) -> Term:
    def visit(value: Any) -> Any:
        return tuple(map(function, value)) if isinstance(value, tuple) else function(value)

    return replace(term, **{field.name: visit(getattr(term, field.name)) for field in fields(term)})


def substitute(roots: Sequence[Term], values: Mapping[Variable, Dim]) -> list[Term]:
    """`roots` with variables replaced. Terms that were shared stay shared."""
    names = {variable.name for variable in values}
    by_atom = {dims.atoms(variable)[0]: value for variable, value in values.items()}
    new: dict[Term, Term] = {}

    def rebuild(part: Any) -> Any:
        if isinstance(part, Term):
            return new.get(part, part)
        return dims.substitute(part, by_atom) if isinstance(part, Expr) and part.free & names else part

    for old in walk(*roots):
        if old.free & names:
            new[old] = _rebuilt(old, rebuild)
    return [new.get(root, root) for root in roots]
