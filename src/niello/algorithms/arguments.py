"""The checks that the algorithms share."""

from __future__ import annotations

import numbers
from typing import Any

import scipy.sparse

from niello.errors import ArgumentError, IndexRangeError, ShapeError
from niello.graphblas import Matrix, io

Graph = Any  # A Matrix, an expression for one such as `A.T`, or a SciPy sparse array.


def adjacency(graph: Graph) -> Matrix:
    is_scipy = scipy.sparse.issparse(graph)
    if not is_scipy and not (type(graph).__module__.startswith("niello.graphblas") and hasattr(graph, "shape")):
        kind = f"{type(graph).__module__}.{type(graph).__name__}"
        raise ArgumentError(f"a graph must be a niello.graphblas.Matrix or a SciPy sparse array, not a {kind}")
    if len(graph.shape) != 2 or graph.shape[0] != graph.shape[1]:
        raise ShapeError(f"the matrix of a graph must be square, but this one has the shape {graph.shape}")
    if not is_scipy:
        return graph if isinstance(graph, Matrix) else graph.new()
    rows = graph.tocsr()
    if not rows.has_canonical_format:
        # To SciPy, repeated entries mean their sum.
        rows = rows.copy()
        rows.sum_duplicates()
    return io.from_scipy_sparse(rows)


def vertex(A: Matrix, source: Any) -> int:
    if not isinstance(source, numbers.Integral) or isinstance(source, bool):
        raise ArgumentError(f"a source vertex must be an integer, not {source!r}")
    if not 0 <= int(source) < A.nrows:
        raise IndexRangeError(f"there is no source vertex {source} in a graph of {A.nrows} vertices, numbered from 0")
    return int(source)


def rounds(max_iter: Any) -> range:
    if not isinstance(max_iter, numbers.Integral) or max_iter < 0:
        raise ArgumentError(f"max_iter must be a whole number, not {max_iter!r}")
    return range(max_iter)
