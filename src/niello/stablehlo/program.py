"""A StableHLO module as plain data, which outlives the MLIR context that read it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from niello.ir.dtypes import DType
from niello.locks import cached_property


@dataclass(frozen=True, eq=False)
class Tensor:
    """One SSA value. A dynamic size is None."""

    dtype: DType
    shape: tuple[int | None, ...]


@dataclass(frozen=True, eq=False)
class Operation:
    """`name` lacks the prefix "stablehlo.". The fields of a structured attribute count as attributes."""

    name: str
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    attributes: Mapping[str, Any]
    bodies: tuple[Block, ...]
    location: str


@dataclass(frozen=True, eq=False)
class Block:
    arguments: tuple[Tensor, ...]
    operations: tuple[Operation, ...]
    results: tuple[Tensor, ...]

    @cached_property
    def producers(self) -> Mapping[Tensor, Operation]:
        return {result: operation for operation in self.operations for result in operation.results}

    def formula(self, value: Tensor, names: Mapping[Tensor, Hashable]) -> Hashable:
        """How `value` is computed, as nested tuples such as ("add", "a", "b"), with arguments called by `names`."""
        if value not in self.producers:
            return names.get(value, value)
        operation = self.producers[value]
        operands = [self.formula(operand, names) for operand in operation.operands]
        options = dict(operation.attributes)
        match operation.name:
            case "compare" if options.pop("compare_type", None) != "TOTALORDER":
                return options.pop("comparison_direction"), *operands, *map(repr, options.values())
            case "constant":
                return "constant", value.dtype, operation.attributes["value"].tobytes()
        return operation.name, *operands, *map(repr, operation.attributes.values())


@dataclass(frozen=True)
class Program:
    functions: Mapping[str, Block]
    entry: str

    def contents_of(self, block: Block) -> tuple[int, list[Block]]:
        """How many operations it has, and the blocks that they call or hold."""
        names = (x.attributes.get("callee", x.attributes.get("decomposition", "")) for x in block.operations)
        called = [self.functions[name] for name in names if name in self.functions]
        return len(block.operations), called + [body for x in block.operations for body in x.bodies]
