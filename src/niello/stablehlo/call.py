"""What a converter is given, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from niello.errors import UnsupportedError
from niello.ir.builder import Builder, Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Shape
from niello.ir.dtypes import INT64, DType
from niello.stablehlo.program import Block, Operation, Program

Converter = Callable[..., Value | Sequence[Value]]
CONVERTERS: dict[str, Converter] = {}


def converts(*names: str) -> Callable[[Converter], Converter]:
    """A converter takes the call, and then the operands' values."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


@dataclass(frozen=True)
class Call:
    """One use of an operation. Indexing it gives an attribute, and `inline` converts a block at this point.

    It notes which attributes the converter reads, and `convert` refuses the others, so that none is ever overlooked.
    """

    operation: Operation
    program: Program
    builder: Builder
    inline: Callable[[Block, Sequence[Value]], list[Value]]
    hints: Mapping[str, int]  # The sizes of the run that the graph is built for, if there is one.
    _read: set[str] = field(default_factory=set, init=False)

    def convert(self, operands: Sequence[Value]) -> Sequence[Value]:
        results = CONVERTERS[self.operation.name](self, *operands)
        for name, value in self.operation.attributes.items():
            # An empty list of axes asks for nothing.
            if name not in self._read and not (isinstance(value, tuple | list) and not value):
                raise UnsupportedError(f"the attribute {name!r} is not supported with the value {value!s:.200}")
        return [results] if isinstance(results, Value) else results

    def disregard(self, *names: str) -> None:
        """Accept attributes on which, by the operation's definition, the result does not depend."""
        self._read.update(names)

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self.operation.attributes[name]

    def get(self, name: str, default: Any) -> Any:
        return self[name] if name in self.operation.attributes else default

    @property
    def dtype(self) -> DType:
        return self.operation.results[0].dtype

    @property
    def shape(self) -> Shape:
        """Of the first result, which must be static."""
        declared = self.operation.results[0].shape
        if None in declared:
            raise UnsupportedError("a result with a dynamic size is not supported")
        return tuple(extent for extent in declared if extent is not None)

    @property
    def body(self) -> Block:
        return self.operation.bodies[0]

    def elementwise(self, block: Block, *operands: Value) -> list[Value]:
        """Apply a block that takes scalars to whole tensors."""
        shape = self.builder.broadcast_shapes(*(operand.shape for operand in operands))
        return [self.builder.broadcast(result, shape) for result in self.inline(block, operands)]

    def sizes(self, vector: Value) -> Shape:
        """The elements of an integer vector. Any that depend on data are measured."""
        count = vector.shape[0]
        assert isinstance(count, int)
        return tuple(map(self.builder.measure, shapes.unstack(cast(vector, INT64), count)))
