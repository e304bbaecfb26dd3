"""Masks: `x.S`, `x.V`, and their complements."""

from __future__ import annotations

from typing import Any, ClassVar

from niello.errors import ArgumentError, DataTypeError
from niello.graphblas.core.operand import Operand, describe
from niello.graphblas.dtypes import BOOL


class Mask:
    """Its class tells its kind. It has no `__init__`, since calling one would be a tenth of a statement's time."""

    __slots__ = ("__weakref__", "parent")
    parent: Any
    structure: ClassVar[bool]
    complement: ClassVar[bool]
    opposite: ClassVar[type[Mask]]

    @property
    def value(self) -> bool:
        return not self.structure

    @property
    def name(self) -> str:
        return f"{'~' * self.complement}{self.parent.name}.{'S' if self.structure else 'V'}"

    def __repr__(self) -> str:
        return f"<mask {self.name} of {describe(self.parent)}>"

    def __invert__(self) -> Mask:
        mask = self.opposite()
        mask.parent = self.parent
        return mask

    def __bool__(self) -> bool:
        raise ArgumentError("a mask is neither true nor false; masks combine with & and |")

    def __eq__(self, other: object) -> bool:
        raise ArgumentError("masks cannot be compared; compare what .new() makes of them")

    __hash__ = object.__hash__

    def new(self, dtype: Any = None, *, complement: bool = False, mask: Any = None, name: str | None = None) -> Any:
        """A collection that is true wherever this mask, and also `mask`, lets a value through."""
        allowed = ~self if complement else self
        result = self.parent.dup(dtype or BOOL, clear=True, name=name)
        result(allowed if mask is None else allowed & mask) << True
        return result

    def __and__(self, other: Any) -> Mask:
        other = as_mask(other)
        first, second = (other, self) if self.complement else (self, other)
        if first.complement:
            # What either forbids is far less than what both allow.
            forbidden = (~first).new()
            forbidden(~second) << True
            return ~as_mask(forbidden.S)
        return as_mask(first.new().dup(mask=second).S)

    def __or__(self, other: Any) -> Mask:
        return ~(~self & ~as_mask(other))

    __rand__, __ror__ = __and__, __or__


class StructuralMask(Mask):
    __slots__ = ()
    structure, complement = True, False


class ValueMask(Mask):
    __slots__ = ()
    structure, complement = False, False


class ComplementedStructuralMask(Mask):
    __slots__ = ()
    structure, complement, opposite = True, True, StructuralMask


class ComplementedValueMask(Mask):
    __slots__ = ()
    structure, complement, opposite = False, True, ValueMask


StructuralMask.opposite, ValueMask.opposite = ComplementedStructuralMask, ComplementedValueMask


def as_mask(mask: Any) -> Mask:
    """A collection of bools stands for its value mask."""
    if isinstance(mask, Mask):
        return mask
    if not isinstance(mask, Operand) or not mask.shape:
        raise ArgumentError(f"a mask must be x.S, x.V or the complement of one, not {describe(mask)}")
    if mask.dtype is not BOOL:
        raise DataTypeError(f"a mask of type {mask.dtype} must say whether it means its structure (.S) or values (.V)")
    value_mask: Mask = mask.V
    return value_mask
