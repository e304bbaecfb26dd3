"""Values with an axis that is far longer than they have entries.

Such an axis is stored as its keys, the sorted indices in use, around an ordinary value with one place for each.
An operation first gives all axes of one length the same keys. Renumbering keeps the order of indices, so it then runs
as it is, unless it reads indices as numbers, goes to them by number, or makes entries where no operand has any.

The functions that move data are those of `access`, for values of either kind.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from niello.engine.lazy import access, queue
from niello.engine.lazy.errors import OutOfMemory
from niello.engine.lazy.recording import Recording
from niello.engine.lazy.values import LONGEST_STORED_AXIS, Form, Lazy, Operation, hold
from niello.ir.dtypes import Array, DType, Number
from niello.locks import cached_property

LONGEST_PLAIN_AXIS = 2**24
_DENSEST = 16  # An axis with an entry for every so many indices is stored plainly, if it can be.


class Keys:
    def __init__(self, indices: Array) -> None:
        self.indices = indices

    @cached_property
    def vector(self) -> Lazy:
        return access.full_vector(self.indices)

    def find(self, indices: Array) -> Array | None:
        """Their places, if all are here."""
        places = self.indices.searchsorted(indices)
        is_found = (places < len(self.indices)).all() and np.array_equal(self.indices[places], indices)
        return places if is_found else None


Spaces = Mapping[int, Keys | None]  # By the length of an axis. One that has none is stored plainly.
_NO_KEYS = Keys(np.empty(0, np.int64))


class Hypersparse(Lazy):
    """It holds `compact`, and answers for it. Any thread may store it anew under other keys.

    So whoever needs both `compact` and `spaces` takes the queue's lock.
    """

    __slots__ = ("_compact", "_spaces", "edits")
    is_hypersparse = True

    def __init__(self, shape: tuple[int, ...], compact: Lazy, spaces: Spaces) -> None:
        self.shape, self.dtype, self._compact = shape, compact.dtype, compact
        self._spaces = {extent: spaces.get(extent) for extent in shape}
        self.holders, self.operation, self.store = 1, None, None
        # Elements of a vector that were set, or with None deleted. New keys for each would take too long.
        self.edits: dict[int, Number | None] = {}

    def __del__(self) -> None:
        queue.release(self._compact)

    def _merge_edits(self) -> None:
        with queue.lock:
            if not self.edits:
                return
            indices, values = _entries(self._compact, self.shape, self._spaces)
            is_kept = ~np.isin(indices, np.fromiter(self.edits, np.int64))
            new = {index: element for index, element in self.edits.items() if element is not None}
            indices = np.concatenate([indices[is_kept], np.fromiter(new, np.int64)])
            values = np.concatenate([values[is_kept], np.array(list(new.values()), self.dtype)])
            self._store([indices, values], _spaces_for(self.shape, [indices]))
            self.edits = {}

    @property
    def compact(self) -> Lazy:
        self._merge_edits()
        return self._compact

    @property
    def spaces(self) -> Spaces:
        self._merge_edits()
        return self._spaces

    @property
    def form(self) -> Form | None:  # type: ignore[override]
        return self.compact.form

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.compact.count

    @property
    def error(self) -> BaseException:  # type: ignore[override]
        return self._compact.error

    def move_to(self, spaces: Spaces) -> None:
        if any(keys is not spaces.get(extent) for extent, keys in self.spaces.items()):
            self._store(read_entries(self), spaces)

    def _store(self, entries: Sequence[Array], spaces: Spaces) -> None:
        old, own = self._compact, {extent: spaces.get(extent) for extent in self.shape}
        self._compact, self._spaces = _compact(self.shape, entries, own), own  # No interrupt can come between them.
        queue.release(old)

    def record(self, operation: Operation, operands: tuple[Lazy, ...], shape: tuple[int, ...], dtype: DType) -> Lazy:
        with queue.lock:
            spaces = _align(operands, _plain_axes(operation, operands, shape, queue.has_entries))
            keyed, keys = _with_keys(operation, operands, spaces)
            result = queue.record(keyed, (*map(_inside, operands), *keys), _compact_shape(shape, spaces), dtype)
        return _around(shape, result, spaces)


def _inside(value: Lazy) -> Lazy:
    return value.compact if isinstance(value, Hypersparse) else value


def _around(shape: tuple[int, ...], compact: Lazy, spaces: Spaces) -> Lazy:
    return Hypersparse(shape, compact, spaces) if any(map(spaces.get, shape)) else compact


def _compact_shape(shape: tuple[int, ...], spaces: Spaces) -> tuple[int, ...]:
    return tuple(len(keys.indices) if (keys := spaces.get(extent)) else extent for extent in shape)


def _keys_for(extent: int, used: Sequence[Array]) -> Keys | None:
    if extent <= LONGEST_PLAIN_AXIS or (extent <= LONGEST_STORED_AXIS and max(map(len, used)) * _DENSEST >= extent):
        return None
    indices = np.sort(np.concatenate(used))
    return Keys(indices[np.diff(indices, prepend=-1) > 0]) if len(indices) else _NO_KEYS


def _spaces_for(shape: tuple[int, ...], indices: Sequence[Array]) -> Spaces:
    return {extent: _keys_for(extent, [x for own, x in zip(shape, indices) if own == extent]) for extent in set(shape)}


def _compact(shape: tuple[int, ...], entries: Sequence[Array], spaces: Spaces) -> Lazy:
    *indices, values = entries
    places = [keys.indices.searchsorted(x) if (keys := spaces.get(extent)) else x for extent, x in zip(shape, indices)]
    extents = _compact_shape(shape, spaces)
    if not len(places[0]):
        return access.empty(extents, values.dtype)
    if len(shape) == 1:
        return access.vector(extents[0], places[0], values)
    offsets = np.zeros(extents[0] + 1, np.int64)
    np.cumsum(np.bincount(places[0], minlength=extents[0]), out=offsets[1:])
    return access.matrix((extents[0], extents[1]), offsets, places[1], values)


def _entries(compact: Lazy, shape: tuple[int, ...], spaces: Spaces) -> list[Array]:
    if len(shape) == 1:
        *places, values = access.read_vector(compact)
    else:
        rows, offsets, columns, values = _read_rows(compact, False)
        places = [np.repeat(rows, np.diff(offsets)), columns]
    return [*(_indices_at(x, spaces.get(extent)) for x, extent in zip(places, shape)), values]


def _indices_at(places: Array, keys: Keys | None) -> Array:
    return keys.indices[places] if keys else places.astype(np.int64, copy=False)


def _plain_axes(
    operation: Operation, operands: Sequence[Lazy], shape: tuple[int, ...], has_entries: Callable[[Lazy], bool]
) -> list[int]:
    """The lengths of the long axes that need a place for every index."""
    if operation.addresses:
        return [extent for x in operands for extent in x.shape if extent > LONGEST_PLAIN_AXIS]
    lower = [(k, x) for k, x in enumerate(operands[:2]) if operation.spreads and len(x.shape) < len(shape)]
    pairs = ((x, extent) for k, x in lower for extent in ([shape[1 - k]] if x.shape else shape))
    return [extent for x, extent in pairs if extent > LONGEST_PLAIN_AXIS and has_entries(x)]


def _align(values: Sequence[Lazy], plain: Iterable[int]) -> Spaces:
    """Give all axes of one length the same keys. A matrix keeps its own if it can, since it costs the most to move."""
    spaces: dict[int, Keys | None] = {extent: _no_keys_for(extent) for extent in plain}
    for extent in {extent for value in values for extent in value.shape if extent > LONGEST_PLAIN_AXIS} - set(spaces):
        own = {x: x.spaces[extent] if isinstance(x, Hypersparse) else None for x in values if extent in x.shape}
        if None in own.values():
            spaces[extent] = None
            continue
        best = own[max(own, key=lambda x: (own[x] is not _NO_KEYS, len(x.shape), _inside(x).shape))]
        others = [x for x, keys in own.items() if keys is not best]
        is_enough = best is not None and all(best.find(x) is not None for x in _used(others, extent))
        spaces[extent] = best if is_enough else _keys_for(extent, _used(own, extent))
    for value in values:
        if isinstance(value, Hypersparse):
            value.move_to(spaces)
    return spaces


def _no_keys_for(extent: int) -> Keys | None:
    if extent > LONGEST_STORED_AXIS:
        raise OutOfMemory(
            f"this would have an entry at each of {extent} indices, and the limit is {LONGEST_STORED_AXIS}"
        )
    return None


def _used(values: Iterable[Lazy], extent: int) -> list[Array]:
    return [indices for x in values for own, indices in zip(x.shape, read_entries(x)) if own == extent]


def _with_keys(operation: Operation, operands: Sequence[Lazy], spaces: Spaces) -> tuple[Operation, list[Lazy]]:
    """The operation for the compact operands, and the further ones that it takes."""
    axes = {
        (k, axis): keys
        for k, x in enumerate(operands)
        for axis, extent in enumerate(x.shape)
        if (keys := spaces.get(extent))
    }
    if not operation.is_positional or not axes:
        return operation, []
    return _reading_keys(operation, tuple(axes)), [keys.vector for keys in axes.values()]


@functools.lru_cache(maxsize=1024)
def _reading_keys(operation: Operation, axes: tuple[tuple[int, int], ...]) -> Operation:
    def build(*given: Any) -> Any:
        builder = given[0].builder
        builder.keys = {given[k].shape[axis]: keys.values for (k, axis), keys in zip(axes, given[-len(axes) :])}
        result, builder.keys = operation.build(*given[: -len(axes)]), {}
        return result

    return replace(operation, build=build, keeps_dense=False, sure=None, reads_keys=True)


@contextmanager
def compacted(recording: Recording, state: list[Lazy]) -> Iterator[tuple[Recording, list[Lazy]]]:
    """A loop and its state under one set of keys for all its rounds. One that might fill a huge axis stays as it is."""
    values = [*state, *recording.inputs]
    statements = recording.statements if any(value.is_hypersparse for value in values) else []
    plain = [n for x in statements for n in _plain_axes(x.operation, x.operands, x.result.shape, lambda _: True)]
    if not statements or max(plain, default=0) > LONGEST_STORED_AXIS:
        yield recording, state
        return
    with queue.lock:
        spaces = _align(values, plain)
        compact, own_state = _under_keys(recording, spaces), [hold(_inside(value)) for value in state]
    try:
        yield compact, own_state
    finally:
        for value in (*state, *compact.inputs):
            queue.release(value)
        state[:] = [_around(old.shape, new, spaces) for old, new in zip(state, own_state)]


def _under_keys(recording: Recording, spaces: Spaces) -> Recording:
    compact = Recording()
    compact.state = [compact.placeholder(_compact_shape(x.shape, spaces), x.dtype) for x in recording.state]
    meant = {recording.number: compact.number, **dict(zip(recording.state, compact.state))}
    meant |= {value: _inside(value) for value in recording.inputs}
    for result, operation, operands in recording.statements:
        keyed, keys = _with_keys(operation, operands, spaces)
        given = *map(meant.__getitem__, operands), *keys
        meant[result] = compact.add(keyed, given, _compact_shape(result.shape, spaces), result.dtype)
    compact.following = [meant[value] for value in recording.following]
    compact.condition = recording.condition and meant[recording.condition]
    compact.required = {meant[value]: error for value, error in recording.required.items()}
    return compact


def empty(shape: tuple[int, ...], dtype: DType) -> Lazy:
    if not shape or max(shape) <= LONGEST_PLAIN_AXIS:
        return access.empty(shape, dtype)
    return from_entries(shape, *[_NO_KEYS.indices] * len(shape), np.empty(0, dtype))


def from_entries(shape: tuple[int, ...], *entries: Array) -> Lazy:
    """Distinct int64 indices along each axis, for a matrix in row-major order, and as many values or one."""
    spaces = _spaces_for(shape, entries)
    return _around(shape, _compact(shape, entries, spaces), spaces)


def matrix(shape: tuple[int, int], offsets: Array, columns: Array, values: Array) -> Lazy:
    if max(shape) <= LONGEST_PLAIN_AXIS or (
        max(shape) <= LONGEST_STORED_AXIS and len(columns) * _DENSEST >= max(shape)
    ):
        return access.matrix(shape, offsets, columns, values)
    rows = np.flatnonzero(lengths := np.diff(offsets))
    return from_entries(shape, np.repeat(rows, lengths[rows]), columns.astype(np.int64), values)


def read_entries(value: Lazy) -> list[Array]:
    """The int64 indices along each axis, in row-major order, and the values. They may be read-only."""
    if not isinstance(value, Hypersparse):
        return _entries(value, value.shape, {})
    with queue.lock:
        return _entries(value.compact, value.shape, value.spaces)


def read_rows(value: Lazy, by_columns: bool = False) -> tuple[Array, Array, Array, Array]:
    """The rows that have entries, or the columns, and the CSR of those. They may be read-only."""
    if not isinstance(value, Hypersparse):
        return _read_rows(value, by_columns)
    with queue.lock:
        lines, offsets, indices, values = _read_rows(value.compact, by_columns)
        major, minor = map(value.spaces.get, value.shape[:: -1 if by_columns else 1])
    return _indices_at(lines, major), offsets, minor.indices[indices] if minor else indices, values


def _read_rows(compact: Lazy, by_columns: bool) -> tuple[Array, Array, Array, Array]:
    offsets, indices, values = access.read_matrix(compact, by_columns)
    lines = np.flatnonzero(offsets[1:] != offsets[:-1])
    return lines, np.append(offsets[lines], offsets[-1]), indices, values


def read_matrix(value: Lazy, by_columns: bool = False) -> tuple[Array, Array, Array]:
    if not value.is_hypersparse:
        return access.read_matrix(value, by_columns)
    _no_keys_for(extent := value.shape[by_columns])
    lines, offsets, indices, values = read_rows(value, by_columns)
    return np.repeat(offsets, np.diff(lines, prepend=-1, append=extent)), indices, values


def read_full_vector(value: Lazy) -> Array:
    return access.read_full_vector(_inside(value))


def get_element(value: Lazy, *index: int) -> Number | None:
    if not isinstance(value, Hypersparse):
        return access.get_element(value, *index)
    with queue.lock:
        if index[0] in value.edits:
            return value.edits[index[0]]
        places = []
        for position, extent in zip(index, value.shape):
            keys = value._spaces[extent]
            if (place := keys.find(np.array([position])) if keys else [position]) is None:
                queue.wait(value._compact)
                return None
            places.append(int(place[0]))
        return access.get_element(value._compact, *places)


def set_element(value: Lazy, index: int, element: Number | None) -> Lazy:
    if not isinstance(value, Hypersparse):
        return access.set_element(value, index, element)
    if value.holders > 1:
        with queue.lock:
            shared, value = value, Hypersparse(value.shape, hold(value.compact), value.spaces)
        queue.release(shared)
    value.edits[index] = element
    return value


def has_symmetric_pattern(value: Lazy) -> bool:
    """The matrix keeps its transpose, so only the first call costs anything."""
    queue.wait(matrix := _inside(value))
    if value.shape[0] != value.shape[1] or not matrix.count:
        return value.shape[0] == value.shape[1]
    with queue.lock:
        return queue.stored_by_columns(matrix).store.pattern is matrix.store.pattern


def longest_row(value: Lazy, by_columns: bool) -> int:
    queue.wait(matrix := _inside(value))
    with queue.lock:
        return (
            int((queue.stored_by_columns(matrix) if by_columns else matrix).store.pattern.largest_degree)
            if matrix.count
            else 0
        )
