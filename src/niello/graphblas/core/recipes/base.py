"""Recipes, and the Operations that write their results through a mask and an accumulator."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeVar

from niello.engine.lazy import Operation, Product
from niello.graphblas.core.operators.kinds import Typed
from niello.graphblas.dtypes import DataType
from niello.ir import sparse
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64, DType
from niello.ir.sparse.functions import both

Maker = TypeVar("Maker", bound=Callable[..., Any])


def interned(make: Maker) -> Maker:
    return functools.lru_cache(maxsize=4096)(make)  # type: ignore[return-value]


class MaskKind(Protocol):
    structure: ClassVar[bool]
    complement: ClassVar[bool]


@dataclass(eq=False, slots=True)
class Recipe:
    """`compute` maps symbolic operands to the result, before any mask or accumulator."""

    name: str
    dtype: DataType | None  # A copy has none of its own.
    compute: Callable[..., Any]
    op: Typed | None = None
    transposed: Sequence[int] = ()  # Operands to transpose first.
    takes_mask: bool = False  # Whether `compute` takes the keyword `mask`, to skip what that forbids.
    takes_output: bool = False  # Whether the last operand of `compute` is the output, or at least has its shape.
    keeps_dense: bool = False
    product: Product | None = None
    # Which transposed operands are best left as they are stored, with and without a mask that names the entries.
    as_stored: Sequence[int] = ()
    as_stored_under_mask: Sequence[int] = ()
    operations: dict[tuple[Any, ...], Operation] = field(default_factory=dict)

    def operation(self, count: int, dtype: DataType, mask: MaskKind | None, accum: Any, replace: bool) -> Operation:
        """Its operands are the recipe's `count`, then the output if it `is_read`, then the mask's parent."""
        has_output = self.takes_output or is_read(mask, accum, replace)
        structure, complement = (mask.structure, mask.complement) if mask is not None else (False, False)
        has_mask = mask is not None

        def build(*given: Any) -> Any:
            operands = [sparse.transpose(x) if k in self.transposed else x for k, x in enumerate(given)]
            allowed = sparse.Mask(given[-1], structure, complement) if has_mask else None
            options = {"mask": allowed} if self.takes_mask else {}
            new = self.compute(*operands[: count + self.takes_output], **options)
            old = given[count] if has_output else blank(new, dtype.np_type, new.shape)
            return sparse.write(old, new, allowed, accum and accum.compute, replace)

        product, as_stored = self.product, self.as_stored
        if product and has_mask:
            product = dataclasses.replace(product, mask=count + has_output, is_complemented=complement)
        if has_mask and not complement:
            as_stored = (*as_stored, *self.as_stored_under_mask)
        by_columns = tuple(k for k in self.transposed if k not in as_stored)
        return Operation(self.name, build, product, by_columns, self.keeps_dense and not has_mask)


def is_read(mask: object, accum: object, replace: bool) -> bool:
    """Whether a statement needs the old value of its output."""
    return accum is not None or (mask is not None and not replace)


def transposed_among(*flags: bool) -> tuple[int, ...]:
    return tuple(number for number, is_transposed in enumerate(flags) if is_transposed)


def blank(near: Any, dtype: DType, shape: Sequence[Dim]) -> Any:
    """A collection without entries, in the graph that `near` belongs to."""
    kind: Any = sparse.Matrix if len(shape) == 2 else sparse.Vector
    return kind.empty(near.builder, dtype, *shape)


def converted(x: Any, dtype: DataType) -> Any:
    return x.with_entries(cast(x.values, dtype.np_type), x.present)


def coordinates(x: Any) -> tuple[Value, Value]:
    """The row and the column of each entry. A vector is a column."""
    indices = (*x.indices, x.builder.constant([0], INT64))
    return indices[0], indices[1]


def provided(x: Any, *scalars: sparse.Vector) -> Any:
    """`x`, or nothing if one of the scalars that it was computed from turns out to be empty."""
    return x.with_entries(x.values, functools.reduce(both, (scalar.present for scalar in scalars), x.present))


def at_position(op: Typed, index: Value) -> Value:
    """What a positional operator gives for the index that it names."""
    assert op.position is not None
    return cast(index + op.position.offset if op.position.offset else index, op.return_type.np_type)


@interned
def copy(is_transposed: bool) -> Recipe:
    name = "transpose" if is_transposed else "assign"
    return Recipe(name, None, lambda x: x, transposed=transposed_among(is_transposed), keeps_dense=True)


FILL = Recipe(
    "assign",
    None,
    lambda scalar, output, mask: sparse.fill(output, scalar, mask),
    takes_mask=True,
    takes_output=True,
    keeps_dense=True,
)
