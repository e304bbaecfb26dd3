"""The operations that move entries to other indices, for collections that are too long to number each index.

They only rearrange: like `from_coo`, they sort indices on the host, and they wait for their operands.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from niello.engine import lazy
from niello.errors import IndexRangeError
from niello.graphblas.core import arrays
from niello.graphblas.core.expressions import Deferred
from niello.graphblas.core.operand import Operand
from niello.graphblas.core.operators.catalog import BINARY
from niello.graphblas.dtypes import DataType
from niello.ir.dtypes import Array

# One index, which drops its axis, or several. All are in range and none is negative.
Key: TypeAlias = int | range | Array
Entries = tuple[list[Array], Array]


def is_needed(shape: tuple[int, ...], *operands: Any) -> bool:
    """For a result of this shape. Of a value that a loop's step computes, only the shape is known."""
    return max(shape, default=0) > lazy.LONGEST_PLAIN_AXIS or any(
        x._lazy.is_hypersparse or max(x.shape, default=0) > lazy.LONGEST_STORED_AXIS for x in operands
    )


class Moved(Deferred):
    """Like an expression, it reads its operands at `<<` or `.new()`."""

    __slots__ = ("_move", "dtype")

    def __init__(self, shape: tuple[int, ...], dtype: DataType, move: Callable[..., Entries], *arguments: Any) -> None:
        self.shape, self.dtype, self._value, self._move = shape, dtype, None, functools.partial(move, *arguments)

    def _expression(self) -> Any:
        return _built(self.shape, self.dtype, *self._move())

    def _source(self) -> str:
        return f"{self._move.func.__name__}({self._move.args[0].name}, ...)"


def _built(shape: tuple[int, ...], dtype: DataType, indices: Sequence[Array], values: Array) -> Any:
    sizes = dict(zip(("nrows", "ncols") if shape[1:] else ("size",), shape))
    return Operand.kinds[len(shape)].from_coo(*indices, values, dtype, **sizes)


def _entries(x: Any) -> Entries:
    *indices, values = lazy.read_entries(x._lazy)
    return indices[:: -1 if x._is_transposed else 1], values


def _kept(entries: Entries, which: Array) -> Entries:
    return [axis[which] for axis in entries[0]], entries[1][which]


def reposition(x: Any, offsets: Sequence[int], shape: tuple[int, ...]) -> Entries:
    indices, values = _entries(x)
    moved = [axis + max(-(2**61), min(offset, 2**61)) for axis, offset in zip(indices, offsets)]
    return _kept((moved, values), np.all([(axis >= 0) & (axis < n) for axis, n in zip(moved, shape)], axis=0))


def diag(x: Any, k: int) -> Entries:
    """Either way."""
    indices, values = _entries(x)
    if x.ndim == 1:
        return [indices[0] + max(-k, 0), indices[0] + max(k, 0)], values
    return _kept(([np.minimum(*indices)], values), indices[1] - indices[0] == max(-(2**61), min(k, 2**61)))


def kronecker(a: Any, b: Any, op: Any) -> Entries:
    (left, left_values), (right, right_values) = _entries(a), _entries(b)
    arrays.require_room(len(left_values) * len(right_values))
    if op.position:
        left_values, right_values = (x[op.position.axis] + op.position.offset for x in (left, right))
        op = BINARY["second" if op.position.operand else "first"][op.return_type]
    dense = Operand.kinds[1].from_dense
    pairs = dense(np.repeat(left_values, len(right_values))), dense(np.tile(right_values, len(left_values)))
    indices = [np.add.outer(major * extent, minor).ravel() for major, minor, extent in zip(left, right, b.shape)]
    return indices, pairs[0].ewise_mult(pairs[1], op).new().to_dense()


def gather(source: Any, indices: Any) -> Entries:
    (places,), targets = _entries(indices)
    (found,), values = extract(source, [_in_range(targets, source.size)])
    return [places[found]], values


def scatter(source: Any, indices: Any, monoid: Any) -> Entries:
    (_, values), (_, targets) = _entries(source.dup(mask=indices.S)), _entries(indices.dup(mask=source.S))
    merged = type(source).from_coo(
        _in_range(targets, source.size), values, monoid.type, size=source.size, dup_op=monoid
    )
    return _entries(merged)


def _in_range(indices: Array, size: int) -> Array:
    for index in indices[(indices < 0) | (indices >= size)][:1]:
        raise IndexRangeError.at("", int(index), size)
    return indices.astype(np.int64)


def _places(key: Key, indices: Array) -> tuple[Array, Array]:
    """Each pair of a position in `indices` and one in the key that name the same index."""
    if isinstance(key, range):
        steps, rest = np.divmod(indices - key.start, key.step if len(key) > 1 else 1)
        (found,) = np.nonzero((rest == 0) & (steps >= 0) & (steps < len(key)))
        return found, steps[found]
    order = np.argsort(listed := np.atleast_1d(key), kind="stable")
    begins, ends = (listed[order].searchsorted(indices, side) for side in ("left", "right"))
    arrays.require_room(int((ends - begins).sum()))
    found = np.repeat(np.arange(len(indices)), ends - begins)
    return found, order[np.arange(len(found)) + (ends - np.cumsum(ends - begins))[found]]


def extract(x: Any, keys: Sequence[Key]) -> Entries:
    entries = _entries(x)
    for axis, key in enumerate(keys):
        found, places = _places(key, entries[0][axis])
        entries = _kept(entries, found)
        entries[0][axis] = places
    return [places for places, key in zip(entries[0], keys) if not isinstance(key, int)], entries[1]


def assign(output: Any, keys: Sequence[Key], source: Any, overwrites: bool) -> Any:
    """The whole output if it `overwrites`, and else just the new entries. Where an index repeats, the last wins."""
    lengths = [1 if isinstance(key, int) else len(key) for key in keys]
    if source.shape:
        given, values = _entries(source)
        places = [np.zeros(len(values), np.int64) if isinstance(key, int) else given.pop(0) for key in keys]
    else:
        element = lazy.read_scalar(source._lazy)
        arrays.require_room(count := 0 if element is None else math.prod(lengths))
        places = list(np.unravel_index(np.arange(count), lengths if count else [1] * len(keys)))
        values = np.full(count, element or 0, source.dtype.np_type)
    is_last, targets = np.ones(len(values), bool), []
    for key, at in zip(keys, places):
        if isinstance(key, range):
            targets.append(key.start + at * (key.step if len(key) > 1 else 1))
            continue
        listed = np.atleast_1d(key).astype(np.int64)
        targets.append(listed[at])
        is_last &= np.isin(at, len(listed) - 1 - np.unique(listed[::-1], return_index=True)[1])
    placed = _built(output.shape, source.dtype, *_kept((targets, values), is_last))
    if not overwrites:
        return placed
    old = _entries(output)
    hits = (np.bincount(_places(key, axis)[0], minlength=len(axis)) for key, axis in zip(keys, old[0]))
    rest = _built(output.shape, output.dtype, *_kept(old, ~np.all(list(hits), axis=0)))
    return rest.ewise_add(placed.dup(output.dtype), BINARY["second"])
