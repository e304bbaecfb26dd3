"""What can stand in an expression, and what Python's operators mean there."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from niello.engine import lazy
from niello.errors import ArgumentError, DataTypeError
from niello.graphblas.core.operators.catalog import BINARY, MOD, UNARY
from niello.graphblas.core.operators.kinds import AnyOperator, BinaryOp
from niello.graphblas.dtypes import BOOL, INT64, DataType, lookup_dtype
from niello.graphblas.exceptions import EmptyObject
from niello.ir.dtypes import Number

KIND_NAMES = ("Scalar", "Vector", "Matrix")
# For each of Python's kinds of number, what makes it a lazy value, and its type.
LITERALS = {kind: (lazy.scalar_maker(np.dtype(kind)), lookup_dtype(kind)) for kind in (bool, int, float)}


class Given:
    """An operand that no user's object holds: a number, or just a shape."""

    __slots__ = ("_lazy", "dtype")
    _lazy: lazy.Lazy
    dtype: DataType
    _is_transposed = False
    shape, ndim = (), 0

    @property
    def name(self) -> str:
        return "..." if self._lazy.shape else repr(lazy.read_scalar(self._lazy))


class Needed:
    """A Scalar that may not be empty. Like any operand it is read at `<<`, and may have changed by then."""

    __slots__ = ("_checked", "_role", "_scalar", "dtype")
    _is_transposed = False
    shape, ndim = (), 0

    def __init__(self, scalar: Any, role: str) -> None:
        self._scalar, self._role, self.dtype = scalar, role, scalar.dtype
        self._checked = self._check(scalar._lazy)

    @property
    def name(self) -> str:
        return str(self._scalar.name)

    @property
    def _lazy(self) -> lazy.Lazy:
        value = self._scalar._lazy
        return self._checked if value is self._checked else self._check(value)

    def _check(self, value: lazy.Lazy) -> lazy.Lazy:
        error = functools.partial(EmptyObject, f"{self._role} is an empty Scalar")
        if not lazy.has_entries(value, error):
            raise error()
        return value


def given(value: lazy.Lazy, dtype: DataType = INT64) -> Given:
    operand = Given()
    operand._lazy = value
    operand.dtype = dtype
    return operand


def number_of(value: Any, role: str) -> tuple[Number, DataType]:
    """A Python or NumPy number as a Python one, with its type."""
    if type(value) not in LITERALS:
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            return value.item(), lookup_dtype(value.dtype)
        if not isinstance(value, int | float):
            raise DataTypeError(f"{role} must be a Scalar or a real number, not {describe(value)}")
        return number_of(int(value) if isinstance(value, int) else float(value), role)
    dtype = LITERALS[type(value)][1]
    if dtype is INT64 and not -(2**63) <= value < 2**63:
        if not 0 <= value < 2**64:
            raise DataTypeError(f"{role} is {value}, which does not fit 64 bits")
        dtype = lookup_dtype(np.uint64)
    return value, dtype


def scalar_operand(value: Any, role: str, *, may_be_empty: bool = False) -> Any:
    if type(value) in LITERALS and -(2**63) <= value < 2**63:
        make, dtype = LITERALS[type(value)]
        return given(make(value), dtype)
    if type(value) in (Given, Needed):
        return value
    if not isinstance(value, Operand) or value.shape:
        number, dtype = number_of(value, role)
        return given(lazy.scalar(number, dtype.np_type), dtype)
    scalar = value._as_operand()
    return scalar if may_be_empty else Needed(scalar, role)


def collection_operand(value: Any, role: str, *ranks: int) -> Any:
    if not isinstance(value, Operand) or len(value.shape) not in ranks:
        raise ArgumentError(f"{role} must be a {' or a '.join(KIND_NAMES[k] for k in ranks)}, not {describe(value)}")
    return value._as_operand()


def describe(value: object) -> str:
    if not isinstance(value, Operand):
        return type(value).__name__
    sizes = " x ".join(map(str, value.shape))
    return ("a Scalar", f"a Vector of size {sizes}", f"a {sizes} Matrix")[value.ndim]


def _rank(value: object) -> int:
    return len(value.shape) if isinstance(value, Operand) else -1


def _combine(left: Any, right: Any, op: BinaryOp, method: str) -> Any:
    """A scalar meets each entry of a collection. Two of a kind meet by `method`."""
    left_rank, right_rank = _rank(left), _rank(right)
    if left_rank > 0 >= right_rank:
        return left.apply(op, scalar_operand(right, "the right operand"))
    if right_rank > 0 >= left_rank:
        return right.apply(op, left=scalar_operand(left, "the left operand"))
    left = left if left_rank >= 0 else Operand.kinds[0].from_value(left)
    return left.ewise_union(right, op, False, False) if method == "ewise_union" else getattr(left, method)(right, op)


def _arithmetic(op: BinaryOp, method: str = "ewise_mult") -> tuple[Any, Any]:
    def forward(self: Any, other: Any) -> Any:
        return self.apply(op, other) if type(other) in LITERALS and self.shape else _combine(self, other, op, method)

    def reflected(self: Any, other: Any) -> Any:
        is_literal = type(other) in LITERALS and self.shape
        return self.apply(op, left=other) if is_literal else _combine(other, self, op, method)

    return forward, reflected


def require_bool(result: Any, symbol: str, hint: str) -> Any:
    if result.dtype is not BOOL:
        raise DataTypeError(
            f"`{symbol}` on its own takes only BOOL, not {result.dtype}; name an operator, as in {hint}"
        )
    return result


class Operand:
    """A Scalar, Vector or Matrix, or an expression that gives one."""

    __slots__ = ()
    __array_priority__ = 1000  # A NumPy scalar on the left defers to the reflected method.
    # The classes that build on this one fill these in, so that it need not import them.
    kinds: ClassVar[dict[int, Any]] = {}
    infix: ClassVar[Any]

    shape: tuple[int, ...]
    if TYPE_CHECKING:
        dtype: DataType

        def __getattr__(self, name: str) -> Any: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _as_operand(self) -> Any:
        """Something with a `_lazy`. An expression is recorded here, so later changes to its operands pass it by."""
        return self

    def _call(self, op: AnyOperator, right: Any = None, **options: Any) -> Any:
        """`op(self, right)`."""
        if op.opclass == "Semiring" or (right is None and op.opclass in ("BinaryOp", "Monoid")):
            usage = f"{op}(A @ B)" if op.opclass == "Semiring" else f"{op}(A & B), {op}(A | B) or {op}(A, 1)"
            raise ArgumentError(f"{op} cannot be called on {describe(self)} like this; write {usage}")
        return (self.select if op.opclass == "SelectOp" else self.apply)(op, right, **options)

    __add__, __radd__ = _arithmetic(BINARY["plus"], "ewise_add")
    __sub__, __rsub__ = _arithmetic(BINARY["minus"], "ewise_union")
    __mul__, __rmul__ = _arithmetic(BINARY["times"])
    __truediv__, __rtruediv__ = _arithmetic(BINARY["truediv"])
    __floordiv__, __rfloordiv__ = _arithmetic(BINARY["floordiv"])
    __mod__, __rmod__ = _arithmetic(MOD)
    __pow__, __rpow__ = _arithmetic(BINARY["pow"])
    __lt__, __le__, __gt__, __ge__ = (_arithmetic(BINARY[name])[0] for name in ("lt", "le", "gt", "ge"))

    def __eq__(self, other: object) -> Any:
        """Entry by entry, but scalars give a bool."""
        if self.shape or _rank(other) > 0:
            return _combine(self, other, BINARY["eq"], "ewise_mult")
        return self.isequal(other)

    def __ne__(self, other: object) -> Any:
        if self.shape or _rank(other) > 0:
            return _combine(self, other, BINARY["ne"], "ewise_mult")
        return not self.isequal(other)

    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self.apply(UNARY["ainv"])

    def __abs__(self) -> Any:
        return self.apply(UNARY["abs"])

    def __invert__(self) -> Any:
        return require_bool(self, "~", "unary.lnot(x); the complement of a mask is ~x.S or ~x.V").apply(UNARY["lnot"])

    def __xor__(self, other: Any) -> Any:
        return require_bool(_combine(self, other, BINARY["lxor"], "ewise_add"), "^", "binary.lxor(x | y)")

    __rxor__ = __xor__

    def __and__(self, other: Any) -> Any:
        return self.infix.of(self, "&", other)

    def __rand__(self, other: Any) -> Any:
        return self.infix.of(other, "&", self)

    def __or__(self, other: Any) -> Any:
        return self.infix.of(self, "|", other)

    def __ror__(self, other: Any) -> Any:
        return self.infix.of(other, "|", self)

    def __matmul__(self, other: Any) -> Any:
        return self.infix.of(self, "@", other)

    def __bool__(self) -> bool:
        if self.shape:
            raise ArgumentError(f"{describe(self)} is neither true nor false; use .nvals or .isequal")
        return bool(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.shape:
            raise ArgumentError(f"{describe(self)} does not become an array by itself; use .to_dense or .to_coo")
        return np.array(self._number(), dtype or self.dtype.np_type)

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __index__(self) -> int:
        if self.dtype.np_type.kind == "f":
            raise DataTypeError(f"an index must be an integer, not {self.dtype}")
        return int(self._number())

    def _number(self) -> Any:
        if self.shape:
            raise DataTypeError(f"{describe(self)} is not a number")
        if (value := self.value) is None:
            raise EmptyObject("an empty Scalar is not a number")
        return value
