"""Operators that users make, and the way from any spelling of an operator to a typed one."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any, Generic, TypeVar

import numpy as np

from niello.errors import ArgumentError
from niello.graphblas import dtypes
from niello.graphblas.core.operators import catalog
from niello.graphblas.core.operators.formulas import is_close
from niello.graphblas.core.operators.kinds import (
    AnyOperator,
    BinaryOp,
    IndexUnaryOp,
    Monoid,
    Operator,
    SelectOp,
    Semiring,
    Typed,
    TypedBinary,
    TypedMonoid,
    TypedSemiring,
    UnaryOp,
    domain_of,
)
from niello.graphblas.core.operators.tracing import Trace, trace
from niello.graphblas.core.operators.ufuncs import UFUNCS
from niello.graphblas.dtypes import BOOL, DataType, lookup_dtype
from niello.graphblas.exceptions import UdfParseError
from niello.ir.dtypes import convert

Op = TypeVar("Op", bound=Operator[Any])


class Parameterized:
    """A family of operators. Calling it with parameters gives one of them."""

    def __init__(self, make: Callable[..., Operator[Any]]) -> None:
        self._make = functools.lru_cache(maxsize=1024, typed=True)(make)

    def __call__(self, *parameters: Any, **options: Any) -> Any:
        return self._make(*parameters, **options)


def from_function(
    kind: Any,
    func: Callable[..., Any],
    name: str | None = None,
    *,
    parameterized: bool = False,
) -> Any:
    """Trace `func` into an operator. If `parameterized`, `func` takes parameters and returns the function to trace."""
    if parameterized:
        return Parameterized(lambda *parameters, **options: from_function(kind, func(*parameters, **options), name))
    op = _traced(kind, name or getattr(func, "__name__", "anonymous"), trace(func, kind.arity), True)
    taken = (dtype for dtype in reversed(dtypes.ALL) if dtype in op)
    if not any(op[dtype].return_type is BOOL or kind is not SelectOp for dtype in taken):
        problem = "gives a bool for no type" if kind is SelectOp else "works with no type"
        raise UdfParseError(f"{op} {problem}; bit operations take only integers and bools")
    return op


@functools.lru_cache(maxsize=4096)
def _traced(kind: Any, name: str, formula: Trace, narrows: bool) -> Any:
    """A function that is made anew in each round of a loop is the same operator each time."""
    op = kind(name, formula, narrows=narrows)
    op.made_by = _traced, (kind, name, formula, narrows)
    return op


def monoid_from(binaryop: Any, identity: Any, name: str | None = None, *, is_idempotent: bool = False) -> Any:
    """A monoid of an associative and commutative operator. `identity` is a number, or a dict from types to numbers."""
    if isinstance(binaryop, Parameterized):

        def member(*parameters: Any, **options: Any) -> Any:
            own = identity(*parameters, **options) if callable(identity) else identity
            return monoid_from(binaryop(*parameters, **options), own, name, is_idempotent=is_idempotent)

        return Parameterized(member)
    if not isinstance(binaryop, BinaryOp) or binaryop.is_positional:
        raise ArgumentError(f"a monoid is made from a BinaryOp on values, not from {binaryop!r}")
    given = identity if isinstance(identity, Mapping) else dict.fromkeys(dtypes.ALL, identity)
    if any(np.ndim(number) or np.asarray(number).dtype.kind not in "biuf" for number in given.values()):
        raise ArgumentError(f"the identity of a monoid must be a number, not {identity!r}")
    numbers = {lookup_dtype(dtype): number for dtype, number in given.items()}
    identities = {dtype.np_type: convert(np.asarray(number), dtype.np_type).item() for dtype, number in numbers.items()}
    domain = {dtype: dtype for dtype in numbers}
    monoid = Monoid(name or binaryop.name, binaryop, identities.__getitem__, domain, is_idempotent=is_idempotent)
    monoid.made_by = functools.partial(monoid_from, is_idempotent=is_idempotent), (binaryop, numbers, name)
    if binaryop.monoid is None and isinstance(binaryop.formula, Trace):
        binaryop.monoid = monoid
    return monoid


def semiring_from(monoid: Any, binaryop: Any, name: str | None = None) -> Any:
    """The semiring that multiplies with `binaryop` and adds with `monoid`. It is typed if either of them is."""
    if isinstance(monoid, Parameterized) or isinstance(binaryop, Parameterized):

        def member(*parameters: Any, **options: Any) -> Any:
            parts = (op(*parameters, **options) if isinstance(op, Parameterized) else op for op in (monoid, binaryop))
            return semiring_from(*parts)

        return Parameterized(member)
    dtype = next((op.type for op in (binaryop, monoid) if isinstance(op, Typed)), None)
    add, multiply = (op.parent if isinstance(op, Typed) else op for op in (monoid, binaryop))
    add = add.monoid if isinstance(add, BinaryOp) else add
    multiply = multiply.binaryop if isinstance(multiply, Monoid) else multiply
    if not isinstance(add, Monoid) or not isinstance(multiply, BinaryOp):
        raise ArgumentError(f"a semiring is made from a Monoid and a BinaryOp, not from {monoid!r} and {binaryop!r}")
    semiring = catalog.semiring_of(add, multiply) if name is None else Semiring(name, add, multiply)
    semiring.made_by = semiring_from, (add, multiply, name)
    return semiring if dtype is None else semiring[dtype]


class Namespace(Generic[Op]):
    """The operators of one kind by name, which a public module offers as its attributes."""

    def __init__(
        self,
        kind: type[Op],
        named: Mapping[str, Any],
        symbols: Mapping[str, str],
        make: Callable[..., Any] | None = None,
    ) -> None:
        self.kind: Any = kind
        self.register_anonymous: Callable[..., Any] = make or functools.partial(from_function, kind)
        self._named, self._symbols = dict(named), symbols

    def names(self) -> list[str]:
        return sorted(self._named)

    def attribute(self, name: str) -> Any:
        """`ss` holds what is SuiteSparse's own in python-graphblas. Here it leads to the same operators."""
        if name == "ss":
            return _Path(self.attribute, self.names())
        if name == "numpy" and self.kind in (UnaryOp, BinaryOp, Monoid):
            return _Path(
                functools.partial(_from_ufunc, self.kind),
                list(catalog.NUMPY_MONOIDS if self.kind is Monoid else UFUNCS),
            )
        if name not in self._named:
            raise AttributeError(f"there is no operator {self.kind.namespace}.{name}")
        return self._named[name]

    def finder(self, module: dict[str, Any]) -> Callable[[str], Any]:
        """The `__getattr__` of a module. What it finds stays there, so the next look-up is a plain one."""
        return lambda name: module.setdefault(name, self.attribute(name))

    def register_new(self, name: str, *parts: Any, lazy: bool = False, **options: Any) -> Any:
        """As `register_anonymous`, and the operator becomes an attribute of the module. Dots in `name` nest it."""
        *path, last = name.split(".")
        names = self._named
        for part in path:
            names = vars(names.setdefault(part, SimpleNamespace()))
        if last in names:
            raise AttributeError(f"{self.kind.namespace}.{name} is already defined")
        names[last] = self.register_anonymous(*parts, name=name, **options)
        return names[last]

    def from_string(self, string: str) -> Any:
        """The operator with a name or a symbol, and perhaps a type, such as "plus", "+" or "+[int]"."""
        name, bracket, dtype = string.strip().removesuffix("]").partition("[")
        if bool(bracket) != string.strip().endswith("]"):
            raise ArgumentError(f"the brackets of {string!r} do not match")
        first, *rest = self._symbols.get(name, name).split(".")
        if (
            self.kind in (UnaryOp, BinaryOp)
            and first.lower() not in self._named
            and hasattr(np, first)
            and first not in self._named
        ):
            first, rest = "numpy", [first, *rest]
        try:
            op = functools.reduce(getattr, rest, self.attribute(first if first in self._named else first.lower()))
        except AttributeError:
            raise ArgumentError(f"there is no {self.kind.namespace} operator {string!r}") from None
        return op[dtype.lower()] if bracket else op


class _Semirings(Namespace[Semiring]):
    """Every monoid with every binary operator, made when first asked for."""

    def names(self) -> list[str]:
        return sorted([*self._named, *(f"{add}_{multiply}" for add in catalog.MONOIDS for multiply in catalog.BINARY)])

    def attribute(self, name: str) -> Any:
        add, _, multiply = name.partition("_")
        if name not in self._named and add in catalog.MONOIDS and multiply in catalog.BINARY:
            return catalog.semiring_of(catalog.MONOIDS[add], catalog.BINARY[multiply])
        return super().attribute(name)

    def from_string(self, string: str) -> Any:
        add, dot, multiply = string.partition(".")
        if dot and add != "ss" and add not in self._named:
            return semiring_from(MONOIDS.from_string(add), BINARY.from_string(multiply))
        return super().from_string(string)


class _Path:
    def __init__(self, find: Callable[[str], Any], names: list[str]) -> None:
        self._find, self._names = find, names

    def __dir__(self) -> list[str]:
        return [name for name in self._names if hasattr(self, name)]

    def __getattr__(self, name: str) -> Any:
        return self._find(name)


@functools.cache
def _from_ufunc(kind: Any, name: str) -> Any:
    if kind is Monoid and name in catalog.NUMPY_MONOIDS:
        return _from_ufunc(BinaryOp, name).monoid
    ufunc = getattr(np, name, None)
    if kind is Monoid or not isinstance(ufunc, np.ufunc) or ufunc.nin != kind.arity or ufunc.__name__ not in UFUNCS:
        raise AttributeError(f"there is no operator {kind.namespace}.numpy.{name}")
    op = kind(f"numpy.{name}", UFUNCS[ufunc.__name__], narrows=True)
    if name in catalog.NUMPY_MONOIDS:
        identity_of, kinds, is_idempotent = catalog.NUMPY_MONOIDS[name]
        op.monoid = Monoid(op.name, op, identity_of, domain_of(kinds), is_idempotent=is_idempotent)
    return op


def _is_close(rel_tol: float = 1e-7, abs_tol: float = 0.0) -> BinaryOp:
    def formula(x: Any, y: Any) -> Any:
        return is_close(x, y, *(x.builder.constant(float(tolerance)) for tolerance in (rel_tol, abs_tol)))

    op = BinaryOp("isclose", formula)
    op.made_by = _is_close, (rel_tol, abs_tol)
    return op


_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_SUMS = {"+": "plus", "*": "times", "&": "land", "|": "lor", "^": "lxor"}
_PREDICATES = {symbol: f"value{name}" for symbol, name in _RELATIONS.items()} | {
    axis + symbol: axis + _RELATIONS[symbol] for axis in ("row", "col", "index") for symbol in ("<=", ">")
}

UNARY = Namespace(UnaryOp, catalog.UNARY, {"-": "ainv", "~": "lnot"})
BINARY = Namespace(
    BinaryOp,
    {**catalog.BINARY, "isclose": Parameterized(_is_close)},
    _RELATIONS | _SUMS | {"-": "minus", "/": "truediv", "//": "floordiv", "%": "numpy.mod", "**": "pow"},
)
MONOIDS = Namespace(Monoid, catalog.MONOIDS, _SUMS | {"==": "eq"}, monoid_from)
SEMIRINGS = _Semirings(Semiring, {}, {}, semiring_from)
INDEX_UNARY = Namespace(IndexUnaryOp, catalog.INDEX_UNARY, _PREDICATES)
SELECT = Namespace(SelectOp, catalog.SELECT, _PREDICATES)

_BUILTINS: dict[Any, Operator[Any]] = {
    abs: catalog.UNARY["abs"],
    min: catalog.BINARY["min"],
    max: catalog.BINARY["max"],
}


def resolve(op: Any, role: str, *namespaces: Namespace[Any]) -> AnyOperator:
    """The operator that `op` spells, which must belong to one of the namespaces. `role` is for the error."""
    if isinstance(op, str):
        op = _from_string(op, role, namespaces)
    elif isinstance(op, FunctionType):
        op = _traced_now(op)
    elif inspect.isbuiltin(op):
        op = _BUILTINS.get(op, op)
    op = op() if isinstance(op, Parameterized) else op
    expected = [namespace.kind.__name__ for namespace in namespaces]
    if not isinstance(op, AnyOperator) or op.opclass not in expected:
        hint = f"; it has the parts {op}.monoid and {op}.binaryop" if isinstance(op, Semiring | TypedSemiring) else ""
        raise ArgumentError(f"{role} must be a {' or a '.join(expected)}, not {op!r}{hint}")
    return op


def _from_string(string: str, role: str, namespaces: tuple[Namespace[Any], ...]) -> Any:
    for namespace in namespaces:
        with contextlib.suppress(ArgumentError):
            return namespace.from_string(string)
    raise ArgumentError(f"{role} must be a {namespaces[0].kind.__name__}, and none is spelled {string!r}")


class _Bare(AnyOperator):
    """A function that was passed as it is. It takes its operands in their own types, and its result keeps its own."""

    def __init__(self, op: Operator[Any]) -> None:
        self.op, self.opclass = op, op.opclass

    def __repr__(self) -> str:
        return f"a function of {self.op.arity} arguments"


_bare = functools.lru_cache(maxsize=4096)(_Bare)


def cacheable(op: Any) -> Any:
    """A function is no key for a cache, since the numbers that it closes over may change. Its trace is one."""
    return _traced_now(op) if type(op) is FunctionType else op


def _traced_now(function: FunctionType) -> AnyOperator:
    arity = function.__code__.co_argcount - len(function.__defaults__ or ())
    kind = {1: UnaryOp, 2: BinaryOp, 4: IndexUnaryOp}.get(arity)
    if kind is None:
        raise UdfParseError(f"an operator takes 1, 2 or 4 arguments, and {function.__name__} takes {arity}")
    return _bare(_traced(kind, function.__name__, trace(function, arity), False))


def typed(op: AnyOperator, left: DataType, right: DataType | None = None) -> Any:
    if isinstance(op, _Bare):
        return op.op.as_written(left, right or left)
    if isinstance(op, Operator):
        return op[left] if right is None else op.for_operands(left, right)
    return op


def typed_binary(op: Any, role: str, left: DataType, right: DataType | None = None) -> TypedBinary:
    """A monoid counts as its binary operator."""
    found = typed(resolve(op, role, BINARY, MONOIDS), left, right)
    binaryop: TypedBinary = found.binaryop if isinstance(found, TypedMonoid) else found
    return binaryop


def typed_monoid(op: Any, role: str, dtype: DataType) -> TypedMonoid:
    """A binary operator counts as its monoid, if it has one."""
    found = typed(resolve(op, role, BINARY, MONOIDS), dtype)
    monoid: TypedMonoid | None = found if isinstance(found, TypedMonoid) else found.monoid
    if monoid is None:
        raise ArgumentError(f"{role} must be a Monoid, and {found} belongs to none; see monoid.register_anonymous")
    return monoid


def typed_semiring(op: Any, role: str, left: DataType, right: DataType) -> TypedSemiring:
    semiring: TypedSemiring = typed(resolve(op, role, SEMIRINGS), left, right)
    return semiring
