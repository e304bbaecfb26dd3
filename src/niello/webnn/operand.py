"""A value in a graph that is being built."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from niello.ir.builder import Value
from niello.webnn.descriptors import DataType

if TYPE_CHECKING:
    from niello.webnn.recording import Step


class MLOperand:
    """An input, a constant or an operator's result. An `MLGraphBuilder` makes it, and only that builder takes it."""

    __slots__ = ("_position", "_step", "_value")

    def __init__(self, value: Value) -> None:
        self._value = value
        self._step: Step | None = None  # The call that made it, and which of its results it is.
        self._position = 0

    @property
    def data_type(self) -> DataType:
        """The type of its elements, such as "float32"."""
        return cast(DataType, self._value.dtype.name)

    @property
    def shape(self) -> tuple[int | str, ...]:
        """Its dimensions. One that depends on named dimensions is a string, which `reshape` and `expand` accept."""
        return tuple(extent if isinstance(extent, int) else str(extent) for extent in self._value.shape)

    def __repr__(self) -> str:
        return f"<MLOperand {self.data_type}{list(self._value.shape)}>"
