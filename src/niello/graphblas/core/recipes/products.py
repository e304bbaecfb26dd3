"""Products and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from niello.engine.lazy import Product, Sure
from niello.errors import ArgumentError
from niello.graphblas.core.operators import catalog, registry
from niello.graphblas.core.operators.aggregators import Groups, TypedAggregator, typed_reduction
from niello.graphblas.core.operators.kinds import Monoid, Typed, TypedMonoid
from niello.graphblas.core.recipes import shapes
from niello.graphblas.core.recipes.base import Recipe, as_users_see, at_position, blank, in_both, indices_of, interned
from niello.graphblas.dtypes import BOOL, DataType
from niello.graphblas.exceptions import InvalidValue
from niello.ir import sparse
from niello.ir.builder import Value
from niello.ir.composites import shapes as dense
from niello.ir.composites.elementwise import cast, logical_not
from niello.ir.dtypes import INT64
from niello.ir.sparse.functions import both, choose, either, is_uniform, take

_MIN, _MAX, _ANY = (catalog.MONOIDS[name] for name in ("min", "max", "any"))


@functools.lru_cache(maxsize=4096)
def reducer(monoid: TypedMonoid) -> sparse.Monoid:
    dtype, identity = monoid.type.np_type, monoid.identity
    if monoid.parent is _ANY:
        return sparse.any_of(dtype)
    if monoid.parent in (_MIN, _MAX) and dtype.kind == "f":
        identity = math.nan  # Any number wins over it, and the least of nothing but NaNs is NaN, not infinity.
    is_decisive = monoid.type is BOOL and (monoid.is_idempotent or monoid.parent is catalog.MONOIDS["times"])
    return sparse.monoid(monoid.compute, dtype, identity, (not identity) if is_decisive else None)


def _multiply(op: Typed, a: Value, b: Value, *indices: Value) -> Value:
    """`indices` are the row, the inner index and the column."""
    return at_position(op, indices[op.position.operand + op.position.axis]) if op.position else op.compute(a, b)


def _changes(monoid: TypedMonoid, old: Value, term: Value) -> Value:
    if monoid.parent in (_MIN, _MAX) and old.dtype.kind != "b":
        return logical_not(old <= term if monoid.parent is _MIN else old >= term) & term.equals(term)
    combined = monoid.compute(old, term)
    return combined.differs(old) & combined.equals(combined)


@interned
def matvec(name: str, op: Any, left: DataType, right: DataType, is_transposed: bool) -> Recipe:
    """`mxv`, `vxm` or `relax`. For all, the operands are the matrix and then the vector."""
    typed = registry.typed_semiring(op, f"the operator of {name}", left, right)
    monoid, is_vxm = reducer(typed.monoid), name != "mxv"
    if name == "relax" and (not typed.monoid.is_idempotent or monoid.takes_any):
        raise ArgumentError(
            f"relax needs a monoid that keeps the better of two, such as min or lor, not {typed.monoid}"
        )

    def compute(matrix: sparse.Matrix, vector: sparse.Vector, *best: sparse.Vector, mask: sparse.Mask | None) -> Any:
        def multiply(entry: Value, element: Value, row: Value, inner: Value, column: Value) -> Value:
            indices = *map(as_users_see, (row, inner), matrix.shape), column
            if is_vxm:
                return _multiply(typed.binaryop, element, entry, *reversed(indices))
            return _multiply(typed.binaryop, entry, element, *indices)

        def improves(term: Value, row: Value) -> Value:
            old = best[0].stored or best[0]
            is_better = _changes(typed.monoid, cast(take(old.values, row), term.dtype), term)
            return either(logical_not(take(old.present, row)), is_better)

        if best:
            matrix.builder.require(matrix.shape[0], "==", best[0].size, "the vector does not fit the product")
        return sparse.matvec(matrix, vector, monoid, multiply, mask, improves if best else None)

    flips = is_transposed != is_vxm
    exits_early = monoid.takes_any or monoid.terminal is not None
    folded_bytes = 0 if monoid.takes_any else monoid.dtype.itemsize
    drifts = monoid.dtype.kind == "f" and folded_bytes == 4 and not typed.monoid.is_idempotent
    product = Product(0, 1, flips, exits_early=exits_early, folded_bytes=folded_bytes, drifts=drifts)
    options: dict[str, Any] = {
        "takes_mask": True,
        "keeps_dense": name != "relax",
        "product": product,
        "as_stored": (0,),
    }
    options["sure"] = lambda matrix, vector, *best: min(in_both(matrix, vector), Sure.NONE if best else Sure.SOME)
    return Recipe(name, typed.return_type, compute, typed, [flips], is_reversed=name == "vxm", **options)


def _matmul(a: Any, b: Any, monoid: sparse.Monoid, op: Typed, mask: sparse.Mask | None) -> sparse.Matrix:
    if not (position := op.position) or not a.builder.keys:
        return sparse.matmul(a, b, monoid, functools.partial(_multiply, op), mask)
    # The kernel of a product cannot look up keys, so the indices become an operand's values first.
    factors = [a, b]
    factors[position.operand] = sparse.apply(
        factors[position.operand], lambda x: at_position(op, indices_of(x)[position.axis])
    )
    return sparse.matmul(factors[0], factors[1], monoid, lambda *values: values[position.operand], mask)


@interned
def mxm(op: Any, left: DataType, right: DataType, *are_transposed: bool) -> Recipe:
    typed = registry.typed_semiring(op, "the operator of mxm", left, right)

    def compute(a: sparse.Matrix, b: sparse.Matrix, mask: sparse.Mask | None) -> sparse.Matrix:
        return _matmul(a, b, reducer(typed.monoid), typed.binaryop, mask)

    return Recipe("mxm", typed.return_type, compute, typed, are_transposed, takes_mask=True, as_stored_under_mask=(1,))


@interned
def inner(op: Any, left: DataType, right: DataType) -> Recipe:
    typed = registry.typed_semiring(op, "the operator of inner", left, right)

    def multiply(u: Any, v: Any) -> Value:
        zero = u.builder.constant([0], INT64)
        return _multiply(typed.binaryop, u.values, v.values, zero, *indices_of(u), zero)

    def compute(u: sparse.Vector, v: sparse.Vector) -> sparse.Vector:
        return sparse.reduce(sparse.intersect(u, v, multiply), reducer(typed.monoid))

    return Recipe("inner", typed.return_type, compute, typed, sure=lambda u, v: _of_total(in_both(u, v)))


@interned
def outer(op: Any, left: DataType, right: DataType) -> Recipe:
    typed = registry.typed_binary(op, "the operator of outer", left, right)

    def compute(u: sparse.Vector, v: sparse.Vector, mask: sparse.Mask | None) -> sparse.Matrix:
        monoid, multiply = sparse.any_of(typed.return_type.np_type), functools.partial(_multiply, typed)
        if mask is None or mask.is_complemented or u.is_empty or v.is_empty or mask.source.is_empty:
            return _matmul(shapes.as_column(u), shapes.repeated_rows(v, 1), monoid, typed, mask)
        # At the entries that a mask names, it is a map.
        places: Any = mask.source
        left, right = (shapes.at_entries_of(places, x.stored or x, axis) for axis, x in enumerate((u, v)))
        row, column = indices_of(places)
        products = multiply(left.values, right.values, row, u.builder.constant([0], INT64), column)
        return left.with_entries(cast(products, monoid.dtype), both(left.present, right.present))

    return Recipe("outer", typed.return_type, compute, typed, takes_mask=True)


@interned
def kronecker(op: Any, left: DataType, right: DataType, *are_transposed: bool) -> Recipe:
    typed = registry.typed_binary(op, "the operator of kronecker", left, right)

    def compute(a: sparse.Matrix, b: sparse.Matrix) -> Any:
        builder, shape = a.builder, (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1])
        if a.is_empty or b.is_empty:
            return blank(a, typed.return_type.np_type, shape)
        a, b = sparse.compact(a), sparse.compact(b)

        def paired(x: Value, axis: int) -> Value:
            """A property of one operand's entries, for each pair of entries."""
            if is_uniform(x):
                return x
            return dense.reshape(
                builder.broadcast(dense.along(x, axis, 2), (a.length, b.length)), [a.length * b.length]
            )

        where = [[paired(index, operand) for index in x.indices] for operand, x in enumerate((a, b))]
        if typed.position:
            values = at_position(typed, where[typed.position.operand][typed.position.axis])
        else:
            values = typed.compute(paired(a.values, 0), paired(b.values, 1))
        indices = tuple(major * builder.sizes([extent]) + minor for major, minor, extent in zip(*where, b.shape))
        return sparse.build(shape, indices, values)

    return Recipe("kronecker", typed.return_type, compute, typed, are_transposed, addresses=True)


@interned
def reduce_rows(name: str, op: Any, dtype: DataType, is_transposed: bool) -> Recipe:
    typed = _reduction(name, op, dtype)

    def compute(matrix: sparse.Matrix, mask: sparse.Mask | None) -> sparse.Vector:
        def total(x: sparse.Matrix, monoid: TypedMonoid) -> sparse.Vector:
            return sparse.reduce_rows(x, reducer(monoid), mask)

        if matrix.is_empty:
            return sparse.Vector.empty(matrix.builder, typed.return_type.np_type, matrix.shape[0])
        return _reduced(typed, matrix, total, lambda totals: take(totals, matrix.indices[0]), indices_of(matrix)[1:])

    return Recipe(name, typed.return_type, compute, typed, [is_transposed], takes_mask=True, keeps_dense=True)


@interned
def reduce(name: str, op: Any, dtype: DataType, allow_empty: bool) -> Recipe:
    typed = _reduction(name, op, dtype)
    if isinstance(typed, TypedAggregator) and typed.parent.gives_index and name == "reduce_scalar":
        raise InvalidValue(
            f"{typed.parent} gives one index, and an entry of a Matrix has two; reduce its rows or columns"
        )
    if not allow_empty and isinstance(typed, TypedAggregator):
        raise ArgumentError(f"{typed} has no identity, so allow_empty may not be False")

    def total(x: Any, monoid: TypedMonoid) -> sparse.Vector:
        return sparse.reduce(x, reducer(monoid))

    def compute(x: sparse.Vector | sparse.Matrix) -> sparse.Vector:
        result = _reduced(typed, x, total, lambda totals: totals, indices_of(x))
        if allow_empty:
            return result
        if reducer(typed).identity == typed.identity:
            return sparse.Vector.full(result.values, 1)
        identity = x.builder.constant([typed.identity], result.dtype)
        return sparse.Vector.full(choose(result.present, result.values, identity), 1)

    return Recipe(name, typed.return_type, compute, typed, sure=_of_total if allow_empty else lambda _: Sure.ALL)


def _of_total(entries: Sure) -> Sure:
    return Sure.ALL if entries else Sure.NONE


def _reduction(name: str, op: Any, dtype: DataType) -> Any:
    return typed_reduction(op, f"the operator of {name}", dtype)


def _reduced(
    op: Any,
    x: Any,
    reduce_by: Callable[[Any, TypedMonoid], sparse.Vector],
    at_entries: Callable[[Value], Value],
    indices: tuple[Value, ...],
) -> sparse.Vector:
    if isinstance(op, TypedMonoid):
        return reduce_by(x, op)
    totals: list[sparse.Vector] = []

    def total(monoid: Monoid, values: Value) -> Value:
        totals.append(reduce_by(x.with_entries(values, x.present), monoid[values.dtype]))
        return totals[-1].values

    values = op.aggregate(Groups(total, at_entries, x.values, indices))
    return totals[0].with_entries(values, totals[0].present)
