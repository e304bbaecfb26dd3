"""Symbolic integers: sizes of tensors, and the index arithmetic of loops over them.

A `Dim` is an int or a polynomial in *atoms*: symbols, and floor division, remainder, min and max of other Dims.
Polynomials are kept in one canonical form, so `==` compares meaning wherever the rules here can see it.
Every symbol is non-negative; a loop variable is a symbol that also knows its extent.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

T = TypeVar("T")

_MOST_PROOF_STEPS = 256
_MOST_REMEMBERED = 1 << 13


def _identity(dim: Dim | None) -> object:
    return dim.identity if isinstance(dim, Expr) else dim


def _remembered(function: Callable[[Any, Dim], T]) -> Callable[[Any, Dim], T]:
    """A graph's layers ask the same questions of the same few sizes over and over."""
    answers: dict[object, T] = {}

    @functools.wraps(function)
    def remembering(a: Dim, b: Dim) -> T:
        key = _identity(a), _identity(b)
        if (answer := answers.get(key)) is None:
            if len(answers) >= _MOST_REMEMBERED:
                answers.clear()
            answer = answers[key] = function(a, b)
        return answer

    return remembering


class Atom:
    """A factor that polynomial arithmetic cannot look into. Its text is its identity."""

    __slots__ = ("extents", "free", "has_variable", "text")
    text: str
    extents: object  # Tells apart the variables in it.
    free: frozenset[str]
    has_variable: bool

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text


class Symbol(Atom):
    __slots__ = ("extent", "name")

    def __init__(self, name: str, extent: Dim | None = None) -> None:
        self.name, self.extent = name, extent
        self.text = name if name.isidentifier() else repr(name)
        self.free = frozenset([name])
        self.has_variable, self.extents = extent is not None, _identity(extent)


class Compound(Atom):
    """One of `FUNCTIONS`, applied to two Dims."""

    __slots__ = ("a", "b", "function")

    def __init__(self, function: str, a: Dim, b: Dim) -> None:
        self.function, self.a, self.b = function, a, b
        self.text = f"{function}({a}, {b})"
        self.free = free(a) | free(b)
        self.has_variable = any(atom.has_variable for side in (a, b) for atom in atoms(side))
        self.extents = _identity(a), _identity(b)


class Expr:
    """A sum of monomials with integer coefficients, which is not a constant."""

    __slots__ = ("free", "identity", "terms", "text")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self.free: frozenset[str] = frozenset().union(*(atom.free for monomial in terms for atom in monomial))
        self.text = " + ".join(_term_text(*term) for term in self.terms.items()).replace("+ -", "- ")
        # Variables of one name may differ in their extents, which the text leaves out.
        self.identity = (
            self.text,
            *(atom.extents for monomial in self.terms for atom in monomial if atom.has_variable),
        )

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    @_remembered
    def __add__(self, other: Dim) -> Dim:
        total = dict(self.terms)
        for monomial, coefficient in terms(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return _from_terms(total)

    @_remembered
    def __mul__(self, other: Dim) -> Dim:
        total: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in terms(other).items():
                monomial = tuple(sorted(left + right))
                total[monomial] = total.get(monomial, 0) + a * b
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return mod(other, self)


class Variable(Expr):
    """A loop's variable, which runs from 0 up to `extent`."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, extent: Dim) -> None:
        super().__init__({(Symbol(name, extent),): 1})
        self.name, self.extent = name, extent


def size(name: str) -> Expr:
    """A free size."""
    return _lone(Symbol(name))


def terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): int(dim)}


def common_terms(a: Dim, b: Dim) -> Dim:
    """The sum of the terms that both have."""
    return _from_terms(dict(terms(a).items() & terms(b).items()))


def atoms(dim: Dim) -> list[Atom]:
    return [atom for monomial in terms(dim) for atom in monomial]


def as_atom(dim: Dim) -> Atom | None:
    """The atom that `dim` consists of, if it is nothing more."""
    found = atoms(dim)
    return found[0] if len(found) == 1 and terms(dim) == {(found[0],): 1} else None


def free(dim: Dim) -> frozenset[str]:
    return dim.free if isinstance(dim, Expr) else frozenset()


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def is_static(shape: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Expr) for dim in shape)


def concrete(shape: Iterable[Dim]) -> tuple[int, ...]:
    """A shape that is known to be static, with the type to say so."""
    return tuple(evaluate(dim, {}) for dim in shape)


@_remembered
def floor_div(a: Dim, b: Dim) -> Dim:
    """`a // b` for a positive `b`. A divisor of 0, which only an empty tensor brings, gives 0."""
    if b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    quotient, rest = _divide(a, b)
    if _is_below(rest, b):
        return quotient
    if coarser := _drop_low_digits(rest, b):
        high, _, base = coarser
        return quotient + floor_div(high, b // base)
    inner = as_atom(rest)
    if isinstance(inner, Compound) and inner.function == "div":
        return quotient + floor_div(inner.a, inner.b * b)
    return quotient + _lone(Compound("div", rest, b))


@_remembered
def mod(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    _, rest = _divide(a, b)
    if _is_below(rest, b):
        return rest
    if coarser := _drop_low_digits(rest, b):
        high, low, base = coarser
        return mod(high, b // base) * base + low
    return _lone(Compound("mod", rest, b))


def ceil_div(a: Dim, b: Dim) -> Dim:
    return floor_div(a + b - 1, b)


def round_up(a: Dim, multiple: int) -> Dim:
    return ceil_div(a, multiple) * multiple


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _extreme("max", a, b)


FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {"div": floor_div, "mod": mod, "min": minimum, "max": maximum}


@_remembered
def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` can be proved. False means "not known"."""
    return _is_nonnegative(b - a)


def substitute(dim: Dim, values: Mapping[Atom, Dim]) -> Dim:
    """Replace atoms, and simplify what results."""
    if not isinstance(dim, Expr):
        return dim

    def replace(atom: Atom) -> Dim:
        if atom in values:
            return values[atom]
        if isinstance(atom, Compound):
            return FUNCTIONS[atom.function](substitute(atom.a, values), substitute(atom.b, values))
        return _lone(atom)

    if not any(atom in values or isinstance(atom, Compound) for atom in atoms(dim)):
        return dim
    return sum(product(map(replace, monomial)) * coefficient for monomial, coefficient in dim.terms.items())


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    if not isinstance(dim, Expr):
        return dim
    total = 0
    for monomial, value in dim.terms.items():
        for atom in monomial:
            if isinstance(atom, Symbol):
                value *= sizes[atom.name]
            elif isinstance(atom, Compound):
                value *= _ON_INTEGERS[atom.function](evaluate(atom.a, sizes), evaluate(atom.b, sizes))
        total += value
    return total


@functools.lru_cache(256)
def evaluator(dims: Shape) -> Callable[[Mapping[str, int]], list[int]]:
    """`evaluate` for all of them, as one Python function that works out each atom once."""
    names: dict[Atom, str] = {}
    lines: list[str] = []

    def name(atom: Atom) -> str:
        if atom not in names:
            if isinstance(atom, Compound):
                value = f"functions[{atom.function!r}]({source(atom.a)}, {source(atom.b)})"
            else:
                value = f"sizes[{next(iter(atom.free))!r}]"
            names[atom] = f"atom{len(names)}"
            lines.append(f"{names[atom]} = {value}")
        return names[atom]

    def source(dim: Dim) -> str:
        return " + ".join("*".join([f"{factor:d}", *map(name, monomial)]) for monomial, factor in terms(dim).items())

    results = ", ".join(map(source, dims))
    scope: dict[str, Any] = {"functions": _ON_INTEGERS}
    exec("\n ".join(["def evaluate(sizes):", *lines, f"return [{results}]"]), scope)
    function: Callable[[Mapping[str, int]], list[int]] = scope["evaluate"]
    return function


def stride(dim: Dim, variable: Variable) -> Dim | None:
    """How much `dim` grows with each step of `variable`, or None if that is not the same at every step."""
    (symbol,) = atoms(variable)
    step: dict[Monomial, int] = {}
    for monomial, coefficient in terms(dim).items():
        varying = [atom for atom in monomial if variable.name in atom.free]
        if varying == [symbol]:
            step[_without(monomial, (symbol,)) or ()] = coefficient
        elif varying:
            return None
    return _from_terms(step)


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The row-major offset of `index`."""
    offset: Dim = 0
    for position, extent in zip(index, shape):
        offset = offset * extent + position
    return offset


def unflatten(offset: Dim, shape: Sequence[Dim]) -> Shape:
    """The index of the element at a row-major `offset`, which must lie inside `shape`."""
    index: list[Dim] = []
    for extent in reversed(shape[1:]):
        index.append(offset % extent)
        offset = offset // extent
    return (offset, *reversed(index)) if shape else ()


def to_json(dim: Dim) -> Any:
    def atom_to_json(atom: Atom) -> Any:
        if isinstance(atom, Compound):
            return [atom.function, to_json(atom.a), to_json(atom.b)]
        return next(iter(atom.free))

    if not isinstance(dim, Expr):
        return dim
    return [[coefficient, *map(atom_to_json, monomial)] for monomial, coefficient in dim.terms.items()]


def from_json(data: Any) -> Dim:
    def atom_from_json(atom: Any) -> Atom:
        return Symbol(atom) if isinstance(atom, str) else Compound(atom[0], from_json(atom[1]), from_json(atom[2]))

    if isinstance(data, int):
        return data
    return Expr({tuple(map(atom_from_json, monomial)): coefficient for coefficient, *monomial in data})


_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "div": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


def _term_text(monomial: Monomial, coefficient: int) -> str:
    factors = "*".join(atom.text for atom in monomial)
    if not factors:
        return str(coefficient)
    return {1: "", -1: "-"}.get(coefficient, f"{coefficient}*") + factors


def _lone(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def _extreme(function: str, a: Dim, b: Dim) -> Dim:
    """`max(0, max(0, n - 2) - 2)` is `max(0, n - 4)`. Left nested, each slice of a slice would double every proof."""
    for nested, other in ((a, b), (b, a)):
        for atom in atoms(nested):
            if isinstance(atom, Compound) and atom.function == function and terms(nested).get((atom,)) == 1:
                rest = nested - _lone(atom)
                for kept, dropped in ((atom.a + rest, atom.b + rest), (atom.b + rest, atom.a + rest)):
                    if at_most(dropped, other) if function == "max" else at_most(other, dropped):
                        return FUNCTIONS[function](kept, other)
    return _lone(Compound(function, *sorted((a, b), key=str)))


def _from_terms(raw: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: coefficient for monomial, coefficient in raw.items() if coefficient}
    if not any(kept):
        return kept.get((), 0)
    return _join_digits(kept) or Expr(kept)


def _join_digits(total: Mapping[Monomial, int]) -> Dim | None:
    """Turn `(x // n) * n + x % n` back into `x`. This is what makes a reshape of contiguous data free."""
    for monomial, coefficient in total.items():
        for atom in monomial:
            if isinstance(atom, Compound) and atom.function == "mod":
                cofactor = _without(monomial, (atom,)) or ()
                scale = Expr({cofactor: coefficient}) if cofactor else coefficient
                high = terms(floor_div(atom.a, atom.b) * atom.b * scale)
                if monomial not in high and all(total.get(m) == c for m, c in high.items()):
                    rest = {m: c for m, c in total.items() if m != monomial and m not in high}
                    return _from_terms(rest) + atom.a * scale
    return None


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _divide(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Split `a` into `quotient * b + rest` by long division."""
    leading, scale = next(iter(terms(b).items()))
    parts = {
        cofactor: coefficient // scale
        for monomial, coefficient in terms(a).items()
        if (cofactor := _without(monomial, leading)) is not None and (coefficient % scale == 0 or not monomial)
    }
    quotient = _from_terms(parts)
    rest = a - quotient * b
    # Dividing by a sum can leave a negative rest, which is no simpler than what we began with.
    return (quotient, rest) if len(terms(b)) == 1 or _is_below(rest, b) else (0, a)


def _drop_low_digits(a: Dim, b: Dim) -> tuple[Dim, Dim, int] | None:
    """Write `a` as `high * base + low`, where `base` divides `b` and `low` is too small to carry into it."""
    if isinstance(b, int):
        for base in sorted({math.gcd(b, c) for monomial, c in terms(a).items() if monomial} - {1}, reverse=True):
            high, low = _divide(a, base)
            if _is_below(low, base):
                return high, low, base
    return None


def _is_below(a: Dim, limit: Dim) -> bool:
    return a == 0 or (_is_nonnegative(a) and _is_nonnegative(limit - 1 - a))


def _is_nonnegative(dim: Dim, steps: Iterator[int] | None = None) -> bool:
    """Each min or max doubles the cases, so a proof is given up when its `steps` run out."""
    if not isinstance(dim, Expr):
        return dim >= 0
    if all(c >= 0 and all(map(_is_nonnegative_atom, monomial)) for monomial, c in dim.terms.items()):
        return True
    steps = steps or iter(range(_MOST_PROOF_STEPS))
    if next(steps, None) is None:
        return False
    # Replace one atom by the end of its range that makes the whole smallest, loop variables first.
    for atom in sorted(set(atoms(dim)), key=lambda atom: (not atom.has_variable, atom.text)):
        if isinstance(atom, Symbol) and not atom.has_variable:
            continue
        if any(monomial.count(atom) > 1 for monomial in dim.terms):
            return False
        slope = _from_terms({_without(m, (atom,)) or (): c for m, c in dim.terms.items() if atom in m})
        rest = _from_terms({m: c for m, c in dim.terms.items() if atom not in m})
        rising = _is_nonnegative(slope, steps)
        if not rising and not _is_nonnegative(-slope, steps):
            return False
        if isinstance(atom, Compound) and atom.function in ("min", "max"):
            cases = (_is_nonnegative(rest + slope * side, steps) for side in (atom.a, atom.b))
            return all(cases) if rising == (atom.function == "min") else any(cases)
        bound = (0 if _is_nonnegative_atom(atom) else None) if rising else _upper_bound(atom)
        return bound is not None and _is_nonnegative(rest + slope * bound, steps)
    return False


def _is_nonnegative_atom(atom: Atom) -> bool:
    if not isinstance(atom, Compound) or atom.function == "mod":
        return True
    if atom.function == "div":
        return _is_nonnegative(atom.a)
    return (all if atom.function == "min" else any)(map(_is_nonnegative, (atom.a, atom.b)))


def _upper_bound(atom: Atom) -> Dim | None:
    if isinstance(atom, Symbol):
        return None if atom.extent is None else atom.extent - 1
    assert isinstance(atom, Compound)
    if atom.function == "mod":
        # A remainder of sizes is 0 when its divisor is; inside a loop the divisor is positive.
        return atom.b - 1 if atom.has_variable or isinstance(atom.b, int) else atom.b
    if atom.function in ("min", "max"):
        a, b = _largest(atom.a), _largest(atom.b)
        return None if a is None or b is None else FUNCTIONS[atom.function](a, b)
    if not atom.has_variable:
        return atom.a if _is_nonnegative(atom.a) else None
    if (largest := _largest(atom.a)) is None:
        return None
    quotient, rest = _divide(largest + 1, atom.b)
    return quotient - 1 if rest == 0 else floor_div(largest, atom.b)


def _largest(dim: Dim) -> Dim | None:
    """A bound on `dim` that is free of loop variables."""
    largest: Dim = 0
    for monomial, coefficient in terms(dim).items():
        bounds = [_upper_bound(factor) if factor.has_variable else _lone(factor) for factor in monomial]
        if None in bounds or not all(map(_is_nonnegative_atom, monomial)):
            return None
        if coefficient > 0 or not monomial:
            largest = largest + product(bound for bound in bounds if bound is not None) * coefficient
    return largest
