"""Expressions. They are checked when written, and read their operands at `<<` or `.new()`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

from niello.engine import lazy
from niello.errors import ArgumentError
from niello.graphblas.core import formatting
from niello.graphblas.core.masks import Mask, as_mask
from niello.graphblas.core.operand import Operand, describe, require_bool
from niello.graphblas.core.operators.catalog import BINARY
from niello.graphblas.core.operators.kinds import AnyOperator, Typed
from niello.graphblas.core.operators.registry import SEMIRINGS
from niello.graphblas.core.recipes.base import PLAIN_STYLES, Recipe
from niello.graphblas.dtypes import DataType, lookup_dtype
from niello.graphblas.exceptions import DimensionMismatch

PLUS_TIMES = SEMIRINGS.attribute("plus_times")
_lazy_of = operator.attrgetter("_lazy")


class Deferred(Operand):
    """Used like a Scalar, Vector or Matrix, it computes itself once and answers for its value."""

    __slots__ = ("__weakref__", "_value", "shape")
    _value: Any

    def _expression(self) -> Any:
        """What `<<` writes: an Expression, or a collection."""
        raise NotImplementedError

    def new(self, dtype: Any = None, *, mask: Any = None, name: str | None = None, is_cscalar: bool = False) -> Any:
        """The result as a new object."""
        source = self._expression() if self._value is None else self._value
        dtype = source.dtype if dtype is None else lookup_dtype(dtype)
        result = self.kinds[len(self.shape)]._of(lazy.empty(self.shape, dtype.np_type), dtype, name)
        result._update(source, None if mask is None else as_mask(mask), None, mask is not None)
        return result

    def dup(self, dtype: Any = None, *, clear: bool = False, **options: Any) -> Any:
        return self._computed().dup(dtype, clear=True, **options) if clear else self.new(dtype, **options)

    def _as_operand(self) -> Any:
        return self.new()

    def _computed(self) -> Any:
        if self._value is None:
            self._value = self.new()
        return self._value

    @classmethod
    def _forward(cls, kind: type) -> None:
        """Take on a container's methods. A `__getattr__` would slow the reading of every other attribute."""
        for name in dir(kind):
            if not (name.startswith(("_", "from_")) or name in _CHANGE_THEIR_OBJECT or hasattr(cls, name)):
                setattr(cls, name, property(functools.partial(cls._attribute, name=name)))

    def _attribute(self, name: str) -> Any:
        if not hasattr(self.kinds[len(self.shape)], name):
            raise AttributeError(f"{describe(self)} has no attribute {name!r}")
        return self.shape[name == "ncols"] if name in ("size", "nrows", "ncols") else getattr(self._computed(), name)

    def __getitem__(self, keys: Any) -> Any:
        return self._computed()[keys]

    def __contains__(self, keys: Any) -> bool:
        return keys in self._computed()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._computed())

    def __repr__(self) -> str:
        return formatting.as_text(self.new(name=self._source()), "expression")

    def _repr_html_(self) -> str:
        return formatting.as_html(self.new(name=self._source()), "expression")

    def _source(self) -> str:
        raise NotImplementedError


_CHANGE_THEIR_OBJECT = ("build", "clear", "resize", "setdiag", "update")


class Expression(Deferred):
    __slots__ = ("_operands", "_recipe")
    _recipe: Recipe
    _operands: tuple[Any, ...]

    @property
    def dtype(self) -> DataType:  # type: ignore[override]
        return self._recipe.dtype or self._operands[0].dtype

    @property
    def op(self) -> Typed | None:
        return self._recipe.op

    def new(self, dtype: Any = None, *, mask: Any = None, name: str | None = None, is_cscalar: bool = False) -> Any:
        """The result as a new object."""
        recipe, shape = self._recipe, self.shape
        if not (dtype is mask is self._value is None) or recipe.takes_output:
            return super().new(dtype, mask=mask, name=name)
        # With nothing to cast or mask, there is no need for an empty object to write it to.
        style = PLAIN_STYLES[recipe.dtype or self.dtype]
        operation = recipe.operations.get(style) or recipe.operation(len(self._operands), style)
        value = lazy.record(operation, tuple(map(_lazy_of, self._operands)), shape, style.dtype.np_type)
        return self.kinds[len(shape)]._of(value, style.dtype, name)

    def _expression(self) -> Expression:
        return self

    def _source(self) -> str:
        names = [x.name for x in self._operands[:: -1 if self._recipe.is_reversed else 1]]
        return f"{self._recipe.name}({', '.join(names + [repr(self.op)] * (self.op is not None))})"


def expression(recipe: Recipe, operands: tuple[Any, ...], shape: tuple[int, ...]) -> Expression:
    """A function is quicker to call than an `__init__`."""
    made = Expression()
    made._recipe = recipe
    made._operands = operands
    made.shape = shape
    made._value = None
    return made


def ewise_shape(method: str, left: Any, right: Any) -> tuple[int, ...]:
    """A vector on the left of a matrix meets each of its columns, and one on the right each of its rows."""
    a, b = left.shape, right.shape
    if a == b or (len(a) == 2 and a[1:] == b):
        return tuple(a)
    if len(b) == 2 and b[:1] == a:
        return tuple(b)
    raise DimensionMismatch(f"{method}: {describe(left)} does not fit {describe(right)}")


def product_shape(method: str, left: Any, right: Any) -> tuple[int, ...]:
    a, b = left.shape, right.shape
    if a[-1] != b[0]:
        flippable = (len(b) == 2 and a[-1] == b[1]) or (len(a) == 2 and a[0] == b[0])
        raise DimensionMismatch(
            f"{method}: {describe(left)} cannot be multiplied by {describe(right)}, as {a[-1]} is not {b[0]}"
            + "; is a transpose missing?" * flippable
        )
    return (*a[:-1], *b[1:])


class Infix(Deferred):
    """`a & b`, `a | b` or `a @ b`, which waits for an operator to be called on it."""

    __slots__ = ("_symbol", "left", "right")
    _symbol: str
    left: Any
    right: Any

    @classmethod
    def of(cls, left: Any, symbol: str, right: Any) -> Any:
        if isinstance(right, Mask):
            return NotImplemented
        if (
            type(left) is Infix
            or type(right) is Infix
            or not isinstance(left, Operand)
            or not isinstance(right, Operand)
        ):
            left, right = (cls._side(x, symbol) for x in (left, right))
        if not (left.shape and right.shape) and (symbol == "@" or left.shape or right.shape):
            raise ArgumentError(f"`{symbol}` cannot join {describe(left)} and {describe(right)}")
        infix = cls()
        infix.shape = product_shape("`@`", left, right) if symbol == "@" else ewise_shape(symbol, left, right)
        infix.left, infix.right, infix._symbol = left, right, symbol
        infix._value = None
        return infix

    @classmethod
    def _side(cls, x: Any, symbol: str) -> Any:
        if type(x) is Infix and {x._symbol, symbol} == {"&", "|"}:
            raise ArgumentError("`&` and `|` cannot be mixed under one operator; call an operator on each")
        return x if isinstance(x, Operand) else cls.kinds[0].from_value(x)

    @property
    def dtype(self) -> DataType:  # type: ignore[override]
        dtype: DataType = self._expression().dtype
        return dtype

    def _call(self, op: AnyOperator, right: Any = None, **defaults: Any) -> Any:
        if right is not None or op.opclass not in ("BinaryOp", "Monoid", "Semiring"):
            return super()._call(op, right, **defaults)
        left, right, symbol = self.left, self.right, self._symbol
        if type(left) is Infix and left._symbol == symbol:
            left = left._call(op, **defaults)
        if type(right) is Infix and right._symbol == symbol:
            right = right._call(op, **defaults)
        if symbol == "|":
            return left.ewise_union(right, op, **defaults) if defaults else left.ewise_add(right, op)
        if defaults:
            raise ArgumentError(f"{' and '.join(defaults)} cannot go with `{symbol}`")
        if symbol == "&":
            return left.ewise_mult(right, op)
        return getattr(left, (("inner", "vxm"), ("mxv", "mxm"))[len(left.shape) - 1][len(right.shape) - 1])(right, op)

    def _expression(self) -> Any:
        if self._symbol == "@":
            return self._call(PLUS_TIMES)
        for operand in (self.left, self.right):
            require_bool(operand, self._symbol, f"binary.plus(x {self._symbol} y)")
        return self._call(BINARY["land" if self._symbol == "&" else "lor"])

    def _source(self) -> str:
        left, right = (x._source() if isinstance(x, Deferred) else x.name for x in (self.left, self.right))
        return f"{left} {self._symbol} {right}"

    def __repr__(self) -> str:
        return f"<{self._source()}: {describe(self)}, once an operator is called on it>"

    _repr_html_ = None  # type: ignore[assignment]


Operand.infix = Infix
