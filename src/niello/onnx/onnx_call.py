"""One use of an ONNX operator, as its converter sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from niello.errors import DataTypeError, FormatError, ShapeError, UnsupportedError
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.conversion import Converters, OperatorCall
from niello.ir.dims import Dim
from niello.ir.dtypes import DType
from niello.ir.specs import TensorSpec
from niello.onnx import sizes
from niello.onnx.structure import Body
from niello.onnx.tensors import element_type

T = TypeVar("T")
Item = Value | tuple[Value, ...]  # A tensor, or a sequence of them.
Path = tuple[str | Value, ...]  # The function calls, and the numbers of the loops' rounds, that lead to an operation.


@dataclass(frozen=True)
class OnnxCall(OperatorCall):
    """Inputs and attributes already fit the operator's schema. An input that is not read is refused too."""

    opset: int
    inputs: Sequence[Item | None]
    outputs: Sequence[str]
    run_subgraph: Callable[[Body, Sequence[Item], Value | None], list[Item]]  # The last is the number of a round.
    path: Path
    draws: Mapping[TensorSpec, Value]  # The inputs that differ in each run, if the model has a random operator.

    def convert(self, converter: Converter) -> Sequence[Item | None]:
        results = converter(self)
        for position, item in enumerate(self.inputs):
            if item is not None and position not in self._read:
                raise UnsupportedError(f"its input {position} is not supported")
        self.refuse_unread()
        return [results] if isinstance(results, Value) else results

    def __getitem__(self, position: int) -> Value:
        return as_tensor(self.item(position))

    def item(self, position: int) -> Item:
        if position >= len(self.inputs) or (item := self.inputs[position]) is None:
            raise FormatError(f"input {position} is missing")
        self._read.add(position)
        return item

    def sequence(self, position: int) -> tuple[Value, ...]:
        if isinstance(item := self.item(position), Value):
            raise DataTypeError(f"input {position} must be a sequence, not a tensor")
        return item

    @property
    def operands(self) -> list[Value]:
        """All inputs of an operator that has no optional ones."""
        return [self[position] for position in range(len(self.inputs))]

    def optional(self, position: int) -> Value | None:
        return self[position] if position < len(self.inputs) and self.inputs[position] is not None else None

    def wants(self, position: int) -> bool:
        """Whether an optional output is asked for."""
        return position < len(self.outputs) and bool(self.outputs[position])

    @property
    def options(self) -> dict[str, Any]:
        """All attributes, for a function that takes each by its name."""
        return {name: self.get(name) for name in {**self.defaults, **self.attributes}}

    def positive(self, name: str) -> int:
        count: int = self.get(name)
        if count < 1:
            raise FormatError(f"{name} must be positive, not {count}")
        return count

    def dtype(self, name: str, default: DType) -> DType:
        """The element type that an attribute names."""
        return element_type(self.get(name)) if self.get(name) else default

    def choice(self, name: str, options: Mapping[Any, T], default: str = "") -> T:
        """What `options` gives for an attribute's value."""
        chosen = self.get(name, default)
        if chosen not in options:
            raise UnsupportedError(f"{name} {chosen!r} is not supported, only {', '.join(map(repr, options))}")
        return options[chosen]

    def ranked(self, position: int, least: int, most: int | None = None) -> Value:
        """An input whose rank must lie in a range."""
        value = self[position]
        if value.rank < least or (most is not None and value.rank > most):
            wanted = f"{least} or more" if most is None else least if least == most else f"{least} to {most}"
            raise ShapeError(f"input {position} has shape {list(value.shape)}, but its rank must be {wanted}")
        return value

    def scalar(self, position: int) -> Value | None:
        """An optional input of one element, with rank 0."""
        value = self.optional(position)
        return None if value is None else shapes.reshape(value, ())

    def sizes(self, position: int, name: str = "") -> list[Dim] | None:
        """Integers that come as an input, or in older opsets as the attribute `name`."""
        if (listed := self.get(name)) is not None:
            return list(listed)
        value = self.optional(position)
        return None if value is None else sizes.as_sizes(value)

    def axis(self, rank: int, default: int = 0) -> int:
        return checked_axis(self.get("axis", default), rank)

    def axes(self, position: int, rank: int, likely: Sequence[int] = ()) -> list[int] | None:
        """Distinct axes from an input or the attribute. If they are data, `likely` ones stand in until a run."""
        given = self.sizes(position, "axes")
        return None if given is None else self.fixed_axes(given, rank, likely)

    def fixed_axes(self, given: Sequence[Dim], rank: int, likely: Sequence[int] = ()) -> list[int]:
        found: list[int] = []
        for entry in given:
            guess = next((axis for axis in (*likely, *range(rank)) if axis not in found), 0)
            found.append(checked_axis(sizes.pinned(self.builder, entry, guess), rank))
        if len(set(found)) < len(found):
            raise ShapeError(f"the axes {found} name one axis twice")
        return found

    def fixed(self, size: Dim, guess: int = 1) -> int:
        """A size as a number. If it is free, the graph then holds for one value of it only."""
        return sizes.pinned(self.builder, size, guess)


Converter = Callable[[OnnxCall], Value | Sequence[Item | None]]
Table = Converters[Converter]


def as_tensor(item: Item) -> Value:
    if not isinstance(item, Value):
        raise DataTypeError("a sequence stands where a tensor is needed")
    return item


def checked_axis(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
