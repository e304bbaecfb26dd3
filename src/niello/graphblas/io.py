"""Exchange with SciPy, NetworkX, tables and graph files. Entry (i, j) is an edge from i to j."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from niello import files
from niello.errors import ArgumentError
from niello.graphblas.core.matrix import Matrix
from niello.graphblas.core.operand import collection_operand
from niello.graphblas.dtypes import lookup_dtype

__all__ = ["from_networkx", "from_scipy_sparse", "mmread", "mmwrite", "read_graph", "to_networkx", "to_scipy_sparse"]

_SCIPY_FORMATS = ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_ENGINES = ("auto", "scipy", "fmm", "fast_matrix_market")
_SIZE_FOR_SYMMETRY = 100  # From here on, as in SciPy, none is looked for.


def from_scipy_sparse(A: Any, *, dup_op: Any = None, name: str | None = None) -> Matrix:
    """A copy, in which a stored zero is an entry. A position may repeat only if `dup_op` says how to merge."""
    import scipy.sparse

    from niello.formats import sparse_arrays

    if not scipy.sparse.issparse(A) or len(A.shape) != 2:
        raise ArgumentError(f"from_scipy_sparse takes a sparse array or matrix with two axes, not {type(A).__name__}")
    A = sparse_arrays.checked(A)
    nrows, ncols = A.shape
    if A.format == "csr" and dup_op is None:
        return Matrix.from_csr(A.indptr, A.indices, A.data, ncols=ncols, name=name)
    coo = A.tocoo()
    return Matrix.from_coo(coo.row, coo.col, coo.data, nrows=nrows, ncols=ncols, dup_op=dup_op, name=name)


def to_scipy_sparse(A: Any, format: str = "csr") -> Any:
    """A SciPy sparse array. A Vector becomes one row, or one column for "csc"."""
    import scipy.sparse

    if (format := str(format).lower()) not in _SCIPY_FORMATS:
        raise ArgumentError(f"format must be one of {', '.join(_SCIPY_FORMATS)}, not {format!r}")
    A = collection_operand(A, "the argument of to_scipy_sparse", 1, 2)
    index_type = np.int32 if max(*A.shape, A.nvals) < 2**31 else np.int64
    if A.ndim == 2 and format in ("coo", "dok"):  # These need no offset for each row.
        rows, columns, values = A.to_coo()
        return scipy.sparse.coo_array(
            (values, (rows.astype(index_type), columns.astype(index_type))), A.shape
        ).asformat(format)
    if A.ndim == 1:
        indices, values = A.to_coo()
        offsets, shape = [0, len(indices)], (A.size, 1) if format == "csc" else (1, A.size)
    else:
        (offsets, indices, values), shape = A._compressed(format == "csc", None, index_type), A.shape
    kind = scipy.sparse.csc_array if format == "csc" else scipy.sparse.csr_array
    return kind((values, np.asarray(indices, index_type), np.asarray(offsets, index_type)), shape=shape).asformat(
        format
    )


def from_networkx(
    G: Any, nodelist: Any = None, dtype: Any = None, weight: str | None = "weight", name: str | None = None
) -> Matrix:
    """The adjacency matrix, with the vertices numbered in the order of `nodelist` or of the graph."""
    import networkx

    np_type = None if dtype is None else lookup_dtype(dtype).np_type
    if nodelist is None and not len(G):
        return Matrix(np_type or float, name=name)
    return from_scipy_sparse(networkx.to_scipy_sparse_array(G, nodelist, np_type, weight), name=name)


def to_networkx(m: Any, edge_attribute: str | None = "weight") -> Any:
    """A directed graph of the vertices that have an edge. The values go to `edge_attribute`, unless that is None."""
    import networkx

    rows, columns, values = (x.tolist() for x in collection_operand(m, "the argument of to_networkx", 2).to_coo())
    graph = networkx.DiGraph()
    if edge_attribute is None:
        graph.add_edges_from(zip(rows, columns))
    else:
        graph.add_weighted_edges_from(zip(rows, columns, values), edge_attribute)
    return graph


def read_graph(
    source: Any, *, columns: Sequence[str] = (), undirected: bool = False, weighted: bool = True, **layout: Any
) -> tuple[Matrix, np.ndarray]:
    """The matrix of a graph, and the name of each of its vertices, from a file or a pandas or Arrow table of edges.

    `columns` names the source, the target and perhaps the weight, where the headings do not tell. Of repeated edges the
    lightest stays. Unless `weighted`, every value is 1. The `layout` of a text file is as `niello graph` takes it.
    """
    from niello.formats import graph
    from niello.formats.options import Options

    options = Options(columns=columns.split(",") if isinstance(columns, str) else list(map(str, columns)), **layout)
    if isinstance(source, str | os.PathLike):
        found = graph.read_graph(source, options, weighted)
    elif hasattr(source, "__arrow_c_stream__"):
        found = graph.read_table(source, options, weighted)
    else:
        raise ArgumentError(f"read_graph takes a path, or a pandas or Arrow table, not a {type(source).__name__}")
    return from_scipy_sparse(found.adjacency(undirected)), found.names


def mmread(
    source: Any, engine: str = "auto", *, dup_op: Any = None, name: str | None = None, encoding: str | None = None
) -> Matrix:
    """Read a Matrix Market file, from a path or an open file. There is one reader, whichever `engine` is named.

    `encoding` is for a file that is not UTF-8 and has no byte-order mark.
    """
    from niello.formats import matrix_market

    _check_engine(engine)
    return from_scipy_sparse(matrix_market.read(source, encoding), dup_op=dup_op, name=name)


def mmwrite(
    target: Any,
    matrix: Any,
    engine: str = "auto",
    *,
    comment: str = "",
    field: str | None = None,
    precision: int | None = None,
    symmetry: str | None = None,
) -> None:
    """Write a Matrix Market file, to an open binary file or a path, which gets ".mtx" if it lacks that.

    The options are those of `scipy.io.mmwrite`. An older file stays whole until the new one is.
    """
    import scipy.io

    _check_engine(engine)
    coo = to_scipy_sparse(matrix, "coo")
    symmetry = _symmetry(coo, field, symmetry)
    comment = "\n".join((comment or "").splitlines())  # SciPy marks a new line as a comment only after a line feed.
    if not isinstance(target, str | os.PathLike):
        scipy.io.mmwrite(target, coo, comment, field, precision, symmetry)
        return
    with files.saving(os.fsdecode(target).removesuffix(".mtx") + ".mtx") as file:
        scipy.io.mmwrite(file, coo, comment, field, precision, symmetry)


def _check_engine(engine: str) -> None:
    if str(engine).lower() not in _ENGINES:
        raise ArgumentError(f"engine must be one of {', '.join(_ENGINES)}, not {engine!r}")


def _symmetry(coo: Any, field: str | None, asked: str | None) -> str:
    """SciPy drops the upper triangle unseen, and its own search wraps integers round and overlooks stored zeros."""
    if asked in (None, "AUTO"):
        is_small = max(coo.shape) < _SIZE_FOR_SYMMETRY
        is_balanced = is_small and (coo.row < coo.col).sum() == (coo.row > coo.col).sum()
        kinds = ("symmetric", "skew-symmetric") if is_balanced else ()
        return next((kind for kind in kinds if _is_restored(coo, field, kind)), "general")
    kind = str(asked).lower()
    if kind not in _SYMMETRIES:
        raise ArgumentError(f"symmetry must be one of {', '.join(_SYMMETRIES)}, not {asked!r}")
    if kind != "general" and not _is_restored(coo, field, kind):
        raise ArgumentError(f"the matrix is not {kind}, so entries would be lost or changed; leave out `symmetry`")
    return kind


def _is_restored(coo: Any, field: str | None, symmetry: str) -> bool:
    """Whether a reader that mirrors the lower triangle gets back all that lies above it."""
    if coo.shape[0] != coo.shape[1]:
        return False
    values = mirrored = coo.data
    if symmetry == "skew-symmetric":
        is_signed = values.dtype.kind in "if" and field not in ("pattern", "unsigned-integer")
        if not is_signed or values[coo.row == coo.col].any():
            return False
        if values.dtype.kind == "i" and (values == np.iinfo(values.dtype).min).any():
            return False
        mirrored = -values
    ids, numbers = np.unique(coo.coords, return_inverse=True)  # With raw ids, a position would not fit one word.
    (rows, columns), is_upper = numbers.reshape(2, -1), coo.row < coo.col
    places = rows[is_upper] * len(ids) + columns[is_upper], columns * len(ids) + rows
    _, upper, lower = np.intersect1d(*places, assume_unique=True, return_indices=True)
    is_equal = field == "pattern" or np.array_equal(values[is_upper][upper], mirrored[lower], equal_nan=True)
    return bool(len(upper) == is_upper.sum() and is_equal)
