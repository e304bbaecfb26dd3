"""What a converter is given, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from niello.errors import UnsupportedError
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.conversion import Converters, OperatorCall
from niello.ir.dims import Shape
from niello.ir.dtypes import INT64, DType
from niello.stablehlo.program import Block, Operation, Program

# A converter takes the call, and then the operands' values.
CONVERTERS = Converters[Callable[..., Value | Sequence[Value]]]()
converts = CONVERTERS.converts


@dataclass(frozen=True)
class HloCall(OperatorCall):
    """One use of an operation. Indexing it gives an attribute, and `inline` converts a block at this point."""

    operation: Operation
    program: Program
    inline: Callable[[Block, Sequence[Value]], list[Value]]
    hints: Mapping[str, int]  # The sizes of the run that the graph is built for, if there is one.

    _refusal = "the attribute {name!r} is not supported with the value {value!s:.200}"

    def convert(self, operands: Sequence[Value]) -> Sequence[Value]:
        results = CONVERTERS[self.operation.name](self, *operands)
        self.refuse_unread()
        return [results] if isinstance(results, Value) else results

    def _asks_for_nothing(self, name: str, value: Any) -> bool:
        return isinstance(value, tuple | list) and not value  # An empty list of axes.

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self.attributes[name]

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
