"""Recorded operations, the values that they give, and the forms of those values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal

from niello.ir.dtypes import DType
from niello.ir.sparse.collections import Fullness

LARGEST_SIZE = 2**60
LONGEST_STORED_AXIS = 2**31 - 2  # Indices are int32, and a pattern has one offset more than it has rows.

Layout = Literal["empty", "scalar", "full", "bitmap", "list", "rows", "columns"]


@dataclass(frozen=True, eq=False, slots=True)
class Form:
    """How a value is stored. Values share these objects where they can, as plans are found by their identity."""

    layout: Layout
    shape: tuple[int, ...]
    dtype: DType
    is_uniform: bool = False  # Whether a matrix stores one value for all its entries.
    fullness: Fullness = None


@functools.cache
def scalar_form(dtype: DType) -> Form:
    return Form("scalar", (), dtype)


@functools.lru_cache(maxsize=1024)
def empty_form(shape: tuple[int, ...], dtype: DType) -> Form:
    return Form("empty", shape, dtype)


class Sure(IntEnum):
    """Which entries a value is sure to have. A scalar that has one has all."""

    NONE = 0
    SOME = 1
    ALL = 2


@dataclass(frozen=True)
class Product:
    """Which operands of an operation take part in its `sparse.matvec`, so that the engine can choose push or pull."""

    matrix: int
    vector: int
    is_transposed: bool  # Whether the operation transposes the matrix first, as `vxm` does.
    mask: int | None = None
    is_complemented: bool = False
    exits_early: bool = False  # Whether a row's reduction is likely to stop at its first term.
    folded_bytes: int = 0  # The size of the terms that a push must fold together, unless any one of them will do.
    drifts: bool = False  # Whether folding many terms one by one loses accuracy, as a float32 sum does.


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    """`build` maps the operands, as `ir.sparse` collections, to the result. Plans are found by its identity."""

    name: str
    build: Callable[..., Any]
    product: Product | None = None
    # Matrices to hand over stored by columns. A matrix keeps that copy, so transposing it is then free.
    by_columns: tuple[int, ...] = ()
    # Whether dense operands give a dense result: true without a mask or a selection. It spares a look at the count.
    keeps_dense: bool = False
    # The entries that the result is sure to have, given those of the operands. It spares a look at a scalar.
    sure: Callable[..., Sure] | None = None
    # Three things that matter to hypersparse operands. Whether it reads indices as numbers...
    is_positional: bool = False
    # ...whether one of its first two operands, if that lacks axes of the result, gives entries all along them...
    spreads: bool = False
    # ...and whether it goes to indices by their numbers, so that each needs its own place.
    addresses: bool = False
    reads_keys: bool = False  # Whether it looks indices up in keys, which it finds by the symbols of their axes.


class Lazy:
    """A scalar, vector or matrix. While it is pending it has an `operation`; after that, a `form` or an `error`."""

    __slots__ = ("count", "dtype", "error", "form", "holders", "operands", "operation", "origin", "shape", "store")
    shape: tuple[int, ...]
    dtype: DType
    holders: int  # Objects that keep it, and pending operations that read it.
    operation: Operation | None
    operands: tuple[Lazy, ...]
    origin: tuple[str, int]  # The line that recorded a matrix. Nothing else can fail because of its data.
    form: Form | None
    count: int  # Of entries.
    store: Any  # A VectorStore, a MatrixStore, a scalar's value, or None if it is empty.
    error: BaseException
    is_hypersparse: ClassVar[bool] = False

    def __init__(self, shape: tuple[int, ...], dtype: DType, form: Form | None, count: int, store: Any) -> None:
        self.shape, self.dtype, self.form, self.count, self.store = shape, dtype, form, count, store
        self.holders, self.operation = 1, None

    def record(self, operation: Operation, operands: tuple[Lazy, ...], shape: tuple[int, ...], dtype: DType) -> Lazy:
        """A hypersparse value takes over the recording of an operation that it is an operand of."""
        raise NotImplementedError


def lost(shape: tuple[int, ...], dtype: DType, error: BaseException) -> Lazy:
    """A value that raises `error` when it is looked at."""
    value = Lazy(shape, dtype, None, 0, None)
    value.error = error
    return value


def sure_entries(value: Lazy, known: dict[Lazy, Sure]) -> Sure:
    """Without running anything. `known` has the pending values that were met on another path."""
    if (operation := value.operation) is None:
        if value.form is None or not value.count:
            return Sure.NONE
        return Sure.ALL if value.count == math.prod(value.shape) else Sure.SOME
    if value not in known:
        operands = (sure_entries(operand, known) for operand in value.operands)
        known[value] = operation.sure(*operands) if operation.sure else Sure.NONE
    return known[value]


def hold(value: Lazy) -> Lazy:
    value.holders += 1
    return value
