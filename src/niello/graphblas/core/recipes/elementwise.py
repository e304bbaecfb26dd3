"""`apply`, `select` and the element-wise methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from niello.engine.lazy import Sure
from niello.errors import ArgumentError
from niello.graphblas.core.operators import formulas, registry
from niello.graphblas.core.operators.kinds import Typed
from niello.graphblas.core.recipes import shapes
from niello.graphblas.core.recipes.base import (
    Recipe,
    as_first,
    at_position,
    blank,
    converted,
    in_both,
    indices_of,
    interned,
)
from niello.graphblas.dtypes import BOOL, INT64, DataType, unify
from niello.ir import sparse
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast

_APPLICABLE = (registry.UNARY, registry.BINARY, registry.MONOIDS, registry.INDEX_UNARY, registry.SELECT)


def _coordinates(x: Any) -> tuple[Value, ...]:
    """The row and the column of each entry. A vector is a column."""
    return (*indices_of(x), x.builder.constant([0], INT64.np_type))[:2]


def _in_either(a: Sure, b: Sure, *_: Sure) -> Sure:
    return max(a, b)


_UNITING: dict[str, Any] = {"keeps_dense": True, "spreads": True, "sure": _in_either}


def _at_entries(op: Typed, x: Any, *values: Value) -> Value:
    return at_position(op, _coordinates(x)[op.position.axis]) if op.position else op.compute(*values)


def _pairwise(op: Typed) -> Callable[[Any, Any], Value]:
    return lambda a, b: _at_entries(op, a, a.values, b.values)


@interned
def apply(op: Any, dtype: DataType, is_transposed: bool, scalar_type: DataType | None, is_on_left: bool) -> Recipe:
    """Its operands are the collection, and the scalar if there is one."""
    role, is_bound = "the operator of apply", scalar_type is not None
    op = registry.resolve(op, role, *_APPLICABLE[is_bound and isinstance(op, str) :])  # "-" is unary or binary.
    takes_thunk = op.opclass in ("IndexUnaryOp", "SelectOp")
    if is_on_left if takes_thunk else is_bound == (op.opclass == "UnaryOp"):
        wanted = "no scalar" if op.opclass == "UnaryOp" else "`right` alone" if takes_thunk else "`left` or `right`"
        raise ArgumentError(f"apply with {op} takes {wanted}")
    types = (scalar_type or BOOL, dtype) if is_on_left else (dtype, scalar_type or BOOL)
    if op.opclass == "UnaryOp":
        typed = registry.typed(op, dtype)
    else:
        typed = registry.typed(op, *types) if takes_thunk else registry.typed_binary(op, role, *types)

    def compute(x: Any, *scalar: sparse.Vector) -> Any:
        bound = [given.values for given in scalar]
        if takes_thunk:
            bound = [*_coordinates(x), *(bound or [x.builder.constant([False])])]
        values = (*bound, x.values) if is_on_left else (x.values, *bound)
        return sparse.apply(x, lambda x: _at_entries(typed, x, *values))

    options: dict[str, Any] = {"keeps_dense": True, "sure": as_first, "is_reversed": is_on_left}
    return Recipe("apply", typed.return_type, compute, typed, [is_transposed], reads_indices=takes_thunk, **options)


@interned
def select(op: Any, dtype: DataType, is_transposed: bool, thunk_type: DataType) -> Recipe:
    found = registry.resolve(op, "the operator of select", registry.SELECT, registry.INDEX_UNARY)
    typed = registry.typed(found, dtype, thunk_type)

    def compute(x: Any, thunk: sparse.Vector) -> Any:
        keep = typed.compute(x.values, *_coordinates(x), thunk.values)
        return sparse.select(x, lambda _: cast(keep, BOOL.np_type))

    return Recipe("select", dtype, compute, typed, [is_transposed], reads_indices=True)


@interned
def select_by_mask(dtype: DataType, is_transposed: bool, structure: bool, complement: bool) -> Recipe:
    def compute(x: Any, parent: Any) -> Any:
        return sparse.write(blank(x, x.dtype, x.shape), x, sparse.Mask(parent, structure, complement), replaces=True)

    return Recipe("select", dtype, compute, transposed=[is_transposed])


@interned
def ewise_mult(op: Any, left: DataType, right: DataType, *are_transposed: bool) -> Recipe:
    typed = registry.typed_binary(op, "the operator of ewise_mult", left, right)

    def compute(a: Any, b: Any) -> Any:
        if len(a.shape) != len(b.shape):
            a, b = (a, shapes.at_entries_of(a, b, 1)) if len(a.shape) == 2 else (shapes.at_entries_of(b, a, 0), b)
        return sparse.intersect(a, b, _pairwise(typed))

    return Recipe("ewise_mult", typed.return_type, compute, typed, are_transposed, keeps_dense=True, sure=in_both)


@interned
def ewise_add(op: Any, left: DataType, right: DataType, *are_transposed: bool) -> Recipe:
    typed = registry.typed_binary(op, "the operator of ewise_add", left, right)

    def compute(a: Any, b: Any) -> Any:
        return sparse.union(*_broadcast(a, b), _pairwise(typed))

    return Recipe("ewise_add", typed.return_type, compute, typed, are_transposed, **_UNITING)


@interned
def ewise_union(op: Any, types: tuple[DataType, ...], *are_transposed: bool) -> Recipe:
    """`types` are those of its operands: the two collections, and their defaults."""
    left, right, left_default, right_default = types
    role = "the operator of ewise_union"
    typed = registry.typed_binary(op, role, left, right_default)
    if typed is not (other := registry.typed_binary(op, role, left_default, right)):
        typed = registry.typed_binary(op, role, unify(typed.type, other.type), unify(typed.type2, other.type2))

    def compute(*operands: Any) -> Any:
        a, b, *defaults = map(converted, operands, (typed.type, typed.type2) * 2)
        return sparse.union(*_broadcast(a, b), _pairwise(typed), (defaults[0].values, defaults[1].values))

    return Recipe("ewise_union", typed.return_type, compute, typed, are_transposed, **_UNITING)


def _broadcast(a: Any, b: Any) -> tuple[Any, Any]:
    """A vector on the left of a matrix stands for each of its columns, and one on the right for each row."""
    if len(a.shape) == len(b.shape):
        return a, b
    if len(a.shape) == 2:
        return a, shapes.repeated_rows(b, a.shape[0])
    return sparse.transpose(shapes.repeated_rows(a, b.shape[1])), b


@interned
def is_close(dtype: DataType, *are_transposed: bool) -> Recipe:
    """The tolerances are operands, so that a new one compiles nothing."""

    def compute(a: Any, b: Any, relative: sparse.Vector, absolute: sparse.Vector) -> Any:
        def compare(a: Any, b: Any) -> Value:
            return formulas.is_close(a.values, b.values, relative.values, absolute.values)

        return sparse.intersect(converted(a, dtype), converted(b, dtype), compare)

    return Recipe("isclose", BOOL, compute, transposed=are_transposed)
