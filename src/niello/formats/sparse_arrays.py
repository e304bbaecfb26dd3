"""SciPy's sparse arrays, checked before SciPy sees them again.

SciPy checks little when it builds an array and nothing once it has, and its native code trusts every offset and index.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.sparse

from niello.errors import ArgumentError

MAX_SIZE = 2**31 - 1  # Of rows, and of columns.

Shape = tuple[int, int]


def checked(array: Any) -> Any:
    """The same entries as a new CSR, CSC or COO array, which may share the memory but has none of the cached flags."""
    shape = array.shape
    try:
        if max(shape) > MAX_SIZE and array.format not in ("coo", "dok"):  # These have no offset for each row.
            raise ValueError(f"its shape {shape} is past the limit of {MAX_SIZE} rows or columns")
        match array.format:
            case "coo":
                return from_coordinates(array.data, array.coords, shape)
            case "dia":
                return from_diagonals(array.data, array.offsets, shape)
            case "dok":
                coordinates = list(zip(*array.keys(), strict=True)) or [(), ()]
                return from_coordinates(np.array(list(array.values()), array.dtype), coordinates, shape)
            case "lil":
                return _from_lists(array)
        return from_compressed(array.format, array.data, array.indices, array.indptr, shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise ArgumentError(f"the SciPy {array.format.upper()} array cannot be used: {error}") from None


def from_coordinates(values: Any, coordinates: Any, shape: Shape) -> Any:
    rows, columns = coordinates
    rows, columns = _indices(rows, shape[0], "row"), _indices(columns, shape[1], "column")
    values = _values(values, 1)
    if not len(rows) == len(columns) == len(values):
        raise ValueError(f"it has {len(rows)} row indices, {len(columns)} column indices and {len(values)} values")
    return scipy.sparse.coo_array((values, (rows, columns)), shape)


def from_compressed(form: str, values: Any, indices: Any, indptr: Any, shape: Shape) -> Any:
    """`form` is "csr", "csc" or "bsr". What lies past the last offset is spare room."""
    values = _values(values, 3 if form == "bsr" else 1)
    block = values.shape[1:] or (1, 1)
    if 0 in block or shape[0] % block[0] or shape[1] % block[1]:
        raise ValueError(f"blocks of {block} do not tile its shape {shape}")
    lines, size = shape[::-1] if form == "csc" else (shape[0] // block[0], shape[1] // block[1])
    indptr, indices = _integers(indptr, "`indptr`"), _integers(indices, "`indices`")
    if len(indptr) != lines + 1:
        raise ValueError(f"its `indptr` has {len(indptr)} offsets, where its shape needs {lines + 1}")
    count, room = int(indptr[-1]), min(len(indices), len(values))
    if indptr[0] != 0 or count > room or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"its `indptr` must start at 0, never fall, and not pass the {room} entries that it holds")
    indices = _indices(indices[:count], size, "row" if form == "csc" else "column")
    array = getattr(scipy.sparse, f"{form}_array")((values[:count], indices, indptr), shape)
    return array.tocoo() if form == "bsr" else array


def from_diagonals(values: Any, offsets: Any, shape: Shape) -> Any:
    """Zeros pad the diagonals, so they are no entries. SciPy's own conversion overflows on a large offset."""
    values, offsets = _values(values, 2)[:, : shape[1]], _integers(offsets, "`offsets`")
    if len(values) != len(offsets):
        raise ValueError(f"it has {len(values)} diagonals, but {len(offsets)} offsets")
    is_inside = (offsets > -shape[0]) & (offsets < shape[1])
    values, offsets = values[is_inside], offsets[is_inside].astype(np.int64)
    diagonals, columns = np.nonzero(values)
    rows = columns - offsets[diagonals]
    is_entry = (rows >= 0) & (rows < shape[0])
    return from_coordinates(values[diagonals, columns][is_entry], (rows[is_entry], columns[is_entry]), shape)


def _from_lists(array: Any) -> Any:
    lengths = list(map(len, array.rows))
    if lengths != list(map(len, array.data)):
        raise ValueError("its `rows` and its `data` differ in length")
    values = np.array(list(itertools.chain.from_iterable(array.data)), array.dtype)
    columns = list(itertools.chain.from_iterable(array.rows))
    return from_compressed("csr", values, columns, np.cumsum([0, *lengths]), array.shape)


def _values(given: Any, axes: int) -> np.ndarray:
    values: np.ndarray = np.asarray(given)
    if values.ndim != axes or values.dtype.kind not in "biufc":
        raise ValueError(f"its `data` must be numbers along {axes} axes, not {values.dtype}{list(values.shape)}")
    return values.astype(values.dtype.newbyteorder("="), copy=False)  # SciPy takes no other order.


def _integers(given: Any, role: str) -> np.ndarray:
    array: np.ndarray = np.asarray(given)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"its {role} must be integers along one axis, not {array.dtype}{list(array.shape)}")
    return array if array.size else np.empty(0, np.int32)


def _indices(given: Any, size: int, axis: str) -> np.ndarray:
    indices = _integers(given, f"{axis} indices")
    for extreme in (int(indices.min()), int(indices.max())) if len(indices) else ():
        if not 0 <= extreme < size:
            raise ValueError(f"its {axis} index {extreme} is out of range for a size of {size}")
    return indices
