"""What scalars, vectors and matrices share: the element-wise methods, and being written to."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar, Self

from niello.engine import lazy
from niello.errors import ArgumentError
from niello.graphblas.core import formatting, journal, statements
from niello.graphblas.core.expressions import Deferred, Expression, ewise_shape, expression
from niello.graphblas.core.masks import Mask, as_mask
from niello.graphblas.core.operand import (
    Operand,
    collection_operand,
    describe,
    require_bool,
    scalar_operand,
)
from niello.graphblas.core.operators.catalog import BINARY, MONOIDS
from niello.graphblas.core.operators.kinds import AnyOperator
from niello.graphblas.core.operators.registry import cacheable
from niello.graphblas.core.recipes import elementwise
from niello.graphblas.core.recipes.base import PLAIN_STYLES, Recipe, Style, style_of
from niello.graphblas.core.statements import InputMaskedUpdater, Updater
from niello.graphblas.dtypes import ALL, DataType, lookup_dtype

_serials = itertools.count()
# For each type, the styles met so far by class of mask, accumulator and `replace`. This is quicker than a cache.
_STYLES: dict[DataType, dict[tuple[type, Any, bool], Style]] = {dtype: {} for dtype in ALL}
_MOST_STYLES = 1024


class _Replace:
    def __repr__(self) -> str:
        return "replace"


REPLACE = _Replace()


class Readable(Operand):
    """An operand that has a value: a container, or the transpose of one."""

    __slots__ = ()
    _is_transposed: ClassVar[bool] = False

    def apply(self, op: Any, right: Any = None, *, left: Any = None) -> Expression:
        """Map each entry: by a unary operator, by a binary one with `left` or `right` bound, or by its indices too."""
        if type(op) is FunctionType:
            op = cacheable(op)
        if left is None and right is None:
            return expression(elementwise.apply(op, self.dtype, self._is_transposed, None, False), (self,), self.shape)
        if left is not None and right is not None:
            raise ArgumentError("apply takes `left` or `right`, not both")
        bound = scalar_operand(right if left is None else left, "the scalar of apply")
        recipe = elementwise.apply(op, self.dtype, self._is_transposed, bound.dtype, right is None)
        return expression(recipe, (self, bound), self.shape)

    def select(self, op: Any, thunk: Any = None) -> Expression:
        """Keep the entries that pass a test, or that a mask lets through."""
        if not isinstance(op, (Mask, Operand)):
            thunk = scalar_operand(False if thunk is None else thunk, "the thunk of select")
            recipe = elementwise.select(cacheable(op), self.dtype, self._is_transposed, thunk.dtype)
            return expression(recipe, (self, thunk), self.shape)
        mask = as_mask(op)
        if thunk is not None:
            raise ArgumentError("select takes no thunk with a mask")
        if mask.parent.shape != self.shape:
            raise statements.mask_mismatch(mask, self.shape)
        recipe = elementwise.select_by_mask(self.dtype, self._is_transposed, mask.structure, mask.complement)
        return expression(recipe, (self, mask.parent), self.shape)

    def ewise_add(self, other: Any, op: Any = MONOIDS["plus"]) -> Expression:
        """Over the union of the entries. One that only one operand has passes through."""
        return self._ewise(elementwise.ewise_add, other, op)

    def ewise_mult(self, other: Any, op: Any = BINARY["times"]) -> Expression:
        """Over the intersection of the entries."""
        return self._ewise(elementwise.ewise_mult, other, op)

    def _ewise(self, recipe_for: Callable[..., Recipe], other: Any, op: Any) -> Expression:
        shape = self.shape
        if type(other) is not type(self) or other.shape != shape:
            other, shape = self._partner(other, recipe_for.__name__)
        if type(op) is FunctionType:
            op = cacheable(op)
        made = Expression()  # As `expression` does, less a call.
        made._recipe = recipe_for(op, self.dtype, other.dtype, self._is_transposed, other._is_transposed)
        made._operands = self, other
        made.shape = shape
        made._value = None
        return made

    def ewise_union(self, other: Any, op: Any, left_default: Any, right_default: Any) -> Expression:
        """Over the union of the entries. A default stands in for the operand that lacks one."""
        other, shape = self._partner(other, "ewise_union")
        left, right = scalar_operand(left_default, "left_default"), scalar_operand(right_default, "right_default")
        types = (self.dtype, other.dtype, left.dtype, right.dtype)
        recipe = elementwise.ewise_union(cacheable(op), types, self._is_transposed, other._is_transposed)
        return expression(recipe, (self, other, left, right), shape)

    def _partner(self, other: Any, method: str) -> tuple[Any, tuple[int, ...]]:
        if not self.shape:
            return scalar_operand(other, f"the other operand of {method}", may_be_empty=True), ()
        other = collection_operand(other, f"the other operand of {method}", 1, 2)
        return other, ewise_shape(method, self, other)

    @property
    def nvals(self) -> int:
        """The number of entries. Asking runs what is pending."""
        if (value := self._lazy).form is None:
            lazy.wait(value)
        return value.count

    def dup(
        self,
        dtype: Any = None,
        *,
        clear: bool = False,
        mask: Any = None,
        name: str | None = None,
        is_cscalar: bool | None = None,
    ) -> Any:
        """A copy. It shares the storage until either one changes."""
        dtype = self.dtype if dtype is None else lookup_dtype(dtype)
        result = self.kinds[self.ndim]._of(lazy.empty(self.shape, dtype.np_type), dtype, name)
        if not clear:
            result._update(self, None if mask is None else as_mask(mask), None, mask is not None)
        return result

    def wait(self, how: str = "materialize") -> Self:
        """Run what is pending."""
        if not isinstance(how, str) or how.lower() not in ("materialize", "complete"):
            raise ArgumentError(f'`how` must be "materialize" or "complete", not {how!r}')
        lazy.wait(self._lazy)
        return self

    def __repr__(self) -> str:
        return formatting.as_text(self)

    def _repr_html_(self) -> str:
        return formatting.as_html(self)


def _in_place(compute: Callable[[Any, Any], Any]) -> Any:
    def method(self: Container, other: Any) -> Container:
        self._update(compute(self, other))
        return self

    return method


class Container(Readable):
    """It holds one lazy value, and each statement puts another in its place."""

    __slots__ = ("__weakref__", "_lazy", "_name", "_styles", "dtype", "shape")
    _lazy: lazy.Lazy
    _name: str | None
    _styles: dict[tuple[type, Any, bool], Style]

    @classmethod
    def _register(cls, rank: int) -> None:
        Operand.kinds[rank] = cls
        Deferred._forward(cls)

    @classmethod
    def _of(cls, value: lazy.Lazy, dtype: DataType, name: str | None = None) -> Self:
        """It takes over the caller's hold on `value`."""
        self = object.__new__(cls)
        self._lazy = value
        self._styles = _STYLES[dtype]
        self.dtype, self.shape, self._name = dtype, value.shape, name
        return self

    def __del__(self) -> None:
        lazy.release(self._lazy)

    def _become(self, value: lazy.Lazy) -> None:
        if lazy.recordings:
            journal.note_write(self)
        old, self._lazy, self.shape = self._lazy, value, value.shape
        lazy.release(old)

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = f"{'svM'[self.ndim]}_{next(_serials)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    def clear(self) -> None:
        """Remove every entry."""
        self._become(lazy.empty(self.shape, self.dtype.np_type))

    def __copy__(self) -> Any:
        return self.dup(name=self._name)

    def __call__(
        self,
        first: Any = None,
        second: Any = None,
        third: Any = None,
        /,
        mask: Any = None,
        accum: Any = None,
        replace: bool = False,
        input_mask: Any = None,
    ) -> Updater:
        """Say how the next `<<` writes. A mask, an accumulator and `replace` may also come in any order, unnamed."""
        if mask is None and isinstance(first, Mask):
            mask, first, second = first, second, None
        if accum is None and isinstance(first, AnyOperator):
            accum, first = first, None
        updater = Updater()
        style = self._styles.get((type(mask), accum, replace))
        if style is None or not (first is second is third is input_mask is None):
            mask, accum, replace = _sorted_out((first, second, third), mask, accum, replace)
            if input_mask is not None:
                if mask is not None:
                    raise ArgumentError("`mask` and `input_mask` may not both be given")
                updater, mask = InputMaskedUpdater(), as_mask(input_mask)
            style = self._style(mask, cacheable(accum), replace)
        updater._output = self
        updater._mask = mask
        updater._style = style
        return updater

    def _style(self, mask: Mask | None, accum: Any, replace: bool) -> Style:
        if len(self._styles) >= _MOST_STYLES:
            self._styles.clear()
        style = style_of(self.dtype, None if mask is None else type(mask), accum, replace)
        self._styles[type(mask), accum, replace] = style
        return style

    def _update(self, source: Any, mask: Mask | None = None, accum: Any = None, replace: bool = False) -> None:
        updater = Updater()
        updater._output = self
        updater._mask = mask
        updater._style = self._styles.get((type(mask), accum, replace)) or self._style(mask, accum, replace)
        updater.update(source)

    def __lshift__(self, source: Any) -> None:
        updater = Updater()
        updater._output = self
        updater._mask = None
        updater._style = PLAIN_STYLES[self.dtype]
        updater.update(source)

    def update(self, source: Any) -> None:
        """Write an expression, a collection, or a scalar for every position. `<<` does the same."""
        self._update(source)

    def _accumulate(self, other: Any, op: str) -> Self:
        """A collection is accumulated, so its entries are added to these. A scalar only meets those that there are."""
        if not self.shape or (isinstance(other, Operand) and other.ndim == self.ndim):
            self._update(other, None, BINARY[op])
        elif isinstance(other, Operand) and other.shape:
            self._update(self.ewise_add(other, BINARY[op]))
        else:
            self._update(self.apply(BINARY[op], right=scalar_operand(other, "the right operand")))
        return self

    def __iadd__(self, other: Any) -> Self:  # type: ignore[misc]
        return self._accumulate(other, "plus")

    def __ior__(self, other: Any) -> Self:
        return self._accumulate(_bools(other, "|="), "lor")

    def __ixor__(self, other: Any) -> Self:
        return self._accumulate(_bools(other, "^="), "lxor")

    def __iand__(self, other: Any) -> Self:
        is_collection = isinstance(other, Operand) and bool(other.shape) == bool(self.shape)
        result = self.ewise_mult(other, BINARY["land"]) if is_collection else self.apply(BINARY["land"], other)
        self._update(require_bool(result, "&=", "x << binary.land(x & y)"))
        return self

    __isub__, __imul__, __itruediv__ = map(_in_place, (operator.sub, operator.mul, operator.truediv))
    __ifloordiv__, __imod__, __ipow__ = map(_in_place, (operator.floordiv, operator.mod, operator.pow))

    def __imatmul__(self, other: Any) -> Self:
        if (product := self @ other).ndim != self.ndim:
            raise ArgumentError(f"`@=` gives {describe(product)} here, which cannot take the place of {describe(self)}")
        self._update(product)
        return self


def _bools(other: Any, symbol: str) -> Any:
    typed = other if isinstance(other, Operand) else scalar_operand(other, f"the right operand of {symbol}")
    require_bool(typed, symbol, "x(binary.lor) << y")
    return other


def _sorted_out(parts: tuple[Any, ...], mask: Any, accum: Any, replace: bool) -> tuple[Mask | None, Any, bool]:
    for part in parts:
        if part is None:
            continue
        if part is REPLACE:
            replace = True
        elif isinstance(part, (Mask, Operand)):
            if mask is not None:
                raise ArgumentError("only one mask may be given")
            mask = part
        elif accum is None:
            accum = part
        else:
            raise ArgumentError("only one accumulator may be given")
    return None if mask is None else as_mask(mask), accum, replace
