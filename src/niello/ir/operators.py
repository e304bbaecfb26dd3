"""Python's operators as scalar operations, for both graph values and terms."""

from typing import Any, Self

from niello.ir import scalar
from niello.ir.scalar import ScalarOp


class Operators:
    """`==` is left alone, so that instances can be dictionary keys."""

    __array_ufunc__ = None  # A NumPy scalar on the left defers to the reflected method.

    def _apply(self, op: ScalarOp, *operands: Any) -> Any:
        raise NotImplementedError

    def _with(self, op: ScalarOp, *operands: Any) -> Self:
        result: Self = self._apply(op, *operands)
        return result

    def __add__(self, other: Any) -> Self:
        return self._with(scalar.ADD, self, other)

    def __radd__(self, other: Any) -> Self:
        return self._with(scalar.ADD, other, self)

    def __sub__(self, other: Any) -> Self:
        return self._with(scalar.SUB, self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._with(scalar.SUB, other, self)

    def __mul__(self, other: Any) -> Self:
        return self._with(scalar.MUL, self, other)

    def __rmul__(self, other: Any) -> Self:
        return self._with(scalar.MUL, other, self)

    def __truediv__(self, other: Any) -> Self:
        return self._with(scalar.DIV, self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._with(scalar.DIV, other, self)

    def __neg__(self) -> Self:
        return self._with(scalar.NEG, self)

    def __abs__(self) -> Self:
        return self._with(scalar.ABS, self)

    def __lt__(self, other: Any) -> Self:
        return self._with(scalar.LT, self, other)

    def __le__(self, other: Any) -> Self:
        return self._with(scalar.LE, self, other)

    def __gt__(self, other: Any) -> Self:
        return self._with(scalar.LT, other, self)

    def __ge__(self, other: Any) -> Self:
        return self._with(scalar.LE, other, self)

    def __and__(self, other: Any) -> Self:
        return self._with(scalar.AND, self, other)

    def __or__(self, other: Any) -> Self:
        return self._with(scalar.OR, self, other)

    def __xor__(self, other: Any) -> Self:
        return self._with(scalar.XOR, self, other)

    def equals(self, other: Any) -> Self:
        return self._with(scalar.EQ, self, other)

    def differs(self, other: Any) -> Self:
        return self._with(scalar.NE, self, other)
