"""Recipes, and the Operations that write their results through a mask and an accumulator."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from niello.engine.lazy import Operation, Product, Sure
from niello.errors import ArgumentError
from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.kinds import Typed, TypedBinary
from niello.graphblas.dtypes import ALL, DataType
from niello.ir import sparse
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import DType
from niello.ir.sparse.functions import take

Maker = TypeVar("Maker", bound=Callable[..., Any])


def interned(make: Maker) -> Maker:
    return functools.lru_cache(maxsize=4096)(make)  # type: ignore[return-value]


@dataclass(frozen=True, eq=False, slots=True)
class Style:
    """How a statement writes. `mask` is the class of its mask, which tells the kind."""

    dtype: DataType
    mask: Any
    accum: TypedBinary | None
    replace: bool
    reads_output: bool


@interned
def style_of(dtype: DataType, mask: type | None, accum: Any, replace: bool) -> Style:
    if replace and mask is None:
        raise ArgumentError("`replace` clears what a mask forbids, so it needs a mask")
    typed = None if accum is None else registry.typed_binary(accum, "an accumulator", dtype)
    if typed is not None and typed.is_positional:
        raise ArgumentError(f"an accumulator may not be positional, as {typed} is")
    return Style(dtype, mask, typed, bool(replace), typed is not None or (mask is not None and not replace))


PLAIN_STYLES = {dtype: style_of(dtype, None, None, False) for dtype in ALL}


@dataclass(eq=False, slots=True)
class Recipe:
    """`compute` maps symbolic operands to the result, before any mask or accumulator."""

    name: str
    dtype: DataType | None  # A copy has none of its own.
    compute: Callable[..., Any]
    op: Typed | None = None
    transposed: Sequence[bool] = ()  # For each of the first operands, whether to transpose it.
    takes_mask: bool = False  # Whether `compute` takes the keyword `mask`, to skip what that forbids.
    takes_output: bool = False  # Whether the last operand of `compute` is the output, or at least has its shape.
    keeps_dense: bool = False
    spreads: bool = False  # As an Operation's, unless a mask names the entries.
    addresses: bool = False  # As an Operation's.
    reads_indices: bool = False  # Even if `op` does not.
    sure: Callable[..., Sure] = lambda *_: Sure.NONE  # As an Operation's, from the operands of `compute`.
    is_reversed: bool = False  # Whether the user wrote the two operands the other way round.
    product: Product | None = None
    # Which transposed operands are best left as they are stored, with and without a mask that names the entries.
    as_stored: Sequence[int] = ()
    as_stored_under_mask: Sequence[int] = ()
    operations: dict[Style, Operation] = field(default_factory=dict)

    def operation(self, count: int, style: Style) -> Operation:
        """Its operands are the recipe's `count`, then the output if that is needed, then the mask's parent."""
        has_output, mask, accum = self.takes_output or style.reads_output, style.mask, style.accum
        transposed = [k for k, is_transposed in enumerate(self.transposed) if is_transposed]

        def build(*given: Any) -> Any:
            operands = [sparse.transpose(x) if k in transposed else x for k, x in enumerate(given)]
            allowed = mask and sparse.Mask(given[-1], mask.structure, mask.complement)
            options = {"mask": allowed} if self.takes_mask else {}
            new = self.compute(*operands[: count + self.takes_output], **options)
            old = given[count] if has_output else blank(new, style.dtype.np_type, new.shape)
            return sparse.write(old, new, allowed, accum.compute if accum else None, style.replace)

        def sure(*given: Sure) -> Sure:
            new = self.sure(*given[: count + self.takes_output])
            keeps_old = style.reads_output and not style.replace and (accum is not None or new is Sure.ALL)
            return max(Sure.NONE if mask else new, given[count] if keeps_old else Sure.NONE)

        product, as_stored = self.product, self.as_stored
        if product and mask:
            product = dataclasses.replace(product, mask=count + has_output, is_complemented=mask.complement)
        if mask and not mask.complement:
            as_stored = (*as_stored, *self.as_stored_under_mask)
        by_columns = tuple(k for k in transposed if k not in as_stored)
        is_positional = self.reads_indices or bool(self.op and self.op.is_positional)
        spreads = self.spreads and (not mask or mask.complement)
        keeps_dense = self.keeps_dense and not mask
        operation = Operation(
            self.name, build, product, by_columns, keeps_dense, sure, is_positional, spreads, self.addresses
        )
        return self.operations.setdefault(style, operation)


def blank(near: Any, dtype: DType, shape: Sequence[Dim]) -> Any:
    """A collection without entries, in the graph that `near` belongs to."""
    kind: Any = sparse.Matrix if len(shape) == 2 else sparse.Vector
    return kind.empty(near.builder, dtype, *shape)


def converted(x: Any, dtype: DataType) -> Any:
    return x.with_entries(cast(x.values, dtype.np_type), x.present)


def as_first(first: Sure, *_: Sure) -> Sure:
    return first


def in_both(a: Sure, b: Sure) -> Sure:
    return min(a, b) if Sure.ALL in (a, b) else Sure.NONE


def as_users_see(index: Value, extent: Dim) -> Value:
    """A hypersparse axis is stored with a place only for each of its keys."""
    assert isinstance(index.builder, sparse.SparseBuilder)
    keys = index.builder.keys.get(extent)
    return index if keys is None else take(keys, index)


def indices_of(x: Any) -> tuple[Value, ...]:
    return tuple(map(as_users_see, x.indices, x.shape))


def at_position(op: Typed, index: Value) -> Value:
    """What a positional operator gives for the index that it names."""
    assert op.position is not None
    return cast(index + op.position.offset if op.position.offset else index, op.return_type.np_type)


@interned
def copy(is_transposed: bool) -> Recipe:
    name = "transpose" if is_transposed else "assign"
    return Recipe(name, None, lambda x: x, transposed=[is_transposed], keeps_dense=True, sure=as_first)


FILL = Recipe(
    "assign",
    None,
    lambda scalar, output, mask: sparse.fill(output, scalar, mask),
    takes_mask=True,
    takes_output=True,
    spreads=True,
    keeps_dense=True,
    sure=as_first,
)
