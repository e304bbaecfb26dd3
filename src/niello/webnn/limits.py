"""What each operand of an operator may be. One declaration serves both validation and `op_support_limits`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from niello.errors import DataTypeError, ShapeError
from niello.ir.builder import Value
from niello.runtime.target import Target
from niello.webnn.descriptors import DATA_TYPES, MOST_AXES, MOST_BYTES


class Record(dict[str, Any]):
    """One of the standard's dictionaries. As in JavaScript, its members are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True)
class Limit:
    """Operands of one call that allow the same data types must also have the same one."""

    data_types: tuple[str, ...]
    least_rank: int = 0
    most_rank: int = MOST_AXES

    def of_rank(self, rank: int) -> Limit:
        return replace(self, least_rank=rank, most_rank=rank)

    def from_rank(self, rank: int) -> Limit:
        return replace(self, least_rank=rank)

    def check(self, name: str, value: Value) -> None:
        if value.dtype.name not in self.data_types:
            raise DataTypeError(f"{name} must be {' or '.join(self.data_types)}, not {value.dtype}")
        if not self.least_rank <= value.rank <= self.most_rank:
            wanted = self.least_rank if self.least_rank == self.most_rank else f"{self.least_rank} to {self.most_rank}"
            raise ShapeError(f"{name} must have rank {wanted}, not {value.rank}")

    def record(self) -> Record:
        return Record(data_types=list(self.data_types), rank_range=Record(min=self.least_rank, max=self.most_rank))


ANY = Limit(DATA_TYPES)
FLOATS = Limit(("float32", "float16"))
SIGNED = Limit((*FLOATS.data_types, "int8", "int32", "int64"))
SUMMABLE = Limit((*FLOATS.data_types, "int32", "uint32", "int64", "uint64"))
TRUTH = Limit(("uint8",))
INDICES = Limit(("int32", "uint32", "int64"))

OPERATORS: dict[str, Mapping[str, Limit]] = {}  # Filled as the operators are declared.


def support_limits(target: Target | None) -> Record:
    lacks_float64 = target is not None and not target.has("float64")

    def record(operator: str, limit: Limit) -> Record:
        # It computes 32-bit integers in float64.
        refused = {"int32", "uint32"} if lacks_float64 and operator == "quantize_linear" else set()
        return replace(limit, data_types=tuple(name for name in limit.data_types if name not in refused)).record()

    operators = {
        operator: Record({name: record(operator, limit) for name, limit in limits.items()})
        for operator, limits in OPERATORS.items()
    }
    edges = {name: record(name, ANY) for name in ("input", "constant", "output")}
    most_bytes = (target and target.most_tensor_bytes) or MOST_BYTES
    return Record(preferred_input_layout="nhwc", max_tensor_byte_length=most_bytes, **edges, **operators)
