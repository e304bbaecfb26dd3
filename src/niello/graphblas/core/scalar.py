"""A value that may be absent."""

from __future__ import annotations

import math
from typing import Any, Self

from niello.engine import lazy
from niello.graphblas.core import arrays
from niello.graphblas.core.base import Container
from niello.graphblas.core.masks import Mask
from niello.graphblas.core.operand import Operand, number_of, scalar_operand
from niello.graphblas.core.operators.kinds import AnyOperator
from niello.graphblas.dtypes import FP64, lookup_dtype


class Scalar(Container):
    """Arithmetic on scalars is recorded like any other work. Reading `value` runs it.

    `is_cscalar` is accepted wherever python-graphblas takes it, and makes no difference.
    """

    __slots__ = ()
    is_cscalar = False

    def __new__(cls, dtype: Any = FP64, *, is_cscalar: bool | None = False, name: str | None = None) -> Self:
        found = lookup_dtype(dtype)
        return cls._of(lazy.empty((), found.np_type), found, name)

    @classmethod
    def from_value(
        cls, value: Any, dtype: Any = None, *, is_cscalar: bool | None = False, name: str | None = None
    ) -> Self:
        """Without `dtype`, Python's numbers are BOOL, INT64 and FP64."""
        if dtype is None:
            dtype = value.dtype if isinstance(value, Operand) else number_of(value, "the value of a Scalar")[1]
        scalar = cls(dtype, name=name)
        scalar.value = value
        return scalar

    @property
    def value(self) -> Any:
        """A Python number, or None."""
        return lazy.read_scalar(self._lazy)

    @value.setter
    def value(self, value: Any) -> None:
        self._update(value)

    @property
    def is_empty(self) -> bool:
        return not self.nvals

    def get(self, default: Any = None) -> Any:
        return default if self.is_empty else self.value

    def isequal(self, other: Any, *, check_dtype: bool = False) -> bool:
        return self._compare(other, check_dtype, lambda a, b: a == b)

    def isclose(self, other: Any, *, rel_tol: float = 1e-7, abs_tol: float = 0.0, check_dtype: bool = False) -> bool:
        return self._compare(other, check_dtype, lambda a, b: math.isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol))

    def _compare(self, other: Any, check_dtype: bool, agree: Any) -> bool:
        if other is None:
            return self.is_empty
        other = scalar_operand(other, "what a Scalar is compared with", may_be_empty=True)
        if check_dtype and isinstance(other, Scalar) and other.dtype is not self.dtype:
            return False
        own, theirs = self.value, lazy.read_scalar(other._lazy)
        return own is theirs if own is None or theirs is None else bool(agree(own, theirs))

    def _update(self, source: Any, mask: Mask | None = None, accum: Any = None, replace: bool = False) -> None:
        if isinstance(source, Operand) or accum is not None or mask is not None:
            Container._update(self, source, mask, accum, replace)
        elif source is None:
            self.clear()
        else:
            number, dtype = number_of(source, "the value of a Scalar")
            self._become(lazy.scalar(arrays.cast_number(number, dtype, self.dtype), self.dtype.np_type))

    __lshift__ = _update

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.value, self.dtype, self.name)


def _restore(value: Any, dtype: Any, name: str | None) -> Scalar:
    return Scalar.from_value(value, dtype, name=name)


Scalar._register(0)
AnyOperator.make_operand = Scalar.from_value
