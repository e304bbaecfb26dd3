"""A value in a graph that is being built."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from niello.ir.builder import Value
from niello.webnn.descriptors import DataType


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


@dataclass(frozen=True, eq=False)
class Step:
    """One call of an operator."""

    name: str
    arguments: Mapping[str, Any]
    number: int = field(default_factory=itertools.count().__next__)

    @property
    def operands(self) -> Iterator[MLOperand]:
        return (operand for _, operand in named_operands(self.arguments))


def named_operands(given: Mapping[str, Any]) -> Iterator[tuple[str, MLOperand]]:
    for name, argument in given.items():
        for each in argument if isinstance(argument, tuple) else [argument]:
            if isinstance(each, MLOperand):
                yield name, each
