"""Reshaping, slicing, joining and padding."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeVar

from niello.errors import DataTypeError, ShapeError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, where
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64, Number
from niello.ir.primitives import Concat, Pad, Reshape, Slice, Transpose

D = TypeVar("D", bound=Dim)


def replaced(shape: Sequence[D], axis: int, *extents: D) -> tuple[D, ...]:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    if tuple(shape) == x.shape:
        return x
    problem = f"cannot reshape {list(x.shape)} to {list(shape)}"
    for extent in shape:
        x.builder.require(0, "<=", extent, problem)
    x.builder.require(dims.product(x.shape), "==", dims.product(shape), problem)
    return x.then(Reshape(tuple(shape)))


def squeeze(x: Value, axes: Collection[int]) -> Value:
    for axis in axes:
        x.builder.require(x.shape[axis], "==", 1, f"axis {axis} of {list(x.shape)} does not have size 1")
    return reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


def unsqueeze(x: Value, axes: Collection[int]) -> Value:
    """`axes` are the positions of the new axes in the result."""
    old = iter(x.shape)
    return reshape(x, [1 if axis in axes else next(old) for axis in range(x.rank + len(axes))])


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector so that it broadcasts along `axis` of a tensor of that rank."""
    return reshape(vector, replaced([1] * rank, axis, dims.product(vector.shape)))


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    if sorted(permutation) != list(range(x.rank)):
        raise ShapeError(f"{list(permutation)} is not a permutation of the axes of {list(x.shape)}")
    return x if list(permutation) == sorted(permutation) else x.then(Transpose(tuple(permutation)))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def narrow(x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
    """`count` elements along `axis`, `step` apart. The caller sees to it that they all exist."""
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    steps = tuple(step if other == axis else 1 for other in range(x.rank))
    return x.then(Slice(replaced([0] * x.rank, axis, start), steps, replaced(x.shape, axis, count)))


def reverse(x: Value, axes: Collection[int]) -> Value:
    for axis in axes:
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def split(x: Value, axis: int, counts: Sequence[Dim]) -> list[Value]:
    problem = f"parts of sizes {list(counts)} do not make up axis {axis} of {list(x.shape)}"
    x.builder.require(sum(counts), "==", x.shape[axis], problem)
    for count in counts:
        x.builder.require(0, "<=", count, problem)
    return [narrow(x, axis, sum(counts[:number]), count) for number, count in enumerate(counts)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    first, builder = parts[0], parts[0].builder
    if len({part.dtype for part in parts}) > 1:
        raise DataTypeError(f"cannot join tensors of types {sorted({str(part.dtype) for part in parts})}")
    conformed = []
    for part in parts:
        problem = f"cannot join {list(first.shape)} and {list(part.shape)} along axis {axis}"
        if part.rank != first.rank:
            raise ShapeError(problem)
        conformed.append(builder.conform(part, replaced(first.shape, axis, part.shape[axis]), problem))
    filled = [part for part in conformed if part.shape[axis] != 0] or [first]
    return filled[0] if len(filled) == 1 else builder.apply(Concat(axis), *filled)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def unstack(x: Value, count: int, axis: int = 0) -> list[Value]:
    """The `count` slices along `axis`, each without that axis."""
    x.builder.require(x.shape[axis], "==", count, f"axis {axis} of {list(x.shape)} must have size {count}")
    return [squeeze(narrow(x, axis, position, 1), [axis]) for position in range(count)]


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    pairs = list(zip(repeats, x.shape))
    spaced = reshape(x, [dim for _, extent in pairs for dim in (1, extent)])
    copies = x.builder.broadcast(spaced, tuple(dim for pair in pairs for dim in pair))
    return reshape(copies, [count * extent for count, extent in pairs])


def repeat(x: Value, axis: int, count: Dim) -> Value:
    """Each element `count` times in a row."""
    runs = unsqueeze(x, [axis + 1])
    runs = x.builder.broadcast(runs, replaced(runs.shape, axis + 1, count))
    return reshape(runs, replaced(x.shape, axis, x.shape[axis] * count))


def pad(x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Value | Number = 0) -> Value:
    """Surround `x` with a constant. No amount may be negative."""
    if all(amount == 0 for amount in (*before, *after)):
        return x
    for amount in (*before, *after):
        x.builder.require(0, "<=", amount, f"padding by {list(before)} and {list(after)} is negative")
    value = reshape(fill, ()) if isinstance(fill, Value) else x.builder.constant(fill, x.dtype)
    if value.dtype != x.dtype:
        raise DataTypeError(f"cannot pad {x.dtype} with {value.dtype}")
    return x.then(Pad(tuple(before), tuple(after)), value)


def signed_size(number: Value) -> Dim:
    """An int64 that arrives as data. Free sizes are never negative, so the sign is measured apart."""
    builder = number.builder
    is_negative = builder.measure(cast(number < 0, INT64))
    magnitude = builder.measure(where(number < 0, -1 - number, number))
    return magnitude if builder.decide(is_negative, "==", 0) else -1 - magnitude
