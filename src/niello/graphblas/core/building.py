"""Sorts entries that come in any order, and merges those that repeat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from niello.engine import lazy
from niello.graphblas.core.operand import Operand
from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.catalog import BINARY
from niello.graphblas.dtypes import lookup_dtype
from niello.graphblas.exceptions import InvalidValue
from niello.ir.dtypes import Array


def sorted_entries(keys: Array, values: Array, dup_op: Any, spell: Callable[[int], object]) -> tuple[Array, Array]:
    """Distinct int64 keys in ascending order, with their values. A scalar value stands for all, and stays one.

    `spell` gives the position that a key means, for the error.
    """
    if values.shape not in ((), keys.shape):
        raise InvalidValue(f"there are {len(keys)} indices, but the values have shape {values.shape}")
    if dup_op is not None and not values.ndim:
        raise InvalidValue("dup_op may not be given with one value for all entries; repeats are then ignored")
    op = None if dup_op is None else registry.typed_binary(dup_op, "dup_op", lookup_dtype(values.dtype))
    if op is not None and op.is_positional:
        raise InvalidValue(f"dup_op may not be positional, as {op} is")
    if (keys[1:] < keys[:-1]).any():
        keys, values = _sorted(keys, values) if values.ndim else (np.sort(keys), values)
    repeats = keys[1:] == keys[:-1]
    if not repeats.any():
        return keys, np.atleast_1d(values)
    starts = np.flatnonzero(np.concatenate([[True], ~repeats]))
    if not values.ndim:
        return keys[starts], np.atleast_1d(values)
    if op is None:
        repeated = spell(int(keys[repeats.argmax()]))
        raise InvalidValue(f"the index {repeated} is given more than once; say how to merge its values with dup_op")
    return keys[starts], _merged(values, np.append(starts, len(keys)), op)


def _sorted(keys: Array, values: Array) -> tuple[Array, Array]:
    """Stably. Where key and position fit one word, a plain sort does it several times faster than `argsort`."""
    bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], values[order]
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed >> bits, values[packed & ((1 << bits) - 1)]


def _merged(values: Array, offsets: Array, op: Any) -> Any:
    """Each run of values, combined from left to right."""
    if op.type.np_type == values.dtype and op.parent in (BINARY["first"], BINARY["second"], BINARY["any"]):
        return values[offsets[:-1] if op.parent is BINARY["first"] else offsets[1:] - 1]
    dtype, count = lookup_dtype(values.dtype), len(offsets) - 1
    if op.monoid is not None and op.type is dtype:
        runs = lazy.matrix((count, len(values)), offsets, np.arange(len(values), dtype=np.int32), values)
        return Operand.kinds[2]._of(runs, dtype).reduce_rowwise(op.monoid).to_dense()
    vector, lengths = Operand.kinds[1], np.diff(offsets)
    result, longer = vector.from_dense(values[offsets[:-1]]), np.arange(count)
    for rank in range(1, lengths.max()):
        longer = longer[lengths[longer] > rank]
        result(op) << vector._of(lazy.from_entries((count,), longer, values[offsets[longer] + rank]), dtype)
        result.wait()
    return result.to_dense()
