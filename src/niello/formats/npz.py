"""NumPy archives: a matrix from `scipy.sparse.save_npz`, or an array of edges."""

from __future__ import annotations

import io
import zipfile
import zlib

import numpy as np
import scipy.sparse

from niello.errors import FormatError, UnsupportedError
from niello.formats.matrix_market import MAX_SIZE

MAGIC = b"PK\x03\x04"


def parse(name: str, data: bytes) -> scipy.sparse.coo_array:
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            if "format" in archive.files:
                _check_size(name, archive["shape"].tolist())
                matrix = scipy.sparse.load_npz(io.BytesIO(data))
            elif "edges" in archive.files or "edge_index" in archive.files:
                matrix = _from_ends(name, archive["edges"].T if "edges" in archive.files else archive["edge_index"])
            else:
                raise FormatError(
                    f"{name} is an archive with no SciPy sparse matrix, `edges` or `edge_index` in it; "
                    "unpack a zip file first, and save a workbook as CSV"
                )
        # SciPy trusts the offsets and indices that it loads, and crashes on bad ones.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("its offsets decrease")
        matrix = scipy.sparse.coo_array(matrix)
    except FormatError:
        raise
    except (ValueError, TypeError, KeyError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"{name} is not a sound .npz file: {error}") from None
    if matrix.dtype.kind not in "biuf":
        raise UnsupportedError(f"{name} holds {matrix.dtype} values; only real and integer ones can be read")
    return matrix


def _from_ends(name: str, ends: np.ndarray) -> scipy.sparse.coo_array:
    if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
        raise FormatError(f"{name}: `edges` must be n x 2 integers, and `edge_index` 2 x n")
    _check_size(name, shape := [int(ends.max()) + 1 if ends.size else 0] * 2)
    return scipy.sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=shape)


def _check_size(name: str, shape: list[int]) -> None:
    if len(shape) != 2 or max(shape) > MAX_SIZE:
        raise FormatError(f"{name} has the shape {shape}, but the limit is two sizes of at most {MAX_SIZE}")
