"""Element-wise operations, and the rule by which a result is written through a mask and an accumulator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import DType
from niello.ir.primitives import Monoid, Total
from niello.ir.sparse import restructuring
from niello.ir.sparse.collections import Listing, Mask, Matrix, Vector, where_listed
from niello.ir.sparse.functions import both, choose, disjunction, either, spread, truth

Sparse = TypeVar("Sparse", Vector, Matrix)
Binary = Callable[[Value, Value], Value]


def transpose(matrix: Matrix) -> Matrix:
    return Matrix(matrix.values, matrix.present, matrix.pattern, not matrix.by_columns)


def apply(x: Sparse, function: Callable[[Sparse], Value]) -> Sparse:
    """New values for the same entries. `function` may use the `values` and the `indices` of what it is given."""
    return x.with_entries(function(x), x.present)


def select(x: Sparse, predicate: Callable[[Sparse], Value]) -> Sparse:
    return x if x.is_empty else x.with_entries(x.values, both(x.present, predicate(x)))


def intersect(a: Sparse, b: Sparse, function: Callable[[Sparse, Sparse], Value]) -> Sparse:
    """`function` gets both operands with their `values` lined up, as in `apply`."""
    _require_same_shape(a, b)
    if isinstance(a, Vector):
        return Vector(function(a, b), both(a.present, b.present), a.size, a.support or b.support)
    b = a.with_entries(*restructuring.look_up(b, a))
    return a.with_entries(function(a, b), both(a.present, b.present))


def union(
    a: Sparse,
    b: Sparse,
    function: Callable[[Sparse, Sparse], Value],
    defaults: tuple[Value, Value] | None = None,
    dtype: DType | None = None,
) -> Sparse:
    """An entry that only one operand has passes through, unless there are `defaults` to stand in for the other's.

    The result has the type that `function` gives, or else `dtype`.
    """
    _require_same_shape(a, b)
    fills_pattern = isinstance(a, Matrix) and a.has_no_gaps and b.has_no_gaps
    if isinstance(a, Matrix):
        a, b = restructuring.align(a, b)
    if defaults:
        left, right = (replace(x, values=choose(x.present, x.values, d)) for x, d in zip((a, b), defaults))
        values = function(left, right)
        values = cast(values, dtype or values.dtype)
    else:
        combined = function(a, b)
        combined, left_only, right_only = (cast(x, dtype or combined.dtype) for x in (combined, a.values, b.values))
        values = choose(a.present, choose(b.present, combined, left_only), right_only)
    present = a.builder.constant([True]) if fills_pattern else either(a.present, b.present)
    return a.with_entries(values, present) if isinstance(a, Matrix) else Vector(values, present, a.size, _span(a, b))


def fill(like: Sparse, scalar: Vector, mask: Mask | None = None) -> Sparse:
    """The scalar everywhere, in the shape of `like`. What `mask` forbids may be left out."""
    if isinstance(like, Vector):
        return Vector(scalar.values, scalar.present, like.size)
    if scalar.is_empty:
        return Matrix.empty(like.builder, scalar.dtype, *like.shape)
    if mask and not mask.is_complemented:
        assert isinstance(mask.source, Matrix)
        return mask.source.with_entries(scalar.values, both(mask.source.present, scalar.present))
    return Matrix(scalar.values, scalar.present, restructuring.full_pattern(like.builder, *like.shape))


def reduce(x: Vector | Matrix, monoid: Monoid) -> Vector:
    """A scalar, which is absent if `x` has no entries; its value is then the identity."""
    builder = x.builder
    identity = builder.constant([monoid.identity], monoid.dtype)
    if x.is_empty:
        return Vector(identity, x.present, 1)
    listing = x.support or () if isinstance(x, Vector) else ()
    terms = where_listed(choose(x.present, cast(x.values, monoid.dtype), identity), listing)
    total = spread(terms, x.length).then(Total(monoid), *listing)
    if x.has_no_gaps:
        return Vector(total, builder.sizes([x.length]) > 0, 1)
    return Vector(total, spread(where_listed(x.present, listing), x.length).then(Total(disjunction()), *listing), 1)


def write(
    old: Sparse, new: Sparse, mask: Mask | None = None, accumulate: Binary | None = None, replaces: bool = False
) -> Sparse:
    """`old` after `old(mask, accumulate, replace) << new`. Its type never changes."""
    _require_same_shape(old, new)
    if accumulate and not old.is_empty:
        merged = union(old, new, lambda a, b: accumulate(a.values, b.values), dtype=old.dtype)
    else:
        merged = new.with_entries(cast(new.values, old.dtype), new.present)
    if mask:
        _require_same_shape(old, mask.source)
        merged = _through_mask(old, merged, mask, replaces or old.is_empty)
    if isinstance(old, Matrix) or merged.slab or old.base is None or (mask and replaces):
        return merged
    assert isinstance(new, Vector) and isinstance(merged, Vector)
    candidates = [_allowed_listing(mask), new.support if accumulate else None]
    changes = next((x for x in candidates if x is not None and (old.changes is None or old.changes is x)), None)
    only_adds = accumulate is not None and (old.changes is None or old.only_adds)
    return (
        merged if changes is None else replace(merged, base=old.base, changes=changes, only_adds=only_adds, stored=None)
    )


def _through_mask(old: Sparse, new: Sparse, mask: Mask, replaces: bool) -> Sparse:
    source = mask.source
    if isinstance(old, Matrix):
        assert isinstance(source, Matrix)
        if new.masked_by is not mask:
            new = select(new, lambda places: mask.allows(*restructuring.look_up(source, places)))
        if replaces:
            return new
        outside = select(old, lambda places: mask.allows(*restructuring.look_up(source, places)) ^ True)
        return union(outside, new, lambda _, inside: inside.values)
    if replaces and new.masked_by is mask and (new.support or not _allowed_listing(mask)):
        return new
    allowed = mask.allows(source.values, source.present)
    if replaces:
        return Vector(new.values, both(allowed, new.present), old.size, new.support or _allowed_listing(mask))
    values, present = choose(allowed, new.values, old.values), choose(allowed, new.present, old.present)
    return Vector(values, present, old.size, _span(old, new))


def _allowed_listing(mask: Mask | None) -> Listing | None:
    return mask.source.support if mask and not mask.is_complemented and isinstance(mask.source, Vector) else None


def _span(a: Vector, b: Vector) -> Listing | None:
    """A listing that covers both."""
    if truth(a.present) is False or a.support is b.support:
        return b.support
    return a.support if b.is_empty else None


def _require_same_shape(a: Vector | Matrix, b: Vector | Matrix) -> None:
    for left, right in zip(a.shape, b.shape, strict=True):
        a.builder.require(left, "==", right, f"shapes {a.shape} and {b.shape} differ")
