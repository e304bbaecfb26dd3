"""NumPy archives: a matrix from `scipy.sparse.save_npz`, or an array of edges."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from niello.errors import FormatError, UnsupportedError
from niello.formats import archives, limits, sparse_arrays

_WEIGHT_KEYS = ("edge_weight", "weights")
_KEYS = {
    *_WEIGHT_KEYS,
    "edges",
    "edge_index",
    "format",
    "shape",
    "data",
    "coords",
    "row",
    "col",
    "offsets",
    "indices",
    "indptr",
}


def parse(name: str, data: bytes) -> scipy.sparse.coo_array:
    arrays = archives.read_arrays(name, io.BytesIO(data), limits.most_unpacked_bytes(len(data)), _KEYS)
    try:
        if "format" in arrays:
            matrix = _from_scipy(name, arrays)
        elif "edges" in arrays or "edge_index" in arrays:
            matrix = _from_ends(name, arrays)
        else:
            raise FormatError(
                f"{name} is an archive with no SciPy sparse matrix, `edges` or `edge_index` in it; "
                "unpack a zip file first, and save a workbook as CSV"
            )
        return scipy.sparse.coo_array(matrix)
    except FormatError:
        raise
    except KeyError as error:
        raise FormatError(f"{name} is not a sound .npz file: it lacks the array {error}") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{name} is not a sound .npz file: {error}") from None


def _from_scipy(name: str, arrays: Mapping[str, np.ndarray]) -> Any:
    """As `load_npz`, which trusts the offsets and indices that it loads, and crashes on bad ones."""
    form, values = arrays["format"].astype(str).item(), arrays["data"]
    shape = _shape(name, arrays["shape"].tolist())
    if values.dtype.kind not in "biuf":
        raise UnsupportedError(f"{name} holds {values.dtype} values; only real and integer ones can be read")
    if form == "coo":
        ends = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        return sparse_arrays.from_coordinates(values, ends, shape)
    if form == "dia":
        return sparse_arrays.from_diagonals(values, arrays["offsets"], shape)
    if form not in ("csr", "csc", "bsr"):
        raise ValueError(f"{form!r:.20} is not a format of SciPy's")
    return sparse_arrays.from_compressed(form, values, arrays["indices"], arrays["indptr"], shape)


def _from_ends(name: str, arrays: Mapping[str, np.ndarray]) -> Any:
    ends = arrays["edges"].T if "edges" in arrays else arrays["edge_index"]
    if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
        raise FormatError(f"{name}: `edges` must be n x 2 integers, and `edge_index` 2 x n")
    shape = _shape(name, [int(ends.max()) + 1 if ends.size else 0] * 2)
    weights = (arrays[key] for key in _WEIGHT_KEYS if key in arrays and arrays[key].shape == ends.shape[1:])
    values = next(weights, np.ones(ends.shape[1])).astype(np.float64, casting="same_kind")
    return sparse_arrays.from_coordinates(values, ends, shape)


def _shape(name: str, sizes: list[Any]) -> sparse_arrays.Shape:
    limit = min(sparse_arrays.MAX_SIZE, limits.most_vertices())
    if len(sizes) != 2 or not all(type(size) is int and 0 <= size <= limit for size in sizes):
        raise FormatError(f"{name} has the shape {sizes!r:.60}, but the limit is two sizes from 0 to {limit}")
    return sizes[0], sizes[1]
