"""NumPy archives: a matrix from `scipy.sparse.save_npz`, or an array of edges."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from niello.errors import FormatError, UnsupportedError
from niello.formats import archives, limits
from niello.formats.matrix_market import MAX_SIZE

_KEYS = {"edges", "edge_index", "format", "shape", "data", "coords", "row", "col", "offsets", "indices", "indptr"}


def parse(name: str, data: bytes) -> scipy.sparse.coo_array:
    arrays = archives.read_arrays(name, io.BytesIO(data), limits.most_unpacked_bytes(len(data)), _KEYS)
    # SciPy takes only the machine's own byte order.
    arrays = {key: array.astype(array.dtype.newbyteorder("="), copy=False) for key, array in arrays.items()}
    try:
        if "format" in arrays:
            matrix = _from_scipy(name, arrays)
        elif "edges" in arrays or "edge_index" in arrays:
            matrix = _from_ends(name, arrays["edges"].T if "edges" in arrays else arrays["edge_index"])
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
    except (ValueError, TypeError, OverflowError, ZeroDivisionError) as error:
        raise FormatError(f"{name} is not a sound .npz file: {error}") from None


def _from_scipy(name: str, arrays: Mapping[str, np.ndarray]) -> Any:
    """As `load_npz`, which trusts the offsets and indices that it loads, and crashes on bad ones."""

    def integers(key: str) -> np.ndarray:
        if arrays[key].dtype.kind not in "iu":
            raise ValueError(f"its `{key}` are not integers")
        return arrays[key]

    form, values, shape = arrays["format"].astype(str).item(), arrays["data"], tuple(integers("shape").tolist())
    _check_size(name, list(shape))
    if values.dtype.kind not in "biuf":
        raise UnsupportedError(f"{name} holds {values.dtype} values; only real and integer ones can be read")
    if form == "coo":
        ends = integers("coords") if "coords" in arrays else (integers("row"), integers("col"))
        return scipy.sparse.coo_array((values, tuple(ends)), shape)
    if form == "dia":
        offsets = np.clip(integers("offsets").astype(np.int64), -shape[0], shape[1])
        return scipy.sparse.dia_array((values, offsets), shape)
    if form not in ("csr", "csc", "bsr"):
        raise ValueError(f"{form!r:.20} is not a format of SciPy's")
    matrix = getattr(scipy.sparse, f"{form}_array")((values, integers("indices"), integers("indptr")), shape)
    matrix.check_format(full_check=True)
    if (np.diff(matrix.indptr) < 0).any():
        raise ValueError("its offsets decrease")
    return matrix


def _from_ends(name: str, ends: np.ndarray) -> scipy.sparse.coo_array:
    if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
        raise FormatError(f"{name}: `edges` must be n x 2 integers, and `edge_index` 2 x n")
    _check_size(name, shape := [int(ends.max()) + 1 if ends.size else 0] * 2)
    return scipy.sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=shape)


def _check_size(name: str, shape: list[int]) -> None:
    limit = min(MAX_SIZE, limits.most_vertices())
    if len(shape) != 2 or max(shape) > limit:
        raise FormatError(f"{name} has the shape {shape}, but the limit is two sizes of at most {limit}")
