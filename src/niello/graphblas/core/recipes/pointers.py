"""Indexing by the values of a vector, so that they need not be looked at. Kernels check their range."""

from __future__ import annotations

from typing import Any

from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.catalog import MONOIDS
from niello.graphblas.core.recipes.base import Recipe, blank, interned
from niello.graphblas.dtypes import DataType
from niello.graphblas.exceptions import DomainMismatch
from niello.ir import scalar
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import INT64
from niello.ir.primitives import Gather, Scatter
from niello.ir.sparse import Vector
from niello.ir.sparse.functions import both, choose, spread

# With the kinds of type on which each means what the monoid does. GraphBLAS's `min` and `max` drop NaN.
_COMBINES = {
    MONOIDS["plus"]: (scalar.ADD, "iuf"),
    MONOIDS["times"]: (scalar.MUL, "iuf"),
    MONOIDS["min"]: (scalar.MIN, "iu"),
    MONOIDS["max"]: (scalar.MAX, "iu"),
}


@interned
def gather(dtype: DataType, index_type: DataType) -> Recipe:
    _require_integers("gather", index_type)

    def compute(source: Vector, indices: Vector) -> Any:
        if source.is_empty or indices.is_empty:
            return blank(source, source.dtype, indices.shape)
        source, first = source.stored or source, source.builder.constant([0], INT64)
        at = spread(choose(indices.present, cast(indices.values, INT64), first), indices.size)
        values, present = (spread(x, source.size).then(Gather(), at) for x in (source.values, source.present))
        present = indices.present if source.has_no_gaps else both(indices.present, present)
        return Vector(values, present, indices.size, indices.support)

    return Recipe("gather", dtype, compute, addresses=True)


@interned
def scatter(op: Any, dtype: DataType, index_type: DataType) -> Recipe:
    _require_integers("scatter", index_type)
    typed = registry.typed_monoid(op, "the operator of scatter", dtype)
    combine, kinds = _COMBINES.get(typed.parent, (scalar.ADD, ""))
    if (result_type := typed.type.np_type).kind not in kinds:
        raise DomainMismatch(f"scatter takes plus and times of numbers, and min and max of integers, but not {typed}")

    def compute(source: Vector, indices: Vector) -> Any:
        builder, size = source.builder, source.size
        builder.require(size, "==", indices.size, "the indices do not fit the vector")
        if source.is_empty or indices.is_empty:
            return blank(source, result_type, source.shape)
        # What does not move sends nothing to its own place.
        moves, identity = both(source.present, indices.present), builder.constant([typed.identity], result_type)
        at = spread(choose(moves, cast(indices.values, INT64), *source.indices), size)
        sent = spread(choose(moves, cast(source.values, result_type), identity), size)
        values = spread(identity, size).then(Scatter(combine), sent, at)
        present = spread(builder.constant([False]), size).then(Scatter(scalar.MAX), spread(moves, size), at)
        return Vector(values, present, size)

    return Recipe("scatter", typed.type, compute, typed, addresses=True)


def _require_integers(method: str, index_type: DataType) -> None:
    if index_type.np_type.kind not in "iu":
        raise DomainMismatch(f"the indices of {method} must be integers, not {index_type}")
