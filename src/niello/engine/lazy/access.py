"""Moves data into and out of lazy values. Arrays are copied both ways, and indices are trusted to be in range."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from niello.engine.lazy import queue
from niello.engine.lazy.memory import Frozen
from niello.engine.lazy.storage import MatrixStore, PatternStore, pool_of
from niello.engine.lazy.values import Form, Lazy, empty_form, scalar_form
from niello.ir.dtypes import INT32, INT64, Array, DType, Number
from niello.ir.sparse import restructuring
from niello.runtime.devices.host import check_room, zeroed


def empty(shape: tuple[int, ...], dtype: DType) -> Lazy:
    return Lazy(shape, dtype, empty_form(shape, dtype), 0, None)


def scalar(value: Number, dtype: DType) -> Lazy:
    """`value` must fit `dtype`."""
    return Lazy((), dtype, scalar_form(dtype), 1, value)


def scalar_maker(dtype: DType) -> Callable[[Number], Lazy]:
    """`scalar` for one type. It takes half the time, for the numbers in a loop."""
    form, new = scalar_form(dtype), object.__new__

    def make(value: Number) -> Lazy:
        result = new(Lazy)
        result.shape = ()
        result.dtype = dtype
        result.form = form
        result.store = value
        result.count = result.holders = 1
        result.operation = None
        return result

    return make


def vector(size: int, indices: Array, values: Array) -> Lazy:
    """`indices` are distinct, in any order. `values` has as many elements, or one."""
    if not len(indices):
        return empty((size,), values.dtype)
    store = pool_of(values.dtype, size).take(listed=True)
    store.present[store.indices[: store.used]] = False
    store.values[indices], store.present[indices], store.used = values, True, len(indices)
    form = store.form_for(store.used)
    if store.listed:
        store.indices[: store.used] = indices
    return Lazy((size,), values.dtype, form, len(indices), store)


def full_vector(values: Array) -> Lazy:
    if not len(values):
        return empty((0,), values.dtype)
    store = pool_of(values.dtype, len(values)).take(listed=False)
    store.values[:] = values
    return Lazy(values.shape, values.dtype, store.pool.full_form, len(values), store)


def matrix(shape: tuple[int, int], offsets: Array, columns: Array, values: Array) -> Lazy:
    """From CSR whose columns ascend without repeats in each row. `values` has as many elements, or one."""
    if not len(columns):
        return empty(shape, values.dtype)
    bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    is_uniform = bool(bits[0] == bits[-1] and (bits == bits[0]).all())
    is_long = len(columns) > restructuring.MOST_ENTRIES
    check_room(len(columns) * (INT32.itemsize + values.itemsize * (not is_uniform)))
    arrays = [
        *zeroed((len(offsets), INT64 if is_long else INT32), (len(columns), INT32)),
        np.array(values[:1] if is_uniform else values),
    ]
    arrays[0][:], arrays[1][:] = offsets, columns
    own_offsets, own_columns, own_values = (Frozen(array, len(array)) for array in arrays)
    store = MatrixStore(pattern := PatternStore(own_offsets, own_columns, is_long), own_values)
    return Lazy(
        shape,
        values.dtype,
        Form("rows", shape, values.dtype, is_uniform, pattern.fullness(shape[1])),
        len(columns),
        store,
    )


def entry_count(value: Lazy) -> int:
    if value.form is None:
        queue.wait(value)
    return value.count


def read_scalar(value: Lazy) -> Number | None:
    return value.store if entry_count(value) else None


def read_vector(value: Lazy) -> tuple[Array, Array]:
    """Its int64 indices in ascending order, and its values."""
    if not entry_count(value):
        return np.empty(0, np.int64), np.empty(0, value.dtype)
    if value.count == value.shape[0]:
        return np.arange(value.count), read_full_vector(value).copy()
    with queue.lock:
        store = queue.on_the_host(value)
        indices = np.sort(store.indices[: value.count]) if store.listed else np.flatnonzero(store.present)
        return indices.astype(np.int64, copy=False), store.values[indices]


def read_full_vector(value: Lazy) -> Array:
    """The values of a vector that lacks no entry, as a read-only array that the next statement may change."""
    if not entry_count(value):
        return np.empty(0, value.dtype)
    return np.broadcast_to(queue.on_the_host(value).values, value.shape)


def read_matrix(value: Lazy, by_columns: bool = False) -> tuple[Array, Array, Array]:
    """Its CSR, or its CSC, as read-only arrays."""
    if not entry_count(value):
        return np.zeros(value.shape[by_columns] + 1, np.int32), np.empty(0, np.int32), np.empty(0, value.dtype)
    store = queue.stored_by_columns(value).store if by_columns else value.store
    offsets, columns = (np.broadcast_to(x.array, x.length) for x in (store.pattern.offsets, store.pattern.columns))
    return offsets, columns, np.broadcast_to(store.values.array, columns.shape)


def get_element(value: Lazy, *index: int) -> Number | None:
    if not entry_count(value):
        return None
    if len(index) == 1:
        with queue.lock:
            store = queue.on_the_host(value)
            return store.values.item(index) if value.count == value.shape[0] or store.present[index] else None
    row, column = index
    pattern, values = value.store.pattern, value.store.values.array
    (begin, end), columns = pattern.offsets.array[row : row + 2], pattern.columns.array
    position = begin + np.searchsorted(columns[begin:end], column)
    if position == end or columns[position] != column:
        return None
    found: Number = values[position % len(values)].item()
    return found


def owned(value: Lazy) -> Lazy:
    """A computed vector or scalar that may be overwritten. It takes over the caller's hold."""
    if value.holders == 1:
        return value
    if not value.count or not value.shape:
        copy = Lazy(value.shape, value.dtype, value.form, value.count, value.store)
    else:
        copy = (
            full_vector(read_full_vector(value))
            if value.count == value.shape[0]
            else vector(value.shape[0], *read_vector(value))
        )
    queue.release(value)
    return copy


def set_element(value: Lazy, index: int, element: Number | None) -> Lazy:
    """With None it deletes the entry. It takes over the caller's hold, and works in place if there is no other."""
    queue.wait(value)
    if element is None:
        return value if get_element(value, index) is None else _without(value, index)
    if not value.count:
        result = vector(value.shape[0], np.array([index]), np.array([element], value.dtype))
        queue.release(value)
        return result
    value = owned(value)
    store = queue.on_the_host(value)
    store.values[index] = element
    if value.count < value.shape[0] and not store.present[index]:
        store.present[index] = True
        if store.listed:
            store.indices[value.count] = index
        store.used = value.count = value.count + 1
        value.form = store.form_for(value.count)
    return value


def _without(value: Lazy, index: int) -> Lazy:
    if value.count == 1:
        queue.release(value)
        return empty(value.shape, value.dtype)
    value = owned(value)
    store, left = queue.on_the_host(value), value.count - 1
    if value.count == value.shape[0]:  # A full vector keeps no bitmap.
        store.present[:] = True
    if store.listed:
        store.indices[(store.indices[: value.count] == index).argmax()] = store.indices[left]
    store.present[index], store.used, value.count = False, left, left
    value.form = store.form_for(left)
    return value
